#pragma once

// Softmax, Normalize and Scan, which turn each row into another. In a round, a lane has kDepth runs of kAlong elements.
// A long row has its lanes in the kSplits blocks of a cluster.
//   Reader(p, row, lane, round).read() -> those elements
//   Writer(p, row, lane, round).write(as many results)

#include "backends/cuda/generic/cluster.cuh"
#include "backends/cuda/generic/lanes.cuh"

namespace ingot::cuda {

/// A lane's share of a row. A row of one round is read once and held in registers; a longer one is read for each pass.
template <class Config, class Reader, class Writer, class Params, class Count>
class RowShare {
 public:
  using Block = Lanes<Config::kThreads, Config::kLanes>;
  using T = typename Config::Total;
  static constexpr int kElements = Config::kDepth * Config::kAlong;
  using Values = Array<T, kElements>;

  /// Waits for the previous kernel, after loading the epilogue's weights.
  __device__ __forceinline__ RowShare(const Params& p, Count length)
      : p_(p), length_(length), first_writer_(p, row(p), lane(), 0) {
    if constexpr (kSplits > 1) cluster_check_in();
    const Reader reader(p, row(p), lane(), 0);
    wait_for_previous_kernel(p);
    if constexpr (Config::kOneRound) held_ = reader.read(status_);
    if constexpr (kSplits > 1) cluster_wait();
  }

  /// Combines f(element) over the whole row, whose length kAlong must divide.
  template <class Op, class F>
  __device__ __forceinline__ T fold(const F& f) {
    T total = Op::identity();
    for_each_round([&](Count round, const Values& values) {
      T part = Op::identity();
#pragma unroll
      for (int run = 0; run < Config::kDepth; ++run) {
        // Each run starts a chain of its own, so that they overlap.
        T chain = f(values.at[run * Config::kAlong]);
#pragma unroll
        for (int i = 1; i < Config::kAlong; ++i) chain = Op::apply(chain, f(values.at[run * Config::kAlong + i]));
        if (is_in_row(round, run)) part = Op::apply(part, chain);
      }
      total = Op::apply(total, part);
    });
    total = Block::template total<Op>(total);
    if constexpr (kSplits > 1) {
      __shared__ T parts[kSplits];  // Each call has its own, since F is a lambda.
      if (threadIdx.x < kSplits) *in_block(&parts[blockIdx.y], threadIdx.x) = total;
      sync_blocks<kSplits>();
      total = parts[0];
#pragma unroll
      for (int split = 1; split < kSplits; ++split) total = Op::apply(total, parts[split]);
    }
    return total;
  }

  /// Replaces each element by f(element), in order, and ends the kernel's work.
  template <class F>
  __device__ __forceinline__ void finish(const F& f) {
    finish_rounds([&](Values& values) {
#pragma unroll
      for (T& value : values.at) value = f(value);
    });
  }

  template <class F>
  __device__ __forceinline__ void finish_rounds(const F& f) {
    for_each_round([&](Count round, Values values) {
      f(values);
      if constexpr (Config::kOneRound) {
        first_writer_.write(status_, values);
      } else {
        Writer(p_, row(p_), lane(), round).write(status_, values);
      }
    });
    status_.report(p_);
  }

 private:
  static constexpr int kSplits = Config::kSplits, kLanes = kSplits * Config::kLanes;
  static constexpr int kRunsPerRound = Config::kDepth * kLanes;

  static __device__ __forceinline__ long long row(const Params& p) { return Block::row(block_in_turn(p)); }
  static __device__ __forceinline__ int lane() {
    return (kSplits > 1 ? blockIdx.y * Config::kLanes : 0) + Block::lane();
  }

  __device__ __forceinline__ Count runs() const { return (length_ - 1) / Config::kAlong + 1; }

  __device__ __forceinline__ bool is_in_row(Count round, int run) const {
    return run * kLanes + lane() < runs() - round * kRunsPerRound;
  }

  template <class F>
  __device__ __forceinline__ void for_each_round(const F& f) {
    if constexpr (Config::kOneRound) {
      f(0, held_);
    } else {
      const Count rounds = (runs() - 1) / kRunsPerRound + 1;
#pragma unroll 1
      for (Count round = 0; round < rounds; ++round) f(round, Reader(p_, row(p_), lane(), round).read(status_));
    }
  }

  const Params& p_;
  const Count length_;
  const Writer first_writer_;
  Status status_;
  Values held_;
};

template <class Config, class Reader, class Writer, class Params, class Count>
__device__ __forceinline__ void run_softmax(const Params& p, Count length) {
  using T = typename Config::Total;
  RowShare<Config, Reader, Writer, Params, Count> row(p, length);
  const T peak = row.template fold<Max<T>>([](T x) { return x; });
  const T scale = 1 / row.template fold<Sum<T>>([&](T x) { return exponential(x - peak); });
  row.finish([&](T x) { return exponential(x - peak) * scale; });
}

/// The variance is taken around the mean, in a second pass: a mean of squares would cancel where the mean is large.
template <class Config, class Reader, class Writer, bool kCentered, class Params, class Count>
__device__ __forceinline__ void run_normalize(const Params& p, Count length, double epsilon) {
  using T = typename Config::Total;
  RowShare<Config, Reader, Writer, Params, Count> row(p, length);
  const T count = static_cast<T>(length);
  T mean = 0;
  if constexpr (kCentered) mean = row.template fold<Sum<T>>([](T x) { return x; }) / count;
  const T squares = row.template fold<Sum<T>>([&](T x) { return (x - mean) * (x - mean); });
  const T scale = scalar::rsqrt(squares * (1 / count) + static_cast<T>(epsilon));
  row.finish([&](T x) { return (x - mean) * scale; });
}

/// kDepth is 1, so that a lane's elements are consecutive. Those beyond the row come last, and so do no harm.
template <class Config, class Reader, class Writer, class Op, class Params, class Count>
__device__ __forceinline__ void run_scan(const Params& p, Count length) {
  using Row = RowShare<Config, Reader, Writer, Params, Count>;
  auto carried = Op::identity();
  Row(p, length).finish_rounds([&](typename Row::Values& values) {
#pragma unroll
    for (int i = 1; i < Row::kElements; ++i) values.at[i] = Op::apply(values.at[i - 1], values.at[i]);
    const auto [before, total] = Row::Block::template scan<Op>(values.at[Row::kElements - 1]);
    const auto start = Op::apply(carried, before);
#pragma unroll
    for (auto& value : values.at) value = Op::apply(start, value);
    carried = Op::apply(carried, total);
  });
}

}  // namespace ingot::cuda
