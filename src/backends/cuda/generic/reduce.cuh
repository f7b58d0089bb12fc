#pragma once

// Reduce and Pool. A row is kWidth results, and its elements are dealt out to kLanes lanes in each of kSplits blocks.
//   Reader(p, row, lane, round).read() -> some elements, of which element i belongs to result i % kWidth
//   Writer(p, row).write(results)

#include "backends/cuda/generic/cluster.cuh"
#include "backends/cuda/generic/lanes.cuh"

namespace ingot::cuda {

template <class Config>
struct Reduction {
  using Op = typename Config::Op;
  using Totals = Array<typename Config::Total, Config::kWidth>;
  using Block = Lanes<Config::kThreads, Config::kLanes, Config::kAdjacent>;

  /// One launch. The blocks of a split row are a cluster.
  template <class Reader, class Writer, class Params, class Count>
  static __device__ __forceinline__ void run(const Params& p, Count rounds) {
    if constexpr (Config::kSplits > 1) cluster_check_in();
    const Writer writer(p, Block::row(block_in_turn(p)));
    Status status;
    Totals totals = fold_block<Reader>(p, rounds, status);
    if constexpr (Config::kSplits > 1) fold_cluster(totals);
    if (Block::lane() == 0 && blockIdx.y == 0) writer.write(status, totals);
    status.report(p);
  }

  /// The first of two launches, which leaves partials[row][split].
  template <class Reader, class Params, class Count>
  static __device__ __forceinline__ void begin(const Params& p, Count rounds, void* partials) {
    Status status;
    const Totals totals = fold_block<Reader>(p, rounds, status);
    if (Block::lane() == 0)
      static_cast<Totals*>(partials)[Block::row(block_in_turn(p)) * Config::kSplits + blockIdx.y] = totals;
    status.report(p);
  }

  /// The second: a warp for each row.
  template <class Writer, class Params>
  static __device__ __forceinline__ void finish(const Params& p, const void* partials) {
    using Warp = Lanes<kWarpSize, kWarpSize>;
    const Writer writer(p, Warp::row());
    wait_for_previous_kernel(p);
    Totals totals = identities();
#pragma unroll 8
    for (int split = Warp::lane(); split < Config::kSplits; split += kWarpSize) {
      Warp::merge<Op>(totals, static_cast<const Totals*>(partials)[Warp::row() * Config::kSplits + split]);
    }
    Warp::combine<Op>(totals);
    Status status;
    if (Warp::lane() == 0) writer.write(status, totals);
    status.report(p);
  }

 private:
  static __device__ __forceinline__ Totals identities() {
    return make_array<Config::kWidth>([](int) { return Op::identity(); });
  }

  template <class Reader, class Params, class Count>
  static __device__ __forceinline__ Totals fold_block(const Params& p, Count rounds, Status& status) {
    const int lane = blockIdx.y * Config::kLanes + Block::lane();
    Totals totals = identities();
    const auto fold = [&](const Reader& reader) {
      // Summing each round by itself first keeps the rounding error of long rows down.
      Totals part = identities();
      Block::template merge<Op>(part, reader.read(status));
      Block::template merge<Op>(totals, part);
    };
    if constexpr (Config::kOneRound) {
      const Reader reader(p, Block::row(block_in_turn(p)), lane, 0);
      wait_for_previous_kernel(p);
      Block::template merge<Op>(totals, reader.read(status));
    } else {
      wait_for_previous_kernel(p);
#pragma unroll 1
      for (Count round = 0; round < rounds; ++round) fold(Reader(p, Block::row(block_in_turn(p)), lane, round));
    }
    Block::template combine<Op, false>(totals);
    return totals;
  }

  /// Into the first block.
  static __device__ __forceinline__ void fold_cluster(Totals& totals) {
    __shared__ Totals partials[Config::kSplits][Block::kRows];
    cluster_wait();
    if (Block::lane() == 0) *in_block(&partials[blockIdx.y][Block::row_in_block()], 0) = totals;
    cluster_sync();
    if (Block::lane() != 0 || blockIdx.y != 0) return;
#pragma unroll
    for (int split = 1; split < Config::kSplits; ++split) {
      Block::template merge<Op>(totals, partials[split][Block::row_in_block()]);
    }
  }
};

/// How many of the taps first, first + dilation, ... of a window lie in [0, extent).
template <class First, class Extent>
__device__ __forceinline__ int taps_inside(First first, int taps, int dilation, Extent extent) {
  const auto below = [&](auto distance) { return distance <= 0 ? 0 : (distance + dilation - 1) / dilation; };
  const auto end = below(extent - first), begin = below(-first);
  return begin >= taps ? 0 : static_cast<int>((end < taps ? end : taps) - begin);
}

template <class T>
__device__ __forceinline__ T average(T sum, int count) {
  if constexpr (scalar::kSame<T, float>) {
    return sum * (1.0F / static_cast<float>(count > 0 ? count : 1));
  } else {
    return scalar::div(sum, static_cast<T>(count > 0 ? count : 1));
  }
}

}  // namespace ingot::cuda
