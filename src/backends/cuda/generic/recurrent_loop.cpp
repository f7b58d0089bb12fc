#include "backends/cuda/generic/recurrent_loop.h"

#include <algorithm>
#include <ranges>

#include "ir/dispatch.h"
#include "ir/rewrite.h"
#include "plan/fusion.h"

namespace ingot::cuda {
namespace {

/// One cluster reads all of the weights in each step. Past this, a launch for each step that uses the whole GPU wins.
constexpr int64_t kMostWeightBytes = 12 << 20, kMostUnits = 2048;

bool is_multiplied(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32; }

bool cuts_whole_gates(const Node& node, int64_t units) {
  const auto* slice = node.op.as<Slice>();
  const auto is_whole = [&](const Dim& count) { return count.is_constant() && count.typical() % units == 0; };
  return slice && std::ranges::all_of(slice->step, [](const Dim& step) { return step == 1; }) &&
         std::equal(slice->size.begin(), slice->size.end() - 1, node.inputs[0].shape().begin()) &&
         is_whole(slice->start.back()) && is_whole(slice->size.back());
}

/// Whether whatever follows from the states keeps each unit to itself, but for the product.
bool keeps_units_apart(const RecurrentLoop& found) {
  const Graph& body = *found.loop->body;
  std::vector<bool> recurs(body.nodes().size());
  for (int i = 0; i < found.loop->carried; ++i) recurs[found.state(i).node->id] = true;
  for (const Node* node : body.nodes()) {
    if (std::ranges::none_of(node->inputs, [&](Value input) { return recurs[input.node->id]; })) continue;
    if (node != found.product && !node->op.is<Map, Cast>() && !cuts_whole_gates(*node, found.units())) return false;
    recurs[node->id] = true;
  }
  return true;
}

bool has_uniform_results(const RecurrentLoop& found) {
  const Shape& shape = found.shape();
  const auto is_uniform = [&](const Output& output) {
    return output.value.shape() == shape && is_multiplied(output.value.dtype());
  };
  return !shape.empty() && shape.back().is_constant() && found.units() > 0 && found.units() <= kMostUnits &&
         std::ranges::all_of(found.loop->body->outputs().subspan(1), is_uniform) &&
         std::max(product(shape).range().max, found.times().range().max) < INT32_MAX / 2;
}

bool find_product(RecurrentLoop& found) {
  auto cores = found.loop->body->nodes() | std::views::filter([](const Node* node) { return is_core(node->op); });
  if (std::ranges::distance(cores) != 1 || !cores.front()->op.is<MatMul>()) return false;
  found.product = cores.front();

  const Value left = found.product->inputs[0], weights = found.weights();
  const auto states = found.loop->body->inputs().subspan(1, found.loop->carried);
  const auto state = std::ranges::find(states, left.producer<Cast>() ? left.operand(0) : left);
  found.multiplied = static_cast<int>(state - states.begin());
  return state != states.end() && is_multiplied(weights.dtype()) && weights.rank() == 2 && constants(weights.shape()) &&
         found.gates() > 0 && weights.shape()[1] == found.gates() * found.units() &&
         weights.type().bytes().typical() <= kMostWeightBytes;
}

std::vector<Value> with_captured_constants(Builder& b, const Loop& loop, std::vector<Value> operands) {
  const auto body = std::make_shared<Graph>(loop.body->symbols());
  Builder inner(*body, Builder::Mode::verbatim);
  std::vector<Value> values(loop.body->nodes().size());
  for (const Value input : loop.body->inputs()) values[input.node->id] = inner.add(input.node->op, {});
  for (const Node* node : loop.body->nodes()) {
    const auto* constant = node->op.as<Constant>();
    if (!constant || constant->value.count() == 1) continue;
    operands.push_back(b.add(node->op, {}));
    values[node->id] = inner.input(fmt::format("constant{}", node->id), node->results[0]);
  }
  for (const Node* node : loop.body->nodes()) {
    if (values[node->id]) continue;
    std::vector<Value> inputs;
    for (const Value input : node->inputs) inputs.push_back(values[input.node->id]);
    inner.notes = node->notes;
    values[node->id] = inner.add(node->op, inputs);
  }
  for (const Output& output : loop.body->outputs()) inner.output(output.name, values[output.value.node->id]);
  return b.add_node(Loop{body, loop.carried, loop.results}, std::move(operands));
}

}  // namespace

std::optional<RecurrentLoop> RecurrentLoop::match(const Node& node) {
  RecurrentLoop found{&node, node.op.as<Loop>()};
  // A loop that stacks something and binds no symbol runs as many steps as that stack has items.
  const bool is_counted = found.loop && found.loop->binds.empty() && found.loop->carried > 0 &&
                          std::ssize(node.results) > found.loop->carried;
  const bool matches = is_counted && has_uniform_results(found) && find_product(found) && keeps_units_apart(found);
  return matches ? std::optional(found) : std::nullopt;
}

Value RecurrentLoop::captured(Value inner) const {
  const auto inputs = loop->body->inputs();
  const auto index = std::ranges::find(inputs, inner) - inputs.begin();
  return index > loop->carried && index < std::ssize(inputs) ? node->inputs[index + 1] : Value();
}

Graph capture_recurrent_weights(const Graph& graph, const Target& target) {
  return rewrite_outside_regions(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) {
    const auto found = target.has_dependent_launch() ? RecurrentLoop::match(node) : std::nullopt;
    return found ? with_captured_constants(b, *found->loop, {inputs.begin(), inputs.end()}) : std::vector<Value>();
  });
}

bool runs_as_recurrence(const Node& node, const Target& target) {
  const auto found = target.has_dependent_launch() ? RecurrentLoop::match(node) : std::nullopt;
  const Value weights = found ? found->captured(found->weights()) : Value();
  return weights && weights.producer<Constant>();
}

}  // namespace ingot::cuda
