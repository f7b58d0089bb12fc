// What can be seen of the generic kernels without a GPU.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "backends/cuda/generic/families.h"
#include "backends/devices.h"
#include "cases.h"
#include "ir/text.h"
#include "plan/planner.h"

namespace ingot::cuda_test {
namespace {

Plan plan_for(std::string_view architecture, std::string_view graph) {
  return make_plan(parse_graph(graph), *cuda_backend(architecture), {.level = 0});
}

/// Of a graph that is one pointwise group.
std::string source_of(std::string_view graph) {
  const Plan plan = plan_for("sm_90", graph);
  EXPECT_EQ(plan.program.steps.size(), 1);
  const Step& step = plan.program.steps.at(0);
  return cuda::pointwise_family().launches({&step.problem, step.tactic}, cuda::Target::named("sm_90")).at(0).source;
}

TEST(GenericSource, EveryCaseCompiles) {
  constexpr std::array kArchitectures{"sm_75", "sm_90", "sm_80", "sm_90", "sm_120"};
  for (size_t i = 0; i < cases().size(); ++i) {
    SCOPED_TRACE(cases()[i].name);
    EXPECT_FALSE(plan_for(kArchitectures.at(i % kArchitectures.size()), cases()[i].graph).code.empty());
  }
}

TEST(GenericSource, InterleavedChannelsNeedNoCopy) {
  const Plan plan = plan_for("sm_90", std::ranges::find(cases(), "pixel_shuffle", &Case::name)->graph);
  EXPECT_EQ(plan.program.steps.size(), 2);
  for (const Step& step : plan.program.steps) EXPECT_TRUE(step.problem.core());
}

TEST(GenericSource, DenseOperandsNeedNoDivision) {
  const std::string source = source_of(R"(
    graph(%x: f16[n, 7, 5, 8]) {
      %y = neg(%x)
      return %y
    })");
  EXPECT_TRUE(source.contains("load_if<8>"));
  // Every address is made from the block and the thread, t<n> = i0 * a + i1 * b.
  const size_t offset = source.find("]) + t") + std::string_view("]) + ").size();
  EXPECT_TRUE(source.contains(source.substr(offset, source.find(')', offset) - offset) + " = i0 * ")) << source;
}

TEST(GenericSource, AccessesStayWideThroughIndexing) {
  const std::string source = source_of(R"(
    graph(%x: f16[n, 10, 16], %y: f16[n, 6, 40], %i: i32[6]) {
      %g = gather(%x, %i) {axis = 1}
      %s = slice(%y) {start = [0, 0, 8], size = [n, 6, 24], step = [1, 1, 1]}
      %c = concat(%g, %s) {axis = 2}
      %p = pad(%c, 0) {before = [0, 1, 8], after = [0, 1, 0]}
      %r = relu(%p)
      return %r
    })");
  EXPECT_TRUE(source.contains("Vector<scalar::F16, 8>"));
  for (const int width : {1, 2, 4}) EXPECT_FALSE(source.contains(fmt::format("Vector<scalar::F16, {}>", width)));
}

TEST(GenericSource, ATranspositionIsWideOnBothSides) {
  const std::string source = source_of(R"(
    graph(%x: f32[64, 512, 256]) {
      %t = transpose(%x) {perm = [0, 2, 1]}
      return %t
    })");
  EXPECT_TRUE(source.contains("Vector<float, 4>"));
  EXPECT_FALSE(source.contains("Vector<float, 1>"));
}

TEST(GenericSource, IndicesAreAsWideAsTheirRanges) {
  const auto negation_up_to = [](int64_t rows) {
    return source_of(fmt::format("symbols(n in [1, {}]) graph(%x: f32[n, 1024]) {{ %y = neg(%x) return %y }}", rows));
  };
  EXPECT_FALSE(negation_up_to(1 << 20).contains("long long"));
  EXPECT_TRUE(negation_up_to(1 << 22).contains("long long"));
}

}  // namespace
}  // namespace ingot::cuda_test
