#pragma once

// The flags that log or write what an engine holds, and what a run gave.

#include <NvInfer.h>

#include "options.h"
#include "tensor.h"

namespace trtexec {

void dump_optimization_profiles(const nvinfer1::ICudaEngine& engine);
/// Shapes are those of `context`, if there is one.
void dump_layers(const nvinfer1::ICudaEngine& engine, const nvinfer1::IExecutionContext* context,
                 const ReportOptions& options);
/// The same without loading the engine, so for any target. False if it has no plan that this release can read.
bool dump_stored_layers(const nvinfer1::IHostMemory& engine, const char* target, const ReportOptions& options);
void dump_tensors(const NamedTensors& inputs, const NamedTensors& outputs, const ReportOptions& options);

}  // namespace trtexec
