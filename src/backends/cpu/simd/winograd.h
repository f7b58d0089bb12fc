#pragma once

// The transforms of Winograd's F(4x4, 3x3), which gives 16 outputs for 36 multiplications instead of 144.

#include <cstdint>

#include "backends/cpu/simd/simd.h"

namespace ingot::cpu::simd {

constexpr int64_t kPatchOutputs = 4, kPatchInputs = 6, kPatchPoints = kPatchInputs * kPatchInputs;
/// Polynomials are evaluated at 0, at plus and minus these two, and at infinity. Points whose product is near 1 round
/// less than the textbook's 1 and 2, and these keep every coefficient exact.
constexpr float kNearPoint = 0.625F, kFarPoint = 1.5F;

/// Each row of `patches` is 36 pixels. Writes to[point * point_stride + row * row_stride + channel].
void transform_inputs(const RowTable& patches, int64_t channels, float* to, int64_t point_stride, int64_t row_stride);

/// Reads from[point * point_stride + patch * kTileColumns + column] for `count` patches that lie side by side, and
/// writes their four lines of pixels, as to[(line * 4 * count + pixel) * kTileColumns + column].
void transform_outputs(const float* from, int64_t point_stride, int64_t count, int64_t columns, float* to);

}  // namespace ingot::cpu::simd
