// Plugins as clients add them, on the default device. They only copy, so they need no kernel to run on a GPU.

#include <cstring>
#include <functional>
#include <numeric>

#include "api/client.h"
#include "ingot/plugin.h"

namespace nvinfer1::test {
namespace {

using Desc = PluginTensorDesc;
using Dynamic = DynamicPluginTensorDesc;

/// What the test tells its plugin and all the clones, and what it hears from them.
struct Script {
  ingot::IDevice* device = nullptr;
  std::function<bool(const Desc&)> accepts = [](const Desc& tensor) { return tensor.type == DataType::kFLOAT; };
  /// How many bytes to copy, if not 4 for each element.
  size_t bytes = 0;
  bool in_place = false;
  /// Is given the input of each run.
  std::function<void(const void*)> inspect;

  Desc seen{};
  cudaStream_t stream = nullptr;
  int runs = 0, shape_changes = 0;
  bool shared_memory = false;
} script;

int32_t copy(const Desc& tensor, const void* x, void* y, cudaStream_t stream) {
  script.seen = tensor;
  script.stream = stream;
  script.shared_memory = x == y;
  ++script.runs;
  if (script.inspect) script.inspect(x);
  const int64_t count = std::reduce(tensor.dims.d, tensor.dims.d + tensor.dims.nbDims, int64_t{1}, std::multiplies());
  return x == y || script.device->copy(y, x, script.bytes > 0 ? script.bytes : 4 * count, stream) ? 0 : 1;
}

struct OnHost : ingot::IHostPlugin {
  int32_t enqueueOnHost(const Desc* in, const Desc*, const void* const* x, void* const* y, void*) override {
    return copy(*in, *x, *y, nullptr);
  }
};

template <class Interface>
struct Named : Interface {
  const char* getPluginVersion() const override { return "1"; }
  const char* getPluginNamespace() const override { return ""; }
};

/// The plain IPluginV2, of static shapes.
struct CopyV2 final : Named<IPluginV2>, OnHost {
  const char* getPluginType() const override { return "CopyV2"; }
  void setPluginNamespace(const char*) override {}
  int32_t getNbOutputs() const override { return 1; }
  Dims getOutputDimensions(int32_t, const Dims* inputs, int32_t) override { return *inputs; }
  bool supportsFormat(DataType type, PluginFormat format) const override { return script.accepts({{}, type, format}); }
  void configureWithFormat(const Dims* in, int32_t, const Dims*, int32_t, DataType type, PluginFormat format,
                           int32_t) override {
    item = {*in, type, format};
  }
  size_t getWorkspaceSize(int32_t) const override { return 0; }
  int32_t initialize() override { return 0; }
  void terminate() override {}
  int32_t enqueue(int32_t batch, const void* const* x, void* const* y, void*, cudaStream_t stream) override {
    Desc whole = item;
    std::shift_right(whole.dims.d, whole.dims.d + ++whole.dims.nbDims, 1);
    whole.dims.d[0] = batch;
    return copy(whole, *x, *y, stream);
  }
  size_t getSerializationSize() const override { return sizeof item; }
  void serialize(void* buffer) const override { std::memcpy(buffer, &item, sizeof item); }
  IPluginV2* clone() const override { return new CopyV2(*this); }
  void destroy() override { delete this; }

  Desc item{};
};

struct CopyV2Creator final : Named<IPluginCreator> {
  const char* getPluginName() const override { return "CopyV2"; }
  void setPluginNamespace(const char*) override {}
  const PluginFieldCollection* getFieldNames() override { return nullptr; }
  IPluginV2* createPlugin(const char*, const PluginFieldCollection*) override { return new CopyV2; }
  IPluginV2* deserializePlugin(const char*, const void* data, size_t size) override {
    auto* plugin = new CopyV2;
    std::memcpy(&plugin->item, data, size);
    return plugin;
  }
};

struct CopyV3 final : IPluginV3, Named<IPluginV3OneCore>, IPluginV3OneBuildV2, IPluginV3OneRuntime, OnHost {
  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) override {
    if (type == PluginCapabilityType::kCORE) return static_cast<IPluginV3OneCore*>(this);
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuildV2*>(this);
    return static_cast<IPluginV3OneRuntime*>(this);
  }
  IPluginV3* clone() override { return new CopyV3; }
  const char* getPluginName() const override { return "CopyV3"; }

  int32_t getNbOutputs() const override { return 1; }
  int32_t getOutputDataTypes(DataType* out, int32_t, const DataType* in, int32_t) const override {
    return *out = *in, 0;
  }
  /// A shape input, if there is one, reshapes it.
  int32_t getOutputShapes(const DimsExprs* in, int32_t, const DimsExprs* shapes, int32_t shape_count, DimsExprs* out,
                          int32_t, IExprBuilder&) override {
    *out = shape_count > 0 ? *shapes : *in;
    return 0;
  }
  bool supportsFormatCombination(int32_t i, const Dynamic* all, int32_t, int32_t) override {
    return script.accepts(all[i].desc);
  }
  int32_t configurePlugin(const Dynamic*, int32_t, const Dynamic*, int32_t) override { return 0; }
  int32_t getAliasedInput(int32_t) override { return script.in_place ? 0 : -1; }
  int32_t getNbTactics() override { return 2; }
  int32_t getValidTactics(int32_t* tactics, int32_t) override { return tactics[0] = 1, tactics[1] = 2, 0; }

  const PluginFieldCollection* getFieldsToSerialize() override { return nullptr; }
  IPluginV3* attachToContext(IPluginResourceContext*) override { return clone(); }
  int32_t onShapeChange(const Desc*, int32_t, const Desc*, int32_t) override { return ++script.shape_changes, 0; }
  int32_t enqueue(const Desc* in, const Desc*, const void* const* x, void* const* y, void*,
                  cudaStream_t stream) override {
    return copy(*in, *x, *y, stream);
  }
};

struct CopyV3Creator final : Named<IPluginCreatorV3One> {
  const char* getPluginName() const override { return "CopyV3"; }
  const PluginFieldCollection* getFieldNames() override { return nullptr; }
  IPluginV3* createPlugin(const char*, const PluginFieldCollection*, TensorRTPhase) override { return new CopyV3; }
};

class Plugins : public Client {
 protected:
  Plugins() { script = {.device = device.get()}; }

  ITensor& v2(ITensor& x) { return out(network->addPluginV2(std::array{&x}.data(), 1, v2_)); }
  ITensor& v3(ITensor& x, ITensor* shape = nullptr) {
    return out(network->addPluginV3(std::array{&x}.data(), 1, &shape, shape ? 1 : 0, v3_));
  }
  ITensor& doubled(ITensor& x) const { return out(network->addElementWise(x, x, ElementWiseOperation::kSUM)); }

  /// y = 8 * x for x of [1, 2], with both plugins between Ingot's own steps. Gives the addresses of the two.
  std::array<void*, 2> bind_chain() {
    EXPECT_TRUE(build({&doubled(v3(doubled(v2(doubled(input("x", {1, 2}))))))})) << logger.problems;
    const std::array addresses{upload({1, 2}), upload({0, 0})};
    for (const int i : {0, 1}) context->setTensorAddress(engine->getIOTensorName(i), addresses[i]);
    script.runs = script.shape_changes = 0;
    return addresses;
  }

 private:
  PluginRegistrar<CopyV2Creator> v2_creator_;
  PluginRegistrar<CopyV3Creator> v3_creator_;
  CopyV2 v2_;
  CopyV3 v3_;
};

TEST_F(Plugins, RunInEveryInferenceOnTheCallersStreamAndMaySynchronize) {
  const auto [x, y] = bind_chain();
  cudaStream_t stream = nullptr;
  ASSERT_TRUE(device->createStream(stream));
  script.inspect = [&](const void*) {
    EXPECT_TRUE(device->synchronize(stream));
    device->free(device->allocate(64));
  };
  for (int i = 0; i < 5; ++i) ASSERT_TRUE(context->enqueueV3(stream)) << logger.problems;
  device->synchronize(stream);
  EXPECT_EQ(script.runs, 10);
  EXPECT_EQ(script.stream, stream);
  EXPECT_EQ(download(y, 2), (Numbers{8, 16}));
}

TEST_F(Plugins, RunUnderTheCallersGraphCapture) {
  if (device->usesHostMemory()) GTEST_SKIP() << "needs a GPU";
  const auto [x, y] = bind_chain();
  struct Work {
    IExecutionContext* context;
    cudaStream_t stream;
  } work{context.get(), nullptr};
  ASSERT_TRUE(device->createStream(work.stream));
  void* graph = device->capture(
      work.stream,
      [](void* state) { return static_cast<Work*>(state)->context->enqueueV3(static_cast<Work*>(state)->stream); },
      &work);
  ASSERT_NE(graph, nullptr) << logger.problems;
  EXPECT_EQ(download(y, 2), (Numbers{0, 0}));

  for (const double value : {3.0, 5.0}) {
    device->copy(x, weights({value, 1}).values, 8, work.stream);
    ASSERT_TRUE(device->launch(graph, work.stream) && device->synchronize(work.stream));
    EXPECT_EQ(download(y, 2), (Numbers{8 * value, 8}));
  }
  EXPECT_EQ(script.runs, 2);
}

TEST_F(Plugins, V3HearsOfNewAddresses) {
  ASSERT_TRUE(build({&v3(input("x", {2}))})) << logger.problems;
  script.shape_changes = 0;
  const std::array first{upload({1, 2}), upload({0, 0})}, second{first[0], upload({0, 0})};
  for (const auto& bindings : {first, first, second, second}) ASSERT_TRUE(context->executeV2(bindings.data()));
  EXPECT_EQ(script.shape_changes, 2);
}

TEST_F(Plugins, GetAnotherFormatOnlyIfTheyTakeNoLinearOne) {
  ITensor& x = input("x", {1, 3, 1, 2});
  script.accepts = [](const Desc&) { return true; };
  EXPECT_TRUE(matches(run({&v3(x)}, {counting({1, 3, 1, 2})})[0], counting({1, 3, 1, 2})));
  EXPECT_EQ(script.seen.format, TensorFormat::kLINEAR);

  for (const bool is_v2 : {true, false}) {
    start();
    config->setFlag(BuilderFlag::kFP16);
    script.accepts = [](const Desc& tensor) {
      return tensor.type == DataType::kHALF && tensor.format == TensorFormat::kCHW2;
    };
    script.bytes = 16;
    ITensor& image = input("x", {1, 3, 1, 2});
    ASSERT_TRUE(build({is_v2 ? &v2(image) : &v3(image)})) << logger.problems;
    Numbers stored;
    script.inspect = [&](const void* memory) { stored = download(memory, 8, DataType::kHALF); };
    EXPECT_TRUE(matches(infer({counting({1, 3, 1, 2})})[0], counting({1, 3, 1, 2})));
    EXPECT_EQ(stored, (Numbers{0, 2, 1, 3, 4, 0, 5, 0}));
    EXPECT_EQ(script.seen.format, TensorFormat::kCHW2);
    EXPECT_EQ(extents(script.seen.dims), (Extents{1, 3, 1, 2}));
    script.inspect = nullptr;
  }
}

TEST_F(Plugins, ThatWorkInPlaceLeaveOtherReadersTheirInput) {
  script.in_place = true;
  ITensor& x = doubled(input("x", {2}));
  ASSERT_TRUE(build({&v3(x), &doubled(x)})) << logger.problems;
  script.inspect = [&](const void* memory) {
    device->copy(const_cast<void*>(memory), weights({9}).values, 4, nullptr);
  };
  const std::vector<Array> y = infer({{{2}, {1, 2}}});
  EXPECT_TRUE(script.shared_memory);
  EXPECT_ARRAY(y[0], {{2}, {9, 4}});
  EXPECT_ARRAY(y[1], {{2}, {4, 8}});
}

TEST_F(Plugins, V3TakesAShapeInput) {
  ITensor& x = input("x", {-1, 3});
  auto* backwards = network->addSlice(out(network->addShape(x)), dims({1}), dims({2}), dims({-1}));
  add_profile("x", {1, 3}, {2, 3}, {4, 3});
  EXPECT_TRUE(matches(run({&v3(x, &out(backwards))}, {counting({2, 3})})[0], counting({3, 2})));
}

TEST_F(Plugins, TacticsComeFromTheTimingCacheOnceItHasThem) {
  const std::unique_ptr<ITimingCache> cache(config->createTimingCache(nullptr, 0));
  config->setTimingCache(*cache, false);
  config->setFlag(BuilderFlag::kERROR_ON_TIMING_CACHE_MISS);
  EXPECT_FALSE(build({&v3(input("x", {2}))}));
  EXPECT_TRUE(logger.said("the timing cache lacks 1"));

  config->clearFlag(BuilderFlag::kERROR_ON_TIMING_CACHE_MISS);
  ASSERT_TRUE(build()) << logger.problems;
  script.runs = 0;
  config->setFlag(BuilderFlag::kERROR_ON_TIMING_CACHE_MISS);
  EXPECT_TRUE(build()) << logger.problems;
  EXPECT_EQ(script.runs, 0);
}

TEST_F(Plugins, ShareAResourceUntilItsLastUserGoes) {
  struct Resource final : IPluginResource {
    explicit Resource(int& count) : releases(count) {}
    int32_t release() override { return ++releases, 0; }
    IPluginResource* clone() override { return new Resource(releases); }
    int& releases;
  };
  int releases = 0;
  Resource resource(releases);
  IPluginRegistry& registry = builder->getPluginRegistry();
  const IPluginResource* shared = registry.acquirePluginResource("key", &resource);
  EXPECT_NE(shared, &resource);
  EXPECT_EQ(registry.acquirePluginResource("key", &resource), shared);
  EXPECT_EQ(registry.releasePluginResource("key"), 0);
  EXPECT_EQ(releases, 0);
  EXPECT_EQ(registry.releasePluginResource("key"), 0);
  EXPECT_EQ(releases, 1);
  EXPECT_NE(registry.releasePluginResource("key"), 0);
}

TEST_F(Plugins, AnEngineThatHoldsALibraryLoadsOnlyIfAllowed) {
  const char* path = "examples/digits/seven.npy";
  config->setPluginsToSerialize(&path, 1);
  EXPECT_STREQ(config->getPluginToSerialize(config->getNbPluginsToSerialize() - 1), path);
  EXPECT_FALSE(build({&doubled(input("x", {1}))}));
  EXPECT_TRUE(logger.said("setEngineHostCodeAllowed(true)"));
  runtime->setEngineHostCodeAllowed(true);
  EXPECT_FALSE(build());
  EXPECT_TRUE(logger.said("the engine's copy of 'seven.npy'"));
}

}  // namespace
}  // namespace nvinfer1::test
