#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "ir/rewrite.h"

namespace ingot::cuda {

/// A squeeze-and-excite block: a sum over an image's pixels, two products with matrices, and a broadcast back over the
/// image. Between those, the vector of each image passes only through nodes that keep its elements in place.
struct Excitation {
  const Node* pool;
  const Node* first = nullptr;
  const Node* second = nullptr;
  const Node* broadcast = nullptr;
  /// In order, from the pool to the Map that reads the broadcast. Only that last one is read from outside.
  std::vector<const Node*> nodes;

  static std::optional<Excitation> match(const Node& core, const Uses& uses);
};

}  // namespace ingot::cuda
