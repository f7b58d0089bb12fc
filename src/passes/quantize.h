#pragma once

#include "passes/pipeline.h"

namespace ingot::passes {

/// Puts Quantize and Dequantize around the operands of products with weights, wherever the input has a
/// Notes::magnitude. Activations are symmetric with one scale; weights have one scale for each output channel.
/// `dtype` is i8 or f8e4m3.
Graph insert_quantization(const Graph& graph, DType dtype, const Log& log);

/// Moves Quantize up through views, max pooling and concatenation, so that those work on bytes, and cancels it against
/// a Dequantize of the same scale.
Graph hoist_quantization(const Graph& graph);

/// Multiplies dequantized operands in 8 bits where the target can, and spells every Quantize and Dequantize as
/// elementwise work, which joins epilogues.
Graph lower_quantization(const Graph& graph, const PassOptions& options);

}  // namespace ingot::passes
