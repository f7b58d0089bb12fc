#pragma once

// Made-up tensors, and how far two tensors are apart.

#include <gtest/gtest.h>

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// The values of symbols, by name.
using SymbolValues = std::map<std::string, int64_t>;

/// Uniform in [low, high), rounded down for integers and booleans.
Tensor random_tensor(DType dtype, std::vector<int64_t> shape, uint32_t seed, double low, double high);
/// Floats in [-1, 1), bytes over their whole range, and other integers 0 or 1, which are valid indices.
Tensor random_tensor(DType dtype, std::vector<int64_t> shape, uint32_t seed = 0);
/// A symbol that is not named takes its typical value. A shape tensor holds what its `contents` say.
std::vector<Tensor> random_inputs(const Graph& graph, const SymbolValues& symbols = {}, uint32_t seed = 0);

/// |actual - expected| / |expected| in the L2 norm. Infinite unless both have their NaNs and infinities alike.
double relative_error(const Tensor& actual, const Tensor& expected);

/// Types must be equal, and so must integers and booleans; floats may differ by `tolerance` in relative_error,
/// beside the rounding of their own dtype.
::testing::AssertionResult are_close(std::span<const Tensor> actual, std::span<const Tensor> expected,
                                     double tolerance);

}  // namespace ingot
