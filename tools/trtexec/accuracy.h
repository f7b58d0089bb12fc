#pragma once

#include "options.h"
#include "ports.h"

namespace trtexec {

/// Logs the loss of each output that has a file in `references`. False if one is over the threshold.
bool compare_with_references(const NamedTensors& outputs, const NamedList<std::string>& references,
                             const AccuracyOptions& options);

/// Does --checkAccuracy, and fails if the engine does not pass. `inputs` are in the engine's order.
void compare_with_fp32(const nvinfer1::ICudaEngine& engine, int profile, const NamedTensors& inputs,
                       const AccuracyOptions& options);

}  // namespace trtexec
