#include "network/lowering/window.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "support/error.h"

namespace ingot::lowering {
namespace {

/// Keeps the arithmetic on windows far from overflow.
constexpr int64_t kMaxStep = int64_t{1} << 30;

template <class T>
std::vector<T> per_axis(std::vector<T> values, size_t count, T fallback, std::string_view what) {
  require(values.empty() || values.size() == count, "the {} {} do not fit {} spatial axes", what, values, count);
  return values.empty() ? std::vector<T>(count, fallback) : values;
}

Ints positive_per_axis(const Ints& values, size_t count, std::string_view what) {
  const auto is_valid = [](int64_t value) { return value >= 1 && value <= kMaxStep; };
  require(std::ranges::all_of(values, is_valid), "the {} {} must be between 1 and {}", what, values, kMaxStep);
  return per_axis<int64_t>(values, count, 1, what);
}

Window with_defaults(const Sliding& sliding, size_t count) {
  return {positive_per_axis(sliding.strides, count, "strides"),
          positive_per_axis(sliding.dilations, count, "dilations"), per_axis<Dim>(sliding.before, count, 0, "paddings"),
          per_axis<Dim>(sliding.after, count, 0, "paddings")};
}

bool is_same(Padding padding) { return padding == Padding::same_upper || padding == Padding::same_lower; }

void split_padding(Window& window, size_t axis, const Dim& total, Padding padding) {
  window.pad_before[axis] = padding == Padding::same_upper ? floor_div(total, 2) : ceil_div(total, 2);
  window.pad_after[axis] = total - window.pad_before[axis];
}

Ints kernel_size(Value x, Value weights) {
  require_min_rank(x, 3, "the input");
  require_rank(weights, x.rank(), "the weights");
  Ints size;
  for (const Dim& extent : extents(weights.shape(), 2)) size.push_back(fixed(extent, "the size of a kernel"));
  return size;
}

/// Takes the channels-last sums.
Expr add_bias(Expr sums, Value bias) { return bias ? sums + cast(flatten((*sums.builder)(bias)), sums.dtype()) : sums; }

Expr finish(Expr y, DType operand_dtype) {
  return to_channels_first(is_float(operand_dtype) ? cast(y, operand_dtype) : y);
}

/// A transposed convolution as an ordinary one that computes all positions within a stride as extra channels, which
/// are then interleaved. Unlike a dilated input, that multiplies no zeros. x is channels-last, and so is the result.
Expr deconvolve_by_phases(Expr x, Expr weights, Value bias, const Window& crop, const Shape& size) {
  Builder& b = *x.builder;
  const int axes = x.rank() - 2;
  const Dim outputs = weights.shape()[1];
  Window window{Ints(axes, 1), Ints(axes, 1), {}, {}};
  Shape taps;
  Shape split = extents(weights.shape(), 0, 2);
  for (int i = 0; i < axes; ++i) {
    const int64_t stride = crop.strides[i];
    const Dim kernel = weights.shape()[2 + i];
    taps.push_back(ceil_div(kernel, stride));
    weights = pad_axis(weights, 2 + i, 0, taps[i] * stride - kernel);
    split = join({split, {taps[i], stride}});
    window.pad_before.push_back(max(taps[i] - 1 - floor_div(crop.pad_before[i], stride), 0));
    window.pad_after.push_back(max(ceil_div(crop.pad_before[i] + size[i], stride) - x.shape()[1 + i], 0));
  }

  // [C, O, (tap, phase)...] becomes [(phase..., O), tap..., C], with the taps reversed.
  weights = b.reshape(weights, split);
  Ints order;
  for (int i = 0; i < axes; ++i) order.push_back(3 + 2 * i);
  order.push_back(1);
  for (int i = 0; i < axes; ++i) {
    weights = reverse(weights, 2 + 2 * i);
    order.push_back(2 + 2 * i);
  }
  order.push_back(0);
  const Shape phases = to_shape(crop.strides);
  weights = b.reshape(b.transpose(weights, order), join({{product(phases) * outputs}, taps, {split[0]}}));
  if (bias) bias = tile(flatten(b(bias)), Shape{product(phases)});
  Expr y = add_bias(b.add(Conv{window, Ints(axes, 1), 1}, {x, weights}), bias);

  Ints interleaved = {0};
  Shape merged = {y.shape()[0]};
  for (int i = 0; i < axes; ++i) {
    interleaved.insert(interleaved.end(), {1 + i, 1 + axes + i});
    merged.push_back(y.shape()[1 + i] * phases[i]);
  }
  interleaved.push_back(1 + 2 * axes);
  y = b.reshape(y, join({extents(y.shape(), 0, 1 + axes), phases, {outputs}}));
  y = b.reshape(b.transpose(y, interleaved), join({merged, {outputs}}));
  for (int i = 0; i < axes; ++i) {
    y = b.slice(y, 1 + i, crop.pad_before[i] - (taps[i] - 1 - window.pad_before[i]) * phases[i], size[i]);
  }
  return y;
}

/// One axis of an ordinary convolution that gives every stride-th element of a transposed one's result.
struct Phase {
  Dim last_tap, taps, pad_before, pad_after;

  Phase(const Window& crop, int axis, int64_t phase, const Dim& kernel, const Dim& input, const Dim& output) {
    const int64_t stride = crop.strides[axis];
    const Dim lead = floor_div(crop.pad_before[axis] + phase, stride);
    const Dim first_tap = mod(crop.pad_before[axis] + phase, stride);
    taps = ceil_div(kernel - first_tap, stride);
    last_tap = first_tap + (taps - 1) * stride;
    pad_before = taps - 1 - lead;
    pad_after = floor_div(output, stride) + lead - input;
  }
};

/// Whether the crop would cut through the interleaved phases, which then have to be copied, and each of a few phases
/// makes a convolution that is worth running by itself.
bool has_separate_phases(Value x, Value weights, const Window& crop, const Shape& size) {
  constexpr int64_t kMostPhases = 4, kFewestChannels = 32;
  bool cuts = false;
  for (int axis = 0; axis < std::ssize(size); ++axis) {
    const int64_t stride = crop.strides[axis];
    if (stride > kMostPhases || !crop.pad_before[axis].is_constant() || mod(size[axis], stride) != 0) return false;
    cuts |= mod(crop.pad_before[axis], stride) != 0;
    for (int64_t i = 0; i < stride; ++i) {
      const Phase phase(crop, axis, i, weights.shape()[2 + axis], x.shape()[1 + axis], size[axis]);
      if (!provably_less_equal(0, min(phase.taps - 1, min(phase.pad_before, phase.pad_after)))) return false;
    }
  }
  return cuts && product(to_shape(crop.strides)).typical() <= kMostPhases &&
         weights.shape()[1].typical() >= kFewestChannels;
}

/// One convolution for each phase, concatenated into [N, (position, phase)..., O]. `window` has the axes done so far.
Expr concatenate_phases(Expr x, Expr weights, Value bias, const Window& crop, const Shape& size, const Window& window) {
  Builder& b = *x.builder;
  const int axis = static_cast<int>(window.strides.size());
  if (axis == std::ssize(size)) {
    Expr y = add_bias(b.add(Conv{window, window.strides, 1}, {x, b.move_axis(weights, 0, axis + 1)}), bias);
    for (int i = axis; i > 0; --i) y = b.unsqueeze(y, 1 + i);
    return y;
  }
  std::vector<Value> parts;
  for (int64_t i = 0; i < crop.strides[axis]; ++i) {
    const Phase phase(crop, axis, i, weights.shape()[2 + axis], x.shape()[1 + axis], size[axis]);
    const Ints ones(axis + 1, 1);
    const Window longer{ones, ones, join({window.pad_before, {phase.pad_before}}),
                        join({window.pad_after, {phase.pad_after}})};
    const Expr taps = b.slice(weights, 2 + axis, phase.last_tap, phase.taps, -crop.strides[axis]);
    parts.push_back(concatenate_phases(x, taps, bias, crop, size, longer));
  }
  return b.concat(parts, 2 + 2 * axis);
}

/// A transposed convolution as an ordinary one over a dilated input. x is channels-last, and so is the result.
Expr deconvolve_dilated(Expr x, Expr weights, Value bias, const Window& crop, const Shape& size, int64_t groups) {
  Builder& b = *x.builder;
  const int axes = x.rank() - 2;
  const Shape kernel = extents(weights.shape(), 2);
  const Dim inputs = floor_div(weights.shape()[0], groups);
  const Dim outputs = weights.shape()[1];
  weights = b.move_axis(b.reshape(weights, join({{groups, inputs, outputs}, kernel})), 1, axes + 2);
  weights = b.reshape(weights, join({{outputs * groups}, kernel, {inputs}}));

  Window window{Ints(axes, 1), crop.dilations, {}, {}};
  Shape excess;
  for (int i = 0; i < axes; ++i) {
    weights = reverse(weights, 1 + i);
    const Dim reach = (kernel[i] - 1) * crop.dilations[i];
    window.pad_before.push_back(max(reach - crop.pad_before[i], 0));
    window.pad_after.push_back(max(reach - crop.pad_after[i], 0));
    excess.push_back(max(crop.pad_before[i] - reach, 0));
  }
  Expr y = add_bias(b.add(Conv{window, crop.strides, groups}, {x, weights}), bias);
  for (int i = 0; i < axes; ++i) y = b.slice(y, 1 + i, excess[i], size[i]);
  return y;
}

}  // namespace

Window resolve_window(const Sliding& sliding, const Shape& spatial, const Ints& size) {
  require(size.size() == spatial.size(), "the window {} does not fit {} spatial axes", size, spatial.size());
  positive_per_axis(size, spatial.size(), "window extents");
  Window window = with_defaults(sliding, spatial.size());
  for (size_t i = 0; i < spatial.size(); ++i) {
    const int64_t stride = window.strides[i];
    const int64_t span = (size[i] - 1) * window.dilations[i] + 1;
    if (is_same(sliding.padding)) {
      const Dim total = max((ceil_div(spatial[i], stride) - 1) * stride + span - spatial[i], 0);
      split_padding(window, i, total, sliding.padding);
    } else if (sliding.padding != Padding::round_down) {
      const Dim ahead = spatial[i] + window.pad_before[i];
      Dim count = ceil_div(ahead + window.pad_after[i] - span, stride) + 1;
      if (sliding.padding == Padding::round_up_inside) count = min(count, ceil_div(ahead, stride));
      window.pad_after[i] = max((count - 1) * stride + span - ahead, 0);
    }
  }
  return window;
}

Expr convolution(Expr x, Expr weights, Value bias, const Sliding& sliding, int64_t groups) {
  const Ints size = kernel_size(x, weights);
  require(groups >= 1, "the number of groups must be positive, but is {}", groups);
  const Conv conv{resolve_window(sliding, extents(x.shape(), 2), size), Ints(size.size(), 1), groups};
  return finish(add_bias(x.builder->add(conv, {to_channels_last(x), to_channels_last(weights)}), bias), x.dtype());
}

Expr deconvolution(Expr x, Expr weights, Value bias, const Sliding& sliding, int64_t groups,
                   const Ints& output_padding) {
  const Ints kernel = kernel_size(x, weights);
  require(groups >= 1, "the number of groups must be positive, but is {}", groups);
  const Ints extra = per_axis<int64_t>(output_padding, kernel.size(), 0, "output paddings");
  Window crop = with_defaults(sliding, kernel.size());
  Shape size;
  for (size_t i = 0; i < kernel.size(); ++i) {
    const Dim extent = x.shape()[2 + i];
    const Dim whole = (extent - 1) * crop.strides[i] + Dim(kernel[i] - 1) * crop.dilations[i] + 1;
    if (is_same(sliding.padding)) split_padding(crop, i, whole + extra[i] - extent * crop.strides[i], sliding.padding);
    crop.pad_after[i] = crop.pad_after[i] - extra[i];
    size.push_back(whole - crop.pad_before[i] - crop.pad_after[i]);
  }
  const Expr image = to_channels_last(x);
  const bool by_phases = groups == 1 && crop.dilations == Ints(kernel.size(), 1);
  if (by_phases && has_separate_phases(image, weights, crop, size)) {
    const Shape shape = join({{x.shape()[0]}, size, {weights.shape()[1]}});
    return finish(x.builder->reshape(concatenate_phases(image, weights, bias, crop, size, {}), shape), x.dtype());
  }
  return finish(by_phases ? deconvolve_by_phases(image, weights, bias, crop, size)
                          : deconvolve_dilated(image, weights, bias, crop, size, groups),
                x.dtype());
}

Expr pool(Expr x, Pooling pooling, const Ints& size, const Sliding& sliding, bool count_padding) {
  require_min_rank(x, 3, "the input");
  Builder& b = *x.builder;
  Window window = resolve_window(sliding, extents(x.shape(), 2), size);
  Expr image = to_channels_last(x);
  const Shape none(size.size(), 0);
  if (pooling != Pooling::average || !count_padding || (window.pad_before == none && window.pad_after == none)) {
    return to_channels_first(b.add(Pool{pooling, size, window}, {image}));
  }
  if (sliding.padding == Padding::round_down || is_same(sliding.padding)) {
    const Expr sums = b.add(Pool{Pooling::sum, size, window}, {widen(image)});
    return to_channels_first(cast(sums / dim_as(b, product(to_shape(size)), sums.dtype()), x.dtype()));
  }
  // The padding that counts becomes real zeros, which leaves only the overhang to the window.
  const Window given = with_defaults(sliding, size.size());
  for (int i = 0; i < std::ssize(size); ++i) {
    const Dim after = min(given.pad_after[i], window.pad_after[i]);
    image = pad_axis(image, 1 + i, given.pad_before[i], after);
    window.pad_before[i] = 0;
    window.pad_after[i] = window.pad_after[i] - after;
  }
  return to_channels_first(b.add(Pool{pooling, size, window}, {image}));
}

}  // namespace ingot::lowering
