#include <algorithm>
#include <cmath>

#include "passes/arrangement.h"
#include "passes/gathers.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/simplify.h"

namespace ingot::passes {
namespace {

/// Any score vanishes when it is added to a number this low, so that adding it is the same as selecting it.
constexpr double kAbsorbing = -1e30;
constexpr int kMaxTerms = 6;

/// What is left of `value` without the positive numbers that it is multiplied by. They go into `scale`.
Value strip_scale(Value value, double& scale) {
  auto is_positive = [](Value factor) {
    return known_scalar(factor).value_or(0) > 0 && std::isfinite(*known_scalar(factor));
  };
  while (true) {
    if (const auto factors = split_operands(value, Fn::mul, is_positive)) {
      scale *= known_scalar(factors->first).value();
      value = factors->second;
    } else if (is_map(value, Fn::div) && is_positive(value.operand(1))) {
      scale /= known_scalar(value.operand(1)).value();
      value = value.operand(0);
    } else {
      return value;
    }
  }
}

/// Exporters flatten batch and heads around some steps and not others.
Value regrouped(Value value) {
  const bool keeps_matrices =
      value.producer<Reshape>() && value.rank() >= 2 && value.operand(0).rank() >= 2 &&
      std::equal(value.shape().end() - 2, value.shape().end(), value.operand(0).shape().end() - 2);
  return keeps_matrices ? value.operand(0) : value;
}

/// The scores as scale * product + the sum of the biases.
struct Scores {
  Value product;
  double scale = 1;
  std::vector<Value> biases;
};

std::optional<Scores> find_scores(Builder& b, Value value, int budget = kMaxTerms) {
  double scale = 1;
  const Value scaled = regrouped(strip_scale(regrouped(value), scale));
  if (scaled.producer<MatMul>() && scaled.operand(1).rank() > 2) return Scores{scaled, scale};
  if (scale != 1 || budget == 0) return std::nullopt;

  const bool selects = is_map(scaled, Fn::select);
  if (!selects && !is_map(scaled, Fn::add)) return std::nullopt;
  for (const int side : {0, 1}) {
    const Value other = scaled.operand(selects + 1 - side);
    if (selects && known_scalar(other).value_or(0) > kAbsorbing) continue;
    std::optional<Scores> scores = find_scores(b, scaled.operand(selects + side), budget - 1);
    if (!scores || (selects && !scores->biases.empty())) continue;
    std::vector<Value> operands(scaled.node->inputs);
    operands[selects + side] = b.full(scaled.type(), 0);
    scores->biases.push_back(add_simplified(b, scaled.node->op, operands));
    return scores;
  }
  return std::nullopt;
}

/// Looks through "zero where the softmax is NaN", which Attention does by itself.
Value unguarded(Value weights) {
  if (!is_map(weights, Fn::select)) return weights;
  Value test = weights.operand(0);
  const bool negated = is_map(test, Fn::bit_not);
  if (negated) test = test.operand(0);
  const Value kept = weights.operand(negated ? 2 : 1);
  const bool tests_nan = is_map(test, Fn::equal) && test.operand(0) == kept && test.operand(1) == kept;
  return tests_nan && known_scalar(weights.operand(negated ? 1 : 2)) == 0 ? kept : weights;
}

/// [batch, heads, ...] that repeats each of fewer heads: those.
Value distinct_heads(Builder& b, Value x) {
  const Value repeated = x.producer<Reshape>() ? x.operand(0) : Value();
  if (!repeated || !repeated.producer<Broadcast>() || repeated.rank() != 5) return x;
  const Shape &shape = x.shape(), &few = repeated.operand(0).shape();
  if (few != Shape{shape[0], repeated.shape()[1], 1, shape[2], shape[3]}) return x;
  return b.squeeze(repeated.operand(0), 2);
}

bool is_causal_table(const Tensor& bias) {
  const int64_t queries = bias.shape[2];
  const int64_t keys = bias.shape[3];
  const auto values = bias.values<float>();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const bool visible = i % keys <= i / keys % queries + keys - queries;
    if (visible ? values[i] != 0 : !(values[i] <= kAbsorbing)) return false;
  }
  return true;
}

/// Whether `bias` hides exactly the keys that `causal` does. Each query then sees a key, so that it does not matter
/// whether the others are hidden by an infinity or by a large number.
bool is_causal(Value bias) {
  const Value small = unbroadcast(bias);
  const Dim queries = bias.shape()[2];
  const Dim keys = bias.shape()[3];
  if (!provably_less_equal(queries, keys) || small.shape()[2] != queries || small.shape()[3] != keys) return false;
  if (is_constant(small)) return is_causal_table(constant_tensor(small));
  if (!is_map(small, Fn::select)) return false;

  // key <= query shows, and query < key hides.
  const Value test = small.operand(0);
  const bool shows = is_map(test, Fn::less_equal);
  if ((!shows && !is_map(test, Fn::less)) || known_scalar(small.operand(shows ? 1 : 2)) != 0) return false;
  if (!(known_scalar(small.operand(shows ? 2 : 1)).value_or(0) <= kAbsorbing)) return false;
  const auto key = as_progression(test.operand(shows ? 0 : 1));
  const auto query = as_progression(test.operand(shows ? 1 : 0));
  return key && query && key->axis == 3 && query->axis == 2 && key->step == 1 && query->step == 1 &&
         query->start - key->start == keys - queries;
}

/// Splits a bias of select(causal and padding, 0, masked) into the padding's share and the score of hidden keys.
bool split_off_causality(Builder& b, std::vector<Value>& operands) {
  const Shape grid = operands.back().shape();
  const Value bias = unbroadcast(operands.back());
  if (!is_map(bias, Fn::select) || known_scalar(bias.operand(1)) != 0) return false;
  const double masked = known_scalar(bias.operand(2)).value_or(0);
  auto bias_for = [&](Value mask) {
    return b.broadcast(add_simplified(b, Map{Fn::select}, {mask, bias.operand(1), bias.operand(2)}), grid);
  };
  const auto terms =
      split_operands(bias.operand(0), Fn::bit_and, [&](Value mask) { return is_causal(bias_for(mask)); });
  if (!terms) return false;
  operands.back() = bias_for(terms->second);
  if (std::isfinite(masked)) operands.push_back(b.scalar(DType::f32, masked));
  return true;
}

Value recover(Builder& b, const Node& node, std::span<const Value> inputs) {
  if (!node.op.is<MatMul>() || inputs[1].rank() < 3 || node.results[0].dtype != DType::f32) return {};
  const Value weights = regrouped(unguarded(regrouped(inputs[0])));
  std::optional<Scores> scores = weights.producer<Softmax>() ? find_scores(b, weights.operand(0)) : std::nullopt;
  if (!scores) return {};

  // The shape [batch, heads, queries, keys] is the one that a bias has, since that is what it is broadcast over.
  Shape grid = (scores->biases.empty() ? scores->product : scores->biases.back()).shape();
  const std::span leading(grid.begin(), grid.end() - 2);
  grid = {product(leading.first(leading.size() - 1)), leading.back(), grid[grid.size() - 2], grid.back()};
  auto by_head = [&](Value x) { return b.reshape(x, {grid[0], grid[1], x.shape()[x.rank() - 2], x.shape().back()}); };

  const Value q = by_head(strip_scale(scores->product.operand(0), scores->scale));
  const Value keys = by_head(strip_scale(scores->product.operand(1), scores->scale));
  Value k = b.transpose(keys, {0, 1, 3, 2}), v = by_head(inputs[1]);
  if (const Value few = distinct_heads(b, v); few != v) {  // The keys are repeated alike, if under more views.
    const Value repeated_keys = distinct_heads(b, Arrangement(k).emit(b));
    if (repeated_keys.shape()[1] == few.shape()[1]) k = repeated_keys, v = few;
  }
  const Ints swap{0, 2, 1, 3};
  std::vector<Value> operands{b.transpose(q, swap), b.transpose(k, swap), b.transpose(v, swap)};
  for (const Value term : scores->biases) {
    const Value bias = add_simplified(b, Reshape{grid}, {term});
    if (operands.size() == 3) {
      operands.push_back(bias);
    } else {
      operands.back() = add_simplified(b, Map{Fn::add}, {operands.back(), bias});
    }
  }
  bool causal = operands.size() == 4 && is_causal(operands.back());
  if (causal) {
    operands.pop_back();
  } else if (operands.size() == 4) {
    causal = split_off_causality(b, operands);
  }
  return b.reshape(b.transpose(b.add(Attention{scores->scale, causal}, operands), swap), node.results[0].shape);
}

}  // namespace

Graph recover_attention(const Graph& graph) { return apply_rule(graph, recover); }

}  // namespace ingot::passes
