#pragma once

#include <span>

#include "backends/cuda/driver.h"
#include "backends/cuda/launch.h"

namespace ingot::cuda {

/// The descriptor for `map` at these symbol values, with its first element at `base`.
CUtensorMap encode(const TensorMap& map, void* base, std::span<const int64_t> symbols);

}  // namespace ingot::cuda
