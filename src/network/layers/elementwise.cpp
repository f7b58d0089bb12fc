// Layers that compute each element from the elements at its place.

#include <algorithm>
#include <limits>

#include "network/layers/layers.h"
#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "network/lowering/numeric.h"
#include "support/error.h"

namespace ingot::layers {
namespace {

using namespace lowering;

Expr activate(Expr x, nv::ActivationType type, double alpha, double beta) {
  using enum nv::ActivationType;
  switch (type) {
    case kRELU: return call(Fn::relu, x);
    case kSIGMOID: return call(Fn::sigmoid, x);
    case kTANH: return call(Fn::tanh, x);
    case kLEAKY_RELU: return leaky_relu(x, x.builder->scalar(x.dtype(), alpha));
    case kELU: return elu(x, alpha);
    case kSELU: return elu(x, alpha, beta);
    case kSOFTSIGN: return softsign(x);
    case kSOFTPLUS: return alpha * call(Fn::softplus, x * beta);
    case kCLIP: return clamp(x, alpha, beta);
    case kHARD_SIGMOID: return hard_sigmoid(x, alpha, beta);
    case kSCALED_TANH: return alpha * call(Fn::tanh, x * beta);
    case kTHRESHOLDED_RELU: return thresholded_relu(x, alpha);
    case kGELU_ERF: return call(Fn::gelu, x);
    case kGELU_TANH: return call(Fn::gelu_tanh, x);
  }
  unsupported("there is no activation {}", std::to_underlying(type));
}

Expr combine(nv::ElementWiseOperation operation, Expr a, Expr b) {
  using enum nv::ElementWiseOperation;
  switch (operation) {
    case kSUM: return a + b;
    case kPROD: return a * b;
    case kMAX: return maximum(a, b);
    case kMIN: return minimum(a, b);
    case kSUB: return a - b;
    case kDIV: return a / b;
    case kPOW: return power(a, b);
    case kFLOOR_DIV: return floor_divide(a, b);
    case kAND: return both(a, b);
    case kOR: return either(a, b);
    case kXOR: return call(Fn::bit_xor, a, b);
    case kEQUAL: return equal(a, b);
    case kGREATER: return greater(a, b);
    case kLESS: return less(a, b);
  }
  unsupported("there is no elementwise operation {}", std::to_underlying(operation));
}

Expr transform(nv::UnaryOperation operation, Expr x) {
  using enum nv::UnaryOperation;
  static const std::map<nv::UnaryOperation, Fn> kFunctions{
      {kEXP, Fn::exp},     {kLOG, Fn::log},     {kSQRT, Fn::sqrt},   {kABS, Fn::abs},     {kNEG, Fn::neg},
      {kSIN, Fn::sin},     {kCOS, Fn::cos},     {kTAN, Fn::tan},     {kSINH, Fn::sinh},   {kCOSH, Fn::cosh},
      {kASIN, Fn::asin},   {kACOS, Fn::acos},   {kATAN, Fn::atan},   {kASINH, Fn::asinh}, {kACOSH, Fn::acosh},
      {kATANH, Fn::atanh}, {kCEIL, Fn::ceil},   {kFLOOR, Fn::floor}, {kERF, Fn::erf},     {kNOT, Fn::bit_not},
      {kSIGN, Fn::sign},   {kROUND, Fn::round},
  };
  if (operation == kRECIP) return 1.0 / x;
  if (operation == kISINF) return is_infinite(x);
  if (operation == kISNAN) return is_nan(x);
  require(kFunctions.contains(operation), "there is no unary operation {}", std::to_underlying(operation));
  return call(kFunctions.at(operation), x);
}

/// The shape in which a scale layer's weights broadcast over x.
Ints coefficient_shape(const Site& site, const Scale& layer, Value x) {
  if (layer.mode == nv::ScaleMode::kUNIFORM) return {};
  const int axis = site.axis(layer.axis.value_or(default_axis(site.rank(x))), x);
  Ints shape(x.rank() - axis, 1);
  const int varying = layer.mode == nv::ScaleMode::kCHANNEL ? 1 : x.rank() - axis;
  for (int i = 0; i < varying; ++i) shape[i] = fixed(x.shape()[axis + i], "an axis that has weights");
  return shape;
}

/// The axis that a quantization's scales run along, and how many elements share one; 0 if that is all of a slice.
std::pair<int, int64_t> scale_layout(const Site& site, int32_t axis) {
  site.require_explicit_batch();
  const Value x = site.in(0), scale = site.in(1);
  if (scale.type().count() == 1) return {0, 0};
  if (scale.rank() == 1) {
    require(axis >= 0 || x.rank() == 1, "its scale is a vector, so it needs setAxis");
    return {site.axis(axis, x), 0};
  }
  site.require_one_rank(std::array{x, scale});
  const int blocked =
      std::min<int>(std::ranges::mismatch(x.shape(), scale.shape()).in1 - x.shape().begin(), x.rank() - 1);
  return {blocked, fixed(ceil_div(x.shape()[blocked], scale.shape()[blocked]), "the size of a block")};
}

}  // namespace

float Activation::effective_alpha() const {
  switch (type) {
    case nv::ActivationType::kLEAKY_RELU: return alpha.value_or(0.01F);
    case nv::ActivationType::kSELU: return alpha.value_or(1.6732632F);
    case nv::ActivationType::kCLIP: return alpha.value_or(std::numeric_limits<float>::lowest());
    case nv::ActivationType::kHARD_SIGMOID: return alpha.value_or(0.2F);
    default: return alpha.value_or(1);
  }
}

float Activation::effective_beta() const {
  switch (type) {
    case nv::ActivationType::kSELU: return beta.value_or(1.050701F);
    case nv::ActivationType::kCLIP: return beta.value_or(std::numeric_limits<float>::max());
    case nv::ActivationType::kHARD_SIGMOID: return beta.value_or(0.5F);
    default: return beta.value_or(1);
  }
}

Results Activation::lower(const Site& site) const {
  const Expr x = site.in(0);
  return {cast(activate(widen(x), type, effective_alpha(), effective_beta()), x.dtype())};
}

Results ElementWise::lower(const Site& site) const {
  const std::vector<Value> operands = site.alike();
  site.require_one_rank(operands);
  return {combine(operation, site.b(operands[0]), site.b(operands[1]))};
}

Results Unary::lower(const Site& site) const { return {transform(operation, site.in(0))}; }

Results Scale::lower(const Site& site) const {
  Expr x = site.in(0);
  const Ints shape = coefficient_shape(site, *this, x);
  if (const Value factor = site.weights(scale, nv::WeightsRole::kSCALE, shape, true)) x = x * factor;
  if (const Value offset = site.weights(shift, nv::WeightsRole::kSHIFT, shape, true)) x = x + offset;

  // Clients that spell batch normalization this way pass a vector of ones.
  const std::vector<double> exponents = to_tensor(power).to_doubles();
  if (std::ranges::all_of(exponents, [](double exponent) { return exponent == 1; })) return {x};
  return {call(Fn::pow, x, site.weights(power, nv::WeightsRole::kANY, shape))};
}

Results ParametricRelu::lower(const Site& site) const {
  const std::vector<Value> operands = site.alike();
  site.require_one_rank(operands);
  return {leaky_relu(site.b(operands[0]), site.b(operands[1]))};
}

Results Select::lower(const Site& site) const {
  const std::vector<Value> choices = site.alike(1);
  site.require_one_rank(std::array<Value, 3>{site.in(0), choices[0], choices[1]});
  return {where(site.in(0), choices[0], choices[1])};
}

Results Identity::lower(const Site& site) const { return to ? Cast{*to}.lower(site) : Results{site.in(0)}; }

Results Cast::lower(const Site& site) const { return {cast_keeping_dims(site.in(0), to_dtype(to))}; }

Results Quantize::lower(const Site& site) const {
  const auto [scale_axis, block] = scale_layout(site, axis);
  const Expr zero_point = site.has(2) ? cast(site.in(2), to_dtype(to)) : site.b.scalar(to_dtype(to), 0);
  return {quantize(site.in(0), site.in(1), zero_point, scale_axis, block)};
}

Results Dequantize::lower(const Site& site) const {
  const auto [scale_axis, block] = scale_layout(site, axis);
  const Expr x = site.in(0);
  const Value zero_point = site.has(2) ? cast(site.in(2), x.dtype()) : Value{};
  return {cast(dequantize(x, site.in(1), zero_point, scale_axis, block), to_dtype(to))};
}

}  // namespace ingot::layers
