#pragma once

#include "network/network.h"
#include "plugins/lower.h"

namespace ingot {

/// What the plugin of `layer` negotiates with: the layer's pin, the builder's flags and the outputs' ranges.
PluginOptions plugin_options(const LayerContext& context, const Layer& layer);

}  // namespace ingot
