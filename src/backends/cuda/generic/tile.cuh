#pragma once

// What the generated structs of tile.h call, and what the templates hold them in.

#include "backends/cuda/kernels/convert.cuh"

namespace ingot::cuda {

/// Lives in registers, as long as its indices are known when compiling.
template <class T, int kCount>
struct Array {
  T at[kCount];
};

/// {make(0), make(1), ...}, for elements that have no default value.
template <int kCount, class Make, class... Made>
__device__ __forceinline__ auto make_array(const Make& make, const Made&... made) {
  if constexpr (sizeof...(Made) == kCount) {
    return Array<decltype(make(0)), kCount>{{made...}};
  } else {
    return make_array<kCount>(make, made..., make(static_cast<int>(sizeof...(Made))));
  }
}

template <class T>
using Pointer = T*;

template <class T>
__device__ __forceinline__ T zero() {
  return T{};
}

// These two cost no instruction. They have a value computed where it is written, ahead of the wait if that comes later;
// the compiler would otherwise put it off until it is used.

template <class T>
__device__ __forceinline__ T pinned(T value) {
  if constexpr (sizeof(T) == 4) asm volatile("" : "+r"(value));
  return value;
}

template <class T>
__device__ __forceinline__ T* pinned(T* global) {
  auto address = __cvta_generic_to_global(global);
  asm volatile("" : "+l"(address));
  return static_cast<T*>(__cvta_global_to_generic(address));
}

/// The same bits. Without this, the compiler makes a choice between two vectors element by element.
template <class Bits>
__device__ __forceinline__ Bits in_whole_words(const Bits& bits) {
  if constexpr (sizeof(Bits) < 4) {
    return bits;
  } else {
    auto words = bit_cast<Array<unsigned, sizeof(Bits) / 4>>(bits);
#pragma unroll
    for (unsigned& word : words.at) asm("" : "+r"(word));
    return bit_cast<Bits>(words);
  }
}

/// Zeros unless `condition` holds. At most 16 bytes.
template <int kCount, class T>
__device__ __forceinline__ Vector<T, kCount> load_if(bool condition, const T* from) {
  typename Word<sizeof(T) * kCount>::Type bits{};
  if (condition) bits = *reinterpret_cast<const decltype(bits)*>(from);
  return bit_cast<Vector<T, kCount>>(in_whole_words(bits));
}

template <class Bits>
__device__ __forceinline__ void store_bits(Bits* to, Bits bits) {
  *to = bits;
}

// NVRTC 13.0 splits some assignments of these two into words.

__device__ __forceinline__ void store_bits(uint2* to, uint2 bits) {
  asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(__cvta_generic_to_global(to)), "r"(bits.x), "r"(bits.y)
               : "memory");
}

__device__ __forceinline__ void store_bits(uint4* to, uint4 bits) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)), "r"(bits.x), "r"(bits.y),
               "r"(bits.z), "r"(bits.w)
               : "memory");
}

template <class T, int kCount>
__device__ __forceinline__ void store_if(bool condition, T* to, const Vector<T, kCount>& values) {
  using Bits = typename Word<sizeof(T) * kCount>::Type;
  if (condition) store_bits(reinterpret_cast<Bits*>(to), bit_cast<Bits>(values));
}

/// As round_run, for fewer than four elements too.
template <class T, int kCount>
__device__ __forceinline__ Vector<T, kCount> round_any_run(const Vector<float, kCount>& values) {
  Vector<float, (kCount > 4 ? kCount : 4)> padded{};
#pragma unroll
  for (int i = 0; i < kCount; ++i) padded.at[i] = values.at[i];
  return bit_cast<Vector<T, kCount>>(round_run<T>(padded));
}

template <class T, class Extent>
__device__ __forceinline__ bool is_index(T index, Extent extent) {
  return index >= 0 && index < extent;
}

template <class To, class From, int kCount>
__device__ __forceinline__ Array<To, kCount> widen(const Array<From, kCount>& values) {
  Array<To, kCount> wide;
#pragma unroll
  for (int i = 0; i < kCount; ++i) wide.at[i] = scalar::cast<To>(values.at[i]);
  return wide;
}

/// Results below the least normal float are zero.
__device__ __forceinline__ float exponential(float x) {
  return scalar::detail::fast_exp2(x * static_cast<float>(scalar::detail::kLog2E));
}
__device__ __forceinline__ double exponential(double x) { return scalar::exp(x); }

/// sum += a * b, where integers wrap.
template <class T>
__device__ __forceinline__ void multiply_add(T& sum, T a, T b) {
  if constexpr (scalar::kSame<T, float>) {
    sum = fmaf(a, b, sum);
  } else {
    sum = scalar::add(sum, scalar::mul(a, b));
  }
}

/// blockIdx.x, but backward in the plan's odd steps, which so begin on what the step before has left in the cache.
template <class Params>
__device__ __forceinline__ unsigned block_in_turn(const Params& p) {
  return p.step & 1 ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
}

__device__ __forceinline__ long long thread_in_grid() {
  return static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
}

}  // namespace ingot::cuda
