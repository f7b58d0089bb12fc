#pragma once

#include "ir/graph.h"

namespace ingot::cpu {

/// Rewrites what the CPU has no kernel for into what it has: narrow operands become f32, a transposed convolution
/// becomes plain ones, and reductions go over adjacent axes.
Graph lower(const Graph& graph);

}  // namespace ingot::cpu
