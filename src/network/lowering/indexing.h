#pragma once

// Padding, gathering, scattering and selecting. Axes are resolved, and indices are i32 or i64.

#include <span>
#include <utility>
#include <vector>

#include "ir/builder.h"

namespace ingot::lowering {

/// What lies beyond the ends of an axis. `reflect` does not repeat the edge.
enum class Outside { fill, clamp, reflect, wrap };

/// x[start + i * step] along `axis` for i < size, inside x or not. `fill` is a scalar, or null for zero.
Expr slice_beyond(Expr x, int axis, const Dim& start, const Dim& size, const Dim& step, Outside outside, Value fill);
/// One amount for each axis. Negative ones crop.
Expr pad(Expr x, std::span<const Dim> before, std::span<const Dim> after, Outside outside, Value fill = {});
/// Pads one axis with a number.
Expr pad_axis(Expr x, int axis, const Dim& before, const Dim& after, double fill = 0);

/// Consecutive pieces, whose sizes must add up to the extent of the axis.
std::vector<Value> split_along(Expr x, int axis, std::span<const Dim> sizes);

Expr gather_elements(Expr x, Expr indices, int axis);
Expr gather_nd(Expr x, Expr indices, int batch_rank);
Expr scatter_elements(Expr x, Expr indices, Expr updates, int axis, Combine combine = Combine::replace);
Expr scatter_nd(Expr x, Expr indices, Expr updates, Combine combine = Combine::replace);

/// Adds `axis`, of extent `depth`. Negative indices count from its end. values: [off, on].
Expr one_hot(Expr indices, const Dim& depth, Expr values, int axis);
Expr reverse_sequence(Expr x, Expr lengths, int batch_axis, int time_axis);

/// The positions at which a boolean vector is true, as i64[count].
Expr true_positions(Expr mask);
/// i64[rank, count]
Expr nonzero(Expr x);
/// Splits row-major positions in `shape` into one index for each axis.
std::vector<Value> unravel(Expr flat, const Shape& shape);

/// The values and their i64 positions. Equal values keep their order.
std::pair<Expr, Expr> top_k(Expr x, int axis, const Dim& k, bool largest);

struct NmsOptions {
  bool center_boxes = false;  ///< (x, y, width, height) instead of two opposite corners.
  Value iou_threshold;        ///< A scalar, or null for 0.
  Value score_threshold;      ///< A scalar that a score must exceed, or null.
  Value max_per_class;        ///< An integer scalar, or null for no limit.
};

/// boxes: [batch, n, 4] or [batch, n, classes, 4]. scores: [batch, classes, n].
/// Gives i64[count, 3], rows of (batch, class, box), ordered by batch, class and falling score.
Expr non_max_suppression(Expr boxes, Expr scores, const NmsOptions& options);

}  // namespace ingot::lowering
