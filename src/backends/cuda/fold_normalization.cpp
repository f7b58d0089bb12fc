#include "backends/cuda/fold_normalization.h"

#include <algorithm>
#include <cmath>

#include "passes/match.h"
#include "passes/simplify.h"

namespace ingot::cuda {
namespace {

using namespace passes;

/// With fewer rows a kernel for vectors is faster. With more, every column of tiles measuring the same rows again costs
/// more than one pass over them.
constexpr int64_t kFewestRows = 16, kMostRows = 512;
/// Gains up to this keep weights of any sane size within FP16.
constexpr double kLargestGain = 64;

/// normalize(x) * gain + bias, where either of those may be missing.
struct Normalized {
  const Node* norm;
  Value gain, bias;
};

std::optional<Normalized> find_normalized(Value value) {
  Normalized found{};
  if (const auto sum = split_operands(value, Fn::add, is_per_column)) std::tie(found.bias, value) = *sum;
  if (const auto scaled = split_operands(value, Fn::mul, is_per_column)) std::tie(found.gain, value) = *scaled;
  found.norm = value.node;
  const auto* norm = value.producer<Normalize>();
  if (!norm || norm->axes != Ints{value.rank() - 1}) return std::nullopt;
  const auto gains = found.gain ? constant_tensor(unbroadcast(found.gain)).to_doubles() : std::vector<double>{};
  const bool is_moderate = std::ranges::all_of(gains, [](double gain) { return std::abs(gain) <= kLargestGain; });
  return is_moderate ? std::optional(found) : std::nullopt;
}

/// x in `narrow`, if it is stored that way in any case, and densely.
Value stored_narrow(Builder& b, Value x, DType narrow) {
  if (!x.node->op.is<Map, MatMul, Conv>() || x.node->notes.storage != narrow) return {};
  const Value cast = b.cast(x, narrow);
  b.notes_of(cast).storage = narrow;
  return cast;
}

Value fold_product(Builder& b, const Node& node, std::span<const Value> inputs) {
  if (!has_weights(node) || !inputs[0].producer<Cast>() || size_of(inputs[0].dtype()) != 2) return {};
  const Dim depth = inputs[1].shape()[0], rows = floor_div(inputs[0].type().count(), depth);
  if (depth.typical() % 64 != 0 || rows.typical() < kFewestRows || rows.typical() > kMostRows ||
      rows.range().max > INT32_MAX / 2)
    return {};
  const auto normalized = find_normalized(inputs[0].operand(0));
  const Value x = normalized ? stored_narrow(b, normalized->norm->inputs[0], inputs[0].dtype()) : Value();
  if (!x) return {};

  const Normalize& norm = *normalized->norm->op.as<Normalize>();
  auto as_column = [&](Value row) {
    return b.broadcast(b.reshape(unbroadcast(row), {unbroadcast(row).shape().back(), 1}), {depth, 1});
  };
  const Expr original = b.cast(inputs[1], DType::f32);
  Expr weights = normalized->gain ? original * as_column(normalized->gain) : original;
  if (norm.centered) {
    weights = weights -
              b.add(MatMul{}, {b.full({DType::f32, {1, depth}}, 1.0 / static_cast<double>(depth.typical())), weights});
  }
  const Expr product = b.add(NormalizedMatMul{norm.epsilon, norm.centered}, {x, b.cast(weights, x.dtype())});
  if (!normalized->bias) return product;
  return product + b.add(MatMul{}, {b.reshape(as_column(normalized->bias), {1, depth}), original});
}

/// Whether the normalization before a product would vanish. Beside one that stays, folding gains nothing.
bool is_only_reader(const Node& product, const Uses& uses) {
  Value value = product.inputs[0];
  while (uses.only_reader(value) && value.node->op.is<Cast, Map>())
    value = value.operand(value.node->inputs.size() > 1 && is_per_column(value.operand(0)));
  return value.producer<Normalize>() && uses.only_reader(value);
}

/// The folded bias joins the product's own.
Value merge_biases(Builder& b, const Node& node, std::span<const Value> inputs) {
  if (!is_map(node.result(), Fn::add)) return {};
  const int index = is_per_column(inputs[1]) ? 0 : 1;
  const auto inner = split_operands(inputs[index], Fn::add, is_per_column);
  if (!inner || !inner->second.producer<NormalizedMatMul>() || !is_per_column(inputs[1 - index])) return {};
  return b(inner->second) + add_simplified(b, node.op, {inner->first, inputs[1 - index]});
}

}  // namespace

Graph fold_normalization(const Graph& graph, const Target& target) {
  const Uses uses(graph);
  return apply_rule(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) {
    const bool applies = target.has_wgmma() && node.op.is<MatMul>() && is_only_reader(node, uses);
    const Value product = applies ? fold_product(b, node, inputs) : Value();
    return product ? product : merge_biases(b, node, inputs);
  });
}

}  // namespace ingot::cuda
