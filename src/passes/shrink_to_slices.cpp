#include <algorithm>
#include <ranges>

#include "passes/match.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

/// A stretch of one axis. None stands for the whole tensor.
struct Part {
  int axis;
  Dim start, size;
  bool operator==(const Part&) const = default;
};
using Demand = std::optional<Part>;

Demand part_taken(const Slice& slice, const Shape& from) {
  Demand part;
  for (int axis = 0; axis < std::ssize(from); ++axis) {
    if (slice.step[axis] != 1) return std::nullopt;
    if (slice.start[axis] == 0 && slice.size[axis] == from[axis]) continue;
    if (part || 2 * slice.size[axis].typical() > from[axis].typical()) return std::nullopt;
    part = {axis, slice.start[axis], slice.size[axis]};
  }
  return part;
}

/// The axis of `from` that a reshape turns into that axis of `to`.
std::optional<int> same_axis(const Shape& from, const Shape& to, int axis) {
  const Dim outer = product(std::span(to).first(axis));
  for (int i = 0; i < std::ssize(from); ++i) {
    if (from[i] == to[axis] && product(std::span(from).first(i)) == outer) return i;
  }
  return std::nullopt;
}

/// For each input, the axis that corresponds to that axis of the result. Empty if the node cannot compute a part.
std::vector<std::optional<int>> input_axes(const Node& node, int axis) {
  const Op& op = node.op;
  if (node.results.size() != 1) return {};
  const bool is_last = axis + 1 == node.results[0].rank();
  if (is_elementwise(op)) return std::vector<std::optional<int>>(node.inputs.size(), axis);
  if (const auto* norm = op.as<Normalize>(); norm && !std::ranges::contains(norm->axes, axis)) return {axis};
  if (op.is<Softmax>() && !is_last) return {axis};
  if (op.is<MatMul>() && !is_last && node.inputs[1].rank() == 2) return {axis, std::nullopt};
  if (const auto* transpose = op.as<Transpose>()) return {static_cast<int>(transpose->perm[axis])};
  if (const auto* attention = op.as<Attention>(); attention && !attention->causal && axis == 1) {
    return {1, std::nullopt, std::nullopt, 2};
  }
  if (const auto* reshape = op.as<Reshape>()) {
    if (const auto source = same_axis(node.inputs[0].shape(), reshape->shape, axis)) return {source};
  }
  return {};
}

class Shrinker {
 public:
  explicit Shrinker(const Graph& graph) : entries_(graph.nodes().size()) {
    for (const Output& output : graph.outputs()) demand(output.value, std::nullopt);
    for (const Node* node : graph.nodes() | std::views::reverse) {
      Entry& entry = entries_[node->id];
      if (entry.part) entry.axes = input_axes(*node, entry.part->axis);
      for (size_t i = 0; i < node->inputs.size(); ++i) demand(node->inputs[i], demand_on_input(*node, i));
    }
  }

  /// Computes parts beside the whole values, which then die.
  Value operator()(Builder& b, const Node& node, std::span<const Value> inputs) {
    if (node.op.is<Slice>()) return entries_[node.inputs[0].node->id].shrunk;
    Entry& entry = entries_[node.id];
    if (!entry.part || entry.axes.empty()) return {};
    std::vector<Value> operands = to_vector(inputs);
    for (size_t i = 0; i < operands.size(); ++i) {
      const Demand part = demand_on_input(node, i);
      const Value shrunk = entries_[node.inputs[i].node->id].shrunk;
      if (part) operands[i] = shrunk ? shrunk : b.slice(inputs[i], part->axis, part->start, part->size);
    }
    Shape shape = node.results[0].shape;
    shape[entry.part->axis] = entry.part->size;
    entry.shrunk = b.add(node.op.is<Reshape>() ? Reshape{shape} : node.op, std::move(operands));
    return {};
  }

 private:
  struct Entry {
    bool is_read = false;
    Demand part;  ///< What all readers agree on.
    std::vector<std::optional<int>> axes;
    Value shrunk;
  };

  void demand(Value value, const Demand& part) {
    Entry& entry = entries_[value.node->id];
    entry.part = !entry.is_read || entry.part == part ? part : std::nullopt;
    entry.is_read = true;
  }

  Demand demand_on_input(const Node& node, size_t input) const {
    if (const auto* slice = node.op.as<Slice>()) return part_taken(*slice, node.inputs[0].shape());
    const Entry& entry = entries_[node.id];
    const std::optional<int> axis = entry.axes.empty() ? std::nullopt : entry.axes[input];
    return entry.part && axis ? Demand({*axis, entry.part->start, entry.part->size}) : std::nullopt;
  }

  std::vector<Entry> entries_;
};

}  // namespace

Graph shrink_to_slices(const Graph& graph) {
  Shrinker shrinker(graph);
  return apply_rule(graph, std::ref(shrinker));
}

}  // namespace ingot::passes
