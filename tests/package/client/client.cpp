// A user's program, built against an installed Ingot: classifies a drawn digit on the CPU.

#include <NvInfer.h>
#include <NvInferPlugin.h>
#include <NvOnnxParser.h>
#include <ingot/device.h>
#include <ingot/logger.h>

#include <algorithm>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>

template <class T>
std::unique_ptr<T> own(T* object) {
  return std::unique_ptr<T>(object);
}

/// Throws from the client's C++ runtime into Ingot's.
class Refusal : public nvinfer1::IProfiler {
  void reportLayerTime(char const*, float) override { throw std::runtime_error("thrown by the client"); }
};

int main(int argc, char** argv) {
  ingot::Logger logger;
  if (argc != 2 || !ingot::setDevice("cpu", logger) || !initLibNvInferPlugins(&logger, "")) return 1;
  const auto builder = own(nvinfer1::createInferBuilder(logger));
  const auto network = own(builder->createNetworkV2(0));
  const auto config = own(builder->createBuilderConfig());
  if (!own(nvonnxparser::createParser(*network, logger))->parseFromFile(argv[1], 0)) return 2;
  network->getInput(0)->setDimensions(nvinfer1::Dims4(1, 1, 28, 28));
  const auto engine = own(builder->buildEngineWithConfig(*network, *config));
  if (!engine) return 3;

  std::vector<float> image(28 * 28), logits(10);
  for (int row = 4; row < 24; ++row) image[row * 28 + 13] = image[row * 28 + 14] = 1;
  void* const bindings[] = {image.data(), logits.data()};
  Refusal refusal;
  const auto context = own(engine->createExecutionContext());
  context->setProfiler(&refusal);
  if (context->executeV2(bindings)) return 4;
  context->setProfiler(nullptr);
  if (!context->executeV2(bindings)) return 5;
  std::cout << std::max_element(logits.begin(), logits.end()) - logits.begin() << '\n';
}
