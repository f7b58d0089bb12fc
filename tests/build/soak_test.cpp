// Long use. INGOT_SOAK=100 makes it a million inferences and 200 rounds.

#include <gtest/gtest.h>
#include <malloc.h>

#include <thread>

#include "backends/devices.h"
#include "backends/reference/evaluate.h"
#include "build/build.h"
#include "ir/text.h"
#include "plan/timer.h"
#include "runtime/device_choice.h"
#include "support/system.h"
#include "testing/engines.h"
#include "testing/tensors.h"

namespace ingot {
namespace {

constexpr int kThreads = 8, kShapes = 16, kWaves = 40;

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
    RecordProperty("bytes_grown", std::to_string(in_use() - before));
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
  // Each wave has one inference of every shape in flight, each with addresses of its own.
  constexpr size_t kSlotBytes = kShapes * 32 * sizeof(float);
  const auto serve = [&](int thread) {
    Context context(engine);
    const std::shared_ptr<Timeline> timeline = timeline_of(device);
    const std::shared_ptr<void> stream = timeline->make_stream();
    const DeviceMemory x({device}, kShapes * kSlotBytes), y({device}, kShapes * kSlotBytes);
    for (int shape = 0; shape < kShapes; ++shape) {
      const Blob& bytes = inputs[shape].front().bytes;
      device->copy(x.data() + shape * kSlotBytes, bytes.data(), bytes.size(), stream.get());
    }
    std::string results(y.size(), '\0');
    for (int wave = 0; wave < kWaves; ++wave) {
      // Slots change hands now and then, and the results of the wave before are wiped.
      const auto shape_in = [&](int slot) { return (slot + wave / 4 + thread) % kShapes; };
      device->copy(y.data(), x.data(), y.size(), stream.get());
      for (int slot = 0; slot < kShapes; ++slot) {
        context.set_input_shape(0, inputs[shape_in(slot)].front().shape);
        context.set_address(0, x.data() + shape_in(slot) * kSlotBytes);
        context.set_address(1, y.data() + slot * kSlotBytes);
        context.enqueue(stream.get());
      }
      device->copy(results.data(), y.data(), y.size(), stream.get());
      device->synchronize(stream.get());
      for (int slot = 0; slot < kShapes; ++slot) {
        ASSERT_TRUE(
            std::string_view(results).substr(slot * kSlotBytes).starts_with(expected[shape_in(slot)].bytes.text()));
      }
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
