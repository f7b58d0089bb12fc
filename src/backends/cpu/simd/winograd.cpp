#include "backends/cpu/simd/winograd.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr float kNear2 = kNearPoint * kNearPoint, kFar2 = kFarPoint * kFarPoint;

/// Along one axis: six inputs to six points.
template <class In, class Out>
HWY_INLINE HWY_FLATTEN void to_points(In in, Out out) {
  const V d0 = in(0), d1 = in(1), d2 = in(2), d3 = in(3), d4 = in(4), d5 = in(5);
  const auto pair = [&](int first, float point, float other_squared) HWY_ATTR {
    const V even = hn::NegMulAdd(all(other_squared), d2, d4), odd = hn::NegMulAdd(all(other_squared), d1, d3);
    out(first, hn::MulAdd(all(point), odd, even));
    out(first + 1, hn::NegMulAdd(all(point), odd, even));
  };
  out(0, hn::MulAdd(all(kNear2 * kFar2), d0, hn::NegMulAdd(all(kNear2 + kFar2), d2, d4)));
  pair(1, kNearPoint, kFar2);
  pair(3, kFarPoint, kNear2);
  out(5, hn::MulAdd(all(kNear2 * kFar2), d1, hn::NegMulAdd(all(kNear2 + kFar2), d3, d5)));
}

/// Along one axis: six points to four outputs.
template <class In, class Out>
HWY_INLINE HWY_FLATTEN void from_points(In in, Out out) {
  const V near_even = add(in(1), in(2)), near_odd = sub(in(1), in(2)), far_even = add(in(3), in(4)),
          far_odd = sub(in(3), in(4));
  out(0, add(in(0), add(near_even, far_even)));
  out(1, hn::MulAdd(all(kNearPoint), near_odd, mul(all(kFarPoint), far_odd)));
  out(2, hn::MulAdd(all(kNear2), near_even, mul(all(kFar2), far_even)));
  out(3, hn::MulAdd(all(kNear2 * kNearPoint), near_odd, hn::MulAdd(all(kFar2 * kFarPoint), far_odd, in(5))));
}

}  // namespace

void transform_inputs(const RowTable& patches, int64_t channels, float* to, int64_t point_stride, int64_t row_stride) {
  for (int64_t row = 0; row < patches.rows; ++row, to += row_stride) {
    const float* pixels[kPatchInputs][kPatchInputs];
    for (int64_t tap = 0; tap < kPatchPoints; ++tap)
      pixels[tap / kPatchInputs][tap % kPatchInputs] = patches.starts[tap * patches.pitch + row];
    for_vectors(channels, [&](int64_t c, int64_t n) HWY_ATTR {
      V half[kPatchInputs][kPatchInputs];
      for (int y = 0; y < kPatchInputs; ++y) {
        to_points([&](int x) HWY_ATTR { return load(pixels[y][x] + c, n); },
                  [&](int x, V value) HWY_ATTR { half[y][x] = value; });
      }
      for (int x = 0; x < kPatchInputs; ++x) {
        to_points([&](int y) HWY_ATTR { return half[y][x]; },
                  [&](int y, V value) HWY_ATTR { store(value, to + (y * kPatchInputs + x) * point_stride + c, n); });
      }
    });
  }
}

void transform_outputs(const float* from, int64_t point_stride, int64_t count, int64_t columns, float* to) {
  for (int64_t patch = 0; patch < count; ++patch, from += kTileColumns, to += kPatchOutputs * kTileColumns) {
    for (int64_t c = 0; c < columns; c += kLanes) {
      V half[kPatchInputs][kPatchOutputs];
      for (int y = 0; y < kPatchInputs; ++y) {
        from_points([&](int x) HWY_ATTR { return load(from + (y * kPatchInputs + x) * point_stride + c); },
                    [&](int x, V value) HWY_ATTR { half[y][x] = value; });
      }
      for (int x = 0; x < kPatchOutputs; ++x) {
        from_points([&](int y) HWY_ATTR { return half[y][x]; },
                    [&](int y, V value)
                        HWY_ATTR { store(value, to + (y * kPatchOutputs * count + x) * kTileColumns + c); });
      }
    }
  }
}

}  // namespace ingot::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu::simd {

HWY_EXPORT(transform_inputs);
HWY_EXPORT(transform_outputs);

void transform_inputs(const RowTable& patches, int64_t channels, float* to, int64_t point_stride, int64_t row_stride) {
  HWY_DYNAMIC_DISPATCH(transform_inputs)(patches, channels, to, point_stride, row_stride);
}

void transform_outputs(const float* from, int64_t point_stride, int64_t count, int64_t columns, float* to) {
  HWY_DYNAMIC_DISPATCH(transform_outputs)(from, point_stride, count, columns, to);
}

}  // namespace ingot::cpu::simd
#endif
