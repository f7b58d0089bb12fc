#include "backends/cuda/generic/families.h"

#include <algorithm>
#include <array>

namespace ingot::cuda {

std::span<const Family* const> generic_families() {
  static const std::array kFamilies{&pointwise_family(), &reduce_family(),    &rows_family(), &depthwise_family(),
                                    &gemv_family(),      &direct_family(),    &sort_family(), &scatter_family(),
                                    &filter_family(),    &recurrence_family()};
  return kFamilies;
}

std::span<const BlockFamily* const> block_families() {
  static const std::array kFamilies{&gate_family(), &expand_family(), &normalized_gemv_family()};
  return kFamilies;
}

bool runs_composite(const Node& node) {
  const auto* normalize = node.op.as<Normalize>();
  if (!normalize) return node.op.is<Softmax>();
  // Over other axes, a Reduce reads memory in order and spreads over more blocks.
  const Shape& shape = node.results[0].shape;
  for (int64_t axis = normalize->axes.empty() ? 0 : normalize->axes.front(); axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1 && !std::ranges::contains(normalize->axes, axis)) return false;
  }
  return true;
}

}  // namespace ingot::cuda
