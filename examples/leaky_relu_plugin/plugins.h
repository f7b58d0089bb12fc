#pragma once

// LeakyReLU twice: as an IPluginV2 in FP32, and as an IPluginV2IOExt in FP32, FP16 and INT8.

#include <ingot/plugin.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "kernel.h"

namespace leaky_relu {

using namespace nvinfer1;

/// All that the plugin keeps in an engine.
struct State {
  float slope = 0;
  int64_t count = 0;  ///< Of one item of the batch.
  DataType type = DataType::kFLOAT;
  float input_scale = 1, output_scale = 1;
};

inline int64_t volume(const Dims& dims) {
  int64_t count = 1;
  for (int i = 0; i < dims.nbDims; ++i) count *= dims.d[i];
  return count;
}

template <class T>
void run_on_host(const LeakyReluJob& job) {
  for (int64_t i = 0; i < job.count; ++i) {
    const float x = static_cast<float>(static_cast<const T*>(job.input)[i]) * job.input_scale;
    float y = (x > 0 ? x : x * job.slope) / job.output_scale;
    if (job.type == DataType::kINT8) y = std::clamp(std::nearbyint(y), -128.0F, 127.0F);
    static_cast<T*>(job.output)[i] = static_cast<T>(y);
  }
}

/// What the two have in common. IHostPlugin is what lets them run on the CPU.
template <class Self, class Interface>
class Common : public Interface, public ingot::IHostPlugin {
 public:
  const char* getPluginType() const noexcept override { return Self::kName; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  void setPluginNamespace(const char* name) noexcept override { namespace_ = name; }
  const char* getPluginNamespace() const noexcept override { return namespace_.c_str(); }

  int32_t getNbOutputs() const noexcept override { return 1; }
  Dims getOutputDimensions(int32_t /*index*/, const Dims* inputs, int32_t /*count*/) noexcept override {
    return inputs[0];
  }
  size_t getWorkspaceSize(int32_t /*max_batch*/) const noexcept override { return 0; }

  int32_t initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  int32_t enqueue([[maybe_unused]] int32_t batch, [[maybe_unused]] const void* const* inputs,
                  [[maybe_unused]] void* const* outputs, void* /*workspace*/,
                  [[maybe_unused]] cudaStream_t stream) noexcept override {
#ifdef WITH_CUDA
    return launch_leaky_relu(job(batch * state.count, inputs[0], outputs[0]), stream);
#else
    return -1;
#endif
  }
  int32_t enqueueOnHost(const PluginTensorDesc* input_desc, const PluginTensorDesc* /*output_desc*/,
                        const void* const* inputs, void* const* outputs, void* /*workspace*/) override {
    auto run = run_on_host<float>;
    if (state.type == DataType::kHALF) run = run_on_host<_Float16>;
    if (state.type == DataType::kINT8) run = run_on_host<int8_t>;
    run(job(volume(input_desc[0].dims), inputs[0], outputs[0]));
    return 0;
  }

  size_t getSerializationSize() const noexcept override { return sizeof(State); }
  void serialize(void* buffer) const noexcept override {
    char* cursor = static_cast<char*>(buffer);
    ingot::writeToBuffer(cursor, state);
  }
  Interface* clone() const noexcept override { return new (std::nothrow) Self(static_cast<const Self&>(*this)); }
  void destroy() noexcept override { delete this; }

  State state;

 private:
  Common() = default;
  friend Self;

  LeakyReluJob job(int64_t count, const void* input, void* output) const {
    return {state.type, count, state.slope, state.input_scale, state.output_scale, input, output};
  }

  std::string namespace_;
};

class Plain final : public Common<Plain, IPluginV2> {
 public:
  static constexpr const char* kName = "LeakyReLU";

  bool supportsFormat(DataType type, PluginFormat format) const noexcept override {
    return type == DataType::kFLOAT && format == PluginFormat::kLINEAR;
  }
  void configureWithFormat(const Dims* inputs, int32_t /*input_count*/, const Dims* /*outputs*/,
                           int32_t /*output_count*/, DataType /*type*/, PluginFormat /*format*/,
                           int32_t /*max_batch*/) noexcept override {
    state.count = volume(inputs[0]);
  }
};

class Typed final : public Common<Typed, IPluginV2IOExt> {
 public:
  static constexpr const char* kName = "LeakyReLUTyped";

  DataType getOutputDataType(int32_t /*index*/, const DataType* inputs, int32_t /*count*/) const noexcept override {
    return inputs[0];
  }
  bool supportsFormatCombination(int32_t position, const PluginTensorDesc* tensors, int32_t /*input_count*/,
                                 int32_t /*output_count*/) const noexcept override {
    const DataType type = tensors[position].type;
    return tensors[position].format == TensorFormat::kLINEAR && type == tensors[0].type &&
           (type == DataType::kFLOAT || type == DataType::kHALF || type == DataType::kINT8);
  }
  void configurePlugin(const PluginTensorDesc* inputs, int32_t /*input_count*/, const PluginTensorDesc* outputs,
                       int32_t /*output_count*/) noexcept override {
    state.count = volume(inputs[0].dims);
    state.type = inputs[0].type;
    state.input_scale = state.type == DataType::kINT8 ? inputs[0].scale : 1;
    state.output_scale = state.type == DataType::kINT8 ? outputs[0].scale : 1;
  }
};

template <class Plugin>
class Creator final : public IPluginCreator {
 public:
  const char* getPluginName() const noexcept override { return Plugin::kName; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  void setPluginNamespace(const char* name) noexcept override { namespace_ = name; }
  const char* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
  const PluginFieldCollection* getFieldNames() noexcept override { return &fields_; }

  IPluginV2* createPlugin(const char* /*layer*/, const PluginFieldCollection* fields) override {
    auto* plugin = new Plugin;
    if (fields->nbFields == 1) plugin->state.slope = *static_cast<const float*>(fields->fields[0].data);
    return plugin;
  }
  IPluginV2* deserializePlugin(const char* /*layer*/, const void* data, size_t size) override {
    if (size != sizeof(State)) return nullptr;
    auto* plugin = new Plugin;
    const char* cursor = static_cast<const char*>(data);
    plugin->state = ingot::readFromBuffer<State>(cursor);
    return plugin;
  }

 private:
  std::string namespace_;
  PluginField slope_{"slope", nullptr, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection fields_{1, &slope_};
};

}  // namespace leaky_relu
