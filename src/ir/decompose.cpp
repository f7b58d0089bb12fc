#include "ir/decompose.h"

#include <cmath>
#include <limits>

#include "support/error.h"

namespace ingot {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Expr widened(Builder& b, Value x) { return b.cast(x, accumulator_of(x.dtype())); }

Value softmax(Builder& b, Value input) {
  const Ints last{input.rank() - 1};
  const Expr x = widened(b, input);
  const Expr powers = b.map(Fn::exp, {x - b.reduce(Combine::max, x, last)});
  return b.cast(powers / b.reduce(Combine::sum, powers, last), input.dtype());
}

Value normalize(Builder& b, const Normalize& op, Value input) {
  const Expr wide = widened(b, input), x = op.centered ? wide - b.mean(wide, op.axes) : wide;
  return b.cast(x * b.map(Fn::rsqrt, {b.mean(x * x, op.axes) + op.epsilon}), input.dtype());
}

Value moments(Builder& b, const Moments& op, Value x) {
  const int last = x.rank();
  Shape shape = x.shape();
  shape.back() = floor_div(shape.back(), op.length);
  shape.emplace_back(op.length);
  const Expr parts = b.move_axis(b.reshape(x, shape), last - 1, 0);
  return b.concat({b.mean(parts, {last}), b.mean(parts * parts, {last})}, last);
}

Value standardize(Builder& b, const Standardize& op, Value y, Value moments) {
  const int last = y.rank() - 1;
  const Expr means = b.squeeze(b.mean(moments, {0}), 0);
  const Expr mean = b.slice(means, last, 0, 1), square = b.slice(means, last, 1, 1);
  const Expr variance = op.centered ? b.map(Fn::relu, {square - mean * mean}) : square;
  return (op.centered && op.shifts ? b(y) - mean : b(y)) * b.map(Fn::rsqrt, {variance + op.epsilon});
}

/// [B, S, Hk, D] -> [B, S, heads, D]
Expr repeat_heads(Builder& b, Value x, const Dim& heads) {
  const Shape& s = x.shape();
  if (s[2] == heads) return b(x);
  return b.reshape(b.broadcast(b.unsqueeze(x, 3), {s[0], s[1], s[2], floor_div(heads, s[2]), s[3]}),
                   {s[0], s[1], heads, s[3]});
}

Value attention(Builder& b, const Attention& op, std::span<const Value> inputs) {
  const Dim heads = inputs[0].shape()[2];
  const Expr q = b.transpose(inputs[0], {0, 2, 1, 3});
  const Expr k = b.transpose(repeat_heads(b, inputs[1], heads), {0, 2, 3, 1});
  const Expr v = b.transpose(repeat_heads(b, inputs[2], heads), {0, 2, 1, 3});

  Expr scores = b.add(MatMul{}, {q, k}) * op.scale;
  const DType wide = scores.dtype();
  if (inputs.size() > 3) scores = scores + b.cast(inputs[3], wide);
  if (op.causal) {
    const Type plane{DType::i64, {scores.shape()[2], scores.shape()[3]}};
    const Expr last_key = b.iota(plane, 0) + b.dim_value(plane.shape[1] - plane.shape[0]);
    const Expr visible = b.map(Fn::less_equal, {b.iota(plane, 1), last_key});
    scores =
        b.map(Fn::select, {visible, scores, inputs.size() > 4 ? b.cast(inputs[4], wide) : b.scalar(wide, -kInfinity)});
  }
  Expr weights = b.add(Softmax{}, {scores});
  const Expr hidden = b.map(Fn::equal, {b.reduce(Combine::max, scores, {3}), b.scalar(wide, -kInfinity)});
  weights = b.map(Fn::select, {hidden, b.scalar(wide, 0), weights});
  return b.transpose(b.add(MatMul{}, {weights, b.cast(v, wide)}), {0, 2, 1, 3});
}

// Casts from floats saturate.
Value quantize(Builder& b, Value x, Value scale, Value zero_point) {
  Expr scaled = b(x) / scale;
  if (!is_float(zero_point.dtype())) scaled = b.map(Fn::round, {scaled});
  return b.cast(scaled + b.cast(zero_point, DType::f32), zero_point.dtype());
}

Value dequantize(Builder& b, Value q, Value scale, Value zero_point) {
  return (b.cast(q, DType::f32) - b.cast(zero_point, DType::f32)) * scale;
}

}  // namespace

Value decompose(Builder& b, const Op& op, std::span<const Value> inputs) {
  if (op.is<Softmax>()) return softmax(b, inputs[0]);
  if (const auto* norm = op.as<Normalize>()) return normalize(b, *norm, inputs[0]);
  if (const auto* parts = op.as<Moments>()) return moments(b, *parts, inputs[0]);
  if (const auto* rows = op.as<Standardize>()) return standardize(b, *rows, inputs[0], inputs[1]);
  if (const auto* heads = op.as<Attention>()) return attention(b, *heads, inputs);
  if (op.is<Quantize>()) return quantize(b, inputs[0], inputs[1], inputs[2]);
  invariant(op.is<Dequantize>(), "not a composite operator");
  return dequantize(b, inputs[0], inputs[1], inputs[2]);
}

}  // namespace ingot
