#include "backends/reference/block_walk.h"

#include <cstring>
#include <functional>

#include "ir/dispatch.h"
#include "support/rounding.h"

namespace ingot {

BlockWalk::BlockWalk(std::span<const int64_t> shape, std::span<const std::vector<int64_t>> strides, Order order) {
  // Rows a power of two apart fall into the same cache sets, so a transposed block reads few of them.
  constexpr int64_t kTransposedColumns = 16;

  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1 && (order == Order::fastest || i + 1 < shape.size())) continue;
    Axis& axis = axes_.emplace_back(shape[i]);
    for (const std::vector<int64_t>& tensor : strides) axis.strides.push_back(shape[i] == 1 ? 1 : tensor[i]);
  }
  if (order == Order::fastest)
    std::ranges::sort(axes_, std::greater(), [](const Axis& axis) { return axis.strides[0]; });
  merge_nested_axes(order == Order::fastest || axes_.empty() ? axes_.size() : axes_.size() - 1);
  const bool transposes = order == Order::fastest && turn_for_transposed_tensor();
  while (axes_.size() < 2) axes_.insert(axes_.begin(), {1, std::vector<int64_t>(strides.size(), 1)});

  rows_ = 1;
  for (const Axis& axis : std::span(axes_).first(axes_.size() - 1)) rows_ *= axis.extent;
  tile_columns_ = std::clamp<int64_t>(axes_.back().extent, 1, transposes ? kTransposedColumns : kTileElements);
  tile_rows_ = kTileElements / tile_columns_;
  tiles_across_ = divide_up(axes_.back().extent, tile_columns_);
}

/// Among the first `count`.
void BlockWalk::merge_nested_axes(size_t count) {
  for (size_t i = count; i-- > 1;) {
    Axis &outer = axes_[i - 1], &inner = axes_[i];
    const auto nested = [&](int64_t outside, int64_t inside) { return outside == inside * inner.extent; };
    if (!std::ranges::equal(outer.strides, inner.strides, nested)) continue;
    inner.extent *= outer.extent;
    axes_.erase(axes_.begin() + static_cast<int64_t>(i) - 1);
  }
}

/// If a tensor is consecutive along another axis than the columns, makes that the axis along which blocks are tall.
bool BlockWalk::turn_for_transposed_tensor() {
  for (auto axis = axes_.begin(); axes_.end() - axis > 1; ++axis) {
    for (size_t tensor = 0; tensor < axis->strides.size(); ++tensor) {
      if (axis->strides[tensor] != 1 || axes_.back().strides[tensor] <= 1) continue;
      std::rotate(axis, axis + 1, axes_.end() - 1);
      return true;
    }
  }
  return false;
}

Box BlockWalk::tile(int64_t index) const {
  const int64_t row = index / tiles_across_ * tile_rows_, column = index % tiles_across_ * tile_columns_;
  return {row, std::min(tile_rows_, rows_ - row), column, std::min(tile_columns_, axes_.back().extent - column)};
}

void BlockWalk::locate(int64_t row, int64_t column, int64_t* offsets) const {
  const size_t tensors = axes_.back().strides.size();
  for (size_t tensor = 0; tensor < tensors; ++tensor) offsets[tensor] = column * axes_.back().strides[tensor];
  for (auto axis = axes_.rbegin() + 1; row > 0; ++axis) {
    const int64_t position = row % axis->extent;
    row /= axis->extent;
    for (size_t tensor = 0; tensor < tensors; ++tensor) offsets[tensor] += position * axis->strides[tensor];
  }
}

void copy_block(void* to, Steps to_steps, const void* from, Steps from_steps, int64_t rows, int64_t columns,
                int64_t element_size) {
  if (columns < 8 && rows > columns) {
    std::swap(rows, columns);
    std::swap(to_steps.row, to_steps.column);
    std::swap(from_steps.row, from_steps.column);
  }
  dispatch_size(element_size, [=]<class T> {
    for (int64_t row = 0; row < rows; ++row) {
      T* target = static_cast<T*>(to) + row * to_steps.row;
      const T* source = static_cast<const T*>(from) + row * from_steps.row;
      if (to_steps.column == 1 && from_steps.column == 1) {
        std::memmove(target, source, columns * sizeof(T));
      } else if (to_steps.column == 1 && from_steps.column == 0) {
        std::fill_n(target, columns, *source);
      } else {
        for (int64_t i = 0; i < columns; ++i) target[i * to_steps.column] = source[i * from_steps.column];
      }
    }
  });
}

}  // namespace ingot
