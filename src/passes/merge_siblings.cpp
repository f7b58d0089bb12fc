#include <algorithm>
#include <memory>
#include <unordered_map>

#include "passes/match.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

/// Slices of the merged result then start on 16 bytes, as tensor cores want.
constexpr int64_t kColumnMultiple = 8;

/// A product with its own bias and activation.
struct Sibling {
  const Node* product;
  Value bias;
  const Node* activation = nullptr;
  const Node* last;

  int64_t columns() const { return product->results[0].shape.back().typical(); }

  bool merges_with(const Sibling& other) const {
    Shape weights = product->inputs[1].shape();
    if (product->op != other.product->op || product->inputs[1].dtype() != other.product->inputs[1].dtype())
      return false;
    weights[output_axis(*product)] = other.columns();
    const bool same_activation =
        activation && other.activation ? activation->op == other.activation->op : activation == other.activation;
    return weights == other.product->inputs[1].shape() && !bias == !other.bias && same_activation;
  }
};

std::optional<Sibling> sibling_at(const Node& node, const Uses& uses) {
  if (!has_weights(node) || (node.op.is<Conv>() && node.op.as<Conv>()->groups != 1)) return std::nullopt;
  Sibling sibling{.product = &node, .last = &node};
  const Node* next = uses.only_reader(node.result());
  if (const auto sum =
          next && next->op.is<Map>() ? split_operands(next->result(), Fn::add, is_per_column) : std::nullopt) {
    sibling.bias = unbroadcast(sum->first);
    sibling.last = next;
    next = uses.only_reader(next->result());
  }
  if (next && next->op.is<Map>() && next->inputs.size() == 1) {
    sibling.activation = sibling.last = next;
    next = uses.only_reader(next->result());
  }
  // More elementwise work would lose its place in the epilogue, and a pin its layer.
  const bool is_pinned = node.notes.storage == DType::f32 || sibling.last->notes.storage == DType::f32;
  if ((next && is_elementwise(next->op)) || is_pinned || sibling.columns() % kColumnMultiple != 0) return std::nullopt;
  return sibling;
}

/// `input` is what they all read, in b's graph. Each sibling builds the whole, and the builder makes those one.
Value merged_part(Builder& b, std::span<const Sibling> family, const Node& last, Value input) {
  std::vector<Value> weights, biases;
  int64_t start = 0, columns = 0, total = 0;
  for (const Sibling& sibling : family) {
    weights.push_back(copy_constant(b, sibling.product->inputs[1]));
    if (sibling.bias) {
      const Value bias = copy_constant(b, sibling.bias);
      biases.push_back(b.broadcast(b.reshape(bias, {bias.type().count()}), {sibling.columns()}));
    }
    if (sibling.last == &last)
      start = total, columns = sibling.columns(), b.notes.sources = sibling.product->notes.sources;
    total += sibling.columns();
  }
  const Sibling& first = family.front();
  Expr whole = b.add(first.product->op, {input, b.concat(weights, output_axis(*first.product))});
  if (first.bias) whole = whole + b.concat(biases, 0);
  if (first.activation) whole = b.add(first.activation->op, {whole});
  return b.slice(whole, whole.rank() - 1, start, columns);
}

Rule rule_for(const Graph& graph, const Uses& uses) {
  using Family = std::vector<Sibling>;
  std::unordered_map<Value, std::vector<std::shared_ptr<Family>>> by_input;
  std::unordered_map<const Node*, std::shared_ptr<Family>> by_last;
  for (const Node* node : graph.nodes()) {
    const auto sibling = sibling_at(*node, uses);
    if (!sibling) continue;
    auto& families = by_input[node->inputs[0]];
    auto family = std::ranges::find_if(families, [&](const auto& each) { return each->front().merges_with(*sibling); });
    if (family == families.end()) family = families.insert(family, std::make_shared<Family>());
    (*family)->push_back(*sibling);
    by_last[sibling->last] = *family;
  }
  return [by_last](Builder& b, const Node& node, std::span<const Value> inputs) -> Value {
    const auto found = by_last.find(&node);
    if (found == by_last.end() || found->second->size() < 2) return {};
    Value behind = b.add(node.op, to_vector(inputs));
    while (behind.producer<Map>()) behind = behind.operand(is_per_column(behind.operand(0)));
    return merged_part(b, *found->second, node, behind.operand(0));
  };
}

}  // namespace

Graph merge_siblings(const Graph& graph) { return apply_rule(graph, rule_for(graph, Uses(graph))); }

}  // namespace ingot::passes
