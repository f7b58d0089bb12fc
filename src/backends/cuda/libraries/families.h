#pragma once

// Tactics that call NVIDIA's libraries. A library is opened only for a problem that is large enough for it to win,
// and its absence is no error.

#include <span>
#include <string>

#include "backends/cuda/family.h"

namespace ingot::cuda {

std::span<const Family* const> library_families();

/// MatMul, and Conv with a 1 x 1 kernel.
const Family& cublas_family();
/// Conv: grouped, dilated and transposed, in one to three dimensions.
const Family& cudnn_family();

/// The version and path. They throw if the library is not found.
std::string describe_cublas();
std::string describe_cudnn();

}  // namespace ingot::cuda
