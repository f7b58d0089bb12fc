#pragma once

#include <NvInfer.h>

#include <optional>
#include <string>

#include "device.h"
#include "options.h"
#include "profile.h"

namespace trtexec {

/// Checks the accuracy if asked to; then, unless inference is skipped, times the engine and makes every report.
void run_inference(nvinfer1::ICudaEngine& engine, Device& device, const Options& options,
                   const std::optional<Baseline>& baseline);

}  // namespace trtexec
