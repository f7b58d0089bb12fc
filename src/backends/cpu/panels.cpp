#include "backends/cpu/panels.h"

#include <limits>

namespace ingot::cpu {

using simd::kPanel;
using simd::kRowGroup;
using simd::kTileColumns;

simd::Product Panels::product(const float* packed, const Tiles::Tile& tile, const Tiles::Tile& next,
                              const simd::RowTable& left) const {
  return {.left = left,
          .depth = depth / left.taps,
          .right = at(packed, tile.batch, tile.box.column),
          .panel_stride = panel_stride(),
          .columns = tile.box.columns,
          .sums = tile_sums(),
          .upcoming = at(packed, next.batch, next.box.column)};
}

void Panels::pack(float* packed, const float* from, const BlockWalk& source, int64_t begin, int64_t end) const {
  for (int64_t panel = begin; panel < end; ++panel) {
    const int64_t column = panel % per_batch() * kPanel;
    const Box box{panel / per_batch() * depth, depth, column, std::min(kPanel, columns - column)};
    float* to = packed + panel * panel_stride();
    if (box.columns < kPanel) std::fill_n(to, panel_stride(), 0);
    int64_t offset = 0;
    source.for_each_block(box, BlockWalk::kTileElements, &offset, [&](const Box& block) {
      copy_block(to + (block.row - box.row) * kPanel, {kPanel, 1}, from + offset, source.steps(0), block.rows,
                 block.columns, sizeof(float));
    });
  }
}

Blob Panels::pack(const float* from, const BlockWalk& source) const {
  Blob packed = Blob::allocate(elements() * sizeof(float));
  pack(reinterpret_cast<float*>(packed.mutable_data()), from, source, 0, count());
  return packed;
}

const float* Panels::pack(const float* from, const BlockWalk& source, ThreadPool& pool) const {
  thread_local Scratch scratch;
  auto* packed = scratch.get<float>(elements());
  pool.for_ranges(count(), panel_stride(), [&](int64_t begin, int64_t end) { pack(packed, from, source, begin, end); });
  return packed;
}

void multiply_tile(const simd::Product& product) {
  constexpr int64_t kSliceDepth = 384;  // Two slices of a tile's weights, this one and the next, take 192 KB of L2.
  const int64_t total = product.left.taps * product.depth;
  if (total == 0) return simd::multiply(product);
  const int64_t depth = divide_up(product.depth, divide_up(product.depth, kSliceDepth));
  const int64_t taps = std::max<int64_t>(kSliceDepth / product.depth, 1);

  simd::Product slice = product;
  for (int64_t tap = 0; tap < product.left.taps; tap += taps) {
    slice.left.starts = product.left.starts + tap * product.left.pitch;
    slice.left.taps = std::min(taps, product.left.taps - tap);
    for (int64_t k = 0; k < product.depth; k += depth) {
      slice.left_offset = product.left_offset + k * product.left_step;
      slice.depth = std::min(depth, product.depth - k);
      const float* following = slice.right + slice.left.taps * slice.depth * kPanel;
      slice.upcoming = following == product.right + total * kPanel ? product.upcoming : following;
      simd::multiply(slice);
      slice.right = following;
      slice.accumulate = true;
    }
  }
}

Tiles::Tiles(int64_t batches, int64_t rows, int64_t columns, int64_t depth, int threads)
    : batches_(batches), rows_(rows), columns_(columns), across_(divide_up(columns, kTileColumns)) {
  constexpr int64_t kLeastParallelWork = 1 << 17;  // Multiplications: a few microseconds.
  constexpr int64_t kTileOverhead = 1;             // Bringing in a tile's weights, in the time of row groups.
  is_parallel_ = threads > 1 && batches * rows * columns * depth >= kLeastParallelWork;

  const int64_t groups = divide_up(rows, kRowGroup), fewest = divide_up(rows, kMaxRows),
                sharers = is_parallel_ ? threads : 1;
  int64_t best = std::numeric_limits<int64_t>::max();
  for (int64_t down = fewest; down <= std::min(groups, fewest + sharers); ++down) {
    const int64_t time = divide_up(batches * down * across_, sharers) * (divide_up(groups, down) + kTileOverhead);
    if (time < best) best = time, down_ = down;
  }
}

Tiles::Tile Tiles::at(int64_t index) const {
  const int64_t within = index % (down_ * across_), groups = divide_up(rows_, kRowGroup);
  const bool shares_weights = columns_ > rows_;
  const int64_t down = shares_weights ? within % down_ : within / across_;
  const int64_t column = (shares_weights ? within / down_ : within % across_) * kTileColumns;
  const int64_t row = groups * down / down_ * kRowGroup, end = std::min(groups * (down + 1) / down_ * kRowGroup, rows_);
  return {index / (down_ * across_), {row, end - row, column, std::min(kTileColumns, columns_ - column)}};
}

float* tile_sums() {
  thread_local Scratch scratch;
  return scratch.get<float>(Tiles::kMaxRows * kTileColumns);
}

}  // namespace ingot::cpu
