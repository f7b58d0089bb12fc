// Running out of device memory at every point. tests/mock_gpu runs these on its driver too, where builds are tuned.

#include <set>

#include "api/client.h"
#include "ingot/engine.h"
#include "testing/engines.h"

namespace nvinfer1::test {
namespace {

/// Refuses one allocation, and knows those that are still held.
struct FailingAllocator final : IGpuAllocator {
  FailingAllocator(ingot::IDevice& source, int refused) : device(source), refused(refused) {}

  void* allocate(uint64_t size, uint64_t /*alignment*/, AllocatorFlags /*flags*/) override {
    return calls++ == refused ? nullptr : *held.insert(device.allocate(size)).first;
  }
  void free(void* memory) override {
    EXPECT_EQ(held.erase(memory), 1);
    device.free(memory);
  }

  ingot::IDevice& device;
  int refused, calls = 0;
  std::set<void*> held;
};

struct OneBatch final : IInt8MinMaxCalibrator {
  int32_t getBatchSize() const override { return 1; }
  bool getBatch(void* bindings[], const char* /*names*/[], int32_t /*count*/) override {
    bindings[0] = batch;
    return !std::exchange(is_spent, true);
  }
  const void* readCalibrationCache(size_t& /*size*/) override { return nullptr; }
  void writeCalibrationCache(const void* /*data*/, size_t /*size*/) override {}

  void* batch = nullptr;
  bool is_spent = false;
};

class Allocations : public Client {
 protected:
  static constexpr int64_t kWidth = 64;

  /// Sums each row into every element, and then accumulates along the row.
  Allocations() {
    ITensor& ones = constant({{kWidth, kWidth}, Numbers(kWidth * kWidth, 1)});
    constexpr auto kAsIs = MatrixOperation::kNONE;
    ITensor& sums = out(network->addMatrixMultiply(input("x", x.shape), kAsIs, ones, kAsIs));
    network->markOutput(
        out(network->addCumulative(sums, integers({{}, {1}}), CumulativeOperation::kSUM, false, false)));
    config->setBuilderOptimizationLevel(1);
  }

  struct Tally {
    int failed = 0, survived = 0;
  };

  /// Refuses the first allocation of `attempt`, then the second, and so on until it needs no more.
  Tally refuse_each_allocation(const std::function<bool()>& attempt) {
    Tally tally;
    for (int refused = 0;; ++refused) {
      SCOPED_TRACE(refused);
      FailingAllocator allocator(*device, refused);
      builder->setGpuAllocator(&allocator);
      runtime->setGpuAllocator(&allocator);
      const bool succeeded = attempt();
      const bool was_refused = allocator.calls > refused;
      allocator.refused = -1;
      if (succeeded) expect_right_results();
      EXPECT_TRUE(succeeded || logger.said("the allocator refused")) << logger.problems;
      context.reset();
      engine.reset();
      EXPECT_TRUE(allocator.held.empty());
      EXPECT_TRUE(succeeded || was_refused);
      if (!was_refused) return tally;
      ++(succeeded ? tally.survived : tally.failed);
    }
  }

  void expect_right_results() {
    const Array y = infer({x}).at(0);
    if (std::string_view(device->getName()) == "Mock GPU") return;  // Its kernels do nothing.
    EXPECT_NEAR(y.values.back(), kWidth * kWidth, 1);               // Ones are exact in every precision.
  }

  bool load() {
    engine.reset(runtime->deserializeCudaEngine(serialized->data(), serialized->size()));
    context.reset(engine ? engine->createExecutionContext() : nullptr);
    return context != nullptr;
  }

  const Array x{{8, kWidth}, Numbers(8 * kWidth, 1)};
};

TEST_F(Allocations, OfABuildMayEachFail) {
  const Tally tally = refuse_each_allocation([&] { return build(); });
  if (device->usesHostMemory()) {
    EXPECT_EQ(tally.failed, 2);  // The CPU times nothing, which leaves the weights and the activations.
  } else {
    EXPECT_GT(tally.failed, 2);
    EXPECT_GT(tally.survived, 0) << "a tactic that does not fit is skipped";
  }
}

TEST_F(Allocations, OfACalibrationMayEachFail) {
  if (std::string_view(device->getName()) == "Mock GPU") GTEST_SKIP() << "calibration needs kernels that compute";
  OneBatch calibrator;
  calibrator.batch = upload(x.values);
  config->setBuilderOptimizationLevel(0);
  config->setFlag(BuilderFlag::kINT8);
  config->setInt8Calibrator(&calibrator);
  const Tally tally = refuse_each_allocation([&] {
    calibrator.is_spent = false;
    return build();
  });
  EXPECT_GT(tally.failed, 2);
}

TEST_F(Allocations, OfALoadMayEachFail) {
  ASSERT_TRUE(build());
  EXPECT_EQ(refuse_each_allocation([&] { return load(); }).failed, 2);
}

TEST_F(Allocations, OfALoadThatPlansAgainMayEachFail) {
  ingot::addTargetArch(*config, "reference");
  serialized.reset(builder->buildSerializedNetwork(*network, *config));
  const ingot::TemporaryCacheFolder cache;
  EXPECT_EQ(refuse_each_allocation([&] { return load(); }).failed, 2);
}

}  // namespace
}  // namespace nvinfer1::test
