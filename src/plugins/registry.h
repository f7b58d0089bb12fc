#pragma once

#include <filesystem>
#include <string>

#include "NvInferRuntimeCommon.h"
#include "support/blob.h"
#include "support/log.h"

namespace ingot {

/// What a plugin and its creator are known by.
struct PluginId {
  std::string name, version, name_space;
  bool operator==(const PluginId&) const = default;
};

/// "'AddScalar' (version 1)", with the namespace if it has one.
std::string format_as(const PluginId& id);

/// The one registry. It works before `main` and after it, on any thread.
nvinfer1::IPluginRegistry& plugin_registry();

/// How plugin libraries find a logger. The registry reports its own errors there too.
void set_plugin_logger_source(nvinfer1::ILogger* (*source)());

/// Exactly one of the two is set.
struct PluginCreator {
  nvinfer1::IPluginCreator* v2 = nullptr;
  nvinfer1::IPluginCreatorV3One* v3 = nullptr;
};

/// Throws kInvalidState if there is none, listing the near matches and how to load it.
PluginCreator find_creator(const PluginId& id);

bool has_plugin_named(std::string_view name);

/// Opens a library whose initializers register plugins, or that exports `getCreators`, and keeps it loaded.
/// A bare name is looked for in the working folder and along LD_LIBRARY_PATH.
/// One that was built against NVIDIA's headers is refused before any of its code runs.
void load_plugin_library(const std::filesystem::path& path);

/// The bytes of the library that load_plugin_library would open.
Blob read_plugin_library(const std::filesystem::path& path);
/// Opens a library from its bytes, once in a process. A creator that is registered already stays.
void load_plugin_library(const std::string& name, std::string_view bytes);

/// Registers EfficientNMS_TRT, BatchedNMS_TRT and BatchedNMSDynamic_TRT, unless they are there.
void register_stock_plugins(const std::string& name_space);

}  // namespace ingot
