#include "passes/simplify.h"

#include <algorithm>

#include "passes/gathers.h"
#include "passes/match.h"
#include "support/error.h"

namespace ingot::passes {
namespace {

/// Constants up to this size are folded on the spot. Larger ones wait for fold_constants, which works on all cores.
constexpr int64_t kSmallElements = 1 << 14;

/// No value unless `value` is a small constant. A fault is left for the inference that reaches it.
Value spell_out(Builder& b, Value value) {
  auto is_small = [](Value each) { return each.type().count().range().max <= kSmallElements; };
  if (!is_small(value) || !std::ranges::all_of(value.node->inputs, is_small) || !is_constant(value)) return {};
  try {
    return b.constant(constant_tensor(value));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kExecution) throw;
    return {};
  }
}

/// reshape(broadcast(x)) as broadcast(reshape(x)), if each group of axes that the reshape regroups is all broadcast or
/// not at all. A small constant is first spelled out along the groups that are mixed.
Value reshape_under_broadcast(Builder& b, Value input, const Shape& to) {
  const Shape& from = input.shape();
  Value x = input.operand(0);
  Shape expanded = x.shape(), small;
  size_t next_from = 0;
  while (small.size() < to.size()) {
    const size_t first_from = next_from, first_to = small.size();
    Dim from_count = 1, to_count = to[first_to];
    small.push_back(to[first_to]);
    while (from_count != to_count) {
      const bool short_of_target =
          from_count == 1 || exact_div(to_count, from_count) || !exact_div(from_count, to_count);
      if (short_of_target && next_from < from.size()) {
        from_count = from_count * from[next_from++];
      } else if (small.size() < to.size()) {
        small.push_back(to[small.size()]);
        to_count = to_count * small.back();
      } else {
        return {};
      }
    }
    if (product(std::span(expanded).subspan(first_from, next_from - first_from)) == 1) {
      std::fill(small.begin() + static_cast<int>(first_to), small.end(), 1);
    } else {
      for (size_t axis = first_from; axis < next_from; ++axis) expanded[axis] = from[axis];
    }
  }
  if (product(expanded) != product(small)) return {};
  if (expanded != x.shape()) x = spell_out(b, b.broadcast(x, expanded));
  return x ? b.broadcast(add_simplified(b, Reshape{small}, {x}), to) : Value();
}

Value view_under_broadcast(Builder& b, const Op& op, Value input) {
  const Value x = input.operand(0);
  if (const auto* reshape = op.as<Reshape>()) return reshape_under_broadcast(b, input, reshape->shape);
  if (const auto* transpose = op.as<Transpose>()) {
    Shape shape;
    for (const int64_t axis : transpose->perm) shape.push_back(input.shape()[axis]);
    return b.broadcast(add_simplified(b, op, {x}), shape);
  }
  Slice slice = *op.as<Slice>();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] == 1) {
      slice.start[axis] = 0, slice.size[axis] = 1, slice.step[axis] = 1;
    } else if (x.shape()[axis] != input.shape()[axis]) {
      return {};
    }
  }
  return b.broadcast(add_simplified(b, slice, {x}), op.as<Slice>()->size);
}

/// A boolean constant that is the same everywhere, or a number.
std::optional<double> uniform_value(Value value) {
  const auto* constant = unbroadcast(value).producer<Constant>();
  if (!constant || value.dtype() != DType::boolean || constant->value.count() == 0) return known_scalar(value);
  const auto flags = constant->value.values<uint8_t>();
  return std::ranges::contains(flags, !flags[0]) ? std::nullopt : std::optional<double>(flags[0]);
}

Value simplify_map(Builder& b, Fn fn, const std::vector<Value>& x) {
  if (x.size() == 1) return {};
  // A bias or gain comes second, where back ends look for it.
  const auto is_fixed = [](Value value) { return unbroadcast(value).producer<Constant>() != nullptr; };
  if ((fn == Fn::add || fn == Fn::mul) && is_fixed(x[0]) && !is_fixed(x[1]))
    return add_simplified(b, Map{fn}, {x[1], x[0]});
  const auto first = uniform_value(x[0]), second = uniform_value(x[1]);
  auto without = [&](double neutral) { return second == neutral ? x[0] : first == neutral ? x[1] : Value(); };
  const bool is_real = is_float(x[0].dtype());
  switch (fn) {
    case Fn::select: return first ? x[*first != 0 ? 1 : 2] : Value();
    case Fn::add:
    case Fn::bit_or: return without(0);
    case Fn::mul: return without(1);
    case Fn::bit_and: return x[0].dtype() == DType::boolean ? without(1) : Value();
    case Fn::div: return second == 1 ? x[0] : Value();
    case Fn::sub:
      if (!is_real || !unbroadcast(x[1]).producer<Constant>()) return {};
      return add_simplified(b, Map{Fn::add}, {x[0], add_simplified(b, Map{Fn::neg}, {x[1]})});
    case Fn::pow:
      if (second == 2) return b(x[0]) * x[0];
      return second == 3 && is_real ? b(x[0]) * x[0] * x[0] : second == 1 ? x[0] : Value();
    default: return {};
  }
}

Value simplify_cast(Builder& b, DType to, Value x) {
  if (!x.producer<Cast>()) return {};
  const DType from = x.operand(0).dtype(), via = x.dtype();
  const bool exact = from == DType::boolean || (is_float(from) && via >= DType::f32 && size_of(via) > size_of(from));
  return exact ? b.cast(x.operand(0), to) : Value();
}

/// An Iota is a broadcast of a line.
Value simplify_iota(Builder& b, const Iota& op) {
  Type line{op.type.dtype, Shape(op.type.rank(), 1)};
  line.shape[op.axis] = op.type.shape[op.axis];
  return b.broadcast(b.iota(line, static_cast<int>(op.axis)), op.type.shape);
}

/// A slice within one part of a concatenation is a slice of that part.
Value slice_of_part(Builder& b, const Slice& op, Value x) {
  const Concat* concat = x.producer<Concat>();
  if (!concat || op.step[concat->axis] != 1) return {};
  Slice inner = op;
  Dim& start = inner.start[concat->axis];
  for (const Value part : x.node->inputs) {
    const Dim& extent = part.shape()[concat->axis];
    if (!provably_less_equal(0, start)) break;
    if (provably_less_equal(start + op.size[concat->axis], extent)) return add_simplified(b, inner, {part});
    start = start - extent;
  }
  return {};
}

/// Drops empty parts, and rejoins neighbouring slices of one value.
Value simplify_concat(Builder& b, int64_t axis, const std::vector<Value>& inputs) {
  std::vector<Value> parts;
  for (const Value part : inputs) {
    if (part.shape()[axis] == 0) continue;
    const Slice* before = parts.empty() ? nullptr : parts.back().producer<Slice>();
    const Slice* after = part.producer<Slice>();
    if (before && after && parts.back().operand(0) == part.operand(0) && before->step == after->step) {
      Slice joined = *before;
      std::vector<Dim> follower = joined.start;
      follower[axis] = follower[axis] + joined.size[axis] * joined.step[axis];
      if (follower == after->start) {
        joined.size[axis] = joined.size[axis] + after->size[axis];
        parts.back() = b.add(joined, {part.operand(0)});
        continue;
      }
    }
    parts.push_back(part);
  }
  return parts.empty() || parts.size() == inputs.size() ? Value() : b.add(Concat{axis}, parts);
}

Value absorb_padding(Builder& b, Conv conv, const std::vector<Value>& inputs) {
  const auto* pad = inputs[0].producer<Pad>();
  if (!pad || known_scalar(inputs[0].operand(1)) != 0) return {};
  if (!all_are(conv.input_dilations, 1)) return {};
  for (const auto* amounts : {&pad->before, &pad->after}) {
    if (amounts->front() != 0 || amounts->back() != 0) return {};
  }
  for (size_t axis = 0; axis < conv.window.strides.size(); ++axis) {
    conv.window.pad_before[axis] = conv.window.pad_before[axis] + pad->before[axis + 1];
    conv.window.pad_after[axis] = conv.window.pad_after[axis] + pad->after[axis + 1];
  }
  return b.add(conv, {inputs[0].operand(0), inputs[1]});
}

Value simplified(Builder& b, const Op& op, const std::vector<Value>& inputs) {
  if (op.is<Map, Cast, Bitcast>()) {
    const std::vector<Value> small = without_common_broadcast(b, inputs);
    if (!small.empty()) return b.broadcast(add_simplified(b, op, small), inputs[0].shape());
  } else if (op.is<Reshape, Transpose, Slice>() && inputs[0].producer<Broadcast>()) {
    return view_under_broadcast(b, op, inputs[0]);
  }
  if (const auto* map = op.as<Map>()) return simplify_map(b, map->fn, inputs);
  if (const auto* cast = op.as<Cast>()) return simplify_cast(b, cast->to, inputs[0]);
  if (const auto* gather = op.as<Gather>()) return simplify_gather(b, *gather, inputs);
  if (const auto* slice = op.as<Slice>()) return slice_of_part(b, *slice, inputs[0]);
  if (const auto* concat = op.as<Concat>()) return simplify_concat(b, concat->axis, inputs);
  if (const auto* conv = op.as<Conv>()) return absorb_padding(b, *conv, inputs);
  return {};
}

}  // namespace

std::vector<Value> without_common_broadcast(Builder& b, std::span<const Value> values) {
  const Shape& shape = values[0].shape();
  Shape least(shape.size(), 1);
  for (const Value value : values) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (unbroadcast(value).shape()[axis] != 1) least[axis] = shape[axis];
    }
  }
  if (least == shape) return {};
  std::vector<Value> small;
  for (const Value value : values) small.push_back(b.broadcast(unbroadcast(value), least));
  return small;
}

Value add_simplified(Builder& b, const Op& op, std::vector<Value> inputs) {
  const Value simpler = simplified(b, op, inputs);
  const Value value = simpler ? simpler : b.add(op, std::move(inputs));
  const Value folded = value.node->op.is<Constant, Broadcast>() ? Value() : spell_out(b, value);
  return folded ? folded : value;
}

Graph simplify(const Graph& graph) {
  return apply_rule(graph, [](Builder& b, const Node& node, std::span<const Value> inputs) {
    if (const auto* iota = node.op.as<Iota>()) return simplify_iota(b, *iota);
    return inputs.empty() || node.op.is<If, Loop, Plugin>() ? Value() : add_simplified(b, node.op, to_vector(inputs));
  });
}

}  // namespace ingot::passes
