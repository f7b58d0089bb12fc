// Operators that look at many elements to give one.

#include <algorithm>
#include <numeric>

#include "backends/reference/operators.h"

namespace ingot::reference {
namespace {

/// Long float sums are kept in double, so that the oracle's own rounding does not show in a comparison.
template <class T>
using Running = std::conditional_t<scalar::Real<T>, double, T>;

/// The order of Sort: NaN is the largest value.
template <class T>
bool precedes(T a, T b) {
  return a < b || (scalar::is_nan(b) && !scalar::is_nan(a));
}

struct Box {
  std::array<float, 2> low, high;
  float area() const { return std::max(high[0] - low[0], 0.0F) * std::max(high[1] - low[1], 0.0F); }
};

float intersection_over_union(const Box& a, const Box& b) {
  const Box overlap{{std::max(a.low[0], b.low[0]), std::max(a.low[1], b.low[1])},
                    {std::min(a.high[0], b.high[0]), std::min(a.high[1], b.high[1])}};
  const float shared = overlap.area();
  return shared > 0 ? shared / (a.area() + b.area() - shared) : 0;
}

}  // namespace

Tensor reduce(const Reduce& op, const Tensor& x, const Ints& shape) {
  Ints perm(shape.size());
  std::ranges::iota(perm, 0);
  std::ranges::stable_partition(perm, [&](int64_t axis) { return !std::ranges::contains(op.axes, axis); });
  const Tensor rows = widened(std::ranges::is_sorted(perm) ? x : transposed(x, perm));
  Tensor result = Tensor::allocate(rows.dtype, shape);
  const int64_t width = x.count() / std::max<int64_t>(result.count(), 1);

  dispatch_computed(rows.dtype, [&]<class T> {
    for_ranges(result.count(), width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        auto total = identity<Running<T>>(op.combine);
        for (const T value : rows.values<T>().subspan(row * width, width))
          total = combined<Running<T>>(op.combine, total, value);
        result.mutable_values<T>()[row] = static_cast<T>(total);
      }
    });
  });
  return converted(result, x.dtype);
}

Tensor scan(const Scan& op, const Tensor& x) {
  const Tensor wide = widened(x);
  Tensor result = Tensor::allocate(wide.dtype, x.shape);
  const int64_t outer = count_of(Extents(x.shape).first(op.axis)), extent = x.shape[op.axis];
  const int64_t inner = count_of(Extents(x.shape).subspan(op.axis + 1));

  dispatch_computed(wide.dtype, [&]<class T> {
    for (int64_t line = 0; line < outer * inner; ++line) {
      auto total = identity<Running<T>>(op.combine);
      for (int64_t i = 0, at = line / inner * extent * inner + line % inner; i < extent; ++i, at += inner) {
        total = combined<Running<T>>(op.combine, total, wide.values<T>()[at]);
        result.mutable_values<T>()[at] = static_cast<T>(total);
      }
    }
  });
  return converted(result, x.dtype);
}

Tensors sort(const Sort& op, const Tensor& x, const Ints& shape) {
  const int64_t width = x.shape.back(), kept = shape.back();
  require(kept <= width, "cannot take the first {} of {} sorted elements", kept, width);
  // These three dtypes hold every other one exactly.
  const Tensor keys = converted(x, is_float(x.dtype) ? DType::f64 : x.dtype == DType::u64 ? DType::u64 : DType::i64);
  Tensor values = Tensor::allocate(keys.dtype, shape), positions = Tensor::allocate(DType::i64, shape);

  const auto sort_rows = [&]<class T>(std::span<const T> all) {
    for_ranges(kept == 0 ? 0 : values.count() / kept, width, [&](int64_t begin, int64_t end) {
      Ints order(width);
      for (int64_t row = begin; row < end; ++row) {
        const std::span<const T> key = all.subspan(row * width, width);
        std::ranges::iota(order, 0);
        std::ranges::partial_sort(order, order.begin() + kept, [&](int64_t a, int64_t b) {
          if (precedes(key[a], key[b])) return !op.descending;
          return precedes(key[b], key[a]) ? op.descending : a < b;
        });
        for (int64_t i = 0; i < kept; ++i) {
          values.mutable_values<T>()[row * kept + i] = key[order[i]];
          positions.mutable_values<int64_t>()[row * kept + i] = order[i];
        }
      }
    });
  };
  if (keys.dtype == DType::f64) sort_rows(keys.values<double>());
  if (keys.dtype == DType::u64) sort_rows(keys.values<uint64_t>());
  if (keys.dtype == DType::i64) sort_rows(keys.values<int64_t>());
  return {converted(values, x.dtype), positions};
}

Tensor suppress(const Tensor& boxes, const Tensor& candidates, const Tensor& threshold) {
  Tensor result = Tensor::allocate(DType::boolean, candidates.shape);
  const int64_t count = candidates.shape[1];
  const float limit = threshold.values<float>()[0];
  for (int64_t batch = 0; batch < candidates.shape[0]; ++batch) {
    std::vector<Box> kept;
    for (int64_t i = batch * count; i < (batch + 1) * count; ++i) {
      const Box& box = boxes.values<Box>()[i];
      const auto hides_it = [&](const Box& better) { return intersection_over_union(better, box) > limit; };
      const bool keep = candidates.values<bool>()[i] && std::ranges::none_of(kept, hides_it);
      if (keep) kept.push_back(box);
      result.mutable_values<bool>()[i] = keep;
    }
  }
  return result;
}

Tensor pool(const Pool& op, const Tensor& x, const Ints& shape, Extents symbols) {
  const Combine combine = op.pooling == Pooling::max ? Combine::max : Combine::sum;
  const Tensor wide = op.pooling == Pooling::average ? converted(x, DType::f64) : widened(x);
  Tensor result = Tensor::allocate(wide.dtype, shape);
  const WindowTaps window(op.window, op.size, {}, x.shape, shape, symbols);
  const int64_t channels = shape.back(), pixels = count_of(Extents(shape).first(shape.size() - 1));

  dispatch_computed(wide.dtype, [&]<class T> {
    for_ranges(pixels, channels * count_of(op.size), [&](int64_t begin, int64_t end) {
      std::vector<WindowTaps::Tap> taps;
      for (int64_t pixel = begin; pixel < end; ++pixel) {
        window.find(pixel, taps);
        for (int64_t c = 0; c < channels; ++c) {
          auto total = identity<Running<T>>(combine);
          for (const auto& tap : taps)
            total = combined<Running<T>>(combine, total, wide.values<T>()[tap.pixel * channels + c]);
          if (op.pooling == Pooling::average && !taps.empty()) total = scalar::div<Running<T>>(total, taps.size());
          result.mutable_values<T>()[pixel * channels + c] = static_cast<T>(total);
        }
      }
    });
  });
  return converted(result, x.dtype);
}

}  // namespace ingot::reference
