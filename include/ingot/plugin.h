#pragma once

// For authors of plugins.

#include <cstring>
#include <type_traits>

#include "../NvInferRuntimeCommon.h"

namespace ingot {

/// A plugin of any generation that also derives from this runs on the CPU, and so can be tested with no GPU.
class IHostPlugin {
 public:
  virtual ~IHostPlugin() = default;
  /// Called in place of `enqueue`, with host memory. The dimensions always include the batch. Returns 0 on success.
  virtual int32_t enqueueOnHost(nvinfer1::PluginTensorDesc const* inputDesc,
                                nvinfer1::PluginTensorDesc const* outputDesc, void const* const* inputs,
                                void* const* outputs, void* workspace) = 0;
};

/// Copies `value` to `cursor`, which needs no alignment, and moves past it.
template <typename T>
void writeToBuffer(char*& cursor, T const& value) {
  static_assert(std::is_trivially_copyable<T>::value, "only plain data can be serialized");
  std::memcpy(cursor, &value, sizeof(T));
  cursor += sizeof(T);
}

template <typename T>
T readFromBuffer(char const*& cursor) {
  static_assert(std::is_trivially_copyable<T>::value, "only plain data can be serialized");
  T value;
  std::memcpy(&value, cursor, sizeof(T));
  cursor += sizeof(T);
  return value;
}

/// Opens a library whose initializers register plugins, or that exports `getCreators`. A bare name is looked for along
/// LD_LIBRARY_PATH. The library stays loaded.
INGOT_API bool loadPluginLibrary(char const* path, nvinfer1::ILogger& logger) noexcept;

}  // namespace ingot
