// A plugin library that hands over its creators, and registers one like the second of them as well.

#include <array>

#include "NvInferRuntimeCommon.h"

namespace {

bool has_logger_finder = false;

class Creator : public nvinfer1::IPluginCreator {
 public:
  const char* getPluginName() const override { return "FromLibrary"; }
  const char* getPluginVersion() const override { return "1"; }
  void setPluginNamespace(const char*) override {}
  const char* getPluginNamespace() const override { return "vendor"; }
  const nvinfer1::PluginFieldCollection* getFieldNames() override { return nullptr; }
  nvinfer1::IPluginV2* createPlugin(const char*, const nvinfer1::PluginFieldCollection*) override { return nullptr; }
  nvinfer1::IPluginV2* deserializePlugin(const char*, const void*, size_t) override { return nullptr; }
} creator;

class BothWays final : public Creator {
 public:
  const char* getPluginName() const override { return "BothWays"; }
  const char* getPluginNamespace() const override { return ""; }
} both_ways;

REGISTER_TENSORRT_PLUGIN(BothWays);

}  // namespace

extern "C" void setLoggerFinder(nvinfer1::ILoggerFinder* finder) { has_logger_finder = finder != nullptr; }

extern "C" nvinfer1::IPluginCreatorInterface* const* getCreators(int32_t& count) {
  static const std::array<nvinfer1::IPluginCreatorInterface*, 2> list{&creator, &both_ways};
  count = has_logger_finder ? 2 : 0;
  return list.data();
}
