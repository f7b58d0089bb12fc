#pragma once

// The way from a product's sums to memory.
//
// The host generates an epilogue struct (epilogue.cpp), which works on runs of kRun neighbouring columns of one row.
// Its other operands are loaded as `Columns`, four columns at a time, as `Rows` and as `Elements`. `finish` computes a
// run, stores it if it is an output, and returns what a later core of the same kernel reads.

#include "backends/cuda/kernels/convert.cuh"

namespace ingot::cuda {

/// Where a run is in the result. `count` columns exist from `column` on, which may be more than a run has.
struct Run {
  int row, column, count;
  bool row_exists;

  __forceinline__ bool exists() const { return row_exists && count > 0; }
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

/// The result's column that the tensor cores' column `fed` stands for. wgmma_weights.cpp follows the same rule.
template <int kRun>
__forceinline__ int column_of(int fed) {
  return fed / (4 * kRun) * (4 * kRun) + fed % 8 / 2 * kRun + fed % (4 * kRun) / 8 * 2 + fed % 2;
}

/// A thread's run number `run` in the upper or lower `half` of its rows.
template <int kRun, class Sum, int kCount>
__forceinline__ Vector<Sum, kRun> run_of(const Sum (&sums)[kCount], int half, int run) {
  Vector<Sum, kRun> values;
#pragma unroll
  for (int i = 0; i < kRun; ++i) values.at[i] = sums[run * 2 * kRun + i / 2 * 4 + half * 2 + i % 2];
  return values;
}

/// The sum over the four lanes that hold one row.
__forceinline__ float over_quad(float value) {
  value += __shfl_xor_sync(kAllLanes, value, 1);
  return value + __shfl_xor_sync(kAllLanes, value, 2);
}

/// What Standardize needs to know of a row.
struct Statistics {
  float mean, scale;

  /// The four lanes of the row share the work, so the whole warp calls this.
  template <int kParts, bool kCentered>
  __forceinline__ void load(const float* moments, long long part_stride, float epsilon) {
    float sum = 0, squares = 0;
#pragma unroll 8
    for (int first = 0; first < kParts; first += 4) {
      const int part = first + threadIdx.x % 4;
      if (kParts % 4 != 0 && part >= kParts) continue;
      const auto pair = cuda::load<2>(moments + part * part_stride);
      sum += pair.at[0];
      squares += pair.at[1];
    }
    constexpr float kShare = 1.0f / (32 * kParts), kSquaredResolution = 1e-6f;
    mean = kCentered ? over_quad(sum) * kShare : 0;
    const float variance = over_quad(squares) * kShare - mean * mean;
    // A row whose spread is no more than the rounding of its mean is constant, and so normalizes to zero.
    scale = variance < kSquaredResolution * mean * mean ? 0 : rsqrtf(variance + epsilon);
  }
};

/// The Moments of the four runs of a quad: the sum in the even lanes, and the sum of squares in the odd ones.
__forceinline__ float moments_of(const Vector<float, 8>& values) {
  float sum = 0, squares = 0;
#pragma unroll
  for (const float x : values.at) sum += x, squares += x * x;
  const bool odd = threadIdx.x % 2;
  const float pair = (odd ? squares : sum) + __shfl_xor_sync(kAllLanes, odd ? sum : squares, 1);
  return pair + __shfl_xor_sync(kAllLanes, pair, 2);
}

/// The operands that vary along columns only, for one run.
template <class Epilogue>
struct RunColumns {
  typename Epilogue::Columns fours[Epilogue::kRun / 4];

  template <class Params>
  __forceinline__ void load(const Params& p, const Run& run) {
#pragma unroll
    for (int i = 0; i < Epilogue::kRun / 4; ++i) {
      if (run.count > 4 * i) fours[i].load(p, 0, run.column + 4 * i, run.count - 4 * i);
    }
  }
};

/// The whole warp calls this, whether or not its runs exist. One that does not gives zeros.
template <class Epilogue, class Params>
__forceinline__ auto finish_run(const Params& p, Status& status, const Run& run,
                                const Vector<typename Epilogue::Sum, Epilogue::kRun>& sums,
                                const RunColumns<Epilogue>& columns, const typename Epilogue::Rows& rows,
                                const typename Epilogue::Elements& elements) {
  typename Epilogue::Handed handed{};
  if (run.exists()) {
    handed = Epilogue::finish(p, status, run.row, run.column, run.count, sums, columns.fours, rows, elements);
  }
  if constexpr (Epilogue::kMeasures) {
    const float moment = moments_of(handed);
    if (run.exists() && threadIdx.x % 4 < 2) Epilogue::moments(p, run.row, run.column / 32)[threadIdx.x % 2] = moment;
  }
  return handed;
}

}  // namespace ingot::cuda
