#pragma once

#include <vector>

#include "ir/graph.h"

namespace ingot::passes {

/// For each node, an estimate of the largest finite magnitude of its f32 result; 0 where there is none.
/// It is exact for constants, and Notes::magnitude where that is given.
std::vector<double> probe_magnitudes(const Graph& graph);

}  // namespace ingot::passes
