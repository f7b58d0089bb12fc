// Layers that combine or rank the elements along axes.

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

Expr swap_last_axes(Expr x) { return x.builder->move_axis(x, x.rank() - 1, x.rank() - 2); }

Combine combine_of(nv::ReduceOperation operation) {
  switch (operation) {
    case nv::ReduceOperation::kPROD: return Combine::product;
    case nv::ReduceOperation::kMAX: return Combine::max;
    case nv::ReduceOperation::kMIN: return Combine::min;
    default: return Combine::sum;
  }
}

/// scores: [batch, boxes, classes]. All but the best `limit` of each image become minus infinity.
Expr keep_best(Expr scores, int64_t limit) {
  Builder& b = *scores.builder;
  const Dim count = scores.shape()[1] * scores.shape()[2];
  if (provably_less_equal(count, limit)) return scores;
  const Expr rows = b.reshape(scores, {scores.shape()[0], count});
  const auto [best, places] = top_k(rows, 1, min(count, limit), true);
  return b.reshape(scatter_elements(b.full(rows.type(), -kInfinity), places, best, 1), scores.shape());
}

/// Rows of equal keys keep their order.
Expr sort_rows(Expr rows, Expr keys, bool descending) {
  return rows.builder->gather(rows, top_k(keys, 0, keys.shape()[0], descending).second, 0);
}

}  // namespace

Results MatrixMultiply::lower(const Site& site) const {
  std::vector<Value> operands = site.alike();
  for (int i = 0; i < 2; ++i) {
    const bool is_vector = operations[i] == nv::MatrixOperation::kVECTOR;
    Value& x = operands[i];
    require(site.rank(x) >= (is_vector ? 1 : 2), "input {} is {}, which has too few axes", i, x.type());
    if (is_vector) x = site.b.unsqueeze(x, x.rank() - 1 + i);
    if (operations[i] == nv::MatrixOperation::kTRANSPOSE) x = swap_last_axes(site.b(x));
  }
  site.require_one_rank(operands);

  Expr product = site.b.matmul(operands[0], operands[1]);
  if (site.has(2)) product = product + cast(site.in(2), product.dtype());
  product = cast(product, operands[0].dtype());
  const int rows = product.rank() - 2;
  if (operations[1] == nv::MatrixOperation::kVECTOR) product = site.b.squeeze(product, rows + 1);
  if (operations[0] == nv::MatrixOperation::kVECTOR) product = site.b.squeeze(product, rows);
  return {product};
}

Results FullyConnected::lower(const Site& site) const {
  const Expr x = site.in(0);
  require(site.rank(x) >= 3, "its input {} needs at least three axes", x.type());
  const Shape batch = extents(x.shape(), 0, x.rank() - 3);
  const int64_t inputs = fixed(product(extents(x.shape(), x.rank() - 3)), "the product of the last three extents");

  const Value matrix = site.has(1) ? site.b.reshape(site.in(1), {outputs, inputs})
                                   : site.weights(kernel, nv::WeightsRole::kKERNEL, {outputs, inputs});
  const Value offset = site.has(2) ? flatten(site.in(2)) : site.weights(bias, nv::WeightsRole::kBIAS, {outputs}, true);
  Expr y = site.b.matmul(site.b.reshape(x, {product(batch), inputs}), swap_last_axes(site.b(matrix)));
  if (offset) y = y + site.b.cast(offset, y.dtype());
  return {site.b.reshape(cast(y, x.dtype()), join({batch, {outputs, 1, 1}}))};
}

Results Einsum::lower(const Site& site) const {
  site.require_explicit_batch();
  return {einsum(site.b, equation, site.alike())};
}

Results Reduce::lower(const Site& site) const {
  const Expr x = site.in(0);
  const Ints reduced = site.axes(axes, x);
  require(!reduced.empty(), "its mask of axes is empty");
  Expr y = operation == nv::ReduceOperation::kAVG ? site.b.mean(widen(x), reduced)
                                                  : site.b.reduce(combine_of(operation), widen(x), reduced);
  if (!keep) {
    for (const int64_t axis : std::views::reverse(reduced)) y = site.b.squeeze(y, static_cast<int>(axis));
  }
  return {cast(y, x.dtype())};
}

Results Cumulative::lower(const Site& site) const {
  const Expr x = site.in(0);
  return {cumulative(Combine::sum, x, site.axis(fixed(read_dim(site.in(1)), "the axis"), x), exclusive, reverse)};
}

Results Softmax::lower(const Site& site) const {
  const Expr x = site.in(0);
  return {softmax(x, site.only_axis(axes.value_or(1U << default_axis(site.rank(x))), x))};
}

Results RaggedSoftmax::lower(const Site& site) const {
  const Expr x = site.in(0), lengths = site.in(1);
  site.require_one_rank(std::array<Value, 2>{x, lengths});
  const int last = site.axis(-1, x);
  const Expr inside = less(positions(site.b, x.shape()[last], lengths.dtype(), last, x.rank()), lengths);
  return {where(inside, softmax(where(inside, x, -kInfinity), last), 0.0)};
}

Results Normalization::lower(const Site& site) const {
  site.require_explicit_batch();
  const Expr x = site.in(0), gain = site.in(1), bias = site.in(2);
  if (groups != 1) return {group_normalize(x, groups, epsilon, flatten(gain), flatten(bias))};
  site.require_one_rank(std::array<Value, 3>{x, gain, bias});
  return {normalize(x, {site.axes(axes, x), epsilon}, gain, bias)};
}

Results TopK::lower(const Site& site) const {
  const Expr x = site.in(0);
  const int axis = site.only_axis(axes, x);
  const Dim count = site.has(1) ? read_count(site.in(1), x.shape()[axis]) : Dim(k);
  const auto [values, places] = top_k(x, axis, count, operation == nv::TopKOperation::kMAX);
  return {values, cast(places, to_dtype(to))};
}

Results Nms::lower(const Site& site) const {
  site.require_explicit_batch();
  Builder& b = site.b;
  require_rank(site.in(1), 3, "the scores");
  const Expr scores = b.transpose(keep_best(widen(site.in(1)), candidate_limit), {0, 2, 1});
  const NmsOptions options{.center_boxes = format == nv::BoundingBoxFormat::kCENTER_SIZES,
                           .iou_threshold = site.has(3) ? site.in(3) : Value{},
                           .score_threshold = site.has(4) ? site.in(4) : b.scalar(DType::f32, 0),
                           .max_per_class = site.in(2)};
  Expr rows = non_max_suppression(site.in(0), scores, options);
  rows = sort_rows(rows, gather_nd(scores, rows, 0), true);
  rows = sort_rows(rows, pick(rows, 1, 0), false);
  return {cast(rows, to_dtype(indices)), b.dim_value(rows.shape()[0], DType::i32)};
}

}  // namespace ingot::layers
