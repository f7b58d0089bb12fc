#pragma once

// The kernels that are built around generated pointwise code. All take any prologue, any epilogue and any strides,
// except that Suppress takes no epilogue.

#include <span>

#include "backends/cuda/family.h"
#include "ir/rewrite.h"

namespace ingot::cuda {

/// Between them they solve every problem whose core is a primitive, a Softmax or a Normalize, with no workspace.
std::span<const Family* const> generic_families();

/// Whether a composite is better left whole than decomposed.
bool runs_composite(const Node& node);

/// A family for a pattern of several cores. No other family is asked about such a group.
class BlockFamily : public Family {
 public:
  /// As FusionRules::fused_block. It claims only what it then has candidates for.
  virtual std::vector<const Node*> claim(const Node& core, const Uses& uses, const Target& target) const = 0;
};

std::span<const BlockFamily* const> block_families();

const BlockFamily& gate_family();
const BlockFamily& expand_family();
const BlockFamily& normalized_gemv_family();

const Family& pointwise_family();
const Family& reduce_family();
const Family& rows_family();
const Family& depthwise_family();
const Family& gemv_family();
/// Slow, but runs every Conv and MatMul.
const Family& direct_family();
const Family& sort_family();
const Family& scatter_family();
const Family& filter_family();
const Family& recurrence_family();

}  // namespace ingot::cuda
