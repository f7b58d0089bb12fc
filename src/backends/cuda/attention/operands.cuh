#pragma once

// The two ways in which attention gets its operands to the tensor cores. Both keep the block's queries and a ring of
// keys and values in shared memory, and give each warp its sums in the layout of mma.sync.

#include "backends/cuda/attention/scores.cuh"
#include "backends/cuda/kernels/floats.cuh"
#include "backends/cuda/kernels/hopper.cuh"

namespace ingot::cuda {

/// The part of the problem that a block and one of its warps have.
struct AttentionTile {
  int batch, head, key_head, first_query;
  int queries, keys;  ///< Of the whole problem.
  int steps;
  unsigned query_warp, key_warp;
};

/// From sm_80, for any strides and channels: all threads copy, and each warp multiplies by itself.
template <class Config, class Params>
class WarpOperands {
  using T = typename Config::Element;
  static constexpr int kTileQueries = Config::kQueryWarps * Config::kWarpQueries,
                       kTileKeys = Config::kKeyWarps * Config::kWarpKeys;
  static constexpr int kRowBlocks = Config::kWarpQueries / 16, kThreads = 32 * Config::kQueryWarps * Config::kKeyWarps;
  static constexpr int kSize = sizeof(T), kRun = 16 / kSize;
  static constexpr int kKeyPitch = kSize * Config::kDepth + 16, kValuePitch = kSize * Config::kWidth + 16;
  template <int kWords>
  using Fragment = MmaOperand<T, kWords, Config::kExact>;

 public:
  __forceinline__ WarpOperands(const Params& p, const AttentionTile& tile) : p_(p), tile_(tile) {}

  __forceinline__ void start() const {
    wait_for_previous_kernel(p_);
    load_lines<kTileQueries, Config::kDepth, Config::kKeyChannels>(queries_, Config::q(p_), tile_.head,
                                                                   tile_.first_query, tile_.queries);
    load_step(0);
  }

  /// Goes on to further steps, once the whole block is through the present ones.
  __forceinline__ void extend_to(int steps) {
    await_copies<0>();
    load_step(tile_.steps);
    tile_.steps = steps;
  }

  __forceinline__ void await(int step) const {
    await_copies<0>();
    if (Config::kStages > 1 && step + 1 < tile_.steps) load_step(step + 1);
  }

  /// Whether `holds` is true in all threads that multiply together.
  __forceinline__ bool unanimous(bool holds) const { return __all_sync(kAllLanes, holds); }

  __forceinline__ void add_scores(float (&sums)[kRowBlocks][Config::kWarpKeys / 2], int step) const {
    const unsigned queries =
        queries_ + tile_.query_warp * Config::kWarpQueries * kKeyPitch + a_fragment_offset(lane_, kKeyPitch);
    const unsigned keys =
        keys_at(step) + tile_.key_warp * Config::kWarpKeys * kKeyPitch + b_fragment_offset(lane_, kKeyPitch);
#pragma unroll
    for (int depth = 0; depth < kSize * Config::kDepth; depth += 32) {
      Fragment<4> q[kRowBlocks];
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block)
        q[block] = load_matrices(queries + block * 16 * kKeyPitch + depth);
#pragma unroll
      for (int key = 0; key < Config::kWarpKeys; key += 16)
        multiply(sums, key, q, load_matrices(keys + key * kKeyPitch + depth));
    }
  }

  __forceinline__ void add_values(float (&sums)[kRowBlocks][Config::kWidth / 2],
                                  const float (&weights)[kRowBlocks][Config::kWarpKeys / 2], int step) const {
    const unsigned values = values_at(step) + tile_.key_warp * Config::kWarpKeys * kValuePitch;
#pragma unroll
    for (int key = 0; key < Config::kWarpKeys; key += 2 * kRun) {
      Fragment<4> a[kRowBlocks];
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) a[block] = weights_fragment<T>(weights[block], key);
#pragma unroll
      for (int channel = 0; channel < Config::kWidth; channel += 16)
        multiply(sums, channel, a, load_values(values + key * kValuePitch + kSize * channel));
    }
  }

  /// Returns, in the whole block, once the operands' memory is free for other use.
  __forceinline__ void stop() const { await_copies<0>(); }

 private:
  __forceinline__ unsigned keys_at(unsigned step) const {
    return queries_ + kTileQueries * kKeyPitch + step % Config::kStages * kTileKeys * (kKeyPitch + kValuePitch);
  }
  __forceinline__ unsigned values_at(unsigned step) const { return keys_at(step) + kTileKeys * kKeyPitch; }

  /// Two B operands of 8 channels each. Floats cannot be loaded transposed; their keys go in the weights' order.
  __forceinline__ uint4 load_values(unsigned corner) const {
    if constexpr (kSize == 2) return load_matrices<true>(corner + a_fragment_offset(lane_, kValuePitch));
    const auto* own = static_cast<const unsigned*>(__cvta_shared_to_generic(corner + lane_ % 4 * 2 * kValuePitch));
    const unsigned* words = own + lane_ / 4;
    return {words[0], words[kValuePitch / 4], words[8], words[kValuePitch / 4 + 8]};
  }

  template <int kCount>
  static __forceinline__ void multiply(float (&sums)[kRowBlocks][kCount], int column,
                                       const Fragment<4> (&a)[kRowBlocks], uint4 b) {
    const Fragment<2> left = uint2{b.x, b.y}, right = uint2{b.z, b.w};
#pragma unroll
    for (int block = 0; block < kRowBlocks; ++block) {
      multiply_operands(sums[block] + column / 2, a[block], left);
      multiply_operands(sums[block] + column / 2 + 4, a[block], right);
    }
  }

  template <int kLines, int kPadded, int kChannels>
  __forceinline__ void load_lines(unsigned to, const Strided4<T>& from, int head, int first, int extent) const {
    constexpr int kPieces = kPadded / kRun;
    const T* origin = from.first + tile_.batch * from.strides[0] + head * from.strides[2];
#pragma unroll
    for (int i = 0; i < kLines * kPieces; i += kThreads) {
      const unsigned item = i + threadIdx.x, line = item / kPieces, channel = item % kPieces * kRun;
      if (kLines * kPieces % kThreads != 0 && line >= kLines) break;
      const bool exists = first + int(line) < extent && channel < kChannels;
      const T* address = exists ? origin + (first + line) * from.strides[1] + channel * from.strides[3] : origin;
      const unsigned slot = to + line * (kSize * kPadded + 16) + kSize * channel;
      if constexpr (Config::kAligned) {
        copy_async(slot, address, exists);
      } else {
        write_shared(
            slot, bit_cast<uint4>(load_run<kRun, false>(address, from.strides[3], exists ? kChannels - channel : 0)));
      }
    }
  }

  __forceinline__ void load_step(int step) const {
    load_lines<kTileKeys, Config::kDepth, Config::kKeyChannels>(keys_at(step), Config::k(p_), tile_.key_head,
                                                                step * kTileKeys, tile_.keys);
    load_lines<kTileKeys, Config::kWidth, Config::kValueChannels>(values_at(step), Config::v(p_), tile_.key_head,
                                                                  step * kTileKeys, tile_.keys);
    commit_copies();
  }

  const Params& p_;
  AttentionTile tile_;
  const unsigned lane_ = threadIdx.x % 32, queries_ = shared_memory_address();
};

/// On Hopper: one thread asks the copy engine for slabs of 64 channels, and four warps multiply together.
template <class Config, class Params>
class WarpgroupOperands {
  using T = typename Config::Element;
  static constexpr int kTileQueries = Config::kQueryWarps * 16, kTileKeys = Config::kKeyWarps * Config::kWarpKeys;
  static constexpr int kLineBytes = 128, kKeySlabs = Config::kDepth / 64, kValueSlabs = Config::kWidth / 64,
                       kStages = Config::kStages;
  static constexpr int kQuerySlabBytes = kTileQueries * kLineBytes, kSlabBytes = kTileKeys * kLineBytes;

 public:
  __forceinline__ WarpgroupOperands(const Params& p, const AttentionTile& tile) : p_(p), tile_(tile) {}

  __forceinline__ void start() const {
    if (in_first_warp() && elect_one()) {
      prefetch_map(Config::q(p_));
      prefetch_map(Config::k(p_));
      prefetch_map(Config::v(p_));
#pragma unroll
      for (int i = 0; i < 2 * kStages; ++i) keys_full_[i].initialize(1);
      publish_barriers();
    }
    __syncthreads();
    wait_for_previous_kernel(p_);
    fill_ring();
  }

  __forceinline__ void extend_to(int steps) {
    first_step_ = tile_.steps;
    tile_.steps = steps;
    fill_ring();
  }

  __forceinline__ void await(int step) const {
    if (step > first_step_ && step - 1 + kStages < tile_.steps) {
      __syncthreads();
      if (in_first_warp() && elect_one()) load_step(step - 1 + kStages);
    }
    keys_full_[step % kStages].wait(step / kStages);
  }

  __forceinline__ bool unanimous(bool holds) const {
    unsigned all;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.and.pred p, %2, 128, p; selp.u32 %0, 1, 0, p; }"
                 : "=r"(all)
                 : "r"(unsigned(holds)), "r"(threadIdx.x / 128 + 1));
    return all;
  }

  __forceinline__ void add_scores(float (&sums)[1][Config::kWarpKeys / 2], int step) const {
    const auto q = describe_operand<kLineBytes>(queries_ + tile_.query_warp / 4 * 64 * kLineBytes);
    const auto k = describe_operand<kLineBytes>(keys_at(step) + tile_.key_warp * Config::kWarpKeys * kLineBytes);
    pin(sums[0]);
    wgmma_begin();
#pragma unroll
    for (int depth = 0; depth < Config::kKeyChannels; depth += 16) {
      Config::multiply(sums[0], q + (depth / 64 * kQuerySlabBytes + depth % 64 * 2) / 16,
                       k + (depth / 64 * kSlabBytes + depth % 64 * 2) / 16);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin(sums[0]);
  }

  __forceinline__ void add_values(float (&sums)[1][Config::kWidth / 2],
                                  const float (&weights)[1][Config::kWarpKeys / 2], int step) const {
    const auto v = describe_operand<kLineBytes>(values_at(step) + tile_.key_warp * Config::kWarpKeys * kLineBytes);
    uint4 a[Config::kWarpKeys / 16];
#pragma unroll
    for (int key = 0; key < Config::kWarpKeys; key += 16) a[key / 16] = weights_fragment<T>(weights[0], key);
    values_full_[step % kStages].wait(step / kStages);
    pin(sums[0]);
    wgmma_begin();
#pragma unroll
    for (int key = 0; key < Config::kWarpKeys; key += 16) {
#pragma unroll
      for (int slab = 0; slab < kValueSlabs; ++slab) {
        Config::multiply_transposed(sums[0] + slab * 32, a[key / 16], v + (slab * kSlabBytes + key * kLineBytes) / 16);
      }
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin(sums[0]);
  }

  /// Values that a mask made useless may still be on their way.
  __forceinline__ void stop() const {
    if (Config::kHasBias && in_first_warp()) {
      for (int step = max(tile_.steps - kStages, 0); step < tile_.steps; ++step)
        values_full_[step % kStages].wait(step / kStages);
    }
    __syncthreads();
  }

 private:
  __forceinline__ bool in_first_warp() const { return tile_.query_warp == 0 && tile_.key_warp == 0; }
  __forceinline__ unsigned keys_at(unsigned step) const {
    return queries_ + kKeySlabs * kQuerySlabBytes + step % kStages * (kKeySlabs + kValueSlabs) * kSlabBytes;
  }
  __forceinline__ unsigned values_at(unsigned step) const { return keys_at(step) + kKeySlabs * kSlabBytes; }

  __forceinline__ void fill_ring() const {
    if (!in_first_warp() || !elect_one()) return;
#pragma unroll
    for (int i = 0; i < kStages; ++i) {
      if (first_step_ + i < tile_.steps) load_step(first_step_ + i);
    }
  }

  template <int kSlabs>
  __forceinline__ void load_slabs(unsigned to, int slab_bytes, const TensorMap* map, int position, int head,
                                  Barrier done) const {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab)
      copy_tile(to + slab * slab_bytes, map, {slab * 64, position, head, tile_.batch}, done);
  }

  __forceinline__ void load_step(int step) const {
    const Barrier keys = keys_full_[step % kStages], values = values_full_[step % kStages];
    if (step >= kStages) values.wait(step / kStages - 1);
    keys.arrive_expecting(kKeySlabs * (kSlabBytes + (step == 0 ? kQuerySlabBytes : 0)));
    if (step == 0) load_slabs<kKeySlabs>(queries_, kQuerySlabBytes, Config::q(p_), tile_.first_query, tile_.head, keys);
    load_slabs<kKeySlabs>(keys_at(step), kSlabBytes, Config::k(p_), step * kTileKeys, tile_.key_head, keys);
    values.arrive_expecting(kValueSlabs * kSlabBytes);
    load_slabs<kValueSlabs>(values_at(step), kSlabBytes, Config::v(p_), step * kTileKeys, tile_.key_head, values);
  }

  const Params& p_;
  AttentionTile tile_;
  int first_step_ = 0;
  const unsigned queries_ = (shared_memory_address() + 1023) & ~1023u;
  const Barrier keys_full_{shared_memory_address() + Config::kSharedBytes - 2 * kStages * Barrier::kBytes},
      values_full_ = keys_full_[kStages];
};

}  // namespace ingot::cuda
