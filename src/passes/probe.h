#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace ingot::passes {

/// For each node, an estimate of the largest magnitude in its first result. It is exact for f32 constants, whose
/// infinities do not count, and it is Notes::magnitude where that is given.
///
/// The estimates come from running the graph in miniature. A few rows stand for each tensor, so that every channel
/// meets its own weights, bias and activation, and the whole costs about one pass over the weights. Inputs are standard
/// normal, or bytes over their whole range. What moves data between rows is only approximated.
/// `input_peaks`, if given, has one for each input: a float input is scaled up to reach it.
std::vector<double> probe_magnitudes(const Graph& graph, std::span<const double> input_peaks = {});

}  // namespace ingot::passes
