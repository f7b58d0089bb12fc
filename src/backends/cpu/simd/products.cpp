#include "backends/cpu/simd/simd.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/products.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::simd::HWY_NAMESPACE {
namespace {

/// How many vectors of a row are summed at once: as many as leave registers for the operands.
constexpr int64_t kMaxVectors = kLanes == 16 ? 4 : 2;

// Every loop over registers must be unrolled, or they would live in memory.
#define INGOT_EACH(index, count) _Pragma("GCC unroll 8") for (int index = 0; index < (count); ++index)

/// Memory to fetch into the L2 cache, `step` bytes further with each step of a product.
struct Prefetch {
  const char* at;
  int64_t step;
};

template <int kRows, int kVectors>
void multiply_registers(const Product& p, int64_t row, int64_t column, Prefetch prefetch) {
  constexpr int kPerPanel = kPanel / kLanes;
  const int64_t panel_stride = p.panel_stride, left_step = p.left_step, right_step = p.right_step;
  const float* right = p.right + column / kPanel * p.panel_stride + column % kPanel;
  float* out = p.sums + row * kTileColumns + column;

  V sums[kRows][kVectors];
  INGOT_EACH(r, kRows) INGOT_EACH(v, kVectors) sums[r][v] = all(0);
  for (int64_t tap = 0; tap < p.left.taps; ++tap) {
    const float* left[kRows];
    INGOT_EACH(r, kRows) left[r] = p.left.starts[tap * p.left.pitch + row + r];
    const float* end = right + p.depth * right_step;
    // Most taps of a widely dilated window read nothing but zeros.
    bool is_outside = true;
    INGOT_EACH(r, kRows) is_outside = is_outside && left[r] == p.left.padding;
    if (is_outside) {
      right = end;
      prefetch.at += p.depth * prefetch.step;
    }
    for (int64_t k = p.left_offset; right != end; k += left_step, right += right_step, prefetch.at += prefetch.step) {
      __builtin_prefetch(prefetch.at, 0, 2);
      V weights[kVectors];
      INGOT_EACH(v, kVectors) weights[v] = load(right + v / kPerPanel * panel_stride + v % kPerPanel * kLanes);
      INGOT_EACH(r, kRows) {
        const V factor = all(left[r][k]);
        INGOT_EACH(v, kVectors) sums[r][v] = hn::MulAdd(factor, weights[v], sums[r][v]);
      }
    }
  }
  if (p.accumulate) {
    INGOT_EACH(r, kRows)
    INGOT_EACH(v, kVectors) sums[r][v] = add(sums[r][v], load(out + r * kTileColumns + v * kLanes));
  }
  INGOT_EACH(r, kRows) INGOT_EACH(v, kVectors) store(sums[r][v], out + r * kTileColumns + v * kLanes);
}

using RegisterTile = void (*)(const Product&, int64_t row, int64_t column, Prefetch);

template <int kVectors>
RegisterTile register_tile(int64_t rows) {
  static constexpr RegisterTile kByRows[kRowGroup] = {multiply_registers<1, kVectors>, multiply_registers<2, kVectors>,
                                                      multiply_registers<3, kVectors>, multiply_registers<4, kVectors>,
                                                      multiply_registers<5, kVectors>, multiply_registers<6, kVectors>};
  return kByRows[rows - 1];
}

RegisterTile register_tile(int64_t rows, int64_t columns) {
  if (columns <= kLanes) return register_tile<1>(rows);
  if constexpr (kLanes == kPanel) {
    if (columns <= 2 * kLanes) return register_tile<2>(rows);
    if (columns <= 3 * kLanes) return register_tile<3>(rows);
  }
  return register_tile<kMaxVectors>(rows);
}

/// With so few rows, the usual tile has too few sums to hide the latency of adding. Returns the columns that it did.
int64_t multiply_wide(const Product& p, int64_t row) {
  if constexpr (kLanes < kPanel) {
    const int64_t rows = p.left.rows - row, width = (rows == 1 ? 8 : 4) * kLanes;
    const Prefetch none{reinterpret_cast<const char*>(p.right), 0};
    int64_t column = 0;
    for (; rows <= 2 && column + width <= p.columns; column += width) {
      (rows == 1 ? multiply_registers<1, 8> : multiply_registers<2, 4>)(p, row, column, none);
    }
    return column;
  }
  return 0;
}

/// kVectors vectors of columns, for kRows rows. `step` takes a sum, an element, its tap and its column.
template <int kRows, int kVectors, class Step>
HWY_INLINE HWY_FLATTEN void fold_taps(const RowTable& left, int64_t row, int64_t offset, int64_t column, int64_t lanes,
                                      float identity, float* out, Step step) {
  V sums[kRows][kVectors];
  INGOT_EACH(r, kRows) INGOT_EACH(v, kVectors) sums[r][v] = all(identity);
  for (int64_t tap = 0; tap < left.taps; ++tap) {
    const float* const* starts = left.starts + tap * left.pitch + row;
    INGOT_EACH(r, kRows) INGOT_EACH(v, kVectors) {
      const int64_t at = column + v * kLanes;
      sums[r][v] = step(sums[r][v], load(starts[r] + offset + at, lanes), tap, at, lanes);
    }
  }
  INGOT_EACH(r, kRows) INGOT_EACH(v, kVectors) store(sums[r][v], out + (row + r) * kTileColumns + column + v * kLanes);
}

/// Two vectors at a time, which share the loads of the rows' addresses.
template <int kRows, class Step>
HWY_INLINE HWY_FLATTEN void fold_rows(const RowTable& left, int64_t row, int64_t offset, float identity, float* sums,
                                      int64_t columns, Step step) {
  int64_t column = 0;
  for (; column + 2 * kLanes <= columns; column += 2 * kLanes) {
    fold_taps<kRows, 2>(left, row, offset, column, kLanes, identity, sums, step);
  }
  for_vectors(columns - column, [=](int64_t i, int64_t n) HWY_ATTR {
    fold_taps<kRows, 1>(left, row, offset, column + i, n, identity, sums, step);
  });
}

template <class Step>
HWY_INLINE HWY_FLATTEN void fold_all_taps(const RowTable& left, int64_t offset, float identity, float* sums,
                                          int64_t columns, Step step) {
  int64_t row = 0;
  for (; row + kRowGroup <= left.rows; row += kRowGroup) {
    fold_rows<kRowGroup>(left, row, offset, identity, sums, columns, step);
  }
  for (; row < left.rows; ++row) fold_rows<1>(left, row, offset, identity, sums, columns, step);
}

#undef INGOT_EACH

}  // namespace

void multiply(const Product& p) {
  constexpr int64_t kWidth = kMaxVectors * kLanes, kPanelBytes = kPanel * sizeof(float);
  const int64_t panels = (p.columns + kPanel - 1) / kPanel, steps = p.left.taps * p.depth;
  const int64_t calls = (p.left.rows + kRowGroup - 1) / kRowGroup * ((p.columns + kWidth - 1) / kWidth);
  // Each call fetches a part of one upcoming panel, so that the memory traffic is even.
  const int64_t parts = calls / panels, step = parts > 0 && p.upcoming ? (kPanelBytes + parts - 1) / parts : 0;
  const float* upcoming = p.upcoming ? p.upcoming : p.right;

  int64_t panel = 0, part = 0;
  for (int64_t row = 0; row < p.left.rows; row += kRowGroup) {
    for (int64_t column = multiply_wide(p, row); column < p.columns; column += kWidth) {
      const char* start = reinterpret_cast<const char*>(upcoming + panel * p.panel_stride);
      const Prefetch prefetch = part < parts ? Prefetch{start + part * steps * step, step} : Prefetch{start, 0};
      register_tile(HWY_MIN(kRowGroup, p.left.rows - row), p.columns - column)(p, row, column, prefetch);
      if (++panel == panels) panel = 0, ++part;
    }
  }
}

void combine_taps(Combine combine, const RowTable& left, int64_t offset, const float* weights, int64_t weights_stride,
                  float* sums, int64_t columns) {
  if (weights) {
    fold_all_taps(left, offset, 0, sums, columns, [=](V sum, V x, int64_t tap, int64_t at, int64_t lanes) HWY_ATTR {
      return hn::MulAdd(x, load(weights + tap * weights_stride + at, lanes), sum);
    });
    return;
  }
  with_combiner(combine, [&]<V (*kCombine)(V, V)>(float identity) HWY_ATTR {
    fold_all_taps(left, offset, identity, sums, columns,
                  [](V sum, V x, int64_t /*tap*/, int64_t /*at*/, int64_t /*lanes*/)
                      HWY_ATTR { return kCombine(sum, x); });
  });
}

}  // namespace ingot::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu::simd {

HWY_EXPORT(multiply);
HWY_EXPORT(combine_taps);

void multiply(const Product& product) { HWY_DYNAMIC_DISPATCH(multiply)(product); }

void combine_taps(Combine combine, const RowTable& left, int64_t offset, const float* weights, int64_t weights_stride,
                  float* sums, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(combine_taps)(combine, left, offset, weights, weights_stride, sums, columns);
}

}  // namespace ingot::cpu::simd
#endif
