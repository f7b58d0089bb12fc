#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "plan/device.h"

namespace ingot {

/// Whether a node of a step's group narrows a value for storage. A finite value that it makes infinite is a fault.
inline bool is_checked_cast(const Node& node) { return node.op.is<Cast>() && node.notes.storage; }

/// Runs a step's group as evaluate.h would, but with the symbols given, and with a fault noted instead of thrown.
std::vector<Tensor> evaluate_group(const Graph& group, std::span<const Tensor> inputs, std::span<const int64_t> symbols,
                                   Fault& fault);

}  // namespace ingot
