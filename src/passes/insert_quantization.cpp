#include <algorithm>
#include <cmath>

#include "ir/strides.h"
#include "passes/match.h"
#include "passes/quantize.h"

namespace ingot::passes {
namespace {

/// Tensor cores read 16 bytes at a time. With fewer channels, as in a stem, 8 bits gain nothing.
constexpr int64_t kChannelMultiple = 16;

double largest_level(DType dtype) { return dtype == DType::i8 ? 127 : 448; }

/// The magnitudes that are given, and those that follow for nodes that only choose among their operands' values.
std::vector<std::optional<double>> find_magnitudes(const Graph& graph) {
  std::vector<std::optional<double>> magnitudes;
  for (const Node* node : graph.nodes()) {
    std::optional<double> magnitude = node->notes.magnitude;
    const Pool* pool = node->op.as<Pool>();
    const bool is_bounded = is_view(node->op) || node->op.is<Concat>() || (pool && pool->pooling != Pooling::sum);
    const auto of = [&](Value input) { return input.index == 0 ? magnitudes[input.node->id] : std::nullopt; };
    if (!magnitude && is_bounded && std::ranges::all_of(node->inputs, [&](Value x) { return of(x).has_value(); })) {
      for (const Value input : node->inputs) magnitude = std::max(magnitude, of(input));
    }
    const bool is_usable = magnitude && *magnitude > 0 && std::isnormal(static_cast<float>(*magnitude));
    magnitudes.push_back(is_usable ? magnitude : std::nullopt);
  }
  return magnitudes;
}

/// A layer that the user pinned to a float keeps it.
bool gains_from_bytes(const Node& node) {
  if (!has_weights(node) || node.notes.storage || node.inputs[0].dtype() != DType::f32) return false;
  const Conv* conv = node.op.as<Conv>();
  return (!conv || conv->groups == 1) && node.inputs[0].shape().back().divisor() % kChannelMultiple == 0;
}

Value round_trip(Builder& b, Value x, Value scale, DType dtype) {
  const Value scales = b.broadcast(scale, x.shape());
  const Value zero = b.full({dtype, x.shape()}, 0);
  return b.add(Dequantize{}, {b.add(Quantize{}, {x, scales, zero}), scales, zero});
}

Value channel_scales(Builder& b, Value weights, int channel_axis, DType dtype) {
  Ints others;
  for (int axis = 0; axis < weights.rank(); ++axis) {
    if (axis != channel_axis) others.push_back(axis);
  }
  const Expr peaks = b.reduce(Combine::max, b.map(Fn::abs, {weights}), others);
  const Value smallest = b.scalar(DType::f32, std::numeric_limits<float>::min());
  return b.constant(constant_tensor(b.map(Fn::max, {peaks / largest_level(dtype), smallest})));
}

void report(const Graph& graph, int64_t chosen, DType dtype, const Log& log) {
  const auto count = [&](bool (*holds)(const Node&)) {
    return std::ranges::count_if(graph.nodes(), [&](const Node* node) { return holds(*node); });
  };
  const int64_t layers = count(has_weights);

  const int64_t own = count([](const Node& node) { return has_weights(node) && size_of(node.inputs[0].dtype()) == 1; });
  if (chosen + own > 0) {
    log.info("{} of {} layers with weights are quantized to {}", chosen + own, layers,
             own > 0 ? "8 bits" : format_as(dtype));
  } else if (count(gains_from_bytes) > 0) {
    log.warning(
        "no layer's input has a range, so all stay in floating point; give --calibData, --calib or a calibrator");
  } else if (layers > 0) {
    log.warning(
        "all layers stay in floating point: each is pinned, grouped, or has input channels that are no multiple of {}",
        kChannelMultiple);
  }
}

}  // namespace

Graph insert_quantization(const Graph& graph, DType dtype, const Log& log) {
  const std::vector<std::optional<double>> magnitudes = find_magnitudes(graph);
  const auto range_of = [&](Value value) { return value.index == 0 ? magnitudes[value.node->id].value_or(0) : 0; };
  const auto is_chosen = [&](const Node* node) { return gains_from_bytes(*node) && range_of(node->inputs[0]) > 0; };
  report(graph, std::ranges::count_if(graph.nodes(), is_chosen), dtype, log);

  // An image that only quantized convolutions and residual sums read exists in 8 bits alone, and so leaves its kernel
  // that way. A transformer's residual stream would not bear that.
  const Uses uses(graph);
  const auto is_shared_as_bytes = [&](Value value) {
    const auto convolves = [&](const Node* reader) {
      return reader->op.is<Conv>() && is_chosen(reader) && reader->inputs[0] == value;
    };
    const auto takes_bytes = [&](const Node* reader) {
      return convolves(reader) || (!reader->notes.storage && (reader->op.is<Concat>() || reader->op == Map{Fn::add}));
    };
    return !uses.is_output(value) && std::ranges::any_of(uses.readers(value), convolves) &&
           std::ranges::all_of(uses.readers(value), takes_bytes);
  };

  return apply_rule(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) -> Value {
    const auto quantized = [&](Value x, Value old) {
      return round_trip(b, x, b.scalar(DType::f32, range_of(old) / largest_level(dtype)), dtype);
    };
    std::vector<Value> operands = to_vector(inputs);
    if (is_chosen(&node)) {
      if (!is_shared_as_bytes(node.inputs[0])) operands[0] = quantized(inputs[0], node.inputs[0]);
      operands[1] = round_trip(b, inputs[1], channel_scales(b, inputs[1], output_axis(node), dtype), dtype);
    }
    const Value result = b.add(node.op, std::move(operands));
    return is_shared_as_bytes(node.result()) ? quantized(result, node.result()) : result;
  });
}

}  // namespace ingot::passes
