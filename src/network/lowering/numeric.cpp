#include "network/lowering/numeric.h"

#include <numbers>

#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "support/error.h"
#include "support/hash.h"

namespace ingot::lowering {
namespace {

Expr scale_and_shift(Expr x, Value gain, Value bias) {
  Builder& b = *x.builder;
  if (gain) x = x * b.broadcast(b.cast(gain, x.dtype()), x.shape());
  if (bias) x = x + b.broadcast(b.cast(bias, x.dtype()), x.shape());
  return x;
}

/// log(sum(exp(x))) for an x whose maximum is 0. That term is summed apart, so that it does not swallow the small ones.
Expr log_sum_of_shifted(Expr x, const Ints& axes) {
  Builder& b = *x.builder;
  const Expr is_largest = equal(x, 0);
  const Expr ties = b.reduce(Combine::sum, cast(is_largest, x.dtype()), axes) - 1;
  return log1p(ties + b.reduce(Combine::sum, where(is_largest, 0, call(Fn::exp, x)), axes));
}

/// MurmurHash3's finalizer, on u32.
Expr scramble(Expr x) {
  const auto fold = [](Expr h, double shift) { return call(Fn::bit_xor, h, call(Fn::shift_right, h, shift)); };
  return fold(fold(fold(x, 16) * 0x85ebca6bU, 13) * 0xc2b2ae35U, 16);
}

}  // namespace

Expr leaky_relu(Expr x, Expr slope) {
  const Expr wide = widen(x);
  return cast(where(less(wide, 0), wide * cast(slope, wide.dtype()), wide), x.dtype());
}

Expr elu(Expr x, double alpha, double gain) {
  const Expr wide = to_float(x);
  const Expr y = where(greater(wide, 0), wide, alpha * expm1(wide));
  return cast(gain == 1 ? y : y * gain, x.dtype());
}

Expr softsign(Expr x) { return cast(widen(x) / (call(Fn::abs, widen(x)) + 1), x.dtype()); }
Expr hard_sigmoid(Expr x, double alpha, double beta) { return cast(clamp(widen(x) * alpha + beta, 0, 1), x.dtype()); }
Expr thresholded_relu(Expr x, double threshold) { return where(greater(widen(x), threshold), x, 0); }

Expr expm1(Expr x) {
  // Kahan's trick: near zero, the rounding of u cancels between u - 1 and log(u).
  const Expr wide = to_float(x);
  const Expr u = call(Fn::exp, wide);
  const Expr near_zero = where(equal(u, 1), wide, (u - 1) * (wide / call(Fn::log, u)));
  return cast(where(less(call(Fn::abs, wide), 0.5), near_zero, u - 1), x.dtype());
}

Expr log1p(Expr x) {
  const Expr wide = to_float(x);
  const Expr u = wide + 1;
  const Expr near_zero = where(equal(u, 1), wide, call(Fn::log, u) * (wide / (u - 1)));
  return cast(where(less(call(Fn::abs, wide), 0.5), near_zero, call(Fn::log, u)), x.dtype());
}

Expr softmax(Expr x, int axis) {
  Builder& b = *x.builder;
  const int last = x.rank() - 1;
  return b.move_axis(b.add(Softmax{}, {b.move_axis(x, axis, last)}), last, axis);
}

Expr log_softmax(Expr x, int axis) {
  Builder& b = *x.builder;
  const Expr shifted = widen(x) - b.reduce(Combine::max, widen(x), {axis});
  return cast(shifted - log_sum_of_shifted(shifted, {axis}), x.dtype());
}

Expr logarithm(Expr x) {
  const auto made_by = [](Value value, const Op& op) { return value.node->op == op; };
  const auto* sum = x.producer<Reduce>();
  if (sum && sum->combine == Combine::sum && made_by(x.operand(0), Map{Fn::exp})) {
    const Value shifted = x.operand(0).operand(0);
    if (made_by(shifted, Map{Fn::sub}) && shifted.operand(1).producer<Broadcast>()) {
      const Value largest = shifted.operand(1).operand(0);
      if (made_by(largest, Reduce{Combine::max, sum->axes}) && largest.operand(0) == shifted.operand(0)) {
        return log_sum_of_shifted((*x.builder)(shifted), sum->axes);
      }
    }
  }
  return call(Fn::log, x);
}

Expr log_sum_exp(Expr x, const Ints& axes) {
  Builder& b = *x.builder;
  const Expr wide = to_float(x);
  const Expr largest = b.reduce(Combine::max, wide, axes);
  const Expr shift = where(is_infinite(largest), 0, largest);
  return cast(call(Fn::log, b.reduce(Combine::sum, call(Fn::exp, wide - shift), axes)) + shift, x.dtype());
}

Expr cumulative(Combine combine, Expr x, int axis, bool exclusive, bool reversed) {
  Builder& b = *x.builder;
  Expr y = reversed ? reverse(widen(x), axis) : widen(x);
  if (exclusive) y = b.slice(pad_axis(y, axis, 1, 0, combine == Combine::product ? 1 : 0), axis, 0, x.shape()[axis]);
  y = b.add(Scan{combine, axis}, {y});
  return cast(reversed ? reverse(y, axis) : y, x.dtype());
}

Expr normalize(Expr x, const Normalize& how, Value gain, Value bias) {
  return cast(scale_and_shift(x.builder->add(how, {widen(x)}), gain, bias), x.dtype());
}

Expr group_normalize(Expr x, const Dim& groups, double epsilon, Value gain, Value bias) {
  require_min_rank(x, 2, "the input");
  Builder& b = *x.builder;
  const Dim channels = x.shape()[1];
  b.require_less_equal(1, groups, "there must be at least one group");
  const Dim group_size = exact_div(channels, groups).value_or(floor_div(channels, groups));
  b.require_equal(group_size * groups, channels, "the groups must divide the channels");
  const auto per_channel = [&](Value parameter) -> Value {
    if (!parameter) return {};
    const Expr vector = flatten(b(parameter));
    return vector.shape()[0] == groups ? repeat_elements(vector, 0, group_size) : vector;
  };

  const Expr image = widen(to_channels_last(x));
  const Expr grouped = b.reshape(image, {x.shape()[0], product(extents(x.shape(), 2)), groups, group_size});
  const Expr unit = group_size == 1 && x.rank() > 2
                        ? b.add(Normalize{axis_range(1, x.rank() - 1), epsilon}, {image})
                        : b.reshape(b.add(Normalize{{1, 3}, epsilon}, {grouped}), image.shape());
  return to_channels_first(cast(scale_and_shift(unit, per_channel(gain), per_channel(bias)), x.dtype()));
}

Expr local_response_normalize(Expr x, int axis, int64_t size, double alpha, double beta, double bias) {
  require(size >= 1, "the window's size must be positive, but is {}", size);
  Builder& b = *x.builder;
  const Expr wide = b.move_axis(widen(x), axis, x.rank() - 1);
  const Expr rows = b.reshape(wide * wide, {product(extents(wide.shape(), 0, x.rank() - 1)), x.shape()[axis], 1});
  const Pool window{Pooling::sum, {size}, {{1}, {1}, {(size - 1) / 2}, {size / 2}}};
  const Expr sums = b.reshape(b.add(window, {rows}), wide.shape());
  const Expr y = wide * call(Fn::pow, sums * (alpha / static_cast<double>(size)) + bias, -beta);
  return b.move_axis(cast(y, x.dtype()), x.rank() - 1, axis);
}

Expr spread_over(Expr parameter, const Shape& shape, int axis, int64_t block) {
  Builder& b = *parameter.builder;
  const int rank = static_cast<int>(shape.size());
  if (parameter.type().count() == 1) return b.broadcast(as_scalar(parameter), shape);
  require(axis >= 0 && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  if (block <= 0) return b.broadcast(along(parameter, axis, rank), shape);
  require_rank(parameter, rank, "a scale for blocks");
  b.require_equal(parameter.shape()[axis], ceil_div(shape[axis], block), "there must be one scale for each block");
  return b.broadcast(b.slice(repeat_elements(parameter, axis, block), axis, 0, shape[axis]), shape);
}

Expr quantize(Expr x, Expr scale, Expr zero_point, int axis, int64_t block) {
  return x.builder->add(Quantize{}, {cast(x, DType::f32), spread_over(cast(scale, DType::f32), x.shape(), axis, block),
                                     spread_over(zero_point, x.shape(), axis, block)});
}

Expr dequantize(Expr x, Expr scale, Value zero_point, int axis, int64_t block) {
  Builder& b = *x.builder;
  return b.add(Dequantize{},
               {x, spread_over(cast(scale, DType::f32), x.shape(), axis, block),
                spread_over(zero_point ? b(zero_point) : b.scalar(x.dtype(), 0), x.shape(), axis, block)});
}

Expr random_uniform(Builder& b, const Shape& shape, std::optional<uint64_t> seed) {
  // A graph's draws share its key. Without a seed, the layer and the place in the graph tell them apart.
  const std::string layer = b.notes.sources.empty() ? "" : b.notes.sources.front();
  const uint64_t place = hash_combine(hash_bytes(std::as_bytes(std::span(layer))), b.graph().nodes().size());
  const uint64_t stream = hash_combine(seed.value_or(place), 1);
  const Expr key = b.add(RandomKey{seed.has_value()}, {});
  const Expr low = scramble(cast(key, DType::u32) + static_cast<uint32_t>(stream));
  const Expr high =
      scramble(cast(call(Fn::shift_right, key, 32), DType::u32) + low + static_cast<uint32_t>(stream >> 32));
  const Expr bits = scramble(scramble(cast(positions(b, product(shape)), DType::u32) + low) + high);
  return b.reshape(cast(call(Fn::shift_right, bits, 8), DType::f32) * 0x1p-24, shape);
}

Expr random_normal(Builder& b, const Shape& shape, std::optional<uint64_t> seed) {
  // Box and Muller's transform.
  const Expr radius = call(Fn::sqrt, call(Fn::log, 1 - random_uniform(b, shape, seed)) * -2);
  if (seed) seed = hash_combine(*seed, 2);
  return radius * call(Fn::cos, random_uniform(b, shape, seed) * (2 * std::numbers::pi));
}

}  // namespace ingot::lowering
