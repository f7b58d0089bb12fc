#pragma once

// The inner loops on f32. Highway compiles each for several instruction sets, and picks one when it is first called.

#include <cstdint>

#include "ir/ops.h"

namespace ingot::cpu::simd {

/// Rows of consecutive elements, `stride` elements apart.
struct Rows {
  void* data;
  int64_t stride;
};

// ---- Elementwise

using BlockLoop = void (*)(Rows result, const Rows* operands, int64_t rows, int64_t columns);

/// Null where there is no vector form. The map's operands are f32.
BlockLoop map_loop(Fn fn);
/// min(max(x * scale + offset, low), high): a clip or a hard sigmoid, and times x a hard swish.
struct Ramp {
  float scale = 1, offset = -0.0F, low, high;
};
/// Its operands are x, and then one Ramp.
BlockLoop ramp_loop(bool times_x);
BlockLoop cast_loop(DType from, DType to);
/// Whether any of these 16-bit floats is `magnitude`, with either sign.
bool contains_magnitude(const uint16_t* bits, int64_t count, uint16_t magnitude);

// ---- Along rows

float reduce_row(Combine combine, const float* x, int64_t count);
/// result[column] combines x[row * stride + column] over the rows.
void reduce_columns(Combine combine, float* result, const float* x, int64_t stride, int64_t rows, int64_t columns);
void softmax_row(float* result, const float* x, int64_t count);
void normalize_row(float* result, const float* x, int64_t count, float epsilon, bool centered);

// ---- Products and windows

/// The right side of a product is read in panels of this many columns, whatever the vector length.
constexpr int64_t kPanel = 16;
/// The most columns of one call. With kRowGroup rows, that is 24 of AVX-512's 32 registers.
constexpr int64_t kTileColumns = 4 * kPanel;
/// Rows are computed this many at a time.
constexpr int64_t kRowGroup = 6;

/// Where the rows of a left side begin. A row has one run of elements for each tap of a window.
struct RowTable {
  const float* const* starts;  ///< starts[tap * pitch + row]
  int64_t pitch;
  int64_t rows, taps;
  const float* padding = nullptr;  ///< The start of every run that lies outside the image.
};

/// sums[rows, columns] = left[rows, taps * depth] x right[taps * depth, columns]
struct Product {
  RowTable left;
  int64_t left_offset = 0;  ///< Added to every start.
  int64_t left_step = 1;    ///< Between the elements of a run.
  int64_t depth;

  const float* right;  ///< Element (k, n) is at [n / kPanel * panel_stride + k * right_step + n % kPanel].
  int64_t panel_stride;
  int64_t right_step = kPanel;
  int64_t columns;  ///< Rounded up to whole panels, which must be readable.

  float* sums;  ///< Rows of kTileColumns.
  bool accumulate = false;
  const float* upcoming = nullptr;  ///< The next call's `right`, to be fetched into the cache meanwhile.
};
void multiply(const Product& product);

/// Combines the taps of each row, channel by channel: sums[row, c] over left(row, tap)[offset + c].
/// With `weights`, [taps, weights_stride], the terms of a sum are weighted. `sums` has rows of kTileColumns.
void combine_taps(Combine combine, const RowTable& left, int64_t offset, const float* weights, int64_t weights_stride,
                  float* sums, int64_t columns);

// ---- Attention, on matrices with one query a column and rows of kTileColumns

/// The running state of a softmax down each column.
struct ColumnSoftmax {
  alignas(64) float peak[kTileColumns];
  alignas(64) float total[kTileColumns];
};
/// Turns `keys` more rows of scores into weights relative to the new peak, and rescales the `depth` rows of `sums`.
void advance_softmax(ColumnSoftmax& state, float* scores, int64_t keys, float* sums, int64_t depth, int64_t columns);
/// Divides `sums` by the total weight. A column of no weight gives zeros.
void finish_softmax(const ColumnSoftmax& state, float* sums, int64_t depth, int64_t columns);

}  // namespace ingot::cpu::simd
