#pragma once

// Named ranges on Nsight's timeline.

#include <span>
#include <string>

#include "plan/device.h"

namespace ingot {

/// Open for as long as this lives. Without a profiler attached it costs two calls that return at once.
class TraceRange {
 public:
  explicit TraceRange(const std::string& name);
  /// For an executor: under the name that the calling thread's StepLabels has for the step.
  explicit TraceRange(const Invocation& call);
  TraceRange(const TraceRange&) = delete;
  ~TraceRange();
};

/// Names the steps that this thread runs while it lives. Executors know them only by their numbers.
class StepLabels {
 public:
  explicit StepLabels(std::span<const std::string> by_step);
  StepLabels(const StepLabels&) = delete;
  ~StepLabels();

 private:
  std::span<const std::string> outer_;
};

}  // namespace ingot
