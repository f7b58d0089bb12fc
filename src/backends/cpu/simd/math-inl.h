// The float functions of ir/scalar.h on vectors, to about 1e-6 and with the same values at infinities and NaN.
// Highway reads this file once for each instruction set.

#if defined(INGOT_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_SIMD_MATH_INL_H
#undef INGOT_SIMD_MATH_INL_H
#else
#define INGOT_SIMD_MATH_INL_H
#endif

#include <hwy/highway.h>

#include "ir/scalar.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using V = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);
constexpr float kInfinity = __builtin_inff();

HWY_INLINE V all(float x) { return hn::Set(kFloats, x); }
HWY_INLINE V load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(V x, float* to) { hn::StoreU(x, kFloats, to); }

/// The first `count` lanes, with `rest` in the others.
HWY_INLINE V load(const float* from, int64_t count, V rest = all(0)) {
  return count == kLanes ? load(from) : hn::LoadNOr(rest, kFloats, from, count);
}
HWY_INLINE void store(V x, float* to, int64_t count) {
  count == kLanes ? store(x, to) : hn::StoreN(x, kFloats, to, count);
}

/// Calls `body(at, lanes)` over [0, count). In all calls but the last, `lanes` is the constant kLanes.
template <class Body>
HWY_INLINE HWY_FLATTEN void for_vectors(int64_t count, Body body) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) body(at, kLanes);
  if (at < count) body(at, count - at);
}

/// c0 + c1 x + c2 x^2 + ...
HWY_INLINE V polynomial(V /*x*/, float c0) { return all(c0); }
template <class... Rest>
HWY_INLINE V polynomial(V x, float c0, Rest... rest) {
  return hn::MulAdd(polynomial(x, rest...), x, all(c0));
}

HWY_INLINE V add(V a, V b) { return hn::Add(a, b); }
HWY_INLINE V sub(V a, V b) { return hn::Sub(a, b); }
HWY_INLINE V mul(V a, V b) { return hn::Mul(a, b); }
HWY_INLINE V div(V a, V b) { return hn::Div(a, b); }
HWY_INLINE V min(V a, V b) { return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b); }
HWY_INLINE V max(V a, V b) { return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b); }
HWY_INLINE V neg(V x) { return hn::Neg(x); }
HWY_INLINE V abs(V x) { return hn::Abs(x); }
HWY_INLINE V floor(V x) { return hn::Floor(x); }
HWY_INLINE V ceil(V x) { return hn::Ceil(x); }
HWY_INLINE V round(V x) { return hn::Round(x); }
HWY_INLINE V sqrt(V x) { return hn::Sqrt(x); }
HWY_INLINE V rsqrt(V x) { return div(all(1), sqrt(x)); }

/// These two keep a NaN of `x`.
HWY_INLINE V at_least(V x, float low) { return hn::IfThenElse(hn::Lt(x, all(low)), all(low), x); }
HWY_INLINE V at_most(V x, float high) { return hn::IfThenElse(hn::Gt(x, all(high)), all(high), x); }
HWY_INLINE V relu(V x) { return hn::IfThenZeroElse(hn::Le(x, all(0)), x); }

/// The range in which exp's results are normal floats, and a little above, where they are infinite.
constexpr float kLeastExponent = -86.5F, kMostExponent = 89;

HWY_INLINE V exp_in_range(V x) {
  constexpr float kRounder = 0x1.8p23F + 126;  // Leaves n + 126 in the last bits of the sum.
  const V shifted = hn::MulAdd(x, all(1.44269504F), all(kRounder)), n = sub(shifted, all(kRounder));
  const V rest = hn::MulAdd(n, all(2.12194440e-4F), hn::MulAdd(n, all(-0.693359375F), x));
  // 2^128 is no float, so the power is halved and Taylor's series doubled.
  const V half_power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted)));
  return mul(polynomial(rest, 2.0F, 2.0F, 1.0F, 1.0F / 3, 1.0F / 12, 1.0F / 60, 1.0F / 360), half_power);
}

/// Results under 3e-38 are zero: subnormals would slow down whatever reads them.
HWY_INLINE V exp(V x) {
  return hn::IfThenZeroElse(hn::Lt(x, all(kLeastExponent)),
                            exp_in_range(at_most(at_least(x, kLeastExponent), kMostExponent)));
}

HWY_INLINE V sigmoid(V x) { return div(all(1), add(all(1), exp(neg(x)))); }

/// x * sigmoid(gate), for a gate that falls with x. A NaN comes through x, so the gate's bounds need not keep it.
HWY_INLINE V gated(V x, V gate) {
  const V power = exp_in_range(hn::Clamp(neg(gate), all(kLeastExponent), all(kMostExponent)));
  return div(at_least(x, -1e30F), add(all(1), power));
}
HWY_INLINE V silu(V x) { return gated(x, x); }
HWY_INLINE V gelu_tanh(V x) {
  constexpr auto kLinear = static_cast<float>(scalar::detail::kGeluLinear),
                 kCubic = static_cast<float>(scalar::detail::kGeluCubic);
  return gated(x, mul(x, polynomial(mul(x, x), kLinear, kCubic)));
}

/// Near zero the subtraction cancels, and Taylor's series takes over. The same goes for erf.
HWY_INLINE V tanh(V x) {
  const V square = mul(x, x), series = mul(x, polynomial(square, 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315));
  return hn::IfThenElse(hn::Lt(square, all(0.0625F)), series, hn::NegMulAdd(all(2), sigmoid(mul(x, all(-2))), all(1)));
}

constexpr float kErfcVanishes = 6;

/// For x from 0 to kErfcVanishes, by formula 7.1.26 of Abramowitz and Stegun.
HWY_INLINE V erfc(V x) {
  const V t = div(all(1), polynomial(x, 1.0F, 0.3275911F));
  const V series = polynomial(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F);
  return mul(mul(t, series), exp_in_range(neg(mul(x, x))));
}

HWY_INLINE V erf(V x) {
  const V square = mul(x, x), series = polynomial(square, 1.0F, -1.0F / 3, 1.0F / 10, -1.0F / 42, 1.0F / 216);
  return hn::IfThenElse(hn::Lt(square, all(0.25F)), mul(mul(x, all(1.128379167F)), series),
                        hn::CopySign(sub(all(1), erfc(at_most(abs(x), kErfcVanishes))), x));
}

HWY_INLINE V gelu(V x) {
  constexpr auto kSqrtHalf = static_cast<float>(scalar::detail::kSqrtHalf);
  const V z = mul(abs(x), all(kSqrtHalf)), bounded = hn::IfThenElseZero(hn::Lt(z, all(kErfcVanishes)), z);
  return hn::NegMulAdd(mul(bounded, all(kSqrtHalf)), erfc(bounded), relu(x));
}

/// Calls `f.template operator()<fn>(identity)` with the vector function that combines, and its identity.
template <class F>
HWY_INLINE decltype(auto) with_combiner(Combine combine, F f) {
  switch (combine) {
    case Combine::product: return f.template operator()<mul>(1.0F);
    case Combine::max: return f.template operator()<max>(-kInfinity);
    case Combine::min: return f.template operator()<min>(kInfinity);
    default: return f.template operator()<add>(0.0F);
  }
}

}  // namespace ingot::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
