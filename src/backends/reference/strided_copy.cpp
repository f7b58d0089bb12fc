#include "backends/reference/strided_copy.h"

#include <array>
#include <functional>
#include <numeric>

#include "backends/reference/operators.h"

namespace ingot {

int64_t count_of(Extents shape) { return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies()); }

std::vector<int64_t> row_major_strides(Extents shape) {
  std::vector<int64_t> strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  return strides;
}

StridedCopy::StridedCopy(Extents shape, int64_t element_size, Extents to_strides, Extents from_strides)
    : walk_(shape,
            std::array{Ints(to_strides.begin(), to_strides.end()), Ints(from_strides.begin(), from_strides.end())},
            BlockWalk::Order::fastest),
      element_size_(element_size) {}

void StridedCopy::run(void* to, const void* from, int64_t first_tile, int64_t end_tile) const {
  std::array<int64_t, 2> offsets;
  for (int64_t tile = first_tile; tile < end_tile; ++tile) {
    walk_.for_each_block(walk_.tile(tile), BlockWalk::kTileElements, offsets.data(), [&](const Box& block) {
      copy_block(static_cast<std::byte*>(to) + offsets[0] * element_size_, walk_.steps(0),
                 static_cast<const std::byte*>(from) + offsets[1] * element_size_, walk_.steps(1), block.rows,
                 block.columns, element_size_);
    });
  }
}

void StridedCopy::run(void* to, const void* from) const {
  reference::for_ranges(tiles(), BlockWalk::kTileElements,
                        [&](int64_t begin, int64_t end) { run(to, from, begin, end); });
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
