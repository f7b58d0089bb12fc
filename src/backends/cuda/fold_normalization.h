#pragma once

#include "backends/cuda/target.h"
#include "plan/backend.h"

namespace ingot::cuda {

/// Moves a normalization that stands between products into their kernels. The one before it also writes the Moments of
/// its rows. Those after it read the tensor as it was and scale their rows, with gain, bias and centering moved into
/// their weights, or normalize it as they add it to their result.
Graph fold_normalization(Graph graph, const Target& target, const FusionRules& rules);

}  // namespace ingot::cuda
