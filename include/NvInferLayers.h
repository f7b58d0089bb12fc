#pragma once

// Tensors and layers. They belong to their network. Setters accept anything: the build reports what is wrong.
// In an implicit-batch network, shapes, axes and masks of axes leave out the batch.

#include "NvInferLayerTypes.h"
#include "NvInferLegacyDims.h"
#include "NvInferRuntimePlugin.h"

namespace nvinfer1 {

class ITensor {
 public:
  virtual void setName(char const* name) noexcept = 0;
  virtual char const* getName() const noexcept = 0;
  virtual bool isNetworkInput() const noexcept = 0;
  virtual bool isNetworkOutput() const noexcept = 0;
  virtual bool isShapeTensor() const noexcept = 0;
  bool isExecutionTensor() const noexcept { return !isShapeTensor(); }
  TensorLocation getLocation() const noexcept {
    return isNetworkInput() && isShapeTensor() ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  }

  /// Only an input's can be set.
  virtual void setDimensions(Dims const& dims) noexcept = 0;
  virtual Dims getDimensions() const noexcept = 0;
  /// Dynamic axes of inputs that share a name and a range must be equal when the engine runs.
  virtual void setDimensionName(int32_t axis, char const* name) noexcept = 0;
  virtual char const* getDimensionName(int32_t axis) const noexcept = 0;
  /// On an input or output of the network, this sets the type in the caller's buffer.
  virtual void setType(DataType type) noexcept = 0;
  virtual DataType getType() const noexcept = 0;
  /// For an input or output of the network. It gets kLINEAR if that is among them, and else the first.
  virtual void setAllowedFormats(TensorFormats formats) noexcept = 0;
  virtual TensorFormats getAllowedFormats() const noexcept = 0;

  /// The values that INT8 must be able to hold. The larger magnitude counts.
  virtual bool setDynamicRange(float min, float max) noexcept = 0;
  virtual bool dynamicRangeIsSet() const noexcept = 0;
  virtual void resetDynamicRange() noexcept = 0;
  virtual float getDynamicRangeMax() const noexcept = 0;
  float getDynamicRangeMin() const noexcept { return -getDynamicRangeMax(); }

  /// Shape tensors are on the host and all others on the device. Asking for anything else fails the build.
  virtual void setLocation(TensorLocation location) noexcept = 0;
  bool getBroadcastAcrossBatch() const noexcept { return false; }

 protected:
  virtual ~ITensor() = default;
};

class ILayer {
 public:
  virtual LayerType getType() const noexcept = 0;
  virtual void setName(char const* name) noexcept = 0;
  virtual char const* getName() const noexcept = 0;
  virtual void setMetadata(char const* text) noexcept = 0;
  virtual char const* getMetadata() const noexcept = 0;

  virtual int32_t getNbInputs() const noexcept = 0;
  virtual ITensor* getInput(int32_t index) const noexcept = 0;
  /// Replaces an input, or gives one of the optional inputs that the layer's comment lists.
  virtual void setInput(int32_t index, ITensor& tensor) noexcept = 0;
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual ITensor* getOutput(int32_t index) const noexcept = 0;

  /// Pins the precision of what the layer computes.
  virtual void setPrecision(DataType type) noexcept = 0;
  virtual DataType getPrecision() const noexcept = 0;
  virtual bool precisionIsSet() const noexcept = 0;
  virtual void resetPrecision() noexcept = 0;
  /// Pins the type that an output is stored in. On an identity layer it converts.
  virtual void setOutputType(int32_t index, DataType type) noexcept = 0;
  virtual DataType getOutputType(int32_t index) const noexcept = 0;
  virtual bool outputTypeIsSet(int32_t index) const noexcept = 0;
  virtual void resetOutputType(int32_t index) noexcept = 0;

 protected:
  virtual ~ILayer() = default;
};

// ---- Windows. The input is [batch..., C, spatial...], with as many spatial axes as the window has.

/// Strides default to 1, padding to 0 and its mode to kEXPLICIT_ROUND_DOWN.
class IWindowLayer : public ILayer {
 public:
  virtual void setStrideNd(Dims const& stride) noexcept = 0;
  virtual Dims getStrideNd() const noexcept = 0;
  /// Sets the padding at both ends.
  virtual void setPaddingNd(Dims const& padding) noexcept = 0;
  virtual Dims getPaddingNd() const noexcept = 0;
  virtual void setPrePadding(Dims const& padding) noexcept = 0;
  virtual Dims getPrePadding() const noexcept = 0;
  virtual void setPostPadding(Dims const& padding) noexcept = 0;
  virtual Dims getPostPadding() const noexcept = 0;
  virtual void setPaddingMode(PaddingMode mode) noexcept = 0;
  virtual PaddingMode getPaddingMode() const noexcept = 0;

  void setStride(DimsHW const& stride) noexcept { setStrideNd(stride); }
  DimsHW getStride() const noexcept { return planar(getStrideNd()); }
  void setPadding(DimsHW const& padding) noexcept { setPaddingNd(padding); }
  DimsHW getPadding() const noexcept { return planar(getPaddingNd()); }

 protected:
  static DimsHW planar(Dims const& dims) noexcept { return {dims.d[0], dims.d[1]}; }
};

/// Optional inputs: 1 the kernel, 2 the bias.
class IFilterLayer : public IWindowLayer {
 public:
  virtual void setNbOutputMaps(int64_t count) noexcept = 0;
  virtual int64_t getNbOutputMaps() const noexcept = 0;
  virtual void setNbGroups(int64_t count) noexcept = 0;
  virtual int64_t getNbGroups() const noexcept = 0;
  virtual void setKernelSizeNd(Dims const& size) noexcept = 0;
  virtual Dims getKernelSizeNd() const noexcept = 0;
  virtual void setDilationNd(Dims const& dilation) noexcept = 0;
  virtual Dims getDilationNd() const noexcept = 0;
  virtual void setKernelWeights(Weights weights) noexcept = 0;
  virtual Weights getKernelWeights() const noexcept = 0;
  virtual void setBiasWeights(Weights weights) noexcept = 0;
  virtual Weights getBiasWeights() const noexcept = 0;

  void setKernelSize(DimsHW const& size) noexcept { setKernelSizeNd(size); }
  DimsHW getKernelSize() const noexcept { return planar(getKernelSizeNd()); }
  void setDilation(DimsHW const& dilation) noexcept { setDilationNd(dilation); }
  DimsHW getDilation() const noexcept { return planar(getDilationNd()); }
};

/// The kernel is [outputs, inputs / groups, spatial...].
class IConvolutionLayer : public IFilterLayer {};
/// The kernel is [inputs, outputs / groups, spatial...].
class IDeconvolutionLayer : public IFilterLayer {};

class IPoolingLayer : public IWindowLayer {
 public:
  virtual void setPoolingType(PoolingType type) noexcept = 0;
  virtual PoolingType getPoolingType() const noexcept = 0;
  virtual void setWindowSizeNd(Dims const& size) noexcept = 0;
  virtual Dims getWindowSizeNd() const noexcept = 0;
  /// The average's share in kMAX_AVERAGE_BLEND.
  virtual void setBlendFactor(float share) noexcept = 0;
  virtual float getBlendFactor() const noexcept = 0;
  /// True by default.
  virtual void setAverageCountExcludesPadding(bool excludes) noexcept = 0;
  virtual bool getAverageCountExcludesPadding() const noexcept = 0;

  void setWindowSize(DimsHW const& size) noexcept { setWindowSizeNd(size); }
  DimsHW getWindowSize() const noexcept { return planar(getWindowSizeNd()); }
};

/// x / (k + alpha * mean of the squares in a window of channels)^beta
class ILRNLayer : public ILayer {
 public:
  virtual void setWindowSize(int64_t size) noexcept = 0;
  virtual int64_t getWindowSize() const noexcept = 0;
  virtual void setAlpha(float alpha) noexcept = 0;
  virtual float getAlpha() const noexcept = 0;
  virtual void setBeta(float beta) noexcept = 0;
  virtual float getBeta() const noexcept = 0;
  virtual void setK(float k) noexcept = 0;
  virtual float getK() const noexcept = 0;
};

/// Pads the last axes with zeros. Negative amounts crop.
class IPaddingLayer : public ILayer {
 public:
  virtual void setPrePaddingNd(Dims const& padding) noexcept = 0;
  virtual Dims getPrePaddingNd() const noexcept = 0;
  virtual void setPostPaddingNd(Dims const& padding) noexcept = 0;
  virtual Dims getPostPaddingNd() const noexcept = 0;
  void setPrePadding(DimsHW const& padding) noexcept { setPrePaddingNd(padding); }
  void setPostPadding(DimsHW const& padding) noexcept { setPostPaddingNd(padding); }
};

/// Optional input 1: the output's shape. Defaults: kNEAREST, kASYMMETRIC, kFORMULA, kFLOOR, a coefficient of -0.75.
class IResizeLayer : public ILayer {
 public:
  virtual void setOutputDimensions(Dims const& dims) noexcept = 0;
  virtual Dims getOutputDimensions() const noexcept = 0;
  virtual void setScales(float const* scales, int32_t count) noexcept = 0;
  /// Returns their number, and fills `scales` if `capacity` is that number.
  virtual int32_t getScales(int32_t capacity, float* scales) const noexcept = 0;
  virtual void setResizeMode(InterpolationMode mode) noexcept = 0;
  virtual InterpolationMode getResizeMode() const noexcept = 0;
  virtual void setCoordinateTransformation(ResizeCoordinateTransformation transformation) noexcept = 0;
  virtual ResizeCoordinateTransformation getCoordinateTransformation() const noexcept = 0;
  virtual void setSelectorForSinglePixel(ResizeSelector selector) noexcept = 0;
  virtual ResizeSelector getSelectorForSinglePixel() const noexcept = 0;
  virtual void setNearestRounding(ResizeRoundMode mode) noexcept = 0;
  virtual ResizeRoundMode getNearestRounding() const noexcept = 0;
  virtual void setCubicCoeff(float coefficient) noexcept = 0;
  virtual float getCubicCoeff() const noexcept = 0;
  virtual void setExcludeOutside(bool excludes) noexcept = 0;
  virtual bool getExcludeOutside() const noexcept = 0;

  void setAlignCorners(bool aligns) noexcept {
    using Transformation = ResizeCoordinateTransformation;
    setCoordinateTransformation(aligns ? Transformation::kALIGN_CORNERS : Transformation::kASYMMETRIC);
  }
  bool getAlignCorners() const noexcept {
    return getCoordinateTransformation() == ResizeCoordinateTransformation::kALIGN_CORNERS;
  }
};

/// Defaults: kLINEAR, corners not aligned, kFILL.
class IGridSampleLayer : public ILayer {
 public:
  virtual void setInterpolationMode(InterpolationMode mode) noexcept = 0;
  virtual InterpolationMode getInterpolationMode() const noexcept = 0;
  virtual void setAlignCorners(bool aligns) noexcept = 0;
  virtual bool getAlignCorners() const noexcept = 0;
  virtual bool setSampleMode(SampleMode mode) noexcept = 0;
  virtual SampleMode getSampleMode() const noexcept = 0;
};

// ---- Elementwise. Operands have one rank, and an extent of 1 is broadcast.

class IActivationLayer : public ILayer {
 public:
  virtual void setActivationType(ActivationType type) noexcept = 0;
  virtual ActivationType getActivationType() const noexcept = 0;
  virtual void setAlpha(float alpha) noexcept = 0;
  virtual float getAlpha() const noexcept = 0;
  virtual void setBeta(float beta) noexcept = 0;
  virtual float getBeta() const noexcept = 0;
};

class IElementWiseLayer : public ILayer {
 public:
  virtual void setOperation(ElementWiseOperation operation) noexcept = 0;
  virtual ElementWiseOperation getOperation() const noexcept = 0;
};

class IUnaryLayer : public ILayer {
 public:
  virtual void setOperation(UnaryOperation operation) noexcept = 0;
  virtual UnaryOperation getOperation() const noexcept = 0;
};

/// (x * scale + shift)^power. Empty weights mean 1, 0 and 1.
class IScaleLayer : public ILayer {
 public:
  virtual void setMode(ScaleMode mode) noexcept = 0;
  virtual ScaleMode getMode() const noexcept = 0;
  virtual void setShift(Weights weights) noexcept = 0;
  virtual Weights getShift() const noexcept = 0;
  virtual void setScale(Weights weights) noexcept = 0;
  virtual Weights getScale() const noexcept = 0;
  virtual void setPower(Weights weights) noexcept = 0;
  virtual Weights getPower() const noexcept = 0;
  virtual void setChannelAxis(int32_t axis) noexcept = 0;
  virtual int32_t getChannelAxis() const noexcept = 0;
};

class IParametricReLULayer : public ILayer {};
class ISelectLayer : public ILayer {};
class IIdentityLayer : public ILayer {};

class ICastLayer : public ILayer {
 public:
  virtual void setToType(DataType type) noexcept = 0;
  virtual DataType getToType() const noexcept = 0;
};

/// Inputs: x, the scale and, optionally, the zero point. They are scalars, vectors along the axis, or blocks.
class IQuantizationLayer : public ILayer {
 public:
  virtual void setAxis(int32_t axis) noexcept = 0;
  virtual int32_t getAxis() const noexcept = 0;
  virtual void setToType(DataType type) noexcept = 0;
  virtual DataType getToType() const noexcept = 0;
};
class IQuantizeLayer : public IQuantizationLayer {};
class IDequantizeLayer : public IQuantizationLayer {};

// ---- Products and reductions. "Axes" is a mask, in which bit i stands for axis i.

class IMatrixMultiplyLayer : public ILayer {
 public:
  virtual void setOperation(int32_t input, MatrixOperation operation) noexcept = 0;
  virtual MatrixOperation getOperation(int32_t input) const noexcept = 0;
};

/// Flattens the last three axes, which become [outputs, 1, 1]. Optional inputs: 1 the kernel, 2 the bias.
class IFullyConnectedLayer : public ILayer {
 public:
  virtual void setNbOutputChannels(int64_t count) noexcept = 0;
  virtual int64_t getNbOutputChannels() const noexcept = 0;
  virtual void setKernelWeights(Weights weights) noexcept = 0;
  virtual Weights getKernelWeights() const noexcept = 0;
  virtual void setBiasWeights(Weights weights) noexcept = 0;
  virtual Weights getBiasWeights() const noexcept = 0;
};

class IEinsumLayer : public ILayer {
 public:
  virtual bool setEquation(char const* equation) noexcept = 0;
  virtual char const* getEquation() const noexcept = 0;
};

class IReduceLayer : public ILayer {
 public:
  virtual void setOperation(ReduceOperation operation) noexcept = 0;
  virtual ReduceOperation getOperation() const noexcept = 0;
  virtual void setReduceAxes(uint32_t axes) noexcept = 0;
  virtual uint32_t getReduceAxes() const noexcept = 0;
  virtual void setKeepDimensions(bool keeps) noexcept = 0;
  virtual bool getKeepDimensions() const noexcept = 0;
};

/// Input 1 is the axis, a constant scalar.
class ICumulativeLayer : public ILayer {
 public:
  virtual bool setOperation(CumulativeOperation operation) noexcept = 0;
  virtual CumulativeOperation getOperation() const noexcept = 0;
  virtual void setExclusive(bool exclusive) noexcept = 0;
  virtual bool getExclusive() const noexcept = 0;
  virtual void setReverse(bool reverse) noexcept = 0;
  virtual bool getReverse() const noexcept = 0;
};

/// One axis: by default the third from the end, or the first.
class ISoftMaxLayer : public ILayer {
 public:
  virtual void setAxes(uint32_t axes) noexcept = 0;
  virtual uint32_t getAxes() const noexcept = 0;
};

class IRaggedSoftMaxLayer : public ILayer {};

/// With several groups, axis 1 is split into them, and the scale and bias are per group or per channel.
class INormalizationLayer : public ILayer {
 public:
  virtual void setEpsilon(float epsilon) noexcept = 0;
  virtual float getEpsilon() const noexcept = 0;
  virtual void setAxes(uint32_t axes) noexcept = 0;
  virtual uint32_t getAxes() const noexcept = 0;
  virtual void setNbGroups(int64_t count) noexcept = 0;
  virtual int64_t getNbGroups() const noexcept = 0;
  /// The statistics are computed in FP32, whatever this says.
  virtual void setComputePrecision(DataType type) noexcept = 0;
  virtual DataType getComputePrecision() const noexcept = 0;
};

/// Outputs: the sorted values and their indices. Optional input 1: k.
class ITopKLayer : public ILayer {
 public:
  virtual void setOperation(TopKOperation operation) noexcept = 0;
  virtual TopKOperation getOperation() const noexcept = 0;
  virtual void setK(int32_t k) noexcept = 0;
  virtual int32_t getK() const noexcept = 0;
  virtual void setReduceAxes(uint32_t axes) noexcept = 0;
  virtual uint32_t getReduceAxes() const noexcept = 0;
};

/// Inputs: boxes [B, N, 4] or [B, N, C, 4], scores [B, N, C], the most boxes a class and, optionally, the overlap and
/// score thresholds. Outputs: rows of (batch, class, box), by batch and then by falling score; and their number.
class INMSLayer : public ILayer {
 public:
  virtual void setBoundingBoxFormat(BoundingBoxFormat format) noexcept = 0;
  virtual BoundingBoxFormat getBoundingBoxFormat() const noexcept = 0;
  /// Only so many of the best candidates of each image are looked at.
  virtual void setTopKBoxLimit(int32_t limit) noexcept = 0;
  virtual int32_t getTopKBoxLimit() const noexcept = 0;
};

/// softmax(query key^T + mask) value, with no scale. Inputs 0 to 2 are [batch, heads, length, size]; the key and the
/// value may have fewer heads, which groups of the query's then share.
class IAttention {
 public:
  /// Floats are added to the scores. Of booleans, false hides a key.
  virtual bool setMask(ITensor& mask) noexcept = 0;
  virtual ITensor* getMask() noexcept = 0;
  /// Query i then sees the keys up to i.
  virtual bool setCausal(bool causal) noexcept = 0;
  virtual bool getCausal() const noexcept = 0;
  virtual bool setNormalizationOperation(AttentionNormalizationOp operation) noexcept = 0;
  virtual AttentionNormalizationOp getNormalizationOperation() const noexcept = 0;
  /// Kept and reported back: attention that has no fused kernel is always decomposed.
  virtual bool setDecomposable(bool decomposable) noexcept = 0;
  virtual bool getDecomposable() const noexcept = 0;

  virtual bool setInput(int32_t index, ITensor& tensor) noexcept = 0;
  virtual int32_t getNbInputs() const noexcept = 0;
  virtual ITensor* getInput(int32_t index) const noexcept = 0;
  int32_t getNbOutputs() const noexcept { return 1; }
  virtual ITensor* getOutput(int32_t index) const noexcept = 0;
  virtual bool setName(char const* name) noexcept = 0;
  virtual char const* getName() const noexcept = 0;

 protected:
  virtual ~IAttention() = default;
};

class IAttentionBoundaryLayer : public ILayer {
 public:
  virtual IAttention* getAttention() const noexcept = 0;
};
class IAttentionInputLayer : public IAttentionBoundaryLayer {};
/// The one layer that stands for an attention in the network's list.
class IAttentionOutputLayer : public IAttentionBoundaryLayer {};

/// TensorRT 8's recurrent layer. The input is [batch..., steps, size]. Outputs: the last layer's hidden states
/// [batch..., steps, directions * hidden], and the final hidden and, of an LSTM, cell states
/// [batch..., layers * directions, hidden]. With two directions, index 2 * i + 1 is layer i's backward one.
class IRNNv2Layer : public ILayer {
 public:
  virtual int32_t getLayerCount() const noexcept = 0;
  virtual int32_t getHiddenSize() const noexcept = 0;
  virtual int32_t getMaxSeqLength() const noexcept = 0;
  virtual RNNOperation getOperation() const noexcept = 0;
  virtual void setDirection(RNNDirection direction) noexcept = 0;
  virtual RNNDirection getDirection() const noexcept = 0;
  virtual void setInputMode(RNNInputMode mode) noexcept = 0;
  virtual RNNInputMode getInputMode() const noexcept = 0;

  /// [hidden, input size] for the input if `isW`, and else [hidden, hidden] for the state.
  virtual void setWeightsForGate(int32_t index, RNNGateType gate, bool isW, Weights weights) noexcept = 0;
  virtual Weights getWeightsForGate(int32_t index, RNNGateType gate, bool isW) const noexcept = 0;
  virtual void setBiasForGate(int32_t index, RNNGateType gate, bool isW, Weights bias) noexcept = 0;
  virtual Weights getBiasForGate(int32_t index, RNNGateType gate, bool isW) const noexcept = 0;

  /// The states start from zeros by default.
  void setHiddenState(ITensor& state) noexcept { setInput(1, state); }
  ITensor* getHiddenState() const noexcept { return getInput(1); }
  void setCellState(ITensor& state) noexcept { setInput(2, state); }
  ITensor* getCellState() const noexcept { return getInput(2); }
  /// One for each item of the batch. The output is zero beyond it.
  void setSequenceLengths(ITensor& lengths) noexcept { setInput(3, lengths); }
  ITensor* getSequenceLengths() const noexcept { return getInput(3); }
};

// ---- Moving data

class IConstantLayer : public ILayer {
 public:
  virtual void setWeights(Weights weights) noexcept = 0;
  virtual Weights getWeights() const noexcept = 0;
  virtual void setDimensions(Dims const& dims) noexcept = 0;
  virtual Dims getDimensions() const noexcept = 0;
};

/// Optional inputs: 0 the shape, 1 alpha, 2 beta. kLINSPACE gives alpha + the dot product of the index and beta.
class IFillLayer : public ILayer {
 public:
  virtual void setDimensions(Dims const& dims) noexcept = 0;
  virtual Dims getDimensions() const noexcept = 0;
  virtual void setOperation(FillOperation operation) noexcept = 0;
  virtual FillOperation getOperation() const noexcept = 0;
  virtual void setAlpha(double alpha) noexcept = 0;
  virtual double getAlpha() const noexcept = 0;
  virtual void setBeta(double beta) noexcept = 0;
  virtual double getBeta() const noexcept = 0;
  virtual void setAlphaInt64(int64_t alpha) noexcept = 0;
  virtual int64_t getAlphaInt64() const noexcept = 0;
  virtual void setBetaInt64(int64_t beta) noexcept = 0;
  virtual int64_t getBetaInt64() const noexcept = 0;
  virtual void setToType(DataType type) noexcept = 0;
  virtual DataType getToType() const noexcept = 0;
};

/// The axis defaults to the third from the end, or the first.
class IConcatenationLayer : public ILayer {
 public:
  virtual void setAxis(int32_t axis) noexcept = 0;
  virtual int32_t getAxis() const noexcept = 0;
};

/// Transposes, reshapes and transposes again. Optional input 1: the new shape, in which one extent may be -1.
class IShuffleLayer : public ILayer {
 public:
  virtual void setFirstTranspose(Permutation permutation) noexcept = 0;
  virtual Permutation getFirstTranspose() const noexcept = 0;
  virtual void setReshapeDimensions(Dims const& dims) noexcept = 0;
  virtual Dims getReshapeDimensions() const noexcept = 0;
  virtual void setSecondTranspose(Permutation permutation) noexcept = 0;
  virtual Permutation getSecondTranspose() const noexcept = 0;
  /// Whether an extent of 0 copies the one at its position. True by default.
  virtual void setZeroIsPlaceholder(bool copies) noexcept = 0;
  virtual bool getZeroIsPlaceholder() const noexcept = 0;
};

/// Optional inputs: 1 start, 2 size, 3 stride, 4 the value for kFILL, 5 the axes.
class ISliceLayer : public ILayer {
 public:
  virtual void setStart(Dims const& start) noexcept = 0;
  virtual Dims getStart() const noexcept = 0;
  virtual void setSize(Dims const& size) noexcept = 0;
  virtual Dims getSize() const noexcept = 0;
  virtual void setStride(Dims const& stride) noexcept = 0;
  virtual Dims getStride() const noexcept = 0;
  virtual void setAxes(Dims const& axes) noexcept = 0;
  virtual Dims getAxes() const noexcept = 0;
  virtual void setMode(SampleMode mode) noexcept = 0;
  virtual SampleMode getMode() const noexcept = 0;
};

class IGatherLayer : public ILayer {
 public:
  virtual void setGatherAxis(int32_t axis) noexcept = 0;
  virtual int32_t getGatherAxis() const noexcept = 0;
  /// How many leading axes the data and the indices share.
  virtual void setNbElementWiseDims(int32_t count) noexcept = 0;
  virtual int32_t getNbElementWiseDims() const noexcept = 0;
  virtual void setMode(GatherMode mode) noexcept = 0;
  virtual GatherMode getMode() const noexcept = 0;
};

class IScatterLayer : public ILayer {
 public:
  virtual void setMode(ScatterMode mode) noexcept = 0;
  virtual ScatterMode getMode() const noexcept = 0;
  virtual void setAxis(int32_t axis) noexcept = 0;
  virtual int32_t getAxis() const noexcept = 0;
};

class IOneHotLayer : public ILayer {
 public:
  virtual void setAxis(int32_t axis) noexcept = 0;
  virtual int32_t getAxis() const noexcept = 0;
};

/// By default the batch is axis 1 and the sequence axis 0.
class IReverseSequenceLayer : public ILayer {
 public:
  virtual void setBatchAxis(int32_t axis) noexcept = 0;
  virtual int32_t getBatchAxis() const noexcept = 0;
  virtual void setSequenceAxis(int32_t axis) noexcept = 0;
  virtual int32_t getSequenceAxis() const noexcept = 0;
};

/// Its output is kINT64.
class IShapeLayer : public ILayer {};
/// Its output is kINT32 [rank, count].
class INonZeroLayer : public ILayer {};
class ISqueezeLayer : public ILayer {};
class IUnsqueezeLayer : public ILayer {};

/// Fails the build or the inference unless every element of its input is true.
class IAssertionLayer : public ILayer {
 public:
  virtual void setMessage(char const* message) noexcept = 0;
  virtual char const* getMessage() const noexcept = 0;
};

// ---- Plugins

class IPluginV2Layer : public ILayer {
 public:
  virtual IPluginV2& getPlugin() noexcept = 0;
};

class IPluginV3Layer : public ILayer {
 public:
  virtual IPluginV3& getPlugin() noexcept = 0;
};

}  // namespace nvinfer1
