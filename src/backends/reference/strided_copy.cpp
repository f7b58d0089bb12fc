#include "backends/reference/strided_copy.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "backends/reference/operators.h"
#include "ir/dispatch.h"

namespace ingot {
namespace {

constexpr int64_t kTileElements = 4096;
/// Rows a power of two apart fall into the same cache sets, so a transposed block has few of them.
constexpr int64_t kTransposedColumns = 16;

}  // namespace

int64_t count_of(Extents shape) { return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies()); }

std::vector<int64_t> row_major_strides(Extents shape) {
  std::vector<int64_t> strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  return strides;
}

StridedCopy::StridedCopy(Extents shape, int64_t element_size, Extents to_strides, Extents from_strides)
    : element_size_(element_size) {
  if (count_of(shape) == 0) return;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1) axes_.push_back({shape[i], to_strides[i], from_strides[i]});
  }
  std::ranges::sort(axes_, std::greater(), &Axis::to_stride);
  for (auto i = std::ssize(axes_) - 1; i > 0; --i) {
    Axis &outer = axes_[i - 1], &inner = axes_[i];
    if (outer.to_stride == inner.to_stride * inner.extent && outer.from_stride == inner.from_stride * inner.extent) {
      inner.extent *= outer.extent;
      axes_.erase(axes_.begin() + i - 1);
    }
  }
  while (axes_.size() < 2) axes_.insert(axes_.begin(), {1, 1, 1});

  const auto columns = axes_.end() - 1, rows = columns - 1;
  const auto consecutive = std::ranges::find(axes_, 1, &Axis::from_stride);
  const bool transposes = columns->from_stride > 1 && consecutive < columns && consecutive->extent > 1;
  if (transposes) std::rotate(consecutive, consecutive + 1, columns);
  columns->tile = std::min(columns->extent, transposes ? kTransposedColumns : kTileElements);
  rows->tile = kTileElements / columns->tile;

  tiles_ = 1;
  for (const Axis& axis : axes_) tiles_ *= axis.tiles();
}

template <class T>
void StridedCopy::copy_tile(T* to, const T* from, Axis rows, Axis columns) {
  if (columns.extent < 8 && rows.extent > columns.extent) std::swap(rows, columns);
  for (int64_t row = 0; row < rows.extent; ++row, to += rows.to_stride, from += rows.from_stride) {
    if (columns.to_stride == 1 && columns.from_stride == 1) {
      std::memmove(to, from, columns.extent * sizeof(T));
    } else if (columns.to_stride == 1 && columns.from_stride == 0) {
      std::fill_n(to, columns.extent, *from);
    } else {
      for (int64_t i = 0; i < columns.extent; ++i) to[i * columns.to_stride] = from[i * columns.from_stride];
    }
  }
}

void StridedCopy::run(void* to, const void* from, int64_t first_tile, int64_t end_tile) const {
  for (int64_t tile = first_tile; tile < end_tile; ++tile) {
    Axis rows = axes_[axes_.size() - 2], columns = axes_.back();
    int64_t to_offset = 0, from_offset = 0, rest = tile;
    for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) {
      const int64_t start = rest % axis->tiles() * axis->tile;
      rest /= axis->tiles();
      to_offset += start * axis->to_stride;
      from_offset += start * axis->from_stride;
      if (axis == axes_.rbegin()) columns.extent = std::min(axis->tile, axis->extent - start);
      if (axis == axes_.rbegin() + 1) rows.extent = std::min(axis->tile, axis->extent - start);
    }
    dispatch_size(element_size_, [&]<class T> {
      copy_tile(static_cast<T*>(to) + to_offset, static_cast<const T*>(from) + from_offset, rows, columns);
    });
  }
}

void StridedCopy::run(void* to, const void* from) const {
  reference::for_ranges(tiles_, kTileElements, [&](int64_t begin, int64_t end) { run(to, from, begin, end); });
}

Tensor gather_strided(DType dtype, Extents shape, const void* first, Extents strides) {
  Tensor dense = Tensor::allocate(dtype, {shape.begin(), shape.end()});
  StridedCopy(shape, size_of(dtype), row_major_strides(shape), strides).run(dense.bytes.mutable_data(), first);
  return dense;
}

void scatter_strided(const Tensor& dense, void* first, Extents strides) {
  StridedCopy(dense.shape, size_of(dense.dtype), strides, row_major_strides(dense.shape))
      .run(first, dense.bytes.data());
}

Tensor transposed(const Tensor& x, Extents perm) {
  const std::vector<int64_t> dense = row_major_strides(x.shape);
  std::vector<int64_t> shape, strides;
  for (const int64_t axis : perm) {
    shape.push_back(x.shape[axis]);
    strides.push_back(dense[axis]);
  }
  return gather_strided(x.dtype, shape, x.bytes.data(), strides);
}

}  // namespace ingot
