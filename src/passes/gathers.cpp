#include "passes/gathers.h"

#include <algorithm>

#include "passes/match.h"
#include "passes/simplify.h"

namespace ingot::passes {
namespace {

constexpr int kMaxDepth = 8;
/// Keeps the arithmetic on progressions far from overflow.
constexpr int64_t kMaxIndex = int64_t{1} << 24;

bool is_moderate(const Dim& dim) { return dim.typical() >= -kMaxIndex && dim.typical() <= kMaxIndex; }

/// The one axis whose extent is not 1, or -1 if there is none.
std::optional<int> long_axis(const Shape& shape) {
  int found = -1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1 && std::exchange(found, axis) >= 0) return std::nullopt;
  }
  return found;
}

std::optional<Progression> listed(const std::vector<Dim>& values) {
  if (values.empty() || !std::ranges::all_of(values, is_moderate)) return std::nullopt;
  const Dim step = values.size() > 1 ? values[1] - values[0] : 0;
  for (size_t i = 1; i < values.size(); ++i) {
    if (values[i] - values[i - 1] != step) return std::nullopt;
  }
  return Progression{values[0], step};
}

std::optional<Progression> line_of(Value value, int depth);

std::optional<Progression> computed(Fn fn, Value value, int depth) {
  if (fn != Fn::add && fn != Fn::sub && fn != Fn::mul) return std::nullopt;
  const auto a = line_of(value.operand(0), depth);
  const auto b = a ? line_of(value.operand(1), depth) : std::nullopt;
  if (!a || !b || !std::ranges::all_of(Shape{a->start, a->step, b->start, b->step}, is_moderate)) return std::nullopt;
  if (fn == Fn::add) return Progression{a->start + b->start, a->step + b->step};
  if (fn == Fn::sub) return Progression{a->start - b->start, a->step - b->step};
  if (a->step != 0 && b->step != 0) return std::nullopt;
  return Progression{a->start * b->start, a->start * b->step + a->step * b->start};
}

/// For a tensor with one long axis at most.
std::optional<Progression> line_of(Value value, int depth) {
  const auto axis = long_axis(value.shape());
  if (!axis || ++depth > kMaxDepth || (value.dtype() != DType::i32 && value.dtype() != DType::i64)) return std::nullopt;
  if (const auto values = known_dims(value)) return listed(*values);
  if (const auto* constant = value.producer<Constant>()) return listed(to_shape(constant->value.to_integers()));
  if (const auto* iota = value.producer<Iota>()) return Progression{0, iota->axis == *axis ? 1 : 0};
  if (const auto* map = value.producer<Map>()) return computed(map->fn, value, depth);
  if (!value.node->op.is<Reshape, Cast, Broadcast, Slice>()) return std::nullopt;

  const Value source = value.operand(0);
  if (value.producer<Broadcast>() && source.type().count() != 1) return std::nullopt;
  auto line = line_of(source, depth);
  const int along = long_axis(source.shape()).value_or(-1);
  if (const auto* slice = value.producer<Slice>(); slice && line && along >= 0) {
    return Progression{line->start + slice->start[along] * line->step, line->step * slice->step[along]};
  }
  return line;
}

Value gather_as_views(Builder& b, const Gather& op, std::span<const Value> inputs, const Shape& result) {
  const Value x = inputs[0];
  const Shape& indices = inputs[1].shape();
  Slice slice{Shape(x.rank(), 0), x.shape(), Shape(x.rank(), 1)};
  Shape small = result;
  std::fill_n(small.begin() + op.axis, indices.size(), 1);

  int last_axis = -1;
  for (size_t i = 1; i < inputs.size(); ++i) {
    auto line = as_progression(inputs[i]);
    if (!line || (line->axis >= 0 && line->axis <= last_axis)) return {};
    const size_t axis = op.axis + i - 1;
    const Dim& extent = x.shape()[axis];
    const Dim size = line->axis < 0 ? 1 : indices[line->axis];
    const Dim reach = (size - 1) * line->step;
    const bool from_end =
        op.bounds == Bounds::checked && provably_less_equal(max(line->start, line->start + reach), -1);
    const Dim start = from_end ? line->start + extent : line->start;
    const bool ascends = provably_less_equal(0, line->step);
    if (!ascends && !provably_less_equal(line->step, 0)) return {};
    if (!provably_less_equal(0, ascends ? start : start + reach)) return {};
    if (!provably_less_equal(ascends ? start + reach : start, extent - 1)) return {};

    slice.start[axis] = start;
    slice.size[axis] = size;
    if (line->axis < 0) continue;
    slice.step[axis] = line->step;
    small[op.axis + line->axis] = size;
    last_axis = line->axis;
  }
  return b.broadcast(add_simplified(b, Reshape{small}, {add_simplified(b, slice, {x})}), result);
}

}  // namespace

std::optional<Progression> as_progression(Value value) {
  const Value source = unbroadcast(value);
  auto line = line_of(source, 0);
  if (!line || line->step == 0) return line;
  line->axis = long_axis(source.shape()).value_or(-1);
  return line->axis < 0 || source.shape()[line->axis] == value.shape()[line->axis] ? line : std::nullopt;
}

Value simplify_gather(Builder& b, const Gather& op, std::span<const Value> inputs) {
  const Shape& x = inputs[0].shape();
  const Shape& indices = inputs[1].shape();
  const auto same_shape = [&](Value index) { return index.shape() == indices; };
  if (op.batch_rank != 0 || !std::ranges::all_of(inputs.subspan(1), same_shape)) return {};
  Shape result(x.begin(), x.begin() + op.axis);
  result.insert(result.end(), indices.begin(), indices.end());
  result.insert(result.end(), x.begin() + op.axis + std::ssize(inputs) - 1, x.end());
  if (inputs.size() == 2 && inputs[1].producer<Constant>() && !long_axis(indices)) {
    const Value list = add_simplified(b, Reshape{{product(indices)}}, {inputs[1]});
    const Value views = simplify_gather(b, op, std::array{inputs[0], list});
    return views ? add_simplified(b, Reshape{result}, {views}) : Value();
  }
  if (const Value views = gather_as_views(b, op, inputs, result)) return views;

  // Where there is nothing to gather, a wrong index is no fault.
  if (inputs[1].type().count().range().min <= 0) return {};
  std::vector<Value> operands = without_common_broadcast(b, inputs.subspan(1));
  if (operands.empty()) return {};
  operands.insert(operands.begin(), inputs[0]);
  return b.broadcast(add_simplified(b, op, std::move(operands)), result);
}

}  // namespace ingot::passes
