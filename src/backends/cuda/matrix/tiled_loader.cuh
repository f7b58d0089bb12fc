#pragma once

// How the threads of tiled.cuh gather a stage: lines of kDepthBytes, one for each row or column, in pieces of 16 bytes.

#include "backends/cuda/kernels/ampere.cuh"

namespace ingot::cuda {

/// Where `byte` of a line is. Swizzling puts the same piece of eight neighbouring lines into different banks.
template <int kDepthBytes>
__forceinline__ unsigned swizzled(unsigned line, unsigned byte) {
  const unsigned key = kDepthBytes >= 128 ? line % 8 : line / 2 % 4;
  return line * kDepthBytes + (byte ^ key * 16);
}

template <class T>
struct Element {
  const T* address;
  bool exists;
};

/// A place along the depth.
template <class Geometry>
struct Depth {
  typename Geometry::Position place;
  unsigned channel;
  bool exists;

  __forceinline__ Depth(const Geometry& g, unsigned depth) {
    const unsigned tap = g.taps == 1 ? 0 : depth / unsigned(g.channels);
    place = g.place_of(tap);
    channel = depth - tap * g.channels;
    exists = depth < g.taps * g.channels;
  }
};

/// A row of a. One past the end repeats the last, since its results are dropped.
template <class T, class Geometry>
struct RowOfA {
  const T* first;
  typename Geometry::Position window;

  __forceinline__ void begin(const Geometry& g, const T* a, int row) {
    window = g.window_of(min(row, g.rows - 1));
    first = a;
#pragma unroll
    for (int i = 0; i < g.kRank; ++i) {
      if (g.axes[i].input_dilation == 1) first += window.along[i] * g.axes[i].a_stride;
    }
  }

  __forceinline__ Element<T> at(const Geometry& g, const Depth<Geometry>& depth) const {
    long long offset = depth.channel * g.a_channel_stride;
    bool exists = depth.exists;
#pragma unroll
    for (int i = 1; i < g.kRank; ++i) {
      const auto& axis = g.axes[i];
      const unsigned step = depth.place.along[i] * axis.dilation, spread = window.along[i] + step;
      exists &= spread / axis.input_dilation < axis.in && spread % axis.input_dilation == 0;
      offset += int(axis.input_dilation == 1 ? step : spread / axis.input_dilation) * axis.a_stride;
    }
    return {first + offset, exists};
  }
};

/// The same for a column of b.
template <class T, class Geometry>
struct ColumnOfB {
  const T* first;

  __forceinline__ void begin(const Geometry& g, const T* b, int column) {
    first = b + min(column, g.columns - 1) * g.b_column_stride;
  }

  __forceinline__ Element<T> at(const Geometry& g, const Depth<Geometry>& depth) const {
    long long offset = depth.channel * g.b_channel_stride;
#pragma unroll
    for (int i = 1; i < g.kRank; ++i) offset += depth.place.along[i] * g.axes[i].b_stride;
    return {first + offset, depth.exists};
  }
};

/// A thread's pieces of one operand. Neighbouring threads go along the depth, or else across the lines.
template <class T, class Line, int kLines, int kDepthBytes, int kThreads, bool kAligned, bool kAlongDepth>
class LineLoader {
  static constexpr int kPieces = kDepthBytes / 16, kPieceLength = 16 / sizeof(T);
  static constexpr int kItems = (kLines * kPieces + kThreads - 1) / kThreads;

 public:
  /// `index_of` gives the row or column of a line.
  template <class Geometry, class IndexOf>
  __forceinline__ LineLoader(const Geometry& g, const T* operand, IndexOf index_of) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) lines_[i].begin(g, operand, index_of(line_of(i)));
  }

  /// Past the depth, it writes zeros.
  template <class Geometry>
  __forceinline__ void load(const Geometry& g, unsigned to, int step) const {
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (kLines * kPieces % kThreads != 0 && i * kThreads + threadIdx.x >= kLines * kPieces) break;
      const unsigned slot = to + swizzled<kDepthBytes>(line_of(i), piece_of(i) * 16);
      const unsigned depth = (step * kPieces + piece_of(i)) * kPieceLength;
      if constexpr (kAligned) {
        const Element<T> element = lines_[i].at(g, {g, depth});
        copy_async(slot, element.address, element.exists);
      } else {
        Vector<T, kPieceLength> values{};
#pragma unroll
        for (int j = 0; j < kPieceLength; ++j) {
          if (const Element<T> element = lines_[i].at(g, {g, depth + j}); element.exists)
            values.at[j] = *element.address;
        }
        write_shared(slot, bit_cast<uint4>(values));
      }
    }
  }

 private:
  static __forceinline__ unsigned line_of(int i) {
    return kAlongDepth ? threadIdx.x / kPieces + i * (kThreads / kPieces) : (i * kThreads + threadIdx.x) % kLines;
  }
  static __forceinline__ unsigned piece_of(int i) {
    return kAlongDepth ? threadIdx.x % kPieces : (i * kThreads + threadIdx.x) / kLines;
  }

  Line lines_[kItems];
};

}  // namespace ingot::cuda
