#pragma once

#include <fmt/format.h>

#include <exception>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>

namespace ingot {

enum class ErrorCode {
  kInvalidArgument,  ///< The caller's model, shape, flag or file is wrong.
  kUnsupported,      ///< Valid, but beyond what Ingot can do.
  kInvalidState,     ///< Calls came in the wrong order.
  kOutOfMemory,
  kExecution,  ///< A device, a library or a plugin failed.
  kCancelled,
  kInternal,  ///< A bug in Ingot.
};

/// Ingot's one exception. It says what failed, where in the user's model, and with which values.
/// The public API catches it, logs it and returns null or false.
class Error : public std::exception {
 public:
  template <class... Args>
  Error(ErrorCode code, fmt::format_string<Args...> format, Args&&... args)
      : Error(code, fmt::vformat(format.get(), fmt::make_format_args(args...)), Formatted{}) {}

  /// Appends what the user can do about it.
  Error hint(std::string_view advice) const;
  /// Prefixes the place: "node 'conv1': ...".
  Error within(std::string_view place) const;

  ErrorCode code() const { return code_; }
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  struct Formatted {};
  Error(ErrorCode code, std::string message, Formatted);

  ErrorCode code_;
  std::string message_;
};

/// Rejects bad input.
template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) throw Error(ErrorCode::kInvalidArgument, format, std::forward<Args>(args)...);
}

/// Refuses valid input that Ingot cannot handle.
template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorCode::kUnsupported, format, std::forward<Args>(args)...);
}

/// Reports a broken invariant, as opposed to bad input.
[[noreturn]] void bug(std::string_view what, std::source_location where = std::source_location::current());

inline void invariant(bool holds, std::string_view what, std::source_location where = std::source_location::current()) {
  if (!holds) bug(what, where);
}

}  // namespace ingot
