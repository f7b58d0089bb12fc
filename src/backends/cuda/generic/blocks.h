#pragma once

// Patterns of several cores that run as one kernel. Each is matched twice: in the graph, to form the group, and again
// in the group.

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

/// A 1 x 1 convolution of f16 or bf16 images of a fixed size, whose only use is, after Map and Cast nodes, a depthwise
/// one: the first two layers of an inverted residual block.
struct Expansion {
  const Node* expand;
  const Node* depthwise = nullptr;
  std::vector<const Node*> nodes;  ///< In order, from the one to the other.

  static std::optional<Expansion> match(const Node& core, const Uses& uses);
  /// Whether the other operands of the nodes in between are broadcast over the pixels. Only the graph shows that.
  bool is_same_for_all_pixels() const;
};

/// A normalization of very few rows whose only use is, after Map and Cast nodes, a product with a constant matrix: the
/// nodes from the one to the other, or none.
std::vector<const Node*> normalized_product(const Node& core, const Uses& uses);

}  // namespace ingot::cuda
