#pragma once

#include "device.h"
#include "files.h"
#include "options.h"

namespace trtexec {

/// Builds the model of --onnx, or tunes the engine of --loadEngine again. Returns the serialized engine, or with a
/// `path` writes it straight there and returns null.
Bytes build_engine(const Options& options, Device& device, const std::string& path);

}  // namespace trtexec
