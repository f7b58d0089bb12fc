#include "log.h"

#include <atomic>
#include <cstdio>
#include <ctime>

#include "decisions.h"
#include "progress.h"

namespace trtexec {
namespace {

std::atomic<bool> verbose_log = false;
std::atomic<bool> library_has_complained = false;
std::atomic<int> expecting_errors = 0;

std::string timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%m/%d/%Y-%H:%M:%S", &local)};
}

void write_lines(Severity severity, std::string_view source, std::string_view text) {
  if (severity == Severity::kVERBOSE && !verbose_log) return;
  constexpr std::string_view kLevels = "FEWIV";
  const std::string prefix = fmt::format("[{}] [{}] {}", timestamp(), kLevels[static_cast<int>(severity)], source);

  if (text.ends_with('\n')) text.remove_suffix(1);
  std::string lines = prefix;
  for (const char c : text) {
    lines += c;
    if (c == '\n') lines += prefix;
  }
  lines += '\n';

  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  erase_progress_bar();
  std::FILE* stream = severity <= Severity::kWARNING ? stderr : stdout;
  std::fputs(lines.c_str(), stream);
  std::fflush(stream);
}

class LibraryLogger final : public nvinfer1::ILogger {
 public:
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kERROR && expecting_errors > 0) severity = Severity::kVERBOSE;
    if (severity <= Severity::kERROR) library_has_complained = true;
    note_decision(message);
    write_lines(severity, "[TRT] ", message);
  }
};

}  // namespace

void set_verbose(bool verbose) { verbose_log = verbose; }

void write_log(Severity severity, std::string_view text) { write_lines(severity, "", text); }

nvinfer1::ILogger& library_logger() {
  static LibraryLogger logger;
  return logger;
}

void check(bool succeeded, std::string_view action) {
  if (!succeeded) throw Failure(library_has_complained ? "" : fmt::format("Could not {}", action));
}

ErrorsExpected::ErrorsExpected() { ++expecting_errors; }
ErrorsExpected::~ErrorsExpected() { --expecting_errors; }

}  // namespace trtexec
