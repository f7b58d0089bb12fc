#pragma once

// A client of the public API, on the default device: the GPU where there is one.

#include <gtest/gtest.h>

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "NvInfer.h"
#include "ingot/device.h"

namespace nvinfer1::test {

using Extents = std::vector<int64_t>;
using Numbers = std::vector<double>;

struct Array {
  Extents shape;
  Numbers values;
};

Dims dims(const Extents& extents);
Extents extents(const Dims& dims);
/// 0, 1, 2, ...
Array counting(const Extents& shape);
/// Floats are compared to 1e-5 of their size, which covers a few roundings of FP32.
testing::AssertionResult matches(const Array& actual, const Array& expected);
#define EXPECT_ARRAY(actual, ...) EXPECT_TRUE(matches(actual, Array __VA_ARGS__))

struct Messages final : ILogger {
  void log(Severity severity, const char* message) noexcept override;
  /// Whether the errors and warnings since the last call contain `text`.
  testing::AssertionResult said(const std::string& text);
  std::string problems;
};

class Client : public testing::Test {
 protected:
  Client();
  /// Replaces the network, and the config with it.
  void start(NetworkDefinitionCreationFlags flags = 0);

  ITensor& input(const char* name, const Extents& shape, DataType type = DataType::kFLOAT) const;
  Weights weights(const Numbers& values, DataType type = DataType::kFLOAT);
  ITensor& constant(const Array& array, DataType type = DataType::kFLOAT);
  ITensor& integers(const Array& array) { return constant(array, DataType::kINT32); }
  static ITensor& out(const ILayer* layer, int index = 0) { return *layer->getOutput(index); }
  void add_profile(const char* name, const Extents& min, const Extents& opt, const Extents& max) const;

  /// Marks the outputs, and builds, serializes and loads the engine and makes a context. False if that fails.
  bool build(const std::vector<ITensor*>& outputs = {});
  /// Runs the context through enqueueV3, with one array for each input, and gives one for each output.
  std::vector<Array> infer(const std::vector<Array>& inputs);
  std::vector<Array> run(const std::vector<ITensor*>& outputs, const std::vector<Array>& inputs);
  Array run(const ILayer* layer, const std::vector<Array>& inputs) { return run({&out(layer)}, inputs).at(0); }

  void* upload(const Numbers& values, DataType type = DataType::kFLOAT) const;
  Numbers download(const void* memory, int64_t count, DataType type = DataType::kFLOAT) const;

  Messages logger;
  std::unique_ptr<ingot::IDevice> device;
  std::unique_ptr<IBuilder> builder;
  std::unique_ptr<IBuilderConfig> config;
  std::unique_ptr<INetworkDefinition> network;
  std::unique_ptr<IHostMemory> serialized;
  std::unique_ptr<IRuntime> runtime;
  std::unique_ptr<ICudaEngine> engine;
  std::unique_ptr<IExecutionContext> context;

 private:
  std::deque<std::string> host_bytes_;
};

}  // namespace nvinfer1::test
