// Random graphs of the IR itself, rich in the views, broadcasts and odd extents that exporters rarely write.
// INGOT_TEST_GRAPHS sets how many are tried, and INGOT_TEST_SEED the first.

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "backends/reference/evaluate.h"
#include "ir/builder.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "support/system.h"
#include "testing/tensors.h"

namespace ingot {
namespace {

class RandomGraph {
 public:
  explicit RandomGraph(uint32_t seed) : random_(seed) {
    const Dim n = b_.fresh_symbol("n", {below(4) == 0 ? 0 : 1, 8}, 2);
    Shape shape(2 + below(3));
    for (Dim& extent : shape) extent = pick<Dim>({1, 2, 3, 4, 6, 8, n, n});
    values_.push_back(b_.input("x", {DType::f32, shape}));
    for (int steps = 3 + below(12); steps > 0; --steps) {
      const Expr y = step(below(3) == 0 ? pick(values_) : values_.back());
      if (y.rank() >= 1 && y.rank() <= 5 && y.type().count().typical() <= 2000) values_.push_back(y);
    }
    b_.output("y", values_.back());
    b_.output("z", pick(values_));
  }

  const Graph& graph() const { return graph_; }

 private:
  int below(int64_t limit) { return static_cast<int>(random_() % limit); }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[below(std::ssize(choices))];
  }

  Expr weights(const Shape& shape) { return b_.constant(random_tensor(DType::f32, typical(shape), random_())); }

  /// A constant, a reduction of x, or an earlier value of its shape.
  Expr partner(Expr x) {
    const Expr other = pick(values_);
    if (other.shape() == x.shape()) return other;
    if (below(3) == 0) return b_.reduce(Combine::sum, x, {below(x.rank())}) * 0.25;
    Shape shape = x.shape();
    for (Dim& extent : shape) extent = extent.is_constant() && below(3) == 0 ? extent : 1;
    return weights(shape);
  }

  Expr transposed(Expr x) {
    Ints perm(x.rank());
    std::ranges::iota(perm, 0);
    std::ranges::shuffle(perm, random_);
    return b_.transpose(x, perm);
  }

  Expr reshaped(Expr x, int axis) {
    Shape shape = x.shape();
    if (axis > 0 && below(3) != 0) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis--);
      if (below(2) == 0) return b_.reshape(x, shape);
    }
    const Dim factor = pick<Dim>({1, 2, 3, 4});
    const auto rest = exact_div(shape[axis], factor);
    if (!rest) return b_.reshape(x, shape);
    shape[axis] = *rest;
    shape.insert(shape.begin() + axis + below(2), factor);
    return b_.reshape(x, shape);
  }

  Expr repeated(Expr x, int axis) {
    Shape shape = x.shape();
    shape.insert(shape.begin() + axis, 1 + below(3));
    return b_.broadcast(b_.unsqueeze(x, axis), shape);
  }

  Expr sliced(Expr x, int axis) {
    const Dim extent = x.shape()[axis];
    const Dim half = floor_div(extent, 2);
    const Expr tail = b_.slice(x, axis, half, extent - half);
    return pick<Expr>({tail, b_.slice(x, axis, 0, half, 2), b_.slice(x, axis, extent - 1, extent, -1),
                       b_.concat({b_.slice(x, axis, 0, half), tail, x}, axis)});
  }

  Expr gathered(Expr x, int axis) {
    const int64_t extent = x.shape()[axis].range().min;
    if (extent <= 0 || below(3) == 0) return b_.gather(x, b_.iota({DType::i32, {x.shape()[axis]}}, 0), axis);
    const auto shape = pick<Ints>({{}, {1}, {2}, {2, 1}, {2, 2}});
    const auto limit = static_cast<double>(extent);
    return b_.gather(x, b_.constant(random_tensor(DType::i64, shape, random_(), -limit, limit)), axis);
  }

  Expr padded(Expr x, int axis) {
    Pad pad{Shape(x.rank(), 0), Shape(x.rank(), 0)};
    pad.before[axis] = below(2);
    pad.after[axis] = below(3);
    return b_.add(pad, {x, b_.scalar(DType::f32, below(2))});
  }

  Expr multiplied(Expr x) {
    const Dim channels = x.shape().back();
    if (x.rank() < 2 || !channels.is_constant()) return x;
    const Dim outputs = pick<Dim>({1, 3, 8, 8});
    if (x.rank() == 2 || below(2) == 0) return b_.matmul(x, weights({channels, outputs}));
    const size_t axes = x.rank() - 2;
    const int reach = below(2);
    Shape shape(x.rank(), 1 + 2 * reach);
    shape.front() = outputs;
    shape.back() = channels;
    const Window window{Ints(axes, 1 + below(2)), Ints(axes, 1), Shape(axes, reach), Shape(axes, reach)};
    return b_.add(Conv{window, Ints(axes, 1)}, {x, weights(shape)});
  }

  Expr joined(Expr x, Expr y) {
    if (x.shape() != y.shape()) return x;
    return below(2) == 0 ? x + y : b_.concat({x, y}, below(x.rank()));
  }

  Expr attended(Expr x) {
    if (x.rank() < 2) return x;
    const Expr scores = b_.matmul(x, b_.move_axis(x, x.rank() - 1, x.rank() - 2)) * 0.125;
    return b_.matmul(b_.add(Softmax{}, {below(2) == 0 ? scores + partner(scores) : scores}), x);
  }

  Expr step(Expr x) {
    const int axis = below(x.rank());
    switch (below(20)) {
      case 0:
      case 1:
      case 2: return transposed(x);
      case 3:
      case 4:
      case 5: return reshaped(x, axis);
      case 6: return repeated(x, axis);
      case 7: return sliced(x, axis);
      case 8: return gathered(x, axis);
      case 9: return padded(x, axis);
      case 10:
      case 11: return multiplied(x);
      case 12: return joined(multiplied(x), multiplied(x));
      case 13: return attended(x);
      case 14: return b_.add(Normalize{{axis}, 0.5, below(2) == 0}, {x});
      case 15: return below(2) == 0 ? b_.reduce(Combine::sum, x, {axis}) : b_.add(Scan{Combine::sum, axis}, {x});
      case 16: return b_.map(pick<Fn>({Fn::tanh, Fn::relu, Fn::sigmoid, Fn::neg}), {x});
      default: {
        const Expr other = partner(x);
        const Fn fn = pick<Fn>({Fn::add, Fn::add, Fn::sub, Fn::mul, Fn::max});
        return below(2) == 0 ? b_.map(fn, {x, other}) : b_.map(fn, {other, x});
      }
    }
  }

  std::mt19937 random_;
  Graph graph_;
  Builder b_{graph_};
  std::vector<Expr> values_;
};

/// Sums may cancel, so the error counts against values of 1 where the expected ones are smaller.
void expect_same_values(const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(actual.shape, expected.shape);
  double peak = 1;
  double error = 0;
  for (int64_t i = 0; i < expected.count(); ++i) {
    const float wanted = expected.values<float>()[i];
    const double difference = std::abs(actual.values<float>()[i] - wanted);
    peak = std::max<double>(peak, std::abs(wanted));
    error = difference <= error ? error : difference;
    ASSERT_FALSE(std::isnan(error));
  }
  ASSERT_LE(error, 1e-4 * peak);
}

void expect_equivalent(const Graph& graph) {
  const Graph result = optimize(graph, {});
  verify(result);
  verify(optimize(graph, {.narrow_float = DType::f16}));
  for (const int64_t n : {graph.symbols()->all().front().range().min, int64_t{3}}) {
    const std::vector<Tensor> inputs = random_inputs(graph, {{"n", n}});
    const std::vector<Tensor> expected = evaluate(graph, inputs);
    const std::vector<Tensor> actual = evaluate(result, inputs);
    for (size_t i = 0; i < expected.size(); ++i) expect_same_values(actual[i], expected[i]);
  }
}

TEST(RandomGraphs, KeepTheirMeaningThroughAllPasses) {
  const int first = std::stoi(environment_variable("INGOT_TEST_SEED").value_or("0"));
  const int count = std::stoi(environment_variable("INGOT_TEST_GRAPHS").value_or("500"));
  for (int seed = first; seed < first + count; ++seed) {
    const RandomGraph random(seed);
    EXPECT_NO_THROW(expect_equivalent(random.graph()));
    ASSERT_FALSE(HasFailure()) << "seed " << seed << ":\n" << print(remove_dead_nodes(random.graph()), {.types = true});
  }
}

}  // namespace
}  // namespace ingot
