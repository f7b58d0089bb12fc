// Loads the AddScalar library and uses its plugin on an input of dynamic length.
//
//   add_scalar_plugin ./AddScalarPlugin.so

#include <ingot/plugin.h>

#include "../example.h"

using namespace nvinfer1;
using example::check;
using example::own;

int main(int argc, char** argv) {
  check(argc == 2, "find the argument LIBRARY");
  ingot::Logger logger;
  check(ingot::loadPluginLibrary(argv[1], logger), "load the library");
  auto* creator = dynamic_cast<IPluginCreatorV3One*>(getPluginRegistry()->getCreator("AddScalar", "1"));
  check(creator != nullptr, "find the plugin's creator");
  const float scalar = 0.5F;
  const PluginField field("scalar", &scalar, PluginFieldType::kFLOAT32, 1);
  const PluginFieldCollection fields{1, &field};
  const auto plugin = own(creator->createPlugin("add", &fields, TensorRTPhase::kBUILD), "create the plugin");

  const auto builder = own(createInferBuilder(logger), "create a builder");
  const auto network = own(builder->createNetworkV2(0), "create a network");
  ITensor* x = network->addInput("x", DataType::kFLOAT, Dims2{1, -1});
  network->markOutput(*network->addPluginV3(&x, 1, nullptr, 0, *plugin)->getOutput(0));

  IOptimizationProfile* profile = builder->createOptimizationProfile();
  profile->setDimensions("x", OptProfileSelector::kMIN, Dims2{1, 1});
  profile->setDimensions("x", OptProfileSelector::kOPT, Dims2{1, 8});
  profile->setDimensions("x", OptProfileSelector::kMAX, Dims2{1, 64});
  const auto config = own(builder->createBuilderConfig(), "create a config");
  config->addOptimizationProfile(profile);

  const auto plan = own(builder->buildSerializedNetwork(*network, *config), "build the engine");
  example::expect("sums", example::infer(*plan, Dims2{1, 3}, {1, 2, 3}, logger), {1.5F, 2.5F, 3.5F});
}
