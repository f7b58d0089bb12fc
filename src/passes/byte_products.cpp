#include "passes/byte_products.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "ir/strides.h"
#include "passes/match.h"

namespace ingot::passes {
namespace {

/// Tensor cores read 16 bytes at a time.
constexpr int64_t kChannelMultiple = 16;
/// A GPU rounds an element, in a pass of its own, in the time that bytes save on this many multiplications.
constexpr int64_t kMultiplicationsPerRounding = 512;
/// A GPU runs a 1 x 1 convolution and the depthwise one after it as one kernel in 16 bits, up to either of these sizes.
/// The wide tensor between them then never reaches memory, which beats halving it.
constexpr int64_t kFusedChannels = 48, kFusedMultiplications = 100'000'000;

int64_t channels_of(Value value) { return value.shape().back().typical(); }

bool is_depthwise(const Node& node) {
  const Conv* conv = node.op.as<Conv>();
  return conv && conv->groups > 1 && node.inputs[1].shape().back() == 1;
}

/// The depthwise convolution that alone reads the product, after elementwise work.
const Node* depthwise_after(const Node& product, const Uses& uses) {
  const Node* next = uses.only_reader(product.result());
  while (next && next->op.is<Map>()) next = uses.only_reader(next->result());
  return next && is_depthwise(*next) ? next : nullptr;
}

bool fuses_with_depthwise(const Node& product) {
  const int64_t channels = channels_of(product.inputs[0]);
  return channels <= kFusedChannels || product.results[0].count().typical() <= kFusedMultiplications / channels;
}

bool is_vector_per_item(const Shape& shape) {
  return std::ranges::count_if(shape | std::views::drop(1), [](const Dim& extent) { return extent != 1; }) <= 1;
}

/// For each node, whether it follows from nothing but whole images' means, as in a classifier or a squeeze-and-excite
/// block. Such products are too small to gain.
std::vector<bool> find_pooled(const Graph& graph) {
  std::vector<bool> pooled;
  for (const Node* node : graph.nodes()) {
    const auto is_pooled = [&](Value input) -> bool { return pooled[input.node->id]; };
    const auto is_small = [&](Value input) { return is_pooled(input) || is_constant(unbroadcast(input)); };
    pooled.push_back((node->op.is<Reduce>() && is_vector_per_item(node->results[0].shape)) ||
                     (std::ranges::any_of(node->inputs, is_pooled) && std::ranges::all_of(node->inputs, is_small)));
  }
  return pooled;
}

bool has_usable_shape(const Node& product, const PassOptions& options) {
  const Value x = product.inputs[0];
  if (!x.shape().back().is_constant() || product.inputs[1].type().count() == 0) return false;
  const Conv* conv = product.op.as<Conv>();
  // A GPU pads an image's few channels in a pass that it needs in any case, and merges small groups.
  if (conv && (conv->groups > 1 || channels_of(x) <= 4)) return options.rounds_like_gpu;
  return channels_of(x) % kChannelMultiple == 0;
}

bool is_never_negative(Value value) {
  if (is_view(value.node->op) || value.node->op.is<Concat, Pool>()) {
    return std::ranges::all_of(value.node->inputs, is_never_negative);
  }
  return is_map(value, Fn::relu) || is_map(value, Fn::sigmoid);
}

/// Parts that have ranges of their own keep them, unless their concatenation has one.
void append_even_ranges(std::vector<ChannelRange>& ranges, Value value, std::span<const double> magnitudes) {
  const Concat* concat = value.producer<Concat>();
  if (concat && concat->axis == value.rank() - 1 && !value.node->notes.magnitude) {
    for (const Value part : value.node->inputs) append_even_ranges(ranges, part, magnitudes);
    return;
  }
  const auto high = static_cast<float>(magnitudes[value.node->id]);
  ranges.insert(ranges.end(), channels_of(value), {is_never_negative(value) ? 0 : -high, high});
}

/// Merged products have several layers, which read the same channels, or else each the next run of them.
std::vector<ChannelRange> input_ranges(const Node& product, const CalibratedLayers& layers,
                                       std::span<const double> magnitudes) {
  std::vector<ChannelRange> ranges;
  for (const std::string& source : product.notes.sources) {
    const auto layer = layers.find(source);
    if (layer != layers.end()) std::ranges::copy(layer->second.channels, std::back_inserter(ranges));
    if (std::ssize(ranges) == channels_of(product.inputs[0])) return ranges;
  }
  ranges.clear();
  append_even_ranges(ranges, product.inputs[0], magnitudes);
  return ranges;
}

}  // namespace

std::vector<double> find_magnitudes(const Graph& graph) {
  std::vector<double> magnitudes;
  for (const Node* node : graph.nodes()) {
    double magnitude = node->notes.magnitude.value_or(0);
    const Pool* pool = node->op.as<Pool>();
    const bool is_bounded = is_view(node->op) || node->op.is<Concat>() || (pool && pool->pooling != Pooling::sum);
    const auto is_known = [&](Value input) { return input.index == 0 && magnitudes[input.node->id] > 0; };
    if (!node->notes.magnitude && is_bounded && std::ranges::all_of(node->inputs, is_known)) {
      for (const Value input : node->inputs) magnitude = std::max(magnitude, magnitudes[input.node->id]);
    }
    magnitudes.push_back(magnitude > 0 && std::isnormal(static_cast<float>(magnitude)) ? magnitude : 0);
  }
  return magnitudes;
}

std::vector<ByteProduct> find_byte_products(const Graph& graph, const Uses& uses, const PassOptions& options) {
  const std::vector<double> magnitudes = find_magnitudes(graph);
  const std::vector<bool> pooled = find_pooled(graph);
  const auto is_kept_wide = [&](const std::string& source) {
    const auto layer = options.layers.find(source);
    return layer != options.layers.end() && layer->second.is_wide;
  };
  const auto is_possible = [&](const Node& node) {
    if (!has_weights(node) || node.notes.storage || node.inputs[0].dtype() != DType::f32) return false;
    const Value x = node.inputs[0];
    return x.node->results.size() == 1 && magnitudes[x.node->id] > 0 && has_usable_shape(node, options) &&
           std::ranges::none_of(node.notes.sources, is_kept_wide);
  };
  const bool has_fast_floats = options.rounds_like_gpu && options.narrow_float;

  std::vector<ByteProduct> products;
  const auto add = [&](const Node& node) {
    products.push_back({&node, input_ranges(node, options.layers, magnitudes)});
  };
  for (const Node* node : graph.nodes()) {
    if (!is_possible(*node) || is_depthwise(*node) || (options.rounds_like_gpu && pooled[node->id])) continue;
    const Node* depthwise = depthwise_after(*node, uses);
    if (depthwise && has_fast_floats && fuses_with_depthwise(*node)) continue;
    add(*node);
    // Bytes save it no arithmetic, only the way through memory.
    if (depthwise && options.quantized == DType::i8 && is_possible(*depthwise)) add(*depthwise);
  }
  return products;
}

bool pays_for_rounding_pass(const Node& product, const PassOptions& options) {
  if (!options.rounds_like_gpu || !options.narrow_float) return true;
  const int64_t multiplications = product.inputs[1].type().count().typical() *
                                  (product.results[0].count().typical() / channels_of(product.result()));
  return multiplications >= kMultiplicationsPerRounding * product.inputs[0].type().count().typical();
}

}  // namespace ingot::passes
