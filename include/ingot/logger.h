#pragma once

#include <cstdio>

#include "../NvInferRuntimeBase.h"

namespace ingot {

/// Writes messages of at least the given severity to the standard error stream.
class Logger : public nvinfer1::ILogger {
 public:
  explicit Logger(Severity least = Severity::kWARNING) : least_(least) {}

  void log(Severity severity, char const* message) noexcept override {
    static char const* const kNames[] = {"internal error", "error", "warning", "info", "verbose"};
    if (severity <= least_) std::fprintf(stderr, "%s: %s\n", kNames[static_cast<int>(severity)], message);
  }

 private:
  Severity least_;
};

}  // namespace ingot
