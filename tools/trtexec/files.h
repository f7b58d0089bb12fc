#pragma once

#include <NvInfer.h>

#include <memory>
#include <string>
#include <string_view>

#include "options.h"

namespace trtexec {

/// A file's content, or a serialized engine.
using Bytes = std::unique_ptr<nvinfer1::IHostMemory>;

inline std::string_view view(const Bytes& bytes) { return {static_cast<const char*>(bytes->data()), bytes->size()}; }

Bytes read_file(const std::string& path);
/// The file is either written whole or left as it was.
void write_file(const std::string& path, std::string_view bytes);

/// Fails if a file that the options name for writing cannot be written, or is one that another option names.
/// It comes before the build, so that no work is lost to a typing error.
void check_output_paths(const Options& options);

}  // namespace trtexec
