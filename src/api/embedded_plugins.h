#pragma once

// Plugin libraries that an engine holds. They travel in its settings.

#include <span>
#include <string>

#include "engine/model.h"

namespace ingot::api {

void embed_plugin_libraries(std::span<const std::string> paths, Settings& settings);
bool embeds_plugin_libraries(const Settings& settings);
/// Registers their plugins, which runs their code.
void load_embedded_plugin_libraries(const Settings& settings);

}  // namespace ingot::api
