#pragma once

#include <span>

#include "ir/builder.h"

namespace ingot {

inline bool is_composite(const Op& op) {
  return op.is<Softmax, Normalize, Moments, Standardize, Attention, Quantize, Dequantize>();
}

/// The meaning of a composite operator, in simpler ones. Attention's contains a Softmax.
Value decompose(Builder& b, const Op& op, std::span<const Value> inputs);

}  // namespace ingot
