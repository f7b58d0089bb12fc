// Recurrent loops as one kernel.

#include <gtest/gtest.h>

#include <algorithm>

#include "backends/devices.h"
#include "engine/codec.h"
#include "ir/text.h"
#include "testing/harness.h"

namespace ingot::cuda_test {
namespace {

/// Two gates, a second state, a constant beside the weights, and sequences that end at different times.
/// `second_gate` is where that gate's columns begin.
std::string gated_loop(std::string_view dtype, int units, int second_gate) {
  return fmt::format(R"(
    symbols(n in [1, 40] ~ 11, t in [1, 9] ~ 5)
    graph(%x: f16[t, n, {2}], %h0: f32[n, {1}], %c0: f32[n, {1}], %ends: i64[n, 1]) {{
      %limit = dim_values() {{type = i64[], values = [t]}}
      %go = boolean[](1)
      %wide = cast(%x) {{to = f32}}
      %h, %c, %all = loop(%limit, %go, %h0, %c0, %wide, %ends) {{carried = 2,
          results = [f32[n, {1}], f32[n, {1}], f32[t, n, {1}]],
          body = graph(%time: i64[], %h: f32[n, {1}], %c: f32[n, {1}], %xs: f32[t, n, {2}], %last: i64[n, 1]) {{
        %now = gather(%xs, %time) {{axis = 0}}
        %w = {0}[{1}, {2}]
        %left = cast(%h) {{to = {0}}}
        %product = matmul(%left, %w)
        %scaled = mul(%product, 0.05)
        %sums = add(%scaled, %now)
        %first = slice(%sums) {{size = [n, {1}]}}
        %second = slice(%sums) {{start = [0, {3}], size = [n, {1}]}}
        %keep = sigmoid(%first)
        %kept = mul(%keep, %c)
        %next_c = add(%kept, %second)
        %gain = f32[1, {1}]
        %gains = broadcast(%gain) {{shape = [n, {1}]}}
        %gained = mul(%next_c, %gains)
        %output = tanh(%gained)
        %time_matrix = reshape(%time) {{shape = [1, 1]}}
        %times = broadcast(%time_matrix) {{shape = [n, 1]}}
        %runs = less_equal(%times, %last)
        %running = broadcast(%runs) {{shape = [n, {1}]}}
        %next_h = select(%running, %output, %h)
        %on = boolean[](1)
        return %on, %next_h, %next_c, %output
      }}}}
      return %h, %c, %all
    }})",
                     dtype, units, 2 * units, second_gate);
}

bool is_one_kernel(const Plan& plan) {
  return std::ranges::contains(plan.program.steps, "recurrence", [](const Step& step) { return step.tactic.name; });
}

Plan plan_for(std::string_view architecture, std::string_view graph) {
  return make_plan(parse_graph(graph), *cuda_backend(architecture), {.level = 0});
}

void expect_loop_to_match(std::string_view dtype, int units, double tolerance, bool tf32 = false) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  expect_matches_reference(cuda_device(0), gated_loop(dtype, units, units),
                           {.tolerance = tolerance, .every_tactic = true, .tactics = {.tf32 = tf32}});
}

/// A state may round to the next f16 or TF32 after sums in another order.
constexpr double kRoundsInside = 1e-3;

TEST(Recurrence, OfAnOddWidth) { expect_loop_to_match("f16", 37, kRoundsInside); }
TEST(Recurrence, WithMoreWeightsThanTheChipHolds) { expect_loop_to_match("f16", 1000, kRoundsInside); }
TEST(Recurrence, InTf32) { expect_loop_to_match("f32", 128, kRoundsInside, true); }
TEST(Recurrence, WithAllBits) { expect_loop_to_match("f32", 200, 1e-5); }

TEST(Recurrence, IsOneStepThatSurvivesStorage) {
  const Plan plan = plan_for("sm_90", gated_loop("f16", 37, 37));
  EXPECT_TRUE(is_one_kernel(decode_plans(encode_plans({&plan, 1})).at(0)));
}

TEST(Recurrence, StaysALoopWhereUnitsMixOrThereAreNoClusters) {
  EXPECT_FALSE(is_one_kernel(plan_for("sm_90", gated_loop("f16", 37, 20))));
  EXPECT_FALSE(is_one_kernel(plan_for("sm_80", gated_loop("f16", 37, 37))));
}

}  // namespace
}  // namespace ingot::cuda_test
