// Builds a network by hand: a convolution that finds vertical edges, and a ReLU that keeps the rising ones.

#include "../example.h"

using namespace nvinfer1;
using example::own;

int main() {
  ingot::Logger logger;
  const auto builder = own(createInferBuilder(logger), "create a builder");
  const auto network = own(builder->createNetworkV2(0), "create a network");
  const auto config = own(builder->createBuilderConfig(), "create a config");

  // The network borrows these until the build ends.
  const std::vector<float> kernel{-1, 1, -1, 1};
  const Dims4 shape{1, 1, 2, 5};

  ITensor* image = network->addInput("image", DataType::kFLOAT, shape);
  ILayer* conv = network->addConvolutionNd(*image, 1, DimsHW{2, 2}, {DataType::kFLOAT, kernel.data(), 4}, {});
  ILayer* relu = network->addActivation(*conv->getOutput(0), ActivationType::kRELU);
  relu->getOutput(0)->setName("edges");
  network->markOutput(*relu->getOutput(0));

  const auto plan = own(builder->buildSerializedNetwork(*network, *config), "build the engine");
  example::expect("edges", example::infer(*plan, shape, {0, 0, 3, 3, 0, 0, 0, 3, 3, 0}, logger), {0, 6, 0, 0});
}
