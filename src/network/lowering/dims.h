#pragma once

// From tensors to the numbers that shapes and attributes need.

#include <optional>
#include <vector>

#include "ir/builder.h"

namespace ingot::lowering {

/// The elements of x, if they depend on constants alone.
std::optional<Tensor> constant_value(Value x);

/// The elements of a small integer tensor as expressions. Only what really depends on data is read from the device,
/// each tensor once, and its elements may then be anything.
std::vector<Dim> read_dims(Expr x);
Dim read_dim(Expr x);
/// For elements that become extents: a negative one is an error, at the latest when it is read.
Shape read_extents(Expr x);
/// For a count that is known to lie in [0, limit].
Dim read_count(Expr x, const Dim& limit);

/// A cast that keeps shape arithmetic symbolic where it took a detour through floats, as in int(floor(height * 0.5)).
Expr cast_keeping_dims(Expr x, DType to);

/// Reshape as users write it: one extent may be -1, and with `zero_copies` a 0 stands for x's extent at that position.
Expr reshape_with_placeholders(Expr x, Shape shape, bool zero_copies);

}  // namespace ingot::lowering
