#include "testing/tensors.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "backends/reference/strided_copy.h"

namespace ingot {
namespace {

/// The largest relative error of one rounding. Two right answers may round to neighbours.
double rounding_of(DType dtype) {
  switch (dtype) {
    case DType::f8e5m2: return 0x1p-3;
    case DType::f8e4m3: return 0x1p-4;
    case DType::bf16: return 0x1p-8;
    case DType::f16: return 0x1p-11;
    default: return 0;
  }
}

std::string worst_element(const Tensor& actual, const Tensor& expected) {
  const std::vector<double> got = actual.to_doubles(), wanted = expected.to_doubles();
  size_t worst = 0;
  double largest = 0;
  for (size_t i = 0; i < got.size() && !std::isnan(largest); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    const double difference = std::abs(got[i] - wanted[i]);
    if (!(difference <= largest)) largest = difference, worst = i;
  }
  return fmt::format("element {} is {}, not {}", worst, got[worst], wanted[worst]);
}

}  // namespace

Tensor random_tensor(DType dtype, std::vector<int64_t> shape, uint32_t seed, double low, double high) {
  std::mt19937 generator(seed);
  std::vector<double> values(count_of(shape));
  for (double& value : values) {
    value = low + (high - low) * static_cast<double>(generator()) * 0x1p-32;
    if (!is_float(dtype)) value = std::floor(value);
  }
  return Tensor::from_doubles(dtype, std::move(shape), values);
}

Tensor random_tensor(DType dtype, std::vector<int64_t> shape, uint32_t seed) {
  if (is_float(dtype)) return random_tensor(dtype, std::move(shape), seed, -1, 1);
  if (dtype == DType::i8) return random_tensor(dtype, std::move(shape), seed, -128, 128);
  return random_tensor(dtype, std::move(shape), seed, 0, dtype == DType::u8 ? 256 : 2);
}

std::vector<Tensor> random_inputs(const Graph& graph, const SymbolValues& symbols, uint32_t seed) {
  std::vector<int64_t> values;
  for (const Dim& dim : graph.symbols()->all()) {
    const auto given = symbols.find(dim.symbol()->name);
    values.push_back(given == symbols.end() ? dim.typical() : given->second);
  }
  std::vector<Tensor> inputs;
  for (const Value value : graph.inputs()) {
    const std::vector<Dim>& contents = value.producer<Input>()->contents;
    const std::vector<int64_t> shape = evaluate(value.shape(), values);
    inputs.push_back(contents.empty() ? random_tensor(value.dtype(), shape, 1000 * (seed + 1) + inputs.size())
                                      : Tensor::from_integers(value.dtype(), shape, evaluate(contents, values)));
  }
  return inputs;
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.shape != expected.shape) return kInfinity;
  const std::vector<double> got = actual.to_doubles(), wanted = expected.to_doubles();
  double difference = 0, size = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(got[i]) && std::isfinite(wanted[i])) {
      difference += (got[i] - wanted[i]) * (got[i] - wanted[i]);
      size += wanted[i] * wanted[i];
    } else if (got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i]))) {
      return kInfinity;
    }
  }
  return difference == 0 ? 0 : std::sqrt(difference / size);
}

::testing::AssertionResult are_close(std::span<const Tensor> actual, std::span<const Tensor> expected,
                                     double tolerance) {
  const auto failure = [](const std::string& message) { return ::testing::AssertionFailure() << message; };
  if (actual.size() != expected.size())
    return failure(fmt::format("{} outputs, not {}", actual.size(), expected.size()));
  for (size_t i = 0; i < actual.size(); ++i) {
    const Tensor &got = actual[i], &wanted = expected[i];
    if (got.type() != wanted.type())
      return failure(fmt::format("output {} is {}, not {}", i, got.type(), wanted.type()));
    const double error = relative_error(got, wanted);
    const bool close = is_float(got.dtype) ? error <= tolerance + rounding_of(got.dtype)
                                           : std::ranges::equal(got.bytes.bytes(), wanted.bytes.bytes());
    if (!close) {
      return failure(fmt::format("output {}, {}, has a relative error of {:.3g}: {}", i, got.type(), error,
                                 worst_element(got, wanted)));
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace ingot
