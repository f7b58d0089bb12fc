// Steps in which a matrix kernel does more than one product: normalizations, and second products.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "backends/devices.h"
#include "ir/text.h"
#include "plan/fusion.h"
#include "testing/harness.h"

namespace ingot {
namespace {

/// Roundings to f16 move, from the normalized rows to the rows and the weights, or fall the other way.
constexpr double kMovedRounding = 1e-3;

struct Case {
  std::string name;
  std::string graph;
  std::vector<std::string> steps;  ///< The cores of each step on sm_90.
};

/// %h, a product with a residual that is stored in f16, and %normal, its normalization with gain and bias.
std::string normalized_sum(std::string_view symbol, bool centered) {
  return fmt::format(R"(
    symbols({0})
    graph(%x: f16[n, 64], %r: f32[n, 192]) {{
      %v = f16[64, 192]
      %p = matmul(%x, %v)
      %s = add(%p, %r)
      %h = add(%s, 0.5) @{{storage = f16}}
      %n = normalize(%h) {{axes = [1], epsilon = 1e-5, centered = {1}}}
      %gain = f32[1, 192]
      %g = broadcast(%gain) {{shape = [n, 192]}}
      %bias = f32[1, 192]
      %b = broadcast(%bias) {{shape = [n, 192]}}
      %scaled = mul(%n, %g)
      %normal = add(%scaled, %b)
      %narrow = cast(%normal) {{to = f16}}
      %w = f16[192, 320]
      %q = matmul(%narrow, %w)
  )",
                     symbol, centered);
}

constexpr std::string_view kThenResidual = R"(
      %a = relu(%q)
      %c = cast(%a) {to = f16}
      %u = f16[320, 192]
      %t = matmul(%c, %u)
      %eighth = mul(%t, 0.125)
      %y = add(%eighth, %normal)
      return %y
    })";

const std::vector<Case>& cases() {
  static const std::vector<Case> kCases = {
      {"norm_before_product",
       normalized_sum("n in [1, 400] ~ 130", true) + "return %q }",
       {"matmul moments", "matmul standardize"}},
      {"rms_norm_of_many_rows",
       normalized_sum("n in [6000, 6000] ~ 6000", false) + "return %q }",
       {"matmul moments", "matmul standardize"}},
      {"norm_as_residual",
       normalized_sum("n in [1, 200] ~ 70", true) + std::string(kThenResidual),
       {"matmul moments", "matmul standardize", "matmul standardize"}},
      {"norm_as_output",
       normalized_sum("n in [1, 200] ~ 70", true) + "return %q, %normal }",
       {"matmul", "normalize", "", "matmul"}},
      {"bottleneck",
       R"(
        symbols(n in [1, 4] ~ 3)
        graph(%x: f16[n, 60, 61, 32], %r: f32[n, 60, 61, 128]) {
          %v = f16[128, 1, 1, 32]
          %p = conv(%x, %v)
          %s = add(%p, %r)
          %h = relu(%s) @{storage = f16}
          %narrow = cast(%h) {to = f16}
          %w = f16[40, 1, 1, 128]
          %q = conv(%narrow, %w)
          %bias = f32[1, 1, 1, 40]
          %b = broadcast(%bias) {shape = [n, 60, 61, 40]}
          %t = add(%q, %b)
          %y = cast(%t) {to = f16}
          return %narrow, %y
        })",
       {"conv conv"}},
      {"window_then_pointwise",
       R"(
        graph(%x: f16[2, 100, 99, 16], %r: f32[2, 100, 99, 96]) {
          %v = f16[32, 3, 3, 16]
          %p = conv(%x, %v) {pad_before = [1, 1], pad_after = [1, 1]}
          %h = relu(%p)
          %narrow = cast(%h) {to = f16}
          %w = f16[96, 1, 1, 32]
          %q = conv(%narrow, %w)
          %y = add(%q, %r)
          return %y
        })",
       {"conv conv"}},
      {"bytes",
       R"(
        graph(%x: u8[17000, 32]) {
          %v = i8[32, 128]
          %p = matmul(%x, %v)
          %f = cast(%p) {to = f32}
          %s = mul(%f, 0.001953125)
          %whole = round(%s)
          %h = cast(%whole) {to = u8}
          %w = i8[128, 32]
          %y = matmul(%h, %w)
          return %h, %y
        })",
       {"matmul matmul"}},
      {"residual_of_the_first_product",
       R"(
        graph(%x: f16[9000, 32]) {
          %v = f16[32, 32]
          %h = matmul(%x, %v) @{storage = f16}
          %narrow = cast(%h) {to = f16}
          %w = f16[32, 32]
          %q = matmul(%narrow, %w)
          %y = add(%q, %h)
          return %y
        })",
       {"matmul", "matmul"}},
  };
  return kCases;
}

class MatrixBlocks : public testing::TestWithParam<size_t> {};

TEST_P(MatrixBlocks, AreFormedAndCompile) {
  const Case& test = cases()[GetParam()];
  std::vector<std::string> steps;
  const Plan plan = make_plan(parse_graph(test.graph), *cuda_backend("sm_90"), {.level = 0});
  for (const Step& step : plan.program.steps) {
    std::string& cores = steps.emplace_back();
    for (const Node* node : step.problem.group->nodes()) {
      if (is_core(node->op)) cores += fmt::format("{}{}", cores.empty() ? "" : " ", node->op.name());
    }
  }
  EXPECT_EQ(steps, test.steps);
}

TEST_P(MatrixBlocks, MatchTheReference) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  expect_matches_reference(
      cuda_device(0), cases()[GetParam()].graph,
      {.tolerance = kMovedRounding, .every_tactic = true, .tactics = {.cublas = false, .cudnn = false}});
}

INSTANTIATE_TEST_SUITE_P(Cases, MatrixBlocks, testing::Range<size_t>(0, cases().size()),
                         [](const auto& instance) { return cases()[instance.param].name; });

TEST(SplitNormalization, MeansWhatNormalizeDoes) {
  const Graph whole =
      parse_graph("graph(%x: f32[n, 3, 96]) { %y = normalize(%x) {axes = [2], epsilon = 1e-3}  return %y }");
  const auto split = [](const Graph& /*graph*/) {
    return parse_graph(R"(
      graph(%x: f32[n, 3, 96]) {
        %m = moments(%x) {length = 32}
        %y = standardize(%x, %m) {epsilon = 1e-3}
        return %y
      })");
  };
  expect_matches_reference(reference_device(), whole, {.prepare = split});
}

}  // namespace
}  // namespace ingot
