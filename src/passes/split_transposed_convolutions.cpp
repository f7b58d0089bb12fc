#include "passes/match.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

constexpr int64_t kMaxProducts = 8;

bool spreads_without_overlap(const Conv& conv, const Shape& weights) {
  int64_t products = 1, spread = 1;
  for (size_t axis = 0; axis < conv.input_dilations.size(); ++axis) {
    const int64_t step = conv.input_dilations[axis];
    const Window& window = conv.window;
    if (weights[axis + 1] != step || window.strides[axis] != 1 || window.dilations[axis] != 1) return false;
    if (window.pad_before[axis] != step - 1 || window.pad_after[axis] != step - 1) return false;
    products = std::exchange(spread, spread * step);
  }
  return conv.groups == 1 && spread > 1 && products <= kMaxProducts;
}

/// `w` is [C, taps of the axes from `axis` on..., O], each axis in the order of the pixels that it gives.
/// The result has, after each spatial axis of x but the last, an axis for that one's taps.
Value interleave(Builder& b, Value x, Value w, int axis) {
  if (w.rank() == 3) {
    const Value product = b.add(MatMul{}, {x, b.reshape(w, {w.shape()[0], w.shape()[1] * w.shape()[2]})});
    Shape shape = product.shape();
    for (int spatial = x.rank() - 3; spatial > 0; --spatial) shape.insert(shape.begin() + spatial + 1, 1);
    return b.reshape(product, shape);
  }
  std::vector<Value> parts(w.shape()[1].typical());
  for (int tap = 0; tap < std::ssize(parts); ++tap)
    parts[tap] = interleave(b, x, b.squeeze(b.slice(w, 1, tap, 1), 1), axis + 1);
  return b.concat(parts, 2 * axis);
}

}  // namespace

Graph split_transposed_convolutions(const Graph& graph) {
  return apply_rule(graph, [](Builder& b, const Node& node, std::span<const Value> inputs) -> Value {
    const auto* conv = node.op.as<Conv>();
    if (!conv || !has_weights(node) || !spreads_without_overlap(*conv, inputs[1].shape())) return {};
    const int last = inputs[1].rank() - 1;
    Value w = b.move_axis(b.move_axis(inputs[1], last, 0), 1, last);
    for (int axis = 1; axis < last; ++axis) w = b.slice(w, axis, w.shape()[axis] - 1, w.shape()[axis], -1);
    const Value spread = interleave(b, inputs[0], w, 1);
    return spread.type().count() == node.results[0].count() ? b.reshape(spread, node.results[0].shape) : Value();
  });
}

}  // namespace ingot::passes
