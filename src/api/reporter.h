#pragma once

// How failures cross the API: an exception becomes a message, and the call returns null or false.

#include <memory>
#include <string>
#include <type_traits>

#include "NvInferRuntimeBase.h"
#include "support/blob.h"
#include "support/error.h"
#include "support/log.h"

namespace ingot::api {

namespace nv = nvinfer1;

/// An object's logger and error recorder.
class Reporter {
 public:
  explicit Reporter(nv::ILogger& logger) : logger_(&logger) {}
  /// For an object that the other's owner creates.
  Reporter(const Reporter& parent) : logger_(parent.logger_) { set_recorder(parent.recorder_); }
  Reporter& operator=(const Reporter&) = delete;
  ~Reporter() { set_recorder(nullptr); }

  nv::ILogger& logger() const { return *logger_; }
  nv::IErrorRecorder* recorder() const { return recorder_; }
  void set_recorder(nv::IErrorRecorder* recorder) noexcept;
  /// Writes to the logger alone, so it may outlive this.
  Log log() const;

  /// What `body` returns; or if it throws, `fallback`, after a report that names `call`.
  template <class Result, class Body>
  Result attempt(const char* call, Result fallback, const Body& body) const noexcept {
    try {
      return body();
    } catch (...) {
      report_current(call);
      return fallback;
    }
  }
  /// The fallback is null or zero. A body that returns nothing gives whether it succeeded.
  template <class Body>
  auto attempt(const char* call, const Body& body) const noexcept {
    using Result = std::invoke_result_t<Body>;
    if constexpr (std::is_void_v<Result>) {
      return attempt(call, false, [&] { return body(), true; });
    } else {
      return attempt(call, Result{}, body);
    }
  }

 private:
  void report_current(const char* call) const noexcept;

  nv::ILogger* logger_;
  nv::IErrorRecorder* recorder_ = nullptr;
};

/// Implements the IReporting part of an interface.
template <class Interface>
class Reporting : public Interface {
 public:
  explicit Reporting(const Reporter& parent) : reporter_(parent) {}
  void setErrorRecorder(nv::IErrorRecorder* recorder) noexcept final { reporter_.set_recorder(recorder); }
  nv::IErrorRecorder* getErrorRecorder() const noexcept final { return reporter_.recorder(); }
  const Reporter& reporter() const { return reporter_; }

 protected:
  auto attempt(const char* call, const auto&... rest) const noexcept { return reporter_.attempt(call, rest...); }

 private:
  Reporter reporter_;
};

/// Offers a logger to plugins, through getLogger(), for as long as this lives.
class OfferedLogger {
 public:
  explicit OfferedLogger(nv::ILogger& logger);
  OfferedLogger(const OfferedLogger&) = delete;
  ~OfferedLogger();

 private:
  nv::ILogger* logger_;
};

/// A text from the client, which must not be null.
std::string_view text_of(const char* text);
/// The client's bytes, borrowed.
Blob borrow(const void* data, size_t size);
nv::IHostMemory* host_memory(Blob bytes);

/// `items[index]`, for an index from the client. `what` is the items' name, in the plural.
decltype(auto) item_at(auto&& items, int64_t index, std::string_view what) {
  require(index >= 0 && index < std::ssize(items), "index {} is out of range: the number of {} is {}", index, what,
          items.size());
  return items[index];
}

}  // namespace ingot::api
