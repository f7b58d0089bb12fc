#pragma once

// Moves elements between layouts in host memory. Strides count elements, and addresses are those of first elements.

#include <cstdint>
#include <span>
#include <vector>

#include "backends/reference/block_walk.h"
#include "ir/tensor.h"

namespace ingot {

using Extents = std::span<const int64_t>;

int64_t count_of(Extents shape);
std::vector<int64_t> row_major_strides(Extents shape);

/// A copy of one shape, cut into tiles that any threads may run. The source's strides may be zero or negative.
class StridedCopy {
 public:
  StridedCopy(Extents shape, int64_t element_size, Extents to_strides, Extents from_strides);

  /// Each is a few thousand elements, where the shape allows.
  int64_t tiles() const { return walk_.tiles(); }
  void run(void* to, const void* from, int64_t first_tile, int64_t end_tile) const;
  /// Runs all tiles, on all cores if there are many.
  void run(void* to, const void* from) const;

 private:
  BlockWalk walk_;
  int64_t element_size_;
};

/// A dense copy of the elements that lie at `first` with these strides.
Tensor gather_strided(DType dtype, Extents shape, const void* first, Extents strides);
/// The reverse: spreads `dense` out at `first`.
void scatter_strided(const Tensor& dense, void* first, Extents strides);
/// Axis i of the result is axis perm[i] of `x`.
Tensor transposed(const Tensor& x, Extents perm);

}  // namespace ingot
