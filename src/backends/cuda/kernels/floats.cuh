#pragma once

// Operands of mma.sync that may be floats. Those are rounded to TF32 or, where every bit counts, split into two TF32
// numbers, of whose four products the smallest is left out.

#include "backends/cuda/kernels/ampere.cuh"

namespace ingot::cuda {

/// A thread's share of an operand: 4 words of A, or 2 of B.
template <class T, int kWords, bool kExact>
struct MmaOperand {
  static constexpr bool kSplits = scalar::kSame<T, float> && kExact;
  using Words = typename Word<4 * kWords>::Type;
  Words high, low;

  MmaOperand() = default;
  __forceinline__ MmaOperand(Words words) : high(words) {
    if constexpr (scalar::kSame<T, float>) {
      auto whole = bit_cast<Vector<float, kWords>>(words), rest = whole;
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        whole.at[i] = rounded(whole.at[i]);
        if constexpr (kSplits) rest.at[i] = rounded(rest.at[i] - whole.at[i]);
      }
      high = bit_cast<Words>(whole), low = bit_cast<Words>(rest);
    }
  }

 private:
  static __forceinline__ float rounded(float x) {
    unsigned bits;
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#endif
    return from_bits<float>(bits);
  }
};

/// As multiply_fragments. Tensor cores truncate their sums, so exact ones are added up outside.
template <class T, bool kExact>
__forceinline__ void multiply_operands(float* sums, const MmaOperand<T, 4, kExact>& a,
                                       const MmaOperand<T, 2, kExact>& b) {
  if constexpr (MmaOperand<T, 4, kExact>::kSplits) {
    float terms[4] = {};
    multiply_fragments<T, T>(terms, a.low, b.high.x, b.high.y);
    multiply_fragments<T, T>(terms, a.high, b.low.x, b.low.y);
    multiply_fragments<T, T>(terms, a.high, b.high.x, b.high.y);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += terms[i];
  } else {
    multiply_fragments<T, T>(sums, a.high, b.high.x, b.high.y);
  }
}

}  // namespace ingot::cuda
