#include "backends/cpu/simd/simd.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::simd::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE T* row_of(Rows rows, int64_t row) {
  return static_cast<T*>(rows.data) + row * rows.stride;
}

template <V (*kFunction)(V)>
void apply(Rows result, const Rows* operands, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    float *y = row_of<float>(result, row), *x = row_of<float>(operands[0], row);
    for_vectors(columns, [=](int64_t i, int64_t n) HWY_ATTR { store(kFunction(load(x + i, n)), y + i, n); });
  }
}

template <V (*kFunction)(V, V)>
void apply(Rows result, const Rows* operands, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    float *y = row_of<float>(result, row), *a = row_of<float>(operands[0], row), *b = row_of<float>(operands[1], row);
    for_vectors(columns,
                [=](int64_t i, int64_t n) HWY_ATTR { store(kFunction(load(a + i, n), load(b + i, n)), y + i, n); });
  }
}

template <bool kTimesX>
void apply_ramp(Rows result, const Rows* operands, int64_t rows, int64_t columns) {
  const Ramp ramp = *static_cast<const Ramp*>(operands[1].data);
  for (int64_t row = 0; row < rows; ++row) {
    float *y = row_of<float>(result, row), *from = row_of<float>(operands[0], row);
    for_vectors(columns, [=](int64_t i, int64_t n) HWY_ATTR {
      const V x = load(from + i, n);
      const V clamped = at_most(at_least(hn::MulAdd(x, all(ramp.scale), all(ramp.offset)), ramp.low), ramp.high);
      store(kTimesX ? mul(x, clamped) : clamped, y + i, n);
    });
  }
}

constexpr hn::RebindToSigned<Floats> kIntegers;

template <class From>
HWY_INLINE V widen(hn::Vec<hn::Rebind<From, Floats>> x) {
  if constexpr (hwy::IsSame<From, hwy::bfloat16_t>()) {
    return hn::PromoteTo(kFloats, x);
  } else if constexpr (sizeof(From) == 1) {
    return hn::ConvertTo(kFloats, hn::PromoteTo(kIntegers, x));
  } else {
    return hn::ConvertTo(kFloats, x);
  }
}

template <class To>
HWY_INLINE auto narrow(V x) {
  const hn::Rebind<To, Floats> narrow_lanes;
  if constexpr (hwy::IsSame<To, hwy::bfloat16_t>()) {
    return hn::DemoteTo(narrow_lanes, x);
  } else {  // Both conversions saturate.
    return hn::DemoteTo(narrow_lanes, hn::ConvertTo(kIntegers, hn::IfThenZeroElse(hn::IsNaN(x), x)));
  }
}

template <class From>
void cast_from(Rows result, const Rows* operands, int64_t rows, int64_t columns) {
  const hn::Rebind<From, Floats> lanes;
  for (int64_t row = 0; row < rows; ++row) {
    float* y = row_of<float>(result, row);
    const From* x = row_of<From>(operands[0], row);
    for_vectors(columns,
                [=](int64_t i, int64_t n) HWY_ATTR { store(widen<From>(hn::LoadN(lanes, x + i, n)), y + i, n); });
  }
}

template <class To>
void cast_to(Rows result, const Rows* operands, int64_t rows, int64_t columns) {
  const hn::Rebind<To, Floats> lanes;
  for (int64_t row = 0; row < rows; ++row) {
    To* y = row_of<To>(result, row);
    const float* x = row_of<float>(operands[0], row);
    for_vectors(columns,
                [=](int64_t i, int64_t n) HWY_ATTR { hn::StoreN(narrow<To>(load(x + i, n)), lanes, y + i, n); });
  }
}

}  // namespace

bool contains_magnitude(const uint16_t* bits, int64_t count, uint16_t magnitude) {
  const hn::Rebind<uint16_t, Floats> lanes;
  auto found = hn::MaskFalse(lanes);
  for_vectors(count, [&](int64_t i, int64_t n) HWY_ATTR {
    found = hn::Or(found,
                   hn::Eq(hn::And(hn::LoadN(lanes, bits + i, n), hn::Set(lanes, 0x7fff)), hn::Set(lanes, magnitude)));
  });
  return !hn::AllFalse(lanes, found);
}

BlockLoop find_map_loop(Fn fn) {
  switch (fn) {
    case Fn::neg: return apply<neg>;
    case Fn::abs: return apply<abs>;
    case Fn::floor: return apply<floor>;
    case Fn::ceil: return apply<ceil>;
    case Fn::round: return apply<round>;
    case Fn::sqrt: return apply<sqrt>;
    case Fn::rsqrt: return apply<rsqrt>;
    case Fn::exp: return apply<exp>;
    case Fn::tanh: return apply<tanh>;
    case Fn::erf: return apply<erf>;
    case Fn::sigmoid: return apply<sigmoid>;
    case Fn::relu: return apply<relu>;
    case Fn::silu: return apply<silu>;
    case Fn::gelu: return apply<gelu>;
    case Fn::gelu_tanh: return apply<gelu_tanh>;
    case Fn::add: return apply<add>;
    case Fn::sub: return apply<sub>;
    case Fn::mul: return apply<mul>;
    case Fn::div: return apply<div>;
    case Fn::min: return apply<min>;
    case Fn::max: return apply<max>;
    default: return nullptr;
  }
}

BlockLoop find_ramp_loop(bool times_x) { return times_x ? apply_ramp<true> : apply_ramp<false>; }

BlockLoop find_cast_loop(DType from, DType to) {
  if (to == DType::f32) {
    if (from == DType::u8) return cast_from<uint8_t>;
    if (from == DType::i8) return cast_from<int8_t>;
    if (from == DType::i32) return cast_from<int32_t>;
    if (from == DType::bf16) return cast_from<hwy::bfloat16_t>;
  } else if (from == DType::f32) {
    if (to == DType::u8) return cast_to<uint8_t>;
    if (to == DType::i8) return cast_to<int8_t>;
    if (to == DType::bf16) return cast_to<hwy::bfloat16_t>;
  }
  return nullptr;
}

}  // namespace ingot::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu::simd {

HWY_EXPORT(find_map_loop);
HWY_EXPORT(find_ramp_loop);
HWY_EXPORT(find_cast_loop);
HWY_EXPORT(contains_magnitude);

bool contains_magnitude(const uint16_t* bits, int64_t count, uint16_t magnitude) {
  return HWY_DYNAMIC_DISPATCH(contains_magnitude)(bits, count, magnitude);
}

BlockLoop map_loop(Fn fn) { return HWY_DYNAMIC_DISPATCH(find_map_loop)(fn); }
BlockLoop ramp_loop(bool times_x) { return HWY_DYNAMIC_DISPATCH(find_ramp_loop)(times_x); }
BlockLoop cast_loop(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_cast_loop)(from, to); }

}  // namespace ingot::cpu::simd
#endif
