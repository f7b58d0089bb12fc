#pragma once

// The right side of a product, packed for simd::multiply, and how a product is cut into tasks.

#include <cstdint>

#include "backends/cpu/kernel.h"

namespace ingot::cpu {

/// Cuts `batches` products of [rows, columns] into tiles of at most kTileColumns columns, as evenly over the threads as
/// it can. Consecutive tiles share whichever operand is larger.
class Tiles {
 public:
  static constexpr int64_t kMaxRows = 24 * simd::kRowGroup;

  struct Tile {
    int64_t batch;
    Box box;
  };

  Tiles() = default;
  Tiles(int64_t batches, int64_t rows, int64_t columns, int64_t depth, int threads);

  int64_t count() const { return batches_ * down_ * across_; }
  /// Calls `body(tile, next)` for each, on all threads if that pays. After the last tile comes that tile again.
  void run(ThreadPool& pool, const auto& body) const {
    const auto run_one = [&](int64_t index) { body(at(index), at(std::min(index + 1, count() - 1))); };
    if (is_parallel_) return pool.run(count(), run_one);
    for (int64_t index = 0; index < count(); ++index) run_one(index);
  }

 private:
  Tile at(int64_t index) const;

  int64_t batches_ = 0, rows_ = 0, columns_ = 0, down_ = 0, across_ = 0;
  bool is_parallel_ = false;
};

/// The layout of [batches, depth, columns] as [batches, panels, depth, kPanel], with zeros past the last column.
/// It is the same on every processor, so weights are packed when the engine is built.
struct Panels {
  int64_t batches = 0, depth = 0, columns = 0;

  int64_t panel_stride() const { return depth * simd::kPanel; }
  int64_t per_batch() const { return divide_up(columns, simd::kPanel); }
  int64_t count() const { return batches * per_batch(); }
  int64_t elements() const { return count() * panel_stride(); }
  const float* at(const float* packed, int64_t batch, int64_t column) const {
    return packed + (batch * per_batch() + column / simd::kPanel) * panel_stride();
  }
  /// For multiply_tile, with the sums in tile_sums().
  simd::Product product(const float* packed, const Tiles::Tile& tile, const Tiles::Tile& next,
                        const simd::RowTable& left) const;

  /// Fills the panels from `begin` to `end`. `source` walks the unpacked [batches..., depth, columns].
  void pack(float* packed, const float* from, const BlockWalk& source, int64_t begin, int64_t end) const;
  Blob pack(const float* from, const BlockWalk& source) const;
  /// For a right side that is not constant. The memory is the calling thread's, until it packs again.
  const float* pack(const float* from, const BlockWalk& source, ThreadPool& pool) const;
};

/// sums = left x right for one tile, in slices of the depth that keep both sides in the cache.
/// `product` is the whole of it, and its `upcoming` is the right side of the tile that follows.
void multiply_tile(const simd::Product& product);

/// The calling thread's [Tiles::kMaxRows, kTileColumns] sums.
float* tile_sums();

}  // namespace ingot::cpu
