#pragma once

// Which products gain from calibrated quantization, and what is known of their inputs.

#include <vector>

#include "ir/rewrite.h"
#include "passes/pipeline.h"

namespace ingot::passes {

struct ByteProduct {
  const Node* node;
  std::vector<ChannelRange> ranges;  ///< Of its input. From a tensor's one range they have no mean or deviation.
};

/// The products with weights that are not pinned or kept wide, whose inputs have a range, and that bytes make faster.
std::vector<ByteProduct> find_byte_products(const Graph& graph, const Uses& uses, const PassOptions& options);

/// Whether bytes are faster even if a kernel has to run for nothing but rounding the product's input.
bool pays_for_rounding_pass(const Node& product, const PassOptions& options);

/// For each node, Notes::magnitude, or what follows for one that only chooses among its operands' values.
/// It is zero where there is none.
std::vector<double> find_magnitudes(const Graph& graph);

}  // namespace ingot::passes
