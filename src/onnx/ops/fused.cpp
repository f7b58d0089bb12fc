// What ONNX Runtime's optimizer fuses. Ingot spells it out again, and fuses in its own way.

#include "network/lowering/formula.h"
#include "network/lowering/numeric.h"
#include "onnx/lower.h"
#include "onnx/operators.h"
#include "onnx/ops/activation.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

/// Input 0 plus those of `others` that are there, in a wide float.
Expr sum_of(const Context& n, std::initializer_list<size_t> others) {
  Expr sum = widen(n.input(0));
  for (const size_t input : others) sum = n.has(input) ? sum + cast(n.input(input), sum.dtype()) : sum;
  return sum;
}

Expr narrowed(const Context& n, Expr y) { return cast(y, n.input(0).dtype()); }

template <Fn fn>
Results biased(const Context& n) {
  return narrowed(n, call(fn, sum_of(n, {1})));
}

Results bias_add(const Context& n) { return narrowed(n, sum_of(n, {1, 2})); }

Results quick_gelu(const Context& n) {
  const Expr x = widen(n.input(0));
  const double alpha = n.real("alpha", 1.702F);
  return narrowed(n, alpha == 1 ? call(Fn::silu, x) : x * call(Fn::sigmoid, x * alpha));
}

Results bias_split_gelu(const Context& n) {
  const Dim half = floor_div(n.input(0, 3).shape()[2], 2);
  const Expr x = sum_of(n, {1});
  return narrowed(n, n.b.slice(x, 2, 0, half) * call(Fn::gelu, n.b.slice(x, 2, half, half)));
}

Normalize over_last_axis(const Context& n, Expr x, bool centered) {
  return {{resolve_axis(-1, x.rank())}, n.real("epsilon", 1e-12F), centered};
}

template <bool centered>
Results skip_normalization(const Context& n) {
  if (n.wants(1) || n.wants(2)) unsupported("the mean and the deviation are outputs for training");
  const Expr sum = sum_of(n, {centered ? 4U : 3U, 1});
  const Expr y = normalize(sum, over_last_axis(n, sum, centered), n.input(2), centered ? n.optional(3) : Value());
  return {narrowed(n, y), {}, {}, narrowed(n, sum)};
}

Results embed_normalization(const Context& n) {
  Builder& b = n.b;
  const Expr ids = n.input(0, 2);
  const auto embedded = [&](size_t table, Value indices) { return widen(b.gather(n.input(table), indices, 0)); };
  Expr sum = embedded(2, ids) + embedded(3, n.has(8) ? n.input(8) : positions(b, ids.shape()[1]));
  if (n.has(1)) sum = sum + embedded(4, n.input(1));
  const Expr lengths = n.has(7) ? b.squeeze(b.reduce(Combine::sum, cast(equal(n.input(7, 2), 1), DType::i32), {1}), 1)
                                : b.full({DType::i32, {ids.shape()[0]}}, 0);
  const DType dtype = n.input(2).dtype();
  return {cast(normalize(sum, over_last_axis(n, sum, true), n.input(5), n.input(6)), dtype), lengths, cast(sum, dtype)};
}

/// Also with a skip and a bias, which go with channels-last only.
Results group_norm(const Context& n) {
  const bool is_channels_last = n.flag("channels_last", true);
  Expr sum = sum_of(n, {4});
  if (n.has(3)) {
    if (!is_channels_last) unsupported("a skip needs 'channels_last'");
    const Expr skip = widen(n.input(3));
    sum = sum + (skip.rank() == 2 ? n.b.unsqueeze(n.b.unsqueeze(skip, 1), 1) : skip);
  }
  require_min_rank(sum, 3, "the input");
  Expr y = group_normalize(is_channels_last ? to_channels_first(sum) : sum, n.count("groups"), n.real("epsilon", 1e-5F),
                           n.input(1), n.input(2));
  if (n.flag("activation")) y = call(Fn::silu, y);
  return {narrowed(n, is_channels_last ? to_channels_last(y) : y), narrowed(n, sum)};
}

Expr activated(const Context& n, Expr y, std::span<const double> alpha, std::span<const double> beta) {
  return n.has("activation") ? named_activations(std::array{n.text("activation")}, alpha, beta)[0](y) : y;
}

Results fused_conv(const Context& n) {
  Expr y = lower_as(n, "Conv", {n.input(0), n.input(1), n.optional(2)});
  if (n.has(3)) y = y + n.input(3);
  const std::vector<double> parameters = n.reals("activation_params");
  return activated(n, y, parameters, std::span(parameters).subspan(parameters.empty() ? 0 : 1));
}

Results fused_gemm(const Context& n) {
  const auto given = [&](std::string_view name) {
    return n.has(name) ? std::vector{n.real(name)} : std::vector<double>();
  };
  return activated(n, lower_as(n, "Gemm", {n.inputs.begin(), n.inputs.end()}), given("activation_alpha"),
                   given("activation_beta"));
}

Results nhwc_conv(const Context& n) {
  return to_channels_last(
      lower_as(n, "Conv", {to_channels_first(n.input(0, 4)), to_channels_first(n.input(1, 4)), n.optional(2)}));
}

Results fused_matmul(const Context& n) {
  const auto operand = [&](size_t input, const std::string& letter) {
    Expr x = n.input(input);
    const int last = x.rank() - 1;
    if (last > 0 && n.flag("transBatch" + letter)) x = n.b.move_axis(x, 0, last - 1);
    return last > 0 && n.flag("trans" + letter) ? n.b.move_axis(x, last, last - 1) : x;
  };
  const Expr y = n.b.matmul(operand(0, "A"), operand(1, "B"));
  return narrowed(n, n.real("alpha", 1) == 1 ? y : y * n.real("alpha"));
}

}  // namespace

Family microsoft_fused_operators() {
  return {
      "com.microsoft: fusions",
      {
          {"BiasAdd", bias_add},
          {"BiasGelu", biased<Fn::gelu>},
          {"BiasSplitGelu", bias_split_gelu},
          {"EmbedLayerNormalization", embed_normalization, "epsilon mask_index_type"},
          {"FastGelu", biased<Fn::gelu_tanh>},
          {"FusedConv", fused_conv, "activation activation_params auto_pad dilations group kernel_shape pads strides"},
          {"FusedGemm", fused_gemm, "activation activation_alpha activation_beta alpha beta transA transB"},
          {"FusedMatMul", fused_matmul, "alpha transA transB transBatchA transBatchB"},
          {"Gelu", biased<Fn::gelu>},
          {"GroupNorm", group_norm, "activation channels_last epsilon groups"},
          {"NhwcConv", nhwc_conv, "auto_pad dilations group kernel_shape pads strides"},
          {"QuickGelu", quick_gelu, "alpha"},
          {"SkipGroupNorm", group_norm, "activation channels_last epsilon groups"},
          {"SkipLayerNormalization", skip_normalization<true>, "epsilon"},
          {"SkipSimplifiedLayerNormalization", skip_normalization<false>, "epsilon"},
      },
      kMicrosoft};
}

}  // namespace ingot::onnx
