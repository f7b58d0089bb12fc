#include <algorithm>
#include <cmath>

#include "passes/byte_layout.h"
#include "passes/byte_products.h"
#include "passes/match.h"
#include "passes/quantize.h"
#include "support/system.h"

namespace ingot::passes {
namespace {

Expr per_channel(Builder& b, std::span<const float> values) {
  Tensor tensor = Tensor::allocate(DType::f32, {std::ssize(values)});
  std::ranges::copy(values, tensor.mutable_values<float>().begin());
  return b.constant(std::move(tensor));
}

Expr affine(Expr x, std::span<const float> factors, std::span<const float> offsets) {
  const Expr scaled = x * per_channel(*x.builder, factors);
  const bool has_offsets = std::ranges::any_of(offsets, [](float offset) { return offset != 0; });
  return has_offsets ? scaled + per_channel(*x.builder, offsets) : scaled;
}

Value encode(Builder& b, Value x, const Coding& coding) {
  std::vector<float> factors, offsets;
  for (size_t c = 0; c < coding.steps.size(); ++c) {
    factors.push_back(1 / coding.steps[c]);
    offsets.push_back(-coding.origins[c] / coding.steps[c]);
  }
  const Expr levels = affine(b(x), factors, offsets);
  return b.cast(is_integer(coding.dtype) ? b.map(Fn::round, {levels}) : levels, coding.dtype);
}

Expr decode(Builder& b, Value bytes, const Coding& coding) {
  return affine(b.cast(bytes, DType::f32), coding.steps, coding.origins);
}

/// By node, for those that multiply bytes.
std::vector<QuantizedWeights> quantize_all_weights(const Graph& graph, const ByteLayout& layout,
                                                   const PassOptions& options) {
  std::vector<QuantizedWeights> weights(graph.nodes().size());
  parallel_for(std::ssize(weights), [&](int64_t id) {
    const Node& node = *graph.nodes()[id];
    if (!layout.multiplies_bytes(node)) return;
    weights[id] = quantize_weights(node, layout.input_ranges(node), *layout.coding_of(*node.inputs[0].node),
                                   options.largest_weight);
  });
  return weights;
}

void report(const Graph& graph, const ByteLayout& layout, const PassOptions& options) {
  const std::vector<double> magnitudes = find_magnitudes(graph);
  int64_t layers = 0, chosen = 0, own = 0, with_range = 0;
  for (const Node* node : graph.nodes()) {
    if (!has_weights(*node)) continue;
    ++layers;
    chosen += layout.multiplies_bytes(*node);
    own += size_of(node->inputs[0].dtype()) == 1;
    with_range += magnitudes[node->inputs[0].node->id] > 0;
  }
  if (chosen + own > 0) {
    options.log.info("{} of {} layers with weights are quantized to {}", chosen + own, layers,
                     own > 0 ? "8 bits" : format_as(options.quantized.value()));
  } else if (with_range > 0) {
    options.log.warning("all layers stay in floating point: each is pinned, kept wide, or no faster in 8 bits");
  } else if (layers > 0) {
    options.log.warning(
        "no layer's input has a range, so all stay in floating point; give --calibData, --calib or a calibrator");
  }
}

/// In multiplications, of which a GPU does some hundreds in the time that one byte takes through memory.
double time_saved(const Node& product) {
  constexpr double kPerByte = 300;
  const auto count = [](Value value) { return static_cast<double>(value.type().count().typical()); };
  const double rows = count(product.result()) / static_cast<double>(product.results[0].shape.back().typical());
  return rows * count(product.inputs[1]) + kPerByte * count(product.inputs[0]);
}

}  // namespace

Graph insert_quantization(const Graph& graph, const PassOptions& options) {
  const ByteLayout layout(graph, options);
  report(graph, layout, options);
  const std::vector<QuantizedWeights> weights = quantize_all_weights(graph, layout, options);

  std::vector<Value> bytes(graph.nodes().size());
  return apply_rule(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) -> Value {
    std::vector<Value> operands = to_vector(inputs);
    if (layout.carries_bytes(node)) {
      for (size_t i = 0; i < operands.size(); ++i) {
        if (operands[i].dtype() == DType::f32) operands[i] = bytes[node.inputs[i].node->id];
      }
      return decode(b, bytes[node.id] = b.add(node.op, operands), *layout.coding_of(node));
    }
    Value result;
    if (layout.multiplies_bytes(node)) {
      const QuantizedWeights& own = weights[node.id];
      const Value sums = b.add(node.op, {bytes[node.inputs[0].node->id], b.constant(own.levels)});
      result = affine(b.cast(sums, DType::f32), own.factors, own.offsets);
    } else {
      result = b.add(node.op, std::move(operands));
    }
    const Coding* coding = layout.coding_of(node);
    if (coding) bytes[node.id] = encode(b, result, *coding);
    return coding && layout.is_only_bytes(node) ? decode(b, bytes[node.id], *coding) : result;
  });
}

SwitchedNoise with_switched_noise(const Graph& graph, const PassOptions& options) {
  const ByteLayout layout(graph, options);
  const std::vector<QuantizedWeights> weights = quantize_all_weights(graph, layout, options);
  std::vector<RoundedInput> rounded;
  std::vector<int> switch_of(graph.nodes().size(), -1);
  std::vector<double> noise_ratios;
  for (const Node* node : graph.nodes()) {
    if (!layout.multiplies_bytes(*node) || node->notes.sources.empty()) continue;
    int& index = switch_of[node->inputs[0].node->id];
    if (index < 0) index = static_cast<int>(rounded.size()), rounded.emplace_back(), noise_ratios.push_back(0);
    const auto is_calibrated = [&](const std::string& source) { return options.layers.contains(source); };
    const auto layer = std::ranges::find_if(node->notes.sources, is_calibrated);
    rounded[index].layers.push_back(layer == node->notes.sources.end() ? node->notes.sources.front() : *layer);
    rounded[index].time_saved += time_saved(*node);
    noise_ratios[index] = std::max(noise_ratios[index], weights[node->id].noise_ratio);
  }

  Value switches;
  const auto noisy = [&](Builder& b, Value x, const Node& source) {
    const int index = switch_of[source.id];
    const Coding& coding = *layout.coding_of(source);
    const Expr strength = b.slice(switches, 0, index, 1) * std::sqrt(noise_ratios[index]);
    return b(x) + (decode(b, encode(b, x, coding), coding) - x) * strength;
  };
  Graph noisy_graph = apply_rule(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) -> Value {
    if (!switches) switches = b.input("#switches", {DType::f32, {std::ssize(rounded)}});
    std::vector<Value> operands = to_vector(inputs);
    if (layout.multiplies_bytes(node)) {
      const Node& source = *node.inputs[0].node;
      if (switch_of[source.id] >= 0 && !layout.is_only_bytes(source)) operands[0] = noisy(b, operands[0], source);
    }
    const Value result = b.add(node.op, std::move(operands));
    return switch_of[node.id] >= 0 && layout.is_only_bytes(node) ? noisy(b, result, node) : result;
  });
  return {std::move(noisy_graph), std::move(rounded)};
}

CalibratedLayers layers_that_fit(const Graph& graph, CalibratedLayers layers) {
  const std::vector<double> magnitudes = find_magnitudes(graph);
  for (const Node* node : graph.nodes()) {
    if (!has_weights(*node) || node->notes.sources.empty()) continue;
    const auto layer = layers.find(node->notes.sources.front());
    if (layer == layers.end()) continue;
    const Value x = node->inputs[0];
    const bool fits = layer->second.magnitude == static_cast<float>(magnitudes[x.node->id]) &&
                      x.shape().back() == std::ssize(layer->second.channels);
    if (!fits) layer->second.channels.clear();
  }
  return layers;
}

}  // namespace ingot::passes
