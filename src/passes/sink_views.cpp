#include <algorithm>
#include <tuple>

#include "passes/arrangement.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/simplify.h"

namespace ingot::passes {
namespace {

/// The operand whose order the others follow: a computed one before a constant or repeated one, then the largest, and
/// then the latest, which is the one whose kernel the work can join.
Arrangement leader_of(std::span<const Value> inputs) {
  return Arrangement(std::ranges::max(inputs, {}, [](Value input) {
    const Value source = Arrangement(input).source();
    return std::tuple(!is_constant(unbroadcast(source)), unbroadcast(source).type().count().typical(), source.node->id);
  }));
}

Value tidied(Builder& b, Value value) { return Arrangement(value).emit(b); }

Value sink_elementwise(Builder& b, const Op& op, std::span<const Value> inputs) {
  const Arrangement leader = leader_of(inputs);
  if (std::ranges::contains(inputs, leader.source())) return {};
  // The source's own shape lets the work join its kernel, but only the finer one is sure to keep broadcasts small.
  for (const Shape& shape : {leader.source().shape(), leader.pieces()}) {
    std::vector<Value> operands;
    bool stays_small = true;
    for (const Value input : inputs) {
      operands.push_back(tidied(b, add_simplified(b, Reshape{shape}, {leader.undo(b, input)})));
      stays_small &=
          !input.producer<Broadcast>() || operands.back().producer<Broadcast>() || operands.back().producer<Constant>();
    }
    if (stays_small) return leader.emit_from(b, add_simplified(b, op, operands));
  }
  return {};
}

/// The operator for operands whose axes are in `order`.
std::optional<Op> with_axes_in(const Op& op, const Ints& order) {
  const Ints place = inverse_permutation(order);
  auto moved = [&](const Ints& axes) {
    Ints result = permuted(place, axes);
    std::ranges::sort(result);
    return result;
  };
  if (const auto* slice = op.as<Slice>())
    return Slice{permuted(slice->start, order), permuted(slice->size, order), permuted(slice->step, order)};
  if (const auto* broadcast = op.as<Broadcast>()) return Broadcast{permuted(broadcast->shape, order)};
  if (const auto* pad = op.as<Pad>()) return Pad{permuted(pad->before, order), permuted(pad->after, order)};
  if (const auto* concat = op.as<Concat>()) return Concat{place[concat->axis]};
  if (const auto* scan = op.as<Scan>()) return Scan{scan->combine, place[scan->axis]};
  if (const auto* reduce = op.as<Reduce>()) return Reduce{reduce->combine, moved(reduce->axes)};
  if (const auto* norm = op.as<Normalize>()) return Normalize{moved(norm->axes), norm->epsilon, norm->centered};
  return std::nullopt;
}

Value sink_axis_order(Builder& b, const Op& op, std::span<const Value> inputs) {
  const auto tensors = op.is<Concat>() ? inputs : inputs.first(1);
  const auto order = leader_of(tensors).axis_order();
  if (!order || std::ranges::is_sorted(*order)) return {};
  std::vector<Value> operands = to_vector(inputs);
  for (size_t i = 0; i < tensors.size(); ++i)
    operands[i] = tidied(b, add_simplified(b, Transpose{*order}, {tensors[i]}));
  return b.transpose(add_simplified(b, with_axes_in(op, *order).value(), operands), inverse_permutation(*order));
}

/// An operator that treats each row by itself does not care about their order. `columns` is its result's last extent.
Value sink_rows(Builder& b, const std::function<Value(Value rows)>& apply, Value input, const Dim& columns) {
  const Arrangement arrangement(input);
  const auto result = arrangement.with_columns(columns);
  if (!result || arrangement.source() == input) return {};
  Shape rows = arrangement.source().shape();
  for (Dim inner = 1; inner != input.shape().back(); rows.pop_back()) {
    if (rows.empty())
      return arrangement.keeps_order()
                 ? Value()
                 : result->emit_from(b, apply(b.reshape(arrangement.source(), arrangement.pieces())));
    inner = inner * rows.back();
  }
  if (rows.empty()) rows.emplace_back(1);
  rows.push_back(input.shape().back());
  return result->emit_from(b, apply(b.reshape(arrangement.source(), rows)));
}

Value sink(Builder& b, const Node& node, std::span<const Value> inputs) {
  const Op& op = node.op;
  if (is_constant(node.result())) return {};
  if (op.is<Reshape, Transpose>()) return tidied(b, b.add(op, {inputs[0]}));
  if (op.is<Map, Cast, Bitcast>()) return sink_elementwise(b, op, inputs);
  if (op.is<MatMul>() && inputs[1].rank() == 2) {
    return sink_rows(
        b, [&](Value rows) { return b.add(op, {rows, inputs[1]}); }, inputs[0], node.results[0].shape.back());
  }
  if (const auto* norm = op.as<Normalize>(); norm && norm->axes == Ints{inputs[0].rank() - 1}) {
    auto normalize = [&](Value rows) {
      return b.add(Normalize{{rows.rank() - 1}, norm->epsilon, norm->centered}, {rows});
    };
    if (const Value sunk = sink_rows(b, normalize, inputs[0], inputs[0].shape().back())) return sunk;
  }
  return op.is<Slice, Broadcast, Pad, Concat, Scan, Reduce, Normalize>() ? sink_axis_order(b, op, inputs) : Value();
}

}  // namespace

Graph sink_views(const Graph& graph) { return apply_rule(graph, sink); }

}  // namespace ingot::passes
