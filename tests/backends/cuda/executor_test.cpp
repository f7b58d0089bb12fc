// Overlapping launches and replayed graphs against plain launches, bit for bit.

#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <thread>

#include "backends/cuda/driver.h"
#include "backends/devices.h"
#include "ir/text.h"
#include "plan/timer.h"
#include "plan/variants.h"
#include "runtime/host_run.h"
#include "testing/tensors.h"

namespace ingot {
namespace {

/// Blocks of two independent branches, so that there are waves and the arena is reused many times over.
Graph branching_graph() {
  std::string text = "symbols(n in [0, 5] ~ 3)\ngraph(%x0: f16[n, 20, 20, 32]) {\n";
  constexpr int kBlocks = 6;
  for (int i = 0; i < kBlocks; ++i) {
    text += fmt::format(R"(
      %w{0} = f16[32, 3, 3, 32]
      %c{0} = conv(%x{0}, %w{0}) {{pad_before = [1, 1], pad_after = [1, 1]}}
      %f{0} = cast(%x{0}) {{to = f32}}
      %p{0} = pool(%f{0}) {{pooling = max, size = [3, 3], pad_before = [1, 1], pad_after = [1, 1]}}
      %n{0} = normalize(%c{0}) {{axes = [3], epsilon = 1e-5}}
      %s{0} = sub(%n{0}, %p{0})
      %x{1} = cast(%s{0}) {{to = f16}})",
                        i, i + 1);
  }
  return parse_graph(text + fmt::format("\nreturn %x{} }}", kBlocks));
}

class Executors : public testing::Test {
 protected:
  void SetUp() override {
    if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
    device = cuda_device(0);
    const PlanOptions options{.level = 1, .device = device.get()};
    Plan plan = make_plan(graph, device->backend(), options);
    ConstantPool pool;
    add_variants(plan, graph, device->backend(), options, pool);
    engine = std::make_shared<Engine>(plan, Placement{device});
    setenv("INGOT_CUDA_GRAPH", "0", 1);
    plain = std::make_unique<Context>(engine);
    unsetenv("INGOT_CUDA_GRAPH");
  }

  Graph graph = branching_graph();
  std::shared_ptr<Device> device;
  std::shared_ptr<Engine> engine;
  std::unique_ptr<Context> plain;
};

TEST_F(Executors, AgreeAsShapesComeAndGo) {
  Context context(engine);
  for (uint32_t round = 0; round < 48; ++round) {
    const std::vector<Tensor> inputs = random_inputs(graph, {{"n", round % 6}}, round);
    EXPECT_EQ(run(context, inputs)[0].bytes.text(), run(*plain, inputs)[0].bytes.text()) << "round " << round;
  }
}

TEST_F(Executors, AgreeWithNewAddressesWhileEarlierRunsAreInFlight) {
  constexpr uint32_t kRuns = 12;
  const size_t bytes = random_inputs(graph)[0].bytes.size();
  const std::shared_ptr<void> memory(device->allocate(2 * kRuns * bytes), [&](void* each) { device->free(each); });
  auto slot = [&](uint32_t index) { return static_cast<std::byte*>(memory.get()) + index * bytes; };
  for (uint32_t i = 0; i < kRuns; ++i)
    device->copy(slot(i), random_inputs(graph, {}, i)[0].bytes.data(), bytes, nullptr);

  Context context(engine);
  context.set_input_shape(0, random_inputs(graph)[0].shape);
  for (uint32_t i = 0; i < kRuns; ++i) {
    context.set_address(0, slot(i));
    context.set_address(1, slot(kRuns + i));
    context.enqueue(nullptr);
  }
  for (uint32_t i = 0; i < kRuns; ++i) {
    std::string actual(bytes, '\0');
    device->copy(actual.data(), slot(kRuns + i), bytes, nullptr);
    device->synchronize(nullptr);
    EXPECT_EQ(actual, run(*plain, random_inputs(graph, {}, i))[0].bytes.text()) << "run " << i;
  }
}

/// Repeats `calls` on another thread, in the GPU's context, while new contexts run new shapes at odd addresses.
void expect_undisturbed(const std::shared_ptr<Engine>& engine, const std::function<void()>& calls) {
  const DeviceMemory memory(engine->placement(), 1 << 20);
  const std::shared_ptr<void> stream = timeline_of(engine->placement().device)->make_stream();
  const std::jthread other([&](const std::stop_token& stop) {
    CUcontext primary = nullptr;
    INGOT_CUDA(cuDevicePrimaryCtxRetain, &primary, 0);
    INGOT_CUDA(cuCtxPushCurrent, primary);
    while (!stop.stop_requested()) ASSERT_NO_THROW(calls());
  });
  for (int round = 0; round < 10; ++round) {
    Context context(engine);
    context.set_address(0, memory.data());
    context.set_address(1, memory.data() + memory.size() / 2 + 2);
    for (int64_t i = 0; i < 12; ++i) {
      context.set_input_shape(0, Ints{1 + i / 3, 20, 20, 32});
      context.enqueue(stream.get());
    }
    engine->placement().device->synchronize(stream.get());
  }
}

TEST_F(Executors, LetAnotherThreadSynchronizeTheDevice) {
  const auto synchronize = reinterpret_cast<CUresult (*)()>(cuda::driver().library.find("cuCtxSynchronize"));
  expect_undisturbed(engine, [&] { cuda::check(synchronize(), "cuCtxSynchronize"); });
}

TEST_F(Executors, LetAnotherThreadCaptureAStream) {
  const DeviceMemory memory({device}, 256);
  const std::shared_ptr<void> own_stream = timeline_of(device)->make_stream();
  expect_undisturbed(engine, [&, stream = static_cast<CUstream>(own_stream.get())] {
    CUgraph captured = nullptr;
    INGOT_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    INGOT_CUDA(cuMemsetD8Async, reinterpret_cast<CUdeviceptr>(memory.data()), 0, memory.size(), stream);
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    INGOT_CUDA(cuStreamEndCapture, stream, &captured);
    INGOT_CUDA(cuGraphDestroy, captured);
  });
}

}  // namespace
}  // namespace ingot
