#include "api/handles.h"

#include <algorithm>
#include <cmath>

namespace ingot::api {
namespace {

class TensorHandle final : public nv::ITensor {
 public:
  TensorHandle(Definition& definition, NetworkTensor& tensor) : definition_(definition), tensor_(tensor) {}
  const Definition& definition() const { return definition_; }
  NetworkTensor& tensor() const { return tensor_; }

  void setName(const char* name) noexcept override {
    reporter().attempt(__func__, [&] { tensor_.name = text_of(name); });
  }
  const char* getName() const noexcept override { return tensor_.name.c_str(); }
  bool isNetworkInput() const noexcept override { return tensor_.input.has_value(); }
  bool isNetworkOutput() const noexcept override {
    return std::ranges::contains(definition_.network.outputs(), &tensor_);
  }
  bool isShapeTensor() const noexcept override {
    return reporter().attempt(__func__, [&] { return definition_.previewed().is_shape_tensor(tensor_); });
  }

  void setDimensions(const nv::Dims& dims) noexcept override {
    reporter().attempt(__func__, [&] { edit_input().extents = to_ints(dims); });
  }
  nv::Dims getDimensions() const noexcept override {
    return reporter().attempt(__func__, kNoDims, [&] {
      return tensor_.input ? to_dims(tensor_.input->extents) : to_dims(definition_.previewed().type_of(tensor_).shape);
    });
  }
  void setDimensionName(int32_t axis, const char* name) noexcept override {
    reporter().attempt(__func__, [&] {
      InputDeclaration& input = edit_input();
      input.axis_names.resize(input.extents.size());
      item_at(input.axis_names, axis, "axes") = name ? name : "";
    });
  }
  const char* getDimensionName(int32_t axis) const noexcept override {
    if (!tensor_.input || axis < 0 || axis >= std::ssize(tensor_.input->axis_names)) return nullptr;
    const std::string& name = tensor_.input->axis_names[axis];
    return name.empty() ? nullptr : name.c_str();
  }

  void setType(nv::DataType type) noexcept override {
    reporter().attempt(__func__, [&] { tensor_.io_dtype = to_dtype(type); });
    if (tensor_.input) definition_.network.edited();
  }
  nv::DataType getType() const noexcept override {
    return reporter().attempt(__func__, [&] {
      if (tensor_.io_dtype) return to_data_type(*tensor_.io_dtype);
      return to_data_type(tensor_.input ? tensor_.input->dtype : definition_.previewed().type_of(tensor_).dtype);
    });
  }
  void setAllowedFormats(nv::TensorFormats formats) noexcept override { tensor_.formats = formats; }
  nv::TensorFormats getAllowedFormats() const noexcept override { return tensor_.formats; }
  void setLocation(nv::TensorLocation location) noexcept override {
    reporter().attempt(__func__, [&] { definition_.locations[&tensor_] = location; });
  }

  bool setDynamicRange(float min, float max) noexcept override {
    return reporter().attempt(__func__, [&] {
      require(std::isfinite(min) && std::isfinite(max) && min <= max && (min != 0 || max != 0),
              "[{}, {}] is not a range for '{}'", min, max, tensor_.name);
      tensor_.magnitude = std::max(std::abs(min), std::abs(max));
      if (tensor_.input) definition_.network.edited();
    });
  }
  bool dynamicRangeIsSet() const noexcept override { return tensor_.magnitude.has_value(); }
  void resetDynamicRange() noexcept override { tensor_.magnitude.reset(); }
  float getDynamicRangeMax() const noexcept override { return static_cast<float>(tensor_.magnitude.value_or(NAN)); }

 private:
  const Reporter& reporter() const { return definition_.reporter; }
  InputDeclaration& edit_input() {
    require(tensor_.input.has_value(), "'{}' is not an input, so its shape follows from the layers", tensor_.name);
    definition_.network.edited();
    return *tensor_.input;
  }

  Definition& definition_;
  NetworkTensor& tensor_;
};

constexpr uint32_t kStronglyTyped = 1U << std::to_underlying(nv::NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);

}  // namespace

Definition::Definition(nv::NetworkDefinitionCreationFlags creation_flags, std::shared_ptr<const int32_t> max_batch,
                       const Reporter& owner)
    : reporter(owner),
      flags(creation_flags),
      network(owner.log(), (flags & kStronglyTyped) != 0),
      max_batch_(std::move(max_batch)) {}

nv::ITensor* Definition::handle_of(NetworkTensor* tensor) {
  if (!tensor) return nullptr;
  std::shared_ptr<nv::ITensor>& handle = tensors_[tensor];
  if (!handle) handle = std::make_shared<TensorHandle>(*this, *tensor);
  return handle.get();
}

nv::ILayer* Definition::find_handle(const Layer& layer) const {
  const auto found = layers_.find(&layer);
  return found == layers_.end() ? nullptr : found->second.get();
}

NetworkTensor& Definition::tensor_of(const nv::ITensor* tensor) const {
  require(tensor != nullptr, "a tensor is null");
  const auto& handle = static_cast<const TensorHandle&>(*tensor);
  require(&handle.definition() == this, "tensor '{}' belongs to another network", handle.getName());
  return handle.tensor();
}

// A parsed model always has its batch in its shapes.
std::optional<int64_t> Definition::max_implicit_batch() const {
  if (flags != 0 || added_layers_.size() != network.layers().size() || (*max_batch_ == 0 && !implies_batch))
    return std::nullopt;
  return std::max(*max_batch_, 1);
}

Network& Definition::previewed() {
  network.assume_implicit_batch(max_implicit_batch().has_value());
  return network;
}

bool LayerEditor::set_text(const char* call, std::string& to, const char* text) const noexcept {
  return reporter().attempt(call, [&] { to = text_of(text); });
}

nv::ITensor* LayerEditor::input(int index) const noexcept {
  if (index < 0 || index >= std::ssize(layer_.inputs)) return nullptr;
  return reporter().attempt("getInput", [&] { return definition_.handle_of(layer_.inputs[index]); });
}

nv::ITensor* LayerEditor::output(int index) const noexcept {
  return reporter().attempt("getOutput",
                            [&] { return definition_.handle_of(item_at(layer_.outputs, index, "outputs")); });
}

void LayerEditor::set_input(int index, const nv::ITensor& tensor, int most) const noexcept {
  reporter().attempt("setInput", [&] {
    const int count = static_cast<int>(layer_.inputs.size());
    require(index >= 0 && index < std::max(most, count), "layer '{}' has no input {}", layer_.name, index);
    NetworkTensor& source = definition_.tensor_of(&tensor);
    layer_.inputs.resize(std::max(count, index + 1));
    layer_.inputs[index] = &source;
  });
}

void LayerEditor::set_precision(std::optional<nv::DataType> type) const noexcept {
  reporter().attempt("setPrecision", [&] { layer_.precision = type.transform(to_dtype); });
}

void LayerEditor::set_output_type(int index, std::optional<nv::DataType> type) noexcept {
  reporter().attempt("setOutputType", [&] {
    NetworkTensor& tensor = *item_at(layer_.outputs, index, "outputs");
    const std::optional<DType> dtype = type.transform(to_dtype);
    if (dtype && !is_float(*dtype) && dtype != DType::i8) {
      require(definition_.previewed().type_of(tensor).dtype == dtype,
              "layer '{}' does not give {}: add a cast layer after it", layer_.name, *dtype);
    }
    tensor.storage = dtype;
    output_types.erase(index);
    if (type) output_types[index] = *type;
  });
}

nv::DataType LayerEditor::output_type(int index) const noexcept {
  if (const auto set = output_types.find(index); set != output_types.end()) return set->second;
  const nv::ITensor* tensor = output(index);
  return tensor ? tensor->getType() : nv::DataType::kFLOAT;
}

int LayerEditor::default_axis() const noexcept { return layers::default_axis(input(0)->getDimensions().nbDims); }

}  // namespace ingot::api
