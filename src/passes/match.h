#pragma once

// Questions that several passes ask about values.

#include <optional>
#include <span>
#include <vector>

#include "ir/builder.h"
#include "ir/rewrite.h"

namespace ingot::passes {

/// A rewriter for nodes of one result. No value means "copy it".
using Rule = std::function<Value(Builder& b, const Node& node, std::span<const Value> inputs)>;
Graph apply_rule(const Graph& graph, const Rule& rule);

inline std::vector<Value> to_vector(std::span<const Value> values) { return {values.begin(), values.end()}; }

inline bool is_elementwise(const Op& op) { return op.is<Map, Cast, Bitcast, Quantize, Dequantize>(); }
inline bool is_product(const Op& op) { return op.is<MatMul, Conv, Attention>(); }

inline bool is_map(Value value, Fn fn) {
  const Map* map = value.producer<Map>();
  return map && map->fn == fn;
}

/// What is broadcast to give `value`, or else `value` itself.
inline Value unbroadcast(Value value) { return value.producer<Broadcast>() ? value.operand(0) : value; }

/// The value under any reshapes.
Value unreshaped(Value value);

/// Whether `dims` all equal `value`.
bool all_are(std::span<const Dim> dims, const Dim& value);
bool all_are(const Ints& numbers, int64_t value);

/// Whether the evaluator can run the node with no symbols, given its operands.
bool is_static(const Node& node);

/// Whether `value` follows from constants in a few steps.
bool is_constant(Value value);
/// For a value that `is_constant`: its elements, and the same value in another graph.
Tensor constant_tensor(Value value);
Value copy_constant(Builder& b, Value value);

/// If `value` is constant and varies along its last axis at most, the value that is broadcast to give it.
Value channel_constant(Value value);

inline bool is_per_column(Value value) { return static_cast<bool>(channel_constant(value)); }

/// For a commutative map: the operand for which `holds` is true, and then the other one.
std::optional<std::pair<Value, Value>> split_operands(Value map, Fn fn, const std::function<bool(Value)>& holds);

/// Whether the node is a MatMul by a constant matrix, or a Conv with constant weights.
bool has_weights(const Node& node);
/// The axis of such a node's weights that becomes the result's last.
inline int output_axis(const Node& node) { return node.op.is<MatMul>() ? 1 : 0; }

}  // namespace ingot::passes
