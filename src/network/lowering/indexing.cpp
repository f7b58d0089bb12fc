#include "network/lowering/indexing.h"

#include <fmt/ranges.h>

#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "support/error.h"

namespace ingot::lowering {
namespace {

Expr fill_like(Expr x, Value fill) {
  return fill ? cast(as_scalar((*x.builder)(fill)), x.dtype()) : x.builder->scalar(x.dtype(), 0);
}

/// `operands`, then one index for each axis of x: `indices` for `axis`, and each element's own position elsewhere.
std::vector<Value> with_element_indices(std::vector<Value> operands, Expr indices, int axis) {
  for (int i = 0; i < indices.rank(); ++i)
    operands.push_back(i == axis ? indices : indices.builder->iota(indices.type(), i));
  return operands;
}

/// `operands`, then the slices of `indices` along its last axis.
std::vector<Value> with_columns(std::vector<Value> operands, Expr indices, int max_count) {
  require_min_rank(indices, 1, "the indices");
  const int64_t count = fixed(indices.shape().back(), "the last extent of the indices");
  require(count >= 1 && count <= max_count, "the indices address {} axes, but there are {}", count, max_count);
  for (int64_t i = 0; i < count; ++i) operands.push_back(pick(indices, indices.rank() - 1, i));
  return operands;
}

/// As (low, low, high, high).
Expr to_corners(Expr boxes, bool center_boxes) {
  Builder& b = *boxes.builder;
  const int last = boxes.rank() - 1;
  const Expr first = b.slice(boxes, last, 0, 2);
  const Expr second = b.slice(boxes, last, 2, 2);
  if (center_boxes) return b.concat({first - second * 0.5, first + second * 0.5}, last);
  return b.concat({minimum(first, second), maximum(first, second)}, last);
}

}  // namespace

Expr slice_beyond(Expr x, int axis, const Dim& start, const Dim& size, const Dim& step, Outside outside, Value fill) {
  Builder& b = *x.builder;
  const Dim extent = x.shape()[axis];
  Expr index = positions(b, size) * b.dim_value(step) + b.dim_value(start);
  const Gather gather{.axis = axis, .bounds = Bounds::zero};
  switch (outside) {
    case Outside::fill: {
      const Expr is_inside = both(greater_equal(index, 0), less(index, b.dim_value(extent)));
      return where(along(is_inside, axis, x.rank()), b.add(gather, {x, index}), fill_like(x, fill));
    }
    case Outside::clamp: index = clamp(index, 0, b.dim_value(extent - 1)); break;
    case Outside::wrap: index = floor_remainder(index, b.dim_value(extent)); break;
    case Outside::reflect: {
      const Expr period = b.dim_value(max(2 * extent - 2, 1));
      const Expr phase = call(Fn::rem, call(Fn::abs, index), period);
      index = minimum(phase, period - phase);
    }
  }
  return b.add(gather, {x, index});
}

Expr pad(Expr x, std::span<const Dim> before, std::span<const Dim> after, Outside outside, Value fill) {
  Builder& b = *x.builder;
  require(std::ssize(before) == x.rank() && std::ssize(after) == x.rank(), "the paddings {} and {} do not fit {}",
          before, after, x.type());
  Pad added;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim extent = x.shape()[axis];
    const Dim total = extent + before[axis] + after[axis];
    b.require_less_equal(0, total, "negative padding must not remove more than there is");
    const Dim start = min(max(-before[axis], 0), extent);
    const Dim kept = max(extent - start - max(-after[axis], 0), 0);
    x = b.slice(x, axis, start, kept);
    // Cropping at one end may reach into the padding of the other.
    added.before.push_back(max(min(before[axis], total), 0));
    added.after.push_back(max(total - kept - added.before.back(), 0));
  }
  const Shape none(x.rank(), 0);
  if (added.before == none && added.after == none) return x;
  if (outside == Outside::fill) return b.add(added, {x, fill_like(x, fill)});
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim extra = added.before[axis] + added.after[axis];
    if (extra != 0) x = slice_beyond(x, axis, -added.before[axis], x.shape()[axis] + extra, 1, outside, {});
  }
  return x;
}

Expr pad_axis(Expr x, int axis, const Dim& before, const Dim& after, double fill) {
  Shape ahead(x.rank(), 0);
  Shape behind(x.rank(), 0);
  ahead[axis] = before;
  behind[axis] = after;
  return pad(x, ahead, behind, Outside::fill, x.builder->scalar(x.dtype(), fill));
}

std::vector<Value> split_along(Expr x, int axis, std::span<const Dim> sizes) {
  std::vector<Value> pieces;
  Dim start = 0;
  for (const Dim& size : sizes) {
    pieces.push_back(x.builder->slice(x, axis, start, size));
    start = start + size;
  }
  x.builder->require_equal(start, x.shape()[axis], "the sizes must add up to the extent of the axis");
  return pieces;
}

Expr gather_elements(Expr x, Expr indices, int axis) {
  require_rank(indices, x.rank(), "the indices");
  return x.builder->add(Gather{.axis = 0}, with_element_indices({x}, indices, axis));
}

Expr gather_nd(Expr x, Expr indices, int batch_rank) {
  require(batch_rank >= 0 && batch_rank < indices.rank(), "{} batch axes do not fit {}", batch_rank, indices.type());
  const Gather gather{.axis = batch_rank, .batch_rank = batch_rank};
  return x.builder->add(gather, with_columns({x}, indices, x.rank() - batch_rank));
}

Expr scatter_elements(Expr x, Expr indices, Expr updates, int axis, Combine combine) {
  Builder& b = *x.builder;
  require_rank(indices, x.rank(), "the indices");
  // Exporters expand the index of a row to all its elements. Whole rows are far quicker to scatter.
  const Value source = indices.producer<Broadcast>() ? indices.operand(0) : Value(indices);
  const auto is_whole = [&](int i) { return source.shape()[i] == 1 && indices.shape()[i] == x.shape()[i]; };
  int indexed = x.rank();
  while (indexed > axis + 1 && is_whole(indexed - 1)) --indexed;
  if (indexed < x.rank()) {
    indices = b.broadcast(b.reshape(source, extents(source.shape(), 0, indexed)), extents(indices.shape(), 0, indexed));
  }
  return b.add(Scatter{combine}, with_element_indices({x, updates}, indices, axis));
}

Expr scatter_nd(Expr x, Expr indices, Expr updates, Combine combine) {
  return x.builder->add(Scatter{combine}, with_columns({x, updates}, indices, x.rank()));
}

Expr one_hot(Expr indices, const Dim& depth, Expr values, int axis) {
  Builder& b = *indices.builder;
  b.require_equal(values.type().count(), 2, "the values must be an 'off' and an 'on' value");
  Expr index = b.unsqueeze(cast(indices, DType::i64), axis);
  index = where(less(index, 0), index + b.dim_value(depth), index);
  const Expr is_hot = equal(index, positions(b, depth, DType::i64, axis, index.rank()));
  return where(is_hot, pick(flatten(values), 0, 1), pick(flatten(values), 0, 0));
}

Expr reverse_sequence(Expr x, Expr lengths, int batch_axis, int time_axis) {
  Builder& b = *x.builder;
  require(batch_axis != time_axis, "the batch axis and the time axis must differ");
  const Expr time = positions(b, x.shape()[time_axis], DType::i64, time_axis, x.rank());
  const Expr length = along(cast(lengths, DType::i64), batch_axis, x.rank());
  return gather_elements(x, b.broadcast(where(less(time, length), length - 1 - time, time), x.shape()), time_axis);
}

Expr true_positions(Expr mask) {
  Builder& b = *mask.builder;
  const std::vector<Value> compacted = b.add_node(Compact{}, {mask});
  return b.slice(compacted[0], 0, 0, read_count(b(compacted[1]), mask.shape()[0]));
}

std::vector<Value> unravel(Expr flat, const Shape& shape) {
  const std::vector<Dim> strides = dense_strides(shape);
  std::vector<Value> indices;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr index = strides[axis] == 1 ? flat : flat / dim_as(*flat.builder, strides[axis], flat.dtype());
    indices.push_back(axis == 0 ? index : call(Fn::rem, index, dim_as(*flat.builder, shape[axis], flat.dtype())));
  }
  return indices;
}

Expr nonzero(Expr x) {
  const Expr found = true_positions(flatten(cast(x, DType::boolean)));
  if (x.rank() == 0) return x.builder->full({DType::i64, {0, found.shape()[0]}}, 0);
  return stack(*x.builder, unravel(found, x.shape()), 0);
}

std::pair<Expr, Expr> top_k(Expr x, int axis, const Dim& k, bool largest) {
  Builder& b = *x.builder;
  const int last = x.rank() - 1;
  b.require_less_equal(k, x.shape()[axis], "k must not exceed the extent of the axis");
  const auto sorted = b.add_node(Sort{largest, min(k, x.shape()[axis])}, {b.move_axis(x, axis, last)});
  return {b.move_axis(sorted[0], last, axis), b.move_axis(sorted[1], last, axis)};
}

Expr non_max_suppression(Expr boxes, Expr scores, const NmsOptions& options) {
  Builder& b = *boxes.builder;
  require_rank(scores, 3, "the scores");
  if (boxes.rank() != 4) require_rank(boxes, 3, "the boxes");
  b.require_equal(boxes.shape().back(), 4, "a box must have four coordinates");
  b.require_equal(boxes.shape()[1], scores.shape()[2], "each box must have a score");
  const Shape& shape = scores.shape();
  const auto scalar = [&](Value value, DType dtype) { return cast(as_scalar(b(value)), dtype); };

  const auto [sorted, order] = top_k(cast(scores, DType::f32), 2, shape[2], true);
  std::vector<Value> operands = {to_corners(cast(boxes, DType::f32), options.center_boxes), order};
  if (boxes.rank() == 4) operands.push_back(minimum(b.iota(order.type(), 1), b.dim_value(boxes.shape()[2] - 1)));
  const Expr corners = b.add(Gather{.axis = 1, .batch_rank = 1}, operands);
  const Expr candidate = options.score_threshold ? greater(sorted, scalar(options.score_threshold, DType::f32))
                                                 : b.full({DType::boolean, shape}, 1);
  const Expr threshold = options.iou_threshold ? scalar(options.iou_threshold, DType::f32) : b.scalar(DType::f32, 0);

  const Shape rows = {shape[0] * shape[1], shape[2]};
  Expr kept = b.add(Suppress{}, {b.reshape(corners, join({rows, {4}})), b.reshape(candidate, rows), threshold});
  Dim most = shape[2];
  if (options.max_per_class) {
    const Expr limit = scalar(options.max_per_class, DType::i64);
    kept = both(kept, less_equal(cast(b.add(Scan{Combine::sum, 1}, {cast(kept, DType::i32)}), DType::i64), limit));
    if (const auto known = known_dims(limit)) most = min(most, min(max((*known)[0], 0), INT32_MAX));
  }
  const std::vector<Value> compacted = b.add_node(Compact{}, {flatten(kept)});
  const Expr found = b.slice(compacted[0], 0, 0, read_count(b(compacted[1]), rows[0] * most));
  std::vector<Value> columns = unravel(found, shape);
  columns[2] = b.gather(flatten(order), found, 0);
  return stack(b, columns, 1);
}

}  // namespace ingot::lowering
