#pragma once

// Measuring a model against its FP32 twin: which tensors to compare, and how far apart they are.

#include <functional>
#include <string>
#include <vector>

#include "engine/model.h"

namespace ingot {

struct Deviation {
  /// The norm of the difference over that of the expected tensor. Infinite if the shapes differ, or if only one side
  /// has a NaN or an infinity somewhere.
  double relative = 0;
  double largest = 0;  ///< The largest absolute difference.
};

Deviation deviation(const Tensor& actual, const Tensor& expected);

/// Which tensors of a graph can be compared by value.
///
/// NMS, TopK, ArgMax and NonZero choose among floats. There a rounding error can swap two near-equal candidates, and
/// all that follows then differs wholly, with no harm done. So it is the tensors ahead of such choices that count.
class Comparable {
 public:
  /// With `choices_agree`, as on inputs where both sides were seen to choose the same, nothing counts as a choice.
  explicit Comparable(const Graph& graph, bool choices_agree = false);

  bool follows_choice(Value value) const { return follows_choice_[value.node->id]; }
  /// The outputs that follow no choice.
  std::vector<Output> outputs() const;
  /// What the choices chose: positions, masks and counts.
  std::vector<Output> chosen() const;
  /// The computed floats that the choices, and all that follows them, start from. They are named for their layers.
  std::vector<Output> ahead_of_choices() const;
  /// The computed floats, among the first `count` nodes, that are outputs or that a later node reads.
  std::vector<Output> live_after(size_t count) const;

 private:
  bool counts(Value value) const;
  /// What some nodes read, as far as it counts and comes from the first `count` nodes.
  std::vector<Output> read_by(const std::function<bool(const Node&)>& is_reader, size_t count) const;

  const Graph& graph_;
  std::vector<bool> varies_, follows_choice_;
};

/// The model with other outputs, which are values of its graph, and without the nodes that those do not need.
Model with_outputs(const Model& model, const std::vector<Output>& outputs);
/// The model with the chosen layers pinned to FP32, as --layerPrecisions would pin them.
Model with_wide_layers(const Model& model, const std::function<bool(const std::string& layer)>& chosen);
/// The model with nothing that trades accuracy for speed.
Model fp32_twin(const Model& model);

}  // namespace ingot
