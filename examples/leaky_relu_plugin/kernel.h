#pragma once

#include <NvInferRuntime.h>

#include <cstdint>

/// One run of the plugin. The scales give the real value of an INT8 step.
struct LeakyReluJob {
  nvinfer1::DataType type;
  int64_t count;
  float slope, input_scale, output_scale;
  const void* input;
  void* output;
};

/// Returns 0 on success.
int launch_leaky_relu(const LeakyReluJob& job, cudaStream_t stream);
