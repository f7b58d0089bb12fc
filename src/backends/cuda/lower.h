#pragma once

#include "backends/cuda/target.h"
#include "plan/backend.h"

namespace ingot::cuda {

/// Decomposes the composites that have no kernel, and reshapes the convolutions that tensor cores could not read as
/// they are: those whose pixels are not a multiple of 16 bytes, and those with narrow groups.
Graph lower(const Graph& graph, const Target& target, const FusionRules& rules);

}  // namespace ingot::cuda
