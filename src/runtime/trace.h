#pragma once

#include <nvtx3/nvToolsExt.h>

#include <string>

namespace ingot {

/// A named range on Nsight's timeline. Without a profiler attached it costs a test of one pointer.
class TraceRange {
 public:
  explicit TraceRange(const std::string& name) { nvtxRangePushA(name.c_str()); }
  TraceRange(const TraceRange&) = delete;
  ~TraceRange() { nvtxRangePop(); }
};

}  // namespace ingot
