// Runs the generic kernels and the library tactics. Everything here needs a GPU.

#include <gtest/gtest.h>

#include <algorithm>

#include "backends/devices.h"
#include "cases.h"
#include "ir/text.h"
#include "testing/engines.h"
#include "testing/harness.h"

namespace ingot::cuda_test {
namespace {

class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
    device = cuda_device(0);
  }

  /// The error of one run, or a remark that there was none.
  std::string failure_on(std::string_view graph, const Tensor& input) const {
    const Plan plan = make_plan(parse_graph(graph), device->backend(), {.level = 0});
    return failure_of([&] { run(plan, device, {&input, 1}); });
  }

  std::shared_ptr<Device> device;
};

class GenericKernel : public OnGpu, public testing::WithParamInterface<size_t> {};

TEST_P(GenericKernel, MatchesTheReference) {
  const Case& test = cases()[GetParam()];
  const auto spread_integers = [&](std::vector<Tensor>& inputs) {
    uint32_t seed = 0;
    for (Tensor& input : inputs) {
      if (input.dtype != DType::i32 && input.dtype != DType::i64) continue;
      input = random_tensor(input.dtype, input.shape, ++seed, static_cast<double>(test.integers.min),
                            static_cast<double>(test.integers.max + 1));
    }
  };
  expect_matches_reference(device, test.graph,
                           {.adjust_inputs = spread_integers, .tolerance = test.tolerance, .every_tactic = true});
}

INSTANTIATE_TEST_SUITE_P(Cases, GenericKernel, testing::Range<size_t>(0, cases().size()),
                         [](const auto& instance) { return cases()[instance.param].name; });

using GenericFaults = OnGpu;

TEST_F(GenericFaults, AnIndexOutOfRangeIsReported) {
  constexpr std::string_view kGraph = R"(
    graph(%i: i64[2]) {
      %table = f32[4, 8]
      %g = gather(%table, %i) {axis = 0}
      return %g
    })";
  EXPECT_EQ(failure_on(kGraph, Tensor::from_integers(DType::i64, {2}, Ints{3, -4})), "(it did not fail)");
  EXPECT_TRUE(failure_on(kGraph, Tensor::from_integers(DType::i64, {2}, Ints{3, 4})).contains("out of range"));
}

TEST_F(GenericFaults, OnlyRealElementsOverflow) {
  // The threads beyond the end compute 70000 - 0.
  constexpr std::string_view kGraph = R"(
    graph(%x: f32[3]) {
      %d = sub(70000, %x) @{storage = f16}
      %s = scan(%d) {combine = max, axis = 0}
      %v, %i = sort(%d) {descending = true, count = 1}
      return %s, %v
    })";
  EXPECT_EQ(failure_on(kGraph, floats({69000, 69001, 69002})), "(it did not fail)");
  EXPECT_TRUE(failure_on(kGraph, floats({69000, 1, 69002})).contains("overflowed"));
}

/// The graphs are just large enough for a library to be offered.
class Libraries : public OnGpu {
 protected:
  void check(const std::string& library, std::string_view graph, double tolerance) const {
    bool was_offered = false;
    const auto look = [&](const Plan& plan) {
      for (const Step& step : plan.program.steps) was_offered |= step.tactic.name == library;
    };
    expect_matches_reference(device, graph, {.tolerance = tolerance, .every_tactic = true, .inspect = look});
    if (!was_offered) GTEST_SKIP() << library << " is not installed";
  }

  /// The product is rounded to f16 ahead of the epilogue. bf16 has three bits fewer.
  static constexpr double kRoundedTwice = 1e-3;
};

TEST_F(Libraries, CublasFusesBiasResidualAndRelu) {
  check("cublas", R"(
    symbols(n in [1, 1000] ~ 500)
    graph(%x: f32[n, 256], %r: f32[n, 264]) {
      %w = f32[256, 264]
      %m = matmul(%x, %w)
      %bias = f32[1, 264]
      %b = broadcast(%bias) {shape = [n, 264]}
      %a = add(%m, %b)
      %s = add(%r, %a)
      %y = relu(%s)
      return %y
    })",
        1e-5);
}

TEST_F(Libraries, CublasLeavesTheRestOfABatchedEpilogue) {
  check("cublas", R"(
    graph(%a: f32[3, 200, 256], %b: f32[3, 208, 256]) {
      %t = transpose(%b) {perm = [0, 2, 1]}
      %m = matmul(%a, %t)
      %s = mul(%m, 0.25)
      %h = cast(%s) {to = f16}
      return %h
    })",
        1e-5);
}

TEST_F(Libraries, CudnnFusesBiasResidualAndRelu) {
  check("cudnn", R"(
    symbols(n in [1, 8] ~ 4)
    graph(%x: f32[n, 31, 30, 64], %r: f32[n, 16, 15, 64]) {
      %w = f32[64, 3, 3, 64]
      %c = conv(%x, %w) {strides = [2, 2], pad_before = [1, 1], pad_after = [1, 1]}
      %bias = f32[1, 1, 1, 64]
      %b = broadcast(%bias) {shape = [n, 16, 15, 64]}
      %a = add(%c, %b)
      %s = add(%a, %r)
      %y = relu(%s)
      return %y
    })",
        1e-5);
}

TEST_F(Libraries, CudnnRunsAGroupedConvolutionInThreeDimensions) {
  check("cudnn", R"(
    graph(%x: bf16[1, 8, 9, 10, 64]) {
      %w = bf16[64, 3, 3, 3, 32]
      %c = conv(%x, %w) {groups = 2, pad_before = [1, 1, 1], pad_after = [1, 1, 1]}
      %s = silu(%c)
      %h = cast(%s) {to = bf16}
      return %h
    })",
        8 * kRoundedTwice);
}

TEST_F(Libraries, CudnnRunsATransposedConvolution) {
  check("cudnn", R"(
    graph(%x: f16[4, 30, 31, 64]) {
      %w = f16[48, 3, 4, 32]
      %c = conv(%x, %w) {groups = 2, input_dilations = [2, 2], pad_before = [1, 2], pad_after = [2, 2]}
      %h = cast(%c) {to = f16}
      return %h
    })",
        kRoundedTwice);
}

}  // namespace
}  // namespace ingot::cuda_test
