#pragma once

// The arithmetic of calibrated quantization: the steps of a tensor's channels, and the weights that go with them.
//
// Every channel of an 8-bit tensor has a step of its own, which the weights that read it absorb. So a channel of
// outliers costs the others nothing, and the kernels see one integer product and a factor for each column all the same.

#include <span>
#include <vector>

#include "ir/graph.h"
#include "passes/calibrated_layers.h"

namespace ingot::passes {

/// How a tensor is held in bytes: channel c of it is origins[c] + steps[c] * level.
struct Coding {
  DType dtype = DType::i8;
  std::vector<float> steps, origins;
};

/// What the products that read one channel ask of its step. Noise is relative to the variance of their results.
struct ChannelDemand {
  ChannelRange range;
  double coarseness = 0;  ///< The noise from rounding the channel is this times the square of its step.
  double fineness = 0;  ///< The noise from rounding its weights, which shrink with the step, is this over that square.

  void merge(const ChannelDemand& other);
};

/// For each input channel of a product that `has_weights`.
std::vector<ChannelDemand> demands_of(const Node& product, std::span<const ChannelRange> ranges);

/// The steps that cover each channel and give the least noise. Only u8 gets origins, and only for negative values.
Coding choose_coding(std::span<const ChannelDemand> demands, DType dtype);

/// product(x, weights) is about product(levels of x, levels) * factors + offsets, with one of each for a column.
struct QuantizedWeights {
  Tensor levels;
  std::vector<float> factors;
  /// They hold the input's origins, and undo the mean error that the rounded weights would cause.
  std::vector<float> offsets;
  double noise_ratio = 1;  ///< An estimate of all the noise in the result, over that from rounding the input alone.
};

/// `largest_level` bounds integer weights.
QuantizedWeights quantize_weights(const Node& product, std::span<const ChannelRange> ranges, const Coding& input,
                                  int largest_level);

}  // namespace ingot::passes
