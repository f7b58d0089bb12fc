#include "network/walk.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "network/layers/layers.h"
#include "support/error.h"

namespace ingot {

Lowering::Lowering(Builder& b, const Network& network, const LowerOptions* build, std::optional<Dim> implicit_batch)
    : b_(b), network_(network), build_(build), implicit_batch_(std::move(implicit_batch)) {}

Lowering::Lowering(Builder& region, const Lowering& outer)
    : Lowering(region, outer.network_, outer.build_, outer.implicit_batch_) {}

/// A pin may always keep a tensor wide, but narrows it only to what the builder's flags allow.
std::optional<DType> Lowering::allowed_pin(std::optional<DType> pin) const {
  return pin == DType::f32 || (build_ && pin == build_->narrow_float) ? pin : std::nullopt;
}

void Lowering::bind(const NetworkTensor& tensor, Lowered lowered) {
  const std::optional<double> magnitude = magnitude_of(tensor, build_);
  if (lowered.value && is_float(lowered.value.dtype()) && (tensor.storage || magnitude)) {
    Notes& notes = b_.notes_of(lowered.value);
    if (magnitude) notes.magnitude = magnitude;
    if (allowed_pin(tensor.storage)) notes.storage = tensor.storage;
    // The next layer may cancel a transposition, and read what lies under it.
    for (Value under = lowered.value; magnitude && under.node->op.is<Reshape, Transpose>();) {
      under = under.operand(0);
      if (under.index == 0 && (tensor.magnitude || !under.node->notes.magnitude))
        b_.notes_of(under).magnitude = magnitude;
    }
  }
  lowered_[&tensor] = std::move(lowered);
}

// Networks can be thousands of layers deep, so the walk keeps its own stack.
void Lowering::reach(std::span<const NetworkTensor* const> targets) {
  struct Visit {
    const Layer* layer;
    std::vector<const NetworkTensor*> needs;
    size_t next = 0;
  };
  std::vector<Visit> stack;
  std::unordered_set<const Layer*> open;
  const auto enter = [&](const NetworkTensor* tensor) {
    if (!tensor || lowered_.contains(tensor) || !tensor->producer) return;
    const Layer* layer = tensor->producer;
    if (open.contains(layer)) failures_[layer] = "it depends on its own output";
    if (!visited_.insert(layer).second) return;
    open.insert(layer);
    stack.push_back({layer, layer->needs()});
  };

  for (const NetworkTensor* target : targets) {
    enter(target);
    while (!stack.empty()) {
      Visit& top = stack.back();
      if (top.next < top.needs.size()) {
        enter(top.needs[top.next++]);
        continue;
      }
      lower_layer(*top.layer, top.needs);
      open.erase(top.layer);
      stack.pop_back();
    }
  }
}

std::optional<std::vector<Lowered>> Lowering::gather(std::span<const NetworkTensor* const> needs) const {
  std::vector<Lowered> inputs;
  for (const NetworkTensor* tensor : needs) {
    if (tensor && !lowered_.contains(tensor)) return std::nullopt;
    inputs.push_back(tensor ? lowered_.at(tensor) : Lowered{});
  }
  return inputs;
}

LayerContext Lowering::context_for(std::span<const Lowered> inputs) {
  return {b_, inputs, implicit_batch_, build_, network_.strongly_typed(), network_.log(), *this};
}

std::unique_ptr<Layer> Lowering::twin_of(const Layer& layer, Network& network) try {
  const std::vector<const NetworkTensor*> needs = layer.needs();
  reach(needs);
  const auto inputs = gather(needs);
  return inputs ? layer.twin(context_for(*inputs), network) : nullptr;
} catch (const Error&) {
  return nullptr;
}

void Lowering::lower_layer(const Layer& layer, std::span<const NetworkTensor* const> needs) {
  try {
    layer.check();
    const auto inputs = gather(needs);
    if (!inputs) return;
    b_.notes = {.sources = {layer.name}, .storage = allowed_pin(layer.precision)};
    std::vector<Lowered> results = layer.lower(context_for(*inputs));
    require(results.size() >= layer.outputs.size(), "it has {} outputs, but gives only {}", layer.outputs.size(),
            results.size());
    for (auto [tensor, result] : std::views::zip(layer.outputs, results)) bind(*tensor, std::move(result));
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kCancelled || error.code() == ErrorCode::kOutOfMemory) throw;
    failures_[&layer] = error.what();
  }
}

std::vector<std::string> Lowering::problems(std::span<const NetworkTensor* const> targets) const {
  std::unordered_set<const Layer*> blamed;
  std::vector<const NetworkTensor*> pending(targets.begin(), targets.end());
  while (!pending.empty()) {
    const NetworkTensor* tensor = pending.back();
    pending.pop_back();
    if (!tensor || lowered_.contains(tensor) || !tensor->producer || !blamed.insert(tensor->producer).second) continue;
    std::ranges::copy(tensor->producer->needs(), std::back_inserter(pending));
  }

  std::vector<std::string> messages;
  if (blamed.empty()) return messages;
  for (const auto& layer : network_.layers()) {
    if (failures_.contains(layer.get()) && blamed.contains(layer.get())) messages.push_back(blame(*layer));
  }
  return messages;
}

std::vector<Value> Lowering::values_of(std::span<const NetworkTensor* const> targets) {
  reach(targets);
  const std::vector<std::string> faults = problems(targets);
  require(faults.size() < 2, "{} layers are at fault:\n  {}", faults.size(), fmt::join(faults, "\n  "));
  require(faults.empty(), "{}", fmt::join(faults, ""));

  std::vector<Value> values;
  for (const NetworkTensor* target : targets) {
    const auto found = lowered_.find(target);
    require(found != lowered_.end() && found->second.value, "'{}' is not a tensor of this network", target->name);
    values.push_back(found->second.value);
  }
  return values;
}

void Lowering::lower_assertions() {
  for (const auto& layer : network_.layers()) {
    if (!dynamic_cast<const layers::LayerOf<layers::Assertion>*>(layer.get())) continue;
    const std::vector<const NetworkTensor*> needs = layer->needs();
    values_of(needs);
    lower_layer(*layer, needs);
    require(!failures_.contains(layer.get()), "{}", blame(*layer));
  }
}

std::string Lowering::blame(const Layer& layer) const {
  const auto failure = failures_.find(&layer);
  return failure == failures_.end() ? ""
                                    : fmt::format("layer '{}' ({}): {}", layer.name, layer.kind(), failure->second);
}

const std::vector<Value>& Lowering::once(const void* key, const std::function<std::vector<Value>()>& make) {
  if (!shared_.contains(key)) shared_.emplace(key, make());
  return shared_.at(key);
}

}  // namespace ingot
