#include "passes/quantized_weights.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ir/scalar.h"
#include "passes/match.h"

namespace ingot::passes {
namespace {

constexpr float kLargestI8 = 127, kLargestU8 = 255, kLargestF8 = 448;
constexpr float kLeastStep = 1e-30F;

/// Other inputs than the samples exceed a channel's range now and then, and clipping costs more than rounding does.
constexpr float kHeadroom = 1.25F;
/// A channel that the samples hardly stirred may wake up, so it may be as noisy as this share of the channels are.
constexpr double kQuietShare = 0.85;
/// FP8's steps grow with the value, so room costs it nothing.
constexpr float kFloatHeadroom = 2;

double square(double x) { return x * x; }

/// The weights of a MatMul or a Conv, as the input channel and the result's column that each joins.
class Weights {
 public:
  explicit Weights(const Node& product)
      : tensor_(constant_tensor(product.inputs[1])),
        conv_(product.op.as<Conv>()),
        columns_(tensor_.shape[output_axis(product)]) {}

  const std::vector<int64_t>& shape() const { return tensor_.shape; }
  int64_t columns() const { return columns_; }

  /// Calls `visit(channel, column, weight)` in the order of memory.
  void for_each(auto&& visit) const {
    const float* next = tensor_.values<float>().data();
    if (!conv_) {
      for (int64_t channel = 0; channel < shape()[0]; ++channel) {
        for (int64_t column = 0; column < columns_; ++column) visit(channel, column, *next++);
      }
      return;
    }
    const int64_t width = shape().back(), taps = tensor_.count() / columns_ / width;
    for (int64_t column = 0; column < columns_; ++column) {
      const int64_t first = column / (columns_ / conv_->groups) * width;
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t channel = first; channel < first + width; ++channel) visit(channel, column, *next++);
      }
    }
  }

  /// For each column, the step of its weights once they have absorbed those of the channels.
  std::vector<float> column_steps(std::span<const float> channel_steps, float largest_level) const {
    std::vector<float> steps(columns_);
    for_each([&](int64_t channel, int64_t column, float weight) {
      steps[column] = std::max(steps[column], std::abs(weight) * channel_steps[channel]);
    });
    for (float& step : steps) step = std::max(step / largest_level, kLeastStep);
    return steps;
  }

 private:
  Tensor tensor_;
  const Conv* conv_;
  int64_t columns_;
};

/// The smallest step whose levels reach over the range.
float covering_step(const ChannelRange& range, DType dtype, bool is_shifted) {
  if (dtype == DType::u8) return (range.high - (is_shifted ? range.low : 0)) / kLargestU8;
  return std::max(-range.low, range.high) / (dtype == DType::i8 ? kLargestI8 : kLargestF8 / kFloatHeadroom);
}

/// The noise that the channel at the quantile kQuietShare makes, at these steps.
double usual_noise(std::span<const ChannelDemand> demands, std::span<const float> steps) {
  std::vector<double> noises(steps.size());
  for (size_t c = 0; c < steps.size(); ++c) noises[c] = demands[c].coarseness * square(steps[c]);
  const auto usual = noises.begin() + static_cast<int64_t>(kQuietShare * static_cast<double>(noises.size() - 1));
  std::ranges::nth_element(noises, usual);
  return *usual;
}

/// Spare levels go to each side as far as the values reach from their mean, but not below `lowest`, which for an
/// activation's result is a true bound. Zero gets a level of its own, since many values are close to it.
float origin_for(const ChannelRange& range, float step, float lowest) {
  const float span = range.high - range.low, spare = step * kLargestU8 - span;
  const float share_below = span > 0 ? std::clamp((range.mean - range.low) / span, 0.0F, 1.0F) : 0.5F;
  return std::round(std::max(range.low - spare * share_below, lowest) / step) * step;
}

/// Rounds halves to even, for magnitudes below 2^22, in arithmetic that the compiler can vectorize.
float nearest_whole(float x) {
  constexpr float kNoFraction = 0x1.8p23F;
  return (x + kNoFraction) - kNoFraction;
}

}  // namespace

void ChannelDemand::merge(const ChannelDemand& other) {
  range.low = std::min(range.low, other.range.low);
  range.high = std::max(range.high, other.range.high);
  coarseness += other.coarseness;
  fineness += other.fineness;
}

std::vector<ChannelDemand> demands_of(const Node& product, std::span<const ChannelRange> ranges) {
  const Weights weights(product);
  std::vector<float> steps;
  for (const ChannelRange& range : ranges) steps.push_back(covering_step(range, DType::u8, true));
  const std::vector<float> column_steps = weights.column_steps(steps, kLargestI8);

  std::vector<ChannelDemand> demands(ranges.size());
  weights.for_each([&](int64_t channel, int64_t column, float weight) {
    demands[channel].coarseness += square(weight);
    demands[channel].fineness += square(column_steps[column]);
  });
  double variance = 0;
  for (size_t c = 0; c < ranges.size(); ++c) variance += demands[c].coarseness * square(ranges[c].deviation);
  if (!std::isnormal(variance)) variance = 1;
  for (size_t c = 0; c < ranges.size(); ++c) {
    demands[c] = {ranges[c], demands[c].coarseness / variance,
                  demands[c].fineness * square(ranges[c].deviation) / variance};
  }
  return demands;
}

Coding choose_coding(std::span<const ChannelDemand> demands, DType dtype) {
  float lowest = 0;
  for (const ChannelDemand& demand : demands) lowest = std::min(lowest, demand.range.low);
  const bool is_shifted = dtype == DType::u8 && lowest < 0;

  Coding coding{dtype, {}, std::vector<float>(demands.size())};
  for (const ChannelDemand& demand : demands) coding.steps.push_back(covering_step(demand.range, dtype, is_shifted));
  const double widest = std::max(std::ranges::max(coding.steps), kLeastStep),
               usual = usual_noise(demands, coding.steps);
  for (size_t c = 0; c < demands.size(); ++c) {
    const ChannelDemand& demand = demands[c];
    double step = widest;
    if (is_integer(dtype) && demand.coarseness > 0) {
      const double balanced = std::sqrt(std::sqrt(demand.fineness / demand.coarseness));
      step = std::max({double{kHeadroom * coding.steps[c]}, balanced, std::sqrt(usual / demand.coarseness)});
    }
    coding.steps[c] = static_cast<float>(step > kLeastStep ? std::min(step, widest) : widest);
    if (is_shifted) coding.origins[c] = origin_for(demand.range, coding.steps[c], lowest);
  }
  return coding;
}

QuantizedWeights quantize_weights(const Node& product, std::span<const ChannelRange> ranges, const Coding& input,
                                  int largest_level) {
  const Weights weights(product);
  const bool is_whole = is_integer(input.dtype);
  QuantizedWeights result{Tensor::allocate(is_whole ? DType::i8 : input.dtype, weights.shape()),
                          weights.column_steps(input.steps, is_whole ? static_cast<float>(largest_level) : kLargestF8)};
  // A transposed convolution meets zeros under most of its window, not the channel's mean.
  const Conv* conv = product.op.as<Conv>();
  const bool meets_means = !conv || all_are(conv->input_dilations, 1);

  std::vector<double> offsets(weights.columns());
  double input_noise = 0, weight_noise = 0;
  uint8_t* next = result.levels.mutable_values<uint8_t>().data();
  weights.for_each([&](int64_t channel, int64_t column, float weight) {
    const float per_level = result.factors[column] / input.steps[channel], exact = weight / per_level;
    float level = nearest_whole(exact);
    if (is_whole) {
      *next++ = static_cast<uint8_t>(scalar::cast<int8_t>(level));
    } else {
      const auto narrow = scalar::cast<scalar::F8E4M3>(exact);
      *next++ = narrow.bits;
      level = scalar::cast<float>(narrow);
    }
    const ChannelRange& range = ranges[channel];
    const float rounded = level * per_level, error = weight - rounded;
    offsets[column] += double{input.origins[channel]} * rounded + (meets_means ? range.mean * error : 0);
    input_noise += square(weight * input.steps[channel]);
    weight_noise += square(error * range.deviation);
  });
  result.offsets.assign(offsets.begin(), offsets.end());
  constexpr double kRoundingVariance = 1.0 / 12;
  result.noise_ratio = is_whole && weight_noise > 0 ? 1 + weight_noise / (input_noise * kRoundingVariance) : 2;
  return result;
}

}  // namespace ingot::passes
