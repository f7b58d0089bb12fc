#include "ir/builder.h"

#include <gtest/gtest.h>

#include "ir/rewrite.h"
#include "ir/strides.h"
#include "ir/text.h"
#include "support/error.h"

namespace ingot {
namespace {

class Building : public ::testing::Test {
 protected:
  int64_t count_checks() const {
    return std::ranges::count_if(graph.nodes(), [](const Node* node) { return node->op.is<Check>(); });
  }

  Graph graph;
  Builder b{graph};
  Dim n = b.fresh_symbol("n", {1, 64}, 8);
  Dim m = b.fresh_symbol("m", {1, 64}, 8);
  Expr x = b.input("x", {DType::f32, {n, 3, 4}});
};

TEST_F(Building, ReusesEqualNodes) {
  b.notes.sources = {"first"};
  const Value first = x * 2;
  b.notes.sources = {"second"};
  EXPECT_EQ(Value(x * 2), first);
  EXPECT_EQ(first.node->notes.sources, (std::vector<std::string>{"first", "second"}));
  EXPECT_NE(Value(x * 3), first);
}

TEST_F(Building, MergesViews) {
  EXPECT_EQ(Value(b.move_axis(b.move_axis(x, 0, 2), 2, 0)), Value(x));
  EXPECT_EQ(Value(b.squeeze(b.unsqueeze(x, 1), 1)), Value(x));
  EXPECT_EQ(Value(b.slice(b.slice(x, 2, 3, 4, -1), 2, 3, 4, -1)), Value(x));
}

TEST_F(Building, FoldsShapeArithmetic) {
  const Expr shape = b.dim_values(x.shape());
  const Expr batch = b.gather(shape, b.dim_values({-3}), 0);
  const Expr rest = b.reduce(Combine::product, shape, {0}) / batch;
  EXPECT_EQ(known_dims(b.concat({batch * 2, rest}, 0)), (Shape{2 * n, 12}));
  EXPECT_EQ(known_dims(b.dim_value(-7) / 2), Shape{-3});
  EXPECT_EQ(known_dims(b.dim_value(100, DType::i8) * 2), std::nullopt);
}

TEST_F(Building, ChecksWhatItCanNeitherProveNorRefute) {
  b.slice(x, 0, floor_div(n, 2), n - floor_div(n, 2));
  EXPECT_EQ(count_checks(), 0);
  b.slice(x, 0, 0, m);
  b.slice(x * 2, 0, 0, m);
  EXPECT_EQ(count_checks(), 1);
  EXPECT_THROW(b.slice(x, 1, 2, 2), Error);
  EXPECT_THROW(b.reshape(x, {n, 13}), Error);
}

TEST_F(Building, MultipliesAsNumPyDoes) {
  const auto shape_of = [&](const Shape& left, const Shape& right) {
    return b.matmul(b.input("", {DType::f16, left}), b.input("", {DType::f16, right})).type();
  };
  EXPECT_EQ(shape_of({4}, {4}), (Type{DType::f32, {}}));
  EXPECT_EQ(shape_of({4}, {n, 4, 5}).shape, (Shape{n, 5}));
  EXPECT_EQ(shape_of({n, 1, 3, 4}, {2, 4, 5}).shape, (Shape{n, 2, 3, 5}));
}

TEST_F(Building, StridesFollowViews) {
  const Strided transposed = apply_view(Strided::dense({n, 3, 4}), Transpose{{2, 0, 1}}).value_or(Strided());
  EXPECT_FALSE(transposed.is_dense());
  EXPECT_EQ(apply_view(transposed, Reshape{{2, 2, 3 * n}}), (Strided{{2, 2, 3 * n}, {2, 1, 4}, 0}));
  EXPECT_EQ(apply_view(transposed, Reshape{{4 * n, 3}}), std::nullopt);

  const Dim stride = apply_view(Strided::dense({n}), Broadcast{{m}}).value_or(transposed).strides[0];
  EXPECT_EQ(stride.evaluate(Ints{1, 5}), 0);
  EXPECT_EQ(stride.evaluate(Ints{5, 5}), 1);
}

TEST(Rewriting, KeepsTheNodesThatBindLiveSymbols) {
  const Graph graph = remove_dead_nodes(parse_graph(R"(
    graph(%a: i64[], %b: i64[]) {
      read_dims(%a) {symbols = [used]}
      read_dims(%b) {symbols = [unused]}
      %dead = iota() {type = i32[unused], axis = 0}
      %y = iota() {type = i32[used], axis = 0}
      return %y
    })"));
  EXPECT_EQ(graph.nodes().size(), 4);
  verify(graph);
}

TEST(Rewriting, FixedExtentsDecideBranchesAndChecks) {
  const Graph graph = parse_graph(R"(
    graph(%x: f32[n]) {
      check() {low = n, high = 4, message = "too long"}
      %c = dim_values() {type = boolean[], values = [min(n - 1, 1)]}
      %y = if(%c, %x) {then = graph(%a: f32[n]) {
        %twice = concat(%a, %a) {axis = 0}
        return %twice
      }, else = graph(%a: f32[n]) { return %a }, results = [f32[k]], binds = [k]}
      %z = reshape(%y) {shape = [k, 1]}
      return %z
    })");
  const auto with_length = [&](int64_t length) {
    return substitute_symbols(graph, graph.symbols(), [&](const Symbol& s) { return s.name == "n" ? length : Dim(s); });
  };
  EXPECT_EQ(with_length(1).outputs()[0].value.shape(), (Shape{1, 1}));
  EXPECT_EQ(with_length(3).outputs()[0].value.shape(), (Shape{6, 1}));
  EXPECT_THROW(with_length(5), Error);
}

}  // namespace
}  // namespace ingot
