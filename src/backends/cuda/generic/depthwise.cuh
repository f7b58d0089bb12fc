#pragma once

// Depthwise convolution. A thread computes kHeight x kWidth pixels of kChannels channels in registers, so that it loads
// and converts each input once for all the taps that use it. It holds kTapRows rows of the kernel at a time; the other
// rows, and a third spatial axis, are `layers` of a loop.
//   Weights(p, patch, layer).read() -> [kTapRows][kTapColumns][kChannels]
//   Pixels(p, patch, layer, row).read() -> [columns][kChannels] of one input row, zero in the padding
//   Writer(p, patch).write([kHeight][kWidth][kChannels])

#include "backends/cuda/generic/tile.cuh"

namespace ingot::cuda {

template <class Config, class Weights, class Pixels, class Writer>
struct Depthwise {
  using T = typename Config::Total;
  using Sums = Array<T, Config::kHeight * Config::kWidth * Config::kChannels>;

  template <class Params>
  static __device__ __forceinline__ void run(const Params& p) {
    const long long patch = static_cast<long long>(block_in_turn(p)) * blockDim.x + threadIdx.x;
    const Writer writer(p, patch);
    Status status;
    Sums sums{};
    if constexpr (Config::kLayers == 1) {
      const Weights weights(p, patch, 0);
      const auto pixels = make_array<kRows>([&](int row) { return Pixels(p, patch, 0, row); });
      wait_for_previous_kernel(p);
      add_layer(weights, pixels, sums, status);
    } else {
      wait_for_previous_kernel(p);
#pragma unroll 1
      for (int layer = 0; layer < Config::kLayers; ++layer) {
        const auto pixels = make_array<kRows>([&](int row) { return Pixels(p, patch, layer, row); });
        add_layer(Weights(p, patch, layer), pixels, sums, status);
      }
    }
    writer.write(status, sums);
    status.report(p);
  }

  static constexpr int kRows = (Config::kHeight - 1) * Config::kRowStride + Config::kTapRows;

  static __device__ __forceinline__ void add_layer(const Weights& weights, const Array<Pixels, kRows>& pixels,
                                                   Sums& sums, Status& status) {
    // The loads run kRowsAhead rows ahead of the arithmetic.
    decltype(pixels.at[0].read(status)) rows[kRows];
#pragma unroll
    for (int row = 0; row < Config::kRowsAhead; ++row) rows[row] = pixels.at[row].read(status);
    add_rows(pixels, rows, weights.read(status), sums, status);
  }

 private:
  /// A recursion, because the compiler declines to unroll a loop this long, and the arrays then leave the registers.
  template <int kRow = 0, class Row, class Taps>
  static __device__ __forceinline__ void add_rows(const Array<Pixels, kRows>& pixels, Row (&rows)[kRows],
                                                  const Taps& taps, Sums& sums, Status& status) {
    constexpr int kNext = kRow + Config::kRowsAhead;
    if constexpr (kNext < kRows) rows[kNext] = pixels.at[kNext].read(status);
    add_row<kRow>(widen<T>(rows[kRow]), taps, sums);
    if constexpr (kRow + 1 < kRows) add_rows<kRow + 1>(pixels, rows, taps, sums, status);
  }

  template <int kRow, class Row, class Taps>
  static __device__ __forceinline__ void add_row(const Row& pixels, const Taps& taps, Sums& sums) {
    constexpr int kChannels = Config::kChannels;
#pragma unroll
    for (int y = 0; y < Config::kHeight; ++y) {
      const int tap_row = kRow - y * Config::kRowStride;
      if (tap_row < 0 || tap_row >= Config::kTapRows) continue;
#pragma unroll
      for (int tap = 0; tap < Config::kTapColumns; ++tap) {
#pragma unroll
        for (int i = 0; i < Config::kWidth * kChannels; ++i) {
          const int column = i / kChannels * Config::kColumnStride + tap, channel = i % kChannels;
          multiply_add(sums.at[y * Config::kWidth * kChannels + i], pixels.at[column * kChannels + channel],
                       taps.at[(tap_row * Config::kTapColumns + tap) * kChannels + channel]);
        }
      }
    }
  }
};

}  // namespace ingot::cuda
