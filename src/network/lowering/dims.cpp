#include "network/lowering/dims.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <ranges>
#include <unordered_map>

#include "backends/reference/evaluate.h"
#include "network/lowering/formula.h"
#include "support/error.h"

namespace ingot::lowering {
namespace {

/// Shapes, paddings and the like are no longer than this. Split's sizes are the longest in practice.
constexpr int64_t kMaxDims = 4096;
/// A constant subgraph with a larger tensor in it is not worth evaluating for a few numbers.
constexpr int64_t kMaxEvaluated = int64_t{1} << 24;
/// How far back arithmetic is followed. Each level can double the work.
constexpr int kMaxDepth = 12;

bool has_at_most(const Type& type, int64_t limit) {
  const auto shape = constants(type.shape);
  return shape && *type.count().constant() <= limit;
}

bool can_evaluate(const Node& node) {
  if (node.op.is<Constant>()) return true;
  if (node.op.is<Input, If, Loop, Plugin, RandomKey>()) return false;
  bool is_fixed = true;
  node.op.for_each_dim([&](const Dim& dim) { is_fixed = is_fixed && dim.is_constant(); });
  return is_fixed && std::ranges::all_of(node.results, [](const Type& t) { return has_at_most(t, kMaxEvaluated); });
}

/// A float that shape arithmetic gave. The denominator is positive.
struct Fraction {
  Dim numerator;
  Dim denominator = 1;
  /// Whether the float is this very number. If not, it is the nearest float, which has the same floor and ceiling.
  bool exact = true;
};
using Fractions = std::vector<Fraction>;

std::optional<Fraction> to_fraction(double number) {
  for (int64_t denominator = 1; denominator <= 1024; denominator *= 2) {
    const double scaled = number * static_cast<double>(denominator);
    if (std::abs(scaled) < 0x1p24 && scaled == std::floor(scaled)) {
      return Fraction{static_cast<int64_t>(scaled), denominator};
    }
  }
  return std::nullopt;
}

std::optional<Fraction> apply(Fn fn, const Fraction& a, const Fraction& b) {
  if (fn == Fn::floor) return Fraction{floor_div(a.numerator, a.denominator)};
  if (fn == Fn::ceil) return Fraction{ceil_div(a.numerator, a.denominator)};
  if (!a.exact || !b.exact) return std::nullopt;
  const Dim left = a.numerator * b.denominator;
  const Dim right = b.numerator * a.denominator;
  const Dim common = a.denominator * b.denominator;
  switch (fn) {
    case Fn::neg: return Fraction{-a.numerator, a.denominator};
    case Fn::add: return Fraction{left + right, common};
    case Fn::sub: return Fraction{left - right, common};
    case Fn::min: return Fraction{min(left, right), common};
    case Fn::max: return Fraction{max(left, right), common};
    case Fn::mul: return Fraction{a.numerator * b.numerator, common};
    case Fn::div:
      if (!provably_less_equal(1, right)) return std::nullopt;
      if (const auto quotient = exact_div(left, right)) return Fraction{*quotient};
      return Fraction{left, right, std::has_single_bit(static_cast<uint64_t>(right.constant().value_or(0)))};
    default: return std::nullopt;
  }
}

/// The position in the operand of each element of a vector's view, if the node is one that is easy to follow.
std::optional<Ints> viewed_positions(Value x) {
  const int64_t count = *x.type().count().constant();
  const Value operand = x.operand(0);
  if (x.node->op.is<Reshape>()) return axis_range(0, count);
  if (x.node->op.is<Broadcast>() && operand.type().count() == 1) return Ints(count, 0);
  if (operand.rank() != 1 || !operand.shape()[0].is_constant()) return std::nullopt;
  const int64_t extent = *operand.shape()[0].constant();

  std::vector<Dim> dims;
  if (const auto* slice = x.producer<Slice>()) {
    for (int64_t i = 0; i < count; ++i) dims.push_back(slice->start[0] + slice->step[0] * i);
  } else if (const auto* gather = x.producer<Gather>()) {
    dims = known_dims(x.operand(1)).value_or(dims);
    if (gather->bounds == Bounds::checked) {
      for (Dim& index : dims) index = index + is_less(index, 0) * extent;
    }
  }
  if (std::ssize(dims) != count) return std::nullopt;
  const std::optional<Ints> chosen = constants(dims);
  const auto is_inside = [&](int64_t position) { return position >= 0 && position < extent; };
  return chosen && std::ranges::all_of(*chosen, is_inside) ? chosen : std::nullopt;
}

/// Element `position` of x, a small tensor.
std::optional<Fraction> trace(Value x, int64_t position, int depth) {
  if (const auto dims = known_dims(x)) return Fraction{(*dims)[position]};
  const bool is_wide_float = x.dtype() == DType::f32 || x.dtype() == DType::f64;
  if (depth > kMaxDepth || !is_wide_float || !has_at_most(x.type(), kMaxDims)) return std::nullopt;
  if (const auto tensor = constant_value(x)) return to_fraction(tensor->to_doubles()[position]);
  if (x.node->inputs.empty()) return std::nullopt;

  if (x.producer<Cast>()) return trace(x.operand(0), position, depth + 1);
  if (const auto* map = x.producer<Map>()) {
    const auto a = trace(x.operand(0), position, depth + 1);
    const auto b = a && x.node->inputs.size() > 1 ? trace(x.operand(1), position, depth + 1) : a;
    return a && b ? apply(map->fn, *a, *b) : std::nullopt;
  }
  if (x.producer<Concat>() && x.rank() == 1) {
    for (const Value part : x.node->inputs) {
      const auto extent = part.shape()[0].constant();
      if (!extent) return std::nullopt;
      if (position < *extent) return trace(part, position, depth + 1);
      position -= *extent;
    }
  }
  const auto viewed = viewed_positions(x);
  return viewed ? trace(x.operand(0), (*viewed)[position], depth + 1) : std::nullopt;
}

const ReadDims* earlier_reading(const Graph& graph, Value x) {
  for (const Node* node : graph.nodes().subspan(x.node->id)) {
    if (node->op.is<ReadDims>() && node->inputs[0] == x) return node->op.as<ReadDims>();
  }
  return nullptr;
}

std::vector<Dim> read_from_device(Expr x, Range range, int64_t typical) {
  Builder& b = *x.builder;
  if (const ReadDims* earlier = earlier_reading(b.graph(), x)) return earlier->symbols;
  std::vector<Dim> symbols(*x.type().count().constant());
  for (Dim& symbol : symbols) symbol = b.fresh_symbol("data", range, typical);
  b.add_node(ReadDims{symbols}, {x});
  return symbols;
}

/// Whether it pays to read a node's operands instead of its result: constants among them then stay constants, and
/// elements that come from one number stay related.
bool is_transparent(Value x) {
  const auto is_small_integer = [](Value input) { return is_integer(input.dtype()) && has_at_most(input.type(), 16); };
  if (!std::ranges::all_of(x.node->inputs, is_small_integer)) return false;
  if (const auto* map = x.producer<Map>()) return map->fn == Fn::add || map->fn == Fn::sub || map->fn == Fn::mul;
  return x.node->op.is<Concat, Reshape, Broadcast, Slice>() || (x.producer<Cast>() && x.dtype() == DType::i64);
}

std::vector<Dim> read_dims(Expr x, int depth) {
  if (auto dims = known_dims(x)) return *std::move(dims);
  if (const auto tensor = constant_value(x)) return to_shape(tensor->to_integers());
  Builder& b = *x.builder;
  if (depth < kMaxDepth && is_transparent(x)) {
    std::vector<Value> inputs;
    for (const Value input : x.node->inputs) {
      inputs.push_back(b.add(DimValues{input.type(), read_dims(b(input), depth + 1)}, {}));
    }
    if (auto dims = known_dims(b.add(x.node->op, inputs))) return *std::move(dims);
  }
  return read_from_device(x, {std::numeric_limits<int64_t>::min(), Range::kUnbounded}, 1);
}

}  // namespace

std::optional<Tensor> constant_value(Value x) {
  std::map<int, const Node*> needed;
  for (std::vector<const Node*> pending = {x.node}; !pending.empty();) {
    const Node* node = pending.back();
    pending.pop_back();
    if (!needed.emplace(node->id, node).second) continue;
    if (!can_evaluate(*node)) return std::nullopt;
    for (const Value input : node->inputs) pending.push_back(input.node);
  }
  std::unordered_map<const Node*, std::vector<Tensor>> results;
  for (const Node* node : std::views::values(needed)) {
    std::vector<Tensor> inputs;
    for (const Value input : node->inputs) inputs.push_back(results[input.node][input.index]);
    results[node] = evaluate(*node, inputs);
  }
  return results[x.node][x.index];
}

std::vector<Dim> read_dims(Expr x) {
  require(is_integer(x.dtype()), "expected integers, but got {}", x.type());
  const int64_t count = fixed(x.type().count(), "the length of a shape, or of a list like one,");
  if (count > kMaxDims) unsupported("a shape or a list like one has {} elements; the limit is {}", count, kMaxDims);
  return count == 0 ? std::vector<Dim>{} : read_dims(x, 0);
}

Dim read_dim(Expr x) { return read_dims(as_scalar(x))[0]; }

Shape read_extents(Expr x) {
  Shape shape = read_dims(x);
  for (Dim& extent : shape) {
    x.builder->require_less_equal(0, extent, "an extent must not be negative");
    extent = max(extent, 0);
  }
  return shape;
}

Dim read_count(Expr x, const Dim& limit) {
  if (const auto dims = known_dims(x)) return (*dims)[0];
  if (const auto tensor = constant_value(x)) return tensor->to_integers()[0];
  if (limit == 0) return 0;
  return min(max(read_from_device(x, {0, limit.range().max}, limit.typical())[0], 0), limit);
}

Expr cast_keeping_dims(Expr x, DType to) {
  Builder& b = *x.builder;
  const Expr plain = b.cast(x, to);
  if (!is_float(x.dtype()) || (to != DType::i64 && to != DType::i32) || !has_at_most(x.type(), 16)) return plain;
  if (const auto tensor = constant_value(plain)) return b.constant(*tensor);

  std::vector<Dim> dims(*x.type().count().constant());
  for (int64_t i = 0; i < std::ssize(dims); ++i) {
    const auto fraction = trace(x, i, 0);
    if (!fraction) return plain;
    const Dim& numerator = fraction->numerator;
    dims[i] = fraction->denominator == 1 ? numerator
                                         : floor_div(max(numerator, 0), fraction->denominator) -
                                               floor_div(max(-numerator, 0), fraction->denominator);
  }
  return b.add(DimValues{plain.type(), dims}, {});
}

Expr reshape_with_placeholders(Expr x, Shape shape, bool zero_copies) {
  Builder& b = *x.builder;
  require(std::ranges::count(shape, Dim(-1)) <= 1, "the shape {} has more than one -1", shape);
  const bool has_minus_one = std::ranges::contains(shape, Dim(-1));
  // Each choice is one maximum. As sums, those of a shape that comes from data would multiply out over all its axes.
  Dim rest = 1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Dim& extent = shape[axis];
    const int64_t lowest = has_minus_one && extent != -1 ? 0 : -1;
    b.require_less_equal(lowest, extent, "a new shape may have one -1, and no other negative extent");
    // A computed extent that is 0 comes from an empty tensor, and means 0. Only one from data may be a placeholder.
    if (zero_copies && (extent == 0 || extent.range().min < 0)) {
      require(axis < x.rank() || extent != 0, "the 0 in {} copies an axis that {} lacks", shape, x.type());
      if (axis < x.rank()) extent = max(extent, is_equal(extent, 0) * (x.shape()[axis] + 1) - 1);
    }
    extent = max(extent, lowest);
    rest = rest * max(extent, -extent);
  }

  require(!has_minus_one || rest != 0, "the -1 in {} is ambiguous beside an extent of 0", shape);
  const Dim count = x.type().count();
  const Dim inferred = exact_div(count, rest).value_or(floor_div(count, rest));
  for (Dim& extent : shape) extent = max(extent, is_less(extent, 0) * inferred);
  return b.reshape(x, std::move(shape));
}

}  // namespace ingot::lowering
