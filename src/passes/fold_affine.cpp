#include <algorithm>
#include <cmath>

#include "passes/match.h"
#include "passes/passes.h"
#include "passes/simplify.h"

namespace ingot::passes {
namespace {

/// Infinite factors would turn a weight of zero into NaN.
bool is_finite(Value constant) {
  const std::vector<double> values = constant_tensor(unbroadcast(constant)).to_doubles();
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
}

Value apply(Builder& b, Fn fn, Value x, Value y) { return add_simplified(b, Map{fn}, {x, y}); }

/// `original` with other operands. It keeps its layers and its pin, and gains the layers that are folded into it.
Value rebuilt(Builder& b, const Node& original, std::vector<Value> operands) {
  const Notes folded =
      std::exchange(b.notes, {original.notes.sources, original.notes.storage, {}, original.notes.exact});
  for (const std::string& source : folded.sources) {
    if (!std::ranges::contains(b.notes.sources, source)) b.notes.sources.push_back(source);
  }
  const Value result = add_simplified(b, original.op, std::move(operands));
  b.notes = folded;
  return result;
}

/// x * factor, if x is a product with weights, or that plus a bias.
Value scale_product(Builder& b, Value x, Value factor) {
  if (const auto sum = split_operands(x, Fn::add, is_per_column)) {
    const Value scaled = scale_product(b, sum->second, factor);
    return scaled ? rebuilt(b, *x.node, {scaled, apply(b, Fn::mul, sum->first, factor)}) : Value();
  }
  if (!has_weights(*x.node) || x.operand(1).dtype() != x.dtype()) return {};
  const Value weights = x.operand(1);
  Shape aligned(weights.rank(), 1);
  aligned[output_axis(*x.node)] = unbroadcast(factor).shape().back();
  const Value factors = b.broadcast(add_simplified(b, Reshape{aligned}, {unbroadcast(factor)}), weights.shape());
  return rebuilt(b, *x.node, {x.operand(0), apply(b, Fn::mul, weights, factors)});
}

/// Whether nothing else reads `value`, nor anything between it and the product that it comes from.
bool is_private(Value value, const Uses& uses) {
  while (uses.only_reader(value)) {
    if (!value.producer<Map>()) return true;
    value = value.operand(value.node->inputs.size() > 1 && is_per_column(value.operand(0)));
  }
  return false;
}

Value fold(Builder& b, const Node& node, std::span<const Value> inputs, const Uses& uses) {
  const auto* map = node.op.as<Map>();
  if (!map || inputs.size() != 2 || !is_float(inputs[0].dtype()) || node.notes.storage == DType::f32) return {};
  const int index = is_per_column(inputs[1]) ? 0 : 1;
  const Value x = inputs[index];
  Value constant = inputs[1 - index];
  const auto bias = split_operands(x, Fn::add, is_per_column);
  if (!is_per_column(constant) || !has_weights(*(bias ? bias->second : x).node) ||
      !is_private(node.inputs[index], uses))
    return {};

  if (map->fn == Fn::add)
    return bias ? rebuilt(b, *x.node, {bias->second, apply(b, Fn::add, bias->first, constant)}) : Value();
  if (map->fn == Fn::div && index == 0) {
    constant = apply(b, Fn::div, b.full(constant.type(), 1), constant);
  } else if (map->fn != Fn::mul) {
    return {};
  }
  return is_per_column(constant) && is_finite(constant) ? scale_product(b, x, constant) : Value();
}

}  // namespace

Graph fold_affine(const Graph& graph) {
  const Uses uses(graph);
  return apply_rule(graph, [&uses](Builder& b, const Node& node, std::span<const Value> inputs) {
    return fold(b, node, inputs, uses);
  });
}

}  // namespace ingot::passes
