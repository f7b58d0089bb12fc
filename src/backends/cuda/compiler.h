#pragma once

#include <string>

#include "backends/cuda/launch.h"
#include "backends/cuda/target.h"
#include "support/blob.h"

namespace ingot::cuda {

/// The key of a launch's machine code in a CodeStore. It covers the kernel headers too.
std::string code_key(const Launch& launch);

/// The cubin of a launch, from a cache or from NVRTC. Thread-safe.
Blob compile(const Launch& launch, const Target& target);

/// NVRTC's version and path. Throws if it is not found.
std::string describe_nvrtc();

}  // namespace ingot::cuda
