#include "backends/cpu/simd/simd.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::simd::HWY_NAMESPACE {
namespace {

/// Combines `term(at, lanes)` over [0, count), in four chains that hide each other's latency.
template <V (*kCombine)(V, V), class Term>
HWY_INLINE HWY_FLATTEN float fold(int64_t count, float identity, Term term) {
  V a = all(identity), b = a, c = a, d = a;
  int64_t at = 0;
  for (; at + 4 * kLanes <= count; at += 4 * kLanes) {
    a = kCombine(a, term(at, kLanes));
    b = kCombine(b, term(at + kLanes, kLanes));
    c = kCombine(c, term(at + 2 * kLanes, kLanes));
    d = kCombine(d, term(at + 3 * kLanes, kLanes));
  }
  for (; at < count; at += kLanes) {
    const int64_t lanes = HWY_MIN(kLanes, count - at);
    a = kCombine(a, hn::IfThenElse(hn::FirstN(kFloats, lanes), term(at, lanes), all(identity)));
  }
  a = kCombine(kCombine(a, b), kCombine(c, d));
  for (int64_t half = kLanes / 2; half > 0; half /= 2) a = kCombine(a, hn::SlideDownLanes(kFloats, a, half));
  return hn::GetLane(a);
}

}  // namespace

float reduce_row(Combine combine, const float* x, int64_t count) {
  return with_combiner(combine, [=]<V (*kCombine)(V, V)>(float identity) HWY_ATTR {
    return fold<kCombine>(count, identity, [=](int64_t i, int64_t n) HWY_ATTR { return load(x + i, n); });
  });
}

void reduce_columns(Combine combine, float* result, const float* x, int64_t stride, int64_t rows, int64_t columns) {
  with_combiner(combine, [=]<V (*kCombine)(V, V)>(float identity) HWY_ATTR {
    for_vectors(columns, [=](int64_t i, int64_t n) HWY_ATTR { store(all(identity), result + i, n); });
    for (int64_t row = 0; row < rows; ++row) {
      for_vectors(columns, [=](int64_t i, int64_t n) HWY_ATTR {
        store(kCombine(load(result + i, n), load(x + row * stride + i, n)), result + i, n);
      });
    }
  });
}

void softmax_row(float* result, const float* x, int64_t count) {
  const V peak = all(reduce_row(Combine::max, x, count));
  const V scale = all(1 / fold<add>(count, 0, [=](int64_t i, int64_t n) HWY_ATTR {
                        const V power = exp(sub(load(x + i, n), peak));
                        store(power, result + i, n);
                        return power;
                      }));
  for_vectors(count, [=](int64_t i, int64_t n) HWY_ATTR { store(mul(load(result + i, n), scale), result + i, n); });
}

void normalize_row(float* result, const float* x, int64_t count, float epsilon, bool centered) {
  const V mean = all(centered ? reduce_row(Combine::sum, x, count) / static_cast<float>(count) : 0);
  const float squares = fold<add>(count, 0, [=](int64_t i, int64_t n) HWY_ATTR {
    const V deviation = sub(load(x + i, n), mean);
    return mul(deviation, deviation);
  });
  const V scale = rsqrt(all(squares / static_cast<float>(count) + epsilon));
  for_vectors(count,
              [=](int64_t i, int64_t n) HWY_ATTR { store(mul(sub(load(x + i, n), mean), scale), result + i, n); });
}

void advance_softmax(ColumnSoftmax& state, float* scores, int64_t keys, float* sums, int64_t depth, int64_t columns) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const V old_peak = load(state.peak + column);
    V peak = old_peak;  // A NaN may get lost here, but not in the total.
    for (int64_t key = 0; key < keys; ++key) peak = hn::Max(load(scores + key * kTileColumns + column), peak);
    const V origin = hn::IfThenZeroElse(hn::Eq(peak, all(-kInfinity)), peak), shrink = exp(sub(old_peak, origin));

    V total = all(0);
    for (int64_t key = 0; key < keys; ++key) {
      float* score = scores + key * kTileColumns + column;
      const V weight = exp(sub(load(score), origin));
      store(weight, score);
      total = add(total, weight);
    }
    store(peak, state.peak + column);
    store(hn::MulAdd(load(state.total + column), shrink, total), state.total + column);
    for (float* sum = sums + column; sum < sums + depth * kTileColumns; sum += kTileColumns)
      store(mul(load(sum), shrink), sum);
  }
}

void finish_softmax(const ColumnSoftmax& state, float* sums, int64_t depth, int64_t columns) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const V total = load(state.total + column), scale = hn::IfThenZeroElse(hn::Eq(total, all(0)), div(all(1), total));
    for (float* sum = sums + column; sum < sums + depth * kTileColumns; sum += kTileColumns)
      store(mul(load(sum), scale), sum);
  }
}

}  // namespace ingot::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu::simd {

HWY_EXPORT(reduce_row);
HWY_EXPORT(reduce_columns);
HWY_EXPORT(softmax_row);
HWY_EXPORT(normalize_row);
HWY_EXPORT(advance_softmax);
HWY_EXPORT(finish_softmax);

float reduce_row(Combine combine, const float* x, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(reduce_row)(combine, x, count);
}

void reduce_columns(Combine combine, float* result, const float* x, int64_t stride, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(reduce_columns)(combine, result, x, stride, rows, columns);
}

void softmax_row(float* result, const float* x, int64_t count) { HWY_DYNAMIC_DISPATCH(softmax_row)(result, x, count); }

void normalize_row(float* result, const float* x, int64_t count, float epsilon, bool centered) {
  HWY_DYNAMIC_DISPATCH(normalize_row)(result, x, count, epsilon, centered);
}

void advance_softmax(ColumnSoftmax& state, float* scores, int64_t keys, float* sums, int64_t depth, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(advance_softmax)(state, scores, keys, sums, depth, columns);
}

void finish_softmax(const ColumnSoftmax& state, float* sums, int64_t depth, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(finish_softmax)(state, sums, depth, columns);
}

}  // namespace ingot::cpu::simd
#endif
