#pragma once

// MatMul and Conv in plain arithmetic. kLanes threads share a patch of kRows x kColumns results, and in a round each
// takes the same few steps of the sum from both operands.
//   Left(p, patch, lane, round).read() -> [runs][kRows][kAlong]
//   Right(p, patch, lane, round).read() -> [runs][kColumns][kAlong]
//   Writer(p, patch).write([kRows][kColumns])

#include "backends/cuda/generic/lanes.cuh"

namespace ingot::cuda {

template <class Config, class Left, class Right, class Writer, class Params, class Count>
__device__ __forceinline__ void run_product(const Params& p, Count rounds) {
  using T = typename Config::Total;
  using Block = Lanes<Config::kThreads, Config::kLanes>;
  constexpr int kRows = Config::kRows, kColumns = Config::kColumns, kAlong = Config::kAlong;

  const Writer writer(p, Block::row());
  Status status;
  Array<T, kRows * kColumns> sums{};
  const auto add_round = [&](const Left& left, const Right& right) {
    const auto a = left.read(status);
    const auto b = right.read(status);
#pragma unroll
    for (int step = 0; step < Config::kRuns * kAlong; ++step) {
      const int run = step / kAlong, k = step % kAlong;
#pragma unroll
      for (int i = 0; i < kRows * kColumns; ++i) {
        multiply_add(sums.at[i], a.at[(run * kRows + i / kColumns) * kAlong + k],
                     b.at[(run * kColumns + i % kColumns) * kAlong + k]);
      }
    }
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
  Block::template combine<Sum<T>, false>(sums);
  if (Block::lane() == 0) writer.write(status, sums);
  status.report(p);
}

}  // namespace ingot::cuda
