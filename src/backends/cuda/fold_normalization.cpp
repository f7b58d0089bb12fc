#include "backends/cuda/fold_normalization.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include "backends/cuda/matrix/blocks.h"
#include "backends/cuda/source.h"
#include "ir/decompose.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/simplify.h"
#include "plan/fusion.h"

namespace ingot::cuda {
namespace {

using namespace passes;

/// With fewer rows a kernel for vectors is faster.
constexpr int64_t kFewestRows = 16;
/// With more, a library may be faster than the tiled kernel, and none does this folding.
constexpr int64_t kMostRowsWithoutWgmma = 1024;
/// Gains up to this keep weights of any sane size within FP16.
constexpr double kLargestGain = 64;
constexpr int kMostEpilogueNodes = 6;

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

/// Whether `value` is the result of a product with weights, or follows from one in a few steps that its kernel takes.
bool ends_epilogue(Value value, const Uses& uses, int steps = kMostEpilogueNodes) {
  const auto* conv = value.producer<Conv>();
  if (has_weights(*value.node)) return !conv || conv->groups == 1;
  return steps > 0 && value.node->op.is<Map, Cast>() && std::ranges::any_of(value.node->inputs, [&](Value input) {
           return uses.only_reader(input) && ends_epilogue(input, uses, steps - 1);
         });
}

/// Finds the normalizations whose result would no longer reach memory. Beside one that does, folding gains nothing.
class Folding {
 public:
  Folding(const Graph& graph, int64_t most_rows) : uses_(graph), most_rows_(most_rows) {
    for (const Node* node : graph.nodes()) {
      if (node->op.is<Normalize>()) consider(*node);
    }
  }

  bool folds_into(const Node& product) const { return products_.contains(&product); }
  /// Whether the node adds a normalization's result to a product's.
  bool adds_residual(const Node& sum) const { return sums_.contains(&sum); }

 private:
  void consider(const Node& norm) {
    const Value x = norm.inputs[0];
    const DType narrow = x.node->notes.storage.value_or(DType::f32);
    const Dim& width = x.shape().back();
    const int64_t rows = x.type().count().typical() / std::max<int64_t>(width.typical(), 1);
    if (size_of(narrow) != 2 || !width.is_constant() || width.typical() % kShortestPart != 0) return;
    if (rows < kFewestRows || rows > most_rows_ || !ends_epilogue(x, uses_)) return;

    Value result = norm.result();
    for (const Fn fn : {Fn::mul, Fn::add}) {
      const Node* next = uses_.only_reader(result);
      if (next && next->op.is<Map>() && split_operands(next->result(), fn, is_per_column)) result = next->result();
    }
    if (uses_.is_output(result) || !find_normalized(result)) return;

    std::vector<const Node*> products, sums;
    for (const Node* reader : uses_.readers(result)) {
      if (reader->op.is<Cast>() && reader->results[0].dtype == narrow && !uses_.is_output(reader->result())) {
        std::ranges::copy(uses_.readers(reader->result()), std::back_inserter(products));
      } else if (is_residual_sum(*reader, result) && sums.empty()) {
        sums.push_back(reader);
      } else if (!is_rounded_to_bytes(*reader)) {
        return;
      }
    }
    const auto is_product = [](const Node* node) { return node->op.is<MatMul>() && has_weights(*node); };
    if (!std::ranges::all_of(products, is_product)) return;
    products_.insert(products.begin(), products.end());
    sums_.insert(sums.begin(), sums.end());
  }

  /// Bytes need the normalization's own kernel, but that then writes nothing else.
  bool is_rounded_to_bytes(const Node& reader) const {
    const Node* node = &reader;
    for (int step = 0; node && node->op.is<Map>() && step < kMostEpilogueNodes; ++step)
      node = uses_.only_reader(node->result());
    return node && node->op.is<Cast>() && before_rounding(node->result());
  }

  bool is_residual_sum(const Node& node, Value residual) const {
    if (!node.op.is<Map>() || !is_map(node.result(), Fn::add)) return false;
    const Value other = node.inputs[node.inputs[0] == residual];
    return uses_.only_reader(other) && ends_epilogue(other, uses_);
  }

  Uses uses_;
  int64_t most_rows_;
  std::unordered_set<const Node*> products_, sums_;
};

/// Long parts leave readers less to load, and short ones let few rows spread over more blocks.
int64_t part_length(Value x) {
  const int64_t width = x.shape().back().typical(), wanted = width > 1536 ? 128 : 64;
  return x.type().count().typical() > 2 * kMostRowsWithoutWgmma * width ? std::gcd(width, wanted) : kShortestPart;
}

Expr standardize(Builder& b, Value rows, const Node& norm, bool shifts) {
  const Notes notes = std::exchange(b.notes, {.sources = norm.notes.sources});
  const Normalize& op = *norm.op.as<Normalize>();
  const Value moments = b.add(Moments{part_length(norm.inputs[0])}, {norm.inputs[0]});
  const Expr result = b.add(Standardize{op.epsilon, op.centered, shifts}, {rows, moments});
  b.notes = notes;
  return result;
}

/// Weights whose columns have a mean of zero ignore the mean of a row, and its scale can follow the product.
Value fold_product(Builder& b, std::span<const Value> inputs) {
  const auto normalized = find_normalized(inputs[0].operand(0));
  if (!normalized) return {};
  const Dim depth = inputs[1].shape()[0];
  const auto as_column = [&](Value row) {
    return b.broadcast(b.reshape(unbroadcast(row), {unbroadcast(row).shape().back(), 1}), {depth, 1});
  };
  const Expr original = b.cast(inputs[1], DType::f32);
  Expr weights = normalized->gain ? original * as_column(normalized->gain) : original;
  if (normalized->norm->op.as<Normalize>()->centered) {
    weights = weights -
              b.add(MatMul{}, {b.full({DType::f32, {1, depth}}, 1.0 / static_cast<double>(depth.typical())), weights});
  }
  const Value x = b.cast(normalized->norm->inputs[0], inputs[0].dtype());
  b.notes_of(x).storage = x.dtype();
  const Expr product = standardize(b, b.add(MatMul{}, {x, b.cast(weights, x.dtype())}), *normalized->norm, false);
  b.notes_of(product).storage = b.notes.storage;
  if (!normalized->bias) return product;
  return product + b.add(MatMul{}, {b.reshape(as_column(normalized->bias), {1, depth}), original});
}

Value fold_residual(Builder& b, std::span<const Value> inputs) {
  for (const int i : {0, 1}) {
    const auto normalized = find_normalized(inputs[i]);
    if (!normalized) continue;
    Expr residual = standardize(b, normalized->norm->inputs[0], *normalized->norm, true);
    if (normalized->gain) residual = residual * normalized->gain;
    // The bias goes first, where it meets the product's own.
    return (normalized->bias ? b(inputs[1 - i]) + normalized->bias : b(inputs[1 - i])) + residual;
  }
  return {};
}

/// A folded bias joins the one that the product has.
Value merge_biases(Builder& b, const Node& node, std::span<const Value> inputs, const Uses& uses) {
  if (!is_map(node.result(), Fn::add)) return {};
  const int index = is_per_column(inputs[1]) ? 0 : 1;
  const auto inner = split_operands(inputs[index], Fn::add, is_per_column);
  if (!inner || !inner->second.node->op.is<Standardize, MatMul>() || !is_per_column(inputs[1 - index]) ||
      !uses.only_reader(node.inputs[index])) {
    return {};
  }
  return b(inner->second) + add_simplified(b, node.op, {inner->first, inputs[1 - index]});
}

/// The planner has the last word on what shares a kernel. Whatever it leaves alone is spelled out.
Graph decompose_leftovers(const Graph& graph, const FusionRules& rules) {
  const Uses uses(graph);
  const Fusion fusion(graph, uses, rules);
  return apply_rule(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) {
    if (!node.op.is<Moments, Standardize>() || fusion.core_of(node) != &node) return Value();
    b.notes.storage.reset();
    return decompose(b, node.op, inputs);
  });
}

}  // namespace

Graph fold_normalization(Graph graph, const Target& target, const FusionRules& rules) {
  const Folding folding(graph, target.has_wgmma() ? Range::kUnbounded : kMostRowsWithoutWgmma);
  bool changed = false;
  Graph folded = apply_rule(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) {
    const Value result = folding.folds_into(node)      ? fold_product(b, inputs)
                         : folding.adds_residual(node) ? fold_residual(b, inputs)
                                                       : Value();
    changed |= static_cast<bool>(result);
    return result;
  });
  if (!changed) return graph;
  const Uses uses(folded);
  const Graph merged = apply_rule(folded, [&](Builder& b, const Node& node, std::span<const Value> inputs) {
    return merge_biases(b, node, inputs, uses);
  });
  return decompose_leftovers(fold_constants(merged), rules);
}

}  // namespace ingot::cuda
