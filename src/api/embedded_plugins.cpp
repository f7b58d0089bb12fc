#include "api/embedded_plugins.h"

#include <algorithm>
#include <ranges>

#include "plugins/registry.h"
#include "support/error.h"

namespace ingot::api {
namespace {

/// An attribute's key is this, a number that keeps the libraries in order, and the file's name. It holds the file.
constexpr std::string_view kPrefix = "plugin library ";

bool is_library(const std::pair<const std::string, std::string>& attribute) {
  return attribute.first.starts_with(kPrefix);
}

}  // namespace

void embed_plugin_libraries(std::span<const std::string> paths, Settings& settings) {
  for (const auto& [index, path] : std::views::enumerate(paths)) {
    const std::string key = fmt::format("{}{:03}/{}", kPrefix, index, std::filesystem::path(path).filename().string());
    settings.attributes[key] = read_plugin_library(path).text();
  }
}

bool embeds_plugin_libraries(const Settings& settings) { return std::ranges::any_of(settings.attributes, is_library); }

void load_embedded_plugin_libraries(const Settings& settings) {
  for (const auto& [key, bytes] : std::views::filter(settings.attributes, is_library)) {
    load_plugin_library(std::filesystem::path(key).filename(), bytes);
  }
}

}  // namespace ingot::api
