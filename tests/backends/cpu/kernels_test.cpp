// Shapes that are large enough to cross the CPU kernels' tiles, on every instruction set that this processor has.

#include "backends/cpu/simd/targets.h"
// The targets must be chosen before Highway is read.
#include <fmt/ranges.h>
#include <hwy/targets.h>

#include <cmath>
#include <set>

#include "backends/devices.h"
#include "ir/text.h"
#include "runtime/host_run.h"
#include "testing/harness.h"

namespace ingot {
namespace {

class CpuKernels : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam() | HWY_STATIC_TARGET); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  /// `tactic` must be among those that are tried.
  static void check(std::string_view tactic, std::string_view graph, MatchOptions options = {}) {
    std::set<std::string, std::less<>> tried;
    options.every_tactic = true;
    options.inspect = [&](const Plan& plan) {
      for (const Step& step : plan.program.steps) tried.insert(step.tactic.name);
    };
    expect_matches_reference(cpu_device(3), graph, options);
    EXPECT_TRUE(tried.contains(tactic)) << fmt::format("{} is not among {}", tactic, tried);
  }
};

INSTANTIATE_TEST_SUITE_P(, CpuKernels, ::testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& info) { return hwy::TargetName(info.param); });

TEST_P(CpuKernels, MatMulInSlicesAndTiles) {
  check("matmul", R"(symbols(m in [1, 200] ~ 100)
    graph(%x: f32[m, 401]) { %w = f32[401, 110] %y = matmul(%x, %w) return %y })");
}

TEST_P(CpuKernels, MatMulOfEveryNumberOfRowsLeftOver) {
  check("matmul", "symbols(m in [1, 9] ~ 2) graph(%x: f32[m, 33]) { %w = f32[33, 167] %y = matmul(%x, %w) return %y }",
        {.runs = {{{"m", 1}}, {{"m", 2}}, {{"m", 3}}, {{"m", 7}}, {{"m", 8}}}});
}

TEST_P(CpuKernels, ClipsAndHardSwishes) {
  const auto with_specials = [](std::vector<Tensor>& inputs) {
    std::ranges::copy(std::array{NAN, INFINITY, -INFINITY}, inputs[0].mutable_values<float>().begin());
  };
  check("pointwise", R"(graph(%x: f32[5, 37], %other: f32[5, 37]) {
    %scaled = mul(%x, 1.5)
    %shifted = add(%scaled, 0.5)
    %low = max(%shifted, 0)
    %gate = min(%low, 1)
    %swish = mul(%x, %gate)
    %above = max(%other, -0.25)
    %clipped = min(%above, 0.5)
    %y = mul(%swish, %clipped)
    return %y })",
        {.adjust_inputs = with_specials});
}

TEST_P(CpuKernels, ConvInSlicesAndTiles) {
  check("conv", R"(graph(%x: f32[2, 19, 17, 100]) {
    %w = f32[81, 3, 2, 100]
    %y = conv(%x, %w) {strides = [2, 2], pad_before = [1, 0], pad_after = [1, 1]}
    return %y })");
}

TEST_P(CpuKernels, DepthwiseOverManyChannels) {
  check("channelwise", R"(graph(%x: f32[1, 11, 13, 150]) {
    %w = f32[150, 5, 5, 1]
    %c = conv(%x, %w) {groups = 150, pad_before = [2, 2], pad_after = [2, 2]}
    %y = silu(%c)
    return %y })");
}

TEST_P(CpuKernels, Winograd) {
  check("winograd", R"(symbols(h in [1, 64] ~ 15)
    graph(%x: f32[2, h, 18, 35], %skip: f32[2, h, 17, 70]) {
      %w = f32[70, 3, 3, 35]
      %c = conv(%x, %w) {pad_before = [1, 0], pad_after = [1, 1]}
      %y = add(%c, %skip)
      return %y })");
  check("winograd", R"(graph(%x: f32[1, 5, 8, 8, 32]) {
    %w = f32[32, 2, 3, 3, 32]
    %y = conv(%x, %w) {pad_before = [1, 1, 1], pad_after = [0, 1, 1]}
    return %y })");
}

TEST_P(CpuKernels, AttentionOverSeveralBlocksOfKeys) {
  check("attention", R"(graph(%q: f32[1, 140, 2, 24], %k: f32[1, 300, 2, 24], %bias: f32[1, 2, 140, 300]) {
    %y = attention(%q, %k, %k, %bias) {scale = 2, causal = true}
    return %y })");
}

TEST_P(CpuKernels, ReduceInPasses) {
  check("reduce", "graph(%x: f32[2, 600, 270]) { %y = reduce(%x) {combine = sum, axes = [1]} return %y }");
}

TEST_P(CpuKernels, TransposedConvWithStridesOfItsOwn) {
  check("conv", R"(graph(%x: f32[1, 5, 6, 4]) {
    %w = f32[3, 3, 3, 4]
    %y = conv(%x, %w) {input_dilations = [2, 3], strides = [3, 1], dilations = [1, 2], pad_before = [1, 2]}
    return %y })");
}

TEST_P(CpuKernels, FusedReluKeepsNan) {
  const auto with_nan = [](std::vector<Tensor>& inputs) { inputs[0].mutable_values<float>()[40] = NAN; };
  check("onednn", R"(graph(%x: f32[6, 32]) {
    %w = f32[32, 48]
    %p = matmul(%x, %w)
    %y = relu(%p)
    return %y })",
        {.adjust_inputs = with_nan});
}

TEST(Cpu, BytesThatWouldSaturateWithoutVnniAreExact) {
  const auto largest = [](std::vector<Tensor>& inputs) { std::ranges::fill(inputs[0].mutable_values<uint8_t>(), 255); };
  for (const int depth : {64, 1001}) {
    expect_matches_reference(
        cpu_device(2),
        fmt::format("graph(%x: u8[7, {0}]) {{ %w = i8[{0}, 20](127) %y = matmul(%x, %w) return %y }}", depth),
        {.adjust_inputs = largest, .every_tactic = true});
  }
}

// These two reach oneDNN on a processor that has the instructions, and are computed in f32 on any other.

TEST(Cpu, Bf16ProductsWithPostOperations) {
  expect_matches_reference(cpu_device(3), R"(graph(%x: bf16[n, 5, 6, 32], %skip: bf16[n, 5, 6, 48]) {
    %w = bf16[48, 3, 3, 32]
    %b = f32[1, 1, 1, 48]
    %bias = broadcast(%b) {shape = [n, 5, 6, 48]}
    %wide = cast(%skip) {to = f32}
    %c = conv(%x, %w) {pad_before = [1, 1], pad_after = [1, 1]}
    %biased = add(%c, %bias)
    %sum = add(%biased, %wide)
    %r = relu(%sum)
    %y = cast(%r) {to = bf16}
    %v = bf16[32, 40]
    %p = matmul(%x, %v)
    %z = gelu(%p)
    return %y, %z })");
}

TEST(Cpu, ByteProductsWithRequantization) {
  for (const auto* dtype : {"i8", "u8"}) {  // Powers of two keep every step exact.
    expect_matches_reference(cpu_device(3), fmt::format(R"(graph(%x: {0}[n, 5, 6, 16]) {{
      %w = i8[24, 3, 3, 16]
      %s = f32[1, 1, 1, 24](0.0009765625)
      %scale = broadcast(%s) {{shape = [n, 3, 4, 24]}}
      %c = conv(%x, %w)
      %f = cast(%c) {{to = f32}}
      %scaled = mul(%f, %scale)
      %r = relu(%scaled)
      %steps = div(%r, 0.5)
      %whole = round(%steps)
      %shifted = add(%whole, 3)
      %y = cast(%shifted) {{to = {0}}}
      return %y }})",
                                                        dtype));
  }
}

TEST(Cpu, ResultsDoNotDependOnTheNumberOfThreads) {
  const Graph graph = parse_graph(R"(graph(%x: f32[1, 30, 30, 32]) {
    %w = f32[32, 3, 3, 32]
    %c = conv(%x, %w)
    %y = reduce(%c) {combine = sum, axes = [1, 2]}
    return %y })");
  const Plan plan = make_plan(graph, cpu_device(1)->backend(), {});
  const std::vector<Tensor> inputs = random_inputs(graph);
  EXPECT_TRUE(are_close(run(plan, cpu_device(7), inputs), run(plan, cpu_device(1), inputs), 0));
}

}  // namespace
}  // namespace ingot
