#include <algorithm>
#include <cmath>

#include "ir/decompose.h"
#include "ir/strides.h"
#include "passes/match.h"
#include "passes/quantize.h"
#include "passes/simplify.h"

namespace ingot::passes {
namespace {

constexpr int kMaxDepth = 6;
constexpr size_t kMaxParts = 16;

/// The parameters of a tensor that is quantized as a whole.
struct Levels {
  DType dtype;
  double scale, zero_point;
  bool operator==(const Levels&) const = default;
};

/// For the operands of a Quantize or Dequantize.
std::optional<Levels> levels_of(std::span<const Value> operands) {
  const auto scale = known_scalar(operands[1]);
  const auto zero_point = known_scalar(operands[2]);
  if (!scale || !zero_point || !std::isnormal(*scale) || *scale < 0 || size_of(operands[2].dtype()) != 1) {
    return std::nullopt;
  }
  return Levels{operands[2].dtype(), *scale, *zero_point};
}

/// Rounding keeps the order of values, so it may come before whatever only chooses among them.
bool commutes_with_rounding(const Node& node, DType dtype) {
  if (const auto* pool = node.op.as<Pool>()) return pool->pooling == Pooling::max && is_integer(dtype);
  return node.op.is<Reshape, Transpose>() || (node.op.is<Concat>() && node.inputs.size() <= kMaxParts);
}

/// A round trip through the other integer type, if its zero point is then zero: the i8 of a ReLU starts at -128.
/// A convolution then needs no padding in memory, and no correction for the zero point.
Value recenter(Builder& b, std::span<const Value> dequantized) {
  const auto levels = levels_of(dequantized);
  if (!levels || !dequantized[0].producer<Quantize>() || levels_of(dequantized[0].node->inputs) != levels) return {};
  if (!is_integer(levels->dtype) || levels->zero_point != (levels->dtype == DType::i8 ? -128 : 128)) return {};
  const Value zero = b.full({levels->dtype == DType::i8 ? DType::u8 : DType::i8, dequantized[0].shape()}, 0);
  const Value scale = dequantized[1];
  return b.add(Dequantize{}, {b.add(Quantize{}, {dequantized[0].operand(0), scale, zero}), scale, zero});
}

Value quantize_early(Builder& b, Value x, const Levels& levels, int depth) {
  if (x.producer<Dequantize>() && levels_of(x.node->inputs) == levels) return x.operand(0);
  if (depth < kMaxDepth && commutes_with_rounding(*x.node, levels.dtype)) {
    const int next_depth = depth + (x.producer<Concat>() ? kMaxDepth / 2 : 1);
    std::vector<Value> operands;
    for (const Value input : x.node->inputs) operands.push_back(quantize_early(b, input, levels, next_depth));
    return b.add(x.node->op, std::move(operands));
  }
  return b.add(Quantize{}, {x, b.full(x.type(), levels.scale), b.full({levels.dtype, x.shape()}, levels.zero_point)});
}

/// The levels, scales and zero points that give `value`, each seen through the views that lie in between.
std::vector<Value> dequantized_from(Builder& b, Value value, int depth = 0) {
  if (value.producer<Dequantize>()) return value.node->inputs;
  if (!is_view(value.node->op) || depth == kMaxDepth) return {};
  std::vector<Value> operands = dequantized_from(b, value.operand(0), depth + 1);
  for (size_t i = 0; i < operands.size(); ++i) {
    operands[i] = i == 0 ? b.add(value.node->op, {operands[i]}) : add_simplified(b, value.node->op, {operands[i]});
  }
  return operands;
}

/// The weights as signed levels around zero, if they can be had that way.
Value centered_weights(Builder& b, Value levels, Value zero_points) {
  const auto zero_point = known_scalar(zero_points);
  if (zero_point == 0 && levels.dtype() != DType::u8) return levels;
  if (zero_point != 128 || levels.dtype() != DType::u8) return {};
  return b.cast(b.cast(levels, DType::i32) - 128, DType::i8);
}

/// Padding stands for the real number zero, whose level is the zero point.
Value convolve_levels(Builder& b, Conv op, Value x, Value weights, double zero_point) {
  if (zero_point == 0) return b.add(op, {x, weights});
  if (!all_are(op.input_dilations, 1)) return {};
  const auto moved_out = [](std::vector<Dim>& amounts) {
    std::vector<Dim> padding = std::exchange(amounts, std::vector<Dim>(amounts.size(), 0));
    padding.insert(padding.begin(), 0);
    padding.emplace_back(0);
    return padding;
  };
  const Pad pad{moved_out(op.window.pad_before), moved_out(op.window.pad_after)};
  return b.add(op, {b.add(pad, {x, b.scalar(x.dtype(), zero_point)}), weights});
}

/// ((x - zero) * s) (w * t) = (x w) * s t - zero * sum(w) * s t
Value multiply_levels(Builder& b, const Node& node, std::span<const Value> inputs, const PassOptions& options) {
  if (!node.op.is<Conv, MatMul>() || (node.op.is<MatMul>() && inputs[1].rank() != 2)) return {};
  const std::vector<Value> x = dequantized_from(b, inputs[0]);
  const std::vector<Value> w = dequantized_from(b, inputs[1]);
  const auto levels = x.empty() || w.empty() ? std::nullopt : levels_of(x);
  if (!levels || !std::ranges::contains(options.byte_products, levels->dtype)) return {};
  const Value weights = centered_weights(b, w[0], w[2]);
  if (!weights || weights.dtype() != (is_float(levels->dtype) ? levels->dtype : DType::i8)) return {};

  const int channel_axis = output_axis(node);
  const Value scales = unbroadcast(w[1]);
  Ints summed;
  for (int axis = 0; axis < weights.rank(); ++axis) {
    if (axis == channel_axis) continue;
    if (scales.shape()[axis] != 1) return {};
    summed.push_back(axis);
  }
  const Conv* conv = node.op.as<Conv>();
  const Value product =
      conv ? convolve_levels(b, *conv, x[0], weights, levels->zero_point) : Value(b.add(MatMul{}, {x[0], weights}));
  if (!product) return {};

  const Expr factors = b.reshape(scales, {scales.type().count()}) * levels->scale;
  const Expr result = b.cast(product, DType::f32) * factors;
  if (levels->zero_point == 0) return result;
  const Expr sums = b.reduce(Combine::sum, b.cast(weights, DType::f32), summed);
  return result + b.reshape(sums, {sums.type().count()}) * factors * -levels->zero_point;
}

}  // namespace

Graph hoist_quantization(const Graph& graph) {
  const Graph centered = apply_rule(graph, [](Builder& b, const Node& node, std::span<const Value> inputs) {
    return node.op.is<Dequantize>() && !is_constant(inputs[0]) ? recenter(b, inputs) : Value();
  });
  return apply_rule(centered, [](Builder& b, const Node& node, std::span<const Value> inputs) {
    const auto levels = node.op.is<Quantize>() ? levels_of(inputs) : std::nullopt;
    return levels && inputs[0].type() == inputs[1].type() ? quantize_early(b, inputs[0], *levels, 0) : Value();
  });
}

Graph lower_quantization(const Graph& graph, const PassOptions& options) {
  const Graph multiplied = apply_rule(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) {
    return multiply_levels(b, node, inputs, options);
  });
  return apply_rule(multiplied, [](Builder& b, const Node& node, std::span<const Value> inputs) {
    return node.op.is<Quantize, Dequantize>() ? decompose(b, node.op, inputs) : Value();
  });
}

}  // namespace ingot::passes
