#include "passes/match.h"

#include <algorithm>

#include "backends/reference/evaluate.h"

namespace ingot::passes {
namespace {

constexpr int kMaxConstantSteps = 64;

bool is_constant_within(Value value, int& steps) {
  return --steps >= 0 && is_static(*value.node) &&
         std::ranges::all_of(value.node->inputs, [&](Value input) { return is_constant_within(input, steps); });
}

}  // namespace

Graph apply_rule(const Graph& graph, const Rule& rule) {
  return rewrite_outside_regions(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) {
    const Value result = node.results.size() == 1 ? rule(b, node, inputs) : Value();
    return result ? std::vector{result} : std::vector<Value>();
  });
}

Value unreshaped(Value value) {
  while (value.producer<Reshape>()) value = value.operand(0);
  return value;
}

bool all_are(std::span<const Dim> dims, const Dim& value) {
  return std::ranges::all_of(dims, [&](const Dim& dim) { return dim == value; });
}

bool all_are(const Ints& numbers, int64_t value) { return std::ranges::count(numbers, value) == std::ssize(numbers); }

bool is_static(const Node& node) {
  if (node.op.is<Constant>()) return true;
  if (node.op.is<Input, ReadDims, Check, If, Loop, Plugin, RandomKey>()) return false;
  bool fixed = std::ranges::all_of(node.results[0].shape, &Dim::is_constant);
  if (fixed && !node.op.is<Map>()) node.op.for_each_dim([&](const Dim& dim) { fixed = fixed && dim.is_constant(); });
  return fixed;
}

bool is_constant(Value value) {
  int steps = kMaxConstantSteps;
  return is_constant_within(value, steps);
}

Tensor constant_tensor(Value value) {
  std::vector<Tensor> operands;
  for (const Value input : value.node->inputs) operands.push_back(constant_tensor(input));
  return evaluate(*value.node, operands)[value.index];
}

Value copy_constant(Builder& b, Value value) {
  std::vector<Value> operands;
  for (const Value input : value.node->inputs) operands.push_back(copy_constant(b, input));
  return b.add_node(value.node->op, std::move(operands))[value.index];
}

Value channel_constant(Value value) {
  const Value source = unbroadcast(value);
  const bool per_channel = source.rank() > 0 && all_are(std::span(source.shape()).first(source.rank() - 1), 1);
  return per_channel && is_constant(source) ? source : Value();
}

std::optional<std::pair<Value, Value>> split_operands(Value map, Fn fn, const std::function<bool(Value)>& holds) {
  if (!is_map(map, fn)) return std::nullopt;
  for (const int i : {1, 0}) {
    if (holds(map.operand(i))) return std::pair(map.operand(i), map.operand(1 - i));
  }
  return std::nullopt;
}

bool has_weights(const Node& node) {
  return node.op.is<MatMul, Conv>() && is_constant(node.inputs[1]) &&
         (node.op.is<Conv>() || node.inputs[1].rank() == 2);
}

}  // namespace ingot::passes
