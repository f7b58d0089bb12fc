// Runs the LeakyReLU plugins in each precision that they take.

#include "../example.h"
#include "plugins.h"

using namespace nvinfer1;
using example::own;

using PlainCreator = leaky_relu::Creator<leaky_relu::Plain>;
using TypedCreator = leaky_relu::Creator<leaky_relu::Typed>;
REGISTER_TENSORRT_PLUGIN(PlainCreator);
REGISTER_TENSORRT_PLUGIN(TypedCreator);

namespace {

std::vector<float> run(const char* plugin_name, DataType precision) {
  ingot::Logger logger;
  const auto builder = own(createInferBuilder(logger), "create a builder");
  const auto network = own(builder->createNetworkV2(0), "create a network");
  const auto config = own(builder->createBuilderConfig(), "create a config");

  const float slope = 0.25F;
  const PluginField field("slope", &slope, PluginFieldType::kFLOAT32, 1);
  const PluginFieldCollection fields{1, &field};
  IPluginV2* plugin = getPluginRegistry()->getPluginCreator(plugin_name, "1")->createPlugin("leaky", &fields);

  const Dims4 shape{2, 1, 1, 2};
  ITensor* x = network->addInput("x", DataType::kFLOAT, shape);
  ILayer* layer = network->addPluginV2(&x, 1, *plugin);
  plugin->destroy();  // The network has its own clone.
  network->markOutput(*layer->getOutput(0));

  layer->setPrecision(precision);
  if (precision == DataType::kHALF) config->setFlag(BuilderFlag::kFP16);
  if (precision == DataType::kINT8) {
    config->setFlag(BuilderFlag::kINT8);
    x->setDynamicRange(-127, 127);
    layer->getOutput(0)->setDynamicRange(-127, 127);
  }

  const auto plan = own(builder->buildSerializedNetwork(*network, *config), "build the engine");
  return example::infer(*plan, shape, {-8, -1, 0.75F, 100.01F}, logger);
}

}  // namespace

// The last value shows which precision ran.
int main() {
  example::expect("IPluginV2", run("LeakyReLU", DataType::kFLOAT), {-2, -0.25F, 0.75F, 100.01F});
  example::expect("IPluginV2IOExt, FP32", run("LeakyReLUTyped", DataType::kFLOAT), {-2, -0.25F, 0.75F, 100.01F});
  example::expect("IPluginV2IOExt, FP16", run("LeakyReLUTyped", DataType::kHALF), {-2, -0.25F, 0.75F, 100});
  example::expect("IPluginV2IOExt, INT8", run("LeakyReLUTyped", DataType::kINT8), {-2, 0, 1, 100});
}
