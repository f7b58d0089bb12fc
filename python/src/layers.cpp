#include <map>

#include "binding.h"

namespace ingot::python {
namespace {

std::map<LayerType, const std::type_info*> interfaces;

/// Binds the interface L of the layers of `type`.
template <class L, class Base = ILayer>
ApiClass<L, Base> layer(nb::module_& module, const char* name, LayerType type) {
  interfaces[type] = &typeid(L);
  return {module, name};
}

void bind_tensor(nb::module_& module) {
  using Range = std::optional<std::vector<float>>;
  const auto get_range = [](const ITensor& tensor) {
    return tensor.dynamicRangeIsSet() ? Range({tensor.getDynamicRangeMin(), tensor.getDynamicRangeMax()}) : Range();
  };
  const auto set_range = [](ITensor& tensor, const std::vector<float>& range) {
    if (range.size() != 2 || !tensor.setDynamicRange(range[0], range[1])) {
      throw nb::value_error("a dynamic range is a finite (min, max)");
    }
  };
  ApiClass<ITensor>(module, "ITensor")
      .property("name", INGOT_PAIR(Name))
      .property("shape", INGOT_PAIR(Dimensions))
      .property("dtype", INGOT_PAIR(Type))
      .property("allowed_formats", INGOT_PAIR(AllowedFormats))
      .property("dynamic_range", get_range, set_range)
      .property("location", INGOT_PAIR(Location))
      .getter("broadcast_across_batch", &ITensor::getBroadcastAcrossBatch)
      .getter("is_network_input", &ITensor::isNetworkInput)
      .getter("is_network_output", &ITensor::isNetworkOutput)
      .getter("is_shape_tensor", &ITensor::isShapeTensor)
      .getter("is_execution_tensor", &ITensor::isExecutionTensor)
      .method("set_dynamic_range", &ITensor::setDynamicRange, "min"_a, "max"_a)
      .method("reset_dynamic_range", &ITensor::resetDynamicRange)
      .method("set_dimension_name", &ITensor::setDimensionName, "index"_a, "name"_a)
      .method("get_dimension_name", &ITensor::getDimensionName, "index"_a);
}

void bind_base(nb::module_& module) {
  ApiClass<ILayer>(module, "ILayer", nb::dynamic_attr())
      .property("name", INGOT_PAIR(Name))
      .property("metadata", INGOT_PAIR(Metadata))
      .property("precision", INGOT_PAIR(Precision))
      .getter("type", &ILayer::getType)
      .getter("num_inputs", &ILayer::getNbInputs)
      .getter("num_outputs", &ILayer::getNbOutputs)
      .getter("precision_is_set", &ILayer::precisionIsSet)
      .part("get_input", &ILayer::getInput, "index"_a)
      .part("get_output", &ILayer::getOutput, "index"_a)
      .method("set_input", &ILayer::setInput, "index"_a, "tensor"_a)
      .unguarded(
          "__eq__", [](const ILayer& self, const ILayer& other) { return &self == &other; }, nb::is_operator())
      .unguarded("__hash__", [](const ILayer& self) { return address(&self); })
      .method("reset_precision", &ILayer::resetPrecision)
      .method("set_output_type", &ILayer::setOutputType, "index"_a, "dtype"_a)
      .method("get_output_type", &ILayer::getOutputType, "index"_a)
      .method("output_type_is_set", &ILayer::outputTypeIsSet, "index"_a)
      .method("reset_output_type", &ILayer::resetOutputType, "index"_a);
}

// The names without "_nd" are those of TensorRT 7 and 8.
void bind_windows(nb::module_& module) {
  ApiClass<IWindowLayer, ILayer>(module, "IWindowLayer")
      .property("stride_nd", INGOT_PAIR(StrideNd))
      .property("stride", INGOT_PAIR(StrideNd))
      .property("padding_nd", INGOT_PAIR(PaddingNd))
      .property("padding", INGOT_PAIR(PaddingNd))
      .property("pre_padding", INGOT_PAIR(PrePadding))
      .property("post_padding", INGOT_PAIR(PostPadding))
      .property("padding_mode", INGOT_PAIR(PaddingMode));
  ApiClass<IFilterLayer, IWindowLayer>(module, "IFilterLayer")
      .property("num_output_maps", INGOT_PAIR(NbOutputMaps))
      .property("num_groups", INGOT_PAIR(NbGroups))
      .property("kernel_size_nd", INGOT_PAIR(KernelSizeNd))
      .property("kernel_size", INGOT_PAIR(KernelSizeNd))
      .property("dilation_nd", INGOT_PAIR(DilationNd))
      .property("dilation", INGOT_PAIR(DilationNd))
      .weights("kernel", INGOT_PAIR(KernelWeights))
      .weights("bias", INGOT_PAIR(BiasWeights));
  layer<IConvolutionLayer, IFilterLayer>(module, "IConvolutionLayer", LayerType::kCONVOLUTION);
  layer<IDeconvolutionLayer, IFilterLayer>(module, "IDeconvolutionLayer", LayerType::kDECONVOLUTION);
  layer<IPoolingLayer, IWindowLayer>(module, "IPoolingLayer", LayerType::kPOOLING)
      .property("type", INGOT_PAIR(PoolingType))
      .property("window_size_nd", INGOT_PAIR(WindowSizeNd))
      .property("window_size", INGOT_PAIR(WindowSizeNd))
      .property("blend_factor", INGOT_PAIR(BlendFactor))
      .property("average_count_excludes_padding", INGOT_PAIR(AverageCountExcludesPadding));
  layer<ILRNLayer>(module, "ILRNLayer", LayerType::kLRN)
      .property("window_size", INGOT_PAIR(WindowSize))
      .property("alpha", INGOT_PAIR(Alpha))
      .property("beta", INGOT_PAIR(Beta))
      .property("k", INGOT_PAIR(K));
  layer<IPaddingLayer>(module, "IPaddingLayer", LayerType::kPADDING)
      .property("pre_padding_nd", INGOT_PAIR(PrePaddingNd))
      .property("post_padding_nd", INGOT_PAIR(PostPaddingNd))
      .property("pre_padding", INGOT_PAIR(PrePaddingNd))
      .property("post_padding", INGOT_PAIR(PostPaddingNd));
  layer<IGridSampleLayer>(module, "IGridSampleLayer", LayerType::kGRID_SAMPLE)
      .property("interpolation_mode", INGOT_PAIR(InterpolationMode))
      .property("align_corners", INGOT_PAIR(AlignCorners))
      .property("sample_mode", INGOT_PAIR(SampleMode));

  const auto get_scales = [](const IResizeLayer& resize) {
    std::vector<float> scales(std::max(resize.getScales(0, nullptr), 0));
    resize.getScales(static_cast<int32_t>(scales.size()), scales.data());
    return scales;
  };
  const auto set_scales = [](IResizeLayer& resize, const std::vector<float>& scales) {
    resize.setScales(scales.data(), static_cast<int32_t>(scales.size()));
  };
  layer<IResizeLayer>(module, "IResizeLayer", LayerType::kRESIZE)
      .property("shape", INGOT_PAIR(OutputDimensions))
      .property("scales", get_scales, set_scales)
      .property("resize_mode", INGOT_PAIR(ResizeMode))
      .property("coordinate_transformation", INGOT_PAIR(CoordinateTransformation))
      .property("selector_for_single_pixel", INGOT_PAIR(SelectorForSinglePixel))
      .property("nearest_rounding", INGOT_PAIR(NearestRounding))
      .property("cubic_coeff", INGOT_PAIR(CubicCoeff))
      .property("exclude_outside", INGOT_PAIR(ExcludeOutside))
      .property("align_corners", INGOT_PAIR(AlignCorners));
}

void bind_elementwise(nb::module_& module) {
  layer<IActivationLayer>(module, "IActivationLayer", LayerType::kACTIVATION)
      .property("type", INGOT_PAIR(ActivationType))
      .property("alpha", INGOT_PAIR(Alpha))
      .property("beta", INGOT_PAIR(Beta));
  layer<IElementWiseLayer>(module, "IElementWiseLayer", LayerType::kELEMENTWISE).property("op", INGOT_PAIR(Operation));
  layer<IUnaryLayer>(module, "IUnaryLayer", LayerType::kUNARY).property("op", INGOT_PAIR(Operation));
  layer<IScaleLayer>(module, "IScaleLayer", LayerType::kSCALE)
      .property("mode", INGOT_PAIR(Mode))
      .property("channel_axis", INGOT_PAIR(ChannelAxis))
      .weights("shift", INGOT_PAIR(Shift))
      .weights("scale", INGOT_PAIR(Scale))
      .weights("power", INGOT_PAIR(Power));
  layer<IParametricReLULayer>(module, "IParametricReLULayer", LayerType::kPARAMETRIC_RELU);
  layer<ISelectLayer>(module, "ISelectLayer", LayerType::kSELECT);
  layer<IIdentityLayer>(module, "IIdentityLayer", LayerType::kIDENTITY);
  layer<ICastLayer>(module, "ICastLayer", LayerType::kCAST).property("to_type", INGOT_PAIR(ToType));
  ApiClass<IQuantizationLayer, ILayer>(module, "IQuantizationLayer")
      .property("axis", INGOT_PAIR(Axis))
      .property("to_type", INGOT_PAIR(ToType));
  layer<IQuantizeLayer, IQuantizationLayer>(module, "IQuantizeLayer", LayerType::kQUANTIZE);
  layer<IDequantizeLayer, IQuantizationLayer>(module, "IDequantizeLayer", LayerType::kDEQUANTIZE);
}

void bind_reductions(nb::module_& module) {
  auto product = layer<IMatrixMultiplyLayer>(module, "IMatrixMultiplyLayer", LayerType::kMATRIX_MULTIPLY);
  for (const int32_t input : {0, 1}) {
    product.property(
        input == 0 ? "op0" : "op1", [input](const IMatrixMultiplyLayer& self) { return self.getOperation(input); },
        [input](IMatrixMultiplyLayer& self, MatrixOperation op) { self.setOperation(input, op); });
  }
  layer<IFullyConnectedLayer>(module, "IFullyConnectedLayer", LayerType::kFULLY_CONNECTED)
      .property("num_output_channels", INGOT_PAIR(NbOutputChannels))
      .weights("kernel", INGOT_PAIR(KernelWeights))
      .weights("bias", INGOT_PAIR(BiasWeights));
  layer<IEinsumLayer>(module, "IEinsumLayer", LayerType::kEINSUM).property("equation", INGOT_PAIR(Equation));
  layer<IReduceLayer>(module, "IReduceLayer", LayerType::kREDUCE)
      .property("op", INGOT_PAIR(Operation))
      .property("axes", INGOT_PAIR(ReduceAxes))
      .property("keep_dims", INGOT_PAIR(KeepDimensions));
  layer<ICumulativeLayer>(module, "ICumulativeLayer", LayerType::kCUMULATIVE)
      .property("op", INGOT_PAIR(Operation))
      .property("exclusive", INGOT_PAIR(Exclusive))
      .property("reverse", INGOT_PAIR(Reverse));
  layer<ISoftMaxLayer>(module, "ISoftMaxLayer", LayerType::kSOFTMAX).property("axes", INGOT_PAIR(Axes));
  layer<IRaggedSoftMaxLayer>(module, "IRaggedSoftMaxLayer", LayerType::kRAGGED_SOFTMAX);
  layer<INormalizationLayer>(module, "INormalizationLayer", LayerType::kNORMALIZATION)
      .property("epsilon", INGOT_PAIR(Epsilon))
      .property("axes", INGOT_PAIR(Axes))
      .property("num_groups", INGOT_PAIR(NbGroups))
      .property("compute_precision", INGOT_PAIR(ComputePrecision));
  layer<ITopKLayer>(module, "ITopKLayer", LayerType::kTOPK)
      .property("op", INGOT_PAIR(Operation))
      .property("k", INGOT_PAIR(K))
      .property("axes", INGOT_PAIR(ReduceAxes));
  layer<INMSLayer>(module, "INMSLayer", LayerType::kNMS)
      .property("bounding_box_format", INGOT_PAIR(BoundingBoxFormat))
      .property("topk_box_limit", INGOT_PAIR(TopKBoxLimit));
}

void bind_movement(nb::module_& module) {
  layer<IConstantLayer>(module, "IConstantLayer", LayerType::kCONSTANT)
      .property("shape", INGOT_PAIR(Dimensions))
      .weights("weights", INGOT_PAIR(Weights));
  layer<IFillLayer>(module, "IFillLayer", LayerType::kFILL)
      .property("shape", INGOT_PAIR(Dimensions))
      .property("operation", INGOT_PAIR(Operation))
      .property("alpha", INGOT_PAIR(Alpha))
      .property("beta", INGOT_PAIR(Beta))
      .property("to_type", INGOT_PAIR(ToType));
  layer<IConcatenationLayer>(module, "IConcatenationLayer", LayerType::kCONCATENATION)
      .property("axis", INGOT_PAIR(Axis));
  layer<IShuffleLayer>(module, "IShuffleLayer", LayerType::kSHUFFLE)
      .property("first_transpose", INGOT_PAIR(FirstTranspose))
      .property("reshape_dims", INGOT_PAIR(ReshapeDimensions))
      .property("second_transpose", INGOT_PAIR(SecondTranspose))
      .property("zero_is_placeholder", INGOT_PAIR(ZeroIsPlaceholder));
  layer<ISliceLayer>(module, "ISliceLayer", LayerType::kSLICE)
      .property("start", INGOT_PAIR(Start))
      .property("shape", INGOT_PAIR(Size))
      .property("stride", INGOT_PAIR(Stride))
      .property("axes", INGOT_PAIR(Axes))
      .property("mode", INGOT_PAIR(Mode));
  layer<IGatherLayer>(module, "IGatherLayer", LayerType::kGATHER)
      .property("axis", INGOT_PAIR(GatherAxis))
      .property("num_elementwise_dims", INGOT_PAIR(NbElementWiseDims))
      .property("mode", INGOT_PAIR(Mode));
  layer<IScatterLayer>(module, "IScatterLayer", LayerType::kSCATTER)
      .property("axis", INGOT_PAIR(Axis))
      .property("mode", INGOT_PAIR(Mode));
  layer<IOneHotLayer>(module, "IOneHotLayer", LayerType::kONE_HOT).property("axis", INGOT_PAIR(Axis));
  layer<IReverseSequenceLayer>(module, "IReverseSequenceLayer", LayerType::kREVERSE_SEQUENCE)
      .property("batch_axis", INGOT_PAIR(BatchAxis))
      .property("sequence_axis", INGOT_PAIR(SequenceAxis));
  layer<IShapeLayer>(module, "IShapeLayer", LayerType::kSHAPE);
  layer<INonZeroLayer>(module, "INonZeroLayer", LayerType::kNON_ZERO);
  layer<ISqueezeLayer>(module, "ISqueezeLayer", LayerType::kSQUEEZE);
  layer<IUnsqueezeLayer>(module, "IUnsqueezeLayer", LayerType::kUNSQUEEZE);
}

void bind_recurrent(nb::module_& module) {
  using Rnn = IRNNv2Layer;
  auto rnn = layer<Rnn>(module, "IRNNv2Layer", LayerType::kRNN_V2);
  rnn.getter("num_layers", &Rnn::getLayerCount)
      .getter("hidden_size", &Rnn::getHiddenSize)
      .getter("max_seq_length", &Rnn::getMaxSeqLength)
      .getter("op", &Rnn::getOperation)
      .property("direction", INGOT_PAIR(Direction))
      .property("input_mode", INGOT_PAIR(InputMode))
      .tensor("hidden_state", INGOT_PAIR(HiddenState))
      .tensor("cell_state", INGOT_PAIR(CellState))
      .tensor("seq_lengths", INGOT_PAIR(SequenceLengths));
  const auto per_gate = [&rnn](const std::string& what, auto get, auto set) {
    const auto read = [get](const Rnn& self, int32_t index, RNNGateType gate, Truth is_w) {
      return to_array(call_ingot([&] { return (self.*get)(index, gate, is_w); }));
    };
    const auto write = [set](nb::pointer_and_handle<Rnn> self, int32_t index, RNNGateType gate, Truth is_w,
                             const HeldWeights& held) {
      const Weights lent = lend(nb::getattr(self.h, "_network"), held);
      call_ingot([&] { (self.p->*set)(index, gate, is_w, lent); });
    };
    rnn.unguarded(("get_" + what + "_for_gate").c_str(), read, "layer_index"_a, "gate"_a, "is_w"_a)
        .unguarded(("set_" + what + "_for_gate").c_str(), write, "layer_index"_a, "gate"_a, "is_w"_a, "weights"_a);
  };
  per_gate("weights", &Rnn::getWeightsForGate, &Rnn::setWeightsForGate);
  per_gate("bias", &Rnn::getBiasForGate, &Rnn::setBiasForGate);
}

void bind_control(nb::module_& module) {
  layer<IAssertionLayer>(module, "IAssertionLayer", LayerType::kASSERTION).property("message", INGOT_PAIR(Message));
  ApiClass<ILoopBoundaryLayer, ILayer>(module, "ILoopBoundaryLayer").owner("loop", &ILoopBoundaryLayer::getLoop);
  ApiClass<IIfConditionalBoundaryLayer, ILayer>(module, "IIfConditionalBoundaryLayer")
      .owner("conditional", &IIfConditionalBoundaryLayer::getConditional);
  layer<IAttentionOutputLayer>(module, "IAttentionOutputLayer", LayerType::kATTENTION_OUTPUT)
      .owner("attention", &IAttentionOutputLayer::getAttention);
  layer<IRecurrenceLayer, ILoopBoundaryLayer>(module, "IRecurrenceLayer", LayerType::kRECURRENCE);
  layer<ITripLimitLayer, ILoopBoundaryLayer>(module, "ITripLimitLayer", LayerType::kTRIP_LIMIT)
      .getter("kind", &ITripLimitLayer::getTripLimit);
  layer<IIteratorLayer, ILoopBoundaryLayer>(module, "IIteratorLayer", LayerType::kITERATOR)
      .property("axis", INGOT_PAIR(Axis))
      .property("reverse", INGOT_PAIR(Reverse));
  layer<ILoopOutputLayer, ILoopBoundaryLayer>(module, "ILoopOutputLayer", LayerType::kLOOP_OUTPUT)
      .getter("kind", &ILoopOutputLayer::getLoopOutput)
      .property("axis", INGOT_PAIR(Axis));
  layer<IConditionLayer, IIfConditionalBoundaryLayer>(module, "IConditionLayer", LayerType::kCONDITION);
  layer<IIfConditionalInputLayer, IIfConditionalBoundaryLayer>(module, "IIfConditionalInputLayer",
                                                               LayerType::kCONDITIONAL_INPUT);
  layer<IIfConditionalOutputLayer, IIfConditionalBoundaryLayer>(module, "IIfConditionalOutputLayer",
                                                                LayerType::kCONDITIONAL_OUTPUT);
  layer<IPluginV2Layer>(module, "IPluginV2Layer", LayerType::kPLUGIN_V2);
  layer<IPluginV3Layer>(module, "IPluginV3Layer", LayerType::kPLUGIN_V3);
}

}  // namespace

void bind_layers(nb::module_& module) {
  bind_tensor(module);
  bind_base(module);
  bind_windows(module);
  bind_elementwise(module);
  bind_reductions(module);
  bind_movement(module);
  bind_recurrent(module);
  bind_control(module);
}

}  // namespace ingot::python

const std::type_info* nanobind::detail::type_hook<nvinfer1::ILayer>::get(const nvinfer1::ILayer* layer) {
  const auto found = layer ? ingot::python::interfaces.find(layer->getType()) : ingot::python::interfaces.end();
  return found == ingot::python::interfaces.end() ? &typeid(nvinfer1::ILayer) : found->second;
}
