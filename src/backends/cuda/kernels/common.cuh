#pragma once

// What every kernel needs: its argument, the dependent-launch protocol, fault reporting and wide memory access.

#include "ir/scalar.h"

namespace ingot::cuda {

constexpr unsigned kAllLanes = 0xffffffff;

struct alignas(64) TensorMap {
  char opaque[128];
};

/// How a launch overlaps its neighbours in the stream. loaded_kernel.h has the same values.
enum class Overlap : unsigned {
  /// Lets the next kernel start up at once.
  eager,
  /// Lets the next kernel start only after its own wait, which tells that kernel that all earlier ones have finished.
  leads_wave,
  /// Needs nothing from the kernels since the wave's leader, and so runs beside them. It waits for them last, so that
  /// its own end still implies theirs.
  joins_wave,
};

/// The one argument of a kernel, as loaded_kernel.cpp lays it out. No array is empty.
template <int kMaps, int kAddresses, int kDims>
struct Parameters {
  TensorMap maps[kMaps];
  unsigned* status;
  unsigned step;
  Overlap overlap;
  void* addresses[kAddresses + 1];
  long long dims[kDims + 1];
};

template <int kAddresses, int kDims>
struct Parameters<0, kAddresses, kDims> {
  unsigned* status;
  unsigned step;
  Overlap overlap;
  void* addresses[kAddresses + 1];
  long long dims[kDims + 1];
};

/// Returns once the kernel's inputs are ready. Every kernel calls it, in every thread that touches activations and in
/// at least one thread of each block, even one with no work. Before it, a kernel reads only weights and writes no
/// global memory.
template <class Params>
__device__ __forceinline__ void wait_for_previous_kernel([[maybe_unused]] const Params& p) {
#if __CUDA_ARCH__ >= 900
  if (p.overlap == Overlap::joins_wave) {
    asm volatile("fence.acquire.gpu;" ::: "memory");
  } else {
    asm volatile("griddepcontrol.wait;" ::: "memory");
    if (p.overlap == Overlap::leads_wave) asm volatile("griddepcontrol.launch_dependents;");
  }
#endif
}

/// KernelWriter puts these two around every kernel's body.
template <class Params>
__device__ __forceinline__ void enter_kernel([[maybe_unused]] const Params& p) {
#if __CUDA_ARCH__ >= 900
  if (p.overlap != Overlap::leads_wave) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <class Params>
__device__ __forceinline__ void leave_kernel([[maybe_unused]] const Params& p) {
#if __CUDA_ARCH__ >= 900
  const unsigned anywhere_else = blockIdx.x | blockIdx.y | blockIdx.z | threadIdx.x;
  if (p.overlap == Overlap::joins_wave && !anywhere_else) asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Where the block's dynamic shared memory begins, as the 32-bit address that PTX's instructions take.
__device__ __forceinline__ unsigned shared_memory_address() {
  extern __shared__ uint4 dynamic_shared_memory[];
  return static_cast<unsigned>(__cvta_generic_to_shared(dynamic_shared_memory));
}

template <class To, class From>
__device__ __forceinline__ To bit_cast(const From& from) {
  static_assert(sizeof(To) <= sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
__device__ __forceinline__ T from_bits(unsigned long long bits) {
  return bit_cast<T>(bits);
}

/// The faults that one thread meets. It calls `report` when it is done.
struct Status {
  float peak = 0;
  bool bad_index = false;

  /// Rounds a value that is stored narrow.
  __device__ __forceinline__ scalar::F16 narrow(float value) {
    peak = fmaxf(peak, fabsf(value));
    return scalar::cast<scalar::F16>(value);
  }

  /// The codes are those of status_code() in plan/device.h. The first fault stays, since it causes the later ones.
  template <class Params>
  __device__ __forceinline__ void report(const Params& p) const {
    constexpr float kRoundsToInfinity = 65520, kLargestFloat = 3.402823466e38f;
    const bool overflow = peak >= kRoundsToInfinity && peak <= kLargestFloat;
    volatile unsigned* word = p.status;
    if ((overflow || bad_index) && *word == 0) *word = p.step * 4 + (bad_index ? 2 : 1);
  }
};

/// Activations in one special-function instruction, for results that are stored in 16 bits or fewer: the hardware's
/// tanh is good to 11 bits, as FP16 is.
namespace rough {

__device__ __forceinline__ float tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

/// x * sigmoid(2 * gate)
__device__ __forceinline__ float gated(float x, float gate) { return 0.5f * x * tanh(gate) + 0.5f * x; }

__device__ __forceinline__ float silu(float x) { return gated(x, 0.5f * x); }
__device__ __forceinline__ float gelu_tanh(float x) { return gated(x, x * (0.7978845608f + 0.0356774081f * x * x)); }

/// The polynomial is a minimax fit, which by itself is within 2.6e-5 of the definition.
__device__ __forceinline__ float gelu(float x) {
  const float square = fminf(x * x, 49);
  return gated(x, x * (0.797507878f + square * (0.037005651f - 0.00035151756f * square)));
}

}  // namespace rough

/// Elements that move in one access, or in several of 16 bytes.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Vector {
  T at[kCount];
};

template <int kBytes>
struct Word;
template <>
struct Word<1> {
  using Type = unsigned char;
};
template <>
struct Word<2> {
  using Type = unsigned short;
};
template <>
struct Word<4> {
  using Type = unsigned;
};
template <>
struct Word<8> {
  using Type = uint2;
};
template <>
struct Word<16> {
  using Type = uint4;
};

/// `from` is aligned like the vector. Never `__restrict__` or `__ldg`: see docs/cuda.md on launching.
template <int kCount, class T>
__device__ __forceinline__ Vector<T, kCount> load(const T* from) {
  using Words =
      Vector<typename Word<alignof(Vector<T, kCount>)>::Type, sizeof(T) * kCount / alignof(Vector<T, kCount>)>;
  return bit_cast<Vector<T, kCount>>(Words(*reinterpret_cast<const Words*>(from)));
}

template <class T, int kCount>
__device__ __forceinline__ void store(T* to, const Vector<T, kCount>& values) {
  using Words =
      Vector<typename Word<alignof(Vector<T, kCount>)>::Type, sizeof(T) * kCount / alignof(Vector<T, kCount>)>;
  *reinterpret_cast<Words*>(to) = bit_cast<Words>(values);
}

}  // namespace ingot::cuda
