#include "passes/match.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

bool is_number(Value value) { return known_scalar(value).has_value(); }

/// The Reduce that `value` repeats along the reduced axes.
const Node* reduction_behind(Value value, Combine combine) {
  const Value source = unbroadcast(value);
  return source.producer<Reduce>() && source.producer<Reduce>()->combine == combine ? source.node : nullptr;
}

/// The sum that `value` is the mean of.
const Node* mean_behind(Value value) {
  value = unbroadcast(value);
  const Node* sum = is_map(value, Fn::div) ? reduction_behind(value.operand(0), Combine::sum) : nullptr;
  if (!sum) return nullptr;
  Dim count = 1;
  for (const int64_t axis : sum->op.as<Reduce>()->axes) count = count * sum->inputs[0].shape()[axis];
  if (count.is_constant()) return known_scalar(value.operand(1)) == count.typical() ? sum : nullptr;
  Value divisor = value.operand(1);
  while (divisor.node->op.is<Broadcast, Reshape, Cast>()) divisor = divisor.operand(0);
  return known_dims(divisor) == std::vector{count} ? sum : nullptr;
}

/// For x / sqrt(v) in its spellings: x and v.
std::optional<std::pair<Value, Value>> over_root(Value value) {
  auto root = [](Value divisor) {
    return is_map(unbroadcast(divisor), Fn::sqrt) ? unbroadcast(divisor).operand(0) : Value();
  };
  auto inverse_root = [&](Value factor) {
    factor = unbroadcast(factor);
    if (is_map(factor, Fn::rsqrt) || (is_map(factor, Fn::pow) && known_scalar(factor.operand(1)) == -0.5))
      return factor.operand(0);
    return is_map(factor, Fn::div) && known_scalar(factor.operand(0)) == 1 ? root(factor.operand(1)) : Value();
  };
  if (is_map(value, Fn::div) && root(value.operand(1))) return std::pair(value.operand(0), root(value.operand(1)));
  const auto factors =
      split_operands(value, Fn::mul, [&](Value factor) { return static_cast<bool>(inverse_root(factor)); });
  return factors ? std::optional(std::pair(factors->second, inverse_root(factors->first))) : std::nullopt;
}

Value recover_normalize(Builder& b, Value value) {
  const auto quotient = over_root(value);
  const auto terms = quotient ? split_operands(quotient->second, Fn::add, is_number) : std::nullopt;
  const Node* squares = terms ? mean_behind(terms->second) : nullptr;
  if (!squares) return {};
  const Value x = quotient->first, square = squares->inputs[0];
  if (!is_map(square, Fn::mul) || square.operand(0) != x || square.operand(1) != x) return {};

  const Ints& axes = squares->op.as<Reduce>()->axes;
  const Node* sum = is_map(x, Fn::sub) ? mean_behind(x.operand(1)) : nullptr;
  const bool centered = sum && sum->inputs[0] == x.operand(0) && sum->op.as<Reduce>()->axes == axes;
  return b.add(Normalize{axes, known_scalar(terms->first).value(), centered}, {centered ? x.operand(0) : x});
}

Value recover_softmax(Builder& b, Value value) {
  const Node* sum = is_map(value, Fn::div) ? reduction_behind(value.operand(1), Combine::sum) : nullptr;
  if (!sum || sum->inputs[0] != value.operand(0) || !is_map(sum->inputs[0], Fn::exp)) return {};
  if (sum->op.as<Reduce>()->axes != Ints{value.rank() - 1}) return {};
  const Value x = sum->inputs[0].operand(0);
  const Node* peak = is_map(x, Fn::sub) ? reduction_behind(x.operand(1), Combine::max) : nullptr;
  const bool shifts = peak && peak->inputs[0] == x.operand(0) && peak->op.as<Reduce>()->axes == Ints{value.rank() - 1};
  return b.add(Softmax{}, {shifts ? x.operand(0) : x});
}

}  // namespace

Graph recover_normalizations(const Graph& graph) {
  return apply_rule(graph, [](Builder& b, const Node& node, std::span<const Value> inputs) -> Value {
    if (!(is_map(node.result(), Fn::mul) || is_map(node.result(), Fn::div)) || !is_float(node.results[0].dtype))
      return {};
    const Value value = b.add(node.op, to_vector(inputs));
    const Value softmax = recover_softmax(b, value);
    return softmax ? softmax : recover_normalize(b, value);
  });
}

}  // namespace ingot::passes
