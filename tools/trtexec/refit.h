#pragma once

#include <NvInfer.h>

#include "options.h"

namespace trtexec {

/// Does what --dumpRefit, --refitFromOnnx and --timeRefit ask for, if anything.
void refit(nvinfer1::ICudaEngine& engine, const Options& options);

}  // namespace trtexec
