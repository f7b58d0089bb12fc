#pragma once

// What the matrix kernels share: the shape of a product, and the way from accumulators to memory.
//
// The host generates `struct Epilogue` (epilogue.cpp). It works on runs of kRun neighbouring columns of one row, of
// which `count` exist: `Columns::load` and `Elements::load` fetch the other operands, and `finish` computes and stores.

#include "backends/cuda/kernels/common.cuh"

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

template <int kRun, bool kAsVector, class T>
__forceinline__ Vector<T, kRun> load_run(const T* from, long long stride, int count) {
  if constexpr (kAsVector) return load<kRun>(from);
  Vector<T, kRun> values{};
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (i < count) values.at[i] = from[i * stride];
  }
  return values;
}

template <int kRun, bool kAsVector, class T>
__forceinline__ void store_run(T* to, long long stride, int count, const Vector<T, kRun>& values) {
  if constexpr (kAsVector) return store(to, values);
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (i < count) to[i * stride] = values.at[i];
  }
}

// Tensor cores leave a thread two neighbouring columns out of every eight, in rows r and r + 8. We feed them b's
// columns in an order that makes those pairs line up to runs, so that a thread stores 16 bytes at once with no
// exchange.

/// The result's column that the tensor cores' column `fed` stands for. wgmma.cpp packs weights by the same rule.
template <int kRun>
__forceinline__ int column_of(int fed) {
  return fed / (4 * kRun) * (4 * kRun) + fed % 8 / 2 * kRun + fed % (4 * kRun) / 8 * 2 + fed % 2;
}

/// The sum over the four lanes that hold one row.
__forceinline__ float over_quad(float value) {
  value += __shfl_xor_sync(kAllLanes, value, 1);
  return value + __shfl_xor_sync(kAllLanes, value, 2);
}

/// A thread's run number `run` in the upper or lower `half` of its rows.
template <int kRun, class Sum, int kCount>
__forceinline__ Vector<Sum, kRun> run_of(const Sum (&sums)[kCount], int half, int run) {
  Vector<Sum, kRun> values;
#pragma unroll
  for (int i = 0; i < kRun; ++i) values.at[i] = sums[run * 2 * kRun + i / 2 * 4 + half * 2 + i % 2];
  return values;
}

}  // namespace ingot::cuda
