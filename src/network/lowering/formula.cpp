#include "network/lowering/formula.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "support/error.h"

namespace ingot::lowering {
namespace {

/// Whether a truncating division left a remainder on the wrong side of zero for a flooring one.
Expr rounded_up(Expr remainder, Expr divisor) {
  return both(negation(equal(remainder, 0)), call(Fn::bit_xor, less(remainder, 0), less(divisor, 0)));
}

/// Repeats x along a new axis beside `axis` (ahead of it or behind it), and merges the two.
Expr repeat(Expr x, int axis, int new_axis, const Dim& times) {
  if (times == 1) return x;
  Builder& b = *x.builder;
  const Expr opened = b.unsqueeze(x, new_axis);
  Shape repeated = opened.shape();
  repeated[new_axis] = times;
  Shape merged = x.shape();
  merged[axis] = merged[axis] * times;
  return b.reshape(b.broadcast(opened, repeated), merged);
}

}  // namespace

Expr Operand::like(Expr other) const {
  return value ? (*other.builder)(value) : other.builder->scalar(other.dtype(), number);
}

Expr call(Fn fn, Expr x) { return x.builder->map(fn, {x}); }
Expr call(Fn fn, Expr a, Operand b) { return a.builder->map(fn, {a, b.like(a)}); }

Expr where(Expr condition, Operand if_true, Operand if_false) {
  const Expr model = (*condition.builder)(if_true.value ? if_true.value : if_false.value);
  return condition.builder->map(Fn::select, {condition, if_true.like(model), if_false.like(model)});
}

Expr cast(Expr x, DType to) { return x.builder->cast(x, to); }
Expr widen(Expr x) { return is_float(x.dtype()) ? to_float(x) : x; }
Expr to_float(Expr x) { return x.dtype() == DType::f64 ? x : cast(x, DType::f32); }

Expr floor_divide(Expr a, Value b) {
  if (is_float(a.dtype())) return cast(call(Fn::floor, widen(a) / widen((*a.builder)(b))), a.dtype());
  if (!is_signed(a.dtype())) return a / b;
  return a / b - cast(rounded_up(call(Fn::rem, a, b), (*a.builder)(b)), a.dtype());
}

Expr floor_remainder(Expr a, Value b) {
  const Expr divisor = (*a.builder)(b);
  const Expr remainder = call(Fn::rem, a, divisor);
  if (is_integer(a.dtype()) && !is_signed(a.dtype())) return remainder;
  return where(rounded_up(remainder, divisor), remainder + divisor, remainder);
}

Expr power(Expr base, Expr exponent) {
  Builder& b = *base.builder;
  if (!is_float(base.dtype()) && is_float(exponent.dtype())) {
    return cast(power(cast(base, DType::f64), exponent), base.dtype());
  }
  const Expr x = b.broadcast(widen(base), b.broadcast_shape(base.shape(), exponent.shape()));
  const std::optional<double> known = known_scalar(exponent);
  if (known == 1) return cast(x, base.dtype());
  if (known == 2) return cast(x * x, base.dtype());
  if (known == 3) return cast(x * x * x, base.dtype());
  if (known == 0.5) return cast(call(Fn::sqrt, x), base.dtype());
  return cast(call(Fn::pow, x, cast(exponent, x.dtype())), base.dtype());
}

Expr dim_as(Builder& b, const Dim& dim, DType dtype) {
  if (dtype == DType::i64 || dtype == DType::i32) return b.dim_value(dim, dtype);
  if (const auto number = dim.constant()) return b.scalar(dtype, static_cast<double>(*number));
  return b.cast(b.dim_value(dim), dtype);
}

Expr positions(Builder& b, const Dim& count, DType dtype, int axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = count;
  return b.cast(b.iota({dtype == DType::i64 ? DType::i64 : DType::i32, shape}, axis), dtype);
}

Expr along(Expr x, int axis, int rank) {
  require(axis < rank, "a tensor of rank {} has no axis {}", rank, axis);
  Shape shape(rank, 1);
  shape[axis] = x.type().count();
  return x.builder->reshape(x, shape);
}

Expr as_scalar(Expr x) {
  require(!provably_different(x.type().count(), 1), "expected a single value, but got {}", x.type());
  return x.builder->reshape(x, {});
}

Expr pick(Expr x, int axis, const Dim& index) { return x.builder->squeeze(x.builder->slice(x, axis, index, 1), axis); }
Expr flatten(Expr x) { return x.builder->reshape(x, {x.type().count()}); }

Expr reverse(Expr x, int axis) {
  const Dim extent = x.shape()[axis];
  return extent == 1 ? x : x.builder->slice(x, axis, max(extent - 1, 0), extent, -1);
}

Expr stack(Builder& b, std::vector<Value> parts, int axis) {
  for (Value& part : parts) part = b.unsqueeze(part, axis);
  return b.concat(std::move(parts), axis);
}

Expr repeat_elements(Expr x, int axis, const Dim& times) { return repeat(x, axis, axis + 1, times); }

Expr tile(Expr x, std::span<const Dim> times) {
  require(std::ssize(times) == x.rank(), "{} repeats do not fit {}", times.size(), x.type());
  for (int axis = x.rank() - 1; axis >= 0; --axis) x = repeat(x, axis, axis, times[axis]);
  return x;
}

std::vector<Value> broadcast_all(Builder& b, std::vector<Value> values) {
  Shape shape;
  for (const Value value : values) shape = b.broadcast_shape(shape, value.shape());
  for (Value& value : values) value = b.broadcast(value, shape);
  return values;
}

Expr to_channels_last(Expr x) { return x.builder->move_axis(x, 1, x.rank() - 1); }
Expr to_channels_first(Expr x) { return x.builder->move_axis(x, x.rank() - 1, 1); }

int resolve_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Ints resolve_axes(std::span<const int64_t> axes, int rank) {
  Ints resolved;
  for (const int64_t axis : axes) {
    require(std::ranges::count(resolved, resolve_axis(axis, rank)) == 0, "the axes {} have a repeat", axes);
    resolved.push_back(resolve_axis(axis, rank));
  }
  return resolved;
}

Ints axis_range(int64_t first, int64_t end) {
  Ints axes(std::max<int64_t>(end - first, 0));
  std::ranges::iota(axes, first);
  return axes;
}

Shape extents(const Shape& shape, int first, int end) {
  const int rank = static_cast<int>(shape.size());
  if (end == -1) end = rank;
  require(0 <= first && first <= end && end <= rank, "the shape {} has too few axes", shape);
  return {shape.begin() + first, shape.begin() + end};
}

Shape join(std::initializer_list<Shape> parts) {
  Shape joined;
  for (const Shape& part : parts) joined.insert(joined.end(), part.begin(), part.end());
  return joined;
}

int64_t fixed(const Dim& dim, std::string_view what) {
  const std::optional<int64_t> value = dim.constant();
  if (!value) unsupported("{} must be known when the engine is built, but is {}", what, dim);
  return *value;
}

void require_rank(Value x, int rank, std::string_view what) {
  require(x.rank() == rank, "{} must have rank {}, but is {}", what, rank, x.type());
}

void require_min_rank(Value x, int rank, std::string_view what) {
  require(x.rank() >= rank, "{} must have at least rank {}, but is {}", what, rank, x.type());
}

}  // namespace ingot::lowering
