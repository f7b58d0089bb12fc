#include <algorithm>
#include <map>
#include <ranges>

#include "backends/reference/evaluate.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "support/error.h"
#include "support/system.h"

namespace ingot::passes {
namespace {

constexpr int64_t kMaxGrownElements = int64_t{1} << 24;
/// All that is folded may be this many times the graph's constants, and this many elements more.
constexpr int64_t kMaxGrowthFactor = 4, kMaxGrownInAll = int64_t{1} << 29;

/// These cost nothing as they are, and are computed only for a reader that is folded.
bool is_lazy(const Node& node) { return node.op.is<Constant, Broadcast, Iota>(); }

/// Splits the constant nodes into trees, each of which leads to one value that is kept. Trees that do not depend on
/// each other run side by side, and the values inside a tree are freed as soon as they are read.
class Folder {
 public:
  explicit Folder(const Graph& graph) : uses_(graph), entries_(graph.nodes().size()) {
    for (const Node* node : graph.nodes()) classify(*node);
    for (const Node* node : graph.nodes() | std::views::reverse) find_root(*node);
    require_modest_growth(graph);

    std::map<int, std::vector<const Node*>> waves;
    for (const Node* node : graph.nodes()) {
      Entry& entry = entries_[node->id];
      if (!entry.elements) continue;
      for (const Value input : node->inputs) {
        const Entry& source = entries_[input.node->id];
        entry.wave = std::max(entry.wave, source.wave + (source.root == input.node ? 1 : 0));
      }
      if (entry.root) entries_[entry.root->id].tree.push_back(node);
      if (entry.root == node) waves[entry.wave].push_back(node);
    }
    for (const auto& roots : waves | std::views::values) {
      parallel_for(std::ssize(roots), [&](int64_t i) { evaluate_tree(*roots[i]); });
    }
  }

  /// Empty unless the node is folded.
  const std::vector<Tensor>& results_of(const Node& node) const { return entries_[node.id].results; }

 private:
  struct Entry {
    std::optional<int64_t> elements;  ///< For a constant node: how many it keeps in memory.
    const Node* root = nullptr;
    int wave = 0;
    std::vector<const Node*> tree;
    std::vector<Tensor> results;
  };

  void classify(const Node& node) {
    int64_t read = 0;
    for (const Value input : node.inputs) {
      const auto elements = entries_[input.node->id].elements;
      if (!elements) return;
      read += *elements;
    }
    if (!is_static(node)) return;
    const int64_t count = node.results[0].count().typical();
    if (is_lazy(node)) {
      entries_[node.id].elements = node.op.is<Constant>() ? count : read;
      return;
    }
    const auto grows = [&](Value input) { return input.type().count().typical() > std::max(read, kMaxGrownElements); };
    if (count > std::max(read, kMaxGrownElements) || std::ranges::any_of(node.inputs, grows)) return;
    entries_[node.id].elements = count;
  }

  void find_root(const Node& node) {
    if (!entries_[node.id].elements || is_lazy(node)) return;
    const Node* reader = node.results.size() == 1 ? uses_.only_reader(node.result()) : nullptr;
    entries_[node.id].root = reader && entries_[reader->id].root ? entries_[reader->id].root : &node;
  }

  void require_modest_growth(const Graph& graph) const {
    int64_t folded = 0, limit = kMaxGrownInAll;
    for (const Node* node : graph.nodes()) {
      const Entry& entry = entries_[node->id];
      if (entry.root == node) folded += *entry.elements;
      if (node->op.is<Constant>()) limit += kMaxGrowthFactor * entry.elements.value_or(0);
    }
    if (folded > limit) unsupported("the model computes constants of {} elements; the limit is {}", folded, limit);
  }

  /// Empty if an operand is missing.
  std::vector<Tensor> run(const Node& node) const {
    std::vector<Tensor> operands;
    for (const Value input : node.inputs) {
      const std::vector<Tensor> results = is_lazy(*input.node) ? run(*input.node) : results_of(*input.node);
      if (results.empty()) return {};
      operands.push_back(results[input.index]);
    }
    return evaluate(node, operands);
  }

  void evaluate_tree(const Node& root) {
    for (const Node* node : entries_[root.id].tree) {
      try {
        entries_[node->id].results = run(*node);
      } catch (const Error& error) {
        // A fault is left for the inference that reaches it: the node may be in a branch that none takes.
        if (error.code() != ErrorCode::kExecution) throw;
        return;
      }
      for (const Value input : node->inputs) {
        if (entries_[input.node->id].root == &root) entries_[input.node->id].results.clear();
      }
    }
  }

  Uses uses_;
  std::vector<Entry> entries_;
};

}  // namespace

Graph fold_constants(const Graph& graph) {
  const Folder folder(graph);
  return rewrite_outside_regions(graph, [&](Builder& b, const Node& node, std::span<const Value> /*inputs*/) {
    std::vector<Value> constants;
    for (const Tensor& tensor : folder.results_of(node)) constants.push_back(b.constant(tensor));
    return constants;
  });
}

}  // namespace ingot::passes
