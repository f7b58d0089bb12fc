#include "onnx/ops/activation.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>

#include "network/lowering/formula.h"
#include "network/lowering/numeric.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

struct NamedActivation {
  std::string_view name;
  Expr (*apply)(Expr x, double alpha, double beta);
  std::optional<double> alpha, beta;  ///< The defaults of those that it has.
};

template <Fn fn>
Expr plain(Expr x, double /*alpha*/, double /*beta*/) {
  return call(fn, x);
}

constexpr auto kActivations = std::to_array<NamedActivation>({
    {"Relu", plain<Fn::relu>},
    {"Tanh", plain<Fn::tanh>},
    {"Sigmoid", plain<Fn::sigmoid>},
    {"Softplus", plain<Fn::softplus>},
    {"Softsign", [](Expr x, double, double) { return softsign(x); }},
    {"Affine", [](Expr x, double alpha, double beta) { return x * alpha + beta; }, 1, 0},
    {"Clip", [](Expr x, double low, double high) { return clamp(x, low, high); }, -kInfinity, kInfinity},
    {"LeakyRelu", [](Expr x, double alpha, double) { return leaky_relu(x, Operand(alpha).like(x)); }, 0.01},
    {"ThresholdedRelu", [](Expr x, double alpha, double) { return thresholded_relu(x, alpha); }, 1},
    {"ScaledTanh", [](Expr x, double alpha, double beta) { return call(Fn::tanh, x * beta) * alpha; }, 1, 1},
    {"HardSigmoid", hard_sigmoid, 0.2, 0.5},
    {"Elu", [](Expr x, double alpha, double) { return elu(x, alpha); }, 1},
});

double take(std::span<const double>& given, std::optional<double> fallback) {
  if (!fallback || given.empty()) return fallback.value_or(0);
  return std::exchange(given, given.subspan(1)).front();
}

}  // namespace

std::vector<Activation> named_activations(std::span<const std::string> names, std::span<const double> alphas,
                                          std::span<const double> betas) {
  const auto folded = [](unsigned char c) { return std::tolower(c); };
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    const auto* found = std::ranges::find_if(kActivations, [&](const NamedActivation& known) {
      return std::ranges::equal(known.name, name, {}, folded, folded);
    });
    if (found == kActivations.end()) unsupported("the activation '{}' is unknown", name);
    activations.emplace_back(std::bind_back(found->apply, take(alphas, found->alpha), take(betas, found->beta)));
  }
  return activations;
}

}  // namespace ingot::onnx
