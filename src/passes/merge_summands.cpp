#include <algorithm>

#include "passes/match.h"
#include "passes/passes.h"
#include "passes/simplify.h"

namespace ingot::passes {
namespace {

/// Parts of the joined input then start on 16 bytes, as tensor cores want.
constexpr int64_t kChannelMultiple = 8;

/// A convolution with a window of one pixel, and its bias if it has one.
struct Term {
  Value product, bias;

  const Conv& conv() const { return *product.producer<Conv>(); }
  int64_t channels() const { return product.operand(1).shape().back().typical(); }

  /// The pixels that it reads.
  Value pixels(Builder& b) const {
    Value x = product.operand(0);
    for (int axis = 1; axis + 1 < x.rank(); ++axis)
      x = b.slice(x, axis, 0, product.shape()[axis], conv().window.strides[axis - 1]);
    return x;
  }
};

std::optional<Term> term_of(Value value) {
  const auto sum = split_operands(value, Fn::add, is_per_column);
  const Term term{sum ? sum->second : value, sum ? sum->first : Value()};
  if (!term.product.producer<Conv>() || !has_weights(*term.product.node) ||
      term.product.operand(0).dtype() != DType::f32)
    return std::nullopt;
  const Conv& conv = term.conv();
  const Shape& weights = term.product.operand(1).shape();
  const bool is_plain = conv.groups == 1 && all_are(conv.input_dilations, 1) && all_are(conv.window.pad_before, 0) &&
                        all_are(conv.window.pad_after, 0) &&
                        all_are(std::span(weights).subspan(1, weights.size() - 2), 1);
  // Copying the input must cost less than writing the result and reading it again.
  const bool pays = term.channels() % kChannelMultiple == 0 && term.channels() < weights[0].typical();
  const bool is_free = !term.product.node->notes.storage;  // A pin belongs to one layer.
  return is_plain && pays && is_free ? std::optional(term) : std::nullopt;
}

}  // namespace

Graph merge_summands(const Graph& graph) {
  const Uses uses(graph);
  auto is_private_term = [&](Value value) {
    const auto term = term_of(value);
    return term && uses.only_reader(value) && uses.only_reader(term->product);
  };
  return apply_rule(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) -> Value {
    if (!is_map(node.result(), Fn::add) || inputs[0] == inputs[1] || !std::ranges::all_of(node.inputs, is_private_term))
      return {};
    const Term first = term_of(inputs[0]).value(), second = term_of(inputs[1]).value();
    for (const Term& term : {first, second})
      std::ranges::copy(term.product.node->notes.sources, std::back_inserter(b.notes.sources));
    const int last = first.product.rank() - 1;
    Conv conv = first.conv();
    conv.window.strides.assign(last - 1, 1);
    const Expr sum = b.add(conv, {b.concat({first.pixels(b), second.pixels(b)}, last),
                                  b.concat({first.product.operand(1), second.product.operand(1)}, last)});
    if (first.bias && second.bias) return sum + add_simplified(b, node.op, {first.bias, second.bias});
    return first.bias || second.bias ? sum + (first.bias ? first.bias : second.bias) : sum;
  });
}

}  // namespace ingot::passes
