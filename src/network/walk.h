#pragma once

#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "network/network.h"

namespace ingot {

/// One walk over a network's layers into one graph or region. Each layer is lowered once, when it is first needed.
class Lowering {
 public:
  Lowering(Builder& b, const Network& network, const LowerOptions* build, std::optional<Dim> implicit_batch);
  /// A walk into a region of the same network, which starts with nothing bound.
  Lowering(Builder& region, const Lowering& outer);

  /// Says what a tensor is, so that the walk stops there, and gives the value the tensor's pin and range.
  void bind(const NetworkTensor& tensor, Lowered lowered);
  /// Lowers whatever the targets need, and goes on past layers that fail.
  void reach(std::span<const NetworkTensor* const> targets);
  /// Lowers the assertion layers, which no output needs. Throws as `values_of` does.
  void lower_assertions();
  /// Reaches the targets and returns their values. Throws one Error that names every layer at fault.
  std::vector<Value> values_of(std::span<const NetworkTensor* const> targets);
  /// One message for each layer at fault among those that the targets need, which must have been reached.
  std::vector<std::string> problems(std::span<const NetworkTensor* const> targets) const;

  /// Empty unless it has been lowered to a tensor.
  Value find(const NetworkTensor& tensor) const {
    const auto found = lowered_.find(&tensor);
    return found == lowered_.end() ? Value() : found->second.value;
  }
  bool has_visited(const Layer& layer) const { return visited_.contains(&layer); }
  /// Lowers what `layer` needs and asks for its twin. Null if it has none, or if it or anything upstream is at fault.
  std::unique_ptr<Layer> twin_of(const Layer& layer, Network& network);
  /// Runs `make` once for each key: for the several layers that draw on one loop or conditional.
  const std::vector<Value>& once(const void* key, const std::function<std::vector<Value>()>& make);

 private:
  void lower_layer(const Layer& layer, std::span<const NetworkTensor* const> needs);
  /// Nothing if the fault is upstream.
  std::optional<std::vector<Lowered>> gather(std::span<const NetworkTensor* const> needs) const;
  LayerContext context_for(std::span<const Lowered> inputs);
  std::string blame(const Layer& layer) const;
  std::optional<DType> allowed_pin(std::optional<DType> pin) const;

  Builder& b_;
  const Network& network_;
  const LowerOptions* build_;
  std::optional<Dim> implicit_batch_;
  std::unordered_map<const NetworkTensor*, Lowered> lowered_;
  std::unordered_set<const Layer*> visited_;
  std::unordered_map<const Layer*, std::string> failures_;
  std::unordered_map<const void*, std::vector<Value>> shared_;
};

}  // namespace ingot
