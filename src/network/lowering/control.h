#pragma once

// If and Loop nodes from functions that fill their regions.

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ir/builder.h"

namespace ingot::lowering {

/// Adds a region's nodes to `b` and returns its results. It may be called several times, and may use no value from
/// outside but `arguments`.
using RegionBody = std::function<std::vector<Value>(Builder& b, std::span<const Value> arguments)>;

/// The value of a boolean of one element, if it is known now.
std::optional<bool> known_truth(Expr condition);

/// Runs one of two bodies, whose results agree in dtype and rank. A condition that is known leaves no If node.
std::vector<Value> branch(Expr condition, std::span<const Value> arguments, const RegionBody& then_body,
                          const RegionBody& else_body);

/// `body` maps (iteration: i64[], carried..., captured...) to (condition, carried..., items...), and may change the
/// extents of what it carries. Returns the last carried values, then each item stacked along a new first axis.
/// `limit` is an integer scalar and `condition` a boolean one; either may be null.
std::vector<Value> loop(Builder& b, Value limit, Value condition, std::span<const Value> carried,
                        std::span<const Value> captured, const RegionBody& body);

}  // namespace ingot::lowering
