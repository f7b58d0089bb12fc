#pragma once

#include <cuda.h>

#include "backends/cuda/library.h"

/// Defines a function of the driver, under the name that cuda.h gives it, unless another file does.
#define MOCK_IDLE(name)                                            \
  [[gnu::weak]] CUresult idle_##name() asm(INGOT_STRINGIFY(name)); \
  CUresult idle_##name() { return CUDA_SUCCESS; }
