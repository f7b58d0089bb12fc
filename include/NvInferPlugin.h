#pragma once

#include "NvInfer.h"
#include "NvInferPluginUtils.h"

extern "C" INGOT_API bool ingotRegisterStockPlugins(char const* pluginNamespace) noexcept;

/// Registers the stock plugins under `pluginNamespace`. Calling it again does no harm.
inline bool initLibNvInferPlugins(void* /*logger*/, char const* pluginNamespace) noexcept {
  return ingotRegisterStockPlugins(pluginNamespace);
}
