#include "network/lowering/control.h"

#include <algorithm>
#include <memory>

#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "support/error.h"

namespace ingot::lowering {
namespace {

/// Whether a region gets its own copy of a value instead of an input, so that it stays known there.
bool is_copied(Value value) { return value.producer<Constant>() || known_dims(value); }

/// `operands`, then the captured values that regions take as inputs.
std::vector<Value> with_captured(std::vector<Value> operands, std::span<const Value> captured) {
  std::ranges::remove_copy_if(captured, std::back_inserter(operands), is_copied);
  return operands;
}

Region make_region(Builder& outer, std::span<const Type> parameters, std::span<const Value> captured,
                   const RegionBody& body) {
  auto graph = std::make_shared<Graph>(outer.graph().symbols());
  Builder b(*graph);
  b.notes = outer.notes;
  std::vector<Value> arguments;
  const auto add_input = [&](const Type& type) { return b.input(fmt::format("argument{}", arguments.size()), type); };
  for (const Type& type : parameters) arguments.push_back(add_input(type));
  for (const Value value : captured) {
    if (value.producer<Constant>()) {
      arguments.push_back(b.add(value.node->op, {}));
    } else if (auto dims = known_dims(value)) {
      arguments.push_back(b.add(DimValues{value.type(), *std::move(dims)}, {}));
    } else {
      arguments.push_back(add_input(value.type()));
    }
  }
  for (const Value result : body(b, arguments)) b.output(fmt::format("result{}", graph->outputs().size()), result);
  return graph;
}

int symbol_count(Builder& b) { return static_cast<int>(b.graph().symbols()->all().size()); }

/// Whether `dim` has only symbols older than `first_inner`, and so means something outside a region.
bool is_outer(const Dim& dim, int first_inner) {
  bool outer = true;
  dim.for_each_symbol([&](const Symbol& symbol) { outer = outer && symbol.id < first_inner; });
  return outer;
}

/// A fresh extent in [0, most] that the node being built will bind.
Dim bound_extent(Builder& b, std::vector<Dim>& binds, int64_t most, int64_t typical) {
  return binds.emplace_back(b.fresh_symbol("extent", {0, most}, std::clamp<int64_t>(typical, 0, most)));
}

/// Gives a fresh symbol to each extent of `carried` that an iteration changes, and says whether there was one.
bool generalize(Builder& b, Type& carried, const Type& next, std::vector<Dim>& binds) {
  require(next.dtype == carried.dtype, "a loop carries {} into an iteration and {} out of it", carried, next);
  if (next.rank() != carried.rank()) unsupported("a loop changes a value's rank, from {} to {}", carried, next);
  bool changed = false;
  for (int axis = 0; axis < carried.rank(); ++axis) {
    Dim& extent = carried.shape[axis];
    if (extent == next.shape[axis] || std::ranges::contains(binds, extent)) continue;
    extent = bound_extent(b, binds, Range::kUnbounded, next.shape[axis].typical());
    changed = true;
  }
  return changed;
}

}  // namespace

std::optional<bool> known_truth(Expr condition) {
  const std::optional<Tensor> tensor = constant_value(as_scalar(condition));
  return tensor ? std::optional(tensor->to_integers()[0] != 0) : std::nullopt;
}

std::vector<Value> branch(Expr condition, std::span<const Value> arguments, const RegionBody& then_body,
                          const RegionBody& else_body) {
  Builder& b = *condition.builder;
  condition = as_scalar(condition);
  if (const auto known = known_truth(condition)) return *known ? then_body(b, arguments) : else_body(b, arguments);

  const int first_inner = symbol_count(b);
  If node{make_region(b, {}, arguments, then_body), make_region(b, {}, arguments, else_body)};
  const auto then_outputs = node.then_region->outputs();
  const auto else_outputs = node.else_region->outputs();
  require(then_outputs.size() == else_outputs.size(), "one branch has {} results and the other {}", then_outputs.size(),
          else_outputs.size());
  for (size_t i = 0; i < then_outputs.size(); ++i) {
    Type type = then_outputs[i].value.type();
    const Type& other = else_outputs[i].value.type();
    require(type.dtype == other.dtype, "one branch gives {} and the other {}", type, other);
    if (type.rank() != other.rank()) {
      unsupported("the branches give {} and {}, and the shapes of the profile do not decide between those ranks", type,
                  other);
    }
    for (int axis = 0; axis < type.rank(); ++axis) {
      Dim& extent = type.shape[axis];
      if (extent == other.shape[axis] && is_outer(extent, first_inner)) continue;
      const Dim larger = max(extent, other.shape[axis]);
      extent = bound_extent(b, node.binds, larger.range().max, larger.typical());
    }
    node.results.push_back(std::move(type));
  }
  return b.add_node(node, with_captured({condition}, arguments));
}

std::vector<Value> loop(Builder& b, Value limit, Value condition, std::span<const Value> carried,
                        std::span<const Value> captured, const RegionBody& body) {
  const Expr most = limit ? cast(as_scalar(b(limit)), DType::i64) : b.dim_value(Range::kUnbounded);
  const Expr first = condition ? as_scalar(b(condition)) : b.scalar(DType::boolean, 1);
  bool always_continues = false;
  const RegionBody checked_body = [&](Builder& inner, std::span<const Value> arguments) {
    std::vector<Value> results = body(inner, arguments);
    require(results.size() > carried.size(), "a loop's body gives {} results, too few for a condition and {} values",
            results.size(), carried.size());
    results[0] = as_scalar(inner(results[0]));
    always_continues = known_truth(inner(results[0])) == true;
    return results;
  };

  // Assumes that extents stay, and tries again with symbols for those that do not.
  const int first_inner = symbol_count(b);
  Loop node{.carried = std::ssize(carried)};
  std::vector<Type> parameters = {{DType::i64, {}}};
  for (const Value value : carried) parameters.push_back(value.type());
  for (bool changed = true; changed;) {
    node.body = make_region(b, parameters, captured, checked_body);
    changed = false;
    for (size_t i = 1; i < parameters.size(); ++i) {
      changed = generalize(b, parameters[i], node.body->outputs()[i].value.type(), node.binds) || changed;
    }
  }

  const auto outputs = node.body->outputs();
  const auto known_limit = known_dims(most);
  std::optional<Dim> trips;
  if (limit && known_limit && known_truth(first) == true && always_continues) {
    trips = max((*known_limit)[0], 0);
  }
  for (size_t i = 1; i < outputs.size(); ++i) {
    const bool is_carried = i < parameters.size();
    Type type = is_carried ? parameters[i] : outputs[i].value.type();
    for (Dim& extent : type.shape) {
      if (!is_outer(extent, first_inner)) extent = bound_extent(b, node.binds, extent.range().max, extent.typical());
    }
    // A limit is often a huge number that stands for none, so it is no bound to size memory by.
    if (!is_carried)
      type.shape.insert(type.shape.begin(), trips ? *trips : bound_extent(b, node.binds, Range::kUnbounded, 1));
    node.results.push_back(std::move(type));
  }
  std::vector<Value> operands = {most, first};
  operands.insert(operands.end(), carried.begin(), carried.end());
  return b.add_node(node, with_captured(std::move(operands), captured));
}

}  // namespace ingot::lowering
