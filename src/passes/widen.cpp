#include <algorithm>
#include <unordered_set>

#include "ir/dispatch.h"
#include "ir/strides.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

bool is_narrow(Value value) { return is_narrow_float(value.dtype()); }

bool only_moves(const Op& op) {
  const auto* scatter = op.as<Scatter>();
  return is_view(op) || op.is<Concat, Pad, Gather>() || (scatter && scatter->combine == Combine::replace);
}

/// Whether the last bits of its operands decide the result.
bool sees_rounding(const Node* reader) {
  if (reader->op.is<Cast, Sort>()) return true;
  const Map* map = reader->op.as<Map>();
  return map && std::ranges::contains(
                    std::array{Fn::equal, Fn::less, Fn::less_equal, Fn::floor, Fn::ceil, Fn::round, Fn::rem}, map->fn);
}

/// Each narrow result becomes a cast of an f32 one. A reader looks through that cast, unless its rounding matters, so
/// that the casts between operators die.
class Widener {
 public:
  Widener(const Graph& graph, bool pin_wide) : uses_(graph), pin_wide_(pin_wide) {}

  std::vector<Value> operator()(Builder& b, const Node& node, std::span<const Value> inputs) {
    if (const auto* cast = node.op.as<Cast>(); cast && is_narrow_float(cast->to)) {
      const bool is_given = is_constant(inputs[0]) || inputs[0].producer<Input>();
      if (inputs[0].dtype() != DType::f32 || is_given) return {};
      return {narrowed(b, inputs[0], node.result())};
    }
    if (node.op.is<Cast, Bitcast, Quantize, Dequantize, If, Loop, Plugin>()) return {};
    if (std::ranges::none_of(inputs, is_narrow)) {
      if (pin_wide_ && is_product(node.op) && !b.notes.storage) b.notes.storage = DType::f32;
      return {};
    }
    if (only_moves(node.op) && std::ranges::none_of(inputs, [&](Value input) { return optional_.contains(input); })) {
      return {};
    }

    std::vector<Value> operands;
    for (const Value input : inputs) operands.push_back(widened(b, input));
    std::vector<Value> results = b.add_node(node.op, std::move(operands));
    if (is_narrow_float(node.results[0].dtype)) results[0] = narrowed(b, results[0], node.result());
    return results;
  }

 private:
  Value widened(Builder& b, Value value) const {
    if (optional_.contains(value)) return value.operand(0);
    return is_narrow(value) ? b.cast(value, DType::f32) : value;
  }

  Value narrowed(Builder& b, Value wide, Value old) {
    const Value narrow = b.cast(wide, old.dtype());
    if (size_of(old.dtype()) == 2 && std::ranges::none_of(uses_.readers(old), sees_rounding)) optional_.insert(narrow);
    return narrow;
  }

  Uses uses_;
  bool pin_wide_;
  /// The casts that readers may look through.
  std::unordered_set<Value> optional_;
};

}  // namespace

Graph widen_floats(const Graph& graph, bool pin_wide) {
  Widener widener(graph, pin_wide);
  return rewrite_outside_regions(graph, std::ref(widener));
}

}  // namespace ingot::passes
