// Long use. INGOT_SOAK=100 makes it a million inferences and 200 rounds.

#include <gtest/gtest.h>
#include <malloc.h>

#include <thread>

#include "backends/devices.h"
#include "backends/reference/evaluate.h"
#include "build/build.h"
#include "ir/text.h"
#include "runtime/device_choice.h"
#include "support/system.h"
#include "testing/engines.h"
#include "testing/tensors.h"

namespace ingot {
namespace {

constexpr int kThreads = 8, kShapes = 16;

class Soak : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "0" && cuda_device_count() == 0) GTEST_SKIP() << "needs a GPU";
    device = device_named(GetParam());
    model.settings.tactics.tf32 = false;
    for (int n = 1; n <= kShapes; ++n) inputs.push_back(random_inputs(*model.graph, {{"n", n}}, n));
  }

  std::shared_ptr<Engine> build_and_load() const {
    const Blob bytes = Blob::join(build_engine(model, {.device = device, .level = 0}).serialize());
    return load_engine(EngineFile::read(bytes), {device}, {});
  }

  /// After a first call has filled the caches, further ones must leave the heap and the device as they were.
  void expect_no_growth(const std::function<void()>& work, int times) const {
    const auto in_use = [&] {
      const auto heap = int64_t{mallinfo().uordblks} + mallinfo().hblkhd;
      return heap - (device->uses_host_memory() ? 0 : static_cast<int64_t>(device->free_bytes()));
    };
    work();
    const int64_t before = in_use();
    for (int i = 0; i < times; ++i) work();
    // A GPU's driver takes and returns memory 2 MiB at a time, and malloc keeps some for each thread.
    EXPECT_LT(in_use() - before, device->uses_host_memory() ? 256 << 10 : 8 << 20);
  }

  const int scale = std::stoi(environment_variable("INGOT_SOAK").value_or("1"));
  std::shared_ptr<Device> device;
  Model model{std::make_shared<Graph>(parse_graph(R"(
    graph(%x: f32[n, 32]) {
      %w = f32[32, 32]
      %product = matmul(%x, %w)
      %y = softmax(%product)
      return %y
    })")),
              {{.shapes = {{"x", {{1, 32}, {4, 32}, {kShapes, 32}}}}}}};
  std::vector<std::vector<Tensor>> inputs;
};

TEST_P(Soak, ThreadsWithChangingShapesGetTheSameBits) {
  const std::shared_ptr<Engine> engine = build_and_load();
  std::vector<Tensor> expected;
  for (Context context(engine); const std::vector<Tensor>& input : inputs) {
    expected.push_back(run(context, input).front());
    ASSERT_TRUE(are_close({&expected.back(), 1}, evaluate(*model.graph, input), 1e-5));  // FP32 sums of 32 terms.
  }
  const auto serve = [&](int thread) {
    Context context(engine);
    for (int i = 0; i < 625; ++i) {
      const int shape = (i / 3 + thread) % kShapes;
      ASSERT_EQ(run(context, inputs[shape]).front().bytes.text(), expected[shape].bytes.text());
    }
  };
  expect_no_growth(
      [&] {
        std::array<std::jthread, kThreads> threads;
        for (int thread = 0; thread < kThreads; ++thread) threads[thread] = std::jthread(serve, thread);
      },
      2 * scale - 1);
}

TEST_P(Soak, ParallelBuildsLeaveNothingBehind) {
  const auto round = [&] {
    Context context(build_and_load());
    EXPECT_TRUE(are_close(run(context, inputs[2]), evaluate(*model.graph, inputs[2]), 1e-5));
  };
  expect_no_growth([&] { const std::jthread one(round), other(round); }, scale);
}

INSTANTIATE_TEST_SUITE_P(On, Soak, ::testing::Values("cpu", "0"));

}  // namespace
}  // namespace ingot
