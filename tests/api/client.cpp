#include "api/client.h"

#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "ingot/engine.h"
#include "network/conversions.h"

namespace nvinfer1::test {
namespace {

int64_t count_of(const Extents& shape) { return std::reduce(shape.begin(), shape.end(), 1L, std::multiplies()); }

ingot::Blob encode(const Numbers& values, DataType type) {
  return ingot::Tensor::from_doubles(ingot::to_dtype(type), {std::ssize(values)}, values).bytes;
}

struct Allocator final : IOutputAllocator {
  explicit Allocator(ingot::IDevice& owner) : device(owner) {}
  void* reallocateOutput(const char* /*name*/, void* /*current*/, uint64_t size, uint64_t /*alignment*/) override {
    return memory = device.allocate(size);
  }
  void notifyShape(const char* /*name*/, const Dims& dims) override { shape = extents(dims); }

  ingot::IDevice& device;
  void* memory = nullptr;
  Extents shape;
};

}  // namespace

Dims dims(const Extents& extents) { return ingot::to_dims(extents); }
Extents extents(const Dims& dims) { return dims.nbDims < 0 ? Extents{-2} : ingot::to_ints(dims); }

Array counting(const Extents& shape) {
  Array array{shape, Numbers(count_of(shape))};
  std::ranges::iota(array.values, 0);
  return array;
}

testing::AssertionResult matches(const Array& actual, const Array& expected) {
  const auto close = [](double a, double b) { return a == b || std::abs(a - b) <= 1e-5 * (1 + std::abs(b)); };
  if (actual.shape == expected.shape && std::ranges::equal(actual.values, expected.values, close)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << fmt::format("got {} {}, not {} {}", actual.shape, actual.values, expected.shape,
                                                    expected.values);
}

void Messages::log(Severity severity, const char* message) noexcept {
  if (severity <= Severity::kWARNING) (problems += message) += '\n';
}

testing::AssertionResult Messages::said(const std::string& text) {
  const std::string all = std::exchange(problems, {});
  return testing::AssertionResult(all.contains(text)) << "the log has: " << all;
}

Client::Client()
    : device(ingot::createDevice(logger)), builder(createInferBuilder(logger)), runtime(createInferRuntime(logger)) {
  start();
}

void Client::start(NetworkDefinitionCreationFlags flags) {
  network.reset(builder->createNetworkV2(flags));
  config.reset(builder->createBuilderConfig());
  config->clearFlag(BuilderFlag::kTF32);
  config->setBuilderOptimizationLevel(0);
}

ITensor& Client::input(const char* name, const Extents& shape, DataType type) const {
  return *network->addInput(name, type, dims(shape));
}

Weights Client::weights(const Numbers& values, DataType type) {
  return {type, host_bytes_.emplace_back(encode(values, type).text()).data(), std::ssize(values)};
}

ITensor& Client::constant(const Array& array, DataType type) {
  return out(network->addConstant(dims(array.shape), weights(array.values, type)));
}

void Client::add_profile(const char* name, const Extents& min, const Extents& opt, const Extents& max) const {
  IOptimizationProfile* profile = builder->createOptimizationProfile();
  profile->setDimensions(name, OptProfileSelector::kMIN, dims(min));
  profile->setDimensions(name, OptProfileSelector::kOPT, dims(opt));
  profile->setDimensions(name, OptProfileSelector::kMAX, dims(max));
  config->addOptimizationProfile(profile);
}

bool Client::build(const std::vector<ITensor*>& outputs) {
  for (ITensor* output : outputs) network->markOutput(*output);
  serialized.reset(builder->buildSerializedNetwork(*network, *config));
  engine.reset(serialized ? runtime->deserializeCudaEngine(serialized->data(), serialized->size()) : nullptr);
  context.reset(engine ? engine->createExecutionContext() : nullptr);
  return context != nullptr;
}

std::vector<Array> Client::infer(const std::vector<Array>& inputs) {
  std::deque<Allocator> allocators;
  bool ready = true;
  for (int i = 0; i < engine->getNbIOTensors(); ++i) {
    const char* name = engine->getIOTensorName(i);
    if (engine->getTensorIOMode(name) == TensorIOMode::kOUTPUT) {
      ready &= context->setOutputAllocator(name, &allocators.emplace_back(*device));
      continue;
    }
    const DataType type = engine->getTensorDataType(name);
    const Array& array = inputs.at(i);
    const bool on_host = engine->getTensorLocation(name) == TensorLocation::kHOST;
    ready &= context->setInputShape(name, dims(array.shape));
    ready &=
        context->setInputTensorAddress(name, on_host ? weights(array.values, type).values : upload(array.values, type));
  }
  const bool ran = ready && context->enqueueV3(nullptr) && device->synchronize(nullptr) && ingot::checkStatus(*context);

  std::vector<Array> outputs;
  for (const Allocator& output : allocators) {
    const char* name = engine->getIOTensorName(static_cast<int>(inputs.size() + outputs.size()));
    const int64_t count = ran ? count_of(output.shape) : 0;
    outputs.emplace_back(output.shape, download(output.memory, count, engine->getTensorDataType(name)));
    context->setOutputAllocator(name, nullptr);
  }
  if (!ran) throw std::runtime_error("the inference failed: " + logger.problems);
  return outputs;
}

std::vector<Array> Client::run(const std::vector<ITensor*>& outputs, const std::vector<Array>& inputs) {
  if (!build(outputs)) throw std::runtime_error("the build failed: " + logger.problems);
  return infer(inputs);
}

void* Client::upload(const Numbers& values, DataType type) const {
  const ingot::Blob bytes = encode(values, type);
  void* memory = device->allocate(bytes.size());
  device->copy(memory, bytes.data(), bytes.size(), nullptr);
  return memory;
}

Numbers Client::download(const void* memory, int64_t count, DataType type) const {
  ingot::Tensor tensor = ingot::Tensor::allocate(ingot::to_dtype(type), {count});
  device->copy(tensor.bytes.mutable_data(), memory, tensor.bytes.size(), nullptr);
  device->synchronize(nullptr);
  return tensor.to_doubles();
}

}  // namespace nvinfer1::test
