#pragma once

#include <chrono>
#include <memory>
#include <span>

#include "session.h"
#include "trace.h"

namespace trtexec {

class Stopwatch {
 public:
  double ms() const { return std::chrono::duration<double, std::milli>(Clock::now() - start_).count(); }
  double seconds() const { return ms() / 1000; }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// Runs the sessions side by side, through the warm-up and until both the iterations and the duration are reached.
Trace time_inference(Device& device, std::span<const std::unique_ptr<Session>> sessions, const RunOptions& options);

}  // namespace trtexec
