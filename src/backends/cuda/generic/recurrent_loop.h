#pragma once

#include <optional>

#include "backends/cuda/target.h"
#include "ir/graph.h"

namespace ingot::cuda {

/// A Loop with a known number of steps, such as an LSTM, a GRU or a plain recurrent layer. Its states and outputs all
/// have one shape, [..., units]. Its body multiplies one state by a fixed matrix of [units, gates * units], and is
/// otherwise pointwise: element u of any result needs only element u of each state and of each gate's sums.
struct RecurrentLoop {
  const Node* node;
  const Loop* loop;
  const Node* product = nullptr;
  int multiplied = 0;  ///< Which state.

  static std::optional<RecurrentLoop> match(const Node& node);

  const Shape& shape() const { return node->results[0].shape; }
  Dim times() const { return node->results[loop->carried].shape[0]; }
  Value weights() const { return product->inputs[1]; }
  int64_t units() const { return shape().back().typical(); }
  int64_t gates() const { return weights().shape()[1].typical() / units(); }

  /// In the body.
  Value iteration() const { return loop->body->inputs()[0]; }
  Value state(int index) const { return loop->body->inputs()[1 + index]; }
  /// The loop's operand that a captured input of the body stands for. None for other values.
  Value captured(Value inner) const;
};

/// Turns the constants in the bodies of such loops into operands, which is how a kernel gets them.
Graph capture_recurrent_weights(const Graph& graph, const Target& target);
/// Whether `node` has had that done, and so runs as one kernel.
bool runs_as_recurrence(const Node& node, const Target& target);

}  // namespace ingot::cuda
