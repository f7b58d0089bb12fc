#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace ingot {

/// A rectangle of a matrix.
struct Box {
  int64_t row, rows, column, columns;
};

/// The strides, in elements, of a matrix in memory.
struct Steps {
  int64_t row, column;
};

/// Sees several tensors of one shape, each with strides of its own, as one matrix: the last axis gives the columns,
/// and all others the rows. Axes that are nested in every tensor are merged.
class BlockWalk {
 public:
  enum class Order {
    kept,     ///< Columns are the shape's last axis, and rows are in row-major order.
    fastest,  ///< Follows the first tensor's memory. If another is transposed, blocks are narrow and tall.
  };

  BlockWalk() = default;
  BlockWalk(std::span<const int64_t> shape, std::span<const std::vector<int64_t>> strides, Order order);

  /// Boxes of about kTileElements that cover the matrix, as units of work.
  int64_t tiles() const { return (rows_ + tile_rows_ - 1) / tile_rows_ * tiles_across_; }
  Box tile(int64_t index) const;
  static constexpr int64_t kTileElements = 4096;

  /// They hold inside a block.
  Steps steps(size_t tensor) const { return {axes_[axes_.size() - 2].strides[tensor], axes_.back().strides[tensor]}; }

  /// Cuts `box` into blocks of at most `limit` elements. For each, sets `offsets` to where it starts in every tensor
  /// and calls `visit(block)`.
  void for_each_block(const Box& box, int64_t limit, int64_t* offsets, auto&& visit) const {
    const int64_t run = axes_[axes_.size() - 2].extent, width = std::min(box.columns, limit);
    for (int64_t row = box.row, rows = 0; row < box.row + box.rows; row += rows) {
      rows = std::min({limit / width, box.row + box.rows - row, run - row % run});
      for (int64_t column = box.column; column < box.column + box.columns; column += width) {
        locate(row, column, offsets);
        visit(Box{row, rows, column, std::min(width, box.column + box.columns - column)});
      }
    }
  }

  void locate(int64_t row, int64_t column, int64_t* offsets) const;

 private:
  struct Axis {
    int64_t extent;
    std::vector<int64_t> strides;
  };

  void merge_nested_axes(size_t count);
  bool turn_for_transposed_tensor();

  std::vector<Axis> axes_;  ///< At least two.
  int64_t rows_ = 0, tile_rows_ = 1, tile_columns_ = 1, tiles_across_ = 0;
};

/// Copies `rows` x `columns` elements of 1, 2, 4 or 8 bytes.
void copy_block(void* to, Steps to_steps, const void* from, Steps from_steps, int64_t rows, int64_t columns,
                int64_t element_size);

}  // namespace ingot
