// A node that no built-in operator matches is a plugin: its type names it, and its attributes are its fields.

#include <algorithm>

#include "network/lowering/dims.h"
#include "network/network.h"
#include "network/plugin_options.h"
#include "onnx/lower.h"
#include "plugins/adapter.h"
#include "plugins/lower.h"
#include "plugins/registry.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using nvinfer1::PluginFieldType;

PluginId id_of(const NodeDef& node) {
  const auto text = [&](std::string_view name, const std::string& fallback) {
    const auto found = node.attributes.find(name);
    if (found == node.attributes.end()) return fallback;
    require(std::holds_alternative<std::string>(found->second), "the attribute '{}' must be a string", name);
    return std::get<std::string>(found->second);
  };
  return {node.op_type, text("plugin_version", "1"), text("plugin_namespace", "")};
}

PluginFieldType field_type(DType dtype) {
  switch (dtype) {
    case DType::f16: return PluginFieldType::kFLOAT16;
    case DType::bf16: return PluginFieldType::kBF16;
    case DType::f32: return PluginFieldType::kFLOAT32;
    case DType::f64: return PluginFieldType::kFLOAT64;
    case DType::i8: return PluginFieldType::kINT8;
    case DType::i16: return PluginFieldType::kINT16;
    case DType::i32: return PluginFieldType::kINT32;
    case DType::i64: return PluginFieldType::kINT64;
    default: unsupported("a plugin's field cannot hold a tensor of {}", dtype);
  }
}

/// The attributes that a creator asks for. A field's type follows the attribute, except that integers have 32 bits
/// unless the creator wants 64.
class Fields {
 public:
  Fields(const Context& n, const nvinfer1::PluginFieldCollection* wanted) {
    for (int i = 0; wanted && wanted->fields && i < wanted->nbFields; ++i) {
      const nvinfer1::PluginField& field = wanted->fields[i];
      if (!field.name) continue;
      if (const auto found = n.node.attributes.find(field.name); found != n.node.attributes.end()) {
        std::visit([&](const auto& value) { add(field, value); }, found->second);
      } else if (n.outer.build) {
        n.outer.log.warning("node '{}' lacks the attribute '{}', which its plugin lists", n.node.name, field.name);
      }
    }
    collection_.nbFields = static_cast<int32_t>(fields_.size());
    collection_.fields = fields_.data();
  }

  const nvinfer1::PluginFieldCollection* collection() const { return &collection_; }

 private:
  using Field = nvinfer1::PluginField;

  void keep(const Field& field, const Blob& bytes, PluginFieldType type, int64_t length) {
    fields_.emplace_back(field.name, storage_.emplace_back(bytes).data(), type, static_cast<int32_t>(length));
  }
  void add(const Field& field, const Tensor& tensor) {
    keep(field, tensor.bytes, field_type(tensor.dtype), tensor.count());
  }
  void add(const Field& field, const TensorDef& tensor) { add(field, tensor.tensor); }
  void add(const Field& field, int64_t value) { add(field, Ints{value}); }
  void add(const Field& field, double value) { add(field, std::vector{value}); }
  void add(const Field& field, const std::string& value) { add(field, std::vector{value}); }

  void add(const Field& field, const Ints& values) {
    const bool is_wide = field.type == PluginFieldType::kINT64;
    require(is_wide || std::ranges::all_of(values, std::in_range<int32_t, int64_t>), "'{}' does not fit 32 bits",
            field.name);
    add(field, Tensor::from_integers(is_wide ? DType::i64 : DType::i32, {std::ssize(values)}, values));
  }
  void add(const Field& field, const std::vector<double>& values) {
    add(field, Tensor::from_doubles(DType::f32, {std::ssize(values)}, values));
  }
  void add(const Field& field, const std::vector<std::string>& values) {
    std::string text;
    for (const std::string& value : values) text += value + '\0';
    keep(field, Blob::copy_of(text), PluginFieldType::kCHAR, std::ssize(text));
  }
  static void add(const Field& field, std::monostate /*other*/) {
    unsupported("the attribute '{}' cannot be a plugin's field", field.name);
  }
  static void add(const Field& field, const std::shared_ptr<const GraphDef>& /*graph*/) {
    add(field, std::monostate());
  }

  std::vector<Blob> storage_;
  std::vector<Field> fields_;
  nvinfer1::PluginFieldCollection collection_{};
};

std::vector<Value> lower_v2(const Context& n, nvinfer1::IPluginCreator& creator, std::span<const Value> inputs) {
  const Fields fields(n, creator.getFieldNames());
  const auto destroy = [](nvinfer1::IPluginV2* plugin) { plugin->destroy(); };
  const std::unique_ptr<nvinfer1::IPluginV2, decltype(destroy)> plugin(
      creator.createPlugin(n.node.name.c_str(), fields.collection()));
  require(plugin != nullptr, "the plugin's creator rejected the node's attributes");
  return add_plugin(n.b, *plugin, inputs, plugin_options(n.outer, n.layer));
}

std::vector<Value> lower_v3(const Context& n, nvinfer1::IPluginCreatorV3One& creator, std::span<const Value> all) {
  const Fields fields(n, creator.getFieldNames());
  const std::unique_ptr<nvinfer1::IPluginV3> plugin(
      creator.createPlugin(n.node.name.c_str(), fields.collection(), nvinfer1::TensorRTPhase::kBUILD));
  require(plugin != nullptr, "the plugin's creator rejected the node's attributes");
  const Ints shape_indices = n.integers("tensorrt_plugin_shape_input_indices");
  std::vector<Value> inputs;
  std::vector<Value> shape_inputs;
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    if (std::ranges::contains(shape_indices, i)) {
      shape_inputs.push_back(n.b.add(DimValues{all[i].type(), lowering::read_dims(n.b(all[i]))}, {}));
    } else {
      inputs.push_back(all[i]);
    }
  }
  return add_plugin(n.b, *plugin, inputs, shape_inputs, plugin_options(n.outer, n.layer));
}

}  // namespace

void check_plugin_node(const NodeDef& node) {
  const PluginId id = id_of(node);
  try {
    find_creator(id);
  } catch (const Error& error) {
    unsupported("the operator is not supported, and {}", error.what());
  }
}

Results lower_plugin_node(const Context& n) {
  std::vector<Value> inputs;
  for (size_t i = 0; i < n.inputs.size(); ++i) {
    if (n.has(i)) inputs.push_back(n.input(i));
  }
  const PluginCreator creator = find_creator(id_of(n.node));
  return call_plugin([&] { return creator.v2 ? lower_v2(n, *creator.v2, inputs) : lower_v3(n, *creator.v3, inputs); });
}

}  // namespace ingot::onnx
