#pragma once

#include <NvInfer.h>

#include <optional>
#include <string>

#include "device.h"
#include "options.h"
#include "profile.h"

namespace trtexec {

/// Runs and times the engine, and makes every report on that run.
void run_inference(nvinfer1::ICudaEngine& engine, Device& device, const Options& options,
                   const std::optional<Baseline>& baseline);

}  // namespace trtexec
