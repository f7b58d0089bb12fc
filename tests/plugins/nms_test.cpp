// The stock plugins, against non-maximum suppression written out as loops.

#include <gmock/gmock.h>

#include "backends/devices.h"
#include "build/build.h"
#include "plugins/lower.h"
#include "plugins/registry.h"
#include "testing/engines.h"
#include "testing/tensors.h"

namespace ingot {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Fields = std::map<std::string, float>;

constexpr int kImages = 2, kBoxes = 40, kClasses = 3, kKept = 30;
constexpr float kLeastScore = 0.6F, kMostOverlap = 0.3F;

std::vector<Tensor> run_stock(const std::shared_ptr<Device>& device, const std::string& name, const Fields& values,
                              const std::vector<Tensor>& inputs) {
  register_stock_plugins("");
  std::vector<nvinfer1::PluginField> fields;
  for (const auto& [key, value] : values)
    fields.emplace_back(key.c_str(), &value, nvinfer1::PluginFieldType::kFLOAT32, 1);
  const nvinfer1::PluginFieldCollection collection{static_cast<int32_t>(fields.size()), fields.data()};
  const std::unique_ptr<nvinfer1::IPluginV2> plugin(find_creator({name, "1"}).v2->createPlugin("nms", &collection));

  auto graph = std::make_shared<Graph>();
  Builder b(*graph);
  std::vector<Value> operands;
  for (const Tensor& input : inputs) operands.push_back(b.input(fmt::format("in{}", operands.size()), input.type()));
  for (const Value result : add_plugin(b, *plugin, operands, {}))
    b.output(fmt::format("out{}", graph->outputs().size()), result);
  Context context(load_engine(build_engine({graph}, {.device = device, .level = 0}), {device}, {}));
  return run(context, inputs);
}

struct Detection {
  float score;
  int label;
  std::span<const float> box;
};

float overlap(std::span<const float> a, std::span<const float> b) {
  const auto shared = [&](int axis) {
    return std::max(std::min(a[axis + 2], b[axis + 2]) - std::max(a[axis], b[axis]), 0.F);
  };
  const auto area = [](std::span<const float> box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  return shared(0) * shared(1) / (area(a) + area(b) - shared(0) * shared(1));
}

class Nms : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "gpu" && cuda_device_count() == 0) GTEST_SKIP() << "needs a GPU";
    device = GetParam() == "gpu" ? cuda_device(0) : GetParam() == "cpu" ? cpu_device(1) : reference_device();
    for (size_t i = 0; float& corner : boxes.mutable_values<float>()) corner += i++ % 4 < 2 ? 0 : 0.5F;
  }

  std::vector<Detection> expected(int image, int background, bool across_classes) const {
    std::vector<Detection> candidates, kept;
    for (int i = image * kBoxes * kClasses; i < (image + 1) * kBoxes * kClasses; ++i) {
      const Detection found{scores.values<float>()[i], i % kClasses,
                            boxes.values<float>().subspan(size_t{4} * (i / kClasses), 4)};
      if (found.score > kLeastScore && found.label != background) candidates.push_back(found);
    }
    std::ranges::sort(candidates, std::greater(), &Detection::score);
    for (const Detection& next : candidates) {
      const auto hides = [&](const Detection& d) {
        return (across_classes || d.label == next.label) && overlap(d.box, next.box) > kMostOverlap;
      };
      if (std::ranges::none_of(kept, hides)) kept.push_back(next);
    }
    EXPECT_LT(kept.size(), candidates.size());
    return kept;
  }

  void expect_detections(const std::vector<Tensor>& results, int background, bool across_classes, int no_class) const {
    for (int image = 0; image < kImages; ++image) {
      std::vector<Detection> wanted = expected(image, background, across_classes);
      EXPECT_EQ(results[0].to_integers()[image], wanted.size());
      static constexpr std::array<float, 4> kNoBox{};
      wanted.resize(kKept, {0, no_class, kNoBox});
      for (size_t i = size_t{kKept} * image; const Detection& detection : wanted) {
        EXPECT_TRUE(std::ranges::equal(results[1].values<float>().subspan(4 * i, 4), detection.box));
        EXPECT_EQ(results[2].values<float>()[i], detection.score);
        EXPECT_EQ(results[3].to_integers()[i++], detection.label);
      }
    }
  }

  std::shared_ptr<Device> device;
  Tensor boxes = random_tensor(DType::f32, {kImages, kBoxes, 4}, 1, 0, 0.5);
  Tensor scores = random_tensor(DType::f32, {kImages, kBoxes, kClasses}, 2, 0, 1);
  Fields efficient{{"score_threshold", kLeastScore}, {"iou_threshold", kMostOverlap}, {"max_output_boxes", kKept},
                   {"background_class", -1},         {"score_activation", 0},         {"box_coding", 0}};
};

TEST_P(Nms, Efficient) {
  expect_detections(run_stock(device, "EfficientNMS_TRT", efficient, {boxes, scores}), -1, false, 0);
  efficient["class_agnostic"] = efficient["background_class"] = 1;
  expect_detections(run_stock(device, "EfficientNMS_TRT", efficient, {boxes, scores}), 1, true, 0);
  efficient.erase("box_coding");
  EXPECT_THAT(failure_of([&] { run_stock(device, "EfficientNMS_TRT", efficient, {boxes, scores}); }),
              HasSubstr("'box_coding' is missing"));
}

TEST_P(Nms, EfficientDecodesAnchorsAndLogits) {
  efficient["box_coding"] = efficient["score_activation"] = 1;
  efficient["max_output_boxes"] = 2;
  efficient["score_threshold"] = 0.5;
  const auto box = [](std::array<double, 4> numbers) { return Tensor::from_doubles(DType::f32, {1, 1, 4}, numbers); };
  const Tensor logit = Tensor::from_doubles(DType::f32, {1, 1, 1}, std::array{0.0});
  const auto results =
      run_stock(device, "EfficientNMS_TRT", efficient, {box({1, 0, 0, 0}), logit, box({10, 20, 4, 8})});
  EXPECT_THAT(results[1].to_doubles(), ElementsAre(12, 16, 16, 24, 0, 0, 0, 0));
  EXPECT_THAT(results[2].to_doubles(), ElementsAre(0.5, 0));
}

TEST_P(Nms, Batched) {
  const Fields fields{{"scoreThreshold", kLeastScore},
                      {"iouThreshold", kMostOverlap},
                      {"backgroundLabelId", 0},
                      {"numClasses", kClasses},
                      {"topK", 100},
                      {"keepTopK", kKept},
                      {"isNormalized", 1}};
  const Tensor shared{DType::f32, {kImages, kBoxes, 1, 4}, boxes.bytes};
  const std::vector<Tensor> results = run_stock(device, "BatchedNMS_TRT", fields, {shared, scores});
  expect_detections(results, 0, false, -1);
  EXPECT_EQ(results[3].dtype, DType::f32);
  EXPECT_THAT(run_stock(device, "BatchedNMSDynamic_TRT", fields, {shared, scores})[0].shape, ElementsAre(kImages, 1));
}

INSTANTIATE_TEST_SUITE_P(On, Nms, ::testing::Values("reference", "cpu", "gpu"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace ingot
