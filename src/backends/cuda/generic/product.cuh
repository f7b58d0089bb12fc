#pragma once

// MatMul and Conv in plain arithmetic. kLanes threads share a patch of kRows x kColumns results, and in a round each
// takes the same few steps of the sum from both operands.
//   Left(p, patch, lane, round).read() -> [runs][kRows][kAlong]
//   Right(p, patch, lane, round).read() -> [runs][kColumns][kAlong]
//   Rows(p, patch, lane, 0).read() -> what is normalized to give the argument of Left's function, if there is such
//   Writer(p, patch).write([kRows][kColumns])

#include "backends/cuda/generic/lanes.cuh"

namespace ingot::cuda {

template <class Config, class Left, class Right, class Writer>
class PlainProduct {
  using T = typename Config::Total;
  using Block = Lanes<Config::kThreads, Config::kLanes>;
  static constexpr int kRows = Config::kRows, kColumns = Config::kColumns, kAlong = Config::kAlong;
  using Sums = Array<T, kRows * kColumns>;
  using Shares = Array<T, Config::kRuns * kRows * kAlong>;

 public:
  template <class Params, class Count>
  static __device__ __forceinline__ void run(const Params& p, Count rounds) {
    const Writer writer(p, Block::row());
    Status status;
    Sums sums{};
    const auto add_round = [&](const Left& left, const Right& right) {
      const Shares a = left.read(status);
      add_products(sums, a, right.read(status));
    };
    if constexpr (Config::kOneRound) {
      const Left left(p, Block::row(), Block::lane(), 0);
      const Right right(p, Block::row(), Block::lane(), 0);
      wait_for_previous_kernel(p);
      add_round(left, right);
    } else {
      wait_for_previous_kernel(p);
#pragma unroll 1
      for (Count round = 0; round < rounds; ++round) {
        add_round(Left(p, Block::row(), Block::lane(), round), Right(p, Block::row(), Block::lane(), round));
      }
    }
    finish(p, writer, status, sums);
  }

  /// For one round, in which the lanes of a sum hold its whole row between them.
  template <class Rows, bool kCentered, int kLength, class Params>
  static __device__ __forceinline__ void run_normalized(const Params& p, float epsilon) {
    const Writer writer(p, Block::row());
    const Rows rows(p, Block::row(), Block::lane(), 0);
    const Left left(p, Block::row(), Block::lane(), 0);
    const Right right(p, Block::row(), Block::lane(), 0);
    wait_for_previous_kernel(p);
    Status status;
    Shares x = rows.read(status);
    if constexpr (kCentered) {
      const auto means = row_means<kLength>(x, [](T element) { return element; });
      for_each_element(x, [&](T& element, int row) { element -= means.at[row]; });
    }
    const auto variances = row_means<kLength>(x, [](T element) { return element * element; });
    for_each_element(x, [&](T& element, int row) { element *= rsqrtf(variances.at[row] + epsilon); });
    Sums sums{};
    add_products(sums, left.read(status, x), right.read(status));
    finish(p, writer, status, sums);
  }

 private:
  template <class Visit>
  static __device__ __forceinline__ void for_each_element(Shares& x, const Visit& visit) {
#pragma unroll
    for (int i = 0; i < Config::kRuns * kRows * kAlong; ++i) visit(x.at[i], i / kAlong % kRows);
  }

  template <int kLength, class F>
  static __device__ __forceinline__ Array<T, kRows> row_means(const Shares& x, const F& f) {
    Array<T, kRows> means{};
#pragma unroll
    for (int i = 0; i < Config::kRuns * kRows; ++i) {
      T chain = f(x.at[i * kAlong]);
#pragma unroll
      for (int k = 1; k < kAlong; ++k) chain += f(x.at[i * kAlong + k]);
      if ((i / kRows * Config::kLanes + Block::lane()) * kAlong < kLength) means.at[i % kRows] += chain;
    }
    Block::template combine<Sum<T>>(means);
#pragma unroll
    for (T& mean : means.at) mean /= kLength;
    return means;
  }

  template <class Columns>
  static __device__ __forceinline__ void add_products(Sums& sums, const Shares& a, const Columns& b) {
#pragma unroll
    for (int step = 0; step < Config::kRuns * kAlong; ++step) {
      const int run = step / kAlong, k = step % kAlong;
#pragma unroll
      for (int i = 0; i < kRows * kColumns; ++i) {
        multiply_add(sums.at[i], a.at[(run * kRows + i / kColumns) * kAlong + k],
                     b.at[(run * kColumns + i % kColumns) * kAlong + k]);
      }
    }
  }

  template <class Params>
  static __device__ __forceinline__ void finish(const Params& p, const Writer& writer, Status& status, Sums& sums) {
    Block::template combine<Sum<T>, false>(sums);
    if (Block::lane() == 0) writer.write(status, sums);
    status.report(p);
  }
};

}  // namespace ingot::cuda
