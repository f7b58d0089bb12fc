#include "network/lowering/sampling.h"

#include <algorithm>
#include <cmath>

#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "support/error.h"

namespace ingot::lowering {
namespace {

std::optional<double> constant_scalar(Value x) {
  const std::optional<Tensor> tensor = constant_value(x);
  return tensor ? std::optional(tensor->to_doubles()[0]) : std::nullopt;
}

/// Keys' cubic kernel at distances up to 1, and between 1 and 2.
Expr cubic_near(Expr t, double a) { return ((a + 2) * t - (a + 3)) * t * t + 1; }
Expr cubic_far(Expr t, double a) { return ((a * t - 5 * a) * t + 8 * a) * t - 4 * a; }

Expr is_inside(Expr index, const Dim& extent) {
  return both(greater_equal(index, 0), less(index, dim_as(*index.builder, extent, index.dtype())));
}

Expr clamp_index(Expr index, const Dim& extent) {
  return clamp(index, 0, dim_as(*index.builder, extent - 1, index.dtype()));
}

Expr sum_from(Expr x, const Gather& gather, std::span<const std::vector<Tap>> axes, std::vector<Value> indices) {
  Builder& b = *x.builder;
  if (axes.empty()) {
    indices = broadcast_all(b, std::move(indices));
    indices.insert(indices.begin(), x);
    return b.add(gather, indices);
  }
  const int inner_axes = x.rank() - static_cast<int>(gather.axis + std::ssize(indices) + std::ssize(axes));
  Expr sum;
  for (const Tap& tap : axes.front()) {
    std::vector<Value> chosen = indices;
    chosen.push_back(tap.index);
    Expr term = sum_from(x, gather, axes.subspan(1), std::move(chosen));
    if (tap.weight) {
      term = to_float(term);
      term = term * b.cast(b.reshape(tap.weight, join({tap.weight.shape(), Shape(inner_axes, 1)})), term.dtype());
    }
    sum = sum ? sum + term : term;
  }
  return sum;
}

/// Resizes the axes of one tensor.
class Resizer {
 public:
  Resizer(Builder& builder, const ResizeOptions& options) : b_(builder), options_(options) {}

  /// The factor, if the axis is resized by repeating each element, or not at all.
  std::optional<int64_t> whole_factor(const Dim& extent, const ResizedAxis& axis) const {
    const auto ratio = extent == axis.size ? std::optional<Dim>(1) : exact_div(axis.size, extent);
    const auto factor = ratio ? ratio->constant() : std::nullopt;
    if (!factor || (axis.scale && constant_scalar(axis.scale) != static_cast<double>(*factor))) return std::nullopt;
    if (options_.coordinates == Coordinates::tf_crop_and_resize) {
      const bool is_whole = constant_scalar(axis.crop_start) == 0 && constant_scalar(axis.crop_end) == 1;
      return is_whole && factor == 1 ? factor : std::nullopt;
    }
    if (factor == 1) return factor;
    if (options_.interpolation != Interpolation::nearest) return std::nullopt;
    const bool to_nearest = options_.rounding != NearestRounding::floor && options_.rounding != NearestRounding::ceil;
    switch (options_.coordinates) {
      case Coordinates::asymmetric:
      case Coordinates::tf_half_pixel_for_nn:
        return options_.rounding == NearestRounding::floor ? factor : std::nullopt;
      case Coordinates::align_corners: return std::nullopt;
      default: return to_nearest ? factor : std::nullopt;
    }
  }

  /// Resizes adjacent axes at once, so that nothing lies between the input and the result.
  Expr interpolate(Expr x, std::span<const ResizedAxis> axes) const {
    const int count = static_cast<int>(axes.size());
    std::vector<std::vector<Tap>> taps;
    for (int i = 0; i < count; ++i) {
      const Dim extent = x.shape()[axes[i].axis];
      taps.push_back(axis_taps(along(coordinates(extent, axes[i]), i, count), extent));
    }
    return sum_of_taps(x, {.axis = axes[0].axis, .bounds = Bounds::zero}, taps);
  }

  /// Resizes one axis with a filter that widens as the axis shrinks.
  Expr filter(Expr x, const ResizedAxis& axis) const {
    const Dim extent = x.shape()[axis.axis];
    const int64_t support = options_.interpolation == Interpolation::cubic ? 2 : 1;
    // The scale is at least (size - 1/2) / extent, however the size was rounded.
    const Dim reach = max(ceil_div(2 * support * extent, max(2 * axis.size - 1, 1)), support);
    const Expr center = along(coordinates(extent, axis), 0, 2);
    const Expr place = call(Fn::floor, center) + positions(b_, 2 * reach, DType::f32, 1, 2) - real(reach - 1);
    const Expr t = call(Fn::abs, (place - center) * minimum(scale(extent, axis), 1));
    const double a = options_.cubic_coefficient;
    Expr weights = support == 1 ? maximum(1 - t, 0)
                                : where(less_equal(t, 1), cubic_near(t, a), where(less(t, 2), cubic_far(t, a), 0));
    const Expr index = cast(place, DType::i32);
    if (options_.exclude_outside) weights = where(is_inside(index, extent), weights, 0);
    const std::vector<Tap> taps = {{clamp_index(index, extent), weights / b_.reduce(Combine::sum, weights, {1})}};
    const Expr terms = sum_of_taps(x, {.axis = axis.axis, .bounds = Bounds::zero}, {&taps, 1});
    return b_.squeeze(b_.reduce(Combine::sum, terms, {axis.axis + 1}), axis.axis + 1);
  }

  /// Replaces the elements of the result y whose coordinates lie outside the input.
  Expr extrapolate(Expr y, const Dim& extent, const ResizedAxis& axis) const {
    const Expr place = along(coordinates(extent, axis), axis.axis, y.rank());
    return where(either(less(place, 0), greater(place, real(extent - 1))), options_.extrapolation, y);
  }

 private:
  Expr real(const Dim& dim) const { return dim_as(b_, dim, DType::f32); }
  Expr scale(const Dim& extent, const ResizedAxis& axis) const {
    return axis.scale ? b_(axis.scale) : real(axis.size) / real(extent);
  }

  /// f32[size]: where each element of the result lies in the input.
  Expr coordinates(const Dim& extent, const ResizedAxis& axis) const {
    const Expr i = positions(b_, axis.size, DType::f32);
    // Multiplying first keeps whole coordinates whole, which decides where `nearest` rounds.
    const auto unscale = [&](Expr p) { return axis.scale ? p / axis.scale : p * real(extent) / real(axis.size); };
    const Expr last = real(extent - 1);
    const Expr steps = real(max(axis.size - 1, 1));
    const Expr is_single = equal(real(axis.size), 1);
    switch (options_.coordinates) {
      case Coordinates::half_pixel: return unscale(i + 0.5) - 0.5;
      case Coordinates::half_pixel_symmetric:
        return (real(extent) - unscale(real(axis.size))) * 0.5 + (unscale(i + 0.5) - 0.5);
      case Coordinates::pytorch_half_pixel: return where(is_single, 0, unscale(i + 0.5) - 0.5);
      case Coordinates::align_corners: return i * last / steps;
      case Coordinates::asymmetric: return unscale(i);
      case Coordinates::tf_half_pixel_for_nn: return unscale(i + 0.5);
      case Coordinates::tf_crop_and_resize: break;
    }
    const Expr length = (b_(axis.crop_end) - axis.crop_start) * last;
    return last * axis.crop_start + where(is_single, length * 0.5, i * length / steps);
  }

  Expr round(Expr place) const {
    switch (options_.rounding) {
      case NearestRounding::round_prefer_floor: return call(Fn::ceil, place - 0.5);
      case NearestRounding::round_prefer_ceil: return call(Fn::floor, place + 0.5);
      case NearestRounding::floor: return call(Fn::floor, place);
      default: return call(Fn::ceil, place);
    }
  }

  std::vector<Tap> axis_taps(Expr place, const Dim& extent) const {
    if (options_.interpolation == Interpolation::nearest)
      return {{clamp_index(cast(round(place), DType::i32), extent)}};
    std::vector<Tap> taps = taps_around(place, options_.interpolation, options_.cubic_coefficient);
    if (options_.exclude_outside) {
      Expr total;
      for (Tap& tap : taps) {
        tap.weight = where(is_inside(b_(tap.index), extent), tap.weight, 0);
        total = total ? total + tap.weight : b_(tap.weight);
      }
      for (Tap& tap : taps) tap.weight = b_(tap.weight) / total;
    }
    for (Tap& tap : taps) tap.index = clamp_index(b_(tap.index), extent);
    return taps;
  }

  Builder& b_;
  const ResizeOptions& options_;
};

/// Repeats each element factors[axis] times along each axis, in one broadcast.
Expr repeat_all(Expr x, const Ints& factors) {
  Shape opened;
  Shape repeated;
  Shape merged;
  for (int axis = 0; axis < x.rank(); ++axis) {
    opened.push_back(x.shape()[axis]);
    repeated.push_back(x.shape()[axis]);
    merged.push_back(x.shape()[axis] * factors[axis]);
    if (factors[axis] == 1) continue;
    opened.emplace_back(1);
    repeated.emplace_back(factors[axis]);
  }
  return x.builder->reshape(x.builder->broadcast(x.builder->reshape(x, opened), repeated), merged);
}

/// Folds `place` into [low, high] as a ray between two mirrors.
Expr reflect(Expr place, Expr low, Expr high) {
  const Expr span = high - low;
  const Expr phase = call(Fn::rem, call(Fn::abs, place - low), span * 2);
  return where(equal(span, 0), low, low + minimum(phase, span * 2 - phase));
}

}  // namespace

Dim scaled_extent(const Dim& extent, Expr scale) {
  const std::optional<double> known = constant_scalar(scale);
  require(!known || (*known > 0 && *known < 0x1p31), "a scale of {} is out of range", known.value_or(0));
  if (known == 1) return extent;
  const Expr size = cast_keeping_dims(dim_as(*scale.builder, extent, DType::f32) * scale, DType::i64);
  return known ? read_count(size, extent * static_cast<int64_t>(std::ceil(*known))) : read_extents(size)[0];
}

std::vector<Tap> taps_around(Expr coordinate, Interpolation interpolation, double cubic_coefficient) {
  if (interpolation == Interpolation::nearest) return {{cast(call(Fn::round, coordinate), DType::i32)}};
  const Expr low = call(Fn::floor, coordinate);
  const Expr t = coordinate - low;
  // An index that saturated wraps when it is stepped, and so stays outside.
  const Expr index = cast(low, DType::i32);
  if (interpolation == Interpolation::linear) return {{index, 1 - t}, {index + 1, t}};
  return {{index - 1, cubic_far(t + 1, cubic_coefficient)},
          {index, cubic_near(t, cubic_coefficient)},
          {index + 1, cubic_near(1 - t, cubic_coefficient)},
          {index + 2, cubic_far(2 - t, cubic_coefficient)}};
}

Expr sum_of_taps(Expr x, const Gather& gather, std::span<const std::vector<Tap>> axes) {
  return sum_from(x, gather, axes, {});
}

Expr resize(Expr x, std::vector<ResizedAxis> axes, const ResizeOptions& options) {
  const Resizer resizer(*x.builder, options);
  std::erase_if(axes, [&](const ResizedAxis& axis) { return resizer.whole_factor(x.shape()[axis.axis], axis) == 1; });
  if (axes.empty()) return x;
  std::ranges::sort(axes, {}, &ResizedAxis::axis);

  const bool is_image = axes[0].axis >= 2;
  Expr y = is_image ? to_channels_last(x) : x;
  const Shape shape = y.shape();
  for (ResizedAxis& axis : axes) axis.axis -= is_image ? 1 : 0;

  Ints factors(y.rank(), 1);
  for (const ResizedAxis& axis : axes) factors[axis.axis] = resizer.whole_factor(shape[axis.axis], axis).value_or(0);
  const bool are_adjacent = axes.back().axis - axes.front().axis + 1 == std::ssize(axes);
  if (std::ranges::count(factors, 0) == 0) {
    y = repeat_all(y, factors);
  } else if (options.antialias && options.interpolation != Interpolation::nearest) {
    for (const ResizedAxis& axis : axes) y = resizer.filter(y, axis);
  } else if (are_adjacent && axes.size() <= 3 && options.interpolation != Interpolation::cubic) {
    y = resizer.interpolate(y, axes);
  } else {
    for (const ResizedAxis& axis : axes) y = resizer.interpolate(y, {&axis, 1});
  }
  if (options.coordinates == Coordinates::tf_crop_and_resize) {
    for (const ResizedAxis& axis : axes) y = resizer.extrapolate(y, shape[axis.axis], axis);
  }
  if (is_float(y.dtype()) && !is_float(x.dtype())) y = call(Fn::round, y);
  y = cast(y, x.dtype());
  return is_image ? to_channels_first(y) : y;
}

Expr grid_sample(Expr x, Expr grid, Interpolation interpolation, GridPadding padding, bool align_corners) {
  require_min_rank(x, 3, "the input");
  require_rank(grid, x.rank(), "the grid");
  Builder& b = *x.builder;
  const int axes = x.rank() - 2;
  if (axes > 4) unsupported("sampling along {} axes; the limit is 4", axes);
  b.require_equal(grid.shape().back(), axes, "the grid must have one coordinate for each spatial axis");

  std::vector<std::vector<Tap>> taps;
  for (int i = 0; i < axes; ++i) {
    const Dim extent = x.shape()[2 + i];
    const Expr unit = to_float(pick(grid, axes + 1, axes - 1 - i));
    const Expr size = dim_as(b, extent, unit.dtype());
    const auto confine = [&](Expr place) {
      const double margin = align_corners ? 0 : 0.5;
      if (padding == GridPadding::reflection)
        place = reflect(place, b.scalar(unit.dtype(), -margin), size - 1 + margin);
      return padding == GridPadding::zeros ? place : clamp(place, 0, size - 1);
    };
    const Expr place = align_corners ? (unit + 1) * 0.5 * (size - 1) : ((unit + 1) * size - 1) * 0.5;
    // The cubic kernel confines each neighbour; the others confine the point itself.
    const bool is_cubic = interpolation == Interpolation::cubic;
    taps.push_back(taps_around(is_cubic ? place : confine(place), interpolation));
    if (!is_cubic || padding == GridPadding::zeros) continue;
    for (Tap& tap : taps.back()) tap.index = cast(confine(b.cast(tap.index, unit.dtype())), DType::i32);
  }
  const Expr y = sum_of_taps(to_channels_last(x), {.axis = 1, .batch_rank = 1, .bounds = Bounds::zero}, taps);
  return to_channels_first(cast(y, x.dtype()));
}

}  // namespace ingot::lowering
