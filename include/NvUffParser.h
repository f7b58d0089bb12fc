#pragma once

// Ingot reads no UFF models: convert them to ONNX. This is for programs that only mention the parser.

#include "NvInfer.h"

namespace nvuffparser {

class IUffParser;

/// Null, since there is no such parser.
inline IUffParser* createUffParser() noexcept { return nullptr; }
inline void shutdownProtobufLibrary() noexcept {}

}  // namespace nvuffparser
