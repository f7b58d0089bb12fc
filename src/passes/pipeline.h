#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "passes/calibrated_layers.h"
#include "support/log.h"

namespace ingot {

struct PassOptions {
  /// f16 or bf16: what f32 tensors may be stored and multiplied in, where that is safe.
  std::optional<DType> narrow_float;
  /// Whether the target multiplies and stores f16 and bf16 as they are. If not, they are widened inside the graph.
  bool native_f16 = true, native_bf16 = true;
  /// i8 or f8e4m3: what to quantize the products to whose inputs have a Notes::magnitude.
  std::optional<DType> quantized;
  CalibratedLayers layers;
  bool rounds_like_gpu = false;  ///< Whether a GPU's speeds decide which products gain from that, or a CPU's.
  int largest_weight = 127;      ///< The largest level of integer weights.
  /// The 8-bit dtypes of activations that the target multiplies as they are, by weights in i8 or in the same f8.
  /// Other quantized products are computed in floats, from the dequantized values.
  std::vector<DType> byte_products;
  Log log;
};

/// The narrow float that the model itself multiplies in, if any.
std::optional<DType> exported_precision(const Graph& graph);

/// All that `optimize` does before it narrows floats. With `pin_wide`, products that the model has in f32 stay so.
Graph restructure(const Graph& graph, const PassOptions& options, bool pin_wide);

/// All device-independent rewrites. In the result, arithmetic on floats is in f32 or f64: narrow floats are only
/// moved, cast, or given to MatMul, Conv and Attention, and Notes::storage says what else may be stored narrow.
/// Every node whose inputs are all constant is folded, except broadcasts, which would only grow.
Graph optimize(const Graph& graph, const PassOptions& options);

}  // namespace ingot
