#pragma once

// What the matrix kernels share: the shape of a product, and the way from its sums to memory.

#include "backends/cuda/matrix/epilogue.cuh"

namespace ingot::cuda {

/// As Product in product.h. Most fields are literals, which the compiler folds.
template <int kRankValue, int kGroupRankValue>
struct Geometry {
  static constexpr int kRank = kRankValue, kGroupRank = kGroupRankValue;
  struct Axis {
    int in, out, kernel, stride, dilation, input_dilation, pad;
    long long a_stride, b_stride;
  };
  struct GroupAxis {
    int extent;
    long long a_stride, b_stride;
  };
  struct Position {
    int along[kRank];
  };

  Axis axes[kRank];
  GroupAxis group_axes[kGroupRank];
  int rows, columns, channels, taps, groups;
  bool groups_side_by_side;
  long long a_channel_stride, b_channel_stride, b_column_stride;

  /// Where in the input the window of `row` begins.
  __forceinline__ Position window_of(unsigned row) const {
    Position position;
#pragma unroll
    for (int i = kRank - 1; i > 0; --i) {
      position.along[i] = int(row % unsigned(axes[i].out)) * axes[i].stride - axes[i].pad;
      row /= unsigned(axes[i].out);
    }
    position.along[0] = row;
    return position;
  }

  /// Where in the window a tap is, before dilation.
  __forceinline__ Position place_of(unsigned tap) const {
    Position position;
#pragma unroll
    for (int i = kRank - 1; i >= 0; --i) {
      position.along[i] = tap % unsigned(axes[i].kernel);
      tap /= unsigned(axes[i].kernel);
    }
    return position;
  }
};

/// A value that all lanes of the warp have. The compiler would otherwise compute it again in each round of a loop,
/// which for an address in shared memory means reading a slow special register.
__forceinline__ unsigned computed_once(unsigned value) { return __shfl_sync(kAllLanes, value, 0); }

/// Adds `part` to `sums`, and clears it. See kLongestFp8Sum in product.h.
template <class Sum, int kBlocks, int kCount>
__forceinline__ void promote(Sum (&sums)[kBlocks][kCount], Sum (&part)[kBlocks][kCount]) {
#pragma unroll
  for (int i = 0; i < kBlocks * kCount; ++i) {
    sums[i / kCount][i % kCount] += part[i / kCount][i % kCount];
    part[i / kCount][i % kCount] = 0;
  }
}

}  // namespace ingot::cuda
