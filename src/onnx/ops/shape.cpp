#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "onnx/operators.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

/// No extent comes near this, and sums of a few such numbers do not overflow. Exporters write INT64_MAX for "the end".
constexpr int64_t kFar = int64_t{1} << 60;

/// A list that older opsets give as an attribute and newer ones as an input.
std::vector<Dim> dims_from(const Context& n, std::string_view attribute, size_t input) {
  return n.has(input) ? read_dims(n.input(input)) : to_shape(n.integers(attribute));
}

Results constant(const Context& n) {
  require(n.node.attributes.size() == 1 && n.wants(0), "it must have one attribute and one output");
  const std::string& kind = n.node.attributes.begin()->first;
  const std::string& name = n.node.outputs[0];
  if (kind == "value_int") return n.b.dim_value(n.integer(kind));
  if (kind == "value_float") return n.b.scalar(DType::f32, n.real(kind));
  if (kind == "value_ints") {
    return n.b.constant(Tensor::from_integers(DType::i64, {std::ssize(n.integers(kind))}, n.integers(kind)), name);
  }
  if (kind == "value_floats") {
    return n.b.constant(Tensor::from_doubles(DType::f32, {std::ssize(n.reals(kind))}, n.reals(kind)), name);
  }
  return {constant_datum(n.b, n.tensor(kind), name)};
}

Results constant_of_shape(const Context& n) {
  const Datum value = n.has("value") ? constant_datum(n.b, n.tensor("value"), "") : n.b.scalar(DType::f32, 0);
  Datum filled = value;
  filled.tensor = n.b.broadcast(as_scalar(n.b(value.tensor)), read_extents(n.input(0)));
  return {filled};
}

Results shape(const Context& n) {
  const int rank = n.input(0).rank();
  const auto place = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const int start = place(n.integer("start", 0));
  return n.b.dim_values(extents(n.input(0).shape(), start, std::max(start, place(n.integer("end", rank)))));
}

Results size(const Context& n) { return n.b.dim_value(n.input(0).type().count()); }

Results reshape(const Context& n) {
  return reshape_with_placeholders(n.input(0), read_dims(n.input(1)), !n.flag("allowzero"));
}

Results flatten_at(const Context& n) {
  const Expr x = n.input(0);
  const int axis = n.integer("axis", 1) == x.rank() ? x.rank() : n.axis(x.rank(), 1);
  return n.b.reshape(x, {product(extents(x.shape(), 0, axis)), product(extents(x.shape(), axis))});
}

Results squeeze(const Context& n) {
  const Expr x = n.input(0);
  const Ints axes = resolve_axes(n.axes(1).value_or(Ints{}), x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& extent = x.shape()[axis];
    if (std::ranges::contains(axes, axis)) {
      n.b.require_equal(extent, 1, "a squeezed axis must have extent 1");
    } else if (!axes.empty() || extent != 1) {
      // The rank cannot wait for the data, so a dynamic axis stays, and must then not be 1.
      if (axes.empty()) n.b.require_equal(is_equal(extent, 1), 0, "Squeeze without axes cannot drop a dynamic axis");
      shape.push_back(extent);
    }
  }
  return n.b.reshape(x, shape);
}

Results unsqueeze(const Context& n) {
  const std::optional<Ints> given = n.axes(1);
  require(given.has_value(), "the axes are missing");
  Shape shape = n.input(0).shape();
  Ints axes = resolve_axes(*given, static_cast<int>(shape.size() + given->size()));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return n.b.reshape(n.input(0), shape);
}

Results transpose(const Context& n) {
  Ints reversed = axis_range(0, n.input(0).rank());
  std::ranges::reverse(reversed);
  return n.b.transpose(n.input(0), n.has("perm") ? resolve_axes(n.integers("perm"), n.input(0).rank()) : reversed);
}

Results expand(const Context& n) {
  return n.b.broadcast(n.input(0), n.b.broadcast_shape(n.input(0).shape(), read_extents(n.input(1))));
}

Results repeat(const Context& n) { return tile(n.input(0), read_extents(n.input(1))); }

Results concat(const Context& n) {
  std::vector<Value> parts = n.tensors();
  // PyTorch lets an empty vector stand for an empty tensor of any shape, as at the start of a key-value cache.
  const auto is_blank = [](Value part) { return part.shape() == Shape{0}; };
  if (!std::ranges::all_of(parts, is_blank)) std::erase_if(parts, is_blank);
  return n.b.concat(parts, n.axis(parts[0].rank()));
}

Results split(const Context& n) {
  const Expr x = n.input(0);
  const int axis = n.axis(x.rank(), 0);
  const Dim extent = x.shape()[axis];
  const int64_t count = std::ssize(n.node.outputs);
  Shape sizes = n.has(1) ? read_extents(n.input(1)) : to_shape(n.integers("split"));
  if (sizes.empty()) {
    require(n.integer("num_outputs", count) == count, "'num_outputs' is not the number of outputs");
    const Dim chunk = ceil_div(extent, count);
    for (int64_t i = 0; i < count; ++i) sizes.push_back(min(chunk, max(extent - chunk * i, 0)));
  }
  require(std::ssize(sizes) == count, "the sizes {} do not fit {} outputs", sizes, count);
  return split_along(x, axis, sizes);
}

/// Resolves a start or end that may count from the end of the axis, into [low, high].
Dim place_in(const Dim& index, const Dim& extent, const Dim& low, const Dim& high) {
  if (const auto number = index.constant(); number && (*number >= kFar || *number <= -kFar))
    return *number > 0 ? high : low;
  return min(max(index + is_less(index, 0) * extent, low), high);
}

Results slice(const Context& n) {
  Expr x = n.input(0);
  const std::vector<Dim> starts = dims_from(n, "starts", 1);
  const std::vector<Dim> ends = dims_from(n, "ends", 2);
  const Ints axes = resolve_axes(n.axes(3).value_or(axis_range(0, std::ssize(starts))), x.rank());
  const std::vector<Dim> steps = n.has(4) ? read_dims(n.input(4)) : std::vector<Dim>(starts.size(), 1);
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
          "the starts, ends, axes and steps must be equally many");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const Dim extent = x.shape()[axis];
    const Dim step = min(max(steps[i], -kFar), kFar);
    n.b.require_less_equal(1, max(step, -step), "a step must not be 0");
    const Dim backward = is_less(step, 0);
    const Dim start = place_in(starts[i], extent, 0, extent - backward);
    const Dim end = place_in(ends[i], extent, -backward, extent - backward);
    x = n.b.slice(x, axis, max(start, 0), max(ceil_div((end - start) * (1 - 2 * backward), max(step, -step)), 0), step);
  }
  return x;
}

Results pad_with(const Context& n) {
  const Expr x = n.input(0);
  const std::vector<Dim> amounts = dims_from(n, "pads", 1);
  const Ints axes = resolve_axes(n.axes(3).value_or(axis_range(0, x.rank())), x.rank());
  require(amounts.size() == 2 * axes.size(), "the pads {} do not fit {} axes", amounts, axes.size());
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = amounts[i];
    after[axes[i]] = amounts[axes.size() + i];
  }
  const Value fill =
      n.has(2) && n.input(2).type().count() != 0 ? n.input(2) : n.b.scalar(x.dtype(), n.real("value", 0));
  return pad(x, before, after, n.choice<Outside>("mode", "constant", {"constant", "edge", "reflect", "wrap"}), fill);
}

Results center_crop_pad(const Context& n) {
  Expr x = n.input(0);
  const Shape sizes = read_extents(n.input(1));
  const Ints axes = resolve_axes(n.has("axes") ? n.integers("axes") : axis_range(0, x.rank()), x.rank());
  require(sizes.size() == axes.size(), "the shape {} does not fit {} axes", sizes, axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.shape()[axes[i]];
    const Dim before = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    x = pad_axis(x, static_cast<int>(axes[i]), before, growth - before);
  }
  return x;
}

Results range(const Context& n) {
  const Expr start = widen(as_scalar(n.input(0)));
  const Expr limit = widen(as_scalar(n.input(1)));
  const Expr delta = widen(as_scalar(n.input(2)));
  Dim count;
  if (is_float(start.dtype())) {
    count = read_dim(cast_keeping_dims(call(Fn::ceil, (limit - start) / delta), DType::i64));
  } else {
    const Dim step = read_dim(delta);
    n.b.require_less_equal(1, max(step, -step), "the delta must not be 0");
    count = ceil_div((read_dim(limit) - read_dim(start)) * (1 - 2 * is_less(step, 0)), max(step, -step));
  }
  Expr values = positions(n.b, max(count, 0), start.dtype());
  if (known_scalar(delta) != 1) values = values * delta;
  if (known_scalar(start) != 0) values = values + start;
  return cast(values, n.input(0).dtype());
}

/// Column minus row, over the last two axes of x.
Expr diagonal_numbers(Expr x) {
  require_min_rank(x, 2, "the input");
  return positions(*x.builder, x.shape().back()) - positions(*x.builder, x.shape()[x.rank() - 2], DType::i64, 0, 2);
}

Results eye_like(const Context& n) {
  const Expr x = n.input(0, 2);
  return cast(equal(diagonal_numbers(x), n.b.dim_value(n.integer("k", 0))), n.dtype("dtype", x.dtype()));
}

Results trilu(const Context& n) {
  const Expr diagonal = diagonal_numbers(n.input(0));
  const Expr k = n.has(1) ? as_scalar(n.input(1)) : n.b.dim_value(0);
  return where(n.flag("upper", true) ? less_equal(k, diagonal) : less_equal(diagonal, k), n.input(0), 0);
}

bool has_channels_first_blocks(const Context& n) { return n.choice("mode", "DCR", {"DCR", "CRD"}) == 1; }

Results depth_to_space(const Context& n) {
  const Shape s = n.input(0, 4).shape();
  const int64_t block = n.count("blocksize");
  const Dim channels = floor_div(s[1], block * block);
  const Expr x = to_channels_last(n.input(0));
  const Expr y = has_channels_first_blocks(n)
                     ? n.b.transpose(n.b.reshape(x, {s[0], s[2], s[3], channels, block, block}), {0, 1, 4, 2, 5, 3})
                     : n.b.transpose(n.b.reshape(x, {s[0], s[2], s[3], block, block, channels}), {0, 1, 3, 2, 4, 5});
  return to_channels_first(n.b.reshape(y, {s[0], s[2] * block, s[3] * block, channels}));
}

Results space_to_depth(const Context& n) {
  const Shape s = n.input(0, 4).shape();
  const int64_t block = n.count("blocksize");
  const Dim height = floor_div(s[2], block);
  const Dim width = floor_div(s[3], block);
  const Expr x = n.b.reshape(to_channels_last(n.input(0)), {s[0], height, block, width, block, s[1]});
  const Expr y = n.b.transpose(x, has_channels_first_blocks(n) ? Ints{0, 1, 3, 5, 2, 4} : Ints{0, 1, 3, 2, 4, 5});
  return to_channels_first(n.b.reshape(y, {s[0], height, width, s[1] * (block * block)}));
}

}  // namespace

Family shape_operators() {
  return {"Shapes and constants",
          {
              {"CenterCropPad", center_crop_pad, "axes"},
              {"Concat", concat, "axis"},
              {"Constant", constant, "sparse_value value value_float value_floats value_int value_ints"},
              {"ConstantOfShape", constant_of_shape, "value"},
              {"DepthToSpace", depth_to_space, "blocksize mode"},
              {"Expand", expand},
              {"EyeLike", eye_like, "dtype k"},
              {"Flatten", flatten_at, "axis"},
              {"Pad", pad_with, "mode pads value"},
              {"Range", range, "stash_type"},
              {"Reshape", reshape, "allowzero"},
              {"Shape", shape, "end start"},
              {"Size", size},
              {"Slice", slice, "axes ends starts"},
              {"SpaceToDepth", space_to_depth, "blocksize mode"},
              {"Split", split, "axis num_outputs split"},
              {"Squeeze", squeeze, "axes", "Without axes, a dynamic extent of 1 is an error"},
              {"Tile", repeat},
              {"Transpose", transpose, "perm"},
              {"Trilu", trilu, "upper"},
              {"Unsqueeze", unsqueeze, "axes"},
          }};
}

}  // namespace ingot::onnx
