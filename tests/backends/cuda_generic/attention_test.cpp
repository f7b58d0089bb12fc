// The attention families, each with every tactic that it offers.

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>

#include "backends/devices.h"
#include "ir/text.h"
#include "testing/harness.h"

namespace ingot::cuda_test {
namespace {

/// Operands in TF32, and weights in f16, are rounded to 11 bits.
constexpr double kRounded = 1e-3;
constexpr double kExact = 1e-5;

struct Case {
  std::string name;
  std::string family;  ///< One that must be offered.
  std::string graph;
  double tolerance = kRounded;
  bool tf32 = true;
};

std::string plain(std::string_view dtype, std::string_view q, std::string_view kv, bool causal, double scale = 0.5) {
  return fmt::format(R"(
    symbols(s in [1, 900] ~ 270)
    graph(%q: {0}[{1}], %k: {0}[{2}], %v: {0}[{2}]) {{
      %a = attention(%q, %k, %v) {{scale = {4}, causal = {3}}}
      return %a
    }})",
                     dtype, q, kv, causal, scale);
}

/// The mask is the last input. `hidden` is another operand, or nothing.
std::string masked(int batch, int queries, int keys, bool causal, std::string_view hidden = "") {
  return fmt::format(R"(
    graph(%q: f16[{0}, {1}, 2, 16], %k: f16[{0}, {2}, 2, 16], %v: f16[{0}, {2}, 2, 16], %mask: f32[{0}, 1, 1, {2}]) {{
      %b = broadcast(%mask) {{shape = [{0}, 2, {1}, {2}]}}
      %lowest = f32[](-3.4028234663852886e38)
      %a = attention(%q, %k, %v, %b{4}) {{scale = 0.5, causal = {3}}}
      return %a
    }})",
                     batch, queries, keys, causal, hidden);
}

constexpr std::string_view kGrowingCache = R"(
  symbols(s in [0, 2000] ~ 255)
  graph(%q: f16[2, 1, 6, 64], %past: f16[2, 3, s, 64], %new: f16[2, 3, 1, 64]) {
    %present = concat(%past, %new) {axis = 2}
    %k = transpose(%present) {perm = [0, 2, 1, 3]}
    %a = attention(%q, %k, %k) {scale = 0.25}
    return %a, %present
  })";

const std::vector<Case>& cases() {
  const std::string pipelined = "pipelined_attention", decoding = "decoding_attention";
  static const std::vector<Case> kCases = {
      // The scale makes the scores range widely, so that rows raise their references.
      {"long_rows", pipelined, plain("f16", "1, 130, 1, 128", "1, 700, 1, 128", false, 4)},
      {"causal_grouped", pipelined, plain("f16", "1, s, 4, 72", "1, s + 70, 2, 72", true)},
      {"many_tiles", pipelined, plain("f16", "150, 70, 4, 8", "150, 70, 4, 8", false)},
      {"padding", pipelined, masked(3, 150, 300, false)},
      {"causal_padding", pipelined, masked(69, 200, 200, true, ", %lowest")},
      {"tf32", "attention", plain("f32", "2, s, 2, 40", "2, s, 1, 40", true)},
      {"all_bits", "attention", plain("f32", "2, 70, 2, 65", "2, 130, 2, 65", false), kExact, false},
      {"growing_cache", decoding, std::string(kGrowingCache)},
      {"few_masked_queries", decoding, masked(3, 3, 300, true, ", %lowest")},
      {"one_odd_query", decoding, plain("f32", "2, 1, 4, 150", "2, s, 1, 150", false), kExact, false},
  };
  return kCases;
}

/// The sequences have, in turn, their first keys masked, their last ones, and all.
void set_masks(std::vector<Tensor>& inputs) {
  if (inputs.size() < 4) return;
  const int64_t keys = inputs[3].shape.back();
  const std::span<float> mask = inputs[3].mutable_values<float>();
  for (int64_t i = 0; i < std::ssize(mask); ++i) {
    const int64_t kind = i / keys % 3, key = i % keys;
    if (kind == 2 || (kind == 0 ? key < 70 : key >= 170)) {
      mask[i] = std::numeric_limits<float>::lowest();
    } else if (kind == 1) {
      mask[i] = 0;
    }
  }
}

class AttentionKernels : public testing::TestWithParam<size_t> {};

TEST_P(AttentionKernels, MatchTheReference) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  const Case& test = cases()[GetParam()];
  expect_matches_reference(
      cuda_device(0), test.graph,
      {.adjust_inputs = set_masks, .tolerance = test.tolerance, .every_tactic = true, .tactics = {.tf32 = test.tf32}});
}

TEST_P(AttentionKernels, AreOfferedAndCompile) {
  const Case& test = cases()[GetParam()];
  const auto backend = cuda_backend("sm_90");
  const Plan plan = make_plan(parse_graph(test.graph), *backend, {.tactics = {.tf32 = test.tf32}, .level = 0});
  const auto offers_family = [&](const Step& step) {
    return std::ranges::contains(backend->candidates(step.problem, {}), test.family,
                                 [](const Candidate& candidate) { return candidate.tactic.name; });
  };
  EXPECT_TRUE(std::ranges::any_of(plan.program.steps, offers_family));
}

INSTANTIATE_TEST_SUITE_P(Cases, AttentionKernels, testing::Range<size_t>(0, cases().size()),
                         [](const auto& instance) { return cases()[instance.param].name; });

/// The tuner compiles candidates that the cost model would not choose, and the widest tiles leave the fewest registers.
TEST(PipelinedAttention, CompilesWithAllKeysInOneStep) {
  const auto backend = cuda_backend("sm_90");
  const Graph graph = parse_graph(plain("f16", "400, 384, 1, 64", "400, 208, 1, 64", false));
  const Plan plan = make_plan(graph, *backend, {.level = 0});
  const Problem& problem = plan.program.steps.at(0).problem;
  std::vector<Choice> choices;
  for (const auto& candidate : backend->candidates(problem, {})) {
    const Tactic& tactic = candidate.tactic;
    if (tactic.name == "pipelined_attention" && tactic["keys"] == 208) choices.push_back({&problem, tactic});
  }
  ASSERT_FALSE(choices.empty());
  CodeStore code;
  EXPECT_NO_THROW(backend->compile(choices, code));
}

TEST(DecodingAttention, RunsBesideTheConcatenationOfItsCache) {
  const Plan plan = make_plan(parse_graph(kGrowingCache), *cuda_backend("sm_90"), {.level = 0});
  ASSERT_EQ(plan.program.steps.size(), 2);
  EXPECT_TRUE(plan.program.steps[1].ordering.joins_wave);
}

}  // namespace
}  // namespace ingot::cuda_test
