#pragma once

// Attention for a few queries, in plain arithmetic, since reading the keys and values is all the cost.
//
// A cluster of kSplits blocks has one key head and the kRows queries, of all heads, that use it. kLanes neighbouring
// threads share a key, and so make a slot, which takes kDepth keys in a round. Each warp's partial results go to the
// shared memory of the cluster's first block.
//   Queries(p, group, lane).read() -> [kRows][kShare]
//   Keys(p, group, lane, first key).read() -> [kDepth][kShare], and Values likewise. Their keys are kSlots apart
//   Biases(p, group, lane, first key).read() -> [kDepth][kRows]
//   Hidden(p).read() -> the score of a key that a query does not see
//   Writer(p, group, row, channel).write(one result)

#include "backends/cuda/generic/cluster.cuh"
#include "backends/cuda/generic/lanes.cuh"

namespace ingot::cuda {

template <class Config, class Queries, class Keys, class Values, class Biases, class Hidden, class Writer, class Params>
class DecodingAttention {
  static constexpr int kRows = Config::kRows, kLanes = Config::kLanes, kDepth = Config::kDepth;
  static constexpr int kShare = Config::kShare, kSplits = Config::kSplits;
  static constexpr int kSlots = Config::kThreads / kLanes, kWarps = Config::kThreads / kWarpSize;
  /// A partial result is a row of sums, and then its maximum and its total.
  static constexpr int kWidth = kLanes * kShare, kPitch = kWidth + 4;
  using Slot = Lanes<Config::kThreads, kLanes>;
  using WarpSlots = Lanes<kWarpSize, kWarpSize / kLanes, false>;

 public:
  __forceinline__ DecodingAttention(const Params& p, int queries, int keys, float scale)
      : p_(p), queries_(queries), keys_(keys), scale_(scale) {}

  __forceinline__ void run() {
    if constexpr (kSplits > 1) cluster_check_in();
    const Queries reader(p_, group_, Slot::lane());
    wait_for_previous_kernel(p_);
    const auto queries = reader.read(status_);
    int first = rank_ * kDepth * kSlots;
#pragma unroll 1
    do {
      add_round(queries, first + Slot::row_in_block());
    } while (!Config::kOneRound && (first += kSplits * kDepth * kSlots) < keys_);
    leave_partial_results();
    sync_blocks<kSplits>();
    if (rank_ == 0) finish();
    status_.report(p_);
  }

 private:
  static __forceinline__ float lowest() { return Max<float>::identity(); }
  static __forceinline__ float weight_of(float score, float maximum) {
    return exponential(score - (maximum == lowest() ? 0 : maximum));
  }

  __forceinline__ void raise_maximum(int row, float maximum) {
    const float decay = weight_of(maxima_.at[row], maximum);
    maxima_.at[row] = maximum;
    totals_.at[row] *= decay;
#pragma unroll
    for (int i = 0; i < kShare; ++i) sums_.at[row * kShare + i] *= decay;
  }

  __forceinline__ void add_round(const Array<float, kRows * kShare>& queries, int first_key) {
    const auto keys = Keys(p_, group_, Slot::lane(), first_key).read(status_);
    const auto values = Values(p_, group_, Slot::lane(), first_key).read(status_);
    const auto biases = Biases(p_, group_, Slot::lane(), first_key).read(status_);
    const float hidden = Hidden(p_).read(status_).at[0];

    Array<float, kDepth * kRows> scores{};
#pragma unroll
    for (int i = 0; i < kDepth * kRows * kShare; ++i) {
      const int score = i / kShare, channel = i % kShare;
      scores.at[score] += queries.at[score % kRows * kShare + channel] * keys.at[score / kRows * kShare + channel];
    }
    Slot::template combine<Sum<float>>(scores);

#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      float maximum = maxima_.at[row];
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        const int key = first_key + i * kSlots;
        float& score = scores.at[i * kRows + row];
        score = score * scale_ + biases.at[i * kRows + row];
        if (Config::kCausal && key > row / Config::kHeads + keys_ - queries_) score = hidden;
        if (key >= keys_) score = lowest();
        maximum = fmaxf(maximum, score);
      }
      raise_maximum(row, maximum);
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        const float weight = weight_of(scores.at[i * kRows + row], maximum);
        totals_.at[row] += weight;
#pragma unroll
        for (int j = 0; j < kShare; ++j) sums_.at[row * kShare + j] += weight * values.at[i * kShare + j];
      }
    }
  }

  static __forceinline__ float* partial_at(int warp, int row) {
    return static_cast<float*>(__cvta_shared_to_generic(shared_memory_address())) + (warp * kRows + row) * kPitch;
  }

  __forceinline__ void leave_partial_results() {
    auto maxima = maxima_;
    WarpSlots::template combine<Max<float>>(maxima);
#pragma unroll
    for (int row = 0; row < kRows; ++row) raise_maximum(row, maxima.at[row]);
    WarpSlots::template combine<Sum<float>>(totals_);
    WarpSlots::template combine<Sum<float>>(sums_);
    if constexpr (kSplits > 1) cluster_wait();
    if (WarpSlots::lane() > 0) return;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      float* partial = partial_at(rank_ * kWarps + threadIdx.x / kWarpSize, row);
      if constexpr (kSplits > 1) partial = in_block(partial, 0);
      store(partial + Slot::lane() * kShare, bit_cast<Array<Vector<float, kShare>, kRows>>(sums_).at[row]);
      if (Slot::lane() == 0) store(partial + kWidth, Vector<float, 2>{maxima_.at[row], totals_.at[row]});
    }
  }

  __forceinline__ void finish() {
#pragma unroll 1
    for (int item = threadIdx.x; item < kRows * kWidth; item += Config::kThreads) {
      const int row = item / kWidth, channel = item % kWidth;
      const Writer writer(p_, group_, row, channel);
      float maximum = lowest(), total = 0, sum = 0;
#pragma unroll
      for (int warp = 0; warp < kSplits * kWarps; ++warp) maximum = fmaxf(maximum, partial_at(warp, row)[kWidth]);
#pragma unroll
      for (int warp = 0; warp < kSplits * kWarps; ++warp) {
        const float* partial = partial_at(warp, row);
        const float weight = weight_of(partial[kWidth], maximum);
        total += weight * partial[kWidth + 1];
        sum += weight * partial[channel];
      }
      writer.write(status_, {{total == 0 ? 0 : __fdividef(sum, total)}});
    }
  }

  const Params& p_;
  const int queries_, keys_;
  const float scale_;
  const int group_ = blockIdx.x / kSplits, rank_ = blockIdx.x % kSplits;

  Status status_;
  Array<float, kRows> maxima_ = make_array<kRows>([](int) { return lowest(); }), totals_{};
  Array<float, kRows * kShare> sums_{};
};

}  // namespace ingot::cuda
