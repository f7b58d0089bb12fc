#pragma once

// An engine's bytes on their way to and from a client. Engines can be larger than half of the host's memory.

#include <functional>

#include "NvInferRuntimeBase.h"
#include "engine/engine_file.h"

namespace ingot::api {

/// The file in one block. What only `file` held is freed as it is copied.
nvinfer1::IHostMemory* serialized(EngineFile file);

/// Writes the file from where its pieces lie.
void save(const EngineFile& file, const char* path);

/// `read(destination, size)` gives up to `size` bytes and returns their number, which is zero at the end.
/// It is never asked for more than the engine has: some readers fail then, and some streams go on with other data.
Blob read_engine(const std::function<int64_t(void*, int64_t)>& read);

}  // namespace ingot::api
