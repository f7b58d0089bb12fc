#pragma once

#include "backends/cuda/family.h"

namespace ingot::cuda {

/// MatMul and Conv with constant weights on Hopper's copy engine and wgmma.
const Family& wgmma_family();

/// Any MatMul or Conv with enough columns and depth to fill a tile: on mma.sync from sm_80, and in plain arithmetic
/// for older GPUs and for strict FP32.
const Family& tiled_family();

}  // namespace ingot::cuda
