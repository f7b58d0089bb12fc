// IPluginV3, with its "One" capabilities.

#include <algorithm>

#include "network/conversions.h"
#include "plugins/adapter.h"

namespace ingot {
namespace {

using nvinfer1::IPluginV3;
using nvinfer1::PluginCapabilityType;
using nvinfer1::PluginField;

size_t bytes_of(const PluginField& field) {
  using enum nvinfer1::PluginFieldType;
  const size_t length = field.data ? std::max(field.length, 0) : 0;
  switch (field.type) {
    case kINT4:
    case kFP4: return (length + 1) / 2;
    case kFLOAT16:
    case kBF16:
    case kINT16: return length * 2;
    case kFLOAT32:
    case kINT32: return length * 4;
    case kFLOAT64:
    case kINT64: return length * 8;
    case kDIMS: return length * sizeof(nvinfer1::Dims);
    default: return length;
  }
}

class Resources final : public nvinfer1::IPluginResourceContext {
 public:
  explicit Resources(std::shared_ptr<Device> device) : allocator_(std::move(device)) {}
  nvinfer1::IGpuAllocator* getGpuAllocator() const noexcept override { return &allocator_; }
  nvinfer1::IErrorRecorder* getErrorRecorder() const noexcept override { return nullptr; }

 private:
  mutable DeviceAllocator allocator_;
};

class Adapter final : public PluginAdapter {
 public:
  Adapter(IPluginV3* plugin, std::string_view origin, std::unique_ptr<Resources> resources = {})
      : resources_(std::move(resources)), plugin_(plugin) {
    if (!plugin) throw Error(ErrorCode::kExecution, "its {} returned null", origin);
  }

  PluginId id() const override {
    const auto& core = capability<nvinfer1::IPluginV3OneCore>(PluginCapabilityType::kCORE, "core");
    return {text_or_empty(core.getPluginName()), text_or_empty(core.getPluginVersion()),
            text_or_empty(core.getPluginNamespace())};
  }
  IHostPlugin* host_plugin() const override { return dynamic_cast<IHostPlugin*>(&runtime()); }

  std::vector<DType> output_dtypes(std::span<const DType> inputs) override {
    std::vector<nvinfer1::DataType> given(inputs.size()), answer(output_count());
    std::ranges::transform(inputs, given.begin(), [](DType dtype) { return to_data_type(dtype); });
    require_success(build().getOutputDataTypes(answer.data(), std::ssize(answer), given.data(), std::ssize(given)),
                    "getOutputDataTypes");
    std::vector<DType> outputs(answer.size());
    std::ranges::transform(answer, outputs.begin(), [](nvinfer1::DataType type) { return to_dtype(type); });
    return outputs;
  }

  std::vector<Shape> output_shapes(std::span<const Shape> inputs, std::span<const Shape> shape_inputs,
                                   ExprBuilder& expressions) override {
    const std::vector<nvinfer1::DimsExprs> shapes = expressions.wrap(inputs), values = expressions.wrap(shape_inputs);
    std::vector<nvinfer1::DimsExprs> answer(output_count());
    require_success(build().getOutputShapes(shapes.data(), std::ssize(shapes), values.data(), std::ssize(values),
                                            answer.data(), std::ssize(answer), expressions),
                    "getOutputShapes");
    std::vector<Shape> outputs(answer.size());
    std::ranges::transform(answer, outputs.begin(), ExprBuilder::unwrap);
    return outputs;
  }

  bool supports(int position, const PluginTensors& tensors) override {
    return build().supportsFormatCombination(position, tensors.all.data(), tensors.input_count, tensors.output_count());
  }

  void configure(const PluginTensors& tensors) override {
    const auto* all = tensors.all.data();
    require_success(
        build().configurePlugin(all, tensors.input_count, all + tensors.input_count, tensors.output_count()),
        "configurePlugin");
  }

  int64_t workspace_bytes(const PluginTensors& tensors) override {
    const auto* all = tensors.all.data();
    return static_cast<int64_t>(
        build().getWorkspaceSize(all, tensors.input_count, all + tensors.input_count, tensors.output_count()));
  }

  std::vector<int32_t> tactics() override {
    std::vector<int32_t> valid(std::max(build().getNbTactics(), 0));
    if (!valid.empty()) require_success(build().getValidTactics(valid.data(), std::ssize(valid)), "getValidTactics");
    return valid;
  }

  void save(PluginState& state) override {
    state.aliases = aliases();
    const nvinfer1::PluginFieldCollection* collection = runtime().getFieldsToSerialize();
    if (!collection || !collection->fields) return;
    for (const PluginField& field : std::span(collection->fields, std::max(collection->nbFields, 0))) {
      state.fields.push_back({text_or_empty(field.name), static_cast<int32_t>(field.type), field.length,
                              Blob::copy_of(std::span(static_cast<const std::byte*>(field.data), bytes_of(field)))});
    }
  }

  std::unique_ptr<PluginAdapter> attach(const std::shared_ptr<Device>& device, int32_t tactic) override {
    auto resources = std::make_unique<Resources>(device);
    IPluginV3* attached = runtime().attachToContext(resources.get());
    require(attached != plugin_.get(), "its attachToContext must return a clone, not the plugin itself");
    auto clone = std::make_unique<Adapter>(attached, "attachToContext", std::move(resources));
    require_success(clone->runtime().setTactic(tactic), "setTactic");
    return clone;
  }

  void set_shapes(const PluginTensors& tensors) override {
    const std::vector<nvinfer1::PluginTensorDesc> all = tensors.descriptions();
    require_success(runtime().onShapeChange(all.data(), tensors.input_count, all.data() + tensors.input_count,
                                            tensors.output_count()),
                    "onShapeChange");
  }

  bool follows_addresses() const override { return true; }

  void enqueue(std::span<const nvinfer1::PluginTensorDesc> tensors, const Invocation& call) override {
    require_success(runtime().enqueue(tensors.data(), tensors.data() + call.inputs.size(), call.inputs.data(),
                                      call.outputs.data(), call.workspace, static_cast<cudaStream_t>(call.stream)),
                    "enqueue");
  }

 private:
  template <class Capability>
  Capability& capability(PluginCapabilityType type, std::string_view name) const {
    nvinfer1::IPluginCapability* found = plugin_->getCapabilityInterface(type);
    require(found, "its getCapabilityInterface has no {} capability", name);
    return static_cast<Capability&>(*found);
  }
  nvinfer1::IPluginV3OneBuild& build() const {
    return capability<nvinfer1::IPluginV3OneBuild>(PluginCapabilityType::kBUILD, "build");
  }
  nvinfer1::IPluginV3OneRuntime& runtime() const {
    return capability<nvinfer1::IPluginV3OneRuntime>(PluginCapabilityType::kRUNTIME, "runtime");
  }
  int output_count() const { return std::max(build().getNbOutputs(), 0); }

  std::vector<int32_t> aliases() const {
    if (build().getInterfaceInfo().major < 2) return {};
    std::vector<int32_t> inputs(output_count());
    for (int i = 0; i < output_count(); ++i) {
      inputs[i] = static_cast<nvinfer1::IPluginV3OneBuildV2&>(build()).getAliasedInput(i);
    }
    return inputs;
  }

  std::unique_ptr<Resources> resources_;
  std::unique_ptr<IPluginV3> plugin_;
};

}  // namespace

std::unique_ptr<PluginAdapter> adapt(IPluginV3& plugin) { return std::make_unique<Adapter>(plugin.clone(), "clone"); }

std::unique_ptr<PluginAdapter> restore(nvinfer1::IPluginCreatorV3One& creator, const PluginId& id,
                                       const PluginState& state) {
  std::vector<PluginField> fields;
  fields.reserve(state.fields.size());
  for (const PluginState::Field& field : state.fields) {
    fields.emplace_back(field.name.c_str(), field.data.size() > 0 ? field.data.data() : nullptr,
                        static_cast<nvinfer1::PluginFieldType>(field.type), field.length);
  }
  const nvinfer1::PluginFieldCollection collection{static_cast<int32_t>(fields.size()), fields.data()};
  return std::make_unique<Adapter>(
      creator.createPlugin(id.name.c_str(), &collection, nvinfer1::TensorRTPhase::kRUNTIME), "createPlugin");
}

}  // namespace ingot
