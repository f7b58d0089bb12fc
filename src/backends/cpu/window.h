#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "backends/cpu/kernel.h"

namespace ingot::cpu {

/// Finds what a sliding window covers, as a table of addresses. The loops that read it know nothing of strides,
/// dilation or padding, and no patch is ever copied out.
class WindowRows {
 public:
  struct Geometry {
    Ints size, strides, dilations, pad_before;  ///< For each spatial axis.
    Ints input, input_strides, output;          ///< [N, spatial..., C]
  };

  WindowRows() = default;
  /// Padding reads as `fill`. With `join_rows`, a whole row of the window counts as one tap of more channels; the
  /// pixels of such a row must be adjacent in memory.
  WindowRows(const Geometry& geometry, float fill, bool join_rows = false);

  int64_t pixels() const { return pixels_; }
  int64_t taps() const { return std::ssize(taps_); }
  /// For output pixels counted over the batch too. It lasts until the thread asks for another.
  simd::RowTable table(const float* x, int64_t first, int64_t count) const;
  bool is_padding(const float* start) const { return start == padding_.data(); }

 private:
  struct Axis {
    int64_t input = 1, output = 1, size = 1, stride = 1, dilation = 1, pad = 0, memory_stride = 0;
  };
  struct Tap {
    std::array<int64_t, 3> reach;  ///< From the window's corner, in input positions.
    int64_t first, end;            ///< The output columns for which it is clear of the left and right padding.
  };

  void fill_line(const float* image, int64_t z, int64_t y, int64_t column, int64_t count, const float** starts,
                 int64_t pitch, float*& patches) const;
  const float* patch(const float* line, int64_t column, float*& patches) const;

  std::array<Axis, 3> axes_;
  std::vector<Tap> taps_;
  std::vector<float> padding_;
  int64_t pixels_ = 0, image_stride_ = 0;
  bool join_rows_ = false;
};

/// Of a convolution with weights of this shape.
inline Extents window_size(const Ints& weights) { return Extents(weights).subspan(1, weights.size() - 2); }

/// `size` is the window's. The others are those of a Conv or Pool.
WindowRows::Geometry geometry_of(const Window& window, Extents size, Ints input, Ints input_strides, Ints output,
                                 Extents symbols);

}  // namespace ingot::cpu
