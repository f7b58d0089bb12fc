#include "onnx/twins.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "network/layers/layers.h"
#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "onnx/lower.h"
#include "onnx/ops/sliding.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

namespace nv = nvinfer1;
using namespace lowering;
using Twin = std::unique_ptr<Layer>;

/// A node that is being given its twin. Whatever throws an Error leaves it without one.
struct Subject {
  /// The input's elements, if the model spells them out.
  std::optional<Tensor> literal(size_t i) const {
    if (!n.has(i) || (tensors[i] && (!tensors[i]->producer || !tensors[i]->producer->needs().empty()))) return {};
    return constant_value(n.input(i));
  }
  Tensor required_literal(size_t i) const {
    const std::optional<Tensor> tensor = literal(i);
    require(tensor.has_value(), "input {} is not a constant", i);
    return *tensor;
  }
  /// Empty unless the input is a constant.
  nv::Weights weights(size_t i) const {
    const Constant* constant = n.has(i) ? n.input(i).node->op.as<Constant>() : nullptr;
    return constant ? to_weights(network.keep_weights(constant->value, constant->name)) : nv::Weights{};
  }
  /// Null if it is absent.
  NetworkTensor* operand(size_t i) const {
    if (!n.has(i)) return nullptr;
    return tensors[i] ? tensors[i] : &network.add_unlisted_constant(required_literal(i), n.node.inputs[i]);
  }
  NetworkTensor* operand(const Tensor& made) const { return &network.add_unlisted_constant(made, ""); }

  template <class Settings>
  Twin make(Settings settings, std::vector<NetworkTensor*> inputs) const {
    auto layer = std::make_unique<layers::LayerOf<Settings>>(std::move(settings), network.weight_names());
    while (!inputs.empty() && !inputs.back()) inputs.pop_back();
    layer->inputs = std::move(inputs);
    return layer;
  }
  /// With the node's own inputs.
  Twin make(auto settings) const {
    std::vector<NetworkTensor*> inputs(n.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = operand(i);
    return make(std::move(settings), std::move(inputs));
  }

  int rank() const { return n.input(0).rank(); }
  float real(std::string_view name, double fallback) const { return static_cast<float>(n.real(name, fallback)); }

  const Context& n;
  std::span<NetworkTensor* const> tensors;
  Network& network;
  Value result;  ///< The node's first.
};

uint32_t mask_of(const Ints& axes) {
  return std::ranges::fold_left(axes, 0U, [](uint32_t mask, int64_t axis) { return mask | 1U << axis; });
}

Ints fixed_extents(const Shape& shape) {
  Ints numbers;
  for (const Dim& extent : shape) numbers.push_back(fixed(extent, "an extent"));
  return numbers;
}

// ---- Windows

layers::WindowSettings window_of(const Context& n, const Ints& size) {
  using enum nv::PaddingMode;
  static const std::map<Padding, nv::PaddingMode> kModes{{Padding::round_down, kEXPLICIT_ROUND_DOWN},
                                                         {Padding::round_up_inside, kCAFFE_ROUND_UP},
                                                         {Padding::same_upper, kSAME_UPPER},
                                                         {Padding::same_lower, kSAME_LOWER}};
  const Sliding sliding = sliding_of(n);
  layers::WindowSettings window = layers::WindowSettings::of_size(to_dims(size));
  if (!sliding.strides.empty()) window.stride = to_dims(sliding.strides);
  if (!sliding.dilations.empty()) window.dilation = to_dims(sliding.dilations);
  if (!sliding.before.empty()) window.before = to_dims(sliding.before);
  if (!sliding.after.empty()) window.after = to_dims(sliding.after);
  window.mode = kModes.at(sliding.padding);
  return window;
}

template <class Settings>
Twin filter(const Subject& s) {
  const Ints kernel = fixed_extents(s.n.input(1).shape());
  Settings settings{{window_of(s.n, {kernel.begin() + 2, kernel.end()}), fixed(s.result.shape()[1], "the channels"),
                     s.weights(1), s.weights(2), s.n.count("group", 1)}};
  const Ints extra = s.n.integers("output_padding");
  const bool pads_itself = settings.window.mode != nv::PaddingMode::kEXPLICIT_ROUND_DOWN;
  if (s.n.has("output_shape") || (pads_itself && !extra.empty())) return nullptr;
  for (const auto [axis, amount] : std::views::enumerate(extra)) settings.window.after.d[axis] -= amount;
  return s.make(settings, {s.operand(0), settings.kernel.values ? nullptr : s.operand(1),
                           settings.bias.values ? nullptr : s.operand(2)});
}

template <nv::PoolingType type>
Twin pooling(const Subject& s) {
  return s.make(layers::Pool{.window = window_of(s.n, s.n.integers("kernel_shape")),
                             .type = type,
                             .excludes_padding = !s.n.flag("count_include_pad")});
}

Twin lrn(const Subject& s) {
  if (s.rank() != 4) return nullptr;
  return s.make(layers::Lrn{s.n.count("size"), s.real("alpha", 1e-4), s.real("beta", 0.75), s.real("bias", 1)});
}

Twin resize(const Subject& s) {
  using enum nv::ResizeCoordinateTransformation;
  const Context& n = s.n;
  if (n.node.opset < 11 || n.has("axes") || n.flag("antialias")) return nullptr;
  n.choice("keep_aspect_ratio_policy", "stretch", {"stretch"});
  const int coordinates = n.choice("coordinate_transformation_mode", "half_pixel",
                                   {"align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"});
  layers::Resize settings{
      .mode = n.choice<nv::InterpolationMode>("mode", "nearest", {"nearest", "linear", "cubic"}),
      .coordinates = std::array{kALIGN_CORNERS, kASYMMETRIC, kHALF_PIXEL, kHALF_PIXEL}[coordinates],
      .single_pixel = coordinates == 3 ? nv::ResizeSelector::kUPPER : nv::ResizeSelector::kFORMULA,
      .rounding = n.choice<nv::ResizeRoundMode>("nearest_mode", "round_prefer_floor",
                                                {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"}),
      .cubic_coefficient = s.real("cubic_coeff_a", -0.75),
      .exclude_outside = n.flag("exclude_outside")};
  if (n.has(3) && n.input(3).type().count() != 0) {
    if (!s.literal(3)) return s.make(settings, {s.operand(0), s.operand(3)});
    settings.dims = to_dims(s.required_literal(3).to_integers());
  } else {
    // The layer samples by the ratio of the extents, which is the scale only if that leaves no fraction.
    for (const auto [scale, extent] : std::views::zip(s.required_literal(2).to_doubles(), n.input(0).shape())) {
      const double scaled = scale * static_cast<double>(extent.constant().value_or(1));
      if (scaled != std::floor(scaled)) return nullptr;
      settings.scales.push_back(static_cast<float>(scale));
    }
  }
  return s.make(settings, {s.operand(0)});
}

// ---- Elementwise

template <nv::ElementWiseOperation operation>
Twin binary(const Subject& s) {
  return s.n.inputs.size() == 2 && s.n.type(0) == s.n.type(1) ? s.make(layers::ElementWise{operation}) : nullptr;
}

template <nv::UnaryOperation operation>
Twin unary(const Subject& s) {
  return s.make(layers::Unary{operation});
}

/// The layer's defaults are ONNX's.
template <nv::ActivationType type>
Twin activation(const Subject& s) {
  layers::Activation settings{type};
  if (s.n.has("alpha")) settings.alpha = s.real("alpha", 0);
  if (s.n.has("beta") || s.n.has("gamma")) settings.beta = s.real(s.n.has("beta") ? "beta" : "gamma", 0);
  return s.make(settings);
}

Twin gelu(const Subject& s) {
  using enum nv::ActivationType;
  return s.make(layers::Activation{s.n.text("approximate", "none") == "none" ? kGELU_ERF : kGELU_TANH});
}

Twin clip(const Subject& s) {
  if (!is_float(s.result.dtype())) return nullptr;
  const auto bound = [&](size_t input, std::string_view name, double none) {
    return s.n.has(input) ? static_cast<float>(s.required_literal(input).to_doubles().at(0)) : s.real(name, none);
  };
  return s.make(layers::Activation{nv::ActivationType::kCLIP, bound(1, "min", -kInfinity), bound(2, "max", kInfinity)},
                {s.operand(0)});
}

Twin batch_normalization(const Subject& s) {
  if (s.rank() < 2 || s.n.flag("training_mode") || !s.n.flag("spatial", true)) return nullptr;
  std::vector<double> scale = s.required_literal(1).to_doubles(), shift = s.required_literal(2).to_doubles();
  const std::vector<double> mean = s.required_literal(3).to_doubles(), variance = s.required_literal(4).to_doubles();
  for (const auto [gain, offset, center, spread] : std::views::zip(scale, shift, mean, variance)) {
    gain /= std::sqrt(spread + s.real("epsilon", 1e-5));
    offset -= center * gain;
  }
  const auto kept = [&](const std::vector<double>& values) {
    return to_weights(s.network.keep_weights(Tensor::from_doubles(s.result.dtype(), {std::ssize(values)}, values), ""));
  };
  return s.make(layers::Scale{nv::ScaleMode::kCHANNEL, kept(shift), kept(scale), {}, 1}, {s.operand(0)});
}

template <class Settings>
Twin quantization(const Subject& s) {
  const bool has_axis = s.n.input(1).type().count() != 1;
  return s.make(Settings{to_data_type(s.result.dtype()), has_axis ? s.n.axis(s.rank(), 1) : -1});
}

template <class Settings>
Twin plain(const Subject& s) {
  return s.make(Settings{});
}

Twin cast_to(const Subject& s) {
  return s.n.flag("saturate", true) ? s.make(layers::Cast{to_data_type(s.result.dtype())}) : nullptr;
}

Twin dropout(const Subject& s) { return s.make(layers::Identity{}, {s.operand(0)}); }

// ---- Products and reductions

Twin product(const Subject& s) {
  if (s.n.real("alpha", 1) != 1 || s.n.real("beta", 1) != 1) return nullptr;
  const auto operation = [&](size_t input, std::string_view transposes) {
    if (s.n.input(input).rank() == 1) return nv::MatrixOperation::kVECTOR;
    return s.n.flag(transposes) ? nv::MatrixOperation::kTRANSPOSE : nv::MatrixOperation::kNONE;
  };
  return s.make(layers::MatrixMultiply{{operation(0, "transA"), operation(1, "transB")}});
}

Twin einsum(const Subject& s) { return s.make(layers::Einsum{s.n.text("equation")}); }

template <nv::ReduceOperation operation>
Twin reduce(const Subject& s) {
  if (s.n.has(1)) s.required_literal(1);
  Ints axes = resolve_axes(s.n.axes(1).value_or(Ints{}), s.rank());
  if (axes.empty() && !s.n.flag("noop_with_empty_axes")) axes = axis_range(0, s.rank());
  if (axes.empty()) return nullptr;
  return s.make(layers::Reduce{operation, mask_of(axes), s.n.flag("keepdims", true)}, {s.operand(0)});
}

template <nv::ReduceOperation operation>
Twin global_pool(const Subject& s) {
  return s.rank() > 2 ? s.make(layers::Reduce{operation, mask_of(axis_range(2, s.rank())), true}) : nullptr;
}

Twin softmax(const Subject& s) {
  const bool joins_axes = s.n.node.opset < 13;
  const int axis = s.n.axis(s.rank(), joins_axes ? 1 : -1);
  const bool is_one_axis = !joins_axes || ingot::product(extents(s.result.shape(), axis + 1)) == 1;
  return is_one_axis ? s.make(layers::Softmax{1U << axis}) : nullptr;
}

Twin layer_normalization(const Subject& s) {
  const Tensor zero = Tensor::from_doubles(s.result.dtype(), {}, std::array{0.0});
  return s.make(layers::Normalization{mask_of(axis_range(s.n.axis(s.rank(), -1), s.rank())), s.real("epsilon", 1e-5)},
                {s.operand(0), s.operand(1), s.n.has(2) ? s.operand(2) : s.operand(zero)});
}

Twin instance_normalization(const Subject& s) {
  const auto along_channels = [&](size_t input) {
    Tensor vector = s.required_literal(input);
    vector.shape.resize(s.rank() - 1, 1);
    return &s.network.add_unlisted_constant(vector, s.n.node.inputs[input]);
  };
  return s.make(layers::Normalization{mask_of(axis_range(2, s.rank())), s.real("epsilon", 1e-5)},
                {s.operand(0), along_channels(1), along_channels(2)});
}

Twin group_normalization(const Subject& s) {
  const int64_t groups = s.n.count("num_groups");
  if (groups == 1) return nullptr;
  return s.make(layers::Normalization{mask_of(axis_range(2, s.rank())), s.real("epsilon", 1e-5), groups});
}

Twin top_k(const Subject& s) {
  const int axis = s.n.axis(s.rank(), -1);
  const bool is_fixed = !s.n.has(1) || s.literal(1);
  const layers::TopK settings{s.n.flag("largest", true) ? nv::TopKOperation::kMAX : nv::TopKOperation::kMIN,
                              is_fixed ? static_cast<int32_t>(fixed(s.result.shape()[axis], "k")) : 0, 1U << axis,
                              nv::DataType::kINT64};
  return s.make(settings, {s.operand(0), is_fixed ? nullptr : s.operand(1)});
}

// ---- Moving data

Twin constant(const Subject& s) {
  const std::optional<Tensor> elements = constant_value(s.result);
  if (!elements) return nullptr;
  const Constant* held = s.result.node->op.as<Constant>();
  const Tensor& value = s.network.keep_weights(*elements, held ? held->name : "");
  return s.make(layers::Constant{to_dims(value.shape), to_weights(value)});
}

Twin concatenation(const Subject& s) { return s.make(layers::Concatenation{s.n.axis(s.rank())}); }

Twin reshape(const Subject& s) {
  layers::Shuffle settings{.zero_copies = !s.n.flag("allowzero")};
  if (!s.literal(1)) return s.make(settings);
  settings.dims = to_dims(s.required_literal(1).to_integers());
  return s.make(settings, {s.operand(0)});
}

Twin flatten_at(const Subject& s) {
  const bool keeps_batch = s.rank() > 1 && s.n.axis(s.rank(), 1) == 1;
  return s.make(
      layers::Shuffle{.dims = keeps_batch ? nv::Dims2(0, -1) : nv::Dims2(-1, fixed(s.result.shape()[1], "a row"))});
}

Twin transpose(const Subject& s) {
  const Ints order = s.n.has("perm") ? resolve_axes(s.n.integers("perm"), s.rank())
                                     : axis_range(0, s.rank()) | std::views::reverse | std::ranges::to<Ints>();
  layers::Shuffle settings;
  for (const auto [place, axis] : std::views::zip(settings.first.order, order)) place = static_cast<int32_t>(axis);
  return s.make(settings);
}

template <class Settings>
Twin with_axes(const Subject& s) {
  if (s.n.has(1)) return s.make(Settings{});
  const Ints axes = s.n.integers("axes");
  if (axes.empty()) return nullptr;
  return s.make(Settings{}, {s.operand(0), s.operand(Tensor::from_integers(DType::i64, {std::ssize(axes)}, axes))});
}

/// Lists all axes where the input's shape is fixed, as most programs expect, and else those that it cuts.
Twin slice(const Subject& s) {
  if (!s.n.has(1)) return nullptr;
  const Ints starts = s.required_literal(1).to_integers();
  s.required_literal(2);
  const Ints cut =
      resolve_axes(s.n.has(3) ? s.required_literal(3).to_integers() : axis_range(0, std::ssize(starts)), s.rank());
  const Ints steps = s.n.has(4) ? s.required_literal(4).to_integers() : Ints(starts.size(), 1);
  const Shape shape = s.n.input(0).shape();
  const bool lists_all = constants(shape).has_value();

  Ints start, size, stride;
  for (const int64_t axis : lists_all ? axis_range(0, s.rank()) : cut) {
    const size_t i = std::ranges::find(cut, axis) - cut.begin();
    const int64_t extent = fixed(shape[axis], "an extent"), first = i < cut.size() ? starts[i] : 0;
    start.push_back(std::max<int64_t>(std::min(first < 0 ? first + extent : first, extent - 1), 0));
    size.push_back(fixed(s.result.shape()[axis], "an extent"));
    stride.push_back(i < cut.size() && size.back() > 1 ? steps[i] : 1);
  }
  return s.make(layers::Slice{to_dims(start), to_dims(size), to_dims(stride), lists_all ? kNoDims : to_dims(cut)},
                {s.operand(0)});
}

template <nv::GatherMode mode>
Twin gather(const Subject& s) {
  return s.make(layers::Gather{mode, s.n.axis(s.rank(), 0), static_cast<int32_t>(s.n.integer("batch_dims", 0))});
}

template <nv::ScatterMode mode>
Twin scatter(const Subject& s) {
  return s.n.text("reduction", "none") == "none" ? s.make(layers::Scatter{mode, s.n.axis(s.rank(), 0)}) : nullptr;
}

Twin shape_of(const Subject& s) { return s.result.shape()[0] == s.rank() ? s.make(layers::ShapeOf{}) : nullptr; }
Twin non_zero(const Subject& s) { return s.make(layers::NonZero{nv::DataType::kINT64}); }

using Maker = Twin (*)(const Subject&);

const std::map<std::string_view, Maker>& makers() {
  using Act = nv::ActivationType;
  using Two = nv::ElementWiseOperation;
  using One = nv::UnaryOperation;
  using All = nv::ReduceOperation;
  // clang-format off
  static const std::map<std::string_view, Maker> all{
      {"Conv", filter<layers::Convolution>}, {"ConvTranspose", filter<layers::Deconvolution>},
      {"MaxPool", pooling<nv::PoolingType::kMAX>}, {"AveragePool", pooling<nv::PoolingType::kAVERAGE>},
      {"LRN", lrn}, {"Resize", resize},

      {"Add", binary<Two::kSUM>}, {"Sum", binary<Two::kSUM>}, {"Sub", binary<Two::kSUB>}, {"Mul", binary<Two::kPROD>},
      {"Div", binary<Two::kDIV>}, {"Pow", binary<Two::kPOW>}, {"Max", binary<Two::kMAX>}, {"Min", binary<Two::kMIN>},
      {"And", binary<Two::kAND>}, {"Or", binary<Two::kOR>}, {"Xor", binary<Two::kXOR>},
      {"Equal", binary<Two::kEQUAL>}, {"Greater", binary<Two::kGREATER>}, {"Less", binary<Two::kLESS>},

      {"Exp", unary<One::kEXP>}, {"Log", unary<One::kLOG>}, {"Sqrt", unary<One::kSQRT>}, {"Abs", unary<One::kABS>},
      {"Reciprocal", unary<One::kRECIP>}, {"Neg", unary<One::kNEG>}, {"Erf", unary<One::kERF>},
      {"Sin", unary<One::kSIN>}, {"Cos", unary<One::kCOS>}, {"Tan", unary<One::kTAN>},
      {"Asin", unary<One::kASIN>}, {"Acos", unary<One::kACOS>}, {"Atan", unary<One::kATAN>},
      {"Sinh", unary<One::kSINH>}, {"Cosh", unary<One::kCOSH>},
      {"Asinh", unary<One::kASINH>}, {"Acosh", unary<One::kACOSH>}, {"Atanh", unary<One::kATANH>},
      {"Ceil", unary<One::kCEIL>}, {"Floor", unary<One::kFLOOR>}, {"Round", unary<One::kROUND>},
      {"Sign", unary<One::kSIGN>}, {"Not", unary<One::kNOT>}, {"IsNaN", unary<One::kISNAN>},

      {"Relu", activation<Act::kRELU>}, {"Sigmoid", activation<Act::kSIGMOID>}, {"Tanh", activation<Act::kTANH>},
      {"LeakyRelu", activation<Act::kLEAKY_RELU>}, {"Elu", activation<Act::kELU>}, {"Selu", activation<Act::kSELU>},
      {"Softsign", activation<Act::kSOFTSIGN>}, {"Softplus", activation<Act::kSOFTPLUS>},
      {"HardSigmoid", activation<Act::kHARD_SIGMOID>}, {"ThresholdedRelu", activation<Act::kTHRESHOLDED_RELU>},
      {"Gelu", gelu}, {"Clip", clip}, {"PRelu", plain<layers::ParametricRelu>},

      {"BatchNormalization", batch_normalization}, {"Where", plain<layers::Select>}, {"Cast", cast_to},
      {"Identity", plain<layers::Identity>}, {"Dropout", dropout},
      {"QuantizeLinear", quantization<layers::Quantize>}, {"DequantizeLinear", quantization<layers::Dequantize>},

      {"MatMul", product}, {"Gemm", product}, {"Einsum", einsum}, {"Softmax", softmax}, {"TopK", top_k},
      {"ReduceSum", reduce<All::kSUM>}, {"ReduceProd", reduce<All::kPROD>}, {"ReduceMean", reduce<All::kAVG>},
      {"ReduceMax", reduce<All::kMAX>}, {"ReduceMin", reduce<All::kMIN>},
      {"GlobalAveragePool", global_pool<All::kAVG>}, {"GlobalMaxPool", global_pool<All::kMAX>},
      {"LayerNormalization", layer_normalization}, {"InstanceNormalization", instance_normalization},
      {"GroupNormalization", group_normalization},

      {"Constant", constant}, {"Concat", concatenation}, {"Slice", slice}, {"Shape", shape_of}, {"NonZero", non_zero},
      {"Reshape", reshape}, {"Flatten", flatten_at}, {"Transpose", transpose},
      {"Squeeze", with_axes<layers::Squeeze>}, {"Unsqueeze", with_axes<layers::Unsqueeze>},
      {"Gather", gather<nv::GatherMode::kDEFAULT>}, {"GatherElements", gather<nv::GatherMode::kELEMENT>},
      {"GatherND", gather<nv::GatherMode::kND>},
      {"ScatterElements", scatter<nv::ScatterMode::kELEMENT>}, {"ScatterND", scatter<nv::ScatterMode::kND>},
  };
  // clang-format on
  return all;
}

/// Whether a layer could take or give it. Narrow integers are held as their values, which is all that dequantizing
/// needs.
bool is_plain(const Context& n, const Datum& datum) {
  if (datum.sequence || (datum.tensor && datum.tensor.rank() > nv::Dims::MAX_DIMS)) return false;
  const bool is_nibble = datum.emulated == ElementType::i4 || datum.emulated == ElementType::u4;
  return !datum.emulated || (is_nibble && n.node.op_type == "DequantizeLinear");
}

}  // namespace

std::unique_ptr<Layer> twin_of(const Context& n, std::span<NetworkTensor* const> tensors, Network& network) {
  const auto maker = makers().find(n.node.op_type);
  if (maker == makers().end() || !n.node.domain.empty() || n.node.function) return nullptr;
  check_node(n.node);
  const std::vector<Datum> results = lower_node(n);
  const auto plain = std::bind_front(is_plain, std::cref(n));
  const bool fits = n.wants(0) && results[0].tensor && (n.layer.outputs.size() == 1 || n.node.op_type == "TopK");
  if (!fits || !std::ranges::all_of(n.inputs, plain) || !std::ranges::all_of(results, plain)) return nullptr;
  return maker->second({n, tensors, network, results[0].tensor});
}

}  // namespace ingot::onnx
