// Engines that earlier commits wrote. They are never regenerated: if one stops working, the change is wrong.
// Beside each is what ONNX Runtime gives for its model, an output a line, when element i of the input is sin(i).

#include <gmock/gmock.h>

#include <cmath>
#include <fstream>
#include <sstream>

#include "backends/devices.h"
#include "build/build.h"
#include "support/system.h"
#include "testing/engines.h"

namespace ingot {
namespace {

class StoredEngine : public ::testing::TestWithParam<std::string> {};

TEST_P(StoredEngine, StillGivesItsResults) {
  const TemporaryCacheFolder cache;
  const std::string stem = "tests/build/stored/" + GetParam();
  const EngineFile file = EngineFile::read(map_file(stem + ".plan"));
  Tensor x = Tensor::allocate(DType::f32, file.manifest().profiles.front().shapes.at("x").opt);
  for (int i = 0; float& value : x.mutable_values<float>()) value = static_cast<float>(std::sin(i++));

  Context context(load_engine(file, {reference_device()}, {}));
  std::ifstream lines(stem + ".txt");
  for (const Tensor& output : run(context, {&x, 1})) {
    std::string line;
    ASSERT_TRUE(std::getline(lines, line));
    std::istringstream numbers(line);
    const auto expected = std::ranges::to<std::vector>(std::views::istream<double>(numbers));
    // The values are at most 1 and went through a few layers of FP32.
    EXPECT_THAT(output.to_doubles(), ::testing::Pointwise(::testing::DoubleNear(1e-5), expected));
  }
}

INSTANTIATE_TEST_SUITE_P(Format, StoredEngine, ::testing::Values("v1_layers", "v1_control_flow"));

}  // namespace
}  // namespace ingot
