#include <algorithm>
#include <unordered_set>

#include "ir/attributes.h"
#include "ir/infer.h"
#include "ir/text.h"
#include "support/error.h"

namespace ingot {
namespace {

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : symbols_(graph.symbols()->all()) { collect_bound(graph); }

  void verify(const Graph& graph) {
    for (const Node* node : graph.nodes()) {
      try {
        verify(graph, *node);
      } catch (const Error& error) {
        throw error.within(fmt::format("node {} ({})", node->id, node->op.name()));
      }
    }
    for (const auto& [name, value] : graph.outputs()) {
      require(is_defined(graph, value, std::ssize(graph.nodes())), "output '{}' is not a value of the graph", name);
    }
  }

 private:
  void collect_bound(const Graph& graph) {
    for (const Node* node : graph.nodes()) {
      for (const Dim& dim : bound_symbols(node->op)) unbound_.insert(dim.symbol()->id);
      for (const Region& region : node->op.regions()) collect_bound(*region);
    }
  }

  static bool is_defined(const Graph& graph, Value value, int64_t before) {
    return value && value.node->id < before && graph.nodes()[value.node->id] == value.node &&
           value.index < std::ssize(value.node->results);
  }

  void verify(const Graph& graph, const Node& node) {
    for (const Value input : node.inputs) require(is_defined(graph, input, node.id), "an operand is not defined yet");
    Requirements requirements;
    require(infer(node.op, node.inputs, requirements) == node.results, "its results have the wrong types");

    for (const Dim& dim : bound_symbols(node.op)) unbound_.erase(dim.symbol()->id);
    for_each_symbol(node, [&](const Symbol& symbol) {
      require(symbol.id < std::ssize(symbols_) && symbols_[symbol.id].symbol()->name == symbol.name,
              "the symbol {} is not of this graph", symbol.name);
      require(!unbound_.contains(symbol.id), "the symbol {} has no value yet", symbol.name);
    });
    for (const Region& region : node.op.regions()) verify(*region);
  }

  std::span<const Dim> symbols_;
  /// The symbols whose binding node is still to come.
  std::unordered_set<int> unbound_;
};

}  // namespace

void verify(const Graph& graph) { Verifier(graph).verify(graph); }

}  // namespace ingot
