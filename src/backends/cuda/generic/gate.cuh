#pragma once

// Squeeze-and-excite in one launch: pool an image, pass the pooled vector through two small products, and scale the
// image's channels by the outcome. A cluster has one image. Its blocks divide the channels into kSlices and the pixels
// into kParts, and hold their share of both matrices in registers before the wait. At small batches, several clusters
// compute the same gates and divide the scaling, which is the slower half.
//
// A thread has one of a slice's kVectors runs of kWidth channels. `at` below is (image, slice).
//   Pixels(p, at, vector, lane, round).read() -> [kDepth][kWidth], as stored
//   Pooled(p, at, channel).read(sum) -> one operand of the first product
//   First(p, at, vector, lane).read() -> [runs][kWidth] weights, of the hidden units lane, lane + kLanes, ...
//   Hidden(p, at, unit).read(sum) -> one operand of the second product
//   Second(p, at, channel, lane).read() -> [runs][kAlong] weights of the channel
//   Gate(p, at, channel).read(sum) -> the channel's factor
//   Writer(p, at, vector, lane, round).run(pixels, factors)

#include "backends/cuda/generic/cluster.cuh"
#include "backends/cuda/generic/lanes.cuh"

namespace ingot::cuda {

template <class Config, class Pixels, class Pooled, class First, class Hidden, class Second, class Gate, class Writer>
class Gating {
 public:
  template <class Params, class Count>
  static __device__ __forceinline__ void run(const Params& p, Count rounds) {
    __shared__ Shared shared;
    if constexpr (kIsCluster) cluster_check_in();
    const int image = blockIdx.x, vector = threadIdx.x % kVectors;
    const int pixel_lane = part() * kLanes + threadIdx.x / kVectors;
    const Pooled pooled(p, image, slice(), threadIdx.x % kChannels);
    const First first(p, image, slice(), vector, threadIdx.x / kVectors);
    const Hidden hidden(p, image, slice(), threadIdx.x);
    const Second second(p, image, slice(), SecondLanes::row_in_block(), SecondLanes::lane());
    const Gate gate(p, image, slice(), SecondLanes::row_in_block());

    const auto pixels_of = [&](Count round) { return Pixels(p, image, slice(), vector, pixel_lane, round); };
    const Pixels own_pixels = pixels_of(blockIdx.z);

    wait_for_previous_kernel(p);
    Status status;
    auto pixels = own_pixels.read(status);
    Channels sums{};
#pragma unroll 1
    for (Count round = 0; round < rounds; ++round) {
      if (round == blockIdx.z) continue;
      PixelLanes::template merge<Sum<float>>(sums, widen<float>(pixels_of(round).read(status)));
    }
    PixelLanes::template merge<Sum<float>>(sums, widen<float>(pixels));

    const float pool = total_of_channel(shared, sums);
    if (threadIdx.x < kChannels)
      shared.pooled[threadIdx.x / kWidth].at[threadIdx.x % kWidth] = pooled.read(status, {{pool}}).at[0];
    __syncthreads();

    const float unit = first_product(shared, first.read(status));
    if (threadIdx.x < kHidden) shared.hidden[threadIdx.x] = hidden.read(status, {{unit}}).at[0];
    __syncthreads();

    const float factor = second_product(shared, second.read(status));
    if (const int channel = SecondLanes::row_in_block(); channel < kChannels && SecondLanes::lane() == 0) {
      shared.factors[channel / kWidth].at[channel % kWidth] = gate.read(status, {{factor}}).at[0];
    }
    __syncthreads();

    const Channels factors = shared.factors[vector];
#pragma unroll 1
    for (Count round = blockIdx.z; round < rounds; round += Config::kCopies) {
      const auto current = pixels;
      if (round + Config::kCopies < rounds) pixels = pixels_of(round + Config::kCopies).read(status);
      Writer(p, image, slice(), vector, pixel_lane, round).run(status, current, factors);
    }
    status.report(p);
  }

 private:
  static constexpr int kThreads = Config::kThreads, kVectors = Config::kVectors, kWidth = Config::kWidth;
  static constexpr int kSlices = Config::kSlices, kParts = Config::kParts;
  static constexpr int kLanes = kThreads / kVectors, kChannels = kVectors * kWidth, kWarps = kThreads / kWarpSize;
  static constexpr int kUnits = Config::kUnits;
  /// The second product's steps, with the zeros that fill its last run.
  static constexpr int kHidden = Config::kSecondRuns * Config::kSecondLanes * Config::kAlong;
  static constexpr bool kIsCluster = kSlices * kParts > 1;

  using Channels = Array<float, kWidth>;
  using PixelLanes = Lanes<kWarpSize, kWarpSize / kVectors, false>;
  using FirstLanes = Lanes<kThreads, kVectors>;
  using SecondLanes = Lanes<kThreads, Config::kSecondLanes>;

  struct alignas(16) Shared {
    Channels warp_sums[kWarps][kVectors];
    Channels pooled[kVectors];
    Channels factors[kVectors];
    float hidden[kHidden];
    float part_sums[kParts][kChannels];
    float slice_sums[kSlices][kUnits];
  };

  static __device__ __forceinline__ int slice() { return blockIdx.y % kSlices; }
  static __device__ __forceinline__ int part() { return blockIdx.y / kSlices; }

  /// Over the whole image, for the slice's channel number threadIdx.x, if it has that many.
  static __device__ __forceinline__ float total_of_channel(Shared& shared, Channels sums) {
    PixelLanes::template combine<Sum<float>>(sums);
    if (threadIdx.x % kWarpSize < kVectors) shared.warp_sums[threadIdx.x / kWarpSize][threadIdx.x % kVectors] = sums;
    __syncthreads();
    const bool has_channel = threadIdx.x < kChannels;
    float total = 0;
    if (has_channel) {
#pragma unroll
      for (const auto& warp : shared.warp_sums) total += warp[threadIdx.x / kWidth].at[threadIdx.x % kWidth];
    }
    if constexpr (kIsCluster) cluster_wait();
    if constexpr (kParts == 1) return total;

    if (has_channel) {
#pragma unroll
      for (int to = 0; to < kParts; ++to)
        *in_block(&shared.part_sums[part()][threadIdx.x], to * kSlices + slice()) = total;
    }
    cluster_sync();
    return has_channel ? column_total(shared.part_sums) : 0;
  }

  /// Over all channels, for the hidden unit number threadIdx.x, if there are that many.
  template <int kWeights>
  static __device__ __forceinline__ float first_product(Shared& shared, const Array<float, kWeights>& weights) {
    const Channels pooled = shared.pooled[FirstLanes::lane()];
    Array<float, kWeights / kWidth> sums{};
#pragma unroll
    for (int i = 0; i < kWeights; ++i) multiply_add(sums.at[i / kWidth], pooled.at[i % kWidth], weights.at[i]);
    FirstLanes::template combine<Sum<float>>(sums);

#pragma unroll
    for (int run = 0; run < kWeights / kWidth; ++run) {
      const int unit = run * kLanes + FirstLanes::row_in_block();
      for (int to = FirstLanes::lane(); to < kSlices && unit < kUnits; to += kVectors) {
        float* sum = &shared.slice_sums[slice()][unit];
        if constexpr (kSlices > 1) sum = in_block(sum, part() * kSlices + to);
        *sum = sums.at[run];
      }
    }
    if constexpr (kSlices > 1) {
      cluster_sync();
    } else {
      __syncthreads();
    }
    return threadIdx.x < kUnits ? column_total(shared.slice_sums) : 0;
  }

  template <int kWeights>
  static __device__ __forceinline__ float second_product(const Shared& shared, const Array<float, kWeights>& weights) {
    constexpr int kAlong = Config::kAlong;
    Array<float, kAlong> sums{};
#pragma unroll
    for (int i = 0; i < kWeights; ++i) {
      const int step = (i / kAlong * Config::kSecondLanes + SecondLanes::lane()) * kAlong + i % kAlong;
      multiply_add(sums.at[i % kAlong], shared.hidden[step], weights.at[i]);
    }
    Array<float, 1> sum{};
    SecondLanes::template merge<Sum<float>>(sum, sums);
    return SecondLanes::template total<Sum<float>>(sum.at[0]);
  }

  template <int kRows, int kColumns>
  static __device__ __forceinline__ float column_total(const float (&table)[kRows][kColumns]) {
    float total = 0;
#pragma unroll
    for (const auto& row : table) total += row[threadIdx.x];
    return total;
  }
};

}  // namespace ingot::cuda
