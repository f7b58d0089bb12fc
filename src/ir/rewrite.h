#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/builder.h"

namespace ingot {

/// Gives the new graph's values for the results of `node`, a node of the old graph whose inputs are `inputs` in the new
/// one. An empty answer means "copy it". The builder's notes are the node's.
using Rewriter = std::function<std::vector<Value>(Builder& b, const Node& node, std::span<const Value> inputs)>;

/// Copies `graph` node by node, regions included, and drops what the outputs do not need.
Graph rewrite(const Graph& graph, const Rewriter& rewriter);

/// As `rewrite`, but regions stay as they are: for rewriters that know facts about this one graph, such as its Uses.
Graph rewrite_outside_regions(const Graph& graph, const Rewriter& rewriter);

/// Copies `graph`, with each region of its own nodes replaced by what `transform` makes of it.
Graph transform_regions(const Graph& graph, const std::function<Graph(const Graph&)>& transform);

/// Keeps inputs, whatever the outputs need, checks, and the nodes that bind the symbols that those use.
Graph remove_dead_nodes(const Graph& graph);

/// Copies the nodes of `region` into b's graph, with `arguments` for its inputs, and returns its outputs.
std::vector<Value> inline_region(Builder& b, const Graph& region, std::span<const Value> arguments);

/// Copies `graph` over another symbol table, as when a profile narrows ranges or fixes extents.
/// An If whose condition is then known gives way to its branch, and a ReadDims of known values to those values.
Graph substitute_symbols(const Graph& graph, std::shared_ptr<SymbolTable> symbols,
                         const std::function<Dim(const Symbol&)>& replacement);

/// Who reads each value of a graph.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  /// The nodes that read `value`, each once, in the graph's order.
  std::span<const Node* const> readers(Value value) const { return of(value).readers; }
  bool is_output(Value value) const { return of(value).is_output; }
  /// The one node that reads `value`, or null if there are more or it is an output.
  const Node* only_reader(Value value) const {
    return readers(value).size() == 1 && !is_output(value) ? readers(value).front() : nullptr;
  }

 private:
  struct Entry {
    std::vector<const Node*> readers;
    bool is_output = false;
  };
  const Entry& of(Value value) const { return entries_[value.node->id][value.index]; }

  std::vector<std::vector<Entry>> entries_;
};

}  // namespace ingot
