#pragma once

// What the generated structs of tile.h call, and what the templates hold them in.

#include "backends/cuda/kernels/common.cuh"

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
__device__ __forceinline__ T zero() {
  return T{};
}

/// Hides where a register's value came from. It costs no instruction.
template <class T>
__device__ __forceinline__ T opaque(T value) {
  if constexpr (sizeof(T) == 4) asm("" : "+r"(value));
  return value;
}

/// Zeros unless `condition` holds.
template <int kCount, class T>
__device__ __forceinline__ Vector<T, kCount> load_if(bool condition, const T* from) {
  using Bits = typename Word<sizeof(T) * kCount>::Type;
  Bits bits{};
  if (condition) bits = *reinterpret_cast<const Bits*>(from);
  if constexpr (sizeof(T) < 4 && sizeof(Bits) >= 4) {
    // Otherwise the compiler makes the choice element by element, where a predicated load does it for free.
    auto words = bit_cast<Array<unsigned, sizeof(Bits) / 4>>(bits);
#pragma unroll
    for (unsigned& word : words.at) word = opaque(word);
    return bit_cast<Vector<T, kCount>>(words);
  } else {
    return bit_cast<Vector<T, kCount>>(bits);
  }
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

/// sum += a * b, where integers wrap.
template <class T>
__device__ __forceinline__ void multiply_add(T& sum, T a, T b) {
  if constexpr (scalar::kSame<T, float>) {
    sum = fmaf(a, b, sum);
  } else {
    sum = scalar::add(sum, scalar::mul(a, b));
  }
}

__device__ __forceinline__ long long thread_in_grid() {
  return static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
}

}  // namespace ingot::cuda
