#pragma once

#include <NvInferRuntime.h>

/// Returns 0 on success.
int launch_add_scalar(const float* input, float* output, int64_t count, float scalar, cudaStream_t stream);
