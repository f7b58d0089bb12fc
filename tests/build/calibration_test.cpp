#include "build/calibration.h"

#include <gmock/gmock.h>

#include <random>

#include "backends/devices.h"
#include "build/histogram.h"
#include "ir/text.h"
#include "testing/engines.h"

namespace ingot {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Gt;
using ::testing::HasSubstr;
using ::testing::Lt;
using ::testing::Pair;

TEST(Histogram, KeepsItsCountsWhileItsRangeGrows) {
  Histogram histogram;
  for (int value = 1; value <= 1000; ++value) histogram.add(std::array{static_cast<float>(-value)}, value);
  EXPECT_EQ(histogram.quantile(1), 1000);
  EXPECT_NEAR(histogram.quantile(0.9), 900, 0.5);                        // The width of a bin.
  EXPECT_NEAR(histogram.rounding_error(1000), 1.0 / (2 * 127), 0.0001);  // step / sqrt(12) over 1000 / sqrt(3).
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
  const TensorRanges read = read_calibration_cache(
      "\xEF\xBB\xBFTRT-8XXX-EntropyCalibration2 \r\ninput:0: 3f800000\r\n\r\n"
      "(Unnamed Layer* 4) [Fully Connected]_output: 3F000000");
  EXPECT_THAT(read, ranges);
  EXPECT_THAT(read_calibration_cache("TRT-1\ra: 3f800000\rb: 3f000000\r"),
              ElementsAre(Pair("a", 127), Pair("b", 63.5)));
  EXPECT_THAT(read_calibration_cache(write_calibration_cache(read, "MinMaxCalibration")), ranges);
}

TEST(CalibrationCache, NamesWhatIsWrong) {
  const auto refusal = [](std::string_view text) { return failure_of([&] { read_calibration_cache(text); }); };
  EXPECT_THAT(refusal("x: 3f800000"), HasSubstr("not a calibration cache"));
  EXPECT_THAT(refusal("TRT-1\nx: 3f800000\ny 3f800000"), HasSubstr("line 3"));
  EXPECT_THAT(refusal("TRT-1\nx: 3f80000"), HasSubstr("not a scale"));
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

TEST(Calibration, GivesUpNoMoreRangesThanTheBudgetNeeds) {
  const Calibration calibration{{{"a", 1}, {"b", 1}, {"c", 1}, {"d", 1}}, {"c", "a", "d", "b"}, {{floats({1})}}};
  // A model that is off by 4% for each range that it is given. The first call is for the FP32 twin.
  int calls = 0;
  const auto lower = [&](const TensorRanges& ranges) {
    const double factor = calls++ == 0 ? 1 : 1 + 0.04 * static_cast<double>(ranges.size());
    return Model{std::make_shared<Graph>(
        parse_graph(fmt::format("graph(%x: f32[1]) {{ %y = mul(%x, {})\n return %y }}", factor)))};
  };
  std::string logged;
  EXPECT_THAT(ranges_within_budget(calibration, lower, 0.1, {.device = reference_device(), .log = log_into(logged)}),
              ElementsAre(Pair("b", 1), Pair("d", 1)));
  EXPECT_THAT(logged, HasSubstr("With 2 of 4 tensors kept in floating point"));
}

}  // namespace
}  // namespace ingot
