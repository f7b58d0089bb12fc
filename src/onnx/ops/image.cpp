#include <fmt/ranges.h>

#include <algorithm>

#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "network/lowering/numeric.h"
#include "network/lowering/sampling.h"
#include "onnx/operators.h"
#include "onnx/ops/sliding.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

Interpolation interpolation_of(const Context& n, std::string_view fallback) {
  return static_cast<Interpolation>(
      n.choice("mode", fallback, {"nearest", "linear", "cubic", "", "bilinear", "bicubic"}) % 3);
}

bool is_given(const Context& n, size_t input) { return n.has(input) && n.input(input).type().count() != 0; }

std::vector<ResizedAxis> axes_by_scales(Expr x, const Ints& axes, Expr scales) {
  x.builder->require_equal(scales.type().count(), std::ssize(axes), "there must be one scale for each axis");
  std::vector<ResizedAxis> resized;
  for (const int64_t axis : axes) {
    const Expr scale = pick(flatten(cast(scales, DType::f32)), 0, std::ssize(resized));
    resized.push_back({static_cast<int>(axis), scaled_extent(x.shape()[axis], scale), scale});
  }
  return resized;
}

std::vector<ResizedAxis> axes_by_sizes(const Context& n, const Ints& axes) {
  const Shape shape = n.input(0).shape();
  const Shape sizes = read_extents(n.input(3));
  require(sizes.size() == axes.size(), "the sizes {} do not fit {} axes", sizes, axes.size());
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) resized.push_back({static_cast<int>(axes[i]), sizes[i]});
  const int policy = n.choice("keep_aspect_ratio_policy", "stretch", {"stretch", "not_larger", "not_smaller"});
  if (policy == 0) return resized;

  // One scale, size / extent, serves all axes.
  Dim size = sizes[0];
  Dim extent = shape[axes[0]];
  for (size_t i = 1; i < axes.size(); ++i) {
    const Dim is_smaller = is_less(sizes[i] * extent, size * shape[axes[i]]);
    const Dim is_better = policy == 1 ? is_smaller : 1 - is_smaller;
    size = size + is_better * (sizes[i] - size);
    extent = extent + is_better * (shape[axes[i]] - extent);
  }
  for (ResizedAxis& axis : resized) {
    axis.size = max(floor_div(2 * size * shape[axis.axis] + extent, 2 * extent), 0);
    axis.scale = dim_as(n.b, size, DType::f32) / dim_as(n.b, extent, DType::f32);
  }
  return resized;
}

Results upsample(const Context& n) {
  const Expr x = n.input(0);
  const std::vector<double> listed = n.reals("scales");
  const Expr scales =
      n.has("scales") ? n.b.constant(Tensor::from_doubles(DType::f32, {std::ssize(listed)}, listed)) : n.input(1);
  const std::vector<ResizedAxis> axes = axes_by_scales(x, axis_range(0, x.rank()), scales);
  // These opsets do not say how to round. ONNX Runtime rounds up when it shrinks, and else down.
  const bool shrinks = std::ranges::any_of(axes, [](const ResizedAxis& axis) {
    const std::optional<Tensor> scale = constant_value(axis.scale);
    return scale && scale->to_doubles()[0] < 1;
  });
  return resize(x, axes,
                {interpolation_of(n, "nearest"), Coordinates::asymmetric,
                 shrinks ? NearestRounding::ceil : NearestRounding::floor});
}

Results resize_image(const Context& n) {
  if (n.node.opset < 11) return upsample(n);
  const Expr x = n.input(0);
  const ResizeOptions options{
      interpolation_of(n, "nearest"),
      n.choice<Coordinates>("coordinate_transformation_mode", "half_pixel",
                            {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                             "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      n.choice<NearestRounding>("nearest_mode", "round_prefer_floor",
                                {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      n.real("cubic_coeff_a", -0.75),
      n.flag("exclude_outside"),
      n.flag("antialias"),
      n.real("extrapolation_value", 0)};
  require(is_given(n, 2) != is_given(n, 3), "it must have either scales or sizes");
  const Ints axes = resolve_axes(n.has("axes") ? n.integers("axes") : axis_range(0, x.rank()), x.rank());
  std::vector<ResizedAxis> resized = is_given(n, 2) ? axes_by_scales(x, axes, n.input(2)) : axes_by_sizes(n, axes);
  if (options.coordinates == Coordinates::tf_crop_and_resize) {
    const Expr crop = cast(n.input(1, 1), DType::f32);
    for (int i = 0; i < std::ssize(resized); ++i) {
      resized[i].crop_start = pick(crop, 0, i);
      resized[i].crop_end = pick(crop, 0, std::ssize(resized) + i);
    }
  }
  return resize(x, resized, options);
}

Results sample_grid(const Context& n) {
  return grid_sample(n.input(0), n.input(1), interpolation_of(n, "linear"),
                     n.choice<GridPadding>("padding_mode", "zeros", {"zeros", "border", "reflection"}),
                     n.flag("align_corners"));
}

Results affine_grid(const Context& n) {
  const Expr theta = widen(n.input(0, 3));
  const Shape spatial = extents(read_extents(n.input(1)), 2);
  const int axes = static_cast<int>(spatial.size());
  n.b.require_equal(theta.shape()[2], axes + 1, "theta must have a column for each axis, and one more");
  const auto column = [&](int i) {
    return n.b.reshape(pick(theta, 2, i), join({{theta.shape()[0]}, Shape(axes, 1), {axes}}));
  };
  Expr grid = column(axes);
  for (int i = 0; i < axes; ++i) {
    const Expr place = positions(n.b, spatial[i], theta.dtype(), 1 + i, axes + 2);
    const Expr unit = n.flag("align_corners") ? place * 2 / dim_as(n.b, max(spatial[i] - 1, 1), theta.dtype()) - 1
                                              : (place * 2 + 1) / dim_as(n.b, spatial[i], theta.dtype()) - 1;
    grid = grid + unit * column(axes - 1 - i);
  }
  return cast(grid, n.input(0).dtype());
}

/// Where the bins of all regions sample one axis of an image.
struct BinSamples {
  std::vector<Tap> taps;  ///< Of shape [regions, bins, samples].
  Expr is_used;           ///< False for the samples beyond a region's own count.
  Expr count;             ///< [regions, 1, 1]
};

/// `axis` is 2 for rows and 3 for columns.
BinSamples bin_samples(const Context& n, int axis) {
  Builder& b = n.b;
  const Expr boxes = to_float(n.input(1, 2));
  const DType real = boxes.dtype();
  const Dim extent = n.input(0).shape()[axis];
  const int64_t bins = n.count(axis == 2 ? "output_height" : "output_width", 1);
  const bool is_centered =
      n.choice("coordinate_transformation_mode", n.node.opset < 16 ? "output_half_pixel" : "half_pixel",
               {"output_half_pixel", "half_pixel"}) == 1;
  const auto edge = [&](int column) {
    return along(pick(boxes, 1, column), 0, 3) * n.real("spatial_scale", 1) - (is_centered ? 0.5 : 0);
  };
  const Expr start = edge(3 - axis);
  const Expr length = edge(5 - axis) - start;
  const Expr bin = (is_centered ? length : maximum(length, 1)) / static_cast<double>(bins);

  const int64_t ratio = n.integer("sampling_ratio", 0);
  const Expr count = ratio > 0 ? b.full(bin.type(), static_cast<double>(ratio)) : maximum(call(Fn::ceil, bin), 0);
  const Dim most = ratio > 0 ? ratio : max(read_dim(b.reduce(Combine::max, cast(count, DType::i64), {0})), 1);
  const Expr sample = positions(b, most, real, 2, 3);
  const Expr place = start + positions(b, bins, real, 1, 3) * bin + (sample + 0.5) * bin / maximum(count, 1);

  BinSamples samples{taps_around(clamp(place, 0, dim_as(b, extent - 1, real)), Interpolation::linear),
                     b.broadcast(less(sample, count), place.shape()), count};
  const Expr counts = both(samples.is_used, both(greater_equal(place, -1), less_equal(place, dim_as(b, extent, real))));
  for (Tap& tap : samples.taps) tap.weight = where(counts, tap.weight, 0);
  return samples;
}

Results roi_align(const Context& n) {
  Builder& b = n.b;
  const Expr image = to_channels_last(n.input(0, 4));
  const BinSamples rows = bin_samples(n, 2);
  const BinSamples columns = bin_samples(n, 3);
  // Everything is brought to [regions, row bins, row samples, column bins, column samples].
  const auto as_rows = [&](Value v) { return b.reshape(v, join({v.shape(), {1, 1}})); };
  const auto as_columns = [&](Value v) { return b.reshape(v, join({{v.shape()[0], 1, 1}, extents(v.shape(), 1)})); };
  const Tap batch{along(cast(n.input(2), DType::i32), 0, 5)};
  const bool is_average = n.choice("mode", "avg", {"avg", "max"}) == 0;

  Expr values;
  for (const Tap& row : rows.taps) {
    for (const Tap& column : columns.taps) {
      const std::array<std::vector<Tap>, 3> corner = {
          {{batch},
           {{as_rows(row.index)}},
           {{as_columns(column.index), as_rows(row.weight) * as_columns(column.weight)}}}};
      const Expr term = sum_of_taps(image, {.axis = 0, .bounds = Bounds::zero}, corner);
      values = values ? call(is_average ? Fn::add : Fn::max, values, term) : term;
    }
  }
  const Expr count = cast(along(rows.count * columns.count, 0, 6), values.dtype());
  const Expr is_used = b.unsqueeze(both(as_rows(rows.is_used), as_columns(columns.is_used)), 5);
  const Expr pooled =
      is_average ? b.reduce(Combine::sum, values, {2, 4}) / maximum(count, 1)
                 : where(equal(count, 0), 0, b.reduce(Combine::max, where(is_used, values, -kInfinity), {2, 4}));
  return to_channels_first(cast(b.squeeze(b.squeeze(pooled, 4), 2), image.dtype()));
}

Results max_roi_pool(const Context& n) {
  Builder& b = n.b;
  const Expr boxes = cast(n.input(1, 2), DType::f32);
  const Ints bins = n.integers("pooled_shape");
  require(bins.size() == 2 && bins[0] > 0 && bins[1] > 0, "the pooled shape {} must be two positive numbers", bins);
  const auto edge = [&](int column) {
    const Expr scaled = along(pick(boxes, 1, column), 0, 5) * n.real("spatial_scale", 1);
    return call(Fn::sign, scaled) * call(Fn::floor, call(Fn::abs, scaled) + 0.5);
  };
  // Each pass turns [regions, C, other, extent] into [regions, C, bins, other]: columns first, then rows.
  Expr y = b.gather(widen(n.input(0, 4)), cast(pick(boxes, 1, 0), DType::i64), 0);
  for (int pass = 0; pass < 2; ++pass) {
    const Expr start = edge(1 + pass);
    const Expr bin = maximum(edge(3 + pass) - start + 1, 1) / static_cast<double>(bins[1 - pass]);
    const Expr number = positions(b, bins[1 - pass], DType::f32, 2, 5);
    const Expr offset = positions(b, y.shape()[3], DType::f32) - start;
    const Expr is_inside =
        both(greater_equal(offset, call(Fn::floor, number * bin)), less(offset, call(Fn::ceil, (number + 1) * bin)));
    y = b.squeeze(b.reduce(Combine::max, where(is_inside, b.unsqueeze(y, 2), -kInfinity), {4}), 4);
  }
  return cast(where(equal(y, -kInfinity), 0, y), n.input(0).dtype());
}

/// For each spatial axis, i32[elements of a window, windows]: the index that they read.
std::vector<Value> window_indices(Builder& b, const Window& window, const Shape& size, const Shape& windows) {
  const std::vector<Value> offsets = unravel(positions(b, product(size), DType::i32, 0, 2), size);
  std::vector<Value> indices = unravel(positions(b, product(windows), DType::i32), windows);
  const auto number = [&](const Dim& dim) { return b.dim_value(dim, DType::i32); };
  for (size_t i = 0; i < size.size(); ++i) {
    indices[i] = b(indices[i]) * number(window.strides[i]) + b(offsets[i]) * number(window.dilations[i]) -
                 number(window.pad_before[i]);
  }
  return indices;
}

Results col2im(const Context& n) {
  Builder& b = n.b;
  const Expr x = n.input(0, 3);
  const Shape image = read_extents(n.input(1));
  const Ints size = n.constant(2, "the block shape").to_integers();
  const Window window = resolve_window(sliding_of(n), image, size);
  Shape windows;
  for (size_t i = 0; i < size.size(); ++i) {
    const Dim room = image[i] + window.pad_before[i] + window.pad_after[i] - (size[i] - 1) * window.dilations[i] - 1;
    windows.push_back(max(floor_div(room, window.strides[i]) + 1, 0));
  }
  const Dim block = product(to_shape(size));
  const Shape planes = {x.shape()[0], floor_div(x.shape()[1], block)};
  const Expr blocks = b.move_axis(b.reshape(widen(x), {product(planes), block, product(windows)}), 0, 2);
  std::vector<Value> operands = window_indices(b, window, to_shape(size), windows);
  operands.insert(operands.begin(), {b.full({blocks.dtype(), join({image, {product(planes)}})}, 0), blocks});
  const Expr sums = b.add(Scatter{Combine::sum, Bounds::zero}, operands);
  return cast(b.reshape(b.move_axis(sums, sums.rank() - 1, 0), join({planes, image})), x.dtype());
}

/// Samples the input at every shifted kernel position, and multiplies those columns by the weights.
Results deform_conv(const Context& n) {
  Builder& b = n.b;
  const Expr x = n.input(0);
  if (x.rank() < 3 || x.rank() > 5) unsupported("the input must have one to three spatial axes, but is {}", x.type());
  const Expr weights = n.input(1, x.rank());
  const Shape spatial = extents(x.shape(), 2);
  const Shape size = extents(weights.shape(), 2);
  const Shape windows = extents(n.input(2, x.rank()).shape(), 2);
  Ints fixed_size;
  for (const Dim& extent : size) fixed_size.push_back(fixed(extent, "the size of a kernel"));
  const std::vector<Value> indices =
      window_indices(b, resolve_window(sliding_of(n), spatial, fixed_size), size, windows);

  const Dim batch = x.shape()[0];
  const int64_t offset_groups = n.count("offset_group", 1);
  const Dim images = batch * offset_groups;
  const Expr offsets = to_float(b.reshape(n.input(2), {images, product(size), std::ssize(size), product(windows)}));
  std::vector<std::vector<Tap>> taps;
  for (int i = 0; i < std::ssize(size); ++i) {
    taps.push_back(taps_around(pick(offsets, 2, i) + b.cast(indices[i], offsets.dtype()), Interpolation::linear));
  }
  const Expr image = to_channels_last(b.reshape(x, join({{images, floor_div(x.shape()[1], offset_groups)}, spatial})));
  Expr columns = sum_of_taps(image, {.axis = 1, .batch_rank = 1, .bounds = Bounds::zero}, taps);
  if (n.has(4)) columns = columns * to_float(b.reshape(n.input(4), {images, product(size), product(windows), 1}));

  const int64_t groups = n.count("group", 1);
  const Dim depth = weights.shape()[1] * product(size);
  columns = b.reshape(to_channels_first(cast(columns, x.dtype())), {batch, groups, depth, product(windows)});
  Expr y = b.matmul(b.reshape(weights, {groups, floor_div(weights.shape()[0], groups), depth}), columns);
  y = b.reshape(y, join({{batch, weights.shape()[0]}, windows}));
  return cast(n.has(3) ? y + along(cast(n.input(3), y.dtype()), 1, y.rank()) : y, x.dtype());
}

}  // namespace

Family image_operators() {
  return {"Images",
          {
              {"AffineGrid", affine_grid, "align_corners"},
              {"Col2Im", col2im, "dilations pads strides"},
              {"DeformConv", deform_conv, "dilations group kernel_shape offset_group pads strides"},
              {"GridSample", sample_grid, "align_corners mode padding_mode", "One to four spatial axes"},
              {"MaxRoiPool", max_roi_pool, "pooled_shape spatial_scale"},
              {"Resize", resize_image,
               "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
               "keep_aspect_ratio_policy mode nearest_mode"},
              {"RoiAlign", roi_align,
               "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
              {"Upsample", upsample, "mode scales"},
          }};
}

}  // namespace ingot::onnx
