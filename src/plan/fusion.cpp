#include "plan/fusion.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "ir/dispatch.h"
#include "ir/strides.h"

namespace ingot {
namespace {

/// Bounds the source of one kernel, and the recursion that builds its group.
constexpr int kMaxGroupNodes = 128;
constexpr size_t kMaxEpilogueNodes = 32;

/// Below this many elements, computing a value again for each of its uses is cheaper than one more launch.
constexpr int64_t kCheapEvaluations = 1 << 20;

bool is_indexing(const Op& op) { return op.is<Concat, Pad, Gather>(); }
bool is_source(const Op& op) { return op.is<Input, Constant, DimValues, Iota>(); }

int64_t typical_count(const Node& node) { return node.results.empty() ? 0 : node.results[0].count().typical(); }

Value under_views(Value value) {
  while (is_view(value.node->op)) value = value.operand(0);
  return value;
}

bool widens_bytes(const Node& node) { return node.op == Cast{DType::f32} && size_of(node.inputs[0].dtype()) == 1; }

bool applies_constant(const Node& node) {
  return (node.op == Map{Fn::mul} || node.op == Map{Fn::add}) && under_views(node.inputs[1]).producer<Constant>();
}

/// How many of the last members only turn an earlier one's bytes into floats. Storing the bytes costs less.
size_t decoding_at_end(std::span<const Node* const> members) {
  for (size_t i = members.size() - 1; i > 0 && members[i]->inputs[0].node == members[i - 1]; --i) {
    if (widens_bytes(*members[i])) return members.size() - i;
    if (!applies_constant(*members[i])) break;
  }
  return 0;
}

/// The cores, deepest first. Where two could take the same sum as their epilogue, the one that finishes last does,
/// and the other is free to run early.
std::vector<const Node*> cores_by_depth(const Graph& graph) {
  std::vector<int> depth(graph.nodes().size());
  std::vector<const Node*> cores;
  for (const Node* node : graph.nodes()) {
    for (const Value input : node->inputs) depth[node->id] = std::max(depth[node->id], depth[input.node->id]);
    if (!is_core(node->op)) continue;
    ++depth[node->id];
    cores.push_back(node);
  }
  std::ranges::stable_sort(cores, std::greater{}, [&](const Node* node) { return depth[node->id]; });
  return cores;
}

}  // namespace

bool is_core(const Op& op) {
  return !is_source(op) && !is_view(op) && !is_indexing(op) && !op.is<Map, Cast, Bitcast>();
}

void Fusion::Demand::merge(const Demand& other) {
  in_memory |= other.in_memory;
  evaluations = std::max(evaluations, other.evaluations);
  if (other.step != kNobody) step = step == kNobody || step == other.step ? other.step : kSeveral;
}

Fusion::Fusion(const Graph& graph, const Uses& uses, const FusionRules& rules)
    : uses_(uses), rules_(rules), nodes_(graph.nodes().size()) {
  for (const Node* node : graph.nodes()) {
    find_storage(*node);
    if (heads_kernel(*node)) nodes_[node->id].core = node;
    nodes_[node->id].stored = heads_kernel(*node);
  }
  const std::vector<const Node*> cores = cores_by_depth(graph);
  const auto is_taken = [&](const Node* node) {
    return core_of(*node) && !(core_of(*node) == node && is_stored(*node));
  };
  for (const Node* core : cores) {
    const std::vector<const Node*> block = rules.fused_block(*core, uses);
    nodes_[core->id].is_one_kernel = core->op.is<Loop>() && !block.empty();
    if (!block.empty() && std::ranges::none_of(block, is_taken)) grow_epilogue(block);
  }
  for (const Node* core : cores) {
    if (!is_taken(core)) grow_epilogue({core});
  }
  for (const Node* core : cores) append_sequel(*core);

  for (const Output& output : graph.outputs()) nodes_[output.value.node->id].demand.in_memory = true;
  for (const Node* node : graph.nodes() | std::views::reverse) {
    if (!core_of(*node)) nodes_[node->id].stored = should_store(*node);
    for (int i = 0; i < std::ssize(node->inputs); ++i) {
      nodes_[node->inputs[i].node->id].demand.merge(demand_on_input(*node, i));
    }
  }
}

bool Fusion::heads_kernel(const Node& node) const {
  return is_core(node.op) || (is_indexing(node.op) && !rules_.inlines_indexing());
}

void Fusion::find_storage(const Node& node) {
  if (node.results.size() != 1 || is_run_by_runtime(node) || node.op.is<Input, Constant>()) return;
  Decision& decision = nodes_[node.id];
  const DType dtype = node.results[0].dtype;
  if (node.op.is<Cast>()) {
    const Value x = node.inputs[0];
    const bool widens = is_narrow_float(x.dtype()) && dtype == DType::f32;
    decision.passes_through = widens || (x.dtype() == DType::f32 && storage_of(x) == dtype);
  } else {
    decision.passes_through = is_view(node.op);
  }
  if (decision.passes_through) {
    decision.storage = storage_of(node.inputs[0]);
  } else if (dtype == DType::f32) {
    decision.storage = node.notes.storage;
  }
}

/// Whether all that reads the node is already in other kernels' epilogues.
bool Fusion::is_added_elsewhere(const Node& node) const {
  const auto is_in_epilogue = [&](const Node* reader) { return reader->op.is<Map>() && core_of(*reader); };
  return !uses_.is_output(node.result()) && std::ranges::all_of(uses_.readers(node.result()), is_in_epilogue);
}

/// Follows elementwise readers in the graph's order, and keeps the longest run that only its last node leaves.
void Fusion::grow_epilogue(std::vector<const Node*> members) {
  const Node& core = *members.front();
  if (core.results.size() != 1 || is_run_by_runtime(core)) return;
  std::map<int, const Node*> waiting;
  size_t length = members.size();
  while (members.size() <= kMaxEpilogueNodes && !uses_.is_output(members.back()->result())) {
    for (const Node* reader : uses_.readers(members.back()->result())) waiting[reader->id] = reader;
    if (waiting.empty()) break;
    const Node* next = waiting.extract(waiting.begin()).mapped();
    if (!next->op.is<Map, Cast>() || core_of(*next)) break;
    members.push_back(next);
    if (waiting.empty() && rules_.takes_epilogue(core, std::span(members).subspan(1))) length = members.size();
  }
  if (is_added_elsewhere(*members[length - 1])) length -= decoding_at_end(std::span(members).first(length));
  for (size_t i = 0; i < length; ++i) {
    Decision& decision = nodes_[members[i]->id];
    decision.core = &core;
    decision.stored = i + 1 == length;
    decision.passes_through = false;
  }
  members.resize(length);
  nodes_[core.id].group = std::move(members);
}

/// Whether all else that `sequel` reads is there before the step that computes `result`.
bool Fusion::can_run_with(std::span<const Node* const> sequel, const Node& result) const {
  const auto is_ready = [&](Value value) {
    while (passes_through(*value.node)) value = value.operand(0);
    return value.node->id < result.id || value.producer<Constant>() || std::ranges::contains(sequel, value.node);
  };
  return std::ranges::all_of(sequel, [&](const Node* node) {
    return std::ranges::all_of(node->inputs | std::views::drop(node == sequel.front()), is_ready);
  });
}

void Fusion::append_sequel(const Node& core) {
  std::vector<const Node*>& group = nodes_[core.id].group;
  const Node* next = group.empty() ? nullptr : rules_.sequel(group, uses_);
  if (!next || std::ranges::count_if(nodes_[next->id].group, is_core, &Node::op) != 1) return;
  const Node& result = *group.back();
  const bool is_private = uses_.only_reader(result.result()) == next;
  if (!is_private && !can_run_with(nodes_[next->id].group, result)) return;
  for (const Node* member : std::exchange(nodes_[next->id].group, {})) {
    nodes_[member->id].core = &core;
    group.push_back(member);
  }
  nodes_[result.id].stored = !is_private;
  if (!is_private) nodes_[result.id].written_with = group.back();
}

/// Whether `view` rearranges pointwise work that nothing else reads. It is then better stored in the view's order.
bool Fusion::hides_pointwise_work(const Node& view) const {
  bool transposes = false;
  const Node* node = &view;
  for (; passes_through(*node); node = node->inputs[0].node) {
    if (node->op.is<Broadcast>() || !uses_.only_reader(node->inputs[0])) return false;
    transposes |= node->op.is<Transpose>();
  }
  return transposes && !core_of(*node) && !node->op.is<Input, Constant, Concat>();
}

/// Whether kernels write all the parts in any case, so that having the whole in memory is free.
bool Fusion::assembles_itself(const Node& concat) const {
  return std::ranges::all_of(concat.inputs, [&](Value part) {
    while (passes_through(*part.node) && !part.node->op.is<Slice, Broadcast>()) part = part.operand(0);
    return core_of(*part.node) && uses_.only_reader(part);
  });
}

bool Fusion::decodes_bytes(const Node& node) const {
  if (core_of(node)) return false;
  if (widens_bytes(node)) return core_of(*under_views(node.inputs[0]).node) != nullptr;
  return applies_constant(node) && decodes_bytes(*node.inputs[0].node);
}

bool Fusion::should_store(const Node& node) {
  const Demand& demand = nodes_[node.id].demand;
  if (node.op.is<Input, Constant>()) return false;
  if (passes_through(node)) return demand.in_memory && rules_.inlines_indexing() && hides_pointwise_work(node);
  if (demand.in_memory) return true;
  if (decodes_bytes(node)) return false;
  if (node.op.is<Concat>() && assembles_itself(node)) return true;
  if (is_source(node.op) || demand.step == Demand::kNobody) return false;
  if (demand.step == Demand::kSeveral) return true;
  if (demand.evaluations > std::max(kCheapEvaluations, 4 * typical_count(node))) return true;
  return (nodes_[demand.step].inlined_nodes += std::ssize(node.inputs)) > kMaxGroupNodes;
}

Fusion::Demand Fusion::demand_on_input(const Node& node, int input) const {
  const Decision& decision = nodes_[node.id];
  const int64_t elements = typical_count(*node.inputs[input].node);
  if (decodes_bytes(node) && !decodes_bytes(*node.inputs[input].node)) return {.in_memory = true};
  if (decision.core) {
    if (node.op.is<Map>() && decodes_bytes(*node.inputs[input].node)) return {false, decision.core->id, elements};
    const bool inlines =
        decision.core == &node && is_core(node.op) && !is_run_by_runtime(node) && rules_.takes_prologue(node, input);
    return inlines ? Demand{false, node.id, elements} : Demand{.in_memory = true};
  }
  Demand demand = decision.stored ? Demand{false, node.id, typical_count(node)} : decision.demand;
  if (is_view(node.op) && !rules_.inlines_indexing()) demand.in_memory = true;
  if (node.op.is<Concat>())
    demand.evaluations = demand.evaluations / std::max<int64_t>(typical_count(node), 1) * elements;
  return demand;
}

}  // namespace ingot
