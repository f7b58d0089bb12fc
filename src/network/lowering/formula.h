#pragma once

// Small words in which the lowerings of layers and ONNX nodes are written.

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include "ir/builder.h"

namespace ingot::lowering {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A value, or a number that takes the dtype of the operand beside it.
struct Operand {
  Operand(Value tensor) : value(tensor) {}
  Operand(double scalar) : number(scalar) {}
  Expr like(Expr other) const;

  Value value;
  double number = 0;
};

Expr call(Fn fn, Expr x);
Expr call(Fn fn, Expr a, Operand b);
/// At least one of the alternatives is a value.
Expr where(Expr condition, Operand if_true, Operand if_false);
Expr cast(Expr x, DType to);
/// In f32, if x is a narrower float.
Expr widen(Expr x);
/// In f64 if x is, and else in f32.
Expr to_float(Expr x);

inline Expr minimum(Expr a, Operand b) { return call(Fn::min, a, b); }
inline Expr maximum(Expr a, Operand b) { return call(Fn::max, a, b); }
inline Expr clamp(Expr x, Operand low, Operand high) { return minimum(maximum(x, low), high); }
inline Expr equal(Expr a, Operand b) { return call(Fn::equal, a, b); }
inline Expr less(Expr a, Operand b) { return call(Fn::less, a, b); }
inline Expr less_equal(Expr a, Operand b) { return call(Fn::less_equal, a, b); }
inline Expr greater(Expr a, Operand b) { return less(b.like(a), a); }
inline Expr greater_equal(Expr a, Operand b) { return less_equal(b.like(a), a); }
inline Expr both(Expr a, Value b) { return call(Fn::bit_and, a, b); }
inline Expr either(Expr a, Value b) { return call(Fn::bit_or, a, b); }
inline Expr negation(Expr x) { return call(Fn::bit_not, x); }
inline Expr is_nan(Expr x) { return negation(equal(x, x)); }
inline Expr is_infinite(Expr x) { return equal(call(Fn::abs, x), kInfinity); }

/// The quotient rounded toward minus infinity, and the remainder that has the sign of the divisor.
Expr floor_divide(Expr a, Value b);
Expr floor_remainder(Expr a, Value b);
/// Allows an exponent of another dtype, and turns small constant exponents into products and roots.
Expr power(Expr base, Expr exponent);

/// A scalar of any dtype.
Expr dim_as(Builder& b, const Dim& dim, DType dtype);
/// 0, 1, ..., count - 1 in any dtype, along `axis` of a tensor of `rank` whose other extents are 1.
Expr positions(Builder& b, const Dim& count, DType dtype = DType::i64, int axis = 0, int rank = 1);
/// The elements of x laid along `axis` of a tensor of `rank`, ready to broadcast.
Expr along(Expr x, int axis, int rank);
/// The one element of x, with rank 0.
Expr as_scalar(Expr x);
/// x[..., index, ...], without that axis.
Expr pick(Expr x, int axis, const Dim& index);
Expr flatten(Expr x);
Expr reverse(Expr x, int axis);
/// Joins along a new axis.
Expr stack(Builder& b, std::vector<Value> parts, int axis);
/// Repeats each element `times` times in place: a a b b.
Expr repeat_elements(Expr x, int axis, const Dim& times);
/// Repeats the whole tensor: a b a b.
Expr tile(Expr x, std::span<const Dim> times);
/// Broadcasts all to one shape.
std::vector<Value> broadcast_all(Builder& b, std::vector<Value> values);

/// Between [N, C, spatial...] and [N, spatial..., C].
Expr to_channels_last(Expr x);
Expr to_channels_first(Expr x);

/// Resolves an axis that may count from the end, and rejects one that is out of range.
int resolve_axis(int64_t axis, int rank);
/// As resolve_axis, and rejects repeats. The order stays.
Ints resolve_axes(std::span<const int64_t> axes, int rank);
/// first, first + 1, ..., end - 1.
Ints axis_range(int64_t first, int64_t end);
/// shape[first], ..., shape[end - 1]; by default up to the last.
Shape extents(const Shape& shape, int first, int end = -1);
Shape join(std::initializer_list<Shape> parts);
/// The value of an extent that may not be dynamic. `what` names it in the error.
int64_t fixed(const Dim& dim, std::string_view what);
void require_rank(Value x, int rank, std::string_view what);
void require_min_rank(Value x, int rank, std::string_view what);

}  // namespace ingot::lowering
