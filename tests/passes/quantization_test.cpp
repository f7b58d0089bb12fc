// Calibrated quantization: which tensors become bytes, and how little that changes.

#include <gmock/gmock.h>

#include "backends/devices.h"
#include "backends/reference/evaluate.h"
#include "ir/text.h"
#include "passes/optimized.h"
#include "passes/quantize.h"
#include "plan/steps.h"
#include "testing/harness.h"

namespace ingot {
namespace {

using ::testing::ElementsAre;

/// A few roundings to 7 bits of the largest value, and to 4 bits of each.
constexpr double kInt8Tolerance = 3e-2, kFloat8Tolerance = 1.5e-1;
/// Between two back ends, a value on a tie may round either way, which moves a few others by one level.
constexpr double kTieTolerance = 5e-3;

PassOptions for_gpu(DType dtype) { return {.quantized = dtype, .rounds_like_gpu = true}; }

/// The dtype that each step of an H100's plan writes.
std::vector<DType> written_by_steps(const Graph& graph) {
  const auto backend = cuda_backend("sm_90");
  std::vector<Tensor> constants;
  std::vector<DType> dtypes;
  for (const Step& step : form_steps(backend->lower(graph), backend->fusion_rules(), constants).steps) {
    dtypes.push_back(step.problem.outputs[0].type.dtype);
  }
  return dtypes;
}

/// A stem, max pooling, a residual block, and a concatenation.
constexpr std::string_view kNetwork = R"(
  graph(%x: f32[n, 12, 12, 3] @{magnitude = 1}) {
    %stem = f32[32, 3, 3, 3]
    %w1 = f32[32, 3, 3, 32]
    %w2 = f32[32, 3, 3, 64]
    %a = conv(%x, %stem) {strides = [2, 2], pad_before = [1, 1], pad_after = [1, 1]}
    %b = relu(%a)
    %c = pool(%b) {pooling = max, size = [2, 2]} @{magnitude = 7}
    %d = conv(%c, %w1) {pad_before = [1, 1], pad_after = [1, 1]}
    %e = mul(%d, 0.1)
    %f = add(%e, %c)
    %g = relu(%f) @{magnitude = 14}
    %h = concat(%g, %c) {axis = 3}
    %y = conv(%h, %w2)
    return %y
  })";

TEST(CalibratedBytes, StayBytesFromKernelToKernel) {
  using enum DType;
  const Graph integers = optimized(kNetwork, for_gpu(i8), kInt8Tolerance);
  EXPECT_THAT(written_by_steps(integers), ElementsAre(i8, u8, u8, u8, f32));
  EXPECT_EQ(work_of(integers),
            "mul round cast conv cast mul round cast pool cast conv cast mul mul add round cast concat conv cast mul");
  EXPECT_THAT(written_by_steps(optimized(kNetwork, for_gpu(f8e4m3), kFloat8Tolerance)),
              ElementsAre(f8e4m3, f8e4m3, f8e4m3, f8e4m3, f32));
}

TEST(CalibratedBytes, FollowTheRangesAndInventNone) {
  const Graph graph = optimized(R"(
    graph(%x: f32[n, 16] @{magnitude = 1}) {
      %w1 = f32[16, 16]
      %w2 = f32[16, 16]
      %a = matmul(%x, %w1)
      %b = tanh(%a)
      %y = matmul(%b, %w2)
      return %y
    })",
                                for_gpu(DType::i8), kInt8Tolerance);
  EXPECT_EQ(find_node(graph, "matmul", 0).inputs[0].dtype(), DType::i8);
  EXPECT_EQ(find_node(graph, "matmul", 1).inputs[0].dtype(), DType::f32);
}

TEST(CalibratedBytes, AreNotMadeWhereThatTakesLongerThanItSaves) {
  const auto operand_dtype = [](int columns) {
    PassOptions options = for_gpu(DType::i8);
    options.narrow_float = DType::f16;
    const std::string text = fmt::format(R"(
      graph(%x: f32[n, 16] @{{magnitude = 1}}) {{
        %w = f32[16, {}]
        %y = matmul(%x, %w)
        %also = sin(%x)
        return %y, %also
      }})",
                                         columns);
    return find_node(optimized(text, options, kInt8Tolerance), "matmul").inputs[0].dtype();
  };
  EXPECT_EQ(operand_dtype(16), DType::f16);
  EXPECT_EQ(operand_dtype(1024), DType::i8);
}

/// One channel is a thousand times the others and far from zero, and its weights make up for that.
constexpr std::string_view kOutliers = R"(
  graph(%x: f32[256, 16]) {
    %gains = f32[1, 16](1000, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1)
    %wide = broadcast(%gains) {shape = [256, 16]}
    %shifted = add(%x, 3)
    %a = mul(%shifted, %wide) @{magnitude = 4000}
    %column = reshape(%gains) {shape = [16, 1]}
    %tall = broadcast(%column) {shape = [16, 8]}
    %plain = f32[16, 8]
    %w = div(%plain, %tall)
    %y = matmul(%a, %w) @{sources = ["layer"]}
    return %y
  })";

CalibratedLayers outlier_layers() {
  CalibratedLayer layer{.magnitude = 4000, .channels = std::vector(16, ChannelRange{2, 4, 3, 0.58F})};
  layer.channels[0] = {2000, 4000, 3000, 580};
  return {{"layer", layer}};
}

TEST(CalibratedBytes, MoveOutliersAndOffsetsIntoTheWeights) {
  const Graph graph = parse_graph(kOutliers);
  const std::vector<Tensor> inputs = random_inputs(graph);
  const auto error_with = [&](const CalibratedLayers& layers) {
    const Graph quantized = optimize(graph, {.quantized = DType::i8, .layers = layers});
    return relative_error(evaluate(quantized, inputs)[0], evaluate(graph, inputs)[0]);
  };
  EXPECT_GT(error_with({}), 0.5);
  EXPECT_LT(error_with(outlier_layers()), 2e-3);  // 8 bits over a span of 2, on values of about 3.
}

TEST(CalibratedBytes, TakeTheUsersRangeBeforeTheMeasuredChannels) {
  const Graph graph = parse_graph(kOutliers);
  CalibratedLayers layers = outlier_layers();
  EXPECT_EQ(passes::layers_that_fit(graph, layers), layers);
  layers["layer"].magnitude = 3999;
  EXPECT_TRUE(passes::layers_that_fit(graph, layers)["layer"].channels.empty());
}

/// Attention, a norm and a GELU each lead to a product, and an inverted residual block has a depthwise convolution.
constexpr std::string_view kTransformer = R"(
  graph(%x: f32[n, 40, 2, 32]) {
    %w1 = f32[64, 64]
    %w2 = f32[64, 128]
    %w3 = f32[128, 64]
    %heads = attention(%x, %x, %x) {scale = 0.5}
    %rows = reshape(%heads) {shape = [n, 40, 64]} @{magnitude = 1}
    %a = matmul(%rows, %w1)
    %b = normalize(%a) {axes = [2], epsilon = 1e-5} @{magnitude = 4}
    %c = matmul(%b, %w2)
    %d = gelu(%c) @{magnitude = 20}
    %y = matmul(%d, %w3)
    return %y
  })";
constexpr std::string_view kInvertedResidual = R"(
  graph(%x: f32[n, 7, 7, 32] @{magnitude = 1}) {
    %w1 = f32[64, 1, 1, 32]
    %w2 = f32[64, 3, 3, 1]
    %w3 = f32[32, 1, 1, 64]
    %a = conv(%x, %w1)
    %b = silu(%a) @{magnitude = 8}
    %c = conv(%b, %w2) {groups = 64, pad_before = [1, 1], pad_after = [1, 1]}
    %d = silu(%c) @{magnitude = 12}
    %e = conv(%d, %w3)
    %y = add(%e, %x)
    return %y
  })";

TEST(CalibratedBytes, LeaveNormsAndAttentionDirectly) {
  PassOptions options = for_gpu(DType::i8);
  options.narrow_float = DType::f16;
  using enum DType;
  const std::vector<DType> dtypes = written_by_steps(optimized(kTransformer, options, kInt8Tolerance));
  EXPECT_THAT(std::span(dtypes).first(4), ElementsAre(f16, i8, f16, i8));  // The input, attention, product and norm.
}

class CalibratedGraphs : public ::testing::TestWithParam<std::string> {};

TEST_P(CalibratedGraphs, MatchTheReference) {
  if (GetParam() == "cuda" && cuda_device_count() == 0) GTEST_SKIP() << "there is no GPU";
  const std::shared_ptr<Device> device = GetParam() == "cuda" ? cuda_device(0) : cpu_device(2);
  for (const std::string_view text : {kNetwork, kTransformer, kInvertedResidual}) {
    for (const PassOptions& options :
         {for_gpu(DType::i8), for_gpu(DType::f8e4m3), PassOptions{.quantized = DType::i8, .largest_weight = 63}}) {
      expect_matches_reference(device, optimize(parse_graph(text), options),
                               {.runs = {{{"n", 3}}}, .tolerance = kTieTolerance});
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, CalibratedGraphs, ::testing::Values("cpu", "cuda"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace ingot
