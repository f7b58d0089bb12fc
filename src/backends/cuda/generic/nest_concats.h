#pragma once

#include "ir/graph.h"

namespace ingot::cuda {

/// concat(a, b, c) becomes concat(concat(a, b), c) where the inner one exists, as in a densely connected block. The
/// planner then has every part written once, straight into the one buffer that they all share.
Graph nest_concats(const Graph& graph);

}  // namespace ingot::cuda
