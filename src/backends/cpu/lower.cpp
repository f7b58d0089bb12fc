#include "backends/cpu/lower.h"

#include <algorithm>
#include <unordered_set>

#include "backends/cpu/kernel.h"
#include "backends/cpu/onednn.h"
#include "ir/decompose.h"
#include "ir/dispatch.h"
#include "ir/rewrite.h"
#include "ir/strides.h"

namespace ingot::cpu {
namespace {

bool is_constant(Value x) { return is_view(x.node->op) ? is_constant(x.operand(0)) : x.node->op.is<Constant>(); }

/// A cast that is done now if `x` is a constant, or a view of one.
Value cast_early(Builder& b, Value x, DType to) {
  if (x.dtype() == to || !is_constant(x)) return b.cast(x, to);
  if (const auto* constant = x.producer<Constant>()) return b.constant(converted(constant->value, to));
  return b.add(x.node->op, {cast_early(b, x.operand(0), to)});
}

/// x[start : start + size] along a spatial axis, with zeros for what lies outside.
Value window_of(Builder& b, Value x, int axis, const Dim& start, const Dim& size) {
  Pad pad{Shape(x.rank(), 0), Shape(x.rank(), 0)};
  pad.before[axis] = max(-start, 0);
  pad.after[axis] = max(start + size - x.shape()[axis], 0);
  return b.slice(b.add(pad, {x, b.scalar(x.dtype(), 0)}), axis, max(start, 0), size);
}

/// Element i of part p becomes element i * parts + p.
Value interleave(Builder& b, std::vector<Value> parts, int axis, const Dim& size) {
  Shape shape = parts[0].shape();
  shape[axis] = shape[axis] * std::ssize(parts);
  for (Value& part : parts) part = b.unsqueeze(part, axis + 1);
  return b.slice(b.reshape(b.concat(parts, axis + 1), shape), axis, 0, size);
}

Value convolve(Builder& b, Conv conv, Value x, Value w, const Shape& result);

/// The outputs at `phase`, `phase + step`, ... along one axis meet the real elements of x with every step-th weight
/// only, so they are a plain convolution along that axis.
Value convolve_phase(Builder& b, Conv conv, Value x, Value w, Shape result, int axis, int64_t phase) {
  const int64_t step = std::exchange(conv.input_dilations[axis - 1], 1),
                pad = *conv.window.pad_before[axis - 1].constant();
  const int64_t first = *mod(pad - phase, step).constant(), taps = divide_up(*w.shape()[axis].constant() - first, step);
  result[axis] = ceil_div(result[axis], step);
  if (taps <= 0) return b.full({accumulator_of(x.dtype()), result}, 0);

  const Dim start = (phase + first - pad) / step, needed = result[axis] + taps - 1,
            after = start + needed - x.shape()[axis];
  const bool only_pads = provably_less_equal(start, 0) && provably_less_equal(0, after);
  conv.window.pad_before[axis - 1] = only_pads ? -start : 0;
  conv.window.pad_after[axis - 1] = only_pads ? after : 0;
  return convolve(b, conv, only_pads ? x : window_of(b, x, axis, start, needed), b.slice(w, axis, first, taps, step),
                  result);
}

Value convolve(Builder& b, Conv conv, Value x, Value w, const Shape& result) {
  const auto spread = std::ranges::find_if(conv.input_dilations, [](int64_t step) { return step != 1; });
  if (spread == conv.input_dilations.end()) return b.reshape(b.add(conv, {x, w}), result);
  const int axis = static_cast<int>(spread - conv.input_dilations.begin()) + 1;
  const Window& window = conv.window;
  std::vector<Value> parts;
  if (window.strides[axis - 1] == 1 && window.dilations[axis - 1] == 1 && window.pad_before[axis - 1].is_constant() &&
      w.shape()[axis].is_constant()) {
    for (int64_t phase = 0; phase < *spread; ++phase)
      parts.push_back(convolve_phase(b, conv, x, w, result, axis, phase));
    return interleave(b, parts, axis, result[axis]);
  }
  parts.assign(*spread, b.full(x.type(), 0));  // Rare enough to multiply the zeros.
  parts[0] = x;
  const Dim size = max((x.shape()[axis] - 1) * std::exchange(*spread, 1) + 1, 0);
  return convolve(b, conv, interleave(b, parts, axis, size), w, result);
}

/// Adds the nodes, in regions too, whose one result is read only by casts to f32.
void find_widened(const Graph& graph, std::unordered_set<const Node*>& found) {
  const Uses uses(graph);
  const auto widens = [](const Node* reader) {
    return reader->op.is<Cast>() && reader->results[0].dtype == DType::f32;
  };
  for (const Node* node : graph.nodes()) {
    for (const Region& region : node->op.regions()) find_widened(*region, found);
    if (node->results.size() != 1 || uses.is_output(node->result())) continue;
    if (std::ranges::all_of(uses.readers(node->result()), widens)) found.insert(node);
  }
}

/// Sums of so many products of bytes stay below 2^24.
constexpr int64_t kExactDepth = (1 << 24) / (255 * 255);

bool is_exact_in_f32(const Node& node) {
  const Shape& w = node.inputs[1].shape();
  return provably_less_equal(node.op.is<Conv>() ? product(std::span(w).subspan(1)) : w[w.size() - 2], kExactDepth);
}

Value lower_product(Builder& b, const Node& node, std::vector<Value> inputs, bool in_f32) {
  for (Value& input : inputs) input = in_f32 ? cast_early(b, input, DType::f32) : input;
  const auto* conv = node.op.as<Conv>();
  const Value result = conv ? convolve(b, *conv, inputs[0], inputs[1], node.results[0].shape) : b.add(node.op, inputs);
  const DType dtype = node.results[0].dtype;
  return b.cast(in_f32 && is_integer(dtype) ? b.map(Fn::round, {result}) : result, dtype);
}

/// The exact i32 product of bytes, from f32 products over parts of the depth.
Value multiply_in_parts(Builder& b, Value x, Value w, int64_t depth) {
  x = cast_early(b, x, DType::f32);
  w = cast_early(b, w, DType::f32);
  Value total;
  for (int64_t first = 0; first < depth; first += kExactDepth) {
    const auto part_of = [&](Value operand, int axis) {
      return b.slice(operand, axis, first, std::min(kExactDepth, depth - first));
    };
    const Expr sums = b.cast(b.add(MatMul{}, {part_of(x, x.rank() - 1), part_of(w, w.rank() - 2)}), DType::i32);
    total = total ? sums + total : sums;
  }
  return total;
}

/// One Reduce for each run of adjacent axes, the last run first.
Value reduce_in_runs(Builder& b, const Reduce& op, Value x) {
  for (auto end = op.axes.end(); end != op.axes.begin();) {
    auto begin = end - 1;
    while (begin != op.axes.begin() && *(begin - 1) == *begin - 1) --begin;
    x = b.reduce(op.combine, x, {begin, std::exchange(end, begin)});
  }
  return x;
}

Value lower_normalize(Builder& b, Normalize op, Value x) {
  const bool is_trailing = !op.axes.empty() && op.axes.front() + std::ssize(op.axes) == x.rank();
  if (!is_trailing) return decompose(b, op, {&x, 1});
  Shape rows(x.shape().begin(), x.shape().begin() + op.axes.front());
  rows.push_back(product(std::span(x.shape()).subspan(op.axes.front())));
  op.axes.resize(1);
  return b.reshape(b.add(op, {b.reshape(x, rows)}), x.shape());
}

/// Rewrites with `lower_node`, which answers with an empty value to keep a node.
Graph lower_nodes(const Graph& graph, const auto& lower_node) {
  return rewrite(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) {
    // Only the result is known to be safe in narrow storage.
    const std::optional<DType> storage = std::exchange(b.notes.storage, std::nullopt);
    const Value lowered = lower_node(b, node, inputs);
    b.notes.storage = storage;
    if (lowered && storage) b.notes_of(lowered).storage = storage;
    return lowered ? std::vector{lowered} : std::vector<Value>{};
  });
}

}  // namespace

Graph lower(const Graph& graph) {
  std::unordered_set<const Node*> widened;
  find_widened(graph, widened);
  const Graph simpler = lower_nodes(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) -> Value {
    const DType dtype = inputs.empty() ? DType::boolean : inputs[0].dtype();
    const bool is_byte = is_integer(dtype) && size_of(dtype) == 1;
    if (const auto* pool = node.op.as<Pool>();
        pool && (is_narrow_float(dtype) || (is_byte && pool->pooling == Pooling::max))) {
      return b.cast(b.add(*pool, {b.cast(inputs[0], DType::f32)}), dtype);
    }
    if (node.op.is<Conv, MatMul>() || (node.op.is<Attention>() && dtype != DType::f64)) {
      const bool may_widen = is_narrow_float(dtype) || (is_byte && (widened.contains(&node) || is_exact_in_f32(node)));
      const bool is_native = may_widen && !node.op.is<Attention>() && is_constant(inputs[1]) && onednn_multiplies(node);
      if (is_byte && !may_widen && node.op.is<MatMul>() && !(is_constant(inputs[1]) && onednn_has_instructions(node))) {
        if (const auto depth = inputs[0].shape().back().constant())
          return multiply_in_parts(b, inputs[0], inputs[1], *depth);
      }
      return lower_product(b, node, {inputs.begin(), inputs.end()}, may_widen && !is_native);
    }
    if (node.op.is<Softmax>() && dtype == DType::f32) return {};
    if (node.op.is<Normalize>() && dtype == DType::f32) return lower_normalize(b, *node.op.as<Normalize>(), inputs[0]);
    return is_composite(node.op) ? decompose(b, node.op, inputs) : Value();
  });
  return lower_nodes(simpler, [](Builder& b, const Node& node, std::span<const Value> inputs) {
    return node.op.is<Reduce>() && inputs[0].dtype() == DType::f32 ? reduce_in_runs(b, *node.op.as<Reduce>(), inputs[0])
                                                                   : Value();
  });
}

}  // namespace ingot::cpu
