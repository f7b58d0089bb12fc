#include "passes/byte_layout.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "passes/byte_products.h"
#include "passes/match.h"
#include "support/system.h"

namespace ingot::passes {
namespace {

/// The first channel, in the operand, of a node that only moves or chooses elements and keeps the channels in order.
std::optional<int64_t> first_moved_channel(const Node& node) {
  if (node.inputs.empty() || node.results.size() != 1 || node.inputs[0].rank() == 0) return std::nullopt;
  const Value x = node.inputs[0];
  const int last = x.rank() - 1;
  if (!x.shape().back().is_constant()) return std::nullopt;
  if (const auto* slice = node.op.as<Slice>())
    return slice->step[last] == 1 ? slice->start[last].constant() : std::nullopt;

  bool moves = node.op.is<Reshape, Broadcast>();
  if (const auto* transpose = node.op.as<Transpose>()) moves = transpose->perm.back() == last;
  if (const auto* pool = node.op.as<Pool>()) moves = pool->pooling == Pooling::max;
  if (const auto* gather = node.op.as<Gather>()) {
    moves = gather->bounds == Bounds::checked && gather->axis + std::ssize(node.inputs) - 1 <= last && !is_constant(x);
  }
  const Shape& result = node.results[0].shape;
  return moves && !result.empty() && result.back() == x.shape().back() ? std::optional(0) : std::nullopt;
}

bool joins_channels(const Node& node) {
  const auto* concat = node.op.as<Concat>();
  const auto is_fixed = [](Value part) { return part.index == 0 && part.shape().back().is_constant(); };
  return concat && concat->axis == node.results[0].rank() - 1 && std::ranges::all_of(node.inputs, is_fixed);
}

int64_t channels_of(Value value) { return value.shape().back().typical(); }

bool pads(const Node& product) {
  const Conv* conv = product.op.as<Conv>();
  return conv && !(all_are(conv->window.pad_before, 0) && all_are(conv->window.pad_after, 0) &&
                   all_are(conv->input_dilations, 1));
}

/// A range that the user gave is symmetric about zero, as its levels are in TensorRT.
bool is_measured(std::span<const ChannelRange> ranges) {
  return std::ranges::any_of(ranges, [](const ChannelRange& range) { return range.deviation > 0; });
}

void add_demand(std::optional<ChannelDemand>& total, const std::optional<ChannelDemand>& more) {
  if (total && more) return total->merge(*more);
  if (more) total = more;
}

}  // namespace

ByteLayout::ByteLayout(const Graph& graph, const PassOptions& options)
    : graph_(graph), options_(options), uses_(graph), entries_(graph.nodes().size()) {
  std::vector<ByteProduct> products = find_byte_products(graph, uses_, options);
  parallel_for(std::ssize(products), [&](int64_t i) {
    Entry& entry = entries_[products[i].node->id];
    entry.ranges = std::move(products[i].ranges);
    entry.demands = demands_of(*products[i].node, entry.ranges);
  });
  trace_flows();
  while (drop_slower_products()) trace_flows();

  const std::vector<DType> dtypes = choose_dtypes();
  for (const Node* node : graph.nodes()) {
    Entry& entry = entries_[node->id];
    if (carries_bytes(*node)) {
      entry.coding = carried_coding(*node);
    } else if (!entry.flow.channels.empty()) {
      std::vector<ChannelDemand> demands;
      for (const auto& demand : entry.flow.channels) demands.push_back(demand.value());
      entry.coding = choose_coding(demands, dtypes[node->id]);
    }
  }
}

const Coding* ByteLayout::coding_of(const Node& node) const {
  const Entry& entry = entries_[node.id];
  return entry.flow.channels.empty() ? nullptr : &entry.coding;
}

bool ByteLayout::carries_bytes(const Node& node) const {
  if (!is_only_bytes(node)) return false;
  return joins_channels(node) || (first_moved_channel(node) && is_only_bytes(*node.inputs[0].node));
}

void ByteLayout::trace_flows() {
  for (const Node* node : graph_.nodes() | std::views::reverse) {
    Flow& flow = entries_[node->id].flow = {};
    if (node->results.size() != 1 || node->results[0].dtype != DType::f32 || node->results[0].rank() == 0) continue;
    flow = flow_to_readers(node->result(), true);
    if (!flow.is_only_bytes) flow = flow_to_readers(node->result(), false);
  }
}

/// Unless `through_all`, a view or pool is taken to round its own result: the floats exist anyway, and it may need few.
ByteLayout::Flow ByteLayout::flow_to_readers(Value value, bool through_all) const {
  Flow flow{.is_only_bytes = through_all && !uses_.is_output(value)};
  const auto take = [&](const auto& demands, int64_t from, int64_t to, int64_t count) {
    flow.channels.resize(channels_of(value));
    for (int64_t c = 0; c < count; ++c) add_demand(flow.channels[to + c], demands[from + c]);
  };
  bool is_summed = false;
  for (const Node* reader : uses_.readers(value)) {
    const Entry& entry = entries_[reader->id];
    if (multiplies_bytes(*reader) && reader->inputs[0] == value) {
      take(entry.demands, 0, 0, channels_of(value));
      flow.is_convolved |= reader->op.is<Conv>();
      flow.needs_zero |= pads(*reader) || !is_measured(entry.ranges);
    } else if (entry.flow.is_only_bytes && joins_channels(*reader)) {
      for (int64_t first = 0; const Value part : reader->inputs) {
        if (part == value) take(entry.flow.channels, first, 0, channels_of(value));
        first += channels_of(part);
      }
      flow.is_convolved |= entry.flow.is_convolved;
    } else if (const auto first = first_moved_channel(*reader); first && through_all && entry.flow.is_only_bytes) {
      take(entry.flow.channels, 0, *first, channels_of(reader->result()));
      flow.is_convolved |= entry.flow.is_convolved;
    } else if (reader->op == Map{Fn::add} && !reader->notes.storage) {
      is_summed = true;
    } else {
      flow.is_only_bytes = false;
    }
  }
  // A convolutional network's residual sums bear the rounding. A transformer's stream would not.
  const bool is_covered = !flow.channels.empty() && std::ranges::all_of(flow.channels, std::identity(),
                                                                        [](auto& each) { return each.has_value(); });
  flow.is_only_bytes &= is_covered && (flow.is_convolved || !is_summed);
  return flow;
}

bool ByteLayout::drop_slower_products() {
  bool drops = false;
  for (const Node* node : graph_.nodes()) {
    if (!multiplies_bytes(*node) || is_only_bytes(*node->inputs[0].node)) continue;
    if (pays_for_rounding_pass(*node, options_)) continue;
    entries_[node->id].demands.clear();
    drops = true;
  }
  return drops;
}

/// Tensors that are carried into each other share a dtype. It is u8 wherever that can hold them.
std::vector<DType> ByteLayout::choose_dtypes() const {
  const size_t count = entries_.size();
  if (options_.quantized != DType::i8) return std::vector(count, options_.quantized.value());
  std::vector<int> leaders(count);
  std::ranges::iota(leaders, 0);
  const auto leader_of = [&](int id) {
    while (leaders[id] != id) id = leaders[id] = leaders[leaders[id]];
    return id;
  };
  for (const Node* node : graph_.nodes()) {
    if (!carries_bytes(*node)) continue;
    for (const Value input : node->inputs) {
      if (input.dtype() == DType::f32) leaders[leader_of(input.node->id)] = leader_of(node->id);
    }
  }

  std::vector<bool> needs_zero(count), is_signed(count);
  for (int id = 0; id < count; ++id) {
    const Flow& flow = entries_[id].flow;
    if (flow.needs_zero) needs_zero[leader_of(id)] = true;
    const auto is_negative = [](const auto& demand) { return demand.value().range.low < 0; };
    if (std::ranges::any_of(flow.channels, is_negative)) is_signed[leader_of(id)] = true;
  }
  std::vector<DType> dtypes(count);
  for (int id = 0; id < count; ++id) {
    dtypes[id] = needs_zero[leader_of(id)] && is_signed[leader_of(id)] ? DType::i8 : DType::u8;
  }
  return dtypes;
}

Coding ByteLayout::carried_coding(const Node& node) const {
  Coding coding;
  const auto append = [&](Value source, int64_t first, int64_t count) {
    const Coding& from = entries_[source.node->id].coding;
    coding.dtype = from.dtype;
    coding.steps.insert(coding.steps.end(), from.steps.begin() + first, from.steps.begin() + first + count);
    coding.origins.insert(coding.origins.end(), from.origins.begin() + first, from.origins.begin() + first + count);
  };
  if (const auto first = first_moved_channel(node)) {
    append(node.inputs[0], *first, channels_of(node.result()));
  } else {
    for (const Value part : node.inputs) append(part, 0, channels_of(part));
  }
  return coding;
}

}  // namespace ingot::passes
