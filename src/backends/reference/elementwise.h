#pragma once

// The functions of ir/scalar.h as loops over consecutive elements, chosen at run time.

#include <cstdint>

#include "ir/ops.h"

namespace ingot {

/// Computes `count` elements of `result` from those of `operands`.
using ElementLoop = void (*)(void* result, const void* const* operands, int64_t count);

/// `dtype` is that of the last operand, and not a narrow float.
ElementLoop map_loop(Fn fn, DType dtype);
ElementLoop cast_loop(DType from, DType to);

/// What Cast gives. With its own dtype, `x` itself.
Tensor converted(const Tensor& x, DType to);

}  // namespace ingot
