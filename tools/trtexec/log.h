#pragma once

// trtexec's log, in the format that users' scripts parse, and its one way of failing.

#include <NvInfer.h>
#include <fmt/format.h>

#include <memory>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace trtexec {

using Severity = nvinfer1::ILogger::Severity;

void set_verbose(bool verbose);

/// Gives each line of `text` the time and level. Errors and warnings go to stderr, the rest to stdout. Thread-safe.
void write_log(Severity severity, std::string_view text);

/// What the library reports through. Its lines are marked [TRT].
nvinfer1::ILogger& library_logger();

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write_log(Severity::kINFO, fmt::vformat(format.get(), fmt::make_format_args(args...)));
}

template <class... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  write_log(Severity::kWARNING, fmt::vformat(format.get(), fmt::make_format_args(args...)));
}

/// Ends the run with exit status 1. The message is empty if the library has already given the cause.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Failure(fmt::vformat(format.get(), fmt::make_format_args(args...)));
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail(format, std::forward<Args>(args)...);
}

/// For the result of a library call. The library logs why a call failed, so "Could not `action`" is only said if it
/// did not: the user reads one message, not two.
void check(bool succeeded, std::string_view action);

/// Takes ownership of what the library created, or fails as `check` does.
template <class T>
std::unique_ptr<T> own(T* object, std::string_view action) {
  check(object != nullptr, action);
  return std::unique_ptr<T>(object);
}

/// While one exists, the library's errors are only verbose lines. For attempts that have a fallback.
class ErrorsExpected {
 public:
  ErrorsExpected();
  ~ErrorsExpected();
  ErrorsExpected(const ErrorsExpected&) = delete;
  ErrorsExpected& operator=(const ErrorsExpected&) = delete;
};

inline double mebibytes(double bytes) { return bytes / (1 << 20); }
inline double percent_of(double part, double whole) { return whole > 0 ? 100 * part / whole : 0; }

}  // namespace trtexec
