#pragma once

// The meaning of Map and Cast on one element. The host compiler and NVRTC both read this file, so it is C++20 and
// uses nothing of the standard library on the device.
//
// The functions take bool, the integers, float and double; narrower floats are only stored, and pass through `cast`.
// No argument leads to undefined behaviour: integers wrap, and each function says what it does at its edges.

#ifdef __CUDACC_RTC__
#define INGOT_SCALAR __device__ __forceinline__
#else
#include <bit>
#include <cmath>
#define INGOT_SCALAR inline
#endif

namespace ingot::scalar {

struct F16 {
  unsigned short bits;
};
struct BF16 {
  unsigned short bits;
};
/// Has no infinities, and one NaN of each sign.
struct F8E4M3 {
  unsigned char bits;
};
struct F8E5M2 {
  unsigned char bits;
};

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <class T>
concept Real = kSame<T, float> || kSame<T, double>;
template <class T>
concept Narrow = kSame<T, F16> || kSame<T, BF16> || kSame<T, F8E4M3> || kSame<T, F8E5M2>;
/// An integer or bool.
template <class T>
concept Whole = !Real<T> && !Narrow<T>;

template <class To, class From>
INGOT_SCALAR To bitcast(From from) {
  static_assert(sizeof(To) == sizeof(From));
#ifdef __CUDACC_RTC__
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
#else
  return std::bit_cast<To>(from);
#endif
}

template <class T>
INGOT_SCALAR bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

namespace detail {

template <class T>
inline constexpr bool kSigned = static_cast<T>(-1) < static_cast<T>(0);
template <class T>
inline constexpr int kBits = 8 * sizeof(T);
template <Whole T>
inline constexpr T kHighest = static_cast<T>(~0ULL >> (64 - kBits<T> + kSigned<T>));
template <Whole T>
inline constexpr T kLowest = static_cast<T>(~kHighest<T>);

/// `x` in a type whose arithmetic wraps, and which is not promoted to a signed one.
template <class T>
INGOT_SCALAR auto wrapping(T x) {
  if constexpr (Real<T>) {
    return x;
  } else if constexpr (sizeof(T) == 8) {
    return static_cast<unsigned long long>(x);
  } else {
    return static_cast<unsigned>(x);
  }
}

// ---- Narrow floats. The codes below are of magnitudes, without the sign.

struct Format {
  int fraction_bits, bias;
  unsigned largest;   ///< The last finite code.
  unsigned overflow;  ///< What larger values become.
  unsigned nan;
};

template <Narrow T>
inline constexpr Format kFormat = kSame<T, F16>      ? Format{10, 15, 0x7bff, 0x7c00, 0x7e00}
                                  : kSame<T, BF16>   ? Format{7, 127, 0x7f7f, 0x7f80, 0x7fc0}
                                  : kSame<T, F8E4M3> ? Format{3, 7, 0x7e, 0x7e, 0x7f}
                                                     : Format{2, 15, 0x7b, 0x7b, 0x7f};

inline constexpr unsigned kFloatInfinity = 0x7f800000;

template <Narrow T>
INGOT_SCALAR T encode(float x) {
  constexpr Format kTo = kFormat<T>;
  constexpr int kDropped = 23 - kTo.fraction_bits;
  constexpr unsigned kRebias = (127U - kTo.bias) << 23;
  const unsigned sign = bitcast<unsigned>(x) >> 31, magnitude = bitcast<unsigned>(x) & 0x7fffffff;

  unsigned code = (magnitude - kRebias + (1U << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1)) >> kDropped;
  if (kRebias != 0 && magnitude < kRebias + (1U << 23)) {
    // The result is subnormal. The last place of this addend is one subnormal step, so the addition does the rounding.
    constexpr unsigned kAddend = kRebias + ((kDropped + 1U) << 23);
    code = bitcast<unsigned>(bitcast<float>(magnitude) + bitcast<float>(kAddend)) - kAddend;
  }
  if (code > kTo.largest) code = kTo.overflow;
  if (magnitude > kFloatInfinity) code = kTo.nan;
  return {static_cast<decltype(T::bits)>(sign << (kBits<T> - 1) | code)};
}

template <Narrow T>
INGOT_SCALAR float decode(T x) {
  constexpr Format kFrom = kFormat<T>;
  constexpr unsigned kRebias = (127U - kFrom.bias) << 23, kOne = 1U << 23;
  const unsigned sign = x.bits >> (kBits<T> - 1), code = x.bits & ((1U << (kBits<T> - 1)) - 1);

  unsigned magnitude = (code << (23 - kFrom.fraction_bits)) + kRebias;
  if (code >> kFrom.fraction_bits == 0) {  // Subnormal: give it a leading one, and subtract that again.
    magnitude = bitcast<unsigned>(bitcast<float>(magnitude + kOne) - bitcast<float>(kRebias + kOne));
  }
  if (code > kFrom.largest) magnitude = code == kFrom.largest + 1 && !kSame<T, F8E4M3> ? kFloatInfinity : 0x7fc00000;
  return bitcast<float>(sign << 31 | magnitude);
}

template <Narrow T>
INGOT_SCALAR T narrow(float x) {
#ifdef __CUDA_ARCH__
  unsigned short bits;
  if constexpr (kSame<T, F16>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  } else if constexpr (kSame<T, BF16> && __CUDA_ARCH__ >= 800) {
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  } else if constexpr (kSame<T, F8E4M3> && __CUDA_ARCH__ >= 890) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(bits) : "f"(x));
  } else if constexpr (kSame<T, F8E5M2> && __CUDA_ARCH__ >= 890) {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(bits) : "f"(x));
  } else {
    bits = encode<T>(x).bits;
  }
  return {static_cast<decltype(T::bits)>(bits)};
#else
  return encode<T>(x);
#endif
}

template <Narrow T>
INGOT_SCALAR float widen(T x) {
  if constexpr (kSame<T, BF16>) {
    return bitcast<float>(static_cast<unsigned>(x.bits) << 16);
  } else if constexpr (kSame<T, F8E5M2>) {
    return widen(F16{static_cast<unsigned short>(x.bits << 8)});
#ifdef __CUDA_ARCH__
  } else if constexpr (kSame<T, F16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
  } else if constexpr (__CUDA_ARCH__ >= 890) {
    unsigned pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<unsigned short>(x.bits)));
    return widen(F16{static_cast<unsigned short>(pair)});
#endif
  } else {
    return decode(x);
  }
}

/// A float that rounds to a narrow format as `x` itself would: if it is not exact, its last bit is set.
template <class T>
INGOT_SCALAR float round_to_odd(T x) {
  if constexpr (kSame<T, float> || sizeof(T) < 4) {
    return static_cast<float>(x);
  } else if constexpr (kSame<T, double>) {
    const auto nearest = static_cast<float>(x);
    if (nearest == x || is_nan(x)) return nearest;
    return bitcast<float>((bitcast<unsigned>(nearest) - (::fabs(static_cast<double>(nearest)) > ::fabs(x))) | 1);
  } else {
    if constexpr (sizeof(T) == 8) {
      if (::fabs(static_cast<double>(x)) >= 0x1p53 && (x & 0x7ff) != 0) x = (x & ~static_cast<T>(0x7ff)) | 0x800;
    }
    return round_to_odd(static_cast<double>(x));
  }
}

template <Whole To, Real From>
INGOT_SCALAR To truncate(From x) {
#ifdef __CUDA_ARCH__
  if constexpr (kSame<From, float> && kSame<To, int>) return __float2int_rz(x);
#endif
  if (is_nan(x)) return 0;
  if (x <= static_cast<From>(kLowest<To>)) return kLowest<To>;
  if (x >= static_cast<From>(kHighest<To>)) return kHighest<To>;
  return static_cast<To>(x);
}

}  // namespace detail

/// See Cast in ops.h.
template <class To, class From>
INGOT_SCALAR To cast(From x) {
  if constexpr (kSame<To, From>) {
    return x;
  } else if constexpr (Narrow<From>) {
    return cast<To>(detail::widen(x));
  } else if constexpr (Narrow<To>) {
    return detail::narrow<To>(detail::round_to_odd(x));
  } else if constexpr (Real<From> && Whole<To> && !kSame<To, bool>) {
    return detail::truncate<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

// ---- Arithmetic

template <class T>
INGOT_SCALAR T neg(T x) {
  return static_cast<T>(-detail::wrapping(x));
}

template <class T>
INGOT_SCALAR T add(T a, T b) {
  return static_cast<T>(detail::wrapping(a) + detail::wrapping(b));
}

template <class T>
INGOT_SCALAR T sub(T a, T b) {
  return static_cast<T>(detail::wrapping(a) - detail::wrapping(b));
}

template <class T>
INGOT_SCALAR T mul(T a, T b) {
  const auto product = detail::wrapping(a) * detail::wrapping(b);
  return static_cast<T>(product);
}

template <class T>
INGOT_SCALAR T div(T a, T b) {
  if constexpr (Whole<T>) {
    if (b == 0) return 0;
    if (detail::kSigned<T> && b == static_cast<T>(-1)) return neg(a);
  }
  return static_cast<T>(a / b);
}

/// Has the sign of `a`.
template <class T>
INGOT_SCALAR T rem(T a, T b) {
  if constexpr (kSame<T, float>) {
    return ::fmodf(a, b);
  } else if constexpr (kSame<T, double>) {
    return ::fmod(a, b);
  } else {
    return static_cast<T>(b == 0 || (detail::kSigned<T> && b == static_cast<T>(-1)) ? 0 : a % b);
  }
}

/// A negative power of an integer is truncated, as by `div`.
template <class T>
INGOT_SCALAR T pow(T base, T exponent) {
  if constexpr (kSame<T, float>) {
    return ::powf(base, exponent);
  } else if constexpr (kSame<T, double>) {
    return ::pow(base, exponent);
  } else {
    T power = 1;
    if constexpr (detail::kSigned<T>) {
      if (exponent < 0) base = div(power, base), exponent = 2 + (exponent & 1);
    }
    for (auto rest = detail::wrapping(exponent); rest != 0; rest >>= 1) {
      if (rest & 1) power = mul(power, base);
      base = mul(base, base);
    }
    return power;
  }
}

template <class T>
INGOT_SCALAR T min(T a, T b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (kSame<T, float>) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return a < b || is_nan(a) ? a : b;
}

template <class T>
INGOT_SCALAR T max(T a, T b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (kSame<T, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return a > b || is_nan(a) ? a : b;
}

template <class T>
INGOT_SCALAR T abs(T x) {
  if constexpr (kSame<T, float>) {
    return ::fabsf(x);
  } else if constexpr (kSame<T, double>) {
    return ::fabs(x);
  } else {
    return x > 0 ? x : neg(x);
  }
}

/// Zeros and NaN stay as they are.
template <class T>
INGOT_SCALAR T sign(T x) {
  return x > 0 ? static_cast<T>(1) : x != 0 && !is_nan(x) ? static_cast<T>(-1) : x;
}

// ---- The C library's functions. Whole numbers are not rounded, and pass through double for the rest.

#define INGOT_FROM_C(name, c_name, if_whole) \
  template <class T>                         \
  INGOT_SCALAR T name(T x) {                 \
    if constexpr (kSame<T, float>) {         \
      return ::c_name##f(x);                 \
    } else if constexpr (kSame<T, double>) { \
      return ::c_name(x);                    \
    } else {                                 \
      return if_whole;                       \
    }                                        \
  }
#define INGOT_REAL_FROM_C(name) INGOT_FROM_C(name, name, cast<T>(::name(static_cast<double>(x))))
INGOT_FROM_C(floor, floor, x)
INGOT_FROM_C(ceil, ceil, x)
INGOT_FROM_C(round, rint, x)
INGOT_REAL_FROM_C(sqrt)
INGOT_REAL_FROM_C(exp)
INGOT_REAL_FROM_C(log)
INGOT_REAL_FROM_C(log1p)
INGOT_REAL_FROM_C(sin)
INGOT_REAL_FROM_C(cos)
INGOT_REAL_FROM_C(tan)
INGOT_REAL_FROM_C(asin)
INGOT_REAL_FROM_C(acos)
INGOT_REAL_FROM_C(atan)
INGOT_REAL_FROM_C(sinh)
INGOT_REAL_FROM_C(cosh)
INGOT_REAL_FROM_C(tanh)
INGOT_REAL_FROM_C(asinh)
INGOT_REAL_FROM_C(acosh)
INGOT_REAL_FROM_C(atanh)
INGOT_REAL_FROM_C(erf)
#undef INGOT_REAL_FROM_C
#undef INGOT_FROM_C

// ---- Activations. At the infinities each gives its limit.

template <class T>
INGOT_SCALAR T rsqrt(T x) {
  return cast<T>(1 / sqrt(cast<double>(x)));
}

template <class T>
INGOT_SCALAR T relu(T x) {
  return max(x, static_cast<T>(0));
}

template <class T>
INGOT_SCALAR T sigmoid(T x) {
  return cast<T>(1 / (1 + exp(-cast<double>(x))));
}

template <class T>
INGOT_SCALAR T softplus(T x) {
  return add(relu(x), log1p(exp(neg(abs(x)))));
}

namespace detail {

/// x * gate, for a gate that vanishes as x falls: minus infinity gives zero, not NaN.
template <Real T>
INGOT_SCALAR T gated(T x, T gate) {
  return max(x, static_cast<T>(-1e30)) * gate;
}

/// gelu_tanh(x) = x * sigmoid(x * (kGeluLinear + kGeluCubic * x * x))
inline constexpr double kGeluLinear = 1.5957691216057308, kGeluCubic = kGeluLinear * 0.044715;
inline constexpr double kSqrtHalf = 0.7071067811865476;

}  // namespace detail

template <class T>
INGOT_SCALAR T silu(T x) {
  const auto wide = cast<double>(x);
  return cast<T>(detail::gated(wide, sigmoid(wide)));
}

template <class T>
INGOT_SCALAR T gelu(T x) {
  const auto wide = cast<double>(x);
  return cast<T>(detail::gated(wide, ::erfc(-wide * detail::kSqrtHalf) / 2));
}

template <class T>
INGOT_SCALAR T gelu_tanh(T x) {
  const auto wide = cast<double>(x);
  return cast<T>(detail::gated(wide, sigmoid(wide * (detail::kGeluLinear + detail::kGeluCubic * wide * wide))));
}

#ifdef __CUDA_ARCH__
// These run in the epilogues of matrix kernels, so they have no branches and at most two special-function
// instructions. They are within about 1e-6 of the definitions above.

namespace detail {

inline constexpr double kLog2E = 1.4426950408889634;

INGOT_SCALAR float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INGOT_SCALAR float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace detail

template <>
INGOT_SCALAR float rsqrt(float x) {
  return ::rsqrtf(x);
}

template <>
INGOT_SCALAR float sigmoid(float x) {
  return detail::fast_reciprocal(1 + detail::fast_exp2(x * static_cast<float>(-detail::kLog2E)));
}

template <>
INGOT_SCALAR float silu(float x) {
  return detail::gated(x, sigmoid(x));
}

template <>
INGOT_SCALAR float tanh(float x) {
  const float square = x * x;  // Near zero the subtraction cancels, and Taylor's series takes over.
  const float series = x + x * square * (-1.0F / 3 + square * (2.0F / 15 + square * (-17.0F / 315)));
  const float quotient = 1 - 2 * sigmoid(-2 * x);
  return square < 0.0625F ? series : quotient;
}

/// relu(x) - |x| * erfc(|x| / sqrt(2)) / 2, with erfc by formula 7.1.26 of Abramowitz and Stegun.
template <>
INGOT_SCALAR float gelu(float x) {
  const float size = ::fminf(::fabsf(x), 16);
  const float t = detail::fast_reciprocal(1 + static_cast<float>(0.3275911 * detail::kSqrtHalf) * size);
  const float series =
      0.127414796F + t * (-0.142248368F + t * (0.7107068705F + t * (-0.7265760135F + t * 0.5307027145F)));
  return relu(x) - size * t * series * detail::fast_exp2(size * size * static_cast<float>(-detail::kLog2E / 2));
}

template <>
INGOT_SCALAR float gelu_tanh(float x) {
  constexpr auto kLinear = static_cast<float>(-detail::kLog2E * detail::kGeluLinear);
  constexpr auto kCubic = static_cast<float>(-detail::kLog2E * detail::kGeluCubic);
  return detail::gated(x, detail::fast_reciprocal(1 + detail::fast_exp2(x * (kLinear + kCubic * x * x))));
}
#endif

// ---- Bits

template <Whole T>
INGOT_SCALAR T bit_not(T x) {
  if constexpr (kSame<T, bool>) {
    return !x;
  } else {
    return static_cast<T>(~x);
  }
}

template <Whole T>
INGOT_SCALAR T bit_and(T a, T b) {
  return static_cast<T>(a & b);
}

template <Whole T>
INGOT_SCALAR T bit_or(T a, T b) {
  return static_cast<T>(a | b);
}

template <Whole T>
INGOT_SCALAR T bit_xor(T a, T b) {
  return static_cast<T>(a ^ b);
}

/// A negative amount, or one past the width, shifts every bit out.
template <Whole T>
INGOT_SCALAR T shift_left(T x, T amount) {
  const auto shifted = detail::wrapping(amount) < detail::kBits<T> ? detail::wrapping(x) << amount : 0;
  return static_cast<T>(shifted);
}

/// Keeps the sign.
template <Whole T>
INGOT_SCALAR T shift_right(T x, T amount) {
  if (detail::wrapping(amount) < detail::kBits<T>) return static_cast<T>(x >> amount);
  return static_cast<T>(detail::kSigned<T> ? x >> (detail::kBits<T> - 1) : 0);
}

// ---- Comparisons

template <class T>
INGOT_SCALAR bool equal(T a, T b) {
  return a == b;
}

template <class T>
INGOT_SCALAR bool less(T a, T b) {
  return a < b;
}

template <class T>
INGOT_SCALAR bool less_equal(T a, T b) {
  return a <= b;
}

template <class T>
INGOT_SCALAR T select(bool condition, T if_true, T if_false) {
  return condition ? if_true : if_false;
}

}  // namespace ingot::scalar

#undef INGOT_SCALAR
