#pragma once

// How the threads that share a row, its lanes, combine their values. The order is fixed, so results repeat bit for bit.

#include "backends/cuda/generic/tile.cuh"

namespace ingot::cuda {

constexpr int kWarpSize = 32;

template <class T, bool kHighest>
__device__ __forceinline__ T extreme() {
  if constexpr (scalar::Real<T>) {
    return from_bits<float>(kHighest ? 0x7f800000 : 0xff800000);
  } else if constexpr (scalar::kSame<T, bool>) {
    return kHighest;
  } else {
    return kHighest ? scalar::detail::kHighest<T> : scalar::detail::kLowest<T>;
  }
}

// The values of Combine, in ops.h.

template <class T>
struct Sum {
  static __device__ __forceinline__ T identity() { return 0; }
  static __device__ __forceinline__ T apply(T a, T b) { return scalar::add(a, b); }
};

template <class T>
struct Product {
  static __device__ __forceinline__ T identity() { return 1; }
  static __device__ __forceinline__ T apply(T a, T b) { return scalar::mul(a, b); }
};

template <class T>
struct Max {
  static __device__ __forceinline__ T identity() { return extreme<T, false>(); }
  static __device__ __forceinline__ T apply(T a, T b) { return scalar::max(a, b); }
};

template <class T>
struct Min {
  static __device__ __forceinline__ T identity() { return extreme<T, true>(); }
  static __device__ __forceinline__ T apply(T a, T b) { return scalar::min(a, b); }
};

template <class T>
struct Replace {
  static __device__ __forceinline__ T apply(T /*old*/, T update) { return update; }
};

/// The `value` of another thread of the warp. All 32 take part.
template <class T>
__device__ __forceinline__ T shuffle(const T& value, int source) {
  Array<unsigned, (sizeof(T) + 3) / 4> words{};
  memcpy(&words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words.at) word = __shfl_sync(kAllLanes, word, source);
  return bit_cast<T>(words);
}

/// From sm_90, an instruction compares two pairs of bytes, whose upper bytes decide. A shift puts the others there.
template <class T, int kCount, int kMore>
__device__ __forceinline__ void merge_byte_maxima(Array<T, kCount>& totals, const Array<T, kMore>& more) {
  const auto raise = [](unsigned& pairs, unsigned others) {
    if constexpr (scalar::kSame<T, signed char>) {
      asm("max.s16x2 %0, %0, %1;" : "+r"(pairs) : "r"(others));
    } else {
      asm("max.u16x2 %0, %0, %1;" : "+r"(pairs) : "r"(others));
    }
  };
  auto words = bit_cast<Array<unsigned, kCount / 4>>(totals);
  const auto more_words = bit_cast<Array<unsigned, kMore / 4>>(more);
#pragma unroll
  for (int i = 0; i < kCount / 4; ++i) {
    unsigned odd = words.at[i], even = odd << 8;
#pragma unroll
    for (int j = i; j < kMore / 4; j += kCount / 4) raise(odd, more_words.at[j]), raise(even, more_words.at[j] << 8);
    words.at[i] = __byte_perm(even, odd, 0x7351);
  }
  totals = bit_cast<Array<T, kCount>>(words);
}

/// A block of kThreads, divided into rows of kLanes. All three are powers of two. The lanes of a row are neighbours
/// if `kAdjacent`; otherwise neighbouring threads have neighbouring rows.
template <int kThreads, int kLanes, bool kAdjacent = true>
struct Lanes {
  static constexpr int kRows = kThreads / kLanes;

  static __device__ __forceinline__ int lane() { return threadIdx.x / kDistance % kLanes; }
  static __device__ __forceinline__ int row_in_block() { return threadIdx.x / (kAdjacent ? kLanes : 1) % kRows; }
  static __device__ __forceinline__ long long row(unsigned block = blockIdx.x) {
    return static_cast<long long>(block) * kRows + row_in_block();
  }

  /// Gives the row's totals to every lane, or at least to the first. The whole block calls it.
  template <class Op, bool kToAll = true, class T, int kCount>
  static __device__ __forceinline__ void combine(Array<T, kCount>& values) {
    combine_in_warp<Op>(values);
    if constexpr (kWarps > 1) {
      __shared__ Array<T, kCount> partials[kWarps][kRows];
      if (lane() % kInWarp == 0) partials[lane() / kInWarp][row_in_block()] = values;
      __syncthreads();
      if (kToAll || lane() < kInWarp) values = combine_warps<Op>(partials);
      __syncthreads();
    }
  }

  template <class Op, class T>
  static __device__ __forceinline__ T total(const T& value) {
    Array<T, 1> values{{value}};
    combine<Op>(values);
    return values.at[0];
  }

  template <class T>
  struct Prefix {
    T before;  ///< Of the lanes ahead of this one.
    T total;
  };

  /// For adjacent lanes. The whole block calls it.
  template <class Op, class T>
  static __device__ __forceinline__ Prefix<T> scan(T value) {
    static_assert(kAdjacent);
    if constexpr (kLanes == 1) return {Op::identity(), value};
    const int place = lane() % kInWarp;
#pragma unroll
    for (int distance = 1; distance < kInWarp; distance *= 2) {
      const T earlier = shuffle(value, threadIdx.x - distance);
      if (place >= distance) value = Op::apply(earlier, value);
    }
    const T previous = shuffle(value, threadIdx.x - 1);
    Prefix<T> prefix{place == 0 ? Op::identity() : previous, shuffle(value, threadIdx.x | (kInWarp - 1))};

    if constexpr (kWarps > 1) {
      __shared__ T totals[kRows][kWarps];
      if (place == 0) totals[row_in_block()][lane() / kInWarp] = prefix.total;
      __syncthreads();
      prefix.total = Op::identity();
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) {
        if (warp == lane() / kInWarp) prefix.before = Op::apply(prefix.total, prefix.before);
        prefix.total = Op::apply(prefix.total, totals[row_in_block()][warp]);
      }
      __syncthreads();
    }
    return prefix;
  }

  /// Element i of `more` goes into total i % kCount.
  template <class Op, class T, int kCount, int kMore>
  static __device__ __forceinline__ void merge(Array<T, kCount>& totals, const Array<T, kMore>& more) {
    constexpr bool kOfBytes = scalar::kSame<Op, Max<unsigned char>> || scalar::kSame<Op, Max<signed char>>;
    if constexpr (kOfBytes && kCount % 4 == 0 && __CUDA_ARCH__ >= 900) {
      merge_byte_maxima(totals, more);
    } else {
#pragma unroll
      for (int i = 0; i < kMore; ++i) totals.at[i % kCount] = Op::apply(totals.at[i % kCount], more.at[i]);
    }
  }

 private:
  static constexpr int kDistance = kAdjacent ? 1 : kRows;
  static constexpr int kRoomInWarp = kDistance < kWarpSize ? kWarpSize / kDistance : 1;
  /// A row has kInWarp lanes in each of kWarps warps.
  static constexpr int kInWarp = kLanes < kRoomInWarp ? kLanes : kRoomInWarp;
  static constexpr int kWarps = kLanes / kInWarp;

  template <class Op, class T, int kCount>
  static __device__ __forceinline__ Array<T, kCount> combine_warps(const Array<T, kCount> (&partials)[kWarps][kRows]) {
    // A few partial results are quicker to read than to shuffle.
    constexpr int kReaders = kWarps <= 8 ? 1 : kInWarp;
    auto totals = make_array<kCount>([](int) { return Op::identity(); });
#pragma unroll
    for (int first = 0; first < kWarps; first += kReaders) {
      const int warp = first + lane() % kReaders;
      if (warp < kWarps) merge<Op>(totals, partials[warp][row_in_block()]);
    }
    if constexpr (kReaders > 1) combine_in_warp<Op>(totals);
    return totals;
  }

  template <class Op, class T, int kCount>
  static __device__ __forceinline__ void combine_in_warp(Array<T, kCount>& values) {
#pragma unroll
    for (int distance = kDistance; distance < kDistance * kInWarp; distance *= 2) {
#pragma unroll
      for (T& value : values.at) value = Op::apply(value, shuffle(value, threadIdx.x ^ distance));
    }
  }
};

}  // namespace ingot::cuda
