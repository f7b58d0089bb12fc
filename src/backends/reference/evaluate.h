#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// Runs one operator on the host with plain loops: the definition that constant folding and all tests rely on.
/// `symbols` is indexed by Symbol::id; operators that bind symbols write to it. A fault throws.
std::vector<Tensor> evaluate(const Node& node, std::span<const Tensor> inputs, std::span<int64_t> symbols = {});

/// Runs a whole graph, node by node. The inputs' shapes bind the symbols.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs);

}  // namespace ingot
