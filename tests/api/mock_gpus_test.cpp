// One process with two GPUs, which only the driver of tests/mock_gpu has.

#include <dlfcn.h>

#include <thread>

#include "api/client.h"
#include "mock_gpu/usage.h"

namespace nvinfer1::test {
namespace {

class MockGpus : public Client {
 protected:
  void SetUp() override {
    if (std::string_view(device->getName()) != "Mock GPU") GTEST_SKIP() << "needs the mock driver";
    constexpr auto kAsIs = MatrixOperation::kNONE;
    network->markOutput(out(network->addMatrixMultiply(input("x", x.shape), kAsIs, constant(x), kAsIs)));
  }

  template <class Function>
  static Function* mock(const char* name) {
    return reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
  }
  static const MockUsage& usage(int gpu) { return mock<decltype(mock_usage)>("mock_usage")(gpu); }
  static void set_device(int gpu) { mock<decltype(mock_set_device)>("mock_set_device")(gpu); }
  static int get_device() { return mock<decltype(mock_get_device)>("mock_get_device")(); }

  const Array x = counting({64, 64});
};

TEST_F(MockGpus, KeepTheEnginesThatWereLoadedOnThem) {
  set_device(1);
  ASSERT_TRUE(build());
  EXPECT_GT(usage(1).bytes, 0);

  set_device(0);
  const int64_t launches_on_0 = usage(0).launches, launches_on_1 = usage(1).launches;
  context.reset(engine->createExecutionContext());
  EXPECT_EQ(usage(0).bytes, 0);
  infer({x});
  std::thread([&] { infer({x}); }).join();
  EXPECT_EQ(usage(0).launches, launches_on_0);
  EXPECT_EQ(usage(1).launches, launches_on_1 + 2);
  EXPECT_EQ(get_device(), 0);

  const std::unique_ptr<ICudaEngine> second(runtime->deserializeCudaEngine(serialized->data(), serialized->size()));
  EXPECT_EQ(usage(0).modules, usage(1).modules);
  context.reset();
  engine.reset();
  EXPECT_EQ(usage(1).bytes, 0);
  EXPECT_EQ(usage(1).modules, 0);
  EXPECT_GT(usage(0).modules, 0);
}

TEST_F(MockGpus, AreLeftAloneByABuildThatHasAnAllocator) {
  struct FromTheHost final : IGpuAllocator {
    void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags /*flags*/) override {
      return std::aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment);
    }
    void free(void* memory) override { std::free(memory); }
  } allocator;
  builder->setGpuAllocator(&allocator);
  config->setBuilderOptimizationLevel(3);
  const int64_t allocations = usage(0).allocations, launches = usage(0).launches;
  setenv("MOCK_GPU_BYTES", "0", 1);  // As if the allocator had taken it all.
  EXPECT_NE(std::unique_ptr<ICudaEngine>(builder->buildEngineWithConfig(*network, *config)), nullptr)
      << logger.problems;
  unsetenv("MOCK_GPU_BYTES");
  EXPECT_EQ(usage(0).allocations, allocations);
  EXPECT_GT(usage(0).launches, launches);
}

}  // namespace
}  // namespace nvinfer1::test
