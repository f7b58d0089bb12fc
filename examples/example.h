#pragma once

// What the examples share. They reach device memory through ingot::IDevice, so that they also run where there is no
// GPU; a program that links CUDA can pass its own pointers and streams instead.

#include <NvInfer.h>
#include <ingot/device.h>
#include <ingot/logger.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

namespace example {

/// The logger has already said why.
inline void check(bool succeeded, const char* what) {
  if (succeeded) return;
  std::fprintf(stderr, "could not %s\n", what);
  std::exit(EXIT_FAILURE);  // NOLINT(concurrency-mt-unsafe): the examples have one thread.
}

template <class T>
std::unique_ptr<T> own(T* object, const char* what) {
  check(object != nullptr, what);
  return std::unique_ptr<T>(object);
}

/// Runs a serialized engine that has one FP32 input and one FP32 output.
inline std::vector<float> infer(const nvinfer1::IHostMemory& plan, const nvinfer1::Dims& shape,
                                const std::vector<float>& input, nvinfer1::ILogger& logger) {
  const auto runtime = own(nvinfer1::createInferRuntime(logger), "create a runtime");
  const auto engine = own(runtime->deserializeCudaEngine(plan.data(), plan.size()), "load the engine");
  const auto context = own(engine->createExecutionContext(), "create a context");
  const char* input_name = engine->getIOTensorName(0);
  const char* output_name = engine->getIOTensorName(1);
  check(context->setInputShape(input_name, shape), "set the input's shape");

  const size_t input_bytes = input.size() * sizeof(float);
  const size_t output_bytes = context->getMaxOutputSize(output_name);
  const auto device = own(ingot::createDevice(logger), "open the device");
  void* device_input = device->allocate(input_bytes);
  void* device_output = device->allocate(output_bytes);
  context->setTensorAddress(input_name, device_input);
  context->setTensorAddress(output_name, device_output);

  std::vector<float> output(output_bytes / sizeof(float));
  cudaStream_t stream = nullptr;
  check(device->createStream(stream) && device->copy(device_input, input.data(), input_bytes, stream) &&
            context->enqueueV3(stream) && device->copy(output.data(), device_output, output_bytes, stream) &&
            device->synchronize(stream),
        "run the engine");
  return output;
}

/// Prints the values, and ends the program unless they are the expected ones.
inline void expect(const char* label, const std::vector<float>& values, const std::vector<float>& expected,
                   float tolerance = 0) {
  std::printf("%s:", label);
  bool right = values.size() == expected.size();
  for (size_t i = 0; i < values.size(); ++i) {
    std::printf(" %g", values[i]);
    right = right && std::abs(values[i] - expected[i]) <= tolerance;
  }
  std::printf("\n");
  check(right, "reproduce the expected values");
}

}  // namespace example
