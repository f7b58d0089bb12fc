// Layers that make, reshape and pick elements without arithmetic.

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "network/layers/layers.h"
#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "network/lowering/numeric.h"
#include "support/error.h"

namespace ingot::layers {
namespace {

using namespace lowering;

Expr permute(const Site& site, Expr x, const nv::Permutation& permutation) {
  require(site.rank(x) <= nv::Dims::MAX_DIMS, "its input {} has too many axes", x.type());
  const Ints order(permutation.order, permutation.order + site.rank(x));
  require(std::ranges::is_permutation(order, axis_range(0, site.rank(x))), "{} is not a permutation of {} axes", order,
          site.rank(x));
  Ints full(site.hidden(), 0);
  for (const int64_t axis : order) full.push_back(axis + site.hidden());
  return site.b.transpose(x, full);
}

Outside outside_of(nv::SampleMode mode) {
  switch (mode) {
    case nv::SampleMode::kWRAP: return Outside::wrap;
    case nv::SampleMode::kCLAMP: return Outside::clamp;
    case nv::SampleMode::kREFLECT: return Outside::reflect;
    default: return Outside::fill;
  }
}

Expr slice_within(Expr x, int axis, const Dim& start, const Dim& size, const Dim& stride) {
  Builder& b = *x.builder;
  const std::string what = fmt::format("a slice of {} elements from {} by {} must lie within an extent of {}", size,
                                       start, stride, x.shape()[axis]);
  const Dim any = min(size, 1);  // An empty slice may start anywhere.
  for (const Dim& end : {start, start + (size - 1) * stride}) {
    b.require_less_equal(0, any * end, what);
    b.require_less_equal(any * (end + 1), x.shape()[axis], what);
  }
  return b.slice(x, axis, start, size, stride);
}

/// The axes in a layer's second input, highest first.
Ints listed_axes(const Site& site, int rank) {
  site.require_explicit_batch();
  Ints axes;
  for (const Dim& axis : read_dims(site.in(1))) axes.push_back(fixed(axis, "an axis"));
  axes = resolve_axes(axes, rank);
  std::ranges::sort(axes, std::greater());
  return axes;
}

}  // namespace

Results Constant::lower(const Site& site) const {
  Ints shape = to_ints(dims);
  require(std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; }), "its shape {} is not fixed", shape);
  shape.insert(shape.begin(), site.hidden(), 1);
  return {site.weights(weights, nv::WeightsRole::kCONSTANT, shape)};
}

Results Fill::lower(const Site& site) const {
  site.require_explicit_batch();
  Builder& b = site.b;
  const Shape shape = site.has(0) ? read_extents(site.in(0)) : to_shape(to_ints(dims));
  const bool linear = operation == nv::FillOperation::kLINSPACE;
  // Without a type of its own, a ramp takes that of its start.
  const DType result = linear && to == nv::DataType::kFLOAT && site.has(1) ? site.in(1).dtype() : to_dtype(to);
  const DType dtype = linear && !is_float(result) ? result : DType::f32;
  const auto parameter = [&](int input, long double number) {
    if (site.has(input)) return cast(site.in(input), dtype);
    return is_float(dtype) ? b.scalar(dtype, static_cast<double>(number))
                           : dim_as(b, static_cast<int64_t>(number), dtype);
  };
  const Expr first = as_scalar(parameter(1, alpha)), second = parameter(2, beta);

  if (!linear) {
    if (operation == nv::FillOperation::kRANDOM_NORMAL) return {cast(first + second * random_normal(b, shape), result)};
    return {cast(first + (second - first) * random_uniform(b, shape), result)};
  }
  const int rank = static_cast<int>(shape.size());
  require(second.type().count() == rank, "its beta needs one step for each of {} axes", rank);
  Expr ramp = first;
  for (int axis = 0; axis < rank; ++axis) {
    ramp = ramp + positions(b, shape[axis], dtype, axis, rank) * pick(flatten(second), 0, axis);
  }
  return {cast(ramp, result)};
}

Results Concatenation::lower(const Site& site) const {
  std::vector<Value> parts = site.alike();
  site.require_one_rank(parts);
  for (Value& part : parts) part = site.batched(part);
  return {site.b.concat(parts, site.axis(axis.value_or(default_axis(site.rank(parts[0]))), parts[0]))};
}

Results Shuffle::lower(const Site& site) const {
  Expr x = permute(site, site.in(0), first);
  if (site.has(1) || dims.nbDims >= 0) {
    const Shape batch = extents(x.shape(), 0, site.hidden());
    x = reshape_with_placeholders(x, join({batch, site.numbers(1, dims)}), zero_copies);
  }
  return {permute(site, x, second)};
}

Results Slice::lower(const Site& site) const {
  Expr x = site.in(0);
  const Shape starts = site.numbers(1, start), strides = site.numbers(3, stride);
  const Shape sizes = site.has(2) ? read_extents(site.in(2)) : to_shape(to_ints(size));
  const Shape sliced = site.has(5) || axes.nbDims >= 0 ? site.numbers(5, axes) : to_shape(axis_range(0, site.rank(x)));
  require(starts.size() == sliced.size() && sizes.size() == sliced.size() && strides.size() == sliced.size(),
          "its start {}, size {} and stride {} need {} numbers each", starts, sizes, strides, sliced.size());
  const Value fill = site.has(4) ? cast(as_scalar(site.in(4)), x.dtype()) : Value{};

  for (size_t i = 0; i < sliced.size(); ++i) {
    const int axis = site.axis(fixed(sliced[i], "an axis"), x);
    site.b.require_less_equal(0, sizes[i], "the size of a slice is not negative");
    x = mode == nv::SampleMode::kSTRICT_BOUNDS
            ? slice_within(x, axis, starts[i], sizes[i], strides[i])
            : slice_beyond(x, axis, starts[i], sizes[i], strides[i], outside_of(mode), fill);
  }
  return {x};
}

Results Gather::lower(const Site& site) const {
  Expr x = site.in(0), indices = site.in(1);
  if (mode != nv::GatherMode::kDEFAULT) site.require_explicit_batch();
  if (mode == nv::GatherMode::kND) return {gather_nd(x, indices, shared_axes)};
  const int along = site.axis(axis, x);
  if (mode == nv::GatherMode::kELEMENT) return {gather_elements(x, indices, along)};

  const int shared = shared_axes + site.hidden();
  require(shared_axes >= 0 && shared <= std::min(along, indices.rank()), "its first {} axes cannot be elementwise",
          shared_axes);
  if (shared == 0) return {site.b.gather(x, indices, along)};
  const Shape batch = site.b.broadcast_shape(extents(x.shape(), 0, shared), extents(indices.shape(), 0, shared));
  const auto spread = [&](Value v) { return site.b.broadcast(v, join({batch, extents(v.shape(), shared)})); };
  return {site.b.add(ingot::Gather{along, shared}, {spread(x), spread(indices)})};
}

Results Scatter::lower(const Site& site) const {
  site.require_explicit_batch();
  const Expr x = site.in(0);
  if (mode == nv::ScatterMode::kND) return {scatter_nd(x, site.in(1), site.in(2))};
  return {scatter_elements(x, site.in(1), site.in(2), site.axis(axis, x))};
}

Results OneHot::lower(const Site& site) const {
  site.require_explicit_batch();
  const Expr indices = site.in(0);
  const Dim depth = read_extents(flatten(as_scalar(site.in(2)))).front();
  return {one_hot(indices, depth, site.in(1), resolve_axis(axis, indices.rank() + 1))};
}

Results ReverseSequence::lower(const Site& site) const {
  site.require_explicit_batch();
  const Expr x = site.in(0);
  return {reverse_sequence(x, site.in(1), site.axis(batch_axis, x), site.axis(sequence_axis, x))};
}

Results ShapeOf::lower(const Site& site) const {
  const Expr shape = site.b.dim_values(extents(site.in(0).shape(), site.hidden()));
  return {site.hidden() == 0 ? shape : site.b.unsqueeze(shape, 0)};
}

Results NonZero::lower(const Site& site) const {
  site.require_explicit_batch();
  return {cast(nonzero(site.in(0)), to_dtype(to))};
}

Results Squeeze::lower(const Site& site) const {
  Expr x = site.in(0);
  for (const int64_t axis : listed_axes(site, x.rank())) x = site.b.squeeze(x, static_cast<int>(axis));
  return {x};
}

Results Unsqueeze::lower(const Site& site) const {
  Expr x = site.in(0);
  const int64_t added = fixed(site.in(1).type().count(), "the number of axes");
  const Ints axes = listed_axes(site, x.rank() + static_cast<int>(added));
  for (const int64_t axis : std::views::reverse(axes)) x = site.b.unsqueeze(x, static_cast<int>(axis));
  return {x};
}

Results Assertion::lower(const Site& site) const {
  for (const Dim& holds : read_dims(cast(site.in(0), DType::i64))) site.b.require_less_equal(1, holds, message);
  return {};
}

}  // namespace ingot::layers
