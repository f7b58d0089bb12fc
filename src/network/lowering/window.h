#pragma once

// Convolution and pooling on [N, C, spatial...] values. Float results have the dtype of x, and integer ones are i32.

#include <vector>

#include "ir/builder.h"

namespace ingot::lowering {

enum class Padding {
  round_down,       ///< As given; a window that does not fit is dropped.
  round_up,         ///< As given; a window that does not fit hangs over the end.
  round_up_inside,  ///< Likewise, unless it would start in the padding.
  same_upper,       ///< Whatever gives ceil(extent / stride) windows, with the odd element at the end.
  same_lower,
};

/// How a window moves. Each list has one entry for each spatial axis, or is empty for the default.
struct Sliding {
  Ints strides, dilations;
  std::vector<Dim> before, after;
  Padding padding = Padding::round_down;
};

/// Fills in the defaults and turns the padding mode into amounts.
Window resolve_window(const Sliding& sliding, const Shape& spatial, const Ints& size);

/// weights: [O, C / groups, kernel...]. bias: [O], or null.
Expr convolution(Expr x, Expr weights, Value bias, const Sliding& sliding, int64_t groups);

/// weights: [C, O / groups, kernel...]. The padding is cut off the result, and may be negative. With "same" padding
/// the result is `strides` times as large as x. `output_padding`, which may be empty, extends the result at its end.
Expr deconvolution(Expr x, Expr weights, Value bias, const Sliding& sliding, int64_t groups,
                   const Ints& output_padding = {});

/// With `count_padding` an average counts the padding too, but never what hangs over its end.
Expr pool(Expr x, Pooling pooling, const Ints& size, const Sliding& sliding, bool count_padding = false);

}  // namespace ingot::lowering
