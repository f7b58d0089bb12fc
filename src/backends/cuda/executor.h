#pragma once

#include <memory>

#include "backends/cuda/driver.h"
#include "backends/cuda/target.h"
#include "plan/device.h"

namespace ingot::cuda {

/// Whether kernels start before their predecessors end. INGOT_CUDA_GRAPH=0 turns it off, along with replay.
bool overlaps_launches(const Target& target);

/// Launches steps directly the first time that it sees their shapes, and replays a CUDA graph from then on.
std::unique_ptr<Executor> make_graph_executor(CUcontext context, const Target& target);

}  // namespace ingot::cuda
