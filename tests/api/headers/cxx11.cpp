// Compiling this is the test: the public headers are C++11, and take callbacks as old clients write them.

#include <type_traits>

#include "NvCaffeParser.h"
#include "NvInferPlugin.h"
#include "NvInferSafeRuntime.h"
#include "NvOnnxConfig.h"
#include "NvUffParser.h"
#include "NvUtils.h"
#include "ingot/accuracy.h"
#include "ingot/device.h"
#include "ingot/engine.h"
#include "ingot/logger.h"
#include "ingot/plugin.h"

using Severity = nvinfer1::ILogger::Severity;
using namespace nvinfer1;

namespace {

struct LoggerWithoutNoexcept : ILogger {
  void log(Severity /*severity*/, const char* message) override { std::puts(message); }
};

static_assert(!std::is_abstract<LoggerWithoutNoexcept>::value, "one method makes a logger");
static_assert(std::is_same<::Severity, nvinfer1::Severity>::value, "clients may declare the alias too");
static_assert(std::is_trivially_copyable<Dims>::value, "plugins serialize Dims as bytes");
static_assert(std::is_base_of<v_1_0::IPluginV3OneBuild, v_2_0::IPluginV3OneBuild>::value, "plugins name versions");
static_assert(EnumMax<OptProfileSelector>() == 3 && EnumMax<TensorFormat>() == 13, "clients size arrays with it");

}  // namespace
