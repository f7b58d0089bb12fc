#pragma once

#include "backends/cuda/generic/tile.cuh"

namespace ingot::cuda {

/// Elements(p, block, thread) is all of a thread's work.
template <class Elements, class Params>
__device__ __forceinline__ void run_pointwise(const Params& p) {
  const Elements elements(p, block_in_turn(p), threadIdx.x);
  wait_for_previous_kernel(p);
  Status status;
  elements.run(status);
  status.report(p);
}

}  // namespace ingot::cuda
