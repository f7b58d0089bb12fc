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

/// Siblings that become one product.
struct Family {
  std::vector<Sibling> members;
  int64_t columns = 0;
  Value whole;  ///< In the new graph, once its first member has been met.
};

/// `input` is what they all read, in b's graph.
Value merged_product(Builder& b, std::span<const Sibling> members, Value input) {
  constexpr size_t kMostSources = 16;
  const Notes outer = b.notes;
  b.notes.sources.clear();
  for (const Sibling& sibling : members) {
    b.notes.exact |= sibling.product->notes.exact || sibling.last->notes.exact;
    for (const std::string& source : sibling.product->notes.sources) {
      if (b.notes.sources.size() < kMostSources) b.notes.sources.push_back(source);
    }
  }
  std::vector<Value> weights, biases;
  for (const Sibling& sibling : members) {
    weights.push_back(copy_constant(b, sibling.product->inputs[1]));
    if (sibling.bias) {
      const Value bias = copy_constant(b, sibling.bias);
      biases.push_back(b.broadcast(b.reshape(bias, {bias.type().count()}), {sibling.columns()}));
    }
  }
  const Sibling& first = members.front();
  Expr whole = b.add(first.product->op, {input, b.concat(weights, output_axis(*first.product))});
  if (first.bias) whole = whole + b.concat(biases, 0);
  if (first.activation) whole = b.add(first.activation->op, {whole});
  b.notes = outer;
  return whole;
}

Rule rule_for(const Graph& graph, const Uses& uses) {
  /// A sibling's place in its family.
  struct Part {
    std::shared_ptr<Family> family;
    Sibling sibling;
    int64_t start;
  };
  std::unordered_map<Value, std::vector<std::shared_ptr<Family>>> by_input;
  std::unordered_map<const Node*, Part> by_last;
  for (const Node* node : graph.nodes()) {
    const auto sibling = sibling_at(*node, uses);
    if (!sibling) continue;
    auto& families = by_input[node->inputs[0]];
    auto family =
        std::ranges::find_if(families, [&](const auto& each) { return each->members.front().merges_with(*sibling); });
    if (family == families.end()) family = families.insert(family, std::make_shared<Family>());
    by_last.insert_or_assign(sibling->last, Part{*family, *sibling, (*family)->columns});
    (*family)->members.push_back(*sibling);
    (*family)->columns += sibling->columns();
  }
  return [by_last](Builder& b, const Node& node, std::span<const Value> inputs) -> Value {
    const auto found = by_last.find(&node);
    if (found == by_last.end() || found->second.family->members.size() < 2) return {};
    const auto& [family, sibling, start] = found->second;
    if (!family->whole) {
      Value behind = b.add(node.op, to_vector(inputs));
      while (behind.producer<Map>()) behind = behind.operand(is_per_column(behind.operand(0)));
      family->whole = merged_product(b, family->members, behind.operand(0));
    }
    b.notes.sources = sibling.product->notes.sources;
    return b.slice(family->whole, family->whole.rank() - 1, start, sibling.columns());
  };
}

}  // namespace

Graph merge_siblings(const Graph& graph) { return apply_rule(graph, rule_for(graph, Uses(graph))); }

}  // namespace ingot::passes
