#pragma once

#include <vector>

#include "ir/graph.h"
#include "ir/rewrite.h"
#include "plan/backend.h"

namespace ingot {

/// Not a source, a view, elementwise or indexing: see Problem.
bool is_core(const Op& op);
inline bool is_run_by_runtime(const Op& op) { return op.is<ReadDims, Check, If, Loop, Plugin, RandomKey>(); }

/// Decides which nodes share a kernel, by deciding which results are written to memory. A step is then a stored node
/// and everything behind it, back to other stored nodes.
class Fusion {
 public:
  Fusion(const Graph& graph, const Uses& uses, const FusionRules& rules);

  /// Whether a step writes the node's results.
  bool is_stored(const Node& node) const { return nodes_[node.id].stored; }
  /// The node itself if it heads a kernel, or the core in whose epilogue it is. Null for other nodes.
  const Node* core_of(const Node& node) const { return nodes_[node.id].core; }
  /// As for its operator, but for a Loop that the back end claims as a fused block, to run it as one kernel.
  bool is_run_by_runtime(const Node& node) const {
    return ingot::is_run_by_runtime(node.op) && !nodes_[node.id].is_one_kernel;
  }
  /// A later stored node that the same step writes, or null.
  const Node* written_with(const Node& node) const { return nodes_[node.id].written_with; }
  /// Whether the node only re-reads its operand's memory, if that is in memory: a view, or a cast to or from storage.
  bool passes_through(const Node& node) const { return nodes_[node.id].passes_through; }
  /// Whether the node is bytes in memory, times or plus constants. Each step that reads it computes it, even in an
  /// epilogue: that is how a residual stays in 8 bits.
  bool decodes_bytes(const Node& node) const;
  /// What `value` is kept in when it is in memory.
  DType storage_of(Value value) const { return nodes_[value.node->id].storage.value_or(value.dtype()); }

 private:
  /// What a node's readers ask of it.
  struct Demand {
    static constexpr int kNobody = -1, kSeveral = -2;
    bool in_memory = false;
    int step = kNobody;       ///< The stored node of the step that would compute it.
    int64_t evaluations = 0;  ///< How many elements that step would compute, which a broadcast multiplies.
    void merge(const Demand& other);
  };

  struct Decision {
    bool stored = false;
    bool passes_through = false;
    bool is_one_kernel = false;
    const Node* core = nullptr;
    std::vector<const Node*> group;  ///< Of a core: the nodes that its kernel computes, the result last.
    const Node* written_with = nullptr;
    std::optional<DType> storage;
    Demand demand;
    int inlined_nodes = 0;
  };

  bool heads_kernel(const Node& node) const;
  void find_storage(const Node& node);
  void grow_epilogue(std::vector<const Node*> members);
  bool can_run_with(std::span<const Node* const> sequel, const Node& result) const;
  void append_sequel(const Node& core);
  bool is_added_elsewhere(const Node& node) const;
  bool assembles_itself(const Node& concat) const;
  bool should_store(const Node& node);
  bool hides_pointwise_work(const Node& view) const;
  Demand demand_on_input(const Node& node, int input) const;

  const Uses& uses_;
  const FusionRules& rules_;
  std::vector<Decision> nodes_;
};

}  // namespace ingot
