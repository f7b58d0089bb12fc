#include <algorithm>

#include "network/lowering/control.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "network/lowering/numeric.h"
#include "onnx/operators.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

Results matmul(const Context& n) { return cast(n.b.matmul(n.input(0), n.input(1)), n.input(0).dtype()); }

Results gemm(const Context& n) {
  const auto operand = [&](Expr x, const char* flag) {
    return n.flag(flag) && x.rank() > 1 ? n.b.move_axis(x, x.rank() - 1, x.rank() - 2) : x;
  };
  const auto scaled = [](Expr x, double factor) { return factor == 1 ? x : cast(to_float(x) * factor, x.dtype()); };
  Expr y = scaled(n.b.matmul(operand(n.input(0), "transA"), operand(n.input(1, 2), "transB")), n.real("alpha", 1));
  if (n.has(2) && n.real("beta", 1) != 0)
    y = y + n.b.broadcast(scaled(cast(n.input(2), y.dtype()), n.real("beta", 1)), y.shape());
  return cast(y, n.input(0).dtype());
}

Results contract(const Context& n) { return einsum(n.b, n.text("equation"), n.tensors()); }

/// Multiplies by every group's weights and picks from the results: gathering weights for each row would move far more.
Results grouped_matmul(const Context& n) {
  Builder& b = n.b;
  Expr all = b.matmul(n.input(0, 2), n.flag("transB") ? b.transpose(n.input(1, 3), {0, 2, 1}) : n.input(1, 3));
  if (n.has(3)) all = all + b.unsqueeze(cast(n.input(3, 2), all.dtype()), 1);
  const Expr groups = n.input(2, 2);
  return cast(b.add(Gather{.axis = 0}, {all, groups, b.iota(groups.type(), 0)}), n.input(0).dtype());
}

/// One step of Gaussian elimination with partial pivoting, on (column, [batch, n, n], the determinants so far).
std::vector<Value> eliminate_column(Builder& b, std::span<const Value> arguments) {
  const Expr k = b(arguments[0]);
  const Expr row = positions(b, arguments[1].shape()[1]);
  const Expr candidates = where(less(row, k), -1, call(Fn::abs, b.gather(arguments[1], k, 2)));
  const Expr best = top_k(candidates, 1, 1, true).second;
  const Expr order = where(equal(row, k), best, where(equal(row, best), k, row));
  const Expr matrices = b.add(Gather{.axis = 1, .batch_rank = 1}, {arguments[1], order});

  const Expr column = b.gather(matrices, k, 2);
  const Expr pivot = b.unsqueeze(b.gather(column, k, 1), 1);
  const Expr factors = where(either(less_equal(row, k), equal(pivot, 0)), 0, column / pivot);
  return {b.scalar(DType::boolean, 1), matrices - b.unsqueeze(factors, 2) * b.unsqueeze(b.gather(matrices, k, 1), 1),
          where(equal(best, k), pivot, 0 - pivot) * arguments[2]};
}

Results determinant(const Context& n) {
  Builder& b = n.b;
  const Expr x = widen(n.input(0));
  require_min_rank(x, 2, "the input");
  const Shape batch = extents(x.shape(), 0, x.rank() - 2);
  const Dim size = x.shape().back();
  b.require_equal(x.shape()[x.rank() - 2], size, "the matrices must be square");
  const std::array<Value, 2> initial = {b.reshape(x, {product(batch), size, size}),
                                        b.full({x.dtype(), {product(batch), 1}}, 1)};
  return cast(b.reshape(loop(b, b.dim_value(size), {}, initial, {}, eliminate_column)[1], batch), n.input(0).dtype());
}

/// [grams, rows]: how often each of `grams`, [grams, length], occurs in each row with its elements `step` apart.
Expr count_grams(Expr rows, Expr grams, int64_t step) {
  Builder& b = *rows.builder;
  const Dim length = grams.shape()[1];
  const Dim places = max(rows.shape()[1] - (length - 1) * step, 0);
  const Expr windows =
      b.gather(rows, positions(b, places, DType::i64, 0, 2) + positions(b, length) * b.dim_value(step), 1);
  const Expr matches = b.reduce(Combine::min, equal(windows, b.reshape(grams, {grams.shape()[0], 1, 1, length})), {3});
  return b.reshape(b.reduce(Combine::sum, cast(matches, DType::f32), {2, 3}), {grams.shape()[0], rows.shape()[0]});
}

Results tf_idf(const Context& n) {
  constexpr int64_t kMaxSkip = 256;
  Builder& b = n.b;
  const Expr rows = cast(n.input(0).rank() == 1 ? b.unsqueeze(n.input(0), 0) : n.input(0, 2), DType::i64);
  const auto listed = [&](const Ints& values) {
    return b.constant(Tensor::from_integers(DType::i64, {std::ssize(values)}, values));
  };
  const Ints pool = n.integers("pool_int64s");
  const Ints outputs = n.integers("ngram_indexes");
  require(!outputs.empty() && std::ranges::min(outputs) >= 0, "'ngram_indexes' must list positions of the output");
  if (n.integer("max_skip_count") > kMaxSkip) unsupported("'max_skip_count' is beyond the limit of {}", kMaxSkip);
  Ints starts = n.integers("ngram_counts");
  starts.push_back(std::ssize(pool));

  Expr counts = b.full({DType::f32, {Dim(std::ranges::max(outputs)) + 1, rows.shape()[0]}}, 0);
  for (int64_t length = 1, first = 0; length < std::ssize(starts) && length <= n.count("max_gram_length"); ++length) {
    const int64_t count = (starts[length] - starts[length - 1]) / length;
    const Expr grams = b.reshape(b.slice(listed(pool), 0, starts[length - 1], count * length), {count, length});
    const int64_t steps = length < n.count("min_gram_length") ? 0 : length == 1 ? 1 : n.integer("max_skip_count") + 1;
    for (int64_t step = 1; step <= steps; ++step) {
      counts = b.add(Scatter{Combine::sum},
                     {counts, count_grams(rows, grams, step), b.slice(listed(outputs), 0, first, count)});
    }
    first += count;
  }
  Expr y = b.transpose(counts, {1, 0});
  const int mode = n.choice("mode", "", {"TF", "IDF", "TFIDF"});
  const std::vector<double> weights = n.reals("weights");
  if (mode == 1) y = minimum(y, 1);
  if (mode != 0 && !weights.empty())
    y = y * b.constant(Tensor::from_doubles(DType::f32, {std::ssize(weights)}, weights));
  return n.input(0).rank() == 1 ? b.squeeze(y, 0) : y;
}

}  // namespace

Family algebra_operators() {
  return {"Linear algebra",
          {
              {"Det", determinant},
              {"Einsum", contract, "equation"},
              {"Gemm", gemm, "alpha beta transA transB"},
              {"GroupedMatMul", grouped_matmul, "transB", "Computes every group for every row"},
              {"MatMul", matmul},
              {"TfIdfVectorizer", tf_idf,
               "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s weights",
               "Of integers"},
          }};
}

}  // namespace ingot::onnx
