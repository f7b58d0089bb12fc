#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "ir/dispatch.h"
#include "ir/strides.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/probe.h"

namespace ingot::passes {
namespace {

constexpr double kLargestF16 = 65504;
/// An estimate comes from a sample, so it must stay this far below the limit.
constexpr double kHeadroom = 16;
/// Below this peak, most of a tensor's values are subnormal in f16 and lose bits.
constexpr double kSmallestPeak = 0x1p-13;
/// Tables of this many elements are embeddings, whose rows are read narrow like any other weights.
constexpr int64_t kLargeTable = int64_t{1} << 20;

bool is_any_of(const Node& node, std::initializer_list<Fn> functions) {
  const Map* map = node.op.as<Map>();
  return map && std::ranges::contains(functions, map->fn);
}

/// Whether a relative error of 2^-11 in an operand can change the result altogether.
bool amplifies_rounding(const Node& node) {
  using enum Fn;
  // Bytes have fewer bits than that, so quantizing does not count.
  if (const auto* cast = node.op.as<Cast>())
    return !is_float(cast->to) && cast->to != DType::u8 && cast->to != DType::i8;
  return node.op.is<Bitcast, Sort, Suppress, Scan>() ||
         is_any_of(node, {floor, ceil, rem, sin, cos, tan, exp, equal, less, less_equal});
}

/// Whether moderate operands can give a result outside f16's range.
bool stretches_range(const Node& node) {
  using enum Fn;
  if (is_any_of(node, {mul})) return node.inputs[0] == node.inputs[1];
  if (is_any_of(node, {div})) return !is_constant(unbroadcast(node.inputs[1]));
  if (const auto* reduce = node.op.as<Reduce>()) return reduce->combine <= Combine::product;
  return node.op.is<Scan>() || is_any_of(node, {exp, pow, sinh, cosh, tan, rsqrt});
}

bool has_f32_result(const Node& node) { return node.results.size() == 1 && node.results[0].dtype == DType::f32; }

class Narrower {
 public:
  Narrower(const Graph& graph, const PassOptions& options) : options_(options), facts_(graph.nodes().size()) {
    const auto wants_f16 = [&](const Node* node) { return wanted(*node) == DType::f16; };
    if (std::ranges::any_of(graph.nodes(), wants_f16)) peaks_ = probe_magnitudes(graph);
    for (const Node* node : graph.nodes()) look_forward(*node);
    for (const Node* node : graph.nodes() | std::views::reverse) look_backward(*node);
  }

  Value operator()(Builder& b, const Node& node, std::span<const Value> inputs) {
    if (node.op.is<Cast>() && node.notes.storage == DType::f16 && node.results[0].dtype == DType::f16) {
      return {};  // Its note asks for a check against overflow, as ahead of a plugin.
    }
    b.notes.storage = storage_for(node);
    if (!has_f32_result(node)) return {};
    std::vector<Value> operands = to_vector(inputs);
    if (const auto dtype = operand_dtype(node)) {
      const size_t narrowed = node.op.is<Gather>() ? 1 : std::min<size_t>(operands.size(), 3);
      for (size_t i = 0; i < narrowed; ++i) operands[i] = cast_below_views(b, operands[i], *dtype);
    }
    const Value result = b.add(node.op, std::move(operands));
    return b.cast(result, DType::f32);
  }

  void report() const {
    if (kept_wide_.empty()) return;
    options_.log.info("kept in FP32, since their values may not fit FP16: {}", fmt::join(kept_wide_, ", "));
  }

 private:
  struct Facts {
    bool is_activation = false;  ///< It follows from a product or a norm: it is no mask, index or coordinate.
    bool is_unbounded = false;   ///< It holds squares, powers or sums, not yet brought back to scale.
    bool needs_all_bits = false;
  };

  std::optional<DType> wanted(const Node& node) const {
    const auto dtype = node.notes.storage ? node.notes.storage : options_.narrow_float;
    const bool native = (dtype == DType::f16 && options_.native_f16) || (dtype == DType::bf16 && options_.native_bf16);
    return native ? dtype : std::nullopt;
  }

  void look_forward(const Node& node) {
    const auto any_input = [&](bool Facts::* fact) {
      return std::ranges::any_of(node.inputs, [&](Value input) {
        return (is_float(input.dtype()) || is_product(input.node->op)) && facts_[input.node->id].*fact;
      });
    };
    Facts& facts = facts_[node.id];
    facts.is_activation = is_product(node.op) || node.op.is<Normalize>() || any_input(&Facts::is_activation);
    const bool passes_on = is_view(node.op) || node.op.is<Concat, Pad, Gather>() || is_any_of(node, {Fn::add, Fn::sub});
    facts.is_unbounded = stretches_range(node) || (passes_on && any_input(&Facts::is_unbounded));
  }

  void look_backward(const Node& node) {
    const bool inherits = facts_[node.id].needs_all_bits && !is_product(node.op) && !node.op.is<Normalize>();
    if (!inherits && !amplifies_rounding(node)) return;
    for (const Value input : node.inputs) facts_[input.node->id].needs_all_bits |= is_float(input.dtype());
  }

  bool fits(Value value, DType dtype, const Node& reader) {
    if (dtype != DType::f16) return true;
    const Value source = unbroadcast(value);
    const double peak = peaks_[source.node->id];
    const double limit = source.producer<Constant>() ? kLargestF16 : kLargestF16 / kHeadroom;
    if (peak == 0 || (peak >= kSmallestPeak && peak <= limit)) return true;
    if (!reader.notes.sources.empty()) kept_wide_.insert(reader.notes.sources.front());
    return false;
  }

  /// A user's pin is obeyed whatever the risk.
  std::optional<DType> storage_for(const Node& node) {
    const auto dtype = wanted(node);
    if (!dtype || !has_f32_result(node) || node.inputs.empty()) return std::nullopt;
    if (node.notes.storage) return dtype;
    const Facts& facts = facts_[node.id];
    const bool is_safe = facts.is_activation && !facts.is_unbounded && !facts.needs_all_bits;
    return is_safe && fits(node.result(), *dtype, node) ? dtype : std::nullopt;
  }

  std::optional<DType> operand_dtype(const Node& node) {
    const auto dtype = wanted(node);
    if (!dtype) return std::nullopt;
    if (node.op.is<Gather>()) {
      const Value table = node.inputs[0];
      const bool is_embedding = table.producer<Constant>() && table.type().count().typical() >= kLargeTable;
      return is_embedding && !facts_[node.id].needs_all_bits && fits(table, *dtype, node) ? dtype : std::nullopt;
    }
    if (!is_product(node.op) || node.inputs[0].dtype() != DType::f32) return std::nullopt;
    if (node.notes.storage) return dtype;

    const auto operands = node.inputs | std::views::take(3);
    // Positions times frequencies, or points times a camera matrix, on their way to a sine or an index.
    const auto is_activation = [&](Value input) { return facts_[input.node->id].is_activation; };
    if (facts_[node.id].needs_all_bits && std::ranges::none_of(operands, is_activation)) return std::nullopt;
    const auto is_safe = [&](Value input) { return fits(input, *dtype, node); };
    return std::ranges::all_of(operands, is_safe) ? dtype : std::nullopt;
  }

  /// A cast under a broadcast is smaller, and one of weights folds. The note asks for a check against overflow.
  static Value cast_below_views(Builder& b, Value x, DType to) {
    if (x.producer<Broadcast>()) return b.broadcast(cast_below_views(b, x.operand(0), to), x.shape());
    if (x.producer<Cast>() && x.operand(0).dtype() == to) return x.operand(0);
    const Value narrow = b.cast(x, to);
    if (narrow.node == b.graph().nodes().back()) b.notes_of(narrow).storage = to;
    return narrow;
  }

  const PassOptions& options_;
  std::vector<Facts> facts_;
  std::vector<double> peaks_;
  std::set<std::string> kept_wide_;
};

}  // namespace

Graph narrow_floats(const Graph& graph, const PassOptions& options) {
  Narrower narrower(graph, options);
  Graph result = apply_rule(graph, std::ref(narrower));
  narrower.report();
  return result;
}

}  // namespace ingot::passes
