#pragma once

// The definition of a network. Each add*() returns a layer that the network owns, or null.

#include "NvInferLayers.h"

namespace ingot {
class Network;
}

namespace nvinfer1 {

class IBuilder;
class IIfConditional;
class ILoop;

class ILoopBoundaryLayer : public ILayer {
 public:
  virtual ILoop* getLoop() const noexcept = 0;
};

/// Gives input 0 in the first iteration, and after that what input 1 was in the one before.
class IRecurrenceLayer : public ILoopBoundaryLayer {};

class ITripLimitLayer : public ILoopBoundaryLayer {
 public:
  virtual TripLimit getTripLimit() const noexcept = 0;
};

/// Gives one slice of its input in each iteration.
class IIteratorLayer : public ILoopBoundaryLayer {
 public:
  virtual void setAxis(int32_t axis) noexcept = 0;
  virtual int32_t getAxis() const noexcept = 0;
  virtual void setReverse(bool reverse) noexcept = 0;
  virtual bool getReverse() const noexcept = 0;
};

/// kLAST_VALUE takes the output of a recurrence. The others stack along `axis`, to the length in optional input 1.
class ILoopOutputLayer : public ILoopBoundaryLayer {
 public:
  virtual LoopOutput getLoopOutput() const noexcept = 0;
  virtual void setAxis(int32_t axis) noexcept = 0;
  virtual int32_t getAxis() const noexcept = 0;
};

/// The body of a loop is whatever depends on its recurrences and iterators.
class ILoop {
 public:
  virtual ITripLimitLayer* addTripLimit(ITensor& limit, TripLimit kind) noexcept = 0;
  virtual IRecurrenceLayer* addRecurrence(ITensor& initial) noexcept = 0;
  virtual IIteratorLayer* addIterator(ITensor& tensor, int32_t axis = 0, bool reverse = false) noexcept = 0;
  virtual ILoopOutputLayer* addLoopOutput(ITensor& tensor, LoopOutput kind, int32_t axis = 0) noexcept = 0;
  virtual void setName(char const* name) noexcept = 0;
  virtual char const* getName() const noexcept = 0;

 protected:
  virtual ~ILoop() = default;
};

class IIfConditionalBoundaryLayer : public ILayer {
 public:
  virtual IIfConditional* getConditional() const noexcept = 0;
};
class IConditionLayer : public IIfConditionalBoundaryLayer {};
class IIfConditionalInputLayer : public IIfConditionalBoundaryLayer {};
class IIfConditionalOutputLayer : public IIfConditionalBoundaryLayer {};

/// Whatever depends on the conditional's inputs runs only if its branch is taken.
class IIfConditional {
 public:
  virtual IConditionLayer* setCondition(ITensor& condition) noexcept = 0;
  virtual IIfConditionalInputLayer* addInput(ITensor& input) noexcept = 0;
  virtual IIfConditionalOutputLayer* addOutput(ITensor& ifTrue, ITensor& ifFalse) noexcept = 0;
  virtual void setName(char const* name) noexcept = 0;
  virtual char const* getName() const noexcept = 0;

 protected:
  virtual ~IIfConditional() = default;
};

/// Bit positions for IBuilder::createNetworkV2.
enum class NetworkDefinitionCreationFlag : int32_t {
  kEXPLICIT_BATCH = 0,
  kSTRONGLY_TYPED = 1,  ///< Tensors have just the types that the layers give them; precision flags do not apply.
  kEXPLICIT_PRECISION = 16,
};
using NetworkDefinitionCreationFlags = uint32_t;

class INetworkDefinition : public IReporting {
 public:
  virtual void setName(char const* name) noexcept = 0;
  virtual char const* getName() const noexcept = 0;
  virtual NetworkDefinitionCreationFlags getFlags() const noexcept = 0;
  bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept {
    return (getFlags() >> static_cast<uint32_t>(flag) & 1U) != 0;
  }
  virtual bool hasImplicitBatchDimension() const noexcept = 0;
  bool hasExplicitPrecision() const noexcept { return getFlag(NetworkDefinitionCreationFlag::kEXPLICIT_PRECISION); }

  /// -1 makes an axis dynamic; the build then needs an optimization profile.
  virtual ITensor* addInput(char const* name, DataType type, Dims const& dims) noexcept = 0;
  virtual int32_t getNbInputs() const noexcept = 0;
  virtual ITensor* getInput(int32_t index) const noexcept = 0;
  virtual void markOutput(ITensor& tensor) noexcept = 0;
  virtual void unmarkOutput(ITensor& tensor) noexcept = 0;
  /// Shape tensors that are outputs are written to device memory, like any other.
  bool markOutputForShapes(ITensor& tensor) noexcept {
    markOutput(tensor);
    return tensor.isNetworkOutput();
  }
  bool unmarkOutputForShapes(ITensor& tensor) noexcept {
    unmarkOutput(tensor);
    return true;
  }
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual ITensor* getOutput(int32_t index) const noexcept = 0;
  virtual int32_t getNbLayers() const noexcept = 0;
  virtual ILayer* getLayer(int32_t index) const noexcept = 0;
  /// The name by which IRefitter knows these weights, in all the layers that use them.
  virtual bool setWeightsName(Weights weights, char const* name) noexcept = 0;

  virtual IConvolutionLayer* addConvolutionNd(ITensor& input, int64_t nbOutputMaps, Dims const& kernelSize,
                                              Weights kernel, Weights bias) noexcept = 0;
  virtual IDeconvolutionLayer* addDeconvolutionNd(ITensor& input, int64_t nbOutputMaps, Dims const& kernelSize,
                                                  Weights kernel, Weights bias) noexcept = 0;
  virtual IPoolingLayer* addPoolingNd(ITensor& input, PoolingType type, Dims const& windowSize) noexcept = 0;
  virtual ILRNLayer* addLRN(ITensor& input, int64_t window, float alpha, float beta, float k) noexcept = 0;
  virtual IPaddingLayer* addPaddingNd(ITensor& input, Dims const& before, Dims const& after) noexcept = 0;
  virtual IResizeLayer* addResize(ITensor& input) noexcept = 0;
  virtual IGridSampleLayer* addGridSample(ITensor& input, ITensor& grid) noexcept = 0;

  virtual IActivationLayer* addActivation(ITensor& input, ActivationType type) noexcept = 0;
  virtual IElementWiseLayer* addElementWise(ITensor& first, ITensor& second, ElementWiseOperation op) noexcept = 0;
  virtual IUnaryLayer* addUnary(ITensor& input, UnaryOperation op) noexcept = 0;
  /// The channel axis is the third from the end.
  virtual IScaleLayer* addScale(ITensor& input, ScaleMode mode, Weights shift, Weights scale,
                                Weights power) noexcept = 0;
  virtual IScaleLayer* addScaleNd(ITensor& input, ScaleMode mode, Weights shift, Weights scale, Weights power,
                                  int32_t channelAxis) noexcept = 0;
  virtual IParametricReLULayer* addParametricReLU(ITensor& input, ITensor& slopes) noexcept = 0;
  virtual ISelectLayer* addSelect(ITensor& condition, ITensor& ifTrue, ITensor& ifFalse) noexcept = 0;
  virtual IIdentityLayer* addIdentity(ITensor& input) noexcept = 0;
  virtual ICastLayer* addCast(ITensor& input, DataType to) noexcept = 0;
  virtual IQuantizeLayer* addQuantize(ITensor& input, ITensor& scale, DataType to = DataType::kINT8) noexcept = 0;
  virtual IDequantizeLayer* addDequantize(ITensor& input, ITensor& scale, DataType to = DataType::kFLOAT) noexcept = 0;

  virtual IMatrixMultiplyLayer* addMatrixMultiply(ITensor& first, MatrixOperation firstOp, ITensor& second,
                                                  MatrixOperation secondOp) noexcept = 0;
  virtual IEinsumLayer* addEinsum(ITensor* const* inputs, int32_t count, char const* equation) noexcept = 0;
  virtual IReduceLayer* addReduce(ITensor& input, ReduceOperation op, uint32_t axes, bool keepDimensions) noexcept = 0;
  virtual ICumulativeLayer* addCumulative(ITensor& input, ITensor& axis, CumulativeOperation op, bool exclusive,
                                          bool reverse) noexcept = 0;
  virtual ISoftMaxLayer* addSoftMax(ITensor& input) noexcept = 0;
  virtual IRaggedSoftMaxLayer* addRaggedSoftMax(ITensor& input, ITensor& lengths) noexcept = 0;
  virtual INormalizationLayer* addNormalization(ITensor& input, ITensor& scale, ITensor& bias,
                                                uint32_t axes) noexcept = 0;
  INormalizationLayer* addNormalizationV2(ITensor& input, ITensor& scale, ITensor& bias, uint32_t axes) noexcept {
    return addNormalization(input, scale, bias, axes);
  }
  virtual ITopKLayer* addTopK(ITensor& input, TopKOperation op, int32_t k, uint32_t axes,
                              DataType indices = DataType::kINT32) noexcept = 0;
  virtual INMSLayer* addNMS(ITensor& boxes, ITensor& scores, ITensor& maxBoxesPerClass,
                            DataType indices = DataType::kINT32) noexcept = 0;

  virtual IConstantLayer* addConstant(Dims const& dims, Weights weights) noexcept = 0;
  virtual IFillLayer* addFill(Dims const& dims, FillOperation op, DataType type = DataType::kFLOAT) noexcept = 0;
  virtual IConcatenationLayer* addConcatenation(ITensor* const* inputs, int32_t count) noexcept = 0;
  virtual IShuffleLayer* addShuffle(ITensor& input) noexcept = 0;
  virtual ISliceLayer* addSlice(ITensor& input, Dims const& start, Dims const& size, Dims const& stride) noexcept = 0;
  virtual IGatherLayer* addGather(ITensor& data, ITensor& indices, int32_t axis) noexcept = 0;
  virtual IGatherLayer* addGatherV2(ITensor& data, ITensor& indices, GatherMode mode) noexcept = 0;
  virtual IScatterLayer* addScatter(ITensor& data, ITensor& indices, ITensor& updates, ScatterMode mode) noexcept = 0;
  /// `values` is (off, on).
  virtual IOneHotLayer* addOneHot(ITensor& indices, ITensor& values, ITensor& depth, int32_t axis) noexcept = 0;
  virtual IReverseSequenceLayer* addReverseSequence(ITensor& input, ITensor& lengths) noexcept = 0;
  virtual IShapeLayer* addShape(ITensor& input) noexcept = 0;
  virtual INonZeroLayer* addNonZero(ITensor& input, DataType indices = DataType::kINT32) noexcept = 0;
  virtual ISqueezeLayer* addSqueeze(ITensor& input, ITensor& axes) noexcept = 0;
  virtual IUnsqueezeLayer* addUnsqueeze(ITensor& input, ITensor& axes) noexcept = 0;

  virtual IAssertionLayer* addAssertion(ITensor& condition, char const* message) noexcept = 0;
  virtual ILoop* addLoop() noexcept = 0;
  virtual IIfConditional* addIfConditional() noexcept = 0;

  /// The network keeps a clone of the plugin.
  virtual IPluginV2Layer* addPluginV2(ITensor* const* inputs, int32_t count, IPluginV2& plugin) noexcept = 0;
  virtual IPluginV3Layer* addPluginV3(ITensor* const* inputs, int32_t count, ITensor* const* shapeInputs,
                                      int32_t shapeCount, IPluginV3& plugin) noexcept = 0;

  /// How Ingot's parser reaches the layers. Of no use to clients.
  virtual ingot::Network& ingotNetwork() noexcept = 0;

  // ---- TensorRT 7 and 8

  virtual IFullyConnectedLayer* addFullyConnected(ITensor& input, int64_t nbOutputs, Weights kernel,
                                                  Weights bias) noexcept = 0;
  virtual IRNNv2Layer* addRNNv2(ITensor& input, int32_t layerCount, int32_t hiddenSize, int32_t maxSeqLength,
                                RNNOperation op) noexcept = 0;
  IConvolutionLayer* addConvolution(ITensor& input, int64_t nbOutputMaps, DimsHW const& kernelSize, Weights kernel,
                                    Weights bias) noexcept {
    return addConvolutionNd(input, nbOutputMaps, kernelSize, kernel, bias);
  }
  IDeconvolutionLayer* addDeconvolution(ITensor& input, int64_t nbOutputMaps, DimsHW const& kernelSize, Weights kernel,
                                        Weights bias) noexcept {
    return addDeconvolutionNd(input, nbOutputMaps, kernelSize, kernel, bias);
  }
  IPoolingLayer* addPooling(ITensor& input, PoolingType type, DimsHW const& windowSize) noexcept {
    return addPoolingNd(input, type, windowSize);
  }
  IPaddingLayer* addPadding(ITensor& input, DimsHW const& before, DimsHW const& after) noexcept {
    return addPaddingNd(input, before, after);
  }

  // ---- Later releases of 10

  virtual IAttention* addAttention(ITensor& query, ITensor& key, ITensor& value, AttentionNormalizationOp op,
                                   bool causal) noexcept = 0;

  /// Keeps a tensor in memory, for the IDebugListener of a context.
  virtual bool markDebug(ITensor& tensor) noexcept = 0;
  virtual bool unmarkDebug(ITensor& tensor) noexcept = 0;
  virtual bool isDebugTensor(ITensor const& tensor) const noexcept = 0;
};

}  // namespace nvinfer1
