#pragma once

#include <vector>

#include "ir/builder.h"

namespace ingot::passes {

/// Folds small constants and applies the local rewrites that never add work. Broadcasts move behind the elementwise
/// nodes and views that read them, so that those work on the small tensor, and a broadcast constant is never spelled
/// out.
Graph simplify(const Graph& graph);

/// Adds one node with one result, simplified in the same way.
Value add_simplified(Builder& b, const Op& op, std::vector<Value> inputs);

/// Values of one shape, at the least shape that any of them varies over. Empty if that is the shape that they have.
std::vector<Value> without_common_broadcast(Builder& b, std::span<const Value> values);

}  // namespace ingot::passes
