// Convolution and matrix products. Both add up rows of weights, each scaled by one input element, which vectorizes.

#include <algorithm>

#include "backends/reference/operators.h"

namespace ingot::reference {
namespace {

/// sums[width] += factors[depth] x matrix[depth, width]
using RowProduct = void (*)(void* sums, const void* factors, const void* matrix, int64_t depth, int64_t width);

template <class T>
void add_row_product(void* sums, const void* factors, const void* matrix, int64_t depth, int64_t width) {
  T* __restrict to = static_cast<T*>(sums);
  for (int64_t k = 0; k < depth; ++k) {
    const T factor = static_cast<const T*>(factors)[k];
    const T* __restrict row = static_cast<const T*>(matrix) + k * width;
    for (int64_t n = 0; n < width; ++n) to[n] = scalar::add(to[n], scalar::mul(factor, row[n]));
  }
}

RowProduct row_product(DType dtype) {
  return dispatch_computed(dtype, []<class T>() -> RowProduct { return add_row_product<T>; });
}

Tensor zeros(DType dtype, const Ints& shape) {
  Tensor result = Tensor::allocate(dtype, shape);
  std::fill_n(result.bytes.mutable_data(), result.bytes.size(), std::byte{0});
  return result;
}

}  // namespace

WindowTaps::WindowTaps(const Window& window, Extents size, Extents input_dilations, Extents input, Extents output,
                       Extents symbols) {
  if (size.size() > axes_.size())
    unsupported("a window has {} spatial axes; the limit is {}", size.size(), axes_.size());
  for (size_t i = 0; i < size.size(); ++i) {
    axes_[axes_.size() - size.size() + i] = {
        .input = input[i + 1],
        .output = output[i + 1],
        .size = size[i],
        .stride = window.strides[i],
        .dilation = window.dilations[i],
        .input_dilation = input_dilations.empty() ? 1 : input_dilations[i],
        .pad = window.pad_before[i].evaluate(symbols),
    };
  }
}

int64_t WindowTaps::Axis::source(int64_t at, int64_t k) const {
  const int64_t spread = at * stride + k * dilation - pad;
  return spread >= 0 && spread % input_dilation == 0 && spread / input_dilation < input ? spread / input_dilation : -1;
}

void WindowTaps::find(int64_t pixel, std::vector<Tap>& taps) const {
  const auto& [depth, height, width] = axes_;
  const int64_t row = pixel / width.output, plane = row / height.output, image = plane / depth.output;
  taps.clear();
  for (int64_t i = 0; i < depth.size; ++i) {
    const int64_t z = depth.source(plane % depth.output, i);
    for (int64_t j = 0; j < height.size && z >= 0; ++j) {
      const int64_t y = height.source(row % height.output, j);
      for (int64_t k = 0; k < width.size && y >= 0; ++k) {
        const int64_t x = width.source(pixel % width.output, k);
        if (x < 0) continue;
        taps.push_back(
            {((image * depth.input + z) * height.input + y) * width.input + x, (i * height.size + j) * width.size + k});
      }
    }
  }
}

Tensor conv(const Conv& op, const Tensor& x, const Tensor& w, const Ints& shape, Extents symbols) {
  const DType dtype = accumulator_of(x.dtype);
  const Extents size = Extents(w.shape).subspan(1, w.shape.size() - 2);
  const int64_t depth = w.shape.back(), width = w.shape[0] / op.groups, window_size = count_of(size);
  const Tensor input = converted(x, dtype);
  const Tensor weights =
      transposed({dtype, {op.groups, width, window_size, depth}, converted(w, dtype).bytes}, Ints{2, 0, 3, 1});
  const WindowTaps window(op.window, size, op.input_dilations, x.shape, shape, symbols);
  const RowProduct add = row_product(dtype);
  const int64_t bytes = size_of(dtype);

  Tensor result = zeros(dtype, shape);
  for_ranges(count_of(Extents(shape).first(shape.size() - 1)), w.count(), [&](int64_t begin, int64_t end) {
    std::vector<WindowTaps::Tap> taps;
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      window.find(pixel, taps);
      for (const auto& tap : taps) {
        std::byte* sums = element(result, pixel * shape.back());
        const std::byte* factors = element(input, tap.pixel * x.shape.back());
        const std::byte* matrix = element(weights, tap.weight * op.groups * depth * width);
        for (int64_t group = 0; group < op.groups; ++group) {
          add(sums + group * width * bytes, factors + group * depth * bytes, matrix + group * depth * width * bytes,
              depth, width);
        }
      }
    }
  });
  return result;
}

Tensor matmul(const Tensor& a, const Tensor& b, const Ints& shape) {
  const DType dtype = accumulator_of(a.dtype);
  const Tensor left = converted(a, dtype), right = converted(b, dtype);
  const int64_t height = shape[shape.size() - 2], depth = a.shape.back(), width = shape.back();
  const RowProduct add = row_product(dtype);

  Tensor result = zeros(dtype, shape);
  for_ranges(count_of(Extents(shape).first(shape.size() - 1)), depth * width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t batch = b.shape.size() == 2 ? 0 : row / height;
      add(element(result, row * width), element(left, row * depth), element(right, batch * depth * width), depth,
          width);
    }
  });
  return result;
}

}  // namespace ingot::reference
