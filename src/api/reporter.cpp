#include "api/reporter.h"

#include <algorithm>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "NvInferRuntimeCommon.h"

namespace ingot::api {
namespace {

nv::ILogger::Severity to_severity(Severity severity) {
  switch (severity) {
    case Severity::kError: return nv::ILogger::Severity::kERROR;
    case Severity::kWarning: return nv::ILogger::Severity::kWARNING;
    case Severity::kInfo: return nv::ILogger::Severity::kINFO;
    default: return nv::ILogger::Severity::kVERBOSE;
  }
}

nv::ErrorCode to_error_code(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument: return nv::ErrorCode::kINVALID_ARGUMENT;
    case ErrorCode::kUnsupported: return nv::ErrorCode::kUNSUPPORTED_STATE;
    case ErrorCode::kInvalidState: return nv::ErrorCode::kINVALID_STATE;
    case ErrorCode::kOutOfMemory: return nv::ErrorCode::kFAILED_ALLOCATION;
    case ErrorCode::kExecution: return nv::ErrorCode::kFAILED_EXECUTION;
    case ErrorCode::kInternal: return nv::ErrorCode::kINTERNAL_ERROR;
    default: return nv::ErrorCode::kUNSPECIFIED_ERROR;
  }
}

std::pair<nv::ErrorCode, std::string> describe_current_exception() {
  try {
    throw;
  } catch (const Error& error) {
    return {to_error_code(error.code()), error.what()};
  } catch (const std::bad_alloc&) {
    return {nv::ErrorCode::kFAILED_ALLOCATION, "out of host memory"};
  } catch (const std::exception& error) {
    return {nv::ErrorCode::kUNSPECIFIED_ERROR, error.what()};
  } catch (...) {
    return {nv::ErrorCode::kUNSPECIFIED_ERROR, "a callback threw something that is not a std::exception"};
  }
}

/// A logger or recorder that throws leaves nowhere to report that.
bool try_quietly(const auto& body) noexcept {
  try {
    body();
    return true;
  } catch (...) {
    return false;
  }
}

class HostMemory final : public nv::IHostMemory {
 public:
  explicit HostMemory(Blob bytes) : bytes_(std::move(bytes)) {}
  void* data() const noexcept override { return const_cast<std::byte*>(bytes_.data()); }
  size_t size() const noexcept override { return bytes_.size(); }

 private:
  Blob bytes_;
};

struct OfferedLoggers {
  std::mutex mutex;
  std::vector<nv::ILogger*> loggers;
};

/// Never destroyed, since clients free runtimes in the destructors of their own globals.
OfferedLoggers& offered() {
  static auto* const instance = new OfferedLoggers;
  return *instance;
}

}  // namespace

void Reporter::set_recorder(nv::IErrorRecorder* recorder) noexcept {
  if (recorder) try_quietly([&] { recorder->incRefCount(); });
  if (recorder_) try_quietly([&] { recorder_->decRefCount(); });
  recorder_ = recorder;
}

Log Reporter::log() const {
  return Log([logger = logger_](Severity severity, const std::string& message) {
    try_quietly([&] { logger->log(to_severity(severity), message.c_str()); });
  });
}

void Reporter::report_current(const char* call) const noexcept {
  try_quietly([&] {
    const auto [code, cause] = describe_current_exception();
    const std::string message = fmt::format("{}: {}", call, cause);
    if (recorder_) {
      recorder_->reportError(code, message.c_str());
    } else {
      log().write(Severity::kError, message);
    }
  });
}

OfferedLogger::OfferedLogger(nv::ILogger& logger) : logger_(&logger) {
  const std::scoped_lock lock(offered().mutex);
  offered().loggers.push_back(logger_);
}

OfferedLogger::~OfferedLogger() {
  const std::scoped_lock lock(offered().mutex);
  offered().loggers.erase(std::ranges::find(offered().loggers, logger_));
}

std::string_view text_of(const char* text) {
  require(text != nullptr, "a name or path is null");
  return text;
}

Blob borrow(const void* data, size_t size) {
  require(data != nullptr || size == 0, "the data is null");
  return {nullptr, {static_cast<const std::byte*>(data), size}};
}

nv::IHostMemory* host_memory(Blob bytes) { return new HostMemory(std::move(bytes)); }

}  // namespace ingot::api

nvinfer1::ILogger* ingotGetLogger() noexcept {
  auto& [mutex, loggers] = ingot::api::offered();
  const std::scoped_lock lock(mutex);
  return loggers.empty() ? nullptr : loggers.back();
}
