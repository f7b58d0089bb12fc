#pragma once

// Asynchronous copies and warp-wide matrix instructions, from sm_80. Shared memory goes by its 32-bit address.

#include "backends/cuda/kernels/common.cuh"

namespace ingot::cuda {

__forceinline__ uint4 read_shared(unsigned from) {
  uint4 words;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "r"(from));
  return words;
}

__forceinline__ void write_shared(unsigned to, uint4 words) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words.x), "r"(words.y), "r"(words.z),
               "r"(words.w)
               : "memory");
}

/// Starts copying 16 bytes, or writing zeros if they do not exist. Before sm_80 it finishes too.
__forceinline__ void copy_async(unsigned to, const void* from, bool exists) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0) : "memory");
#else
  write_shared(to, exists ? *static_cast<const uint4*>(from) : uint4{});
#endif
}

__forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for the block's copies, but for the last kPending groups.
template <int kPending>
__forceinline__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
  __syncthreads();
}

/// Four matrices of 8 rows by 16 bytes. Each lane names one row.
template <bool kTransposed = false>
__forceinline__ uint4 load_matrices(unsigned row) {
  uint4 m;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row));
  }
  return m;
}

/// Relative to a block of 16 rows by 32 bytes, the row that a lane names for an A operand...
__forceinline__ unsigned a_fragment_offset(unsigned lane, int pitch) { return lane % 16 * pitch + lane / 16 * 16; }
/// ...and for two B operands of 8 rows each.
__forceinline__ unsigned b_fragment_offset(unsigned lane, int pitch) {
  return (lane / 16 * 8 + lane % 8) * pitch + lane / 8 % 2 * 16;
}

/// sums[16, 8] += a[16, depth] * b[8, depth], for 32 bytes of depth.
template <class A, class B, class Sum>
__forceinline__ void multiply_fragments(Sum* sums, uint4 a, unsigned b0, unsigned b1) {
#define INGOT_MMA(shape_and_types, constraint)                                                               \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : constraint(sums[0]), constraint(sums[1]), constraint(sums[2]), constraint(sums[3])                   \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  using scalar::kSame;
  if constexpr (kSame<A, scalar::F16>) {
    INGOT_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (kSame<A, scalar::BF16>) {
    INGOT_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (kSame<A, float>) {
    INGOT_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  } else if constexpr (kSame<A, scalar::F8E4M3>) {
    INGOT_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  } else if constexpr (kSame<A, scalar::F8E5M2>) {
    INGOT_MMA("m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
  } else if constexpr (kSame<A, signed char> && kSame<B, signed char>) {
    INGOT_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  } else if constexpr (kSame<A, signed char>) {
    INGOT_MMA("m16n8k32.row.col.s32.s8.u8.s32", "+r");
  } else if constexpr (kSame<B, signed char>) {
    INGOT_MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
  } else {
    INGOT_MMA("m16n8k32.row.col.s32.u8.u8.s32", "+r");
  }
#undef INGOT_MMA
}

}  // namespace ingot::cuda
