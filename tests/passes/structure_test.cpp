#include "ir/builder.h"
#include "ir/text.h"
#include "passes/optimized.h"

namespace ingot {
namespace {

TEST(Folding, ComputesConstantsAndLeavesBroadcastsLazy) {
  const Graph graph = optimized(R"(
    graph(%x: f32[n, 300, 200]) {
      %w = f32[200, 300]
      %t = transpose(%w) {perm = [1, 0]}
      %r = reshape(%t) {shape = [1, 300, 200]}
      %b = broadcast(%r) {shape = [n, 300, 200]}
      %e = exp(%b)
      %y = add(%x, %e)
      return %y
    })");
  EXPECT_EQ(outline(graph), "add");
  EXPECT_EQ(find_node(graph, "constant").results[0], (Type{DType::f32, {1, 300, 200}}));
}

TEST(Folding, RefusesToGrowWithoutBound) {
  const Graph graph = parse_graph(R"(
    graph() {
      %column = f32[50000, 1]
      %row = f32[1, 50000]
      %y = matmul(%column, %row)
      return %y
    })");
  EXPECT_EQ(outline(optimize(graph, {})), "matmul");
}

TEST(Folding, LeavesAFaultToTheInferenceThatReachesIt) {
  const Graph graph = parse_graph(R"(
    graph() {
      %table = f32[4]
      %index = i64[2](0, 9)
      %y = gather(%table, %index) {axis = 0}
      return %y
    })");
  EXPECT_EQ(outline(optimize(graph, {})), "gather");
}

TEST(Simplify, DropsIdentitiesDuplicatesAndDeadCode) {
  EXPECT_EQ(outline(optimized(R"(
    graph(%x: f32[n, 4]) {
      %a = mul(%x, 1)
      %b = add(%a, 0)
      %c = tanh(%b)
      %d = tanh(%x)
      %unused = exp(%x)
      %y = sub(%c, %d)
      check() {low = 1, high = n, message = "always true"}
      return %y
    })")),
            "tanh sub");
}

TEST(Simplify, PutsABiasSecond) {
  const Graph graph = optimized("graph(%x: f32[n, 4]) { %y = add(2, %x)  return %y }");
  EXPECT_EQ(find_node(graph, "add").inputs.front(), graph.inputs().front());
}

TEST(Simplify, TurnsRegularGathersIntoSlices) {
  EXPECT_EQ(work_of(optimized(R"(
    graph(%x: f32[n, 9]) {
      %even = i64[2, 2](0, 2, 4, 6)
      %last = i64[](-1)
      %wraps = i64[2](-1, 0)
      %a = gather(%x, %even) {axis = 1}
      %b = gather(%x, %last) {axis = 1}
      %c = gather(%x, %wraps) {axis = 1}
      return %a, %b, %c
    })")),
            "gather");
}

TEST(Simplify, AGatherOfEveryPositionIsItsOperand) {
  EXPECT_EQ(work_of(optimized(R"(
    graph(%x: f32[n, 5]) {
      %rows = iota() {type = i64[n, 2, 5, 1], axis = 0}
      %columns = iota() {type = i64[n, 2, 5, 1], axis = 2}
      %pairs = concat(%rows, %columns) {axis = 3}
      %i = slice(%pairs) {size = [n, 2, 5, 1]}
      %j = slice(%pairs) {start = [0, 0, 0, 1], size = [n, 2, 5, 1]}
      %y = gather(%x, %i, %j) {axis = 0}
      return %y
    })")),
            "");
}

TEST(Simplify, RejoinsSlicesInAConcatenation) {
  const Graph graph = optimized(R"(
    graph(%x: f32[n, 8]) {
      %a = slice(%x) {size = [n, 4]}
      %b = slice(%x) {start = [0, 4], size = [n, 4]}
      %c = relu(%b)
      %y = concat(%a, %b, %c) {axis = 1}
      return %y
    })");
  EXPECT_EQ(find_node(graph, "concat").inputs.front(), graph.inputs().front());
}

TEST(Layouts, AConvolutionalNetworkKeepsOneTransposeAtEachEnd) {
  EXPECT_EQ(outline(optimized(R"(
    graph(%x: f32[n, 3, 6, 6]) {
      %w1 = f32[4, 3, 3, 3]
      %w2 = f32[5, 3, 3, 8]
      %gain = f32[1, 4, 1, 1]
      %shift = f32[1, 4, 1, 1]
      %a = transpose(%x) {perm = [0, 2, 3, 1]}
      %b = conv(%a, %w1)
      %c = transpose(%b) {perm = [0, 3, 1, 2]}
      %gains = broadcast(%gain) {shape = [n, 4, 4, 4]}
      %shifts = broadcast(%shift) {shape = [n, 4, 4, 4]}
      %d = sub(%c, %shifts)
      %e = mul(%d, %gains)
      %f = add(%e, %shifts)
      %g = relu(%f)
      %h = tanh(%g)
      %i = concat(%g, %h) {axis = 1}
      %j = pad(%i, 0) {before = [0, 0, 1, 1], after = [0, 0, 1, 1]}
      %k = transpose(%j) {perm = [0, 2, 3, 1]}
      %l = conv(%k, %w2)
      %y = transpose(%l) {perm = [0, 3, 1, 2]}
      return %y
    })")),
            "transpose conv add relu tanh concat conv transpose");
}

TEST(Layouts, AResidualFollowsItsProductDirectly) {
  const Graph graph = optimized(R"(
    graph(%x: f32[n, 5, 8]) {
      %w = f32[8, 8]
      %a = transpose(%x) {perm = [1, 0, 2]}
      %b = reshape(%a) {shape = [5 * n, 8]}
      %c = matmul(%b, %w)
      %d = reshape(%c) {shape = [5, n, 8]}
      %e = transpose(%d) {perm = [1, 0, 2]}
      %y = add(%e, %x)
      return %y
    })");
  EXPECT_EQ(outline(graph), "matmul add");
}

TEST(Shrinking, ComputesOnlyTheTokenThatIsRead) {
  const Graph graph = optimized(R"(
    graph(%x: f32[n, 5, 2, 4]) {
      %w = f32[8, 8]
      %a = attention(%x, %x, %x) {scale = 0.5}
      %b = reshape(%a) {shape = [n, 5, 8]}
      %c = normalize(%b) {axes = [2], epsilon = 1e-5}
      %d = matmul(%c, %w)
      %e = add(%d, %b)
      %y = slice(%e) {start = [0, 1, 0], size = [n, 1, 8]}
      return %y
    })");
  EXPECT_EQ(find_node(graph, "attention").results[0].shape[1], 1);
}

TEST(Affine, LeavesAProductThatOthersRead) {
  EXPECT_EQ(outline(optimized(R"(
    graph(%x: f32[n, 8]) {
      %w = f32[8, 8]
      %a = matmul(%x, %w)
      %y = mul(%a, 3)
      return %a, %y
    })")),
            "matmul mul");
}

TEST(Affine, KeepsTheProductsNameAndPin) {
  const Graph graph = optimized(R"(
    graph(%x: f32[n, 8]) {
      %w = f32[8, 8]
      %a = matmul(%x, %w) @{sources = ["dense"], storage = f32}
      %y = mul(%a, 3) @{sources = ["scale"]}
      return %y
    })",
                                {.narrow_float = DType::f16});
  EXPECT_EQ(outline(graph), "matmul");
  EXPECT_EQ(find_node(graph, "matmul").notes.sources, (std::vector<std::string>{"dense", "scale"}));
}

TEST(Siblings, ShareOneProductAndItsEpilogue) {
  EXPECT_EQ(outline(optimized(R"(
    graph(%x: f32[n, 8]) {
      %w1 = f32[8, 16]
      %w2 = f32[8, 8]
      %a = matmul(%x, %w1)
      %b = add(%a, 0.5)
      %c = relu(%b)
      %d = matmul(%x, %w2)
      %e = add(%d, -0.25)
      %f = relu(%e)
      return %c, %f
    })")),
            "matmul add relu slice slice");
}

TEST(Regions, AreOptimizedToo) {
  const Graph graph = optimized(R"(
    graph(%c: boolean[], %x: f32[n]) {
      %y = if(%c, %x) {then = graph(%a: f32[n]) {
        %s = sigmoid(%a)
        %b = mul(%a, %s)
        return %b
      }, else = graph(%a: f32[n]) { return %a }, results = [f32[n]]}
      return %y
    })");
  EXPECT_EQ(outline(*find_node(graph, "if").op.regions().front()), "silu");
}

TEST(Pipeline, TakesALongChainWithoutDeepRecursion) {
  Graph graph;
  Builder b(graph);
  Expr x = b.input("x", {DType::f32, {2, 3}});
  Expr constant = b.constant(Tensor::from_doubles(DType::f32, {2}, std::array{0.5, 1.0}));
  for (int i = 0; i < 5000; ++i) {
    x = b.transpose(b.map(Fn::tanh, {x}), {1, 0});
    constant = b.map(Fn::cos, {constant});
  }
  b.output("y", x);
  b.output("fixed point", constant);
  const Graph result = optimize(graph, {.narrow_float = DType::f16});
  EXPECT_EQ(result.nodes().size(), 5002);
  EXPECT_NEAR(result.outputs()[1].value.producer<Constant>()->value.to_doubles()[0], 0.739085, 1e-6);
}

TEST(MergeSummands, JoinsAStridedShortcutToItsBlock) {
  const Graph graph = optimized(R"(
    graph(%x: f32[n, 7, 7, 8], %h: f32[n, 4, 4, 16]) {
      %v = f32[32, 1, 1, 8]
      %w = f32[32, 1, 1, 16]
      %shortcut = conv(%x, %v) {strides = [2, 2]}
      %main = conv(%h, %w)
      %biased = add(%main, 0.5)
      %y = add(%shortcut, %biased)
      return %y
    })");
  EXPECT_EQ(outline(graph), "slice concat conv add");
}

}  // namespace
}  // namespace ingot
