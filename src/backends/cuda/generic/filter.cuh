#pragma once

// Compact and Suppress, in which an element's fate depends on all those before it. One block or cluster walks each
// list.

#include "backends/cuda/generic/cluster.cuh"
#include "backends/cuda/generic/lanes.cuh"

namespace ingot::cuda {

///   Mask(p, run).read() -> kAlong consecutive elements, false beyond the end
///   Positions(p, place).write(one position), and Count(p).write(their number)
template <class Config, class Mask, class Positions, class Count, class Params>
__device__ __forceinline__ void run_compact(const Params& p, long long length) {
  wait_for_previous_kernel(p);
  Status status;
  long long found = 0;
  for (long long first = 0; first * Config::kAlong < length; first += Config::kThreads) {
    const long long run = first + threadIdx.x;
    const auto mask = Mask(p, run).read(status);
    int count = 0;
#pragma unroll
    for (const bool is_set : mask.at) count += is_set;
    const auto [before, total] = Lanes<Config::kThreads, Config::kThreads>::template scan<Sum<int>>(count);
    long long place = found + before;
#pragma unroll
    for (int i = 0; i < Config::kAlong; ++i) {
      if (mask.at[i]) Positions(p, place++).write(status, {{run * Config::kAlong + i}});
    }
    found += total;
  }
  for (long long place = found + threadIdx.x; place < length; place += Config::kThreads) {
    Positions(p, place).write(status, {{0}});
  }
  if (threadIdx.x == 0) Count(p).write(status, {{found}});
  status.report(p);
}

/// Two low corners, then two high ones.
using Box = Array<float, 4>;

/// Its product is never fused into a sum, so that a tie with the threshold falls as it does on the host.
__device__ __forceinline__ float area(const Box& box) {
  return __fmul_rn(scalar::max(box.at[2] - box.at[0], 0.0F), scalar::max(box.at[3] - box.at[1], 0.0F));
}

__device__ __forceinline__ bool hides(const Box& better, const Box& box, float threshold) {
  const bool are_apart = (better.at[2] <= box.at[0]) | (box.at[2] <= better.at[0]) | (better.at[3] <= box.at[1]) |
                         (box.at[3] <= better.at[1]);
  if (are_apart) return threshold < 0;
  const float shared = area({{scalar::max(better.at[0], box.at[0]), scalar::max(better.at[1], box.at[1]),
                              scalar::min(better.at[2], box.at[2]), scalar::min(better.at[3], box.at[3])}});
  return (shared > 0 ? shared / (area(better) + area(box) - shared) : 0) > threshold;
}

/// A block of 32 warps settles 32 boxes among themselves, and then strikes the later ones that those kept hide. The
/// kSplits blocks of a cluster all settle the same boxes, and divide the later ones. One may so read a group's flags
/// after another has settled them, which leads it to the same answer.
/// `alive` is the list's row of the output, with elements `stride` apart.
///   Boxes(p, list, i).read(), Candidate(p, list, i).read() and Threshold(p).read()
template <int kSplits, class Boxes, class Candidate, class Threshold, class Params>
__device__ __forceinline__ void run_suppress(const Params& p, bool* alive, long long stride, long long length) {
  constexpr int kThreads = kWarpSize * kWarpSize;
  __shared__ Vector<float, 4> group[kWarpSize];
  __shared__ unsigned hidden_by[kWarpSize];
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  const int own = (warp * kSplits + blockIdx.y) * kWarpSize + lane;

  wait_for_previous_kernel(p);
  Status status;
  const float threshold = Threshold(p).read(status).at[0];
  struct Item {
    Box box;
    bool is_alive;
  };
  const auto item_at = [&](long long i) {
    return Item{Boxes(p, blockIdx.x, scalar::min(i, length - 1)).read(status), i < length && alive[i * stride]};
  };
  for (long long i = own; i < length; i += kSplits * kThreads) {
    alive[i * stride] = Candidate(p, blockIdx.x, i).read(status).at[0];
  }
  sync_blocks<kSplits>();

  for (long long first = 0; first < length; first += kWarpSize) {
    const Item mine = item_at(first + lane);
    Item next = item_at(first + kWarpSize + own);
    unsigned kept = __ballot_sync(kAllLanes, mine.is_alive);
    if (kept == 0) continue;

    const Box better = shuffle(mine.box, warp);
    const unsigned hidden = __ballot_sync(kAllLanes, lane > warp && hides(better, mine.box, threshold));
    if (lane == warp) group[warp] = bit_cast<Vector<float, 4>>(mine.box), hidden_by[warp] = hidden;
    __syncthreads();
    for (unsigned rest = kept & __ballot_sync(kAllLanes, hidden_by[lane] & kept); rest != 0;
         rest &= kept & (rest - 1)) {
      kept &= ~hidden_by[__ffs(rest) - 1];
    }
    if (own < kWarpSize && mine.is_alive) alive[(first + lane) * stride] = kept >> lane & 1;

    for (long long i = first + kWarpSize + own; i < length; i += kSplits * kThreads) {
      const Item later = next;
      next = item_at(i + kSplits * kThreads);
      bool is_hidden = false;
      for (unsigned rest = later.is_alive ? kept : 0; rest != 0; rest &= rest - 1) {
        is_hidden |= hides(bit_cast<Box>(load<4>(group[__ffs(rest) - 1].at)), later.box, threshold);
      }
      if (is_hidden) alive[i * stride] = false;
    }
    sync_blocks<kSplits>();
  }
  status.report(p);
}

}  // namespace ingot::cuda
