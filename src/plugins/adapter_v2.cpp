// The IPluginV2 family.

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "network/conversions.h"
#include "plugins/adapter.h"

namespace ingot {
namespace {

using nvinfer1::DataType;
using nvinfer1::Dims;
using nvinfer1::IPluginV2;
using nvinfer1::PluginTensorDesc;
using nvinfer1::PluginVersion;
using nvinfer1::TensorFormat::kLINEAR;

PluginVersion version_of(const IPluginV2& plugin) {
  return static_cast<PluginVersion>(plugin.getTensorRTVersion() >> 24);
}

/// Whether negotiation may change the type.
bool is_real(DataType type) { return is_float(to_dtype(type)) || type == DataType::kINT8; }

struct Destroy {
  void operator()(IPluginV2* plugin) const { plugin->destroy(); }
};
using OwnedPlugin = std::unique_ptr<IPluginV2, Destroy>;

class Adapter;
std::unique_ptr<Adapter> make_adapter(IPluginV2* plugin, std::string_view origin);

/// What the four interfaces share.
class Adapter : public PluginAdapter {
 public:
  explicit Adapter(OwnedPlugin plugin) : plugin_(std::move(plugin)) {}
  ~Adapter() override try {
    if (allocator_ && ext()) ext()->detachFromContext();
    if (initialized_) plugin_->terminate();
  } catch (...) {
    return;  // There is nobody left to tell.
  }

  PluginId id() const final {
    return {text_or_empty(plugin_->getPluginType()), text_or_empty(plugin_->getPluginVersion()),
            text_or_empty(plugin_->getPluginNamespace())};
  }
  IHostPlugin* host_plugin() const final { return dynamic_cast<IHostPlugin*>(plugin_.get()); }

  std::vector<DType> output_dtypes(std::span<const DType> inputs) final {
    std::vector<DataType> types(inputs.size());
    std::ranges::transform(inputs, types.begin(), [](DType dtype) { return to_data_type(dtype); });
    const auto real = std::ranges::find_if(types, is_real);
    std::vector<DType> outputs;
    for (int i = 0; i < plugin_->getNbOutputs(); ++i) {
      const DataType common = real == types.end() ? DataType::kFLOAT : *real;
      outputs.push_back(to_dtype(ext() ? ext()->getOutputDataType(i, types.data(), std::ssize(types)) : common));
    }
    return outputs;
  }

  void save(PluginState& state) final {
    // Zeroed, so that padding which the plugin skips does not differ from build to build.
    state.serialized = Blob::allocate(plugin_->getSerializationSize());
    std::ranges::fill_n(state.serialized.mutable_data(), std::ssize(state.serialized), std::byte{});
    plugin_->serialize(state.serialized.mutable_data());
  }

  void initialize(const std::string& name_space) {
    name_space_ = name_space;  // Some plugins keep the pointer.
    plugin_->setPluginNamespace(name_space_.c_str());
    require_success(plugin_->initialize(), "initialize");
    initialized_ = true;
  }

  std::unique_ptr<PluginAdapter> attach(const std::shared_ptr<Device>& device, int32_t /*tactic*/) final {
    std::unique_ptr<Adapter> clone = make_adapter(plugin_->clone(), "clone");
    clone->allocator_.emplace(device);
    if (clone->ext()) clone->ext()->attachToContext(nullptr, nullptr, &*clone->allocator_);
    return clone;
  }

 protected:
  IPluginV2& plugin() const { return *plugin_; }
  /// Null for a plain IPluginV2.
  nvinfer1::IPluginV2Ext* ext() const {
    return version_of(*plugin_) == PluginVersion::kV2 ? nullptr : static_cast<nvinfer1::IPluginV2Ext*>(plugin_.get());
  }

 private:
  std::string name_space_;
  std::optional<DeviceAllocator> allocator_;
  OwnedPlugin plugin_;
  bool initialized_ = false;
};

/// IPluginV2 and IPluginV2Ext: one type and one format for all real tensors, and fixed dimensions that leave out the
/// batch.
class StaticAdapter : public Adapter {
 public:
  using Adapter::Adapter;

  std::vector<Shape> output_shapes(std::span<const Shape> inputs, std::span<const Shape> /*shape_inputs*/,
                                   ExprBuilder& /*expressions*/) final {
    std::vector<Dims> items;
    for (const Shape& shape : inputs) {
      const std::optional<Ints> item = shape.empty() ? std::nullopt : constants(std::span(shape).subspan(1));
      if (!item) {
        throw Error(ErrorCode::kUnsupported, "it takes a batch of items of fixed size, but input {} has shape [{}]",
                    items.size(), fmt::join(shape, ", "))
            .hint("fix the other dimensions in the profile, or derive from IPluginV2DynamicExt or IPluginV3");
      }
      items.push_back(to_dims(*item));
    }
    require(!inputs.empty(), "it has no input to take the batch size from");
    std::vector<Shape> outputs;
    for (int i = 0; i < plugin().getNbOutputs(); ++i) {
      Shape& shape =
          outputs.emplace_back(to_shape(to_ints(plugin().getOutputDimensions(i, items.data(), std::ssize(items)))));
      shape.insert(shape.begin(), inputs.front().front());
    }
    return outputs;
  }

  bool supports(int position, const PluginTensors& tensors) override {
    const std::vector<DataType> types = types_of(tensors);
    const PluginTensorDesc& asked = tensors.all[position].desc;
    const PluginTensorDesc& common = common_tensor(tensors);
    if (!keeps_batch_apart(asked) || asked.format != (is_real(asked.type) ? common.format : kLINEAR)) return false;
    if (ext() && position >= tensors.input_count) {
      return asked.type == ext()->getOutputDataType(position - tensors.input_count, types.data(), tensors.input_count);
    }
    return !is_real(asked.type) || (asked.type == common.type && plugin().supportsFormat(asked.type, asked.format));
  }

  void configure(const PluginTensors& tensors) override {
    const std::vector<DataType> types = types_of(tensors);
    std::vector<Dims> dims;
    for (const PluginTensorDesc& item : items_of(tensors)) dims.push_back(item.dims);
    const int inputs = tensors.input_count, outputs = tensors.output_count();
    const PluginTensorDesc& common = common_tensor(tensors);
    if (ext()) {
      const auto broadcast = std::make_unique<bool[]>(types.size());
      ext()->configurePlugin(dims.data(), inputs, dims.data() + inputs, outputs, types.data(), types.data() + inputs,
                             broadcast.get(), broadcast.get() + inputs, common.format, max_batch(tensors));
    } else {
      plugin().configureWithFormat(dims.data(), inputs, dims.data() + inputs, outputs, common.type, common.format,
                                   max_batch(tensors));
    }
  }

  int64_t workspace_bytes(const PluginTensors& tensors) final {
    return static_cast<int64_t>(plugin().getWorkspaceSize(max_batch(tensors)));
  }

  void set_shapes(const PluginTensors& /*tensors*/) final {}

  void enqueue(std::span<const PluginTensorDesc> tensors, const Invocation& call) final {
    require_success(plugin().enqueue(static_cast<int32_t>(tensors.front().dims.d[0]), call.inputs.data(),
                                     call.outputs.data(), call.workspace, static_cast<cudaStream_t>(call.stream)),
                    "enqueue");
  }

 protected:
  /// False if its format would take the batch for the channels.
  static bool keeps_batch_apart(const PluginTensorDesc& tensor) {
    return tensor.format == kLINEAR || Packing{tensor.format}.channel_axis(tensor.dims.nbDims) > 0;
  }

  /// The tensors without their batch.
  static std::vector<PluginTensorDesc> items_of(const PluginTensors& tensors) {
    std::vector<PluginTensorDesc> items = tensors.descriptions();
    for (PluginTensorDesc& item : items) std::shift_left(item.dims.d, item.dims.d + item.dims.nbDims--, 1);
    return items;
  }

 private:
  static std::vector<DataType> types_of(const PluginTensors& tensors) {
    std::vector<DataType> types;
    for (const auto& tensor : tensors.all) types.push_back(tensor.desc.type);
    return types;
  }
  /// The one that sets the type and the format.
  static const PluginTensorDesc& common_tensor(const PluginTensors& tensors) {
    const auto real = std::ranges::find_if(tensors.all, [](const auto& tensor) { return is_real(tensor.desc.type); });
    return (real == tensors.all.end() ? tensors.all.front() : *real).desc;
  }
  static int32_t max_batch(const PluginTensors& tensors) {
    return static_cast<int32_t>(std::min<int64_t>(tensors.all.front().max.d[0], INT32_MAX));
  }
};

class IoAdapter final : public StaticAdapter {
 public:
  using StaticAdapter::StaticAdapter;

  bool supports(int position, const PluginTensors& tensors) override {
    return keeps_batch_apart(tensors.all[position].desc) &&
           io().supportsFormatCombination(position, items_of(tensors).data(), tensors.input_count,
                                          tensors.output_count());
  }

  void configure(const PluginTensors& tensors) override {
    const std::vector<PluginTensorDesc> items = items_of(tensors);
    io().configurePlugin(items.data(), tensors.input_count, items.data() + tensors.input_count, tensors.output_count());
  }

 private:
  nvinfer1::IPluginV2IOExt& io() const { return static_cast<nvinfer1::IPluginV2IOExt&>(plugin()); }
};

class DynamicAdapter final : public Adapter {
 public:
  using Adapter::Adapter;

  std::vector<Shape> output_shapes(std::span<const Shape> inputs, std::span<const Shape> /*shape_inputs*/,
                                   ExprBuilder& expressions) override {
    const std::vector<nvinfer1::DimsExprs> given = expressions.wrap(inputs);
    std::vector<Shape> outputs;
    for (int i = 0; i < plugin().getNbOutputs(); ++i) {
      outputs.push_back(
          ExprBuilder::unwrap(dynamic().getOutputDimensions(i, given.data(), std::ssize(given), expressions)));
    }
    return outputs;
  }

  bool supports(int position, const PluginTensors& tensors) override {
    return dynamic().supportsFormatCombination(position, tensors.descriptions().data(), tensors.input_count,
                                               tensors.output_count());
  }

  void configure(const PluginTensors& tensors) override {
    const auto* all = tensors.all.data();
    dynamic().configurePlugin(all, tensors.input_count, all + tensors.input_count, tensors.output_count());
  }

  int64_t workspace_bytes(const PluginTensors& tensors) override {
    const std::vector<PluginTensorDesc> largest = tensors.descriptions(true);
    return static_cast<int64_t>(dynamic().getWorkspaceSize(
        largest.data(), tensors.input_count, largest.data() + tensors.input_count, tensors.output_count()));
  }

  void set_shapes(const PluginTensors& tensors) override { configure(tensors); }

  void enqueue(std::span<const PluginTensorDesc> tensors, const Invocation& call) override {
    require_success(dynamic().enqueue(tensors.data(), tensors.data() + call.inputs.size(), call.inputs.data(),
                                      call.outputs.data(), call.workspace, static_cast<cudaStream_t>(call.stream)),
                    "enqueue");
  }

 private:
  nvinfer1::IPluginV2DynamicExt& dynamic() const { return static_cast<nvinfer1::IPluginV2DynamicExt&>(plugin()); }
};

std::unique_ptr<Adapter> make_adapter(IPluginV2* plugin, std::string_view origin) {
  if (!plugin) throw Error(ErrorCode::kExecution, "its {} returned null", origin);
  OwnedPlugin owned(plugin);
  switch (version_of(*plugin)) {
    case PluginVersion::kV2:
    case PluginVersion::kV2_EXT: return std::make_unique<StaticAdapter>(std::move(owned));
    case PluginVersion::kV2_IOEXT: return std::make_unique<IoAdapter>(std::move(owned));
    case PluginVersion::kV2_DYNAMICEXT: return std::make_unique<DynamicAdapter>(std::move(owned));
  }
  unsupported("its getTensorRTVersion names no interface");
}

}  // namespace

std::unique_ptr<PluginAdapter> adapt(const IPluginV2& plugin) { return make_adapter(plugin.clone(), "clone"); }

std::unique_ptr<PluginAdapter> restore(nvinfer1::IPluginCreator& creator, const PluginId& id,
                                       const PluginState& state) {
  std::unique_ptr<Adapter> adapter =
      make_adapter(creator.deserializePlugin(id.name.c_str(), state.serialized.data(), state.serialized.size()),
                   "deserializePlugin");
  adapter->initialize(id.name_space);
  return adapter;
}

}  // namespace ingot
