// Builds the digit classifier for batches of 1 to 16, saves the engine, loads it again and runs two batch sizes.
//
//   onnx_dynamic_batch examples/digits/digits.onnx digits.engine

#include <NvOnnxParser.h>
#include <ingot/engine.h>

#include <algorithm>

#include "../example.h"

using namespace nvinfer1;
using example::check;
using example::own;

namespace {

constexpr int kSide = 28;
constexpr int kDigits = 10;

void build(const char* model_path, const char* engine_path, ILogger& logger) {
  const auto builder = own(createInferBuilder(logger), "create a builder");
  const auto network = own(builder->createNetworkV2(0), "create a network");
  const auto parser = own(nvonnxparser::createParser(*network, logger), "create a parser");
  check(parser->parseFromFile(model_path, 0), "parse the model");

  IOptimizationProfile* profile = builder->createOptimizationProfile();
  profile->setDimensions("tensorX", OptProfileSelector::kMIN, Dims4{1, 1, kSide, kSide});
  profile->setDimensions("tensorX", OptProfileSelector::kOPT, Dims4{4, 1, kSide, kSide});
  profile->setDimensions("tensorX", OptProfileSelector::kMAX, Dims4{16, 1, kSide, kSide});
  const auto config = own(builder->createBuilderConfig(), "create a config");
  config->addOptimizationProfile(profile);
  config->setFlag(BuilderFlag::kFP16);

  const auto plan = own(builder->buildSerializedNetwork(*network, *config), "build the engine");
  check(ingot::writeFile(engine_path, plan->data(), plan->size(), logger), "save the engine");
}

/// Images of an upright stroke: the digit 1.
std::vector<float> strokes(size_t count) {
  std::vector<float> pixels(count * kSide * kSide);
  for (size_t i = 0; i < pixels.size(); ++i) {
    const size_t row = i / kSide % kSide, column = i % kSide;
    pixels[i] = row >= 4 && row < 24 && column >= 13 && column < 16 ? 1 : 0;
  }
  return pixels;
}

}  // namespace

int main(int argc, char** argv) {
  check(argc == 3, "find the two arguments MODEL.onnx and ENGINE");
  ingot::Logger logger;
  build(argv[1], argv[2], logger);

  const auto plan = own(ingot::readFile(argv[2], logger), "read the engine");
  for (const int batch : {1, 5}) {
    const std::vector<float> logits = example::infer(*plan, Dims4{batch, 1, kSide, kSide}, strokes(batch), logger);
    std::vector<float> digits;
    for (auto row = logits.begin(); row != logits.end(); row += kDigits) {
      digits.push_back(static_cast<float>(std::max_element(row, row + kDigits) - row));
    }
    example::expect("digits", digits, std::vector<float>(batch, 1));
  }
}
