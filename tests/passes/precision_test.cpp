#include <fmt/format.h>

#include "ir/text.h"
#include "passes/optimized.h"

namespace ingot {
namespace {

/// A few roundings to 11 bits.
constexpr double kHalfTolerance = 2e-3;

PassOptions in_f16() { return {.narrow_float = DType::f16}; }
PassOptions with_bytes() { return {.byte_products = {DType::i8, DType::u8, DType::f8e4m3}}; }

DType operand_dtype(const Graph& graph, std::string_view product, int n = 0) {
  return find_node(graph, product, n).inputs[0].dtype();
}

/// Two layers, with `factor` between them.
std::string two_layers(double factor, std::string_view notes = "") {
  return fmt::format(R"(
    graph(%x: f32[n, 16]) {{
      %w1 = f32[16, 16]
      %w2 = f32[16, 16]
      %a = matmul(%x, %w1)
      %b = relu(%a)
      %c = mul(%b, {}) @{{sources = ["hidden"]}}
      %y = matmul(%c, %w2) {}
      return %y
    }})",
                     factor, notes);
}

TEST(Narrowing, GivesProductsNarrowOperandsAndWideResults) {
  const Graph graph = optimized(two_layers(2), in_f16(), kHalfTolerance);
  EXPECT_EQ(outline(graph), "cast matmul relu mul cast matmul");
  EXPECT_EQ(find_node(graph, "matmul", 1).inputs[1].dtype(), DType::f16);
  EXPECT_EQ(find_node(graph, "mul").notes.storage, DType::f16);
  EXPECT_EQ(find_node(graph, "cast").notes.storage, DType::f16);
}

TEST(Narrowing, KeepsWhatLeavesTheRangeWideAndSaysSo) {
  for (const double factor : {1e5, 1e-7}) {
    std::string said;
    PassOptions options = in_f16();
    options.log = Log([&](Severity /*severity*/, const std::string& message) { said += message; });
    const Graph graph = optimized(two_layers(factor), options, kHalfTolerance);
    EXPECT_EQ(operand_dtype(graph, "matmul", 0), DType::f16);
    EXPECT_EQ(operand_dtype(graph, "matmul", 1), DType::f32);
    EXPECT_EQ(find_node(graph, "mul").notes.storage, std::nullopt);
    EXPECT_TRUE(said.contains("hidden")) << said;
  }
}

TEST(Narrowing, BrainFloatsHaveTheRange) {
  const Graph graph = optimized(two_layers(1e5), {.narrow_float = DType::bf16}, 8 * kHalfTolerance);
  EXPECT_EQ(operand_dtype(graph, "matmul", 1), DType::bf16);
}

TEST(Narrowing, ObeysPins) {
  EXPECT_EQ(operand_dtype(optimized(two_layers(2, "@{storage = f32}"), in_f16(), kHalfTolerance), "matmul", 1),
            DType::f32);
  const Graph pinned_narrow = optimized(two_layers(2, "@{storage = f16}"), {}, kHalfTolerance);
  EXPECT_EQ(operand_dtype(pinned_narrow, "matmul", 0), DType::f32);
  EXPECT_EQ(operand_dtype(pinned_narrow, "matmul", 1), DType::f16);
}

TEST(Narrowing, BelievesAMeasuredMagnitude) {
  const Graph graph = optimized(R"(
    graph(%x: f32[n, 16] @{magnitude = 1e6}) {
      %w = f32[16, 16]
      %y = matmul(%x, %w)
      return %y
    })",
                                in_f16());
  EXPECT_EQ(operand_dtype(graph, "matmul"), DType::f32);
}

TEST(Narrowing, KeepsMasksSquaresAndAnglesWide) {
  const Graph graph = optimized(R"(
    graph(%x: f32[n, 8], %keep: boolean[n, 8], %position: f32[n, 1]) {
      %w = f32[8, 8]
      %frequencies = f32[1, 8]
      %mask = select(%keep, 0, -1e9)
      %a = matmul(%x, %w)
      %squares = mul(%a, %a)
      %angles = matmul(%position, %frequencies)
      %waves = sin(%angles)
      return %mask, %squares, %waves
    })",
                                in_f16(), kHalfTolerance);
  EXPECT_EQ(find_node(graph, "select").notes.storage, std::nullopt);
  EXPECT_EQ(find_node(graph, "mul").notes.storage, std::nullopt);
  EXPECT_EQ(operand_dtype(graph, "matmul", 1), DType::f32);
}

TEST(Narrowing, KeepsMaskedScoresWideThoughTheProbeMasksNone) {
  const Graph graph = optimized(R"(
    graph(%x: f32[n, 8]) {
      %w = f32[8, 8]
      %scores = matmul(%x, %w)
      %keep = less(%x, 100)
      %masked = select(%keep, %scores, -1e9)
      %y = softmax(%masked)
      return %y
    })",
                                in_f16(), kHalfTolerance);
  EXPECT_EQ(find_node(graph, "select").notes.storage, std::nullopt);
}

TEST(Narrowing, KeepsEveryBitAheadOfAPredictedLength) {
  const Graph graph = optimize(parse_graph(R"(
    symbols(frames in [0, 100] ~ 8)
    graph(%x: f32[1, 8]) {
      %w = f32[8, 8]
      %v = f32[8, 1]
      %hidden = matmul(%x, %w)
      %duration = matmul(%hidden, %v)
      %whole = ceil(%duration)
      %length = cast(%whole) {to = i64}
      read_dims(%length) {symbols = [frames]}
      %frames = broadcast(%hidden) {shape = [frames, 8]}
      %squashed = tanh(%frames)
      %y = matmul(%squashed, %w)
      return %y
    })"),
                               in_f16());
  for (const int product : {0, 1}) {
    EXPECT_EQ(operand_dtype(graph, "matmul", product), DType::f32);
    EXPECT_TRUE(find_node(graph, "matmul", product).notes.exact);
  }
  EXPECT_EQ(operand_dtype(graph, "matmul", 2), DType::f16);
}

TEST(Narrowing, KeepsEveryBitAtTheFrameRateOfAWaveform) {
  const Graph graph = optimized(R"(
    graph(%frames: f32[1, n, 8]) {
      %w = f32[256, 3, 8]
      %v = f32[1, 3, 4]
      %phases = conv(%frames, %w) {pad_before = [1], pad_after = [1]}
      %samples = reshape(%phases) {shape = [1, 64 * n, 4]}
      %wave = conv(%samples, %v)
      return %wave
    })",
                                in_f16(), kHalfTolerance);
  EXPECT_TRUE(find_node(graph, "conv", 0).notes.exact);
  EXPECT_EQ(operand_dtype(graph, "conv", 1), DType::f16);
}

TEST(Narrowing, KnowsTheLengthThatAMeanDividesBy) {
  const Graph graph = optimized(R"(
    graph(%x: f32[n, 16]) {
      %w = f32[16, 16]
      %sum = reduce(%x) {combine = sum, axes = [0]}
      %count = dim_values() {type = i64[1, 1], values = [n]}
      %real = cast(%count) {to = f32}
      %counts = broadcast(%real) {shape = [1, 16]}
      %mean = div(%sum, %counts)
      %y = matmul(%mean, %w)
      return %y
    })",
                                in_f16(), kHalfTolerance);
  EXPECT_EQ(operand_dtype(graph, "matmul"), DType::f16);
}

TEST(Narrowing, KnowsHowLargeTheArgumentsOfARegionAre) {
  for (const auto& [factor, dtype] : {std::pair{1.0, DType::f16}, {1e6, DType::f32}}) {
    const Graph graph = optimize(parse_graph(fmt::format(R"(
      graph(%x: f32[2, 8], %c: boolean[]) {{
        %large = mul(%x, {})
        %y = if(%c, %large) {{results = [f32[2, 8]],
          then = graph(%a: f32[2, 8]) {{ %w = f32[8, 8]  %b = matmul(%a, %w)  return %b }},
          else = graph(%d: f32[2, 8]) {{ return %d }}}}
        return %y
      }})",
                                                         factor)),
                                 in_f16());
    EXPECT_EQ(operand_dtype(*find_node(graph, "if").op.regions().front(), "matmul"), dtype);
  }
}

constexpr std::string_view kHalfModel = R"(
  graph(%x: f16[n, 8]) {
    %w = f16[8, 8]
    %sums = matmul(%x, %w)
    %a = cast(%sums) {to = f16}
    %b = sigmoid(%a)
    %y = mul(%a, %b)
    return %y
  })";

TEST(Widening, AHalfModelMultipliesNarrowAndRoundsOnce) {
  EXPECT_EQ(outline(optimized(kHalfModel, {}, kHalfTolerance)), "matmul silu cast");
}

TEST(Widening, ATargetWithoutHalvesGetsNone) {
  EXPECT_EQ(operand_dtype(optimized(kHalfModel, {.native_f16 = false}, kHalfTolerance), "matmul"), DType::f32);
}

TEST(Widening, KeepsARoundingThatIsAskedFor) {
  EXPECT_EQ(outline(optimized(R"(
    graph(%x: f32[n, 8]) {
      %a = exp(%x)
      %b = cast(%a) {to = f16}
      %y = cast(%b) {to = f32}
      return %y
    })")),
            "exp cast cast");
}

constexpr std::string_view kQuantizedModel = R"(
  graph(%q: u8[n, 5, 5, 4]) {
    %s = f32[1, 1, 1, 1](0.02)
    %z = u8[1, 1, 1, 1](77)
    %scales = broadcast(%s) {shape = [n, 5, 5, 4]}
    %zeros = broadcast(%z) {shape = [n, 5, 5, 4]}
    %real = dequantize(%q, %scales, %zeros)
    %pooled = pool(%real) {pooling = max, size = [3, 3], pad_before = [1, 1], pad_after = [1, 1]}
    %again = quantize(%pooled, %scales, %zeros)
    %x = dequantize(%again, %scales, %zeros)

    %levels = i8[2, 4, 3, 3]
    %t = f32[2, 1, 1, 1](0.01, 0.03)
    %weight_scales = broadcast(%t) {shape = [2, 4, 3, 3]}
    %weight_zeros = i8[2, 4, 3, 3](0)
    %filters = dequantize(%levels, %weight_scales, %weight_zeros)
    %w = transpose(%filters) {perm = [0, 2, 3, 1]}
    %y = conv(%x, %w) {pad_before = [1, 1], pad_after = [1, 1]}
    return %y
  })";

TEST(Quantization, AQuantizedModelStaysInBytes) {
  const Graph graph = optimized(kQuantizedModel, with_bytes());
  EXPECT_EQ(work_of(graph), "pool pad conv cast mul add");
  EXPECT_EQ(operand_dtype(graph, "conv"), DType::u8);
}

TEST(Quantization, ATargetWithoutByteProductsComputesInFloats) {
  EXPECT_EQ(operand_dtype(optimized(kQuantizedModel), "conv"), DType::f32);
}

TEST(Quantization, SaysWhyItDoesNothingWithoutRanges) {
  std::string warning;
  PassOptions options = with_bytes();
  options.quantized = DType::i8;
  options.log = Log([&](Severity severity, const std::string& message) {
    if (severity == Severity::kWarning) warning = message;
  });
  EXPECT_EQ(operand_dtype(optimized(two_layers(2), options), "matmul"), DType::f32);
  EXPECT_TRUE(warning.contains("--calibData")) << warning;
}

}  // namespace
}  // namespace ingot
