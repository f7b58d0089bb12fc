#pragma once

#include <NvInfer.h>

#include <memory>
#include <string>

#include "options.h"

namespace trtexec {

/// Parses an ONNX model, and edits its outputs, formats and precisions as the options say.
std::unique_ptr<nvinfer1::INetworkDefinition> load_network(nvinfer1::IBuilder& builder, const std::string& path,
                                                           const NetworkOptions& options);

}  // namespace trtexec
