#include "build/compare.h"

#include <cmath>
#include <unordered_set>

#include "ir/rewrite.h"

namespace ingot {
namespace {

bool is_choice(const Node& node) {
  if (const auto* plugin = node.op.as<Plugin>()) return plugin->name.contains("NMS");
  if (node.op.is<Suppress, Compact>()) return true;
  return node.op.is<Sort>() && is_float(node.inputs.front().dtype());
}

}  // namespace

Deviation deviation(const Tensor& actual, const Tensor& expected) {
  constexpr Deviation kApart{HUGE_VAL, HUGE_VAL};
  if (actual.shape != expected.shape) return kApart;
  const std::vector<double> actuals = actual.to_doubles();
  const std::vector<double> expecteds = expected.to_doubles();
  double error = 0, norm = 0, largest = 0;
  for (const auto [a, e] : std::views::zip(actuals, expecteds)) {
    // Masks hold the lowest float of whatever type they are stored in. All such values mean the same.
    constexpr double kMasked = -65504;
    if ((a <= kMasked && e <= -1e9) || (a == e && std::isinf(e)) || (std::isnan(a) && std::isnan(e))) continue;
    if (!std::isfinite(a) || !std::isfinite(e)) return kApart;
    error += (a - e) * (a - e);
    norm += e * e;
    largest = std::max(largest, std::abs(a - e));
  }
  return {std::sqrt(norm > 0 ? error / norm : error), largest};
}

Comparable::Comparable(const Graph& graph, bool choices_agree)
    : graph_(graph), varies_(graph.nodes().size()), follows_choice_(graph.nodes().size()) {
  for (const Node* node : graph.nodes()) {
    const auto any_input = [&](const std::vector<bool>& facts) {
      return std::ranges::any_of(node->inputs, [&](Value input) { return facts[input.node->id]; });
    };
    varies_[node->id] = node->op.is<Input, RandomKey>() || any_input(varies_);
    const bool chooses = !choices_agree && varies_[node->id] && is_choice(*node);
    follows_choice_[node->id] = chooses || any_input(follows_choice_);
  }
}

bool Comparable::counts(Value value) const {
  return is_float(value.dtype()) && varies_[value.node->id] && !follows_choice(value) && !value.producer<Input>();
}

std::vector<Output> Comparable::read_by(const std::function<bool(const Node&)>& is_reader, size_t count) const {
  std::vector<Output> read;
  std::unordered_set<Value> seen;
  for (const Node* node : graph_.nodes()) {
    if (!is_reader(*node)) continue;
    for (const Value input : node->inputs) {
      if (input.node->id >= count || !counts(input) || !seen.insert(input).second) continue;
      const std::vector<std::string>& layers = input.node->notes.sources;
      read.push_back({layers.empty() ? std::string(input.node->op.name()) : layers.front(), input});
    }
  }
  return read;
}

std::vector<Output> Comparable::outputs() const {
  std::vector<Output> outputs;
  std::ranges::copy_if(graph_.outputs(), std::back_inserter(outputs),
                       [&](const Output& output) { return !follows_choice(output.value); });
  return outputs;
}

std::vector<Output> Comparable::chosen() const {
  std::vector<Output> results;
  for (const Node* node : graph_.nodes()) {
    if (!follows_choice_[node->id] || !is_choice(*node)) continue;
    // The first result of a sort is the values.
    for (int i = node->op.is<Sort>() ? 1 : 0; i < std::ssize(node->results); ++i)
      results.push_back({"choice", node->result(i)});
  }
  return results;
}

std::vector<Output> Comparable::ahead_of_choices() const {
  return read_by([&](const Node& node) { return follows_choice_[node.id]; }, graph_.nodes().size());
}

std::vector<Output> Comparable::live_after(size_t count) const {
  std::vector<Output> live = read_by([&](const Node& node) { return node.id >= count; }, count);
  std::ranges::copy_if(outputs(), std::back_inserter(live),
                       [&](const Output& output) { return output.value.node->id < count; });
  return live;
}

Model with_outputs(const Model& model, const std::vector<Output>& outputs) {
  Graph graph(model.graph->symbols());
  Builder b(graph, Builder::Mode::verbatim);
  std::vector<std::vector<Value>> copies;
  const auto copy_of = [&](Value value) { return copies[value.node->id][value.index]; };
  for (const Node* node : model.graph->nodes()) {
    b.notes = node->notes;
    copies.push_back(b.add_node(node->op, std::ranges::to<std::vector>(std::views::transform(node->inputs, copy_of))));
  }
  // Layers' names need not be unique, and may be those of inputs.
  for (int i = 0; const Output& output : outputs)
    b.output(fmt::format("{} #{}", output.name, i++), copy_of(output.value));
  return {std::make_shared<Graph>(remove_dead_nodes(graph)), model.profiles, model.settings};
}

Model with_wide_layers(const Model& model, const std::function<bool(const std::string& layer)>& chosen) {
  Graph graph = rewrite(*model.graph, [&](Builder& b, const Node& node, std::span<const Value> /*inputs*/) {
    if (std::ranges::any_of(node.notes.sources, chosen)) b.notes.storage = DType::f32;
    return std::vector<Value>();
  });
  return {std::make_shared<Graph>(std::move(graph)), model.profiles, model.settings};
}

Model fp32_twin(const Model& model) {
  Model twin = with_wide_layers(model, [](const std::string& /*layer*/) { return true; });
  twin.settings.narrow_float = twin.settings.quantized = std::nullopt;
  twin.settings.imitate_gpu = twin.settings.tactics.tf32 = false;
  return twin;
}

}  // namespace ingot
