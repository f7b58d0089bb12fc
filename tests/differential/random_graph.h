#pragma once

#include <cstdint>

#include "ir/graph.h"

namespace ingot {

/// A graph of the IR that follows from `seed`, with f32 inputs and outputs and up to three symbols. It mixes the blocks
/// of real networks with the views, broadcasts and odd extents that exporters rarely write.
///
/// Given inputs in [-1, 1), its values stay near 1. Only the inputs themselves are compared, rounded or used as
/// indices, so no rounding error can turn into a large difference.
Graph random_graph(uint32_t seed);

}  // namespace ingot
