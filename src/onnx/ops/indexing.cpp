#include "network/lowering/indexing.h"

#include "network/lowering/control.h"
#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "network/lowering/numeric.h"
#include "onnx/operators.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

Expr indices(const Context& n) { return n.input(1).dtype() == DType::i32 ? n.input(1) : cast(n.input(1), DType::i64); }

Results gather(const Context& n) {
  const Expr x = n.input(0);
  const int axis = n.axis(x.rank(), 0);
  // One known index is a view, which costs nothing.
  if (const auto index = indices(n).rank() == 0 ? known_dims(indices(n)) : std::nullopt) {
    return pick(x, axis, (*index)[0] + is_less((*index)[0], 0) * x.shape()[axis]);
  }
  return n.b.gather(x, indices(n), axis);
}

Results take_elements(const Context& n) {
  return gather_elements(n.input(0), indices(n), n.axis(n.input(0).rank(), 0));
}

Results take_nd(const Context& n) {
  return gather_nd(n.input(0), indices(n), resolve_axis(n.integer("batch_dims", 0), n.input(0).rank()));
}

/// `put` takes (data, updates, combine).
Expr scatter(const Context& n, const auto& put) {
  const Expr x = n.input(0);
  const Expr updates = n.input(2);
  if (n.text("reduction", "") != "mean") {
    return put(x, updates, n.choice<Combine>("reduction", "none", {"add", "mul", "max", "min", "none"}));
  }
  const DType wide = is_float(x.dtype()) ? DType::f64 : x.dtype() == DType::u64 ? DType::u64 : DType::i64;
  const Expr sums = put(cast(x, wide), cast(updates, wide), Combine::sum);
  const Expr counts = put(n.b.full({wide, x.shape()}, 1), n.b.full({wide, updates.shape()}, 1), Combine::sum);
  return cast(is_float(wide) ? sums / counts : floor_divide(sums, counts), x.dtype());
}

Results put_elements(const Context& n) {
  return scatter(n, [&](Expr x, Expr updates, Combine combine) {
    return scatter_elements(x, indices(n), updates, n.axis(x.rank(), 0), combine);
  });
}

Results put_nd(const Context& n) {
  return scatter(n, [&](Expr x, Expr updates, Combine combine) { return scatter_nd(x, indices(n), updates, combine); });
}

Results tensor_scatter(const Context& n) {
  const Expr cache = n.input(0);
  const Expr update = n.input(1, cache.rank());
  const int axis = n.axis(cache.rank(), -2);
  Expr place = positions(n.b, update.shape()[axis], DType::i64, axis, cache.rank());
  if (n.has(2)) place = place + along(n.input(2), 0, cache.rank());
  if (n.choice("mode", "linear", {"linear", "circular"}) == 1)
    place = floor_remainder(place, n.b.dim_value(cache.shape()[axis]));
  return scatter_elements(cache, n.b.broadcast(place, update.shape()), update, axis);
}

Results compress(const Context& n) {
  const Expr x = n.has("axis") ? n.input(0) : flatten(n.input(0));
  return n.b.gather(x, true_positions(n.input(1, 1)), n.axis(x.rank(), 0));
}

Results find_nonzero(const Context& n) { return nonzero(n.input(0)); }

Results encode_one_hot(const Context& n) {
  const Dim depth = read_extents(cast_keeping_dims(as_scalar(n.input(1)), DType::i64))[0];
  return one_hot(n.input(0), depth, n.input(2), n.axis(n.input(0).rank() + 1, -1));
}

Results reverse_sequences(const Context& n) {
  const int rank = n.input(0).rank();
  return reverse_sequence(n.input(0), n.input(1), resolve_axis(n.integer("batch_axis", 1), rank),
                          resolve_axis(n.integer("time_axis", 0), rank));
}

Results best_k(const Context& n) {
  const Dim k = n.has("k") ? n.count("k") : read_extents(as_scalar(n.input(1)))[0];
  const auto [values, places] = top_k(n.input(0), n.axis(n.input(0).rank(), -1), k, n.flag("largest", true));
  return {values, places};
}

Results suppress(const Context& n) {
  const auto given = [&](size_t i) { return n.has(i) && n.input(i).type().count() != 0 ? n.optional(i) : Value(); };
  return non_max_suppression(n.input(0, 3), n.input(1),
                             {n.flag("center_point_box"), given(3), given(4), given(2) ? given(2) : n.b.dim_value(0)});
}

Expr sorting_order(Expr keys) { return top_k(keys, 0, keys.shape()[0], false).second; }

/// The stable order of a matrix's rows: sorted by each column in turn, the last one first.
Expr row_order(Expr rows) {
  Builder& b = *rows.builder;
  if (rows.shape()[1] == 1) return sorting_order(flatten(rows));
  const RegionBody by_column = [](Builder& inner, std::span<const Value> arguments) -> std::vector<Value> {
    const Expr keys = inner.gather(inner.gather(arguments[2], arguments[0], 1), arguments[1], 0);
    return {inner.scalar(DType::boolean, 1), inner.gather(arguments[1], sorting_order(keys), 0)};
  };
  const Value initial = positions(b, rows.shape()[0]);
  const Value reversed = reverse(rows, 1);
  return b(loop(b, b.dim_value(rows.shape()[1]), {}, {&initial, 1}, {&reversed, 1}, by_column)[0]);
}

Expr inverse_permutation(Expr order) {
  return scatter_elements(order, order, positions(*order.builder, order.shape()[0]), 0);
}

Results unique(const Context& n) {
  Builder& b = n.b;
  const Expr x = n.has("axis") ? n.input(0) : flatten(n.input(0));
  const int axis = n.axis(x.rank(), 0);
  const Dim count = x.shape()[axis];
  const Expr moved = b.move_axis(x, axis, 0);
  const Expr rows = b.reshape(moved, {count, product(extents(moved.shape(), 1))});

  // Equal rows form runs once they are sorted.
  const Expr order = row_order(rows);
  const Expr previous = b.gather(order, maximum(positions(b, count) - 1, 0), 0);
  const Expr differs =
      b.reduce(Combine::max, negation(equal(b.gather(rows, order, 0), b.gather(rows, previous, 0))), {1});
  const Expr starts_run = either(flatten(differs), equal(positions(b, count), 0));
  const Expr starts = true_positions(starts_run);
  const Expr ends = b.slice(b.concat({starts, b.dim_values({count})}, 0), 0, 1, starts.shape()[0]);
  const Expr run = cumulative(Combine::sum, cast(starts_run, DType::i64), 0, false, false) - 1;

  Expr first = b.gather(order, starts, 0);
  Expr inverse = b.gather(run, inverse_permutation(order), 0);
  Expr counts = ends - starts;
  if (!n.flag("sorted", true)) {
    const Expr by_appearance = sorting_order(first);
    first = b.gather(first, by_appearance, 0);
    counts = b.gather(counts, by_appearance, 0);
    inverse = b.gather(inverse_permutation(by_appearance), inverse, 0);
  }
  return {b.gather(x, first, axis), first, inverse, counts};
}

}  // namespace

Family indexing_operators() {
  return {"Indexing and selection",
          {
              {"Compress", compress, "axis"},
              {"Gather", gather, "axis"},
              {"GatherElements", take_elements, "axis"},
              {"GatherND", take_nd, "batch_dims"},
              {"NonMaxSuppression", suppress, "center_point_box"},
              {"NonZero", find_nonzero},
              {"OneHot", encode_one_hot, "axis"},
              {"ReverseSequence", reverse_sequences, "batch_axis time_axis"},
              {"Scatter", put_elements, "axis"},
              {"ScatterElements", put_elements, "axis reduction"},
              {"ScatterND", put_nd, "reduction"},
              {"TensorScatter", tensor_scatter, "axis mode"},
              {"TopK", best_k, "axis k largest sorted", "Always sorted"},
              {"Unique", unique, "axis sorted"},
          }};
}

}  // namespace ingot::onnx
