#pragma once

#include <string>
#include <vector>

#include "passes/pipeline.h"

namespace ingot::passes {

/// Multiplies in `options.quantized` wherever the input of a product with weights has a Notes::magnitude and that is
/// faster. byte_layout.h and quantized_weights.h have the scheme. The result holds only elementwise work and products.
Graph insert_quantization(const Graph& graph, const PassOptions& options);

/// A tensor that insert_quantization would round, with the products that read it.
struct RoundedInput {
  std::vector<std::string> layers;
  double time_saved = 0;  ///< A rough estimate, in no particular unit.
};

struct SwitchedNoise {
  /// Has one more input, ahead of the others: an f32 for each of `inputs`. With zeros it computes what the original
  /// does. A one adds the noise that quantizing those layers would, which shows their harm without building again.
  Graph graph;
  std::vector<RoundedInput> inputs;
};
SwitchedNoise with_switched_noise(const Graph& graph, const PassOptions& options);

/// The layers, without the channels of those whose input in the imported `graph` is not the one that was measured.
CalibratedLayers layers_that_fit(const Graph& graph, CalibratedLayers layers);

/// Moves Quantize up through views, max pooling and concatenation, so that those work on bytes, and cancels it against
/// a Dequantize of the same scale.
Graph hoist_quantization(const Graph& graph);

/// Multiplies dequantized operands in 8 bits where the target can, and spells every Quantize and Dequantize as
/// elementwise work, which joins epilogues.
Graph lower_quantization(const Graph& graph, const PassOptions& options);

/// Multiplies the scales around 8-bit tensors into each other, which leaves an epilogue one multiply-add for the sums
/// and one for a residual.
Graph fold_requantization(const Graph& graph, const PassOptions& options);
bool has_byte_products(const Graph& graph);

}  // namespace ingot::passes
