#pragma once

#include "ir/graph.h"

namespace ingot::cpu {

/// Whether oneDNN takes this Conv or MatMul once its weights are constant: in f32, or in bf16 or 8 bits where this
/// processor has dot-product instructions for them. Without VNNI, oneDNN's 8-bit products would saturate.
bool onednn_multiplies(const Node& node);
/// Whether it does so whatever the weights hold. Without VNNI it takes only those of 7 bits.
bool onednn_has_instructions(const Node& node);

}  // namespace ingot::cpu
