#pragma once

// Conversions to 8 bits, several elements to an instruction.

#include "backends/cuda/kernels/common.cuh"

namespace ingot::cuda {

template <class T>
__forceinline__ unsigned round_four(const float* x) {
  unsigned word;
#define INGOT_PACK(type)                                                                              \
  asm("{ .reg .s32 a, b, c, d;\n"                                                                     \
      "cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; cvt.rni.s32.f32 c, %3; cvt.rni.s32.f32 d, %4;\n" \
      "cvt.pack.sat." type ".s32.b32 %0, d, c, 0; cvt.pack.sat." type ".s32.b32 %0, b, a, %0; }"      \
      : "=r"(word)                                                                                    \
      : "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]))
  if constexpr (scalar::kSame<T, signed char>) {
    INGOT_PACK("s8");
  } else if constexpr (scalar::kSame<T, unsigned char>) {
    INGOT_PACK("u8");
  } else if constexpr (scalar::kSame<T, scalar::F8E4M3> && __CUDA_ARCH__ >= 890) {
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;\n"
        "mov.b32 %0, {low, high}; }"
        : "=r"(word)
        : "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]));
  } else {
    using scalar::cast;
    word = bit_cast<unsigned>(Vector<T, 4>{cast<T>(x[0]), cast<T>(x[1]), cast<T>(x[2]), cast<T>(x[3])});
  }
#undef INGOT_PACK
  return word;
}

/// The nearest values of T, which has 8 bits: halves go to even, and what is out of range saturates.
template <class T, int kCount>
__forceinline__ Vector<T, kCount> round_run(const Vector<float, kCount>& values) {
  Vector<unsigned, kCount / 4> words;
#pragma unroll
  for (int i = 0; i < kCount / 4; ++i) words.at[i] = round_four<T>(values.at + 4 * i);
  return bit_cast<Vector<T, kCount>>(words);
}

}  // namespace ingot::cuda
