#include "onnx/sequence.h"

#include <algorithm>

#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

ItemForm form_of(DType dtype, const Shape& shape) {
  ItemForm form{dtype};
  for (const Dim& extent : shape) form.extents.push_back(extent.constant().value_or(-1));
  return form;
}

Sequence joined(Builder& b, const Sequence& first, const Sequence& second) {
  std::vector<Value> stacks = {first.values[0], second.values[0]};
  for (int axis = 1; axis < stacks[0].rank(); ++axis) {
    const Dim extent = max(stacks[0].shape()[axis], stacks[1].shape()[axis]);
    for (Value& stack : stacks) stack = pad_axis(b(stack), axis, 0, max(extent - stack.shape()[axis], 0));
  }
  return {{b.concat(stacks, 0), b.concat({first.values[1], second.values[1]}, 0)},
          merge(first.packing, second.packing)};
}

Sequence packed_as_is(Builder& b, const Sequence& sequence) {
  const std::optional<ItemForm> form = sequence.form();
  require(form.has_value(), "the sequence is empty");
  return sequence.packed(b, *form);
}

Sequence chosen(const Sequence& packed, Expr positions) {
  Builder& b = *positions.builder;
  return {{b.gather(packed.values[0], positions, 0), b.gather(packed.values[1], positions, 0)}, packed.packing};
}

/// The place in a list that a position known now stands for. `last` is the highest that is valid.
std::optional<int64_t> place_in_list(const Sequence& sequence, Expr position, int64_t last) {
  const std::optional<Tensor> known = sequence.packing ? std::nullopt : constant_value(as_scalar(position));
  if (!known) return std::nullopt;
  const int64_t given = known->to_integers()[0];
  const int64_t place = given < 0 ? given + std::ssize(sequence.values) : given;
  require(place >= 0 && place <= last, "position {} is outside a sequence of {}", given, sequence.values.size());
  return place;
}

Expr checked_position(Expr position, const Dim& length, const Dim& last) {
  const Dim given = read_dim(position);
  const Dim place = given + is_less(given, 0) * length;
  position.builder->require_less_equal(max(-place, place - last), 0, "a position must be inside its sequence");
  return position.builder->dim_value(place);
}

/// Cuts an axis of the stack down to the extent that all items must have along it.
Expr without_padding(Expr stack, Expr table, int item_axis) {
  Builder& b = *stack.builder;
  const Expr column = pick(table, 1, item_axis);
  const Dim room = stack.shape()[1 + item_axis];
  const Dim longest = read_count(maximum(b.reduce(Combine::max, column, {0}), 0), room);
  b.require_less_equal(longest, read_dim(b.reduce(Combine::min, column, {0})),
                       "the tensors to join must agree in shape");
  return b.slice(stack, 1 + item_axis, 0, longest);
}

}  // namespace

std::optional<ItemForm> merge(const std::optional<ItemForm>& a, const std::optional<ItemForm>& b) {
  if (!a || !b) return a ? a : b;
  require(a->dtype == b->dtype, "a sequence holds both {} and {}", a->dtype, b->dtype);
  if (a->extents.size() != b->extents.size())
    unsupported("a sequence that changes at run time holds tensors of two ranks");
  ItemForm merged = *a;
  for (size_t axis = 0; axis < merged.extents.size(); ++axis) {
    if (merged.extents[axis] != b->extents[axis]) merged.extents[axis] = -1;
  }
  return merged;
}

Sequence Sequence::of_slices(Expr stack) {
  Builder& b = *stack.builder;
  const Shape item = extents(stack.shape(), 1);
  return {{stack, b.broadcast(b.dim_values(item), {stack.shape()[0], std::ssize(item)})}, form_of(stack.dtype(), item)};
}

std::optional<ItemForm> Sequence::form() const {
  if (packing) return packing;
  std::optional<ItemForm> common;
  for (const Value item : values) common = merge(common, form_of(item.dtype(), item.shape()));
  return common;
}

Sequence Sequence::packed(Builder& b, const ItemForm& wanted) const {
  if (packing) return {values, wanted};
  if (values.empty()) {
    Shape shape = {0};
    for (const int64_t extent : wanted.extents) shape.emplace_back(std::max<int64_t>(extent, 0));
    return {of_slices(b.full({wanted.dtype, shape}, 0)).values, wanted};
  }
  Sequence all = of_slices(b.unsqueeze(values[0], 0));
  for (size_t i = 1; i < values.size(); ++i) all = joined(b, all, of_slices(b.unsqueeze(values[i], 0)));
  return {all.values, wanted};
}

Expr Sequence::at(Expr position) const {
  Builder& b = *position.builder;
  if (const auto place = place_in_list(*this, position, std::ssize(values) - 1)) return b(values[*place]);
  const Sequence one = chosen(packed_as_is(b, *this), as_scalar(position));
  Expr item = b(one.values[0]);
  const auto is_alike = [&](Value other) { return other.shape() == item.shape(); };
  if (!packing && std::ranges::all_of(values, is_alike)) return item;
  for (int axis = 0; axis < item.rank(); ++axis) {
    if (one.packing->extents[axis] >= 0) continue;
    item = b.slice(item, axis, 0, read_count(pick(b(one.values[1]), 0, axis), item.shape()[axis]));
  }
  return item;
}

Sequence Sequence::inserted(Expr position, Value item) const {
  Builder& b = *position.builder;
  if (const auto place = place_in_list(*this, position, std::ssize(values))) {
    Sequence longer = *this;
    longer.values.insert(longer.values.begin() + *place, item);
    return longer;
  }
  const Sequence last = of_slices(b.unsqueeze(item, 0));
  Sequence appended = joined(b, packed(b, *merge(form(), last.packing)), last);
  if (known_dims(position) == std::vector{length()}) return appended;
  const Expr place = checked_position(position, length(), length());
  const Expr i = positions(b, appended.length());
  return chosen(appended, where(less(i, place), i, where(equal(i, place), b.dim_value(length()), i - 1)));
}

Sequence Sequence::erased(Expr position) const {
  Builder& b = *position.builder;
  if (const auto place = place_in_list(*this, position, std::ssize(values) - 1)) {
    Sequence shorter = *this;
    shorter.values.erase(shorter.values.begin() + *place);
    return shorter;
  }
  const Expr i = positions(b, max(length() - 1, 0));
  return chosen(packed_as_is(b, *this), where(less(i, checked_position(position, length(), length() - 1)), i, i + 1));
}

Expr Sequence::concatenated(Builder& b, int64_t axis, bool is_new_axis) const {
  require(!values.empty(), "the sequence is empty");
  const int rank = values[0].rank() - (packing ? 1 : 0);
  const int place = resolve_axis(axis, rank + (is_new_axis ? 1 : 0));
  if (!packing) return is_new_axis ? stack(b, values, place) : b.concat(values, place);

  Expr all = b(values[0]);
  const Expr table = b(values[1]);
  for (int i = 0; i < rank; ++i) {
    if (packing->extents[i] < 0 && (is_new_axis || i != place)) all = without_padding(all, table, i);
  }
  all = b.move_axis(all, 0, place);
  if (is_new_axis) return all;
  const Shape shape = all.shape();
  all = b.reshape(all, join({extents(shape, 0, place), {shape[place] * shape[place + 1]}, extents(shape, place + 2)}));
  if (packing->extents[place] >= 0) return all;
  const Expr is_real = less(positions(b, shape[place + 1]), b.slice(table, 1, place, 1));
  return b.gather(all, true_positions(flatten(is_real)), place);
}

}  // namespace ingot::onnx
