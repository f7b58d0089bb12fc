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

/// In a generator of waveforms, the convolutions that run once for many samples. What they get wrong is a pitch, so the
/// waveform drifts out of phase: in VITS voices by fifty times their own relative error.
std::vector<const Node*> frame_rate_convolutions(const Graph& graph) {
  constexpr int64_t kSamplesPerFrame = 64;
  std::vector<const Node*> all, found;
  std::ranges::copy_if(graph.nodes(), std::back_inserter(all),
                       [](const Node* node) { return node->op.is<Conv>() && node->results[0].rank() == 3; });
  const auto length = [](const Node* conv) { return conv->inputs[0].shape()[1]; };
  for (const Node* conv : all) {
    const auto ratio = exact_div(length(all.back()), length(conv));
    if (!ratio || !ratio->is_constant()) continue;
    if (ratio->typical() < kSamplesPerFrame) break;  // So an autoencoder, which starts at the full rate, has none.
    found.push_back(conv);
  }
  return found;
}

/// Which layers stay in f32, by the reason.
struct Findings {
  std::set<std::string> beyond_range;
  std::vector<std::string> setting_timing;  ///< Products only, in running order.
};

/// What is known of a graph before it is looked at.
struct Setting {
  std::vector<double> measured_peaks;  ///< By node. Without them, the probe estimates.
  std::vector<double> input_peaks;     ///< Of a region's arguments.
  bool outputs_set_timing = false;
};

class Narrower {
 public:
  Narrower(const Graph& graph, const PassOptions& options, const Setting& setting, Findings& findings)
      : graph_(graph),
        options_(options),
        findings_(findings),
        facts_(graph.nodes().size()),
        peaks_(setting.measured_peaks) {
    if (peaks_.empty() && wants_f16(graph)) peaks_ = probe_magnitudes(graph, setting.input_peaks);
    for (const Node* node : graph.nodes()) look_forward(*node);
    for (const Output& output : graph.outputs()) {
      Facts& facts = facts_[output.value.node->id];
      facts.sets_timing = facts.needs_all_bits = setting.outputs_set_timing && output.value.dtype() != DType::boolean;
    }
    for (const Node* conv : frame_rate_convolutions(graph)) facts_[conv->id].sets_timing = true;
    for (const Node* node : graph.nodes() | std::views::reverse) look_backward(*node);
  }

  Graph narrowed() {
    return fold_constants(
        rewrite_outside_regions(graph_, [&](Builder& b, const Node& node, std::span<const Value> inputs) {
          if (node.op.is<If, Loop>()) return b.add_node(with_narrow_regions(node), to_vector(inputs));
          const Value result = node.results.size() == 1 ? narrow_node(b, node, inputs) : Value();
          return result ? std::vector{result} : std::vector<Value>();
        }));
  }

 private:
  struct Facts {
    bool is_activation = false;  ///< It follows from a product or a norm: it is no mask, index or coordinate.
    bool is_unbounded = false;   ///< It holds squares, powers or sums, not yet brought back to scale.
    bool needs_all_bits = false;
    bool sets_timing = false;  ///< A length is rounded from it, or the phase of a waveform follows from it.
  };

  std::optional<DType> wanted(const Node& node) const {
    const auto dtype = node.notes.storage ? node.notes.storage : options_.narrow_float;
    const bool native = (dtype == DType::f16 && options_.native_f16) || (dtype == DType::bf16 && options_.native_bf16);
    return native ? dtype : std::nullopt;
  }

  bool wants_f16(const Graph& graph) const {
    return std::ranges::any_of(graph.nodes(), [&](const Node* node) {
      return wanted(*node) == DType::f16 ||
             std::ranges::any_of(node->op.regions(), [&](const Region& region) { return wants_f16(*region); });
    });
  }

  Op with_narrow_regions(const Node& node) {
    return node.op.transformed({}, [&](const Region& region) {
      Setting setting{.input_peaks = std::vector<double>(region->inputs().size()),
                      .outputs_set_timing = facts_[node.id].sets_timing};
      // Both operators pass their last operands on as the last arguments.
      for (const auto& [peak, operand] :
           std::views::zip(setting.input_peaks | std::views::reverse, node.inputs | std::views::reverse)) {
        if (!peaks_.empty() && operand.index == 0) peak = peaks_[operand.node->id];
      }
      return std::make_shared<const Graph>(Narrower(*region, options_, setting, findings_).narrowed());
    });
  }

  Value narrow_node(Builder& b, const Node& node, std::span<const Value> inputs) {
    if (node.op.is<Cast>() && node.notes.storage == DType::f16 && node.results[0].dtype == DType::f16) {
      return {};  // Its note asks for a check against overflow, as ahead of a plugin.
    }
    b.notes.storage = storage_for(node);
    if (!has_f32_result(node)) return {};
    b.notes.exact = is_product(node.op) && is_exact(node);
    if (b.notes.exact && facts_[node.id].sets_timing && !node.notes.sources.empty()) {
      findings_.setting_timing.push_back(node.notes.sources.front());
    }
    std::vector<Value> operands = to_vector(inputs);
    if (const auto dtype = operand_dtype(node)) {
      const size_t count = node.op.is<Gather>() ? 1 : std::min<size_t>(operands.size(), 3);
      for (size_t i = 0; i < count; ++i) operands[i] = cast_below_views(b, operands[i], *dtype);
    }
    const Value result = b.add(node.op, std::move(operands));
    return b.cast(result, DType::f32);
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
    const Facts& facts = facts_[node.id];
    const bool inherits = facts.needs_all_bits && !is_product(node.op) && !node.op.is<Normalize>();
    // A count of what was chosen is expected to vary, as in a detector. A length that is off shifts all that follows.
    const bool sets_timing = node.op.is<ReadDims>() || (facts.sets_timing && !node.op.is<Sort, Suppress, Plugin>());
    for (const Value input : node.inputs) {
      Facts& source = facts_[input.node->id];
      source.sets_timing |= sets_timing && input.dtype() != DType::boolean;
      source.needs_all_bits |=
          is_float(input.dtype()) &&
          (inherits || sets_timing || (node.notes.exact && is_product(node.op)) || amplifies_rounding(node));
    }
  }

  /// Whether a product must keep all bits of its operands: where it says so, ahead of a length, or for positions times
  /// frequencies, or points times a camera matrix, on their way to a sine or an index.
  bool is_exact(const Node& product) const {
    if (product.inputs[0].dtype() != DType::f32 || (product.notes.storage && wanted(product))) return false;
    const auto is_activation = [&](Value input) { return facts_[input.node->id].is_activation; };
    const Facts& facts = facts_[product.id];
    return product.notes.exact || facts.sets_timing ||
           (facts.needs_all_bits && std::ranges::none_of(product.inputs | std::views::take(3), is_activation));
  }

  bool fits(Value value, DType dtype, const Node& reader) {
    if (dtype != DType::f16) return true;
    const Value source = unbroadcast(value);
    const double peak = peaks_[source.node->id];
    const double limit = source.producer<Constant>() ? kLargestF16 : kLargestF16 / kHeadroom;
    if (peak == 0 || (peak >= kSmallestPeak && peak <= limit)) return true;
    if (!reader.notes.sources.empty()) findings_.beyond_range.insert(reader.notes.sources.front());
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
    if (is_exact(node)) return std::nullopt;
    const auto is_safe = [&](Value input) { return fits(input, *dtype, node); };
    return std::ranges::all_of(node.inputs | std::views::take(3), is_safe) ? dtype : std::nullopt;
  }

  /// A cast under a broadcast is smaller, and one of weights folds. The note asks for a check against overflow.
  static Value cast_below_views(Builder& b, Value x, DType to) {
    if (x.producer<Broadcast>()) return b.broadcast(cast_below_views(b, x.operand(0), to), x.shape());
    if (x.producer<Cast>() && x.operand(0).dtype() == to) return x.operand(0);
    const Value narrow = b.cast(x, to);
    if (narrow.node == b.graph().nodes().back()) b.notes_of(narrow).storage = to;
    return narrow;
  }

  const Graph& graph_;
  const PassOptions& options_;
  Findings& findings_;
  std::vector<Facts> facts_;
  std::vector<double> peaks_;
};

}  // namespace

Graph narrow_floats(const Graph& graph, const PassOptions& options) {
  Findings findings;
  Graph result = Narrower(graph, options, {}, findings).narrowed();
  if (!findings.beyond_range.empty()) {
    options.log.info("kept in FP32, since their values may not fit FP16: {}", fmt::join(findings.beyond_range, ", "));
  }
  if (const std::vector<std::string>& products = findings.setting_timing; !products.empty()) {
    options.log.info("kept in FP32, since they set a length or the phase of a waveform: {} products, from '{}' to '{}'",
                     products.size(), products.front(), products.back());
  }
  return result;
}

std::set<std::string> layers_beyond_f16(const Graph& graph, std::vector<double> peaks) {
  Findings findings;
  Narrower(graph, {.narrow_float = DType::f16}, {.measured_peaks = std::move(peaks)}, findings).narrowed();
  return findings.beyond_range;
}

}  // namespace ingot::passes
