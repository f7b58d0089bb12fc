#pragma once

#include "backends/cuda/target.h"
#include "ir/graph.h"

namespace ingot::cuda {

/// Where a product with few rows reads a normalized tensor, lets it read the tensor before the normalization and scale
/// its rows by itself, with gain, bias and centering moved into its weights. That takes one step off the critical path.
/// The new weights are left to be folded.
Graph fold_normalization(const Graph& graph, const Target& target);

}  // namespace ingot::cuda
