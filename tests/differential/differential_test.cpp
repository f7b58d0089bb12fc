// Each back end runs random graphs, optimized, and must give what the evaluator makes of them as they are written.
// INGOT_TEST_GRAPHS sets how many are tried, and INGOT_TEST_SEED the first.

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "backends/devices.h"
#include "differential/random_graph.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "plan/steps.h"
#include "support/system.h"
#include "testing/harness.h"

namespace ingot {
namespace {

struct Precision {
  std::string_view name;
  std::optional<DType> narrow_float;
  bool tf32;
  /// For the worst element, after some twenty operators: 40 roundings of the narrowest type, or 400 of f32's, in which
  /// long sums are taken in any order.
  double tolerance;
};

constexpr Precision kFp32{"fp32", {}, false, 400 * 0x1p-24};
constexpr Precision kFp16{"fp16", DType::f16, true, 40 * 0x1p-11};
constexpr Precision kPrecisions[] = {kFp32,
                                     kFp16,
                                     kFp32,
                                     kFp16,
                                     {"tf32", {}, true, 40 * 0x1p-11},
                                     kFp32,
                                     kFp16,
                                     {"bf16", DType::bf16, true, 40 * 0x1p-8}};

/// Sums may cancel, so an error counts against the largest value of its tensor, and at least against 1.
::testing::AssertionResult agree_in_every_element(std::span<const Tensor> actual, std::span<const Tensor> expected,
                                                  double tolerance) {
  for (size_t output = 0; output < expected.size(); ++output) {
    if (actual[output].type() != expected[output].type()) return are_close(actual, expected, tolerance);
    const float *got = actual[output].values<float>().data(), *wanted = expected[output].values<float>().data();
    const int64_t count = expected[output].count();
    float peak = 1;
    for (int64_t i = 0; i < count; ++i) peak = std::max(peak, std::abs(wanted[i]));
    for (int64_t i = 0; i < count; ++i) {
      if (std::abs(got[i] - wanted[i]) <= tolerance * peak) continue;
      return ::testing::AssertionFailure() << fmt::format("element {} of output {}, {}, is {}, not {}", i, output,
                                                          expected[output].type(), got[i], wanted[i]);
    }
  }
  return ::testing::AssertionSuccess();
}

int setting(const char* name, int fallback) {
  const std::optional<std::string> text = environment_variable(name);
  return text ? std::stoi(*text) : fallback;
}

void check_graphs(const std::shared_ptr<Device>& device, int usual_count) {
  const int first = setting("INGOT_TEST_SEED", 0), count = setting("INGOT_TEST_GRAPHS", usual_count);
  std::map<std::string, int> tactics;
  const auto count_tactics = [&](const Plan& plan) {
    for_each_program(plan.program, [&](const Program& program) {
      for (const Step& step : program.steps) ++tactics[step.runs_on_device() ? step.tactic.name : "runtime"];
    });
  };
  const auto failures = [] {
    return ::testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count();
  };

  for (int seed = first; seed < first + count; ++seed) {
    const Precision& precision = kPrecisions[seed % std::size(kPrecisions)];
    const auto optimized = [&](const Graph& graph) {
      Graph result = optimize(graph, {.narrow_float = precision.narrow_float});
      verify(result);
      return result;
    };
    // Tuning may pick any of the leading candidates.
    constexpr size_t kCandidates[] = {0, 0, 1, 1, 2, 3, 5, 8, 13};
    const MatchOptions options{.prepare = optimized,
                               .tolerance = precision.tolerance,
                               .tactics = {.tf32 = precision.tf32},
                               .inspect = count_tactics,
                               .first_candidate = kCandidates[seed % std::size(kCandidates)],
                               .compare = agree_in_every_element};
    const Graph graph = random_graph(seed);
    const int before = failures();
    EXPECT_NO_THROW(expect_matches_reference(device, graph, options));
    if (failures() > before)
      ADD_FAILURE() << fmt::format("seed {}, {}:\n{}", seed, precision.name, print(graph, {.types = true}));
  }
  fmt::println("{} graphs from seed {}, with these steps: {}", count, first, tactics);
}

TEST(Differential, Reference) { check_graphs(reference_device(), 300); }

TEST(Differential, Cpu) { check_graphs(cpu_device(2), 600); }

TEST(Differential, Cuda) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "there is no GPU";
  check_graphs(cuda_device(0), 40);
}

}  // namespace
}  // namespace ingot
