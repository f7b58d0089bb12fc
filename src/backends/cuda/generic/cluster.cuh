#pragma once

// Thread block clusters, from sm_90 on. Every thread of every block takes part in a barrier, with its warp converged.

namespace ingot::cuda {

/// Tells the cluster that this block runs, which it must before another touches its shared memory.
/// `cluster_wait` completes the barrier.
__device__ __forceinline__ void cluster_check_in() { asm volatile("barrier.cluster.arrive.relaxed.aligned;"); }

__device__ __forceinline__ void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

/// A whole barrier, which orders memory.
__device__ __forceinline__ void cluster_sync() {
  asm volatile("barrier.cluster.arrive.aligned;" ::: "memory");
  cluster_wait();
}

/// A whole barrier over kBlocks, which may be one and then need no cluster.
template <int kBlocks>
__device__ __forceinline__ void sync_blocks() {
  if constexpr (kBlocks > 1) {
    __syncwarp();
    cluster_sync();
  } else {
    __syncthreads();
  }
}

/// The same place in the shared memory of the cluster's block `rank`.
template <class T>
__device__ __forceinline__ T* in_block(T* shared, int rank) {
  T* remote;
  asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(shared), "r"(rank));
  return remote;
}

}  // namespace ingot::cuda
