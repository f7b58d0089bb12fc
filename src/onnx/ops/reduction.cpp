#include <algorithm>

#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "network/lowering/numeric.h"
#include "onnx/operators.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

/// Reduces the axes to extent 1.
using Reducer = Expr (*)(Expr x, const Ints& axes);

template <Combine combine>
Expr combined(Expr x, const Ints& axes) {
  return axes.empty() ? x : x.builder->reduce(combine, x, axes);
}

constexpr Reducer kSum = combined<Combine::sum>;

Expr mean(Expr x, const Ints& axes) { return axes.empty() ? x : x.builder->mean(x, axes); }
Expr sum_of_squares(Expr x, const Ints& axes) { return kSum(x * x, axes); }
Expr l1_norm(Expr x, const Ints& axes) { return kSum(call(Fn::abs, x), axes); }
Expr l2_norm(Expr x, const Ints& axes) { return call(Fn::sqrt, sum_of_squares(to_float(x), axes)); }
Expr log_sum(Expr x, const Ints& axes) { return call(Fn::log, kSum(to_float(x), axes)); }
Expr soft_maximum(Expr x, const Ints& axes) { return axes.empty() ? x : log_sum_exp(x, axes); }

template <Reducer reducer>
Results reduce(const Context& n) {
  const Expr x = n.input(0);
  Ints axes = resolve_axes(n.axes(1).value_or(Ints{}), x.rank());
  if (axes.empty() && !n.flag("noop_with_empty_axes")) axes = axis_range(0, x.rank());
  std::ranges::sort(axes);
  const Expr y = cast(reducer(widen(x), axes), x.dtype());
  if (n.flag("keepdims", true)) return y;
  Shape kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::contains(axes, axis)) kept.push_back(x.shape()[axis]);
  }
  return n.b.reshape(y, kept);
}

template <Reducer reducer>
Results global_pool(const Context& n) {
  const Expr x = n.input(0);
  require_min_rank(x, 2, "the input");
  return cast(reducer(widen(x), axis_range(2, x.rank())), x.dtype());
}

Expr p_norm(Expr x, const Ints& axes, int64_t p) {
  const auto exponent = [&](double value) { return x.builder->scalar(x.dtype(), value); };
  return power(kSum(power(call(Fn::abs, x), exponent(static_cast<double>(p))), axes),
               exponent(1.0 / static_cast<double>(p)));
}

Results global_lp_pool(const Context& n) {
  const Expr x = n.input(0);
  return cast(p_norm(widen(x), axis_range(2, x.rank()), n.count("p", 2)), x.dtype());
}

Results lp_normalization(const Context& n) {
  const Expr x = widen(n.input(0));
  const Expr norm = p_norm(x, {n.axis(x.rank(), -1)}, n.count("p", 2));
  return cast(where(equal(norm, 0), 0, x / norm), n.input(0).dtype());
}

template <bool largest>
Results arg_extreme(const Context& n) {
  const Expr x = n.input(0);
  const int axis = n.axis(x.rank(), 0);
  const Expr place = n.flag("select_last_index")
                         ? n.b.dim_value(x.shape()[axis] - 1) - top_k(reverse(x, axis), axis, 1, largest).second
                         : top_k(x, axis, 1, largest).second;
  return n.flag("keepdims", true) ? place : n.b.squeeze(place, axis);
}

template <Combine combine>
Results running(const Context& n) {
  const Ints axis = n.constant(1, "the axis").to_integers();
  require(axis.size() == 1, "there must be one axis");
  return cumulative(combine, n.input(0), resolve_axis(axis[0], n.input(0).rank()), n.flag("exclusive"),
                    n.flag("reverse"));
}

/// Hillis and Steele's scan. One shift for the whole axis would lose the early sums wherever later values dwarf them.
Results log_cum_sum_exp(const Context& n) {
  Expr y = to_float(n.input(0));
  const int axis = n.axis(y.rank(), 0);
  const Dim extent = y.shape()[axis];
  for (int64_t step = 1; step < std::min<int64_t>(extent.range().max, int64_t{1} << 40); step *= 2) {
    const Expr earlier = slice_beyond(y, axis, -step, extent, 1, Outside::fill, n.b.scalar(y.dtype(), -kInfinity));
    const Expr larger = maximum(y, earlier);
    y = where(is_infinite(larger), larger, larger + log1p(call(Fn::exp, minimum(y, earlier) - larger)));
  }
  return cast(y, n.input(0).dtype());
}

Expr hardmax(Expr x, int axis) {
  const Expr places = positions(*x.builder, x.shape()[axis], DType::i64, axis, x.rank());
  return cast(equal(places, top_k(x, axis, 1, true).second), x.dtype());
}

/// Before opset 13 these work on `axis` and all later axes together.
template <Expr (*function)(Expr, int)>
Results along_rows(const Context& n) {
  const Expr x = n.input(0);
  if (n.node.opset >= 13) return function(x, n.axis(x.rank(), -1));
  const int axis = n.axis(x.rank(), 1);
  const Expr rows = n.b.reshape(x, join({extents(x.shape(), 0, axis), {product(extents(x.shape(), axis))}}));
  return n.b.reshape(function(rows, axis), x.shape());
}

Expr negative_log_likelihood(const Context& n, Expr log_probabilities) {
  require_min_rank(log_probabilities, 2, "the input");
  Builder& b = n.b;
  const Expr given = cast(n.input(1, log_probabilities.rank() - 1), DType::i64);
  const Expr ignored = n.has("ignore_index") ? equal(given, b.dim_value(n.integer("ignore_index")))
                                             : b.full({DType::boolean, given.shape()}, 0);
  const Expr target = where(ignored, 0, given);
  const Expr picked = b.squeeze(gather_elements(widen(log_probabilities), b.unsqueeze(target, 1), 1), 1);
  const Expr weight =
      where(ignored, 0, n.has(2) ? b.gather(widen(n.input(2, 1)), target, 0) : b.scalar(picked.dtype(), 1));
  const Expr losses = where(ignored, 0, call(Fn::neg, picked) * weight);
  const auto total = [&](Expr x) { return as_scalar(kSum(x, axis_range(0, x.rank()))); };
  const int reduction = n.choice("reduction", "mean", {"none", "sum", "mean"});
  return cast(reduction == 0   ? losses
              : reduction == 1 ? total(losses)
                               : total(losses) / total(weight),
              n.input(0).dtype());
}

Results likelihood_loss(const Context& n) { return negative_log_likelihood(n, n.input(0)); }

Results cross_entropy_loss(const Context& n) {
  const Expr log_probabilities = log_softmax(widen(n.input(0)), resolve_axis(1, n.input(0).rank()));
  return {negative_log_likelihood(n, log_probabilities), cast(log_probabilities, n.input(0).dtype())};
}

}  // namespace

Family reduction_operators() {
  constexpr std::string_view kReducing = "axes keepdims noop_with_empty_axes";
  return {"Reductions",
          {
              {"ArgMax", arg_extreme<true>, "axis keepdims select_last_index"},
              {"ArgMin", arg_extreme<false>, "axis keepdims select_last_index"},
              {"CumProd", running<Combine::product>, "exclusive reverse"},
              {"CumSum", running<Combine::sum>, "exclusive reverse"},
              {"GlobalAveragePool", global_pool<mean>},
              {"GlobalLpPool", global_lp_pool, "p"},
              {"GlobalMaxPool", global_pool<combined<Combine::max>>},
              {"Hardmax", along_rows<hardmax>, "axis"},
              {"LogCumSumExp", log_cum_sum_exp, "axis"},
              {"LogSoftmax", along_rows<log_softmax>, "axis"},
              {"LpNormalization", lp_normalization, "axis p"},
              {"NegativeLogLikelihoodLoss", likelihood_loss, "ignore_index reduction"},
              {"ReduceL1", reduce<l1_norm>, kReducing},
              {"ReduceL2", reduce<l2_norm>, kReducing},
              {"ReduceLogSum", reduce<log_sum>, kReducing},
              {"ReduceLogSumExp", reduce<soft_maximum>, kReducing},
              {"ReduceMax", reduce<combined<Combine::max>>, kReducing},
              {"ReduceMean", reduce<mean>, kReducing},
              {"ReduceMin", reduce<combined<Combine::min>>, kReducing},
              {"ReduceProd", reduce<combined<Combine::product>>, kReducing},
              {"ReduceSum", reduce<kSum>, kReducing},
              {"ReduceSumSquare", reduce<sum_of_squares>, kReducing},
              {"Softmax", along_rows<softmax>, "axis"},
              {"SoftmaxCrossEntropyLoss", cross_entropy_loss, "ignore_index reduction"},
          }};
}

}  // namespace ingot::onnx
