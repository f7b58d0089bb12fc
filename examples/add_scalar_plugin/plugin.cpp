// An IPluginV3 in a library of its own. It serves ONNX nodes of the type AddScalar, with a float attribute `scalar`.

#include <ingot/plugin.h>

#include <functional>
#include <numeric>
#include <string_view>

#include "kernel.h"

using namespace nvinfer1;

namespace {

constexpr const char* kName = "AddScalar";
constexpr const char* kVersion = "1";

int64_t volume(const Dims& dims) {
  return std::accumulate(dims.d, dims.d + dims.nbDims, int64_t{1}, std::multiplies());
}

class AddScalar final : public IPluginV3,
                        public IPluginV3OneCore,
                        public IPluginV3OneBuild,
                        public IPluginV3OneRuntime,
                        public ingot::IHostPlugin {
 public:
  explicit AddScalar(float scalar) : scalar_(scalar) {}

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }
  IPluginV3* clone() override { return new AddScalar(scalar_); }

  const char* getPluginName() const noexcept override { return kName; }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return ""; }

  int32_t getNbOutputs() const noexcept override { return 1; }
  int32_t getOutputDataTypes(DataType* outputs, int32_t /*output_count*/, const DataType* inputs,
                             int32_t /*input_count*/) const noexcept override {
    outputs[0] = inputs[0];
    return 0;
  }
  int32_t getOutputShapes(const DimsExprs* inputs, int32_t /*input_count*/, const DimsExprs* /*shape_inputs*/,
                          int32_t /*shape_count*/, DimsExprs* outputs, int32_t /*output_count*/,
                          IExprBuilder& /*builder*/) noexcept override {
    outputs[0] = inputs[0];
    return 0;
  }
  bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors, int32_t /*input_count*/,
                                 int32_t /*output_count*/) noexcept override {
    return tensors[position].desc.type == DataType::kFLOAT && tensors[position].desc.format == TensorFormat::kLINEAR;
  }
  int32_t configurePlugin(const DynamicPluginTensorDesc* /*inputs*/, int32_t /*input_count*/,
                          const DynamicPluginTensorDesc* /*outputs*/, int32_t /*output_count*/) noexcept override {
    return 0;
  }

  IPluginV3* attachToContext(IPluginResourceContext* /*context*/) override { return clone(); }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &fields_; }
  int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t /*input_count*/, const PluginTensorDesc* /*outputs*/,
                        int32_t /*output_count*/) noexcept override {
    count_ = volume(inputs[0].dims);
    return 0;
  }
  int32_t enqueue(const PluginTensorDesc* /*input_desc*/, const PluginTensorDesc* /*output_desc*/,
                  [[maybe_unused]] const void* const* inputs, [[maybe_unused]] void* const* outputs,
                  void* /*workspace*/, [[maybe_unused]] cudaStream_t stream) noexcept override {
#ifdef WITH_CUDA
    return launch_add_scalar(static_cast<const float*>(inputs[0]), static_cast<float*>(outputs[0]), count_, scalar_,
                             stream);
#else
    return -1;
#endif
  }
  int32_t enqueueOnHost(const PluginTensorDesc* /*input_desc*/, const PluginTensorDesc* /*output_desc*/,
                        const void* const* inputs, void* const* outputs, void* /*workspace*/) noexcept override {
    for (int64_t i = 0; i < count_; ++i) {
      static_cast<float*>(outputs[0])[i] = static_cast<const float*>(inputs[0])[i] + scalar_;
    }
    return 0;
  }

 private:
  float scalar_;
  int64_t count_ = 0;
  PluginField field_{"scalar", &scalar_, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection fields_{1, &field_};
};

class AddScalarCreator final : public IPluginCreatorV3One {
 public:
  const char* getPluginName() const noexcept override { return kName; }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &fields_; }

  /// A node's attributes and a saved plugin's fields look alike, so the phase does not matter.
  IPluginV3* createPlugin(const char* /*layer*/, const PluginFieldCollection* fields,
                          TensorRTPhase /*phase*/) override {
    for (int i = 0; i < fields->nbFields; ++i) {
      const PluginField& field = fields->fields[i];
      if (std::string_view(field.name) == "scalar" && field.type == PluginFieldType::kFLOAT32) {
        return new AddScalar(*static_cast<const float*>(field.data));
      }
    }
    return nullptr;
  }

 private:
  PluginField field_{"scalar", nullptr, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection fields_{1, &field_};
};

}  // namespace

REGISTER_TENSORRT_PLUGIN(AddScalarCreator);
