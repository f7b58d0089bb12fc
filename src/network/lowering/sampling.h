#pragma once

// Reading a tensor between its elements.

#include <span>
#include <vector>

#include "ir/builder.h"

namespace ingot::lowering {

enum class Interpolation { nearest, linear, cubic };

/// Where an element of the result lies in the input. The names and formulas are those of ONNX's Resize.
enum class Coordinates {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric,
  tf_half_pixel_for_nn,
  tf_crop_and_resize,
};

enum class NearestRounding { round_prefer_floor, round_prefer_ceil, floor, ceil };

struct ResizeOptions {
  Interpolation interpolation = Interpolation::nearest;
  Coordinates coordinates = Coordinates::half_pixel;
  NearestRounding rounding = NearestRounding::round_prefer_floor;
  double cubic_coefficient = -0.75;
  bool exclude_outside = false;
  bool antialias = false;
  double extrapolation = 0;
};

struct ResizedAxis {
  int axis;
  Dim size;
  Value scale;                 ///< An f32 scalar, or null for size / extent.
  Value crop_start, crop_end;  ///< f32 scalars, for tf_crop_and_resize.
};

/// floor(extent * scale), for an f32 scalar `scale`.
Dim scaled_extent(const Dim& extent, Expr scale);

/// `axes` may include those that stay as they are.
Expr resize(Expr x, std::vector<ResizedAxis> axes, const ResizeOptions& options);

enum class GridPadding { zeros, border, reflection };

/// x: [N, C, spatial...]. grid: [N, positions..., axes], in [-1, 1], the innermost axis of x first.
Expr grid_sample(Expr x, Expr grid, Interpolation interpolation, GridPadding padding, bool align_corners);

/// One neighbour along one axis. A null weight is 1.
struct Tap {
  Value index;
  Value weight;
};

/// The elements around each `coordinate`, which is a float, with weights of the same shape. Indices may be outside.
std::vector<Tap> taps_around(Expr coordinate, Interpolation interpolation, double cubic_coefficient = -0.75);

/// The weighted sum over every combination of taps, one from each indexed axis. Indices broadcast to one shape and
/// are then used as `gather` says. The result is f32 or f64, unless no tap has a weight.
Expr sum_of_taps(Expr x, const Gather& gather, std::span<const std::vector<Tap>> axes);

}  // namespace ingot::lowering
