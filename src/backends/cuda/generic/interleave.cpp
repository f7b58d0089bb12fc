#include "backends/cuda/generic/interleave.h"

#include <algorithm>

#include "passes/match.h"

namespace ingot::cuda {
namespace {

using namespace passes;

/// As many run side by side. Each needs enough channels to fill a tile.
constexpr int64_t kMostParts = 4, kFewestChannels = 16;
constexpr int kMostEpilogueNodes = 8;

/// Whether `value` is a convolution's result, after maps with constants for its channels, and nothing else reads any.
bool is_lone_convolution(Value value, const Uses& uses, int budget = kMostEpilogueNodes) {
  if (!uses.only_reader(value) || budget == 0) return false;
  if (const auto* conv = value.producer<Conv>()) return conv->groups == 1 && has_weights(*value.node);
  const auto varies = [](Value input) { return !is_per_column(input); };
  const auto& inputs = value.node->inputs;
  return value.node->op.is<Map, Cast>() && std::ranges::count_if(inputs, varies) == 1 &&
         is_lone_convolution(*std::ranges::find_if(inputs, varies), uses, budget - 1);
}

/// A result's channels as axes of `extents`, of which `order[0]` numbers the parts, and the rest a part's channels.
struct Channels {
  Shape extents;
  Ints order;

  Dim parts() const { return extents[order[0]]; }
  Dim each() const { return floor_div(product(extents), parts()); }

  /// The rows of [channels, n] that belong to a part.
  Value rows_of(Builder& b, Value matrix, int64_t part) const {
    Shape split = extents;
    Ints whole_order = order;
    split.push_back(matrix.shape()[1]);
    whole_order.push_back(std::ssize(extents));
    const Value arranged = b.transpose(b.reshape(matrix, split), whole_order);
    return b.reshape(b.slice(arranged, 0, part, 1), {each(), matrix.shape()[1]});
  }

  Value part_of(Builder& b, Value value, int64_t part) const {
    Shape shape = value.shape();
    shape.back() = each();
    if (const Value constant = channel_constant(value)) {
      const Value column = b.broadcast(b.reshape(constant, {constant.shape().back(), 1}), {product(extents), 1});
      return b.broadcast(constant.shape().back() == 1 ? constant : b.reshape(rows_of(b, column, part), {each()}),
                         shape);
    }
    std::vector<Value> operands = value.node->inputs;
    if (value.producer<Conv>()) {
      Shape weights = operands[1].shape();
      const Value matrix = b.reshape(operands[1], {weights[0], product(std::span(weights).subspan(1))});
      weights[0] = each();
      operands[1] = b.reshape(rows_of(b, matrix, part), weights);
    } else {
      for (Value& operand : operands) operand = part_of(b, operand, part);
    }
    const Notes notes = std::exchange(b.notes, value.node->notes);
    const Value result = b.add(value.node->op, operands);
    b.notes = notes;
    return result;
  }
};

Value split(Builder& b, const Transpose& transpose, Value reshaped) {
  const Value y = reshaped.operand(0);
  const Shape& shape = reshaped.shape();
  int64_t rows = reshaped.rank() - 1;  // How many axes the pixels have.
  while (rows > 0 && product(std::span(shape).subspan(rows)) != y.shape().back()) --rows;
  if (rows == 0 || rows + 1 == reshaped.rank()) return {};

  // One axis of the channels must go among the pixels' axes, and the others stay behind them.
  const auto is_channel = [&](int64_t axis) { return axis >= rows; };
  const Ints& perm = transpose.perm;
  if (!std::all_of(perm.begin() + rows + 1, perm.end(), is_channel) || is_channel(perm[rows])) return {};
  Channels channels{{shape.begin() + rows, shape.end()}};
  for (const int64_t axis : perm) {
    if (is_channel(axis)) channels.order.push_back(axis - rows);
  }
  if (!constants(channels.extents) || channels.parts().typical() < 2 || channels.parts().typical() > kMostParts ||
      channels.each().typical() < kFewestChannels) {
    return {};
  }

  const int among = static_cast<int>(std::ranges::find_if(perm, is_channel) - perm.begin());
  Ints pixel_order(perm.begin(), perm.begin() + rows + 1);
  pixel_order.erase(pixel_order.begin() + among);
  pixel_order.push_back(rows);
  Shape part_shape(shape.begin(), shape.begin() + rows);
  part_shape.push_back(channels.each());
  std::vector<Value> parts;
  for (int64_t part = 0; part < channels.parts().typical(); ++part) {
    const Value pixels = b.reshape(channels.part_of(b, y, part), part_shape);
    parts.push_back(b.unsqueeze(b.transpose(pixels, pixel_order), among));
  }
  Shape result;
  for (const int64_t axis : perm) result.push_back(shape[axis]);
  return b.reshape(b.concat(parts, among), result);
}

}  // namespace

Graph split_interleaved_convolutions(const Graph& graph) {
  const Uses uses(graph);
  return apply_rule(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) {
    const auto* transpose = node.op.as<Transpose>();
    const bool applies = transpose && node.inputs[0].producer<Reshape>() && uses.only_reader(node.inputs[0]) &&
                         inputs[0].producer<Reshape>() && is_lone_convolution(node.inputs[0].operand(0), uses);
    return applies ? split(b, *transpose, inputs[0]) : Value();
  });
}

}  // namespace ingot::cuda
