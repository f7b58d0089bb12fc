#include "binding.h"

namespace ingot::python {
namespace {

using Network = INetworkDefinition;
using NetworkObject = nb::pointer_and_handle<Network>;
using MaybeWeights = std::optional<HeldWeights>;
using Tensors = std::vector<ITensor*>;

int32_t count(const Tensors& tensors) {
  if (std::ranges::count(tensors, nullptr) > 0) throw nb::type_error("a list of inputs holds None");
  return static_cast<int32_t>(tensors.size());
}

/// The Python object of a layer that may have weights. It knows its network, which keeps new weights alive.
template <class Get>
auto with_network(NetworkObject network, const Get& get) {
  auto* layer = call_ingot(get);
  nb::object result = nb::cast(layer, nb::rv_policy::reference_internal, network.h);
  if (layer) result.attr("_network") = network.h;
  return nb::typed<nb::object, std::remove_pointer_t<decltype(layer)>>(result);
}

void bind_structures(nb::module_& module) {
  ApiClass<ILoop>(module, "ILoop")
      .property("name", INGOT_PAIR(Name))
      .part("add_trip_limit", &ILoop::addTripLimit, "tensor"_a, "kind"_a)
      .part("add_recurrence", &ILoop::addRecurrence, "initial_value"_a)
      .part("add_iterator", &ILoop::addIterator, "tensor"_a, "axis"_a = 0, "reverse"_a = false)
      .part("add_loop_output", &ILoop::addLoopOutput, "tensor"_a, "kind"_a, "axis"_a = 0);
  ApiClass<IAttention>(module, "IAttention")
      .property("name", INGOT_PAIR(Name))
      .property("causal", INGOT_PAIR(Causal))
      .property("norm_op", INGOT_PAIR(NormalizationOperation))
      .property("decomposable", INGOT_PAIR(Decomposable))
      .tensor("mask", INGOT_PAIR(Mask))
      .getter("num_inputs", &IAttention::getNbInputs)
      .getter("num_outputs", &IAttention::getNbOutputs)
      .part("get_input", &IAttention::getInput, "index"_a)
      .part("get_output", &IAttention::getOutput, "index"_a)
      .method("set_input", &IAttention::setInput, "index"_a, "tensor"_a);
  ApiClass<IIfConditional>(module, "IIfConditional")
      .property("name", INGOT_PAIR(Name))
      .part("set_condition", &IIfConditional::setCondition, "condition"_a)
      .part("add_input", &IIfConditional::addInput, "input"_a)
      .part("add_output", &IIfConditional::addOutput, "true_subgraph_output"_a, "false_subgraph_output"_a);
}

/// Binds addConvolutionNd or addDeconvolutionNd, under its present name and that of TensorRT 7 and 8.
template <class Add>
void bind_filter(ApiClass<Network>& network, const std::string& name, Add add) {
  const auto add_filter = [add](NetworkObject self, ITensor& input, int64_t maps, const Dims& size,
                                const MaybeWeights& kernel, const MaybeWeights& bias) {
    const Weights lent[] = {lend(self.h, kernel), lend(self.h, bias)};
    return with_network(self, [&] { return (self.p->*add)(input, maps, size, lent[0], lent[1]); });
  };
  for (const std::string& spelling : {name, name + "_nd"}) {
    network.unguarded(spelling.c_str(), add_filter, "input"_a, "num_output_maps"_a, "kernel_shape"_a, "kernel"_a.none(),
                      "bias"_a = nb::none());
  }
}

void bind_weighted_layers(ApiClass<Network>& network) {
  const auto add_fully_connected = [](NetworkObject self, ITensor& input, int64_t outputs, const MaybeWeights& kernel,
                                      const MaybeWeights& bias) {
    const Weights lent[] = {lend(self.h, kernel), lend(self.h, bias)};
    return with_network(self, [&] { return self.p->addFullyConnected(input, outputs, lent[0], lent[1]); });
  };
  const auto add_scale = [](NetworkObject self, ITensor& input, ScaleMode mode, const MaybeWeights& shift,
                            const MaybeWeights& scale, const MaybeWeights& power, std::optional<int32_t> axis) {
    const Weights lent[] = {lend(self.h, shift), lend(self.h, scale), lend(self.h, power)};
    return with_network(self, [&] {
      return axis ? self.p->addScaleNd(input, mode, lent[0], lent[1], lent[2], *axis)
                  : self.p->addScale(input, mode, lent[0], lent[1], lent[2]);
    });
  };
  const auto add_constant = [](NetworkObject self, const Dims& shape, const HeldWeights& weights) {
    const Weights lent = lend(self.h, weights);
    return with_network(self, [&] { return self.p->addConstant(shape, lent); });
  };
  const auto add_rnn = [](NetworkObject self, ITensor& input, int32_t layers, int32_t hidden, int32_t steps,
                          RNNOperation op) {
    return with_network(self, [&] { return self.p->addRNNv2(input, layers, hidden, steps, op); });
  };
  const auto set_weights_name = [](Network& self, const HeldWeights& held, const char* name) {
    return call_ingot([&] { return self.setWeightsName(held.weights, name); });
  };
  bind_filter(network, "add_convolution", &Network::addConvolutionNd);
  bind_filter(network, "add_deconvolution", &Network::addDeconvolutionNd);
  for (const char* name : {"add_scale", "add_scale_nd"}) {
    network.unguarded(name, add_scale, "input"_a, "mode"_a, "shift"_a = nb::none(), "scale"_a = nb::none(),
                      "power"_a = nb::none(), "channel_axis"_a = nb::none());
  }
  network
      .unguarded("add_fully_connected", add_fully_connected, "input"_a, "num_outputs"_a, "kernel"_a.none(),
                 "bias"_a = nb::none())
      .unguarded("add_constant", add_constant, "shape"_a, "weights"_a)
      .unguarded("add_rnn_v2", add_rnn, "input"_a, "layer_count"_a, "hidden_size"_a, "max_seq_length"_a, "op"_a)
      .unguarded("set_weights_name", set_weights_name, "weights"_a, "name"_a);
}

void bind_list_layers(ApiClass<Network>& network) {
  const auto add_concatenation = [](Network& self, const Tensors& inputs) {
    return self.addConcatenation(inputs.data(), count(inputs));
  };
  const auto add_einsum = [](Network& self, const Tensors& inputs, const char* equation) {
    return self.addEinsum(inputs.data(), count(inputs), equation);
  };
  const auto add_plugin_v3 = [](NetworkObject self, const Tensors& inputs, const Tensors& shapes, nb::handle object) {
    IPluginV3& plugin = plugin_v3(self.h, object);
    return with_network(
        self, [&] { return self.p->addPluginV3(inputs.data(), count(inputs), shapes.data(), count(shapes), plugin); });
  };
  const auto add_plugin_v2 = [add_plugin_v3](NetworkObject self, const Tensors& inputs, nb::handle object) {
    using Layer = nb::typed<nb::object, ILayer>;
    if (nb::hasattr(object, "_as_v3")) return Layer(add_plugin_v3(self, inputs, {}, object.attr("_as_v3")()));
    IPluginV2& plugin = plugin_v2(object);
    return Layer(with_network(self, [&] { return self.p->addPluginV2(inputs.data(), count(inputs), plugin); }));
  };
  network.part("add_concatenation", add_concatenation, "inputs"_a)
      .part("add_einsum", add_einsum, "inputs"_a, "equation"_a)
      .unguarded("add_plugin_v2", add_plugin_v2, "inputs"_a, "plugin"_a)
      .unguarded("add_plugin_v3", add_plugin_v3, "inputs"_a, "shape_inputs"_a, "plugin"_a);
}

void bind_plain_layers(ApiClass<Network>& network) {
  for (const char* name : {"add_pooling", "add_pooling_nd"}) {
    network.part(name, &Network::addPoolingNd, "input"_a, "type"_a, "window_size"_a);
  }
  for (const char* name : {"add_padding", "add_padding_nd"}) {
    network.part(name, &Network::addPaddingNd, "input"_a, "pre_padding"_a, "post_padding"_a);
  }
  for (const char* name : {"add_normalization", "add_normalization_v2"}) {
    network.part(name, &Network::addNormalization, "input"_a, "scale"_a, "bias"_a, "axesMask"_a);
  }
  const auto indices_type = "indices_type"_a = DataType::kINT32;
  network.part("add_lrn", &Network::addLRN, "input"_a, "window"_a, "alpha"_a, "beta"_a, "k"_a)
      .part("add_resize", &Network::addResize, "input"_a)
      .part("add_grid_sample", &Network::addGridSample, "input"_a, "grid"_a)
      .part("add_activation", &Network::addActivation, "input"_a, "type"_a)
      .part("add_elementwise", &Network::addElementWise, "input1"_a, "input2"_a, "op"_a)
      .part("add_unary", &Network::addUnary, "input"_a, "op"_a)
      .part("add_parametric_relu", &Network::addParametricReLU, "input"_a, "slopes"_a)
      .part("add_select", &Network::addSelect, "condition"_a, "then_input"_a, "else_input"_a)
      .part("add_identity", &Network::addIdentity, "input"_a)
      .part("add_cast", &Network::addCast, "input"_a, "to_type"_a)
      .part("add_quantize", &Network::addQuantize, "input"_a, "scale"_a, "output_type"_a = DataType::kINT8)
      .part("add_dequantize", &Network::addDequantize, "input"_a, "scale"_a, "output_type"_a = DataType::kFLOAT)
      .part("add_matrix_multiply", &Network::addMatrixMultiply, "input0"_a, "op0"_a, "input1"_a, "op1"_a)
      .part("add_reduce", &Network::addReduce, "input"_a, "op"_a, "axes"_a, "keep_dims"_a)
      .part("add_cumulative", &Network::addCumulative, "input"_a, "axis"_a, "op"_a, "exclusive"_a, "reverse"_a)
      .part("add_softmax", &Network::addSoftMax, "input"_a)
      .part("add_ragged_softmax", &Network::addRaggedSoftMax, "input"_a, "bounds"_a)
      .part("add_topk", &Network::addTopK, "input"_a, "op"_a, "k"_a, "axes"_a, indices_type)
      .part("add_nms", &Network::addNMS, "boxes"_a, "scores"_a, "max_output_boxes_per_class"_a, indices_type)
      .part("add_fill", &Network::addFill, "shape"_a, "op"_a, "output_type"_a = DataType::kFLOAT)
      .part("add_shuffle", &Network::addShuffle, "input"_a)
      .part("add_slice", &Network::addSlice, "input"_a, "start"_a, "shape"_a, "stride"_a)
      .part("add_gather", &Network::addGather, "input"_a, "indices"_a, "axis"_a)
      .part("add_gather_v2", &Network::addGatherV2, "input"_a, "indices"_a, "mode"_a)
      .part("add_scatter", &Network::addScatter, "data"_a, "indices"_a, "updates"_a, "mode"_a)
      .part("add_one_hot", &Network::addOneHot, "indices"_a, "values"_a, "depth"_a, "axis"_a)
      .part("add_reverse_sequence", &Network::addReverseSequence, "input"_a, "sequence_lens"_a)
      .part("add_shape", &Network::addShape, "input"_a)
      .part("add_non_zero", &Network::addNonZero, "input"_a, indices_type)
      .part("add_squeeze", &Network::addSqueeze, "input"_a, "axes"_a)
      .part("add_unsqueeze", &Network::addUnsqueeze, "input"_a, "axes"_a)
      .part("add_assertion", &Network::addAssertion, "condition"_a, "message"_a)
      .part("add_attention", &Network::addAttention, "query"_a, "key"_a, "value"_a, "norm_op"_a, "causal"_a)
      .part("add_loop", &Network::addLoop)
      .part("add_if_conditional", &Network::addIfConditional);
}

}  // namespace

void bind_network(nb::module_& module) {
  bind_structures(module);

  const auto get_layer = [](NetworkObject self, int32_t index) {
    ILayer* layer = call_ingot([&] { return self.p->getLayer(index); });
    if (!layer) return nb::typed<nb::object, ILayer>(nb::none());
    // An object of its own, never the one that add_* returned; layers.py says why.
    const nb::object known = nb::cast(layer, nb::rv_policy::reference_internal, self.h);
    const nb::object listed = nb::inst_reference(known.type(), nb::inst_ptr<void>(known), self.h);
    listed.attr("_network") = self.h;
    listed.attr("_is_listed") = true;
    return nb::typed<nb::object, ILayer>(listed);
  };
  const auto get_item = [get_layer](NetworkObject self, int32_t index) {
    return get_layer(self, checked_index(index, self.p->getNbLayers()));
  };
  ApiClass<Network> network(module, "INetworkDefinition");
  network.property("name", INGOT_PAIR(Name))
      .getter("flags", &Network::getFlags)
      .getter("has_implicit_batch_dimension", &Network::hasImplicitBatchDimension)
      .getter("num_inputs", &Network::getNbInputs)
      .getter("num_outputs", &Network::getNbOutputs)
      .getter("num_layers", &Network::getNbLayers)
      .method("get_flag", &Network::getFlag, "flag"_a)
      .part("add_input", &Network::addInput, "name"_a, "dtype"_a, "shape"_a)
      .part("get_input", &Network::getInput, "index"_a)
      .part("get_output", &Network::getOutput, "index"_a)
      .method("mark_output", &Network::markOutput, "tensor"_a)
      .method("unmark_output", &Network::unmarkOutput, "tensor"_a)
      .method("mark_output_for_shapes", &Network::markOutputForShapes, "tensor"_a)
      .method("unmark_output_for_shapes", &Network::unmarkOutputForShapes, "tensor"_a)
      .method("mark_debug", &Network::markDebug, "tensor"_a)
      .method("unmark_debug", &Network::unmarkDebug, "tensor"_a)
      .method("is_debug_tensor", &Network::isDebugTensor, "tensor"_a)
      .getter("has_explicit_precision", &Network::hasExplicitPrecision)
      .error_recorder()
      .unguarded("get_layer", get_layer, "index"_a)
      .unguarded("__getitem__", get_item)
      .method("__len__", &Network::getNbLayers)
      .method("__bool__", [](const Network&) { return true; });
  allow_with(network.type);
  bind_weighted_layers(network);
  bind_list_layers(network);
  bind_plain_layers(network);
}

}  // namespace ingot::python
