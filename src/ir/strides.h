#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// Where a tensor's elements lie in memory: element i is at offset + sum(i[axis] * strides[axis]), counted in elements.
/// The stride of an axis of extent 1 means nothing.
struct Strided {
  Shape shape;
  std::vector<Dim> strides;
  Dim offset;

  static Strided dense(const Shape& shape) { return {shape, dense_strides(shape), 0}; }
  bool is_dense() const;
  bool operator==(const Strided&) const = default;
};

inline bool is_view(const Op& op) { return op.is<Reshape, Transpose, Broadcast, Slice>(); }

/// The same memory seen through a view operator. Fails only for a reshape that merges axes that are not nested.
std::optional<Strided> apply_view(const Strided& layout, const Op& view);

/// The transposition that undoes `perm`.
Ints inverse_permutation(const Ints& perm);

}  // namespace ingot
