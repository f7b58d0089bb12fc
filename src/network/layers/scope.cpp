#include "network/layers/scope.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "network/lowering/control.h"
#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "network/walk.h"
#include "support/error.h"

namespace ingot::layers {
namespace {

using namespace lowering;
using Role = BoundaryLayer::Role;
using Tensors = std::vector<const NetworkTensor*>;
using Values = std::vector<Value>;

std::vector<const BoundaryLayer*> with_role(const Scope& scope, Role role) {
  return scope.boundaries | std::views::filter([&](auto* layer) { return layer->role == role; }) |
         std::ranges::to<std::vector>();
}

/// Input `index` of each boundary in this role that has one.
Tensors inputs_of(const Scope& scope, Role role, size_t index) {
  Tensors tensors;
  for (const BoundaryLayer* layer : with_role(scope, role)) {
    if (index < layer->inputs.size() && layer->inputs[index]) tensors.push_back(layer->inputs[index]);
  }
  return tensors;
}

template <class T>
std::vector<T> chain(std::initializer_list<std::vector<T>> parts) {
  return parts | std::views::join | std::ranges::to<std::vector>();
}

/// What the regions of a scope compute.
Tensors results_of(const Scope& scope) {
  return chain({inputs_of(scope, Role::test, 0), inputs_of(scope, Role::recurrence, 1),
                inputs_of(scope, Role::stack, 0), inputs_of(scope, Role::choice, 0),
                inputs_of(scope, Role::choice, 1)});
}

/// The layers that the results need and that depend on the scope's entries, those included.
std::unordered_set<const Layer*> layers_inside(const Scope& scope) {
  std::unordered_map<const Layer*, std::vector<const Layer*>> readers;
  std::vector<const Layer*> pending, reached;
  const auto read = [&](const NetworkTensor* tensor, const Layer* reader) {
    if (!tensor || !tensor->producer) return;
    if (!readers.contains(tensor->producer)) pending.push_back(tensor->producer);
    readers[tensor->producer].push_back(reader);
  };
  for (const NetworkTensor* result : results_of(scope)) read(result, nullptr);
  while (!pending.empty()) {
    const Layer* layer = pending.back();
    pending.pop_back();
    const auto* boundary = dynamic_cast<const BoundaryLayer*>(layer);
    if (boundary && &boundary->scope == &scope) {
      if (boundary->is_entry()) reached.push_back(layer);
    } else if (boundary && boundary->is_exit()) {
      for (const BoundaryLayer* part : boundary->scope.boundaries) {
        for (const NetworkTensor* input : part->inputs) read(input, layer);
      }
    } else {
      for (const NetworkTensor* input : layer->inputs) read(input, layer);
    }
  }

  std::unordered_set<const Layer*> inside;
  while (!reached.empty()) {
    const Layer* layer = reached.back();
    reached.pop_back();
    if (layer && inside.insert(layer).second) std::ranges::copy(readers[layer], std::back_inserter(reached));
  }
  return inside;
}

/// What the regions take from outside, the sources of their entries included. Constants are lowered again inside.
Tensors captured_by(const Scope& scope) {
  const std::unordered_set<const Layer*> inside = layers_inside(scope);
  Tensors captured,
      pending = chain({results_of(scope), inputs_of(scope, Role::iterator, 0), inputs_of(scope, Role::input, 0)});
  std::unordered_set<const NetworkTensor*> seen;
  while (!pending.empty()) {
    const NetworkTensor* tensor = pending.back();
    pending.pop_back();
    if (!tensor || !seen.insert(tensor).second) continue;
    const Layer* layer = tensor->producer;
    if (!inside.contains(layer)) {
      if (!layer || !layer->inputs.empty()) captured.push_back(tensor);
    } else if (!std::ranges::contains(scope.boundaries, layer)) {
      std::ranges::copy(layer->needs(), std::back_inserter(pending));
    }
  }
  return captured;
}

Expr slice_for(const BoundaryLayer& iterator, Expr x, Expr iteration, Bounds bounds) {
  Builder& b = *x.builder;
  const int axis = resolve_axis(iterator.axis, x.rank());
  return b.add(Gather{.axis = axis, .bounds = bounds}, {iterator.reverse ? reverse(x, axis) : x, iteration});
}

/// A recurrence keeps its shape in TensorRT. Broadcasting against other dynamic extents hides that, and the loop's
/// outputs would then have no shape until it has run. So extents that agree at the usual shapes are held to agree.
Value with_shape_of(Builder& b, Value next, Value state) {
  if (next.shape() == state.shape() || typical(next.shape()) != typical(state.shape())) return next;
  for (const auto [now, before] : std::views::zip(next.shape(), state.shape())) {
    if (before.is_constant() && now != before) return next;
  }
  for (const auto [now, before] : std::views::zip(next.shape(), state.shape())) {
    b.require_equal(now, before, "a recurrence keeps its shape");
  }
  return b.reshape(next, state.shape());
}

/// Makes the If or Loop node of a scope.
class ScopeLowering {
 public:
  ScopeLowering(const Scope& scope, const LayerContext& context)
      : scope_(scope), context_(context), captured_(captured_by(scope)) {}

  Values conditional() const {
    const Values conditions = outer(inputs_of(scope_, Role::condition, 0));
    require(conditions.size() == 1, "conditional '{}' needs exactly one condition", scope_.name);
    const auto side = [&](int index) {
      return [this, index](Builder& b, std::span<const Value> arguments) {
        return enter(b, arguments).values_of(inputs_of(scope_, Role::choice, index));
      };
    };
    return branch(as_scalar(context_.b(conditions[0])), outer(captured_), side(0), side(1));
  }

  /// The recurrences' last values, then the stacks.
  Values repeat() const {
    Builder& b = context_.b;
    const Values counts = outer(inputs_of(scope_, Role::count, 0));
    const Tensors tests = inputs_of(scope_, Role::test, 0), updates = inputs_of(scope_, Role::recurrence, 1);
    require(counts.size() <= 1 && tests.size() <= 1 && counts.size() + tests.size() > 0,
            "loop '{}' needs a trip limit, and at most one of each kind", scope_.name);
    const Values initial = outer(inputs_of(scope_, Role::recurrence, 0));
    require(updates.size() == initial.size(), "each recurrence of loop '{}' needs setInput(1, next)", scope_.name);

    // The test is made ahead of each iteration, so it is lowered once before the loop and once at the body's end.
    const auto test = [&](Builder& at, std::span<const Value> captured, Expr iteration, std::span<const Value> state) {
      if (tests.empty()) return at.scalar(DType::boolean, 1);
      return as_scalar(at(enter_iteration(at, captured, iteration, state, Bounds::zero).values_of(tests)[0]));
    };
    const auto body = [&](Builder& inner, std::span<const Value> arguments) {
      const Expr iteration = inner(arguments[0]);
      const auto state = arguments.subspan(1, initial.size()), captured = arguments.last(captured_.size());
      Lowering walk = enter_iteration(inner, captured, iteration, state, Bounds::checked);
      Values next = walk.values_of(updates);
      for (const auto [value, before] : std::views::zip(next, state)) value = with_shape_of(inner, value, before);
      return chain<Value>(
          {{test(inner, captured, iteration + 1, next)}, next, walk.values_of(inputs_of(scope_, Role::stack, 0))});
    };

    const Notes notes = b.notes;
    const Values captured = outer(captured_);
    const Value first = tests.empty() ? Value{} : test(b, captured, b.dim_value(0), initial);
    b.notes = notes;
    return loop(b, counts.empty() ? Value{} : as_scalar(b(counts[0])), first, initial, captured, body);
  }

 private:
  /// These are among what the exit needs, so they have been lowered already.
  Values outer(const Tensors& tensors) const { return context_.lowering.values_of(tensors); }

  Lowering enter(Builder& b, std::span<const Value> captured) const {
    Lowering walk(b, context_.lowering);
    for (const auto [tensor, value] : std::views::zip(captured_, captured)) walk.bind(*tensor, value);
    return walk;
  }

  Lowering enter_iteration(Builder& b, std::span<const Value> captured, Expr iteration, std::span<const Value> state,
                           Bounds bounds) const {
    Lowering walk = enter(b, captured);
    for (const auto [layer, value] : std::views::zip(with_role(scope_, Role::recurrence), state)) {
      walk.bind(*layer->outputs[0], value);
    }
    for (const BoundaryLayer* iterator : with_role(scope_, Role::iterator)) {
      const Value source = walk.values_of(iterator->needs())[0];
      b.notes = {.sources = {iterator->name}};
      walk.bind(*iterator->outputs[0], slice_for(*iterator, b(source), iteration, bounds));
    }
    return walk;
  }

  const Scope& scope_;
  const LayerContext& context_;
  Tensors captured_;
};

int64_t place_among(const Scope& scope, Role role, const Layer* layer) {
  const auto peers = with_role(scope, role);
  const auto found = std::ranges::find(peers, layer);
  require(found != peers.end(), "a kLAST_VALUE output takes the output of one of its loop's recurrences");
  return found - peers.begin();
}

Value finish_stack(const BoundaryLayer& exit, Expr stacked, const LayerContext& context) {
  if (exit.reverse) stacked = reverse(stacked, 0);
  if (exit.inputs.size() > 1) {
    const Value wanted = context.lowering.values_of(Tensors{exit.inputs[1]})[0];
    const Dim length = read_extents(flatten(as_scalar(context.b(wanted)))).front();
    context.b.require_less_equal(stacked.shape()[0], length, "a loop output's length covers the iterations");
    stacked = slice_beyond(stacked, 0, 0, length, 1, Outside::fill, {});
  }
  return context.b.move_axis(stacked, 0, resolve_axis(exit.axis, stacked.rank()));
}

}  // namespace

std::string BoundaryLayer::kind() const {
  static constexpr std::array kKinds{"Condition", "TripLimit",         "TripLimit",  "ConditionalInput", "Recurrence",
                                     "Iterator",  "ConditionalOutput", "LoopOutput", "LoopOutput"};
  return kKinds.at(std::to_underlying(role));
}

std::vector<const NetworkTensor*> BoundaryLayer::needs() const {
  if (!is_exit()) return {inputs[0]};
  return chain({captured_by(scope), inputs_of(scope, Role::condition, 0), inputs_of(scope, Role::count, 0),
                inputs_of(scope, Role::recurrence, 0), inputs_of(scope, Role::stack, 1)});
}

std::vector<Lowered> BoundaryLayer::lower(const LayerContext& context) const {
  if (context.implicit_batch) unsupported("loops and conditionals need a network with an explicit batch");
  Builder& b = context.b;
  if (!is_exit()) {
    if (!is_entry()) return {};
    // Inside its loop an entry is bound. Outside, the first iteration serves to answer questions about shapes.
    require(role == Role::input || !context.build, "it is used outside loop '{}': add a loop output", scope.name);
    const Expr source = b(context.inputs[0].value);
    return {role == Role::iterator ? slice_for(*this, source, b.dim_value(0), Bounds::zero) : source};
  }

  const Values& results = context.lowering.once(&scope, [&] {
    const ScopeLowering whole(scope, context);
    return role == Role::choice ? whole.conditional() : whole.repeat();
  });
  if (role == Role::choice) return {results[place_among(scope, role, this)]};
  if (role == Role::last_value) return {results[place_among(scope, Role::recurrence, inputs[0]->producer)]};
  const int64_t place = std::ssize(with_role(scope, Role::recurrence)) + place_among(scope, role, this);
  return {finish_stack(*this, b(results[place]), context)};
}

}  // namespace ingot::layers
