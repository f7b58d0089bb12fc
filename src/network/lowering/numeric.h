#pragma once

// Activations, norms, products and generators. Results have the dtype of x; narrow floats are computed in f32.

#include <cstdint>
#include <span>
#include <string_view>

#include "ir/builder.h"

namespace ingot::lowering {

/// x if it is positive, else slope * x.
Expr leaky_relu(Expr x, Expr slope);
/// gain * (x if it is positive, else alpha * (exp(x) - 1)).
Expr elu(Expr x, double alpha, double gain = 1);
Expr softsign(Expr x);
/// clamp(alpha * x + beta, 0, 1)
Expr hard_sigmoid(Expr x, double alpha, double beta);
Expr thresholded_relu(Expr x, double threshold);
/// Accurate near zero.
Expr expm1(Expr x);
Expr log1p(Expr x);

Expr softmax(Expr x, int axis);
Expr log_softmax(Expr x, int axis);
/// The logarithm. Where x is the sum inside a spelled-out log-softmax, it keeps the terms that 1 would swallow.
Expr logarithm(Expr x);
/// The reduced axes stay, with extent 1.
Expr log_sum_exp(Expr x, const Ints& axes);
Expr cumulative(Combine combine, Expr x, int axis, bool exclusive, bool reversed);

/// normalize(x) * gain + bias. Both broadcast as they are, and either may be null.
Expr normalize(Expr x, const Normalize& how, Value gain, Value bias);
/// x: [N, C, spatial...]. `gain` and `bias` have one element for each channel or for each group, or are null.
Expr group_normalize(Expr x, const Dim& groups, double epsilon, Value gain, Value bias);
/// x / (bias + alpha * mean square over `size` neighbouring channels) ^ beta. The channels are `axis`.
Expr local_response_normalize(Expr x, int axis, int64_t size, double alpha, double beta, double bias);

/// NumPy's einsum, with ellipses, diagonals and an implicit result.
Expr einsum(Builder& b, std::string_view equation, std::span<const Value> operands);

/// `scale` and `zero_point` have one element, or one for each index of `axis`, or with `block` one for each run of
/// that many along it. `zero_point` gives the quantized dtype, and is never null.
Expr quantize(Expr x, Expr scale, Expr zero_point, int axis, int64_t block = 0);
/// In f32. `zero_point` may be null.
Expr dequantize(Expr x, Expr scale, Value zero_point, int axis, int64_t block = 0);
/// Brings such a scale or zero point to `shape`.
Expr spread_over(Expr parameter, const Shape& shape, int axis, int64_t block = 0);

/// f32 in [0, 1), and f32 of mean 0 and variance 1. They are drawn anew whenever they run: with a `seed` in the
/// same sequence in every context, and otherwise independently of all other draws.
Expr random_uniform(Builder& b, const Shape& shape, std::optional<uint64_t> seed = {});
Expr random_normal(Builder& b, const Shape& shape, std::optional<uint64_t> seed = {});

}  // namespace ingot::lowering
