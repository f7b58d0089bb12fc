#include "ir/text.h"

#include <gtest/gtest.h>

#include "ir/builder.h"
#include "support/error.h"

namespace ingot {
namespace {

constexpr std::string_view kGraph = R"(symbols(n in [1, 64] ~ 8, found in [0, inf] ~ 1)
graph(%x: f32[n, 6, 3], %c: boolean[], %0: i64[1] {name = "a \"shape\"\x0a", contents = [n]}) {
  %1 = f32[2, 2, 3](1, -0, 0.1, inf, 5, 6, 7, 8, 9, 10, 11, 1e-45) {name = "w"}
  %2 = conv(%x, %1) {strides = [2], pad_after = [floor_div(n, 2)]} @{sources = ["conv"], storage = f16, magnitude = 3.5}
  %3, %4 = sort(%2) {descending = true, count = 1}
  check() {low = 2 * n, high = 100, message = "too many"}
  read_dims(%0) {symbols = [found]}
  %5 = if(%c, %x) {then = graph(%0: f32[n, 6, 3]) {
    %1 = relu(%0)
    return %1
  }, else = graph(%0: f32[n, 6, 3]) {
    return %0
  }, results = [f32[n, 6, 3]]}
  return %3 as "best", %5 as "y", %x
}
)";

std::string error_of(std::string_view text) {
  try {
    verify(parse_graph(text));
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(Text, PrintsWhatItParsed) {
  EXPECT_EQ(print(parse_graph(kGraph)), kGraph);
  EXPECT_EQ(error_of(print(parse_graph(kGraph), {.types = true})), "");
}

TEST(Text, KeepsEveryBitOfEveryDType) {
  for (size_t i = 1; i < enumerators(DType()).size(); ++i) {
    for (const int64_t count : {0, 16, 17}) {
      for (uint64_t bits = 1, round = 0; round < 20; ++round) {
        Tensor tensor = Tensor::allocate(static_cast<DType>(i), {count});
        for (uint8_t& byte : tensor.mutable_values<uint8_t>()) byte = (bits = bits * 6364136223846793005 + 1) >> 56;
        Graph graph;
        Builder b(graph);
        b.output("y", b.constant(tensor));
        std::vector<Tensor> tensors;
        const std::string text = print(graph, {.tensors = &tensors});
        const Graph parsed = parse_graph(text, {.tensors = tensors});
        ASSERT_EQ(parsed.nodes()[0]->op.as<Constant>()->value.bytes.text(), tensor.bytes.text()) << text;
      }
    }
  }
}

TEST(Text, ErrorsGiveTheLineAndTheCause) {
  EXPECT_EQ(error_of("graph(%x: f32[2]) {\n %y = relu(%z)\n return %y }"), "line 2: %z is not defined");
  EXPECT_EQ(error_of("graph(%x: f32[2], %y: f32[3]) {\n\n %z = add(%x, %y)\n return %z }"),
            "line 3: add(f32[2], f32[3]): the operands must have one shape: 2 is not 3");
  EXPECT_TRUE(error_of("graph(%x: f32[" + std::string(100000, '(')).contains("levels of nesting"));
  EXPECT_TRUE(error_of("graph() { %w = f32[100000, 100000] return %w }").contains("more than"));
}

TEST(Text, DamagedTextIsRefusedOrGivesAGraphThatPrints) {
  for (size_t at = 0; at + 2 < kGraph.size(); ++at) {
    EXPECT_NE(error_of(kGraph.substr(0, at)), "");
    for (const char replacement : {'9', '-', ' '}) {
      std::string text(kGraph);
      text[at] = replacement;
      const std::string error = error_of(text);
      EXPECT_FALSE(error.contains("internal")) << text;
      EXPECT_EQ(error.empty() ? error_of(print(parse_graph(text))) : "", "") << text;
    }
  }
}

TEST(Verify, RefusesASymbolAheadOfItsValue) {
  EXPECT_TRUE(error_of(R"(
    graph(%count: i64[]) {
      %y = iota() {type = i32[k], axis = 0}
      read_dims(%count) {symbols = [k]}
      return %y
    })")
                  .contains("k has no value yet"));
}

}  // namespace
}  // namespace ingot
