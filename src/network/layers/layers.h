#pragma once

// The settings of each add*() layer, as the public API describes them, and the function that lowers it.

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "NvInferLayerTypes.h"
#include "network/conversions.h"
#include "network/layers/site.h"

namespace ingot::layers {

using Results = std::vector<Value>;

/// A layer that is no more than its settings.
template <class Settings>
class LayerOf final : public Layer {
 public:
  LayerOf(Settings initial, const WeightNames& names) : settings(std::move(initial)), names_(names) {}
  std::string kind() const override { return origin ? origin->kind() : Settings::kKind; }
  std::vector<const NetworkTensor*> needs() const override { return origin ? origin->needs() : Layer::needs(); }
  std::vector<Lowered> lower(const LayerContext& context) const override {
    if (origin) return origin->lower(context);
    const Results results = settings.lower(Site(context, *this, names_));
    return {results.begin(), results.end()};
  }

  Settings settings;

 private:
  const WeightNames& names_;
};

/// The kinds are TensorRT's, since they end up in the default names of tensors.
#define INGOT_LAYER(kind)                    \
  static constexpr const char* kKind = kind; \
  Results lower(const Site& site) const

// ---- spatial.cpp

struct WindowSettings {
  /// Strides and dilations of 1, and no padding.
  static WindowSettings of_size(const nv::Dims& size);

  nv::Dims size, stride, dilation, before, after;
  nv::PaddingMode mode = nv::PaddingMode::kEXPLICIT_ROUND_DOWN;
};

struct Filter {
  WindowSettings window;
  int64_t outputs;
  nv::Weights kernel, bias;
  int64_t groups = 1;
};

struct Convolution : Filter {
  INGOT_LAYER("Convolution");
};

struct Deconvolution : Filter {
  INGOT_LAYER("Deconvolution");
};

struct Pool {
  INGOT_LAYER("Pooling");
  WindowSettings window;
  nv::PoolingType type;
  float blend = 0;
  bool excludes_padding = true;
};

struct Lrn {
  INGOT_LAYER("LRN");
  int64_t size;
  float alpha, beta, k;
};

struct Pad {
  INGOT_LAYER("Padding");
  nv::Dims before, after;
};

struct Resize {
  INGOT_LAYER("Resize");
  nv::Dims dims = kNoDims;
  std::vector<float> scales;
  nv::InterpolationMode mode = nv::InterpolationMode::kNEAREST;
  nv::ResizeCoordinateTransformation coordinates = nv::ResizeCoordinateTransformation::kASYMMETRIC;
  nv::ResizeSelector single_pixel = nv::ResizeSelector::kFORMULA;
  nv::ResizeRoundMode rounding = nv::ResizeRoundMode::kFLOOR;
  float cubic_coefficient = -0.75F;
  bool exclude_outside = false;
};

struct GridSample {
  INGOT_LAYER("GridSample");
  nv::InterpolationMode mode = nv::InterpolationMode::kLINEAR;
  bool align_corners = false;
  nv::SampleMode outside = nv::SampleMode::kFILL;
};

// ---- elementwise.cpp

struct Activation {
  INGOT_LAYER("Activation");
  /// Where the user has set none, ONNX's defaults for the function.
  float effective_alpha() const;
  float effective_beta() const;

  nv::ActivationType type;
  std::optional<float> alpha, beta;
};

struct ElementWise {
  INGOT_LAYER("ElementWise");
  nv::ElementWiseOperation operation;
};

struct Unary {
  INGOT_LAYER("Unary");
  nv::UnaryOperation operation;
};

struct Scale {
  INGOT_LAYER("Scale");
  nv::ScaleMode mode;
  nv::Weights shift, scale, power;
  std::optional<int32_t> axis;
};

struct ParametricRelu {
  INGOT_LAYER("Parametric ReLU");
};

struct Select {
  INGOT_LAYER("Select");
};

struct Identity {
  INGOT_LAYER("Identity");
  std::optional<nv::DataType> to;
};

struct Cast {
  INGOT_LAYER("Cast");
  nv::DataType to;
};

struct Quantize {
  INGOT_LAYER("Quantize");
  nv::DataType to;
  int32_t axis = -1;
};

struct Dequantize {
  INGOT_LAYER("Dequantize");
  nv::DataType to;
  int32_t axis = -1;
};

// ---- reductions.cpp

/// The twin of ONNX's Gemm has a third input, which is added.
struct MatrixMultiply {
  INGOT_LAYER("Matrix Multiply");
  std::array<nv::MatrixOperation, 2> operations;
};

struct FullyConnected {
  INGOT_LAYER("Fully Connected");
  int64_t outputs;
  nv::Weights kernel, bias;
};

struct Einsum {
  INGOT_LAYER("Einsum");
  std::string equation;
};

struct Reduce {
  INGOT_LAYER("Reduce");
  nv::ReduceOperation operation;
  uint32_t axes;
  bool keep;
};

struct Cumulative {
  INGOT_LAYER("Cumulative");
  bool exclusive, reverse;
};

struct Softmax {
  INGOT_LAYER("Softmax");
  std::optional<uint32_t> axes;
};

struct RaggedSoftmax {
  INGOT_LAYER("Ragged Softmax");
};

struct Normalization {
  INGOT_LAYER("Normalization");
  uint32_t axes;
  float epsilon = 1e-5F;
  int64_t groups = 1;
  nv::DataType compute = nv::DataType::kFLOAT;
};

struct TopK {
  INGOT_LAYER("TopK");
  nv::TopKOperation operation;
  int32_t k;
  uint32_t axes;
  nv::DataType to;  ///< Of the indices.
};

struct Nms {
  INGOT_LAYER("NMS");
  nv::DataType indices;
  nv::BoundingBoxFormat format = nv::BoundingBoxFormat::kCORNER_PAIRS;
  int32_t candidate_limit = 2000;
};

// ---- sequence.cpp

/// Optional input 3: the mask.
struct Attention {
  INGOT_LAYER("Attention");
  nv::AttentionNormalizationOp normalization;
  bool causal;
  bool decomposable = false;
};

/// Optional inputs: 1 the hidden state, 2 the cell state, 3 the lengths.
struct Rnn {
  INGOT_LAYER("RNN");
  /// The layer and direction, the gate, and whether it is for the input rather than the state.
  using Key = std::tuple<int32_t, nv::RNNGateType, bool>;

  int32_t layers, hidden, steps;
  nv::RNNOperation operation;
  nv::RNNDirection direction = nv::RNNDirection::kUNIDIRECTION;
  nv::RNNInputMode input_mode = nv::RNNInputMode::kLINEAR;
  std::map<Key, nv::Weights> weights, biases;
};

// ---- movement.cpp

struct Constant {
  INGOT_LAYER("Constant");
  nv::Dims dims;
  nv::Weights weights;
};

struct Fill {
  INGOT_LAYER("Fill");
  nv::Dims dims;
  nv::FillOperation operation;
  nv::DataType to;
  long double alpha = 0, beta = 1;  ///< Wide enough for any double and any int64_t.
};

struct Concatenation {
  INGOT_LAYER("Concatenation");
  std::optional<int32_t> axis;
};

struct Shuffle {
  INGOT_LAYER("Shuffle");
  nv::Permutation first{{0, 1, 2, 3, 4, 5, 6, 7}}, second = first;
  nv::Dims dims = kNoDims;
  bool zero_copies = true;
};

struct Slice {
  INGOT_LAYER("Slice");
  nv::Dims start, size, stride, axes = kNoDims;
  nv::SampleMode mode = nv::SampleMode::kSTRICT_BOUNDS;
};

struct Gather {
  INGOT_LAYER("Gather");
  nv::GatherMode mode;
  int32_t axis = 0;
  int32_t shared_axes = 0;
};

struct Scatter {
  INGOT_LAYER("Scatter");
  nv::ScatterMode mode;
  int32_t axis = 0;
};

struct OneHot {
  INGOT_LAYER("OneHot");
  int32_t axis;
};

struct ReverseSequence {
  INGOT_LAYER("ReverseSequence");
  int32_t batch_axis = 1, sequence_axis = 0;
};

struct ShapeOf {
  INGOT_LAYER("Shape");
};

struct NonZero {
  INGOT_LAYER("NonZero");
  nv::DataType to;
};

struct Squeeze {
  INGOT_LAYER("Squeeze");
};

struct Unsqueeze {
  INGOT_LAYER("Unsqueeze");
};

struct Assertion {
  INGOT_LAYER("Assertion");
  std::string message;
};

// ---- plugin.cpp

struct PluginV2 {
  INGOT_LAYER("PluginV2");
  std::shared_ptr<nv::IPluginV2> plugin;
};

/// Its last `shape_inputs` inputs are shape tensors.
struct PluginV3 {
  INGOT_LAYER("PluginV3");
  std::shared_ptr<nv::IPluginV3> plugin;
  int shape_inputs;
};

#undef INGOT_LAYER

}  // namespace ingot::layers
