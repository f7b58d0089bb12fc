#include "build/calibration.h"

#include <gmock/gmock.h>

#include <random>

#include "backends/devices.h"
#include "build/calibration_budget.h"
#include "build/histogram.h"
#include "ir/text.h"
#include "testing/engines.h"
#include "testing/tensors.h"

namespace ingot {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::FloatNear;
using ::testing::Gt;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::Lt;
using ::testing::Pair;

TEST(Histogram, KeepsItsCountsWhileItsRangeGrows) {
  Histogram histogram;
  for (int value = 1; value <= 1000; ++value) histogram.add(std::array{static_cast<float>(-value)}, value);
  EXPECT_EQ(histogram.quantile(1), 1000);
  EXPECT_NEAR(histogram.quantile(0.9), 900, 0.5);  // The width of a bin.
}

TEST(Histogram, EntropyClipsOutliersButNotTheBulk) {
  std::mt19937 generator(1);
  std::normal_distribution<float> normal;
  std::vector<float> samples(200'000);
  for (float& sample : samples) sample = normal(generator);
  samples[0] = 40;
  Histogram histogram;
  histogram.add(samples, 40);
  EXPECT_THAT(histogram.entropy_range(), AllOf(Gt(3), Lt(6)));
}

TEST(CalibrationCache, ReadsWhatOthersWrite) {
  const auto ranges = ElementsAre(Pair("(Unnamed Layer* 4) [Fully Connected]_output", 63.5), Pair("input:0", 127));
  const CalibrationCache read = read_calibration_cache(
      "\xEF\xBB\xBFTRT-8XXX-EntropyCalibration2 \r\ninput:0: 3f800000\r\n\r\n"
      "(Unnamed Layer* 4) [Fully Connected]_output: 3F000000");
  EXPECT_THAT(read.tensors, ranges);
  EXPECT_THAT(read_calibration_cache("TRT-1\ra: 3f800000\rb: 3f000000\r").tensors,
              ElementsAre(Pair("a", 127), Pair("b", 63.5)));
  EXPECT_THAT(read_calibration_cache(write_calibration_cache(read, "MinMaxCalibration")).tensors, ranges);
}

TEST(CalibrationCache, KeepsTheLayers) {
  const CalibratedLayers layers{{"a: b ", {false, 2, {{-1, 2, 0.1F, 0.3F}, {0, 0, 0, 0}}}},
                                {"wide", {.is_wide = true}}};
  const CalibrationCache read = read_calibration_cache(write_calibration_cache({{{"x", 127}}, layers}, "Any"));
  EXPECT_EQ(read.layers, layers);
  EXPECT_THAT(read.tensors, ElementsAre(Pair("x", 127)));
}

TEST(CalibrationCache, NamesWhatIsWrong) {
  const auto refusal = [](std::string_view text) { return failure_of([&] { read_calibration_cache(text); }); };
  EXPECT_THAT(refusal("x: 3f800000"), HasSubstr("not a calibration cache"));
  EXPECT_THAT(refusal("TRT-1\nx: 3f800000\ny 3f800000"), HasSubstr("line 3"));
  EXPECT_THAT(refusal("TRT-1\nx: 3f80000"), HasSubstr("not a scale"));
  EXPECT_THAT(refusal("TRT-1\n#ingot-layer bytes 3f8000003f800000 conv: 0"), HasSubstr("line 2"));
  EXPECT_THAT(refusal("TRT-1\nx: 7fc00000"), HasSubstr("not a scale"));
}

Calibration calibrate_on(std::vector<std::vector<double>> batches) {
  const Model observed{std::make_shared<Graph>(parse_graph(R"(
    graph(%x: f32[3]) {
      %positive = relu(%x)
      %never = sub(%x, %x)
      return %x, %positive, %never
    })"))};
  size_t given = 0;
  const auto next = [&] {
    return given < batches.size() ? std::optional(Batch{floats(batches[given++])}) : std::nullopt;
  };
  return calibrate(observed, next, {.entropy = false}, {.device = reference_device()});
}

TEST(Calibration, FindsRangesWithoutTheHeldOutBatches) {
  const Calibration calibration = calibrate_on({{1, -2, 0}, {100, 100, 100}, {3, -7, -INFINITY}});
  EXPECT_THAT(calibration.ranges, ElementsAre(Pair("positive", 3), Pair("x", 7)));
  ASSERT_EQ(calibration.held_out.size(), 1);
  EXPECT_THAT(calibration.held_out[0][0].to_doubles(), ElementsAre(100, 100, 100));
  EXPECT_THAT(failure_of([] { calibrate_on({}); }), HasSubstr("neither a batch nor a cache"));
}

Model model_of(std::string_view text) {
  return {std::make_shared<Graph>(parse_graph(text)), {}, {.quantized = DType::i8}};
}

TEST(Calibration, MeasuresEachChannelThatALayerReads) {
  const Model observed = model_of(R"(
    graph(%x: f32[2, 2], %given: f32[2, 2] @{magnitude = 5}) {
      %w = f32[2, 3]
      %y = matmul(%x, %w) @{sources = ["measured"]}
      %z = matmul(%given, %w) @{sources = ["given"]}
      return %y, %z
    })");
  const Tensor x = Tensor::from_doubles(DType::f32, {2, 2}, std::array{1.0, -10.0, 3.0, 30.0});
  const auto first_channel_after = [&](int batches) {
    const auto next = [&] { return batches-- > 0 ? std::optional(Batch{x, x}) : std::nullopt; };
    const CalibratedLayers layers = calibrate(observed, next, {}, {.device = reference_device()}).layers;
    EXPECT_THAT(layers, ElementsAre(Key("measured")));
    return layers.at("measured").channels.at(0);
  };
  EXPECT_THAT(first_channel_after(500), FieldsAre(FloatNear(1, 0.05), FloatNear(3, 0.05), 2, 1));
  EXPECT_THAT(first_channel_after(1), FieldsAre(-10, 30, 2, 1));  // Too few rows to tell the channels apart.
}

TEST(Calibration, KeepsWideOnlyTheLayersThatBreakTheBudget) {
  // The second input is rounded as coarsely as the third, but counts for a thousandth as much.
  const Model model = model_of(R"(
    graph(%x: f32[8, 16] @{magnitude = 1}) {
      %w1 = f32[16, 16]
      %w2 = f32[16, 16]
      %w3 = f32[16, 16]
      %a = matmul(%x, %w1) @{sources = ["fine"]}
      %sine = sin(%x) @{magnitude = 200}
      %b = matmul(%sine, %w2) @{sources = ["coarse but faint"]}
      %faint = mul(%b, 0.001)
      %cosine = cos(%x) @{magnitude = 200}
      %c = matmul(%cosine, %w3) @{sources = ["coarse"]}
      %sum = add(%a, %faint)
      %y = add(%sum, %c)
      return %y
    })");
  const std::vector<Batch> batches{random_inputs(*model.graph, {}, 1)};
  std::string logged;
  const BuildOptions options{.device = reference_device(), .log = log_into(logged)};
  EXPECT_EQ(layers_within_budget(model, batches, 0.05, options), (CalibratedLayers{{"coarse", {.is_wide = true}}}));
  EXPECT_THAT(logged, HasSubstr("With 1 of 3 layers kept in floating point"));
  EXPECT_EQ(layers_within_budget(model, batches, 10, options).size(), 0);
  EXPECT_EQ(layers_within_budget(model, batches, 1e-5, options).size(), 3);
}

}  // namespace
}  // namespace ingot
