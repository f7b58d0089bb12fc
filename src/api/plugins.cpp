#include "NvInferPlugin.h"
#include "api/reporter.h"
#include "ingot/logger.h"
#include "ingot/plugin.h"
#include "plugins/registry.h"

nvinfer1::IPluginRegistry* ingotGetPluginRegistry() noexcept {
  ingot::set_plugin_logger_source(ingotGetLogger);
  return &ingot::plugin_registry();
}

bool ingotRegisterStockPlugins(const char* pluginNamespace) noexcept {
  ingot::Logger fallback;
  nvinfer1::ILogger* logger = ingotGetLogger();
  return ingot::api::Reporter(logger ? *logger : fallback).attempt("initLibNvInferPlugins", [&] {
    ingot::register_stock_plugins(pluginNamespace ? pluginNamespace : "");
  });
}

bool ingot::loadPluginLibrary(const char* path, nvinfer1::ILogger& logger) noexcept {
  const api::OfferedLogger offered(logger);
  set_plugin_logger_source(ingotGetLogger);
  return api::Reporter(logger).attempt(__func__, [&] { load_plugin_library(std::string(api::text_of(path))); });
}
