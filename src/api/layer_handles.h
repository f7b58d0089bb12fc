#pragma once

// Each layer's setters and getters, over its settings.

#include <algorithm>

#include "api/handles.h"
#include "api/property.h"

namespace ingot::api::handles {

using enum nv::LayerType;

template <class Interface, nv::LayerType kType, class Settings, int kMostInputs>
struct Window : HandleOf<Interface, kType, Settings, kMostInputs> {
  using HandleOf<Interface, kType, Settings, kMostInputs>::HandleOf;
  INGOT_DIMS_PROPERTY(StrideNd, this->my_.window.stride)
  INGOT_DIMS_PROPERTY(PrePadding, this->my_.window.before)
  INGOT_DIMS_PROPERTY(PostPadding, this->my_.window.after)
  INGOT_PROPERTY(nv::PaddingMode, PaddingMode, this->my_.window.mode)
  void setPaddingNd(const nv::Dims& padding) noexcept override {
    setPrePadding(padding);
    setPostPadding(padding);
  }
  nv::Dims getPaddingNd() const noexcept override { return getPrePadding(); }
};

template <class Interface, nv::LayerType kType, class Settings>
struct Filter final : Window<Interface, kType, Settings, 3> {
  using Window<Interface, kType, Settings, 3>::Window;
  INGOT_PROPERTY(int64_t, NbOutputMaps, this->my_.outputs)
  INGOT_PROPERTY(int64_t, NbGroups, this->my_.groups)
  INGOT_DIMS_PROPERTY(KernelSizeNd, this->my_.window.size)
  INGOT_DIMS_PROPERTY(DilationNd, this->my_.window.dilation)
  INGOT_PROPERTY(nv::Weights, KernelWeights, this->my_.kernel)
  INGOT_PROPERTY(nv::Weights, BiasWeights, this->my_.bias)
};
using Convolution = Filter<nv::IConvolutionLayer, kCONVOLUTION, layers::Convolution>;
using Deconvolution = Filter<nv::IDeconvolutionLayer, kDECONVOLUTION, layers::Deconvolution>;

struct Pool final : Window<nv::IPoolingLayer, kPOOLING, layers::Pool, 1> {
  using Window::Window;
  INGOT_PROPERTY(nv::PoolingType, PoolingType, my_.type)
  INGOT_DIMS_PROPERTY(WindowSizeNd, my_.window.size)
  INGOT_PROPERTY(float, BlendFactor, my_.blend)
  INGOT_PROPERTY(bool, AverageCountExcludesPadding, my_.excludes_padding)
};

struct Lrn final : HandleOf<nv::ILRNLayer, kLRN, layers::Lrn> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(int64_t, WindowSize, my_.size)
  INGOT_PROPERTY(float, Alpha, my_.alpha)
  INGOT_PROPERTY(float, Beta, my_.beta)
  INGOT_PROPERTY(float, K, my_.k)
};

struct Pad final : HandleOf<nv::IPaddingLayer, kPADDING, layers::Pad> {
  using HandleOf::HandleOf;
  INGOT_DIMS_PROPERTY(PrePaddingNd, my_.before)
  INGOT_DIMS_PROPERTY(PostPaddingNd, my_.after)
};

struct Resize final : HandleOf<nv::IResizeLayer, kRESIZE, layers::Resize, 2> {
  using HandleOf::HandleOf;
  INGOT_DIMS_PROPERTY(OutputDimensions, my_.dims)
  INGOT_PROPERTY(nv::InterpolationMode, ResizeMode, my_.mode)
  INGOT_PROPERTY(nv::ResizeCoordinateTransformation, CoordinateTransformation, my_.coordinates)
  INGOT_PROPERTY(nv::ResizeSelector, SelectorForSinglePixel, my_.single_pixel)
  INGOT_PROPERTY(nv::ResizeRoundMode, NearestRounding, my_.rounding)
  INGOT_PROPERTY(float, CubicCoeff, my_.cubic_coefficient)
  INGOT_PROPERTY(bool, ExcludeOutside, my_.exclude_outside)
  void setScales(const float* scales, int32_t count) noexcept override {
    editor_.reporter().attempt(__func__, [&] {
      require(scales != nullptr && count > 0, "there are no scales");
      my_.scales.assign(scales, scales + count);
      setOutputDimensions(kNoDims);
    });
  }
  int32_t getScales(int32_t capacity, float* scales) const noexcept override {
    if (my_.scales.empty() || my_.dims.nbDims >= 0) return -1;
    if (scales && capacity == std::ssize(my_.scales)) std::ranges::copy(my_.scales, scales);
    return static_cast<int32_t>(my_.scales.size());
  }
};

struct GridSample final : HandleOf<nv::IGridSampleLayer, kGRID_SAMPLE, layers::GridSample> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(nv::InterpolationMode, InterpolationMode, my_.mode)
  INGOT_PROPERTY(bool, AlignCorners, my_.align_corners)
  bool setSampleMode(nv::SampleMode mode) noexcept override {
    return editor_.reporter().attempt(__func__, [&] {
      require(mode != nv::SampleMode::kSTRICT_BOUNDS && mode != nv::SampleMode::kWRAP,
              "a grid is sampled with kFILL, kCLAMP or kREFLECT");
      my_.outside = mode;
    });
  }
  nv::SampleMode getSampleMode() const noexcept override { return my_.outside; }
};

struct Activation final : HandleOf<nv::IActivationLayer, kACTIVATION, layers::Activation> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(nv::ActivationType, ActivationType, my_.type)
  INGOT_DEFAULTED_PROPERTY(float, Alpha, my_.alpha, my_.effective_alpha())
  INGOT_DEFAULTED_PROPERTY(float, Beta, my_.beta, my_.effective_beta())
};

struct ElementWise final : HandleOf<nv::IElementWiseLayer, kELEMENTWISE, layers::ElementWise> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(nv::ElementWiseOperation, Operation, my_.operation)
};

struct Unary final : HandleOf<nv::IUnaryLayer, kUNARY, layers::Unary> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(nv::UnaryOperation, Operation, my_.operation)
};

struct Scale final : HandleOf<nv::IScaleLayer, kSCALE, layers::Scale> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(nv::ScaleMode, Mode, my_.mode)
  INGOT_PROPERTY(nv::Weights, Shift, my_.shift)
  INGOT_PROPERTY(nv::Weights, Scale, my_.scale)
  INGOT_PROPERTY(nv::Weights, Power, my_.power)
  INGOT_DEFAULTED_PROPERTY(int32_t, ChannelAxis, my_.axis, editor_.default_axis())
};

struct Cast final : HandleOf<nv::ICastLayer, kCAST, layers::Cast> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(nv::DataType, ToType, my_.to)
};

template <class Interface, nv::LayerType kType, class Settings>
struct Quantization final : HandleOf<Interface, kType, Settings, 3> {
  using HandleOf<Interface, kType, Settings, 3>::HandleOf;
  INGOT_PROPERTY(int32_t, Axis, this->my_.axis)
  INGOT_PROPERTY(nv::DataType, ToType, this->my_.to)
};
using Quantize = Quantization<nv::IQuantizeLayer, kQUANTIZE, layers::Quantize>;
using Dequantize = Quantization<nv::IDequantizeLayer, kDEQUANTIZE, layers::Dequantize>;

struct MatrixMultiply final : HandleOf<nv::IMatrixMultiplyLayer, kMATRIX_MULTIPLY, layers::MatrixMultiply> {
  using HandleOf::HandleOf;
  void setOperation(int32_t input, nv::MatrixOperation operation) noexcept override {
    editor_.reporter().attempt(__func__, [&] { item_at(my_.operations, input, "inputs") = operation; });
    changed();
  }
  nv::MatrixOperation getOperation(int32_t input) const noexcept override {
    return editor_.reporter().attempt(__func__, [&] { return item_at(my_.operations, input, "inputs"); });
  }
};

struct FullyConnected final : HandleOf<nv::IFullyConnectedLayer, kFULLY_CONNECTED, layers::FullyConnected, 3> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(int64_t, NbOutputChannels, my_.outputs)
  INGOT_PROPERTY(nv::Weights, KernelWeights, my_.kernel)
  INGOT_PROPERTY(nv::Weights, BiasWeights, my_.bias)
};

struct Einsum final : HandleOf<nv::IEinsumLayer, kEINSUM, layers::Einsum> {
  using HandleOf::HandleOf;
  bool setEquation(const char* equation) noexcept override {
    changed();
    return editor_.set_text(__func__, my_.equation, equation);
  }
  const char* getEquation() const noexcept override { return my_.equation.c_str(); }
};

struct Reduce final : HandleOf<nv::IReduceLayer, kREDUCE, layers::Reduce> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(nv::ReduceOperation, Operation, my_.operation)
  INGOT_PROPERTY(uint32_t, ReduceAxes, my_.axes)
  INGOT_PROPERTY(bool, KeepDimensions, my_.keep)
};

struct Cumulative final : HandleOf<nv::ICumulativeLayer, kCUMULATIVE, layers::Cumulative> {
  using HandleOf::HandleOf;
  bool setOperation(nv::CumulativeOperation operation) noexcept override { return operation == getOperation(); }
  nv::CumulativeOperation getOperation() const noexcept override { return nv::CumulativeOperation::kSUM; }
  INGOT_PROPERTY(bool, Exclusive, my_.exclusive)
  INGOT_PROPERTY(bool, Reverse, my_.reverse)
};

struct Softmax final : HandleOf<nv::ISoftMaxLayer, kSOFTMAX, layers::Softmax> {
  using HandleOf::HandleOf;
  INGOT_DEFAULTED_PROPERTY(uint32_t, Axes, my_.axes, 1U << editor_.default_axis())
};

struct Normalization final : HandleOf<nv::INormalizationLayer, kNORMALIZATION, layers::Normalization> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(float, Epsilon, my_.epsilon)
  INGOT_PROPERTY(uint32_t, Axes, my_.axes)
  INGOT_PROPERTY(int64_t, NbGroups, my_.groups)
  INGOT_PROPERTY(nv::DataType, ComputePrecision, my_.compute)
};

struct TopK final : HandleOf<nv::ITopKLayer, kTOPK, layers::TopK, 2> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(nv::TopKOperation, Operation, my_.operation)
  INGOT_PROPERTY(int32_t, K, my_.k)
  INGOT_PROPERTY(uint32_t, ReduceAxes, my_.axes)
};

struct Nms final : HandleOf<nv::INMSLayer, kNMS, layers::Nms, 5> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(nv::BoundingBoxFormat, BoundingBoxFormat, my_.format)
  INGOT_PROPERTY(int32_t, TopKBoxLimit, my_.candidate_limit)
};

struct Attention final : HandleOf<nv::IAttentionOutputLayer, kATTENTION_OUTPUT, layers::Attention, 4> {
  using HandleOf::HandleOf;
  nv::IAttention* getAttention() const noexcept override { return &face_; }

 private:
  /// The same layer, under an interface whose setters answer.
  struct Face final : nv::IAttention {
    explicit Face(Attention& whole) : layer(whole) {}
    bool setMask(nv::ITensor& mask) noexcept override { return setInput(3, mask); }
    nv::ITensor* getMask() noexcept override { return getInput(3); }
    bool setCausal(bool causal) noexcept override { return set(layer.my_.causal, causal); }
    bool getCausal() const noexcept override { return layer.my_.causal; }
    bool setNormalizationOperation(nv::AttentionNormalizationOp operation) noexcept override {
      return set(layer.my_.normalization, operation);
    }
    nv::AttentionNormalizationOp getNormalizationOperation() const noexcept override { return layer.my_.normalization; }
    bool setDecomposable(bool decomposable) noexcept override { return set(layer.my_.decomposable, decomposable); }
    bool getDecomposable() const noexcept override { return layer.my_.decomposable; }

    bool setInput(int32_t index, nv::ITensor& tensor) noexcept override {
      layer.setInput(index, tensor);
      return getInput(index) == &tensor;
    }
    int32_t getNbInputs() const noexcept override { return layer.getNbInputs(); }
    nv::ITensor* getInput(int32_t index) const noexcept override { return layer.getInput(index); }
    nv::ITensor* getOutput(int32_t index) const noexcept override { return layer.getOutput(index); }
    bool setName(const char* name) noexcept override {
      return layer.editor_.set_text(__func__, layer.layer().name, name);
    }
    const char* getName() const noexcept override { return layer.getName(); }

    bool set(auto& setting, auto value) const noexcept {
      setting = value;
      layer.changed();
      return true;
    }
    Attention& layer;
  };

  mutable Face face_{*this};
};

struct Rnn final : HandleOf<nv::IRNNv2Layer, kRNN_V2, layers::Rnn, 4> {
  using HandleOf::HandleOf;
  int32_t getLayerCount() const noexcept override { return my_.layers; }
  int32_t getHiddenSize() const noexcept override { return my_.hidden; }
  int32_t getMaxSeqLength() const noexcept override { return my_.steps; }
  nv::RNNOperation getOperation() const noexcept override { return my_.operation; }
  INGOT_PROPERTY(nv::RNNDirection, Direction, my_.direction)
  INGOT_PROPERTY(nv::RNNInputMode, InputMode, my_.input_mode)
  void setWeightsForGate(int32_t index, nv::RNNGateType gate, bool is_w, nv::Weights weights) noexcept override {
    editor_.reporter().attempt(__func__, [&] { my_.weights[{index, gate, is_w}] = weights; });
    changed();
  }
  nv::Weights getWeightsForGate(int32_t index, nv::RNNGateType gate, bool is_w) const noexcept override {
    return editor_.reporter().attempt(__func__, [&] { return my_.weights[{index, gate, is_w}]; });
  }
  void setBiasForGate(int32_t index, nv::RNNGateType gate, bool is_w, nv::Weights bias) noexcept override {
    editor_.reporter().attempt(__func__, [&] { my_.biases[{index, gate, is_w}] = bias; });
    changed();
  }
  nv::Weights getBiasForGate(int32_t index, nv::RNNGateType gate, bool is_w) const noexcept override {
    return editor_.reporter().attempt(__func__, [&] { return my_.biases[{index, gate, is_w}]; });
  }
};

struct Constant final : HandleOf<nv::IConstantLayer, kCONSTANT, layers::Constant> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(nv::Weights, Weights, my_.weights)
  INGOT_DIMS_PROPERTY(Dimensions, my_.dims)
};

struct Fill final : HandleOf<nv::IFillLayer, kFILL, layers::Fill, 3> {
  using HandleOf::HandleOf;
  INGOT_DIMS_PROPERTY(Dimensions, my_.dims)
  INGOT_PROPERTY(nv::FillOperation, Operation, my_.operation)
  INGOT_PROPERTY(double, Alpha, my_.alpha)
  INGOT_PROPERTY(double, Beta, my_.beta)
  INGOT_PROPERTY(int64_t, AlphaInt64, my_.alpha)
  INGOT_PROPERTY(int64_t, BetaInt64, my_.beta)
  INGOT_PROPERTY(nv::DataType, ToType, my_.to)
};

struct Concatenation final : HandleOf<nv::IConcatenationLayer, kCONCATENATION, layers::Concatenation> {
  using HandleOf::HandleOf;
  INGOT_DEFAULTED_PROPERTY(int32_t, Axis, my_.axis, editor_.default_axis())
};

struct Shuffle final : HandleOf<nv::IShuffleLayer, kSHUFFLE, layers::Shuffle, 2> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(nv::Permutation, FirstTranspose, my_.first)
  INGOT_DIMS_PROPERTY(ReshapeDimensions, my_.dims)
  INGOT_PROPERTY(nv::Permutation, SecondTranspose, my_.second)
  INGOT_PROPERTY(bool, ZeroIsPlaceholder, my_.zero_copies)
};

struct Slice final : HandleOf<nv::ISliceLayer, kSLICE, layers::Slice, 6> {
  using HandleOf::HandleOf;
  INGOT_DIMS_PROPERTY(Start, my_.start)
  INGOT_DIMS_PROPERTY(Size, my_.size)
  INGOT_DIMS_PROPERTY(Stride, my_.stride)
  INGOT_DIMS_PROPERTY(Axes, my_.axes)
  INGOT_PROPERTY(nv::SampleMode, Mode, my_.mode)
};

struct Gather final : HandleOf<nv::IGatherLayer, kGATHER, layers::Gather> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(int32_t, GatherAxis, my_.axis)
  INGOT_PROPERTY(int32_t, NbElementWiseDims, my_.shared_axes)
  INGOT_PROPERTY(nv::GatherMode, Mode, my_.mode)
};

struct Scatter final : HandleOf<nv::IScatterLayer, kSCATTER, layers::Scatter> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(nv::ScatterMode, Mode, my_.mode)
  INGOT_PROPERTY(int32_t, Axis, my_.axis)
};

struct OneHot final : HandleOf<nv::IOneHotLayer, kONE_HOT, layers::OneHot> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(int32_t, Axis, my_.axis)
};

struct ReverseSequence final : HandleOf<nv::IReverseSequenceLayer, kREVERSE_SEQUENCE, layers::ReverseSequence> {
  using HandleOf::HandleOf;
  INGOT_PROPERTY(int32_t, BatchAxis, my_.batch_axis)
  INGOT_PROPERTY(int32_t, SequenceAxis, my_.sequence_axis)
};

struct Assertion final : HandleOf<nv::IAssertionLayer, kASSERTION, layers::Assertion> {
  using HandleOf::HandleOf;
  void setMessage(const char* message) noexcept override { editor_.set_text(__func__, my_.message, message); }
  const char* getMessage() const noexcept override { return my_.message.c_str(); }
};

struct PluginV2 final : HandleOf<nv::IPluginV2Layer, kPLUGIN_V2, layers::PluginV2> {
  using HandleOf::HandleOf;
  nv::IPluginV2& getPlugin() noexcept override { return *my_.plugin; }
};

struct PluginV3 final : HandleOf<nv::IPluginV3Layer, kPLUGIN_V3, layers::PluginV3> {
  using HandleOf::HandleOf;
  nv::IPluginV3& getPlugin() noexcept override { return *my_.plugin; }
};

using ParametricRelu = HandleOf<nv::IParametricReLULayer, kPARAMETRIC_RELU, layers::ParametricRelu>;
using Select = HandleOf<nv::ISelectLayer, kSELECT, layers::Select>;
using Identity = HandleOf<nv::IIdentityLayer, kIDENTITY, layers::Identity>;
using RaggedSoftmax = HandleOf<nv::IRaggedSoftMaxLayer, kRAGGED_SOFTMAX, layers::RaggedSoftmax>;
using ShapeOf = HandleOf<nv::IShapeLayer, kSHAPE, layers::ShapeOf>;
using NonZero = HandleOf<nv::INonZeroLayer, kNON_ZERO, layers::NonZero>;
using Squeeze = HandleOf<nv::ISqueezeLayer, kSQUEEZE, layers::Squeeze>;
using Unsqueeze = HandleOf<nv::IUnsqueezeLayer, kUNSQUEEZE, layers::Unsqueeze>;

/// A parsed layer that has no twin.
struct Node final : LayerHandle<nv::ILayer, kONNX_NODE> {
  using LayerHandle::LayerHandle;
};

}  // namespace ingot::api::handles
