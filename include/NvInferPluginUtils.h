#pragma once

#include "NvInferRuntimeCommon.h"

namespace nvinfer1 {

/// Clients put their plugins here, and some open it with a using-directive.
namespace plugin {}

}  // namespace nvinfer1
