#pragma once

#include <NvInfer.h>

#include <memory>
#include <string>

#include "options.h"

namespace trtexec {

/// Parses an ONNX model, up to the outputs that the options name.
std::unique_ptr<nvinfer1::INetworkDefinition> load_network(nvinfer1::IBuilder& builder, const std::string& path,
                                                           const NetworkOptions& options);
/// Sets its formats, debug tensors and precisions.
void edit_network(nvinfer1::INetworkDefinition& network, const NetworkOptions& options);

}  // namespace trtexec
