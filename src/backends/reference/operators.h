#pragma once

// The primitives on dense tensors, as ops.h defines them. `shape` is that of the result.

#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <vector>

#include "backends/reference/elementwise.h"
#include "backends/reference/strided_copy.h"
#include "ir/dispatch.h"
#include "plan/device.h"
#include "support/error.h"

namespace ingot::reference {

using Tensors = std::vector<Tensor>;

/// Where a window's taps fall, with the padding known. Spatial axes are made up to three with leading ones.
class WindowTaps {
 public:
  struct Tap {
    int64_t pixel;   ///< Of the input, counted over the batch too.
    int64_t weight;  ///< Its place in the window.
  };

  /// `input` and `output` are [N, spatial..., C]. Empty `input_dilations` mean none.
  WindowTaps(const Window& window, Extents size, Extents input_dilations, Extents input, Extents output,
             Extents symbols);
  /// Fills `taps` with those of an output pixel that meet a real element.
  void find(int64_t pixel, std::vector<Tap>& taps) const;

 private:
  struct Axis {
    int64_t input = 1, output = 1, size = 1, stride = 1, dilation = 1, input_dilation = 1, pad = 0;
    /// The input position under tap `k` of output position `at`, or -1.
    int64_t source(int64_t at, int64_t k) const;
  };
  std::array<Axis, 3> axes_;
};

Tensor map(Fn fn, std::span<const Tensor> operands, DType result);

Tensor iota(DType dtype, const Ints& shape, int64_t axis);
Tensor broadcast(const Tensor& x, const Ints& shape);
Tensor slice(const Tensor& x, const Ints& start, const Ints& step, const Ints& shape);
Tensor concat(std::span<const Tensor> parts, int64_t axis, const Ints& shape);
Tensor pad(const Tensor& x, const Tensor& fill, const Ints& before, const Ints& shape);
Tensor gather(const Gather& op, std::span<const Tensor> inputs, const Ints& shape, Fault& fault);
Tensor scatter(const Scatter& op, std::span<const Tensor> inputs, Fault& fault);
Tensors compact(const Tensor& mask);

Tensor reduce(const Reduce& op, const Tensor& x, const Ints& shape);
Tensor scan(const Scan& op, const Tensor& x);
Tensors sort(const Sort& op, const Tensor& x, const Ints& shape);
Tensor suppress(const Tensor& boxes, const Tensor& candidates, const Tensor& threshold);
Tensor pool(const Pool& op, const Tensor& x, const Ints& shape, Extents symbols);

Tensor conv(const Conv& op, const Tensor& x, const Tensor& w, const Ints& shape, Extents symbols);
Tensor matmul(const Tensor& a, const Tensor& b, const Ints& shape);

// ---- What their definitions share

/// Covers [0, count) with calls of `body`, on all cores if that is worth starting threads for.
/// `cost` is roughly the number of elements that one item touches.
void for_ranges(int64_t count, int64_t cost, const std::function<void(int64_t begin, int64_t end)>& body);

inline DType computed_dtype(DType dtype) { return is_narrow_float(dtype) ? DType::f32 : dtype; }
inline Tensor widened(const Tensor& x) { return converted(x, computed_dtype(x.dtype)); }

decltype(auto) dispatch_computed(DType dtype, auto&& f) {
  return dispatch(dtype, [&]<class T> { return f.template operator()<Computed<T>>(); });
}

inline const std::byte* element(const Tensor& x, int64_t index) { return x.bytes.data() + index * size_of(x.dtype); }
inline std::byte* element(Tensor& x, int64_t index) { return x.bytes.mutable_data() + index * size_of(x.dtype); }

template <class T>
T identity(Combine combine) {
  using Limits = std::numeric_limits<T>;
  if (combine == Combine::max) return Limits::has_infinity ? scalar::neg(Limits::infinity()) : Limits::lowest();
  if (combine == Combine::min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return combine == Combine::product;
}

template <class T>
T combined(Combine combine, T so_far, T next) {
  switch (combine) {
    case Combine::sum: return scalar::add(so_far, next);
    case Combine::product: return scalar::mul(so_far, next);
    case Combine::max: return scalar::max(so_far, next);
    case Combine::min: return scalar::min(so_far, next);
    case Combine::replace: break;
  }
  return next;
}

}  // namespace ingot::reference
