#include <algorithm>

#include "passes/match.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

constexpr size_t kMaxParts = 16;
constexpr int kMaxLookBack = 8;

/// Whether nothing else reads `value`, and it comes from a product by way of what its epilogue can hold.
bool ends_a_product(Value value, const Uses& uses, int budget = kMaxLookBack) {
  if (!uses.only_reader(value) || budget == 0) return false;
  const auto follows = [&](Value input) { return ends_a_product(input, uses, budget - 1); };
  if (value.producer<Concat>())
    return value.node->inputs.size() <= kMaxParts && std::ranges::all_of(value.node->inputs, follows);
  return value.node->op.is<Conv, MatMul>() ||
         (value.node->op.is<Map, Reshape>() && std::ranges::any_of(value.node->inputs, follows));
}

/// `operands[index]` is the concatenation, and the others are constants.
Value distribute(Builder& b, const Op& op, std::vector<Value> operands, size_t index) {
  const Value whole = operands[index];
  if (!whole.producer<Concat>()) return b.add(op, std::move(operands));
  const auto axis = static_cast<int>(whole.producer<Concat>()->axis);
  std::vector<Value> parts;
  Dim start = 0;
  for (const Value part : whole.node->inputs) {
    std::vector<Value> pieces;
    for (const Value operand : operands) {
      pieces.push_back(operand == whole ? part : b.slice(operand, axis, start, part.shape()[axis]));
    }
    parts.push_back(distribute(b, op, std::move(pieces), index));
    start = start + part.shape()[axis];
  }
  return b.concat(parts, axis);
}

}  // namespace

Graph hoist_over_concats(const Graph& graph) {
  const Uses uses(graph);
  return apply_rule(graph, [&uses](Builder& b, const Node& node, std::span<const Value> inputs) -> Value {
    const auto whole = std::ranges::find_if(inputs, [](Value input) { return input.producer<Concat>(); });
    if (!node.op.is<Map>() || whole == inputs.end() || whole->node->inputs.size() < 2) return {};
    const size_t index = whole - inputs.begin();
    auto is_fixed = [&](Value input) { return input == *whole || unbroadcast(input).producer<Constant>(); };
    if (!std::ranges::all_of(inputs, is_fixed) || !ends_a_product(node.inputs[index], uses)) return {};
    return distribute(b, node.op, to_vector(inputs), index);
  });
}

}  // namespace ingot::passes
