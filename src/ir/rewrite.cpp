#include "ir/rewrite.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/attributes.h"
#include "support/error.h"

namespace ingot {
namespace {

/// Gives the new values for the results of an old node.
using Translate = std::function<std::vector<Value>(const Node& node, std::vector<Value> inputs)>;

/// Reshapes and transposes come and go, so the note also goes on what they rearrange.
void note_magnitude(Builder& b, Value value, double magnitude) {
  for (; value && value.index == 0 && !value.node->notes.magnitude; value = value.operand(0)) {
    b.notes_of(value).magnitude = magnitude;
    if (!value.node->op.is<Reshape, Transpose>()) break;
  }
}

/// Translates each node of `graph` under its own notes, and returns what the outputs became.
std::vector<Value> translate_nodes(Builder& b, const Graph& graph, const Translate& translate) {
  const Notes outer = b.notes;
  std::vector<Value> translated;
  std::vector<size_t> first_result(graph.nodes().size());
  const auto lookup = [&](Value old) { return translated[first_result[old.node->id] + old.index]; };
  for (const Node* node : graph.nodes()) {
    std::vector<Value> inputs(node->inputs.size());
    std::ranges::transform(node->inputs, inputs.begin(), lookup);
    // A magnitude describes the result alone, not the nodes on the way to it.
    b.notes = node->notes;
    b.notes.magnitude.reset();
    if (b.notes.sources.empty()) b.notes.sources = outer.sources;
    const std::vector<Value> results = translate(*node, std::move(inputs));
    first_result[node->id] = translated.size();
    translated.insert(translated.end(), results.begin(), results.end());
    if (node->notes.magnitude && !results.empty()) note_magnitude(b, results.front(), *node->notes.magnitude);
  }
  b.notes = outer;
  std::vector<Value> outputs;
  for (const Output& output : graph.outputs()) outputs.push_back(lookup(output.value));
  return outputs;
}

void translate_graph(Builder& b, const Graph& graph, const Translate& translate) {
  const std::vector<Value> outputs = translate_nodes(b, graph, translate);
  for (size_t i = 0; i < outputs.size(); ++i) b.output(graph.outputs()[i].name, outputs[i]);
}

Op with_regions(const Op& op, const std::function<Graph(const Graph&)>& transform) {
  return op.transformed({}, [&](const Region& region) { return std::make_shared<const Graph>(transform(*region)); });
}

void collect_symbols(const Node& node, std::unordered_set<int>& symbols) {
  for_each_symbol(node, [&](const Symbol& symbol) { symbols.insert(symbol.id); });
  for (const Region& region : node.op.regions()) {
    for (const Node* inner : region->nodes()) collect_symbols(*inner, symbols);
  }
}

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes().size());
  for (const Output& output : graph.outputs()) live[output.value.node->id] = true;
  const bool has_binders =
      std::ranges::any_of(graph.nodes(), [](const Node* node) { return !bound_symbols(node->op).empty(); });
  std::unordered_set<int> needed;
  const auto is_needed = [&](const Dim& dim) { return needed.contains(dim.symbol()->id); };
  for (size_t id = live.size(); id-- > 0;) {
    const Node& node = *graph.nodes()[id];
    live[id] = live[id] || node.op.is<Input, Check>() || std::ranges::any_of(bound_symbols(node.op), is_needed);
    if (!live[id]) continue;
    for (const Value input : node.inputs) live[input.node->id] = true;
    if (has_binders) collect_symbols(node, needed);
  }
  return live;
}

/// Copies graphs with other symbols. Where that makes a branch or a read extent known, the node that bound symbols
/// goes, and those symbols are replaced too.
class Substitution {
 public:
  Substitution(std::shared_ptr<SymbolTable> symbols, const std::function<Dim(const Symbol&)>& replacement)
      : symbols_(std::move(symbols)), replacement_(replacement) {}

  Graph copy(const Graph& graph) {
    Graph result(symbols_);
    Builder b(result);
    translate_graph(b, graph,
                    [&](const Node& node, std::vector<Value> inputs) { return copy(b, node, std::move(inputs)); });
    return result;
  }

 private:
  Dim substituted(const Dim& dim) const {
    return dim.substitute([&](const Symbol& symbol) {
      const auto found = resolved_.find(symbol.id);
      return found == resolved_.end() ? replacement_(symbol) : found->second;
    });
  }

  std::vector<Value> copy(Builder& b, const Node& node, std::vector<Value> inputs) {
    if (const auto* read = node.op.as<ReadDims>()) {
      if (const auto values = known_dims(inputs[0])) {
        for (size_t i = 0; i < values->size(); ++i) resolved_[read->symbols[i].symbol()->id] = (*values)[i];
        return {};
      }
    }
    if (const auto* branch = node.op.as<If>()) {
      if (const auto condition = known_scalar(inputs[0])) return take_branch(b, *branch, *condition != 0, inputs);
    }
    try {
      const Op op = node.op.transformed([&](const Dim& dim) { return substituted(dim); },
                                        [&](const Region& region) { return copy_region(*region); });
      if (const auto* check = op.as<Check>(); check && depth_ == 0) {
        require(is_less(check->high, check->low) != 1, "{}", check->message);
      }
      return b.add_node(op, std::move(inputs));
    } catch (const Error& error) {
      if (node.notes.sources.empty() || node.op.is<Check>()) throw;
      throw error.within(fmt::format("'{}'", node.notes.sources.front()));
    }
  }

  Region copy_region(const Graph& region) {
    ++depth_;
    Region result = std::make_shared<const Graph>(copy(region));
    --depth_;
    return result;
  }

  std::vector<Value> take_branch(Builder& b, const If& op, bool condition, std::span<const Value> operands) {
    auto argument = operands.begin();
    const std::vector<Value> results = translate_nodes(
        b, *(condition ? op.then_region : op.else_region), [&](const Node& node, std::vector<Value> inputs) {
          return node.op.is<Input>() ? std::vector{*++argument} : copy(b, node, std::move(inputs));
        });
    for (size_t i = 0; i < results.size(); ++i) {
      for (int axis = 0; axis < results[i].rank(); ++axis) {
        const Dim& declared = op.results[i].shape[axis];
        if (std::ranges::contains(op.binds, declared)) resolved_[declared.symbol()->id] = results[i].shape()[axis];
      }
    }
    return results;
  }

  std::shared_ptr<SymbolTable> symbols_;
  const std::function<Dim(const Symbol&)>& replacement_;
  std::unordered_map<int, Dim> resolved_;
  int depth_ = 0;
};

Graph copy_live_nodes(const Graph& graph, const std::vector<bool>& live) {
  Graph result(graph.symbols());
  Builder b(result, Builder::Mode::verbatim);
  translate_graph(b, graph, [&](const Node& node, std::vector<Value> inputs) {
    if (live[node.id]) return b.add_node(node.op, std::move(inputs));
    return std::vector<Value>(node.results.size());
  });
  return result;
}

/// Most passes leave most graphs as they are, and the copy would then be half of their time.
Graph pruned(Graph graph) {
  const std::vector<bool> live = live_nodes(graph);
  return std::ranges::contains(live, false) ? copy_live_nodes(graph, live) : std::move(graph);
}

Graph rewrite_nodes(const Graph& graph, const Rewriter& rewriter, const std::function<Op(const Op&)>& copy_op) {
  Graph result(graph.symbols());
  Builder b(result);
  translate_graph(b, graph, [&](const Node& node, std::vector<Value> inputs) {
    std::vector<Value> results = rewriter ? rewriter(b, node, inputs) : std::vector<Value>();
    if (results.empty()) return b.add_node(copy_op(node.op), std::move(inputs));
    invariant(results.size() == node.results.size(), "a rewrite changed the number of results");
    return results;
  });
  return pruned(std::move(result));
}

}  // namespace

Graph rewrite(const Graph& graph, const Rewriter& rewriter) {
  return rewrite_nodes(graph, rewriter, [&](const Op& op) {
    return with_regions(op, [&](const Graph& region) { return rewrite(region, rewriter); });
  });
}

Graph rewrite_outside_regions(const Graph& graph, const Rewriter& rewriter) {
  return rewrite_nodes(graph, rewriter, [](const Op& op) { return op; });
}

Graph transform_regions(const Graph& graph, const std::function<Graph(const Graph&)>& transform) {
  return rewrite_nodes(graph, {}, [&](const Op& op) { return with_regions(op, transform); });
}

Graph remove_dead_nodes(const Graph& graph) { return copy_live_nodes(graph, live_nodes(graph)); }

std::vector<Value> inline_region(Builder& b, const Graph& region, std::span<const Value> arguments) {
  invariant(arguments.size() == region.inputs().size(), "a region needs one argument for each input");
  auto argument = arguments.begin();
  return translate_nodes(b, region, [&](const Node& node, std::vector<Value> inputs) {
    return node.op.is<Input>() ? std::vector{*argument++} : b.add_node(node.op, std::move(inputs));
  });
}

Graph substitute_symbols(const Graph& graph, std::shared_ptr<SymbolTable> symbols,
                         const std::function<Dim(const Symbol&)>& replacement) {
  return pruned(Substitution(std::move(symbols), replacement).copy(graph));
}

Uses::Uses(const Graph& graph) : entries_(graph.nodes().size()) {
  for (const Node* node : graph.nodes()) {
    entries_[node->id].resize(node->results.size());
    for (const Value input : node->inputs) {
      auto& readers = entries_[input.node->id][input.index].readers;
      if (readers.empty() || readers.back() != node) readers.push_back(node);
    }
  }
  for (const Output& output : graph.outputs()) entries_[output.value.node->id][output.value.index].is_output = true;
}

}  // namespace ingot
