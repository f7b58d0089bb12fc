#pragma once

// The ITensor and ILayer objects that stand for the parts of a network.

#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "NvInferNetwork.h"
#include "api/reporter.h"
#include "network/layers/layers.h"

namespace ingot::api {

/// A network and the handles on its parts, which are made when first asked for, since the parser makes none.
class Definition {
 public:
  /// `max_batch` is what the builder's setMaxBatchSize was or will be given; 0 until then.
  Definition(nv::NetworkDefinitionCreationFlags creation_flags, std::shared_ptr<const int32_t> max_batch,
             const Reporter& owner);

  nv::ITensor* handle_of(NetworkTensor* tensor);
  /// Null for a parsed layer that has no handle yet.
  nv::ILayer* find_handle(const Layer& layer) const;
  /// Makes a layer's handle from this, the layer and `extra`.
  template <class Handle>
  Handle* make_handle(auto& layer, auto&... extra) {
    const auto handle = std::make_shared<Handle>(*this, layer, extra...);
    layers_[&layer] = handle;
    return handle.get();
  }
  /// Throws unless it is one of this network's.
  NetworkTensor& tensor_of(const nv::ITensor* tensor) const;
  template <class Handle, class Kind>
  Handle* add(std::unique_ptr<Kind> layer, int outputs, auto&... extra) {
    Kind& added = *layer;
    added_layers_.push_back(&network.add_layer(std::move(layer), outputs));
    return make_handle<Handle>(added, extra...);
  }

  /// Those that do not come from the parser.
  std::span<const Layer* const> added_layers() const { return added_layers_; }
  std::optional<int64_t> max_implicit_batch() const;
  /// The network, ready for questions about its tensors.
  Network& previewed();

  const Reporter& reporter;
  const nv::NetworkDefinitionCreationFlags flags;
  Network network;
  /// Where the client said that tensors are.
  std::map<const NetworkTensor*, nv::TensorLocation> locations;
  /// Set once the layers show that the batch is implicit, though setMaxBatchSize has not been called yet.
  bool implies_batch = false;

 private:
  std::shared_ptr<const int32_t> max_batch_;
  std::vector<const Layer*> added_layers_;
  std::unordered_map<const NetworkTensor*, std::shared_ptr<nv::ITensor>> tensors_;
  std::unordered_map<const Layer*, std::shared_ptr<nv::ILayer>> layers_;
};

/// What all layers' handles do alike, outside the template so that it is compiled once.
class LayerEditor {
 public:
  LayerEditor(Definition& definition, Layer& layer) : definition_(definition), layer_(layer) {}

  /// From here on a twin speaks for itself.
  void changed() const noexcept {
    definition_.network.edited(&layer_);
    layer_.origin.reset();
  }
  /// Stores `text`, if it is not null.
  bool set_text(const char* call, std::string& to, const char* text) const noexcept;
  nv::ITensor* input(int index) const noexcept;
  nv::ITensor* output(int index) const noexcept;
  /// The layer takes up to `most` inputs, or as many as it has.
  void set_input(int index, const nv::ITensor& tensor, int most) const noexcept;
  void set_precision(std::optional<nv::DataType> type) const noexcept;
  void set_output_type(int index, std::optional<nv::DataType> type) noexcept;
  nv::DataType output_type(int index) const noexcept;
  /// The third axis from the end of the first input.
  int default_axis() const noexcept;

  const Reporter& reporter() const { return definition_.reporter; }
  Network& network() const { return definition_.network; }
  Layer& layer() const { return layer_; }

  std::string metadata;
  std::map<int, nv::DataType> output_types;

 private:
  Definition& definition_;
  Layer& layer_;
};

/// Implements the ILayer part of an interface. `kMostInputs` counts the optional ones.
template <class Interface, nv::LayerType kType, int kMostInputs = 0>
class LayerHandle : public Interface {
 public:
  LayerHandle(Definition& definition, Layer& layer) : editor_(definition, layer) {}

  nv::LayerType getType() const noexcept final { return kType; }
  void setName(const char* name) noexcept final { editor_.set_text(__func__, layer().name, name); }
  const char* getName() const noexcept final { return layer().name.c_str(); }
  void setMetadata(const char* text) noexcept final { editor_.set_text(__func__, editor_.metadata, text); }
  const char* getMetadata() const noexcept final { return editor_.metadata.c_str(); }

  int32_t getNbInputs() const noexcept final { return static_cast<int32_t>(layer().inputs.size()); }
  nv::ITensor* getInput(int32_t index) const noexcept final { return editor_.input(index); }
  void setInput(int32_t index, nv::ITensor& tensor) noexcept final {
    editor_.set_input(index, tensor, kMostInputs);
    changed();
  }
  int32_t getNbOutputs() const noexcept final { return static_cast<int32_t>(layer().outputs.size()); }
  nv::ITensor* getOutput(int32_t index) const noexcept final { return editor_.output(index); }

  void setPrecision(nv::DataType type) noexcept final { editor_.set_precision(type); }
  nv::DataType getPrecision() const noexcept final { return to_data_type(layer().precision.value_or(DType::f32)); }
  bool precisionIsSet() const noexcept final { return layer().precision.has_value(); }
  void resetPrecision() noexcept final { editor_.set_precision(std::nullopt); }
  void setOutputType(int32_t index, nv::DataType type) noexcept final {
    retype(index, type);
    editor_.set_output_type(index, type);
  }
  nv::DataType getOutputType(int32_t index) const noexcept final { return editor_.output_type(index); }
  bool outputTypeIsSet(int32_t index) const noexcept final { return editor_.output_types.contains(index); }
  void resetOutputType(int32_t index) noexcept final {
    retype(index, std::nullopt);
    editor_.set_output_type(index, std::nullopt);
  }

 protected:
  Layer& layer() const { return editor_.layer(); }
  virtual void changed() noexcept { editor_.changed(); }
  /// For the layers whose output's type is one of their settings.
  virtual void convert_output(int /*index*/, std::optional<nv::DataType> /*type*/) noexcept {}

  LayerEditor editor_;

 private:
  /// The model gives a parsed layer its types, so there it is only a pin.
  void retype(int index, std::optional<nv::DataType> type) noexcept {
    if (kType == nv::LayerType::kONNX_NODE || layer().is_parsed) return;
    convert_output(index, type);
    changed();
  }
};

/// A handle on a layer that is no more than its settings.
template <class Interface, nv::LayerType kType, class Kept, int kMostInputs = 0>
class HandleOf : public LayerHandle<Interface, kType, kMostInputs> {
 public:
  using Settings = Kept;
  HandleOf(Definition& definition, layers::LayerOf<Settings>& layer)
      : LayerHandle<Interface, kType, kMostInputs>(definition, layer), my_(layer.settings) {}

 protected:
  void convert_output(int index, std::optional<nv::DataType> type) noexcept final {
    if (index != this->getNbOutputs() - 1) return;
    if constexpr (requires { my_.to = type; }) {
      my_.to = type;
    } else if constexpr (requires { my_.to; }) {
      my_.to = type.value_or(my_.to);
    }
  }

  Settings& my_;
};

}  // namespace ingot::api
