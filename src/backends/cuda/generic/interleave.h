#pragma once

#include "ir/graph.h"

namespace ingot::cuda {

/// Where a transposition interleaves a convolution's channels with its rows of pixels, as in a transposed convolution
/// or a pixel shuffle, makes one convolution for each of those rows. Each can then write to its place, with no copy.
Graph split_interleaved_convolutions(const Graph& graph);

}  // namespace ingot::cuda
