#include "api/network_definition.h"

#include <algorithm>
#include <set>

#include "api/layer_handles.h"
#include "api/scopes.h"

namespace ingot::api {
namespace {

using nv::DataType;
using nv::Dims;
using nv::ITensor;
using nv::Weights;
using Tensors = std::span<ITensor* const>;

Tensors tensors_of(ITensor* const* tensors, int32_t count) {
  require(count == 0 || (count > 0 && tensors), "the array of tensors is null, or its count is negative");
  return {tensors, static_cast<size_t>(count)};
}

/// Whether a convolution takes [C, spatial...], as only those of an implicit-batch network do.
bool convolves_without_batch(Network& network) {
  return std::ranges::any_of(network.layers(), [&](const auto& layer) {
    const auto* conv = dynamic_cast<const layers::LayerOf<layers::Convolution>*>(layer.get());
    const NetworkTensor* input = conv ? conv->inputs[0] : nullptr;
    return input && network.problems({&input, 1}).empty() &&
           network.type_of(*input).rank() == conv->settings.window.size.nbDims + 1;
  });
}

/// A handle of the first kind whose settings `layer` has.
template <class Handle, class... Others>
nv::ILayer* make_handle_among(Definition& definition, Layer& layer) {
  if (auto* twin = dynamic_cast<layers::LayerOf<typename Handle::Settings>*>(&layer)) {
    return definition.make_handle<Handle>(*twin);
  }
  if constexpr (sizeof...(Others) > 0) return make_handle_among<Others...>(definition, layer);
  return definition.make_handle<handles::Node>(layer);
}

nv::ILayer* make_parsed_handle(Definition& definition, int index) {
  namespace h = handles;
  return make_handle_among<h::Convolution, h::Deconvolution, h::Pool, h::Lrn, h::Resize, h::Activation, h::ElementWise,
                           h::Unary, h::Scale, h::ParametricRelu, h::Select, h::Identity, h::Cast, h::Quantize,
                           h::Dequantize, h::MatrixMultiply, h::Einsum, h::Reduce, h::Softmax, h::Normalization,
                           h::TopK, h::Constant, h::Concatenation, h::Shuffle, h::Slice, h::Gather, h::Scatter,
                           h::ShapeOf, h::NonZero, h::Squeeze, h::Unsqueeze>(definition,
                                                                             definition.previewed().with_twin(index));
}

class NetworkDefinition final : public Reporting<nv::INetworkDefinition> {
 public:
  NetworkDefinition(nv::NetworkDefinitionCreationFlags flags, std::shared_ptr<const int32_t> max_batch,
                    const Reporter& parent)
      : Reporting(parent), definition_(flags, std::move(max_batch), reporter()) {}
  Definition& definition() const { return definition_; }
  Network& ingotNetwork() noexcept override { return network(); }

  void setName(const char* name) noexcept override {
    attempt(__func__, [&] { name_ = text_of(name); });
  }
  const char* getName() const noexcept override { return name_.c_str(); }
  nv::NetworkDefinitionCreationFlags getFlags() const noexcept override { return definition_.flags; }
  bool hasImplicitBatchDimension() const noexcept override { return definition_.max_implicit_batch().has_value(); }

  ITensor* addInput(const char* name, DataType type, const Dims& dims) noexcept override {
    return attempt(__func__, [&] {
      return definition_.handle_of(&network().add_input(std::string(text_of(name)), {to_dtype(type), to_ints(dims)}));
    });
  }
  int32_t getNbInputs() const noexcept override { return static_cast<int32_t>(network().inputs().size()); }
  ITensor* getInput(int32_t index) const noexcept override {
    return attempt(__func__, [&] { return definition_.handle_of(item_at(network().inputs(), index, "inputs")); });
  }
  void markOutput(ITensor& tensor) noexcept override {
    attempt(__func__, [&] { network().mark_output(definition_.tensor_of(&tensor)); });
  }
  void unmarkOutput(ITensor& tensor) noexcept override {
    attempt(__func__, [&] { network().unmark_output(definition_.tensor_of(&tensor)); });
  }
  bool markDebug(ITensor& tensor) noexcept override {
    return attempt(__func__, [&] { definition_.tensor_of(&tensor).is_debug = true; });
  }
  bool unmarkDebug(ITensor& tensor) noexcept override {
    return attempt(__func__, [&] { definition_.tensor_of(&tensor).is_debug = false; });
  }
  bool isDebugTensor(const ITensor& tensor) const noexcept override {
    return attempt(__func__, [&] { return definition_.tensor_of(&tensor).is_debug; });
  }
  int32_t getNbOutputs() const noexcept override { return static_cast<int32_t>(network().outputs().size()); }
  ITensor* getOutput(int32_t index) const noexcept override {
    return attempt(__func__, [&] { return definition_.handle_of(item_at(network().outputs(), index, "outputs")); });
  }
  int32_t getNbLayers() const noexcept override { return static_cast<int32_t>(network().layers().size()); }
  nv::ILayer* getLayer(int32_t index) const noexcept override {
    return attempt(__func__, [&] {
      nv::ILayer* handle = definition_.find_handle(*item_at(network().layers(), index, "layers"));
      return handle ? handle : make_parsed_handle(definition_, index);
    });
  }
  bool setWeightsName(Weights weights, const char* name) noexcept override {
    return attempt(__func__, [&] {
      require(weights.values != nullptr, "the weights are empty");
      for (const auto& [values, taken] : network().weight_names()) {
        require(values == weights.values || taken != text_of(name), "other weights are named '{}' already", taken);
      }
      network().weight_names()[weights.values] = text_of(name);
    });
  }

  nv::IConvolutionLayer* addConvolutionNd(ITensor& input, int64_t outputs, const Dims& size, Weights kernel,
                                          Weights bias) noexcept override {
    return add<handles::Convolution>(__func__, {&input}, {{window(size), outputs, kernel, bias}});
  }
  nv::IDeconvolutionLayer* addDeconvolutionNd(ITensor& input, int64_t outputs, const Dims& size, Weights kernel,
                                              Weights bias) noexcept override {
    return add<handles::Deconvolution>(__func__, {&input}, {{window(size), outputs, kernel, bias}});
  }
  nv::IPoolingLayer* addPoolingNd(ITensor& input, nv::PoolingType type, const Dims& size) noexcept override {
    return add<handles::Pool>(__func__, {&input}, {window(size), type});
  }
  nv::ILRNLayer* addLRN(ITensor& input, int64_t size, float alpha, float beta, float k) noexcept override {
    return add<handles::Lrn>(__func__, {&input}, {size, alpha, beta, k});
  }
  nv::IPaddingLayer* addPaddingNd(ITensor& input, const Dims& before, const Dims& after) noexcept override {
    return add<handles::Pad>(__func__, {&input}, {before, after});
  }
  nv::IResizeLayer* addResize(ITensor& input) noexcept override { return add<handles::Resize>(__func__, {&input}); }
  nv::IGridSampleLayer* addGridSample(ITensor& input, ITensor& grid) noexcept override {
    return add<handles::GridSample>(__func__, {&input, &grid});
  }
  nv::IActivationLayer* addActivation(ITensor& input, nv::ActivationType type) noexcept override {
    return add<handles::Activation>(__func__, {&input}, {type});
  }
  nv::IElementWiseLayer* addElementWise(ITensor& a, ITensor& b, nv::ElementWiseOperation op) noexcept override {
    return add<handles::ElementWise>(__func__, {&a, &b}, {op});
  }
  nv::IUnaryLayer* addUnary(ITensor& input, nv::UnaryOperation op) noexcept override {
    return add<handles::Unary>(__func__, {&input}, {op});
  }
  nv::IScaleLayer* addScale(ITensor& input, nv::ScaleMode mode, Weights shift, Weights scale,
                            Weights power) noexcept override {
    return add<handles::Scale>(__func__, {&input}, {mode, shift, scale, power});
  }
  nv::IScaleLayer* addScaleNd(ITensor& input, nv::ScaleMode mode, Weights shift, Weights scale, Weights power,
                              int32_t axis) noexcept override {
    return add<handles::Scale>(__func__, {&input}, {mode, shift, scale, power, axis});
  }
  nv::IParametricReLULayer* addParametricReLU(ITensor& input, ITensor& slopes) noexcept override {
    return add<handles::ParametricRelu>(__func__, {&input, &slopes});
  }
  nv::ISelectLayer* addSelect(ITensor& condition, ITensor& if_true, ITensor& if_false) noexcept override {
    return add<handles::Select>(__func__, {&condition, &if_true, &if_false});
  }
  nv::IIdentityLayer* addIdentity(ITensor& input) noexcept override {
    return add<handles::Identity>(__func__, {&input});
  }
  nv::ICastLayer* addCast(ITensor& input, DataType to) noexcept override {
    return add<handles::Cast>(__func__, {&input}, {to});
  }
  nv::IQuantizeLayer* addQuantize(ITensor& input, ITensor& scale, DataType to) noexcept override {
    return add<handles::Quantize>(__func__, {&input, &scale}, {to});
  }
  nv::IDequantizeLayer* addDequantize(ITensor& input, ITensor& scale, DataType to) noexcept override {
    return add<handles::Dequantize>(__func__, {&input, &scale}, {to});
  }
  nv::IMatrixMultiplyLayer* addMatrixMultiply(ITensor& a, nv::MatrixOperation op_a, ITensor& b,
                                              nv::MatrixOperation op_b) noexcept override {
    return add<handles::MatrixMultiply>(__func__, {&a, &b}, {{op_a, op_b}});
  }
  nv::IFullyConnectedLayer* addFullyConnected(ITensor& input, int64_t outputs, Weights kernel,
                                              Weights bias) noexcept override {
    return add<handles::FullyConnected>(__func__, {&input}, {outputs, kernel, bias});
  }
  nv::IReduceLayer* addReduce(ITensor& input, nv::ReduceOperation op, uint32_t axes, bool keep) noexcept override {
    return add<handles::Reduce>(__func__, {&input}, {op, axes, keep});
  }
  nv::ICumulativeLayer* addCumulative(ITensor& input, ITensor& axis, nv::CumulativeOperation /*op*/, bool exclusive,
                                      bool reverse) noexcept override {
    return add<handles::Cumulative>(__func__, {&input, &axis}, {exclusive, reverse});
  }
  nv::ISoftMaxLayer* addSoftMax(ITensor& input) noexcept override { return add<handles::Softmax>(__func__, {&input}); }
  nv::IRaggedSoftMaxLayer* addRaggedSoftMax(ITensor& input, ITensor& lengths) noexcept override {
    return add<handles::RaggedSoftmax>(__func__, {&input, &lengths});
  }
  nv::INormalizationLayer* addNormalization(ITensor& input, ITensor& scale, ITensor& bias,
                                            uint32_t axes) noexcept override {
    return add<handles::Normalization>(__func__, {&input, &scale, &bias}, {axes});
  }
  nv::ITopKLayer* addTopK(ITensor& input, nv::TopKOperation op, int32_t k, uint32_t axes,
                          DataType indices) noexcept override {
    return add<handles::TopK>(__func__, {&input}, {op, k, axes, indices}, 2);
  }
  nv::INMSLayer* addNMS(ITensor& boxes, ITensor& scores, ITensor& most, DataType indices) noexcept override {
    return add<handles::Nms>(__func__, {&boxes, &scores, &most}, {indices}, 2);
  }
  nv::IAttention* addAttention(ITensor& query, ITensor& key, ITensor& value, nv::AttentionNormalizationOp op,
                               bool causal) noexcept override {
    const auto* layer = add<handles::Attention>(__func__, {&query, &key, &value}, {op, causal});
    return layer ? layer->getAttention() : nullptr;
  }
  nv::IRNNv2Layer* addRNNv2(ITensor& input, int32_t count, int32_t hidden, int32_t steps,
                            nv::RNNOperation op) noexcept override {
    return add<handles::Rnn>(__func__, {&input}, {count, hidden, steps, op}, op == nv::RNNOperation::kLSTM ? 3 : 2);
  }
  nv::IConstantLayer* addConstant(const Dims& dims, Weights weights) noexcept override {
    return add<handles::Constant>(__func__, {}, {dims, weights});
  }
  nv::IFillLayer* addFill(const Dims& dims, nv::FillOperation op, DataType type) noexcept override {
    return add<handles::Fill>(__func__, {}, {dims, op, type});
  }
  nv::IShuffleLayer* addShuffle(ITensor& input) noexcept override { return add<handles::Shuffle>(__func__, {&input}); }
  nv::ISliceLayer* addSlice(ITensor& input, const Dims& start, const Dims& size, const Dims& stride) noexcept override {
    return add<handles::Slice>(__func__, {&input}, {start, size, stride});
  }
  nv::IGatherLayer* addGather(ITensor& data, ITensor& indices, int32_t axis) noexcept override {
    return add<handles::Gather>(__func__, {&data, &indices}, {nv::GatherMode::kDEFAULT, axis});
  }
  nv::IGatherLayer* addGatherV2(ITensor& data, ITensor& indices, nv::GatherMode mode) noexcept override {
    return add<handles::Gather>(__func__, {&data, &indices}, {mode});
  }
  nv::IScatterLayer* addScatter(ITensor& data, ITensor& indices, ITensor& updates,
                                nv::ScatterMode mode) noexcept override {
    return add<handles::Scatter>(__func__, {&data, &indices, &updates}, {mode});
  }
  nv::IOneHotLayer* addOneHot(ITensor& indices, ITensor& values, ITensor& depth, int32_t axis) noexcept override {
    return add<handles::OneHot>(__func__, {&indices, &values, &depth}, {axis});
  }
  nv::IReverseSequenceLayer* addReverseSequence(ITensor& input, ITensor& lengths) noexcept override {
    return add<handles::ReverseSequence>(__func__, {&input, &lengths});
  }
  nv::IShapeLayer* addShape(ITensor& input) noexcept override { return add<handles::ShapeOf>(__func__, {&input}); }
  nv::INonZeroLayer* addNonZero(ITensor& input, DataType indices) noexcept override {
    return add<handles::NonZero>(__func__, {&input}, {indices});
  }
  nv::ISqueezeLayer* addSqueeze(ITensor& input, ITensor& axes) noexcept override {
    return add<handles::Squeeze>(__func__, {&input, &axes});
  }
  nv::IUnsqueezeLayer* addUnsqueeze(ITensor& input, ITensor& axes) noexcept override {
    return add<handles::Unsqueeze>(__func__, {&input, &axes});
  }
  nv::IEinsumLayer* addEinsum(ITensor* const* inputs, int32_t count, const char* equation) noexcept override {
    return attempt(__func__, [&] {
      return append<handles::Einsum>(tensors_of(inputs, count), {std::string(text_of(equation))}, 1);
    });
  }
  nv::IConcatenationLayer* addConcatenation(ITensor* const* inputs, int32_t count) noexcept override {
    return attempt(__func__, [&] {
      require(count > 0, "there are no inputs");
      return append<handles::Concatenation>(tensors_of(inputs, count), {}, 1);
    });
  }
  nv::IAssertionLayer* addAssertion(ITensor& condition, const char* message) noexcept override {
    return attempt(__func__, [&] {
      return append<handles::Assertion>(std::array{&condition}, {std::string(text_of(message))}, 0);
    });
  }

  nv::ILoop* addLoop() noexcept override {
    return attempt(__func__, [&] { return keep(make_loop(definition_, scope_name("Loop"))); });
  }
  nv::IIfConditional* addIfConditional() noexcept override {
    return attempt(__func__, [&] { return keep(make_conditional(definition_, scope_name("Conditional"))); });
  }

  nv::IPluginV2Layer* addPluginV2(ITensor* const* inputs, int32_t count, nv::IPluginV2& plugin) noexcept override {
    return attempt(__func__, [&] {
      // What a static plugin is shown depends on the kind of batch, which clients may tell the builder only later.
      if (definition_.flags == 0 && !hasImplicitBatchDimension() && !dynamic_cast<nv::IPluginV2DynamicExt*>(&plugin)) {
        definition_.implies_batch = convolves_without_batch(definition_.previewed());
      }
      nv::IPluginV2* clone = plugin.clone();
      require(clone != nullptr, "the plugin's clone() gave null");
      const std::shared_ptr<nv::IPluginV2> kept(clone, [](nv::IPluginV2* freed) { freed->destroy(); });
      return append<handles::PluginV2>(tensors_of(inputs, count), {kept}, kept->getNbOutputs());
    });
  }
  nv::IPluginV3Layer* addPluginV3(ITensor* const* inputs, int32_t count, ITensor* const* shape_inputs,
                                  int32_t shape_count, nv::IPluginV3& plugin) noexcept override {
    return attempt(__func__, [&] {
      const std::shared_ptr<nv::IPluginV3> kept(plugin.clone());
      auto* capability = kept ? kept->getCapabilityInterface(nv::PluginCapabilityType::kBUILD) : nullptr;
      require(capability != nullptr, "the plugin's clone() gave null, or a plugin that has no kBUILD capability");
      std::vector<ITensor*> all;
      for (const Tensors part : {tensors_of(inputs, count), tensors_of(shape_inputs, shape_count)}) {
        all.insert(all.end(), part.begin(), part.end());
      }
      const int outputs = static_cast<nv::IPluginV3OneBuild*>(capability)->getNbOutputs();
      return append<handles::PluginV3>(all, {kept, shape_count}, outputs);
    });
  }

 private:
  Network& network() const { return definition_.network; }
  static layers::WindowSettings window(const Dims& size) noexcept { return layers::WindowSettings::of_size(size); }

  template <class Handle>
  Handle* append(Tensors inputs, Handle::Settings settings, int outputs) {
    auto layer = std::make_unique<layers::LayerOf<decltype(settings)>>(std::move(settings), network().weight_names());
    for (const ITensor* input : inputs) layer->inputs.push_back(&definition_.tensor_of(input));
    return definition_.add<Handle>(std::move(layer), outputs);
  }
  template <class Handle>
  Handle* add(const char* call, std::initializer_list<ITensor*> inputs, Handle::Settings settings = {},
              int outputs = 1) noexcept {
    return attempt(call, [&] { return append<Handle>(inputs, settings, outputs); });
  }

  std::string scope_name(const char* kind) const { return fmt::format("(Unnamed {}* {})", kind, scopes_.size()); }
  template <class Scope>
  Scope* keep(const std::shared_ptr<Scope>& scope) {
    scopes_.push_back(scope);
    return scope.get();
  }

  std::string name_ = "Unnamed Network 0";
  mutable Definition definition_;  ///< Getters make handles as they go.
  std::vector<std::shared_ptr<void>> scopes_;
};

Definition& definition_of(const nv::INetworkDefinition& network) {
  return static_cast<const NetworkDefinition&>(network).definition();
}

}  // namespace

nv::INetworkDefinition* make_network(nv::NetworkDefinitionCreationFlags flags, std::shared_ptr<const int32_t> max_batch,
                                     const Reporter& parent) {
  return new NetworkDefinition(flags, std::move(max_batch), parent);
}

const Network& checked_network(const nv::INetworkDefinition& network) {
  Definition& definition = definition_of(network);
  for (const auto& [tensor, location] : definition.locations) {
    if (!tensor->input && !std::ranges::contains(definition.network.outputs(), tensor)) continue;
    if ((location == nv::TensorLocation::kHOST) != definition.previewed().is_shape_tensor(*tensor)) {
      unsupported(
          "'{}' cannot be where setLocation puts it: the inputs that are shape tensors are on the host, and all "
          "other tensors on the device",
          tensor->name);
    }
  }
  // Weights are refitted by the names of their layers. A parsed node's weights have names of their own.
  std::set<std::string_view> names;
  for (const Layer* layer : definition.added_layers()) {
    require(names.insert(layer->name).second, "two layers are named '{}'", layer->name);
  }
  return definition.network;
}

void save_metadata(const nv::INetworkDefinition& network, Settings& settings) {
  const Definition& definition = definition_of(network);
  for (const auto& layer : definition.network.layers()) {
    const nv::ILayer* handle = definition.find_handle(*layer);
    if (handle && *handle->getMetadata() != '\0')
      settings.attributes[metadata_key(layer->name)] = handle->getMetadata();
  }
}

std::optional<int64_t> max_implicit_batch(const nv::INetworkDefinition& network) {
  return definition_of(network).max_implicit_batch();
}

}  // namespace ingot::api
