// The matrix and attention kernels. Without a GPU, the best candidate of each case is still compiled.

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>

#include "backends/devices.h"
#include "engine/codec.h"
#include "ir/text.h"
#include "testing/harness.h"

namespace ingot {
namespace {

/// Products of f16 or bf16 are exact in f32, so only the order of the sums and the activations' approximations differ.
constexpr double kExactProducts = 5e-4;
/// TF32 operands, and attention's weights, are rounded to 11 bits.
constexpr double kRoundedOperands = 1e-3;
/// Tensor cores add FP8 products in some 14 bits, and cut off the rest, 32 times before a sum is promoted.
constexpr double kFp8Sums = 2e-3;

struct Case {
  std::string name;
  std::string graph;
  double tolerance = kExactProducts;
};

/// A product of %x and %w, then a bias, a residual and an activation, stored in `dtype`.
std::string layer(std::string_view dtype, std::string_view x, std::string_view w, std::string_view product,
                  std::string_view y, std::string_view activation = "relu") {
  std::string bias;
  for (const char c : y) bias += c == ',' ? "1, " : "";
  return fmt::format(R"(
    symbols(n in [1, 5] ~ 2)
    graph(%x: {0}[{1}], %r: f32[{4}]) {{
      %w = {0}[{2}]
      %p = {3}
      %bias = f32[{6}{7}]
      %b = broadcast(%bias) {{shape = [{4}]}}
      %s = add(%p, %b)
      %t = add(%s, %r)
      %a = {5}(%t)
      %y = cast(%a) {{to = {0}}}
      return %y
    }})",
                     dtype, x, w, product, y, activation, bias, y.substr(y.rfind(',') + 1));
}

std::string conv(std::string_view attributes) { return fmt::format("conv(%x, %w) {{{}}}", attributes); }

std::string attention(std::string_view q, std::string_view kv, std::string_view attributes) {
  return fmt::format(R"(
    symbols(s in [1, 300] ~ 150)
    graph(%q: f16[{0}], %k: f16[{1}], %v: f16[{1}]) {{
      %a = attention(%q, %k, %v) {{scale = 0.5, {2}}}
      return %a
    }})",
                     q, kv, attributes);
}

const std::vector<Case>& cases() {
  constexpr const char* kMatMul = "matmul(%x, %w)";
  const std::string same = "pad_before = [1, 1], pad_after = [1, 1]";
  static const std::vector<Case> kCases = {
      {"few_rows", layer("f16", "n, 65, 512", "512, 96", kMatMul, "n, 65, 96", "gelu")},
      {"many_tiles", layer("bf16", "20000, 72", "72, 40", kMatMul, "20000, 40", "silu")},
      {"wide_tiles", layer("f16", "9000, 64", "64, 256", kMatMul, "9000, 256")},
      {"unaligned", layer("f16", "77, 50", "50, 37", kMatMul, "77, 37")},
      {"tf32", layer("f32", "200, 136", "136, 48", kMatMul, "200, 48"), kRoundedOperands},
      {"window", layer("f16", "n, 14, 13, 128", "48, 3, 3, 128", conv(same), "n, 14, 13, 48")},
      {"strided", layer("f16", "1, 15, 15, 32", "32, 3, 3, 32", conv("strides = [2, 2], " + same), "1, 8, 8, 32")},
      {"dilated", layer("f16", "1, 20, 20, 16", "18, 3, 3, 16", conv("dilations = [2, 2]"), "1, 16, 16, 18")},
      {"one_axis", layer("f16", "3, 50, 64", "32, 5, 64", conv("pad_before = [4]"), "3, 50, 32")},
      {"three_axes",
       layer("f16", "1, 4, 9, 10, 32", "16, 3, 3, 3, 32", conv("pad_after = [2, 1, 0]"), "1, 4, 8, 8, 16")},
      {"groups", layer("f16", "1, 12, 12, 64", "64, 3, 3, 4", conv("groups = 16, " + same), "1, 12, 12, 64")},
      {"strided_stem", layer("f16", "n, 33, 32, 3", "32, 7, 7, 3",
                             conv("strides = [2, 2], pad_before = [3, 3], pad_after = [3, 3]"), "n, 17, 16, 32")},
      {"plain_stem", layer("f16", "1, 30, 31, 1", "16, 3, 3, 1", conv(same), "1, 30, 31, 16")},
      {"patches", layer("f16", "n, 34, 32, 3", "32, 8, 8, 3", conv("strides = [8, 8]"), "n, 4, 4, 32")},
      {"transposed",
       layer("f16", "1, 7, 7, 16", "16, 3, 3, 16", conv("input_dilations = [2, 2], " + same), "1, 13, 13, 16")},
      {"integers", "graph(%x: u8[100, 256]) { %w = i8[256, 32]  %y = matmul(%x, %w)  return %y }"},
      {"rounded_to_bytes", R"(
        graph(%x: u8[12000, 64]) {
          %w = i8[64, 192]
          %p = matmul(%x, %w)
          %f = cast(%p) {to = f32}
          %s = mul(%f, 0.001953125)
          %r = round(%s)
          %y = cast(%r) {to = i8}
          return %y
        })"},
      {"fp8", "graph(%x: f8e4m3[100, 256]) { %w = f8e4m3[256, 64]  %y = matmul(%x, %w)  return %y }", kFp8Sums},
      {"long_fp8", "graph(%x: f8e4m3[70, 8192]) { %w = f8e4m3[8192, 32]  %y = matmul(%x, %w)  return %y }", kFp8Sums},
      {"many_windows", layer("f16", "3, 80, 81, 16", "96, 3, 3, 16", conv(same), "3, 80, 81, 96")},
      {"batched", "graph(%a: f16[3, 40, 64], %b: f16[3, 64, 50]) { %y = matmul(%a, %b)  return %y }"},
      {"attention", attention("2, s, 2, 64", "2, s, 2, 64", "causal = false"), kRoundedOperands},
      {"causal_grouped_attention", attention("1, s, 4, 40", "1, s + 9, 2, 40", "causal = true"), kRoundedOperands},
      {"wide_attention", attention("1, 70, 1, 128", "1, 330, 1, 128", "causal = false"), kRoundedOperands},
      {"unaligned_attention", attention("2, 33, 2, 20", "2, 47, 2, 20", "causal = false"), kRoundedOperands},
  };
  return kCases;
}

class TensorCores : public testing::TestWithParam<size_t> {};

TEST_P(TensorCores, MatchTheReference) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  const Case& test = cases()[GetParam()];
  const std::shared_ptr<Device> device = cuda_device(0);
  const Graph graph = parse_graph(test.graph);
  expect_matches_reference(
      device, graph, {.tolerance = test.tolerance, .every_tactic = true, .tactics = {.cublas = false, .cudnn = false}});
}

TEST_P(TensorCores, AreChosenAndCompile) {
  const Plan plan = make_plan(parse_graph(cases()[GetParam()].graph), *cuda_backend("sm_90"), {.level = 0});
  EXPECT_FALSE(plan.code.empty());
  EXPECT_FALSE(std::ranges::contains(plan.program.steps, "direct", [](const Step& step) { return step.tactic.name; }));
}

INSTANTIATE_TEST_SUITE_P(Cases, TensorCores, testing::Range<size_t>(0, cases().size()),
                         [](const auto& instance) { return cases()[instance.param].name; });

/// Masks the first keys of one sequence, the last of another and all of a third.
void expect_masks_to_work(std::string_view attributes, float masked, std::string_view more_operands = "") {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  constexpr int kKeys = 200;
  const auto set_masks = [&](std::vector<Tensor>& inputs) {
    const std::span<float> bias = inputs[3].mutable_values<float>();
    std::ranges::fill(bias, 0);
    std::ranges::fill(bias.first(70), masked);
    std::ranges::fill(bias.subspan(kKeys + 60), masked);
  };
  expect_matches_reference(cuda_device(0),
                           fmt::format(R"(
    graph(%q: f16[3, 200, 2, 64], %k: f16[3, 200, 2, 64], %v: f16[3, 200, 2, 64], %m: f32[3, 1, 1, 200]) {{
      %b = broadcast(%m) {{shape = [3, 2, 200, 200]}}
      %lowest = f32[](-3.4028234663852886e38)
      %a = attention(%q, %k, %v, %b{1}) {{scale = 0.5, {0}}}
      return %a
    }})",
                                       attributes, more_operands),
                           {.adjust_inputs = set_masks, .tolerance = kRoundedOperands, .every_tactic = true});
}

TEST(AttentionMasks, OfTheLowestFloat) { expect_masks_to_work("causal = false", std::numeric_limits<float>::lowest()); }

TEST(AttentionMasks, OfInfinity) { expect_masks_to_work("causal = true", -std::numeric_limits<float>::infinity()); }

TEST(AttentionMasks, BesideAFiniteCausalOne) {
  expect_masks_to_work("causal = true", std::numeric_limits<float>::lowest(), ", %lowest");
}

TEST(StoredPlans, AskForTheKernelsThatTheyHold) {
  const auto backend = cuda_backend("sm_90");
  const Plan plan = make_plan(parse_graph(cases().front().graph), *backend, {.level = 0});
  const std::vector<Plan> loaded = decode_plans(encode_plans({&plan, 1}));
  CodeStore code = loaded.at(0).code;
  for (const Step& step : loaded[0].program.steps)
    backend->compile(std::array{Choice{&step.problem, step.tactic}}, code);
  EXPECT_EQ(code.size(), plan.code.size());
}

}  // namespace
}  // namespace ingot
