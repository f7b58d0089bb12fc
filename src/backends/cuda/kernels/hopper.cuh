#pragma once

// Hopper's barriers, copy engine, clusters and warpgroup instructions. Shared memory goes by its 32-bit address.

#include "backends/cuda/kernels/ampere.cuh"

namespace ingot::cuda {

/// A barrier in shared memory that counts arrivals and bytes.
struct Barrier {
  static constexpr int kBytes = 8;
  unsigned address;

  __forceinline__ Barrier operator[](int index) const { return {address + kBytes * index}; }

  __forceinline__ void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __forceinline__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  __forceinline__ void arrive_if(bool condition) const {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(address),
                 "r"(unsigned(condition))
                 : "memory");
  }
  /// For a barrier whose address comes from `in_block`.
  __forceinline__ void arrive_remotely_if(bool condition) const {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(address),
        "r"(unsigned(condition))
        : "memory");
  }
  __forceinline__ void arrive_expecting(unsigned bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  /// Waits until the barrier has completed `round`, counted from zero. It must not be two rounds behind that.
  /// A mistake ends the kernel after some seconds, rather than hanging the GPU.
  __forceinline__ void wait(unsigned round) const {
    asm volatile(
        "{ .reg .pred done; .reg .u32 tries; mov.u32 tries, 0;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @done bra passed;\n"
        "add.u32 tries, tries, 1; setp.gt.u32 done, tries, 0x400000; @!done bra again; trap;\n"
        "passed: }" ::"r"(address),
        "r"(round & 1)
        : "memory");
  }
};

/// Makes initialized barriers visible to the copy engine and to the other blocks of the cluster.
__forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

/// As __syncthreads, for the `count` threads that name the same `barrier`.
__forceinline__ void sync_threads(int barrier, int count) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(count) : "memory");
}

__forceinline__ void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
__forceinline__ void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

/// The same place in the shared memory of another block of the cluster.
__forceinline__ unsigned in_block(unsigned address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

/// Writes to another block's shared memory, and counts the bytes on a barrier of that block.
__forceinline__ void send(unsigned to, uint4 words, unsigned barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
      "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(barrier)
      : "memory");
}

/// True in one thread of the warp, in a way that lets the compiler keep that thread's values in uniform registers.
__forceinline__ bool elect_one() {
  unsigned elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
}

__forceinline__ void copy_bytes(unsigned to, const void* from, unsigned bytes, Barrier done) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(done.address)
               : "memory");
}

/// As copy_bytes, to the same place and barrier in each of the cluster's first `blocks`.
__forceinline__ void multicast_bytes(unsigned to, const void* from, unsigned bytes, Barrier done, int blocks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
      "%4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(done.address), "h"(static_cast<unsigned short>((1 << blocks) - 1))
      : "memory");
}

__forceinline__ void prefetch_to_l2(const void* from, unsigned bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

__forceinline__ void prefetch_map(const TensorMap* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

/// Copies the box of `map` that begins at `channel` and `at`, which is outermost first. With one axis that is a tile.
/// With more, the box is a series of window positions, and `tap` is the place to read in each window.
template <int kRank>
__forceinline__ void copy_box(unsigned to, const TensorMap* map, int channel, const int (&at)[kRank],
                              const unsigned short (&tap)[kRank], Barrier done) {
#define INGOT_COPY(dimensions, mode) \
  "cp.async.bulk.tensor." dimensions ".shared::cluster.global." mode ".mbarrier::complete_tx::bytes [%0], "
#define INGOT_COMMON "r"(to), "l"(map), "r"(done.address), "r"(channel), "r"(at[0])
  if constexpr (kRank == 1) {
    asm volatile(INGOT_COPY("2d", "tile") "[%1, {%3, %4}], [%2];" ::INGOT_COMMON : "memory");
  } else if constexpr (kRank == 2) {
    asm volatile(INGOT_COPY("3d", "im2col") "[%1, {%3, %5, %4}], [%2], {%6};" ::INGOT_COMMON, "r"(at[1]), "h"(tap[1])
                 : "memory");
  } else if constexpr (kRank == 3) {
    asm volatile(INGOT_COPY("4d", "im2col") "[%1, {%3, %6, %5, %4}], [%2], {%8, %7};" ::INGOT_COMMON, "r"(at[1]),
                 "r"(at[2]), "h"(tap[1]), "h"(tap[2])
                 : "memory");
  } else {
    asm volatile(INGOT_COPY("5d", "im2col") "[%1, {%3, %7, %6, %5, %4}], [%2], {%10, %9, %8};" ::INGOT_COMMON,
                 "r"(at[1]), "r"(at[2]), "r"(at[3]), "h"(tap[1]), "h"(tap[2]), "h"(tap[3])
                 : "memory");
  }
#undef INGOT_COMMON
#undef INGOT_COPY
}

/// Copies the tile of a map with four axes that begins at `at`, which is innermost first.
__forceinline__ void copy_tile(unsigned to, const TensorMap* map, int4 at, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], "
      "[%2];" ::"r"(to),
      "l"(map), "r"(done.address), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
      : "memory");
}

/// Describes to wgmma an operand in shared memory, whose rows are kRowBytes long and swizzled by as much.
/// Adding n to it moves the operand by 16 n bytes.
template <int kRowBytes>
__forceinline__ unsigned long long describe_operand(unsigned address) {
  constexpr unsigned long long kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  return (address & 0x3ffff) >> 4 | 1ull << 16 | (8ull * kRowBytes >> 4) << 32 | kSwizzle << 62;
}

__forceinline__ void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
__forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of accumulators across this point.
template <class Sum, int kCount>
__forceinline__ void pin(Sum (&sums)[kCount]) {
#pragma unroll
  for (Sum& sum : sums) {
    if constexpr (scalar::kSame<Sum, float>) {
      asm volatile("" : "+f"(sum)::"memory");
    } else {
      asm volatile("" : "+r"(sum)::"memory");
    }
  }
}

template <int kRegisters>
__forceinline__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__forceinline__ void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace ingot::cuda
