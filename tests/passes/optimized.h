#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "ir/graph.h"
#include "passes/pipeline.h"

namespace ingot {

/// Optimizes a graph in the text form, verifies the result, and expects it to compute what the original does.
/// The default tolerance allows for f32 sums and products in another order.
Graph optimized(std::string_view text, const PassOptions& options = {}, double tolerance = 1e-5);

/// The graph's operators in order, without the inputs, constants and broadcasts: "conv add relu".
std::string outline(const Graph& graph);

/// The same without any views.
std::string work_of(const Graph& graph);

/// The n-th node of that name, which must exist.
const Node& find_node(const Graph& graph, std::string_view name, int n = 0);

}  // namespace ingot
