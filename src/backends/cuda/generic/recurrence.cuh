#pragma once

// A whole recurrent loop in one launch, from sm_90.
//
// A cluster of kBlocks has kRows sequences. Each block owns kUnits of the state's elements and, for each of kGates, the
// columns of the weights that lead to those. It keeps them in registers as far as they fit, then in shared memory, and
// reads the rest anew in each step. A step sends every block's part of the state to all, multiplies it on tensor cores,
// and gives each element's sums to one thread.
//   Initial(p, row, unit).read() -> [kStates]
//   Cell(p, row, unit, time).read([kGates] sums, [kStates]) -> the next [kStates]. It also writes the step's outputs
//   Final(p, row, unit).write([kStates])

#include "backends/cuda/generic/tile.cuh"
#include "backends/cuda/kernels/floats.cuh"
#include "backends/cuda/kernels/hopper.cuh"

namespace ingot::cuda {

template <class Config, class Initial, class Cell, class Final, class Params>
class Recurrence {
  using T = typename Config::Element;
  static constexpr int kThreads = Config::kThreads, kBlocks = Config::kBlocks, kUnits = Config::kUnits;
  static constexpr int kRows = Config::kRows, kRowTiles = (kRows + 7) / 8;
  /// A warp multiplies kTiles tiles of 16 columns, over kSteps steps of 32 bytes in one of kSplit parts of the depth.
  static constexpr int kTiles = Config::kTiles, kSteps = Config::kSteps, kSplit = Config::kSplit;
  static constexpr int kWarpsAcross = kThreads / 32 / kSplit;
  /// Sums that the steps take turns to add to, so that their instructions overlap.
  static constexpr int kChains = kTiles * kRowTiles >= 4 ? 1 : kTiles * kRowTiles >= 2 ? 2 : 4;
  static constexpr int kHeld = Config::kHeld, kShared = Config::kShared;
  static constexpr int kElements = kRows * kUnits, kOwn = (kElements + kThreads - 1) / kThreads;
  static constexpr int kStatePitch = Config::kStatePitch, kSumPitch = 16 * kTiles * kWarpsAcross + 4;

  using Weights = MmaOperand<T, 4, Config::kExact>;
  using States = Array<float, Config::kStates>;

 public:
  /// `weights` has a word for each block, then step, then tile, then thread.
  __forceinline__ Recurrence(const Params& p, const void* weights)
      : p_(p), weights_(static_cast<const uint4*>(weights) + rank_ * kSteps * kTiles * kThreads + threadIdx.x) {}

  __forceinline__ void run(int times) {
    if (threadIdx.x == 0) {
      arrived_[0].initialize(1), arrived_[1].initialize(1);
      publish_barriers();
    }
    __syncthreads();
    cluster_arrive();
    const auto held = make_array<kHeld>([&](int i) { return Weights(weights_[i * kThreads]); });
#pragma unroll 8
    for (int i = 0; i < kShared; ++i)
      write_shared(shared_weights_ + i * kThreads * 16, weights_[(kHeld + i) * kThreads]);
    cluster_wait();

    wait_for_previous_kernel(p_);
    Status status;
    auto states = make_array<kOwn>([&](int i) { return Initial(p_, row_of(i), unit_of(i)).read(status); });
#pragma unroll 1
    for (int time = 0; time < times; ++time) {
      send_state(states, time, status);
      const auto cells = make_array<kOwn>([&](int i) { return Cell(p_, row_of(i), unit_of(i), time); });
      if (threadIdx.x == 0) arrived_[time % 2].arrive_expecting(kBlocks * kElements * sizeof(T));
      arrived_[time % 2].wait(time / 2);
      multiply(held, time);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        if (owns(i)) states.at[i] = cells.at[i].read(status, sums_of(i), states.at[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (owns(i)) Final(p_, row_of(i), unit_of(i)).write(status, states.at[i]);
    }
    status.report(p_);
    __syncwarp();
    cluster_arrive();
    cluster_wait();
  }

 private:
  static __forceinline__ bool owns(int i) {
    return (i + 1) * kThreads <= kElements || i * kThreads + threadIdx.x < kElements;
  }
  static __forceinline__ unsigned element_of(int i) { return owns(i) ? i * kThreads + threadIdx.x : 0; }
  __forceinline__ int row_of(int i) const { return blockIdx.x / kBlocks * kRows + element_of(i) / kUnits; }
  __forceinline__ int unit_of(int i) const { return rank_ * kUnits + element_of(i) % kUnits; }

  template <class U>
  static __forceinline__ U* pointer_to(unsigned address) {
    return static_cast<U*>(__cvta_shared_to_generic(address));
  }

  /// Steps alternate between two copies. No block can be two steps ahead of another, since it needs that one's part.
  __forceinline__ unsigned state_at(unsigned time) const { return states_ + time % 2 * 8 * kRowTiles * kStatePitch; }

  /// The lanes whose elements make up 16 bytes divide the receiving blocks among themselves.
  __forceinline__ void send_state(const Array<States, kOwn>& states, int time, Status& status) const {
    constexpr int kRun = 16 / sizeof(T);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const float value = states.at[i].at[Config::kMultiplied];
      if (!owns(i)) continue;
      if constexpr (scalar::kSame<T, scalar::F16>) {
        pointer_to<T>(outbox_)[element_of(i)] = status.narrow(value);
      } else {
        pointer_to<T>(outbox_)[element_of(i)] = scalar::cast<T>(value);
      }
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (!owns(i)) continue;
      const unsigned first = element_of(i) / kRun * kRun;
      const uint4 words = read_shared(outbox_ + first * sizeof(T));
      const unsigned to = state_at(time) + first / kUnits * kStatePitch + (rank_ * kUnits + first % kUnits) * sizeof(T);
#pragma unroll
      for (int skipped = 0; skipped < kBlocks; skipped += kRun) {
        const int block = skipped + lane_ % kRun;
        if (block < kBlocks) send(in_block(to, block), words, in_block(arrived_[time % 2].address, block));
      }
    }
  }

  __forceinline__ Weights weights_at(const Array<Weights, kHeld>& held, int i) const {
    if (i < kHeld) return held.at[i < kHeld ? i : 0];
    return i < kHeld + kShared ? read_shared(shared_weights_ + (i - kHeld) * kThreads * 16) : weights_[i * kThreads];
  }

  /// The weights are the A operand, since a sequence then takes one of only 8 columns.
  __forceinline__ void multiply(const Array<Weights, kHeld>& held, int time) const {
    const unsigned part = warp_ / kWarpsAcross;
    const auto* state =
        pointer_to<const char>(state_at(time) + lane_ / 4 * kStatePitch + part * kSteps * 32 + lane_ % 4 * 8);
    float sums[kChains][kTiles][kRowTiles][4] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const auto rows = make_array<kRowTiles>([&](int tile) {
        return MmaOperand<T, 2, Config::kExact>(
            *reinterpret_cast<const uint2*>(state + tile * 8 * kStatePitch + step * 32));
      });
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const Weights columns = weights_at(held, step * kTiles + tile);
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i) multiply_operands(sums[step % kChains][tile][i], columns, rows.at[i]);
      }
    }
    float* own = pointer_to<float>(sums_) + (part * 8 * kRowTiles + lane_ % 4 * 2) * kSumPitch +
                 warp_ % kWarpsAcross * kTiles * 16 + lane_ / 4;
#pragma unroll
    for (int i = 0; i < kTiles * kRowTiles * 4; ++i) {
      const int tile = i / 4 / kRowTiles, row_tile = i / 4 % kRowTiles;
      float total = sums[0][tile][row_tile][i % 4];
#pragma unroll
      for (int chain = 1; chain < kChains; ++chain) total += sums[chain][tile][row_tile][i % 4];
      if (i % 2 < kRows) own[(row_tile * 8 + i % 2) * kSumPitch + tile * 16 + i % 4 / 2 * 8] = total;
    }
  }

  __forceinline__ Array<float, Config::kGates> sums_of(int i) const {
    const float* own = pointer_to<float>(sums_) + element_of(i) / kUnits * kSumPitch + element_of(i) % kUnits;
    return make_array<Config::kGates>([&](int gate) {
      float total = own[gate * kUnits];
#pragma unroll
      for (int part = 1; part < kSplit; ++part) total += own[part * 8 * kRowTiles * kSumPitch + gate * kUnits];
      return total;
    });
  }

  const Params& p_;
  const unsigned lane_ = threadIdx.x % 32, warp_ = threadIdx.x / 32, rank_ = blockIdx.x % kBlocks;
  const uint4* const weights_;

  const Barrier arrived_{shared_memory_address()};
  const unsigned states_ = arrived_[2].address, outbox_ = states_ + 2 * 8 * kRowTiles * kStatePitch;
  const unsigned sums_ = outbox_ + kElements * sizeof(T);
  const unsigned shared_weights_ = sums_ + kSplit * 8 * kRowTiles * kSumPitch * 4 + threadIdx.x * 16;
};

}  // namespace ingot::cuda
