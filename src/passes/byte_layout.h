#pragma once

#include <optional>
#include <vector>

#include "ir/rewrite.h"
#include "passes/pipeline.h"
#include "passes/quantized_weights.h"

namespace ingot::passes {

/// Decides, for calibrated quantization, which products multiply bytes, which tensors exist as bytes, and their coding.
///
/// Bytes are made as early as possible, so that they leave the epilogue of the kernel before, and are then carried
/// through whatever only moves or chooses elements: views, concatenation, max pooling and nearest upsampling.
class ByteLayout {
 public:
  ByteLayout(const Graph& graph, const PassOptions& options);

  bool multiplies_bytes(const Node& node) const { return !entries_[node.id].demands.empty(); }
  /// For such a product, the ranges of its input's channels.
  std::span<const ChannelRange> input_ranges(const Node& product) const { return entries_[product.id].ranges; }

  /// Null unless the node's result exists as bytes.
  const Coding* coding_of(const Node& node) const;
  /// Whether those come from applying the node to its operands' bytes, and not from rounding its result.
  bool carries_bytes(const Node& node) const;
  /// Whether the result is never stored as floats. A residual sum then reads the bytes too.
  bool is_only_bytes(const Node& node) const { return entries_[node.id].flow.is_only_bytes; }

 private:
  /// What the readers of a result want of it.
  struct Flow {
    std::vector<std::optional<ChannelDemand>> channels;  ///< Empty if none wants bytes.
    bool is_only_bytes = false;
    bool is_convolved = false;
    bool needs_zero = false;  ///< The level 0 must stand for 0, as under a convolution's padding.
  };

  struct Entry {
    std::vector<ChannelRange> ranges;    ///< For a product of bytes.
    std::vector<ChannelDemand> demands;  ///< The same.
    Flow flow;
    Coding coding;
  };

  void trace_flows();
  Flow flow_to_readers(Value value, bool through_all) const;
  bool drop_slower_products();
  std::vector<DType> choose_dtypes() const;
  Coding carried_coding(const Node& node) const;

  const Graph& graph_;
  const PassOptions& options_;
  Uses uses_;
  std::vector<Entry> entries_;
};

}  // namespace ingot::passes
