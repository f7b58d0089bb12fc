#include "plan/planner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "backends/devices.h"
#include "ir/text.h"
#include "plan/arena.h"
#include "plan/schedule.h"
#include "plan/steps.h"
#include "support/error.h"
#include "testing/harness.h"

namespace ingot {
namespace {

using Names = std::vector<std::string>;

Program program_of(std::string_view graph) {
  std::vector<Tensor> constants;
  return form_steps(parse_graph(graph), reference_device()->backend().fusion_rules(), constants);
}

/// Checks the plan's results, and gives the core of each step.
Names steps_of(std::string_view graph) {
  expect_matches_reference(reference_device(), graph, {.tolerance = 1e-3});  // Some cases store f16.
  Names names;
  for (const Step& step : program_of(graph).steps) {
    names.emplace_back(step.problem.core() ? step.problem.core()->op.name() : "pointwise");
  }
  return names;
}

TEST(Fusion, AProductTakesBiasResidualAndActivation) {
  EXPECT_EQ(steps_of(R"(
    graph(%x: f32[n, 8], %r: f32[n, 4]) {
      %w = f32[8, 4]
      %p = matmul(%x, %w)
      %s = add(%p, %r)
      %g = sigmoid(%s)
      %y = mul(%s, %g)
      return %y
    })"),
            Names{"matmul"});
}

TEST(Fusion, AnEpilogueEndsAtAValueThatOthersRead) {
  EXPECT_EQ(steps_of(R"(
    graph(%x: f32[n, 8]) {
      %w = f32[8, 8]
      %p = matmul(%x, %w)
      %a = relu(%p)
      %q = matmul(%a, %w)
      %y = add(%q, %a)
      return %y, %p
    })"),
            (Names{"matmul", "pointwise", "matmul"}));
}

TEST(Placement, PartsOfAConcatenationAndTransposedOutputsNeedNoCopy) {
  EXPECT_EQ(steps_of(R"(
    graph(%x: f32[n, 8]) {
      %v = f32[8, 4]
      %w = f32[8, 6]
      %a = matmul(%x, %v)
      %b = matmul(%x, %w)
      %c = concat(%a, %b) {axis = 1}
      %y = transpose(%c) {perm = [1, 0]}
      return %y
    })"),
            (Names{"matmul", "matmul"}));
}

TEST(Placement, AValueHasOneHomeAndIsCopiedToTheOthers) {
  EXPECT_EQ(steps_of(R"(
    graph(%x: f32[n, 8]) {
      %w = f32[8, 4]
      %a = matmul(%x, %w)
      %c = concat(%a, %a) {axis = 1}
      return %c, %x
    })"),
            (Names{"matmul", "pointwise", "pointwise"}));
}

TEST(Placement, NarrowStorageMakesTheCastFree) {
  constexpr std::string_view kGraph = R"(
    graph(%x: f16[n, 8]) {
      %w = f16[8, 8]
      %p = matmul(%x, %w) @{storage = f16}
      %h = cast(%p) {to = f16}
      %q = matmul(%h, %w)
      %y = add(%q, %p)
      return %y
    })";
  EXPECT_EQ(steps_of(kGraph), (Names{"matmul", "matmul"}));
  EXPECT_EQ(program_of(kGraph).steps[0].problem.outputs[0].type.dtype, DType::f16);
}

constexpr std::string_view kFork = R"(
  graph(%x: f32[64, 64]) {
    %a = softmax(%x)
    %b = softmax(%a)
    %c = softmax(%b)
    %side = normalize(%a) {axes = [1], epsilon = 1e-5}
    %d = matmul(%c, %side)
    %y = softmax(%d)
    return %y
  })";

Program scheduled(int width, double step_us) {
  Program program = program_of(kFork);
  for (Step& step : program.steps) step.tactic.name = "any", step.time_us = step_us;
  form_waves(program, width);
  plan_arena(program);
  return program;
}

TEST(Waves, ShortIndependentStepsJoin) {
  const Program program = scheduled(4, 2);
  EXPECT_TRUE(program.steps[2].ordering.joins_wave);
  EXPECT_TRUE(program.steps[2].problem.core()->op.is<Normalize>());
  EXPECT_EQ(std::ranges::count_if(program.steps, [](const Step& step) { return step.ordering.joins_wave; }), 1);
}

TEST(Waves, LongStepsDoNot) {
  EXPECT_TRUE(std::ranges::none_of(scheduled(4, 500).steps, [](const Step& step) { return step.ordering.joins_wave; }));
}

TEST(Arena, IsAsLargeAsWhatLivesAtOnce) {
  for (const int width : {1, 4}) EXPECT_EQ(scheduled(width, 2).arena_bytes, 3 * 64 * 64 * 4);
}

TEST(Arena, KeepsThousandsOfLiveTensorsApart) {
  constexpr int kTensors = 3000;
  std::minstd_rand random(1);
  Program program{.steps = std::vector<Step>(2 * kTensors)};
  std::vector<int> last_step(kTensors);
  for (int i = 0; i < kTensors; ++i) {
    program.buffers.push_back({Buffer::Kind::arena, 0, 256 * static_cast<int64_t>(1 + random() % 16)});
    last_step[i] = i + static_cast<int>(random() % kTensors);
    program.steps[i].outputs.push_back({i});
    program.steps[last_step[i]].inputs.push_back({i});
  }
  const int64_t live_bytes = plan_arena(program);
  EXPECT_LT(program.arena_bytes, live_bytes * 11 / 10);

  const auto end_of = [](const Buffer& buffer) { return buffer.index + buffer.bytes.typical(); };
  int clashes = 0;
  for (int i = 0; i < kTensors; ++i) {
    const Buffer& a = program.buffers[i];
    clashes += end_of(a) > program.arena_bytes;
    for (int j = i + 1; j <= std::min(last_step[i], kTensors - 1); ++j) {
      clashes += a.index < end_of(program.buffers[j]) && program.buffers[j].index < end_of(a);
    }
  }
  EXPECT_EQ(clashes, 0);
}

TEST(TimingCaches, ComeBackAsTheyWere) {
  TimingCache cache, copy;
  const Tactic tactic{"tiled", {{"rows", 64}, {"offset", -3}}};
  cache.insert("key", {tactic, 2.25});
  copy.read(cache.serialize());
  EXPECT_EQ(copy.find("key").value().tactic, tactic);
  EXPECT_EQ(copy.serialize(), cache.serialize());
}

TEST(TimingCaches, ThatAreDamagedAddNothing) {
  TimingCache cache, copy;
  cache.insert("key", {{"tiled"}, 1});
  const std::string bytes = cache.serialize();
  for (size_t length = 0; length < bytes.size(); ++length) EXPECT_THROW(copy.read(bytes.substr(0, length)), Error);
  EXPECT_EQ(copy.size(), 0);
}

}  // namespace
}  // namespace ingot
