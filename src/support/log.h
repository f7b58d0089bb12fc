#pragma once

#include <fmt/format.h>

#include <functional>
#include <string>
#include <utility>

namespace ingot {

enum class Severity { kError, kWarning, kInfo, kVerbose };

/// Where messages go. Cheap to copy; a default-constructed log drops everything.
class Log {
 public:
  using Sink = std::function<void(Severity, const std::string&)>;

  Log() = default;
  explicit Log(Sink sink) : sink_(std::move(sink)) {}

  /// Calls into sinks are serialized over the whole process, since clients share one logger between objects.
  void write(Severity severity, const std::string& message) const;

  template <class... Args>
  void warning(fmt::format_string<Args...> format, Args&&... args) const {
    write(Severity::kWarning, fmt::vformat(format.get(), fmt::make_format_args(args...)));
  }
  template <class... Args>
  void info(fmt::format_string<Args...> format, Args&&... args) const {
    write(Severity::kInfo, fmt::vformat(format.get(), fmt::make_format_args(args...)));
  }
  template <class... Args>
  void verbose(fmt::format_string<Args...> format, Args&&... args) const {
    write(Severity::kVerbose, fmt::vformat(format.get(), fmt::make_format_args(args...)));
  }

 private:
  Sink sink_;
};

}  // namespace ingot
