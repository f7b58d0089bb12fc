#pragma once

#include "device.h"
#include "files.h"
#include "options.h"

namespace trtexec {

/// Builds the model of --onnx, or tunes the engine of --loadEngine again. Returns the serialized engine.
Bytes build_engine(const Options& options, Device& device);

}  // namespace trtexec
