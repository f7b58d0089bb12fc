// Layers that work on the spatial axes of images.

#include <algorithm>
#include <ranges>

#include "network/layers/layers.h"
#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "network/lowering/numeric.h"
#include "network/lowering/sampling.h"
#include "network/lowering/window.h"
#include "support/error.h"

namespace ingot::layers {
namespace {

using namespace lowering;

Padding padding_of(nv::PaddingMode mode) {
  switch (mode) {
    case nv::PaddingMode::kEXPLICIT_ROUND_UP: return Padding::round_up;
    case nv::PaddingMode::kCAFFE_ROUND_UP: return Padding::round_up_inside;
    case nv::PaddingMode::kSAME_UPPER: return Padding::same_upper;
    case nv::PaddingMode::kSAME_LOWER: return Padding::same_lower;
    default: return Padding::round_down;
  }
}

Sliding sliding_of(const WindowSettings& window) {
  return {to_ints(window.stride), to_ints(window.dilation), to_shape(to_ints(window.before)),
          to_shape(to_ints(window.after)), padding_of(window.mode)};
}

/// Applies `operation`, which takes [N, C, spatial...], to an input with any number of batch axes.
Results over_images(const Site& site, const WindowSettings& window, const std::function<Expr(Expr)>& operation) {
  const Expr x = site.in(0);
  const int spatial = window.size.nbDims;
  require(spatial >= 1 && spatial <= 3, "its window has {} axes, but needs 1 to 3", spatial);
  require(site.rank(x) > spatial, "its input {} needs a channel axis and {} spatial ones", x.type(), spatial);
  const int batch_rank = x.rank() - spatial - 1;
  const Shape batch = extents(x.shape(), 0, batch_rank);
  const Expr y = operation(site.b.reshape(x, join({{product(batch)}, extents(x.shape(), batch_rank)})));
  return {site.b.reshape(y, join({batch, extents(y.shape(), 1)}))};
}

Results filter(const Site& site, const Filter& layer, bool transposed) {
  return over_images(site, layer.window, [&](Expr x) {
    const int64_t inputs = fixed(x.shape()[1], "the number of channels");
    require(layer.groups >= 1 && layer.outputs >= 1 && inputs % layer.groups == 0 && layer.outputs % layer.groups == 0,
            "{} groups do not divide its {} input and {} output channels", layer.groups, inputs, layer.outputs);
    Ints shape = transposed ? Ints{inputs, layer.outputs / layer.groups} : Ints{layer.outputs, inputs / layer.groups};
    std::ranges::copy(to_ints(layer.window.size), std::back_inserter(shape));

    const Expr kernel = site.b(site.has(1) ? site.in(1) : site.weights(layer.kernel, nv::WeightsRole::kKERNEL, shape));
    const Value bias =
        site.has(2) ? flatten(site.in(2)) : site.weights(layer.bias, nv::WeightsRole::kBIAS, {layer.outputs}, true);
    const Sliding sliding = sliding_of(layer.window);
    return transposed ? deconvolution(x, kernel, bias, sliding, layer.groups)
                      : convolution(x, kernel, bias, sliding, layer.groups);
  });
}

Interpolation interpolation_of(nv::InterpolationMode mode) {
  if (mode == nv::InterpolationMode::kNEAREST) return Interpolation::nearest;
  return mode == nv::InterpolationMode::kLINEAR ? Interpolation::linear : Interpolation::cubic;
}

Coordinates coordinates_of(const Resize& layer) {
  if (layer.coordinates == nv::ResizeCoordinateTransformation::kALIGN_CORNERS) return Coordinates::align_corners;
  if (layer.coordinates == nv::ResizeCoordinateTransformation::kASYMMETRIC) return Coordinates::asymmetric;
  return layer.single_pixel == nv::ResizeSelector::kUPPER ? Coordinates::pytorch_half_pixel : Coordinates::half_pixel;
}

NearestRounding rounding_of(nv::ResizeRoundMode mode) {
  switch (mode) {
    case nv::ResizeRoundMode::kHALF_UP: return NearestRounding::round_prefer_ceil;
    case nv::ResizeRoundMode::kHALF_DOWN: return NearestRounding::round_prefer_floor;
    case nv::ResizeRoundMode::kCEIL: return NearestRounding::ceil;
    default: return NearestRounding::floor;
  }
}

Shape resized_shape(const Site& site, const Resize& layer, Value x) {
  if (site.has(1)) return read_extents(site.in(1));
  if (layer.dims.nbDims >= 0) return to_shape(to_ints(layer.dims));
  if (layer.scales.empty()) return extents(x.shape(), site.hidden());
  require(std::ssize(layer.scales) == site.rank(x), "it needs one scale for each of {} axes", site.rank(x));
  Shape shape;
  for (const auto [extent, scale] : std::views::zip(extents(x.shape(), site.hidden()), layer.scales)) {
    shape.push_back(scaled_extent(extent, site.b.scalar(DType::f32, scale)));
  }
  return shape;
}

}  // namespace

WindowSettings WindowSettings::of_size(const nv::Dims& size) {
  const nv::Dims ones{size.nbDims, {1, 1, 1, 1, 1, 1, 1, 1}}, zeros{size.nbDims, {}};
  return {size, ones, ones, zeros, zeros};
}

Results Convolution::lower(const Site& site) const { return filter(site, *this, false); }
Results Deconvolution::lower(const Site& site) const { return filter(site, *this, true); }

Results Pool::lower(const Site& site) const {
  return over_images(site, window, [&](Expr x) {
    const auto pooled = [&](Pooling how) {
      return pool(x, how, to_ints(window.size), sliding_of(window), !excludes_padding);
    };
    if (type == nv::PoolingType::kMAX) return pooled(Pooling::max);
    if (type == nv::PoolingType::kAVERAGE) return pooled(Pooling::average);
    return pooled(Pooling::max) * (1.0 - blend) + pooled(Pooling::average) * blend;
  });
}

Results Lrn::lower(const Site& site) const {
  const Expr x = site.in(0);
  return {local_response_normalize(x, site.axis(default_axis(site.rank(x)), x), size, alpha, beta, k)};
}

Results Pad::lower(const Site& site) const {
  const Expr x = site.in(0);
  require(before.nbDims == after.nbDims && before.nbDims <= site.rank(x), "it pads {} and {} axes of {}", before.nbDims,
          after.nbDims, x.type());
  const Shape untouched(x.rank() - to_ints(before).size(), 0);
  return {
      pad(x, join({untouched, to_shape(to_ints(before))}), join({untouched, to_shape(to_ints(after))}), Outside::fill)};
}

Results Resize::lower(const Site& site) const {
  const Expr x = site.in(0);
  const Shape shape = resized_shape(site, *this, x);
  require(std::ssize(shape) == site.rank(x), "its output dimensions have rank {}, but its input has {}", shape.size(),
          site.rank(x));
  std::vector<ResizedAxis> axes;
  axes.reserve(shape.size());
  for (int i = 0; i < site.rank(x); ++i) axes.push_back({i + site.hidden(), shape[i]});
  return {resize(
      x, axes,
      {interpolation_of(mode), coordinates_of(*this), rounding_of(rounding), cubic_coefficient, exclude_outside})};
}

Results GridSample::lower(const Site& site) const {
  site.require_explicit_batch();
  GridPadding padding = GridPadding::zeros;
  if (outside == nv::SampleMode::kCLAMP) padding = GridPadding::border;
  if (outside == nv::SampleMode::kREFLECT) padding = GridPadding::reflection;
  return {grid_sample(site.in(0), site.in(1), interpolation_of(mode), padding, align_corners)};
}

}  // namespace ingot::layers
