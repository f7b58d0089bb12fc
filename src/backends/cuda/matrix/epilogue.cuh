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

/// A store with no branch around it. The compiler would move the values' computation behind that branch, and then could
/// not interleave one run's with the next one's.
template <class T, int kCount>
__forceinline__ void store_if(bool condition, T* to, const Vector<T, kCount>& values) {
  constexpr int kWords = sizeof values / 4;
  const auto words = bit_cast<Vector<unsigned, kWords>>(values);
#define INGOT_STORE(operation, ...) \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p " operation "; }" ::"r"(unsigned(condition)), __VA_ARGS__)
  if constexpr (kWords == 1) {
    INGOT_STORE("st.global.b32 [%1], %2", "l"(to), "r"(words.at[0]));
  } else if constexpr (kWords == 2) {
    INGOT_STORE("st.global.v2.b32 [%1], {%2, %3}", "l"(to), "r"(words.at[0]), "r"(words.at[1]));
  } else {
#pragma unroll
    for (int i = 0; i < kWords; i += 4) {
      INGOT_STORE("st.global.v4.b32 [%1], {%2, %3, %4, %5}", "l"(reinterpret_cast<unsigned*>(to) + i), "r"(words.at[i]),
                  "r"(words.at[i + 1]), "r"(words.at[i + 2]), "r"(words.at[i + 3]));
    }
  }
#undef INGOT_STORE
}

template <int kRun, bool kAsVector, class T>
__forceinline__ void store_run(T* to, long long stride, int count, const Vector<T, kRun>& values) {
  if constexpr (kAsVector) return store_if(count > 0, to, values);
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

/// What Standardize needs to know of a row. The row's four lanes share the work, so the whole warp calls `settle`.
template <int kParts, bool kCentered>
struct Statistics {
  /// Up to this many loads stay in flight until `settle`. With more, `load` has to wait for them.
  static constexpr int kLoads = (kParts + 3) / 4, kHeld = kLoads <= 6 ? kLoads : 1;
  Vector<float, 2> held[kHeld];
  float mean, scale;

  __forceinline__ void load(const float* moments, long long part_stride) {
#pragma unroll 8
    for (int i = 0; i < kLoads; ++i) {
      const int part = 4 * i + threadIdx.x % 4;
      Vector<float, 2> pair{};
      if (4 * i + 4 <= kParts || part < kParts) pair = cuda::load<2>(moments + part * part_stride);
      if constexpr (kHeld == kLoads) {
        held[i] = pair;
      } else {
        held[0] = i == 0 ? pair : Vector<float, 2>{held[0].at[0] + pair.at[0], held[0].at[1] + pair.at[1]};
      }
    }
  }

  __forceinline__ void settle(float epsilon) {
    constexpr float kShare = 1.0f / kParts, kSquaredResolution = 1e-6f;
    float sum = held[0].at[0], squares = held[0].at[1];
#pragma unroll
    for (int i = 1; i < kHeld; ++i) sum += held[i].at[0], squares += held[i].at[1];
    mean = kCentered ? over_quad(sum) * kShare : 0;
    const float variance = over_quad(squares) * kShare - mean * mean;
    // A row whose spread is no more than the rounding of its mean is constant, and so normalizes to zero.
    scale = variance < kSquaredResolution * mean * mean ? 0 : rsqrtf(variance + epsilon);
  }
};

/// One lane's share of the moments of a part of a row.
struct Moments {
  float sum = 0, squares = 0;

  template <int kRun>
  __forceinline__ void add(const Vector<float, kRun>& values) {
#pragma unroll
    for (const float x : values.at) sum += x, squares += x * x;
  }

  /// The whole warp calls this. Even lanes gather the sum, and odd ones the sum of squares.
  template <int kLength>
  __forceinline__ void flush(float* to, bool exists) {
    const bool odd = threadIdx.x % 2;
    const float pair = (odd ? squares : sum) + __shfl_xor_sync(kAllLanes, odd ? sum : squares, 1);
    const float total = pair + __shfl_xor_sync(kAllLanes, pair, 2);
    store_if(exists && threadIdx.x % 4 < 2, to + odd, Vector<float, 1>{total * (1.0f / kLength)});
    *this = {};
  }
};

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

/// A run that does not exist is computed all the same, from whatever its operands hold, but leaves no trace.
template <class Epilogue, class Params>
__forceinline__ auto finish_run(const Params& p, Status& status, const Run& run,
                                const Vector<typename Epilogue::Sum, Epilogue::kRun>& sums,
                                const RunColumns<Epilogue>& columns, const typename Epilogue::Rows& rows,
                                const typename Epilogue::Elements& elements) {
  Status own = status;
  const auto handed = Epilogue::finish(p, own, run.row, run.column, run.row_exists ? run.count : 0, sums, columns.fours,
                                       rows, elements);
  if (run.exists()) status = own;
  return handed;
}

}  // namespace ingot::cuda
