#pragma once

// What the matrix kernels take on beyond one product and its epilogue: their part of FusionRules.

#include <span>
#include <vector>

#include "backends/cuda/target.h"
#include "ir/rewrite.h"

namespace ingot::cuda {

/// The length of Moments that every matrix kernel can write. Longer ones need wgmma.
constexpr int64_t kShortestPart = 32;

/// The product `core` and the nodes up to the last Standardize that its epilogue can do, or nothing if there is none.
std::vector<const Node*> standardized_block(const Node& core, const Uses& uses);

/// The Moments of a product's result, or else a second product over its columns where one kernel is faster than two.
const Node* sequel_of(std::span<const Node* const> group, const Uses& uses, const Target& target);

}  // namespace ingot::cuda
