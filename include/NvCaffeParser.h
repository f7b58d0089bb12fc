#pragma once

// Ingot reads no Caffe models: convert them to ONNX. This is for programs that only mention the parser.

#include "NvInfer.h"

namespace nvcaffeparser1 {

class ICaffeParser;

/// Null, since there is no such parser.
inline ICaffeParser* createCaffeParser() noexcept { return nullptr; }
inline void shutdownProtobufLibrary() noexcept {}

}  // namespace nvcaffeparser1
