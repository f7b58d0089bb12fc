#pragma once

// The stock plugins are plugins only to the client. In the graph they are ordinary nodes, so they run on every device,
// and an engine does not need them to be registered.

#include <optional>
#include <span>
#include <vector>

#include "NvInferRuntimePlugin.h"
#include "ir/builder.h"

namespace ingot {

/// Nothing if the plugin is a client's own.
std::optional<std::vector<Value>> lower_stock_plugin(Builder& b, const nvinfer1::IPluginV2& plugin,
                                                     std::span<const Value> inputs);

}  // namespace ingot
