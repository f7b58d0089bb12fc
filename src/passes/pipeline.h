#pragma once

#include <optional>
#include <span>

#include "ir/graph.h"
#include "support/log.h"

namespace ingot {

struct PassOptions {
  /// f16 or bf16: what f32 tensors may be stored and multiplied in, where that is safe.
  std::optional<DType> narrow_float;
  /// Whether the target multiplies and stores f16 and bf16 as they are. If not, they are widened inside the graph.
  bool native_f16 = true, native_bf16 = true;
  Log log;
};

/// All device-independent rewrites. In the result, arithmetic on floats is in f32 or f64: narrow floats are only
/// moved, cast, or given to MatMul, Conv and Attention, and Notes::storage says what else may be stored narrow.
/// Every node whose inputs are all constant is folded, except broadcasts, which would only grow.
Graph optimize(const Graph& graph, const PassOptions& options);

}  // namespace ingot
