// Building, loading and running: profiles, the old spellings, callbacks, and what misuse is told.

#include <map>
#include <set>

#include "NvOnnxParser.h"
#include "api/client.h"
#include "ingot/engine.h"

namespace nvinfer1::test {
namespace {

class Engines : public Client {
 protected:
  ITensor& named(const ILayer* layer, const char* name = "y") const {
    out(layer).setName(name);
    return out(layer);
  }
  /// y = (2 * x + 1) * 3 for x of [..., 1, 1, 2], in two layers that the build folds into one.
  ITensor& affine(ITensor& x) {
    auto* conv = network->addConvolutionNd(x, 1, DimsHW{1, 1}, weights({2}), weights({1}));
    conv->setName("conv");
    conv->setMetadata("from the stem");
    const Weights gain = weights({3});
    network->setWeightsName(gain, "gain");
    return named(network->addScale(out(conv), ScaleMode::kCHANNEL, {}, gain, {}));
  }
  bool build_affine() { return build({&affine(input("x", {1, 1, 1, 2}))}); }
  Numbers infer_affine() { return infer({counting({1, 1, 1, 2})})[0].values; }
  void parse_digits() {
    const std::unique_ptr<nvonnxparser::IParser> parser(nvonnxparser::createParser(*network, logger));
    ASSERT_TRUE(parser->parseFromFile("examples/digits/digits.onnx", 0)) << logger.problems;
  }
};

TEST_F(Engines, ImplicitBatchByBindingIndex) {
  ITensor& y = affine(input("x", {1, 1, 2}));
  const std::array parts{&y, &constant({{1, 1, 2}, {-1, -2}})};
  ITensor& joined = named(network->addConcatenation(parts.data(), 2), "joined");
  EXPECT_EQ(extents(joined.getDimensions()), (Extents{2, 1, 2}));
  builder->setMaxBatchSize(3);
  ASSERT_TRUE(build({&joined})) << logger.problems;

  EXPECT_TRUE(engine->hasImplicitBatchDimension());
  EXPECT_EQ(engine->getMaxBatchSize(), 3);
  EXPECT_EQ(engine->getBindingIndex("joined"), 1);
  EXPECT_EQ(extents(engine->getBindingDimensions(1)), (Extents{2, 1, 2}));
  const std::array bindings{upload({0, 1, 2, 3}), upload(Numbers(9, 7))};
  ASSERT_TRUE(context->execute(2, bindings.data())) << logger.problems;
  EXPECT_EQ(download(bindings[1], 9), (Numbers{3, 9, -1, -2, 15, 21, -1, -2, 7}));
  EXPECT_FALSE(context->enqueue(4, bindings.data(), nullptr, nullptr));
  EXPECT_TRUE(logger.said("built for 1 to 3"));
}

TEST_F(Engines, SpellingsOfVersion7) {
  network.reset(builder->createNetwork());
  network->markOutput(affine(input("x", {1, 1, 2})));
  builder->setMaxWorkspaceSize(1 << 20);
  ICudaEngine* built = builder->buildCudaEngine(*network);
  ASSERT_NE(built, nullptr) << logger.problems;
  serialized.reset(built->serialize());
  built->destroy();
  engine.reset(runtime->deserializeCudaEngine(serialized->data(), serialized->size(), nullptr));
  context.reset(engine->createExecutionContext());
  const std::array bindings{upload({0, 1}), upload({0, 0})};
  ASSERT_TRUE(context->enqueue(1, bindings.data(), nullptr, nullptr));
  EXPECT_EQ(download(bindings[1], 2), (Numbers{3, 9}));
}

TEST_F(Engines, EachProfileHasItsBindings) {
  add_profile("x", {1, 1, 1, 2}, {1, 1, 1, 2}, {1, 1, 1, 2});
  add_profile("x", {2, 1, 1, 2}, {2, 1, 1, 2}, {3, 1, 1, 2});
  ASSERT_TRUE(build({&affine(input("x", {-1, 1, 1, 2}))})) << logger.problems;
  EXPECT_EQ(engine->getNbBindings(), 4);
  EXPECT_STREQ(engine->getBindingName(3), "y [profile 1]");
  EXPECT_EQ(extents(engine->getTensorShape("y")), (Extents{-1, 1, 1, 2}));
  EXPECT_EQ(engine->getProfileShape("x", 1, OptProfileSelector::kMAX).d[0], 3);
  EXPECT_FALSE(context->setInputShape("x", Dims4{2, 1, 1, 2}));
  EXPECT_TRUE(logger.said("profile 0"));

  ASSERT_TRUE(context->setOptimizationProfile(1));
  EXPECT_FALSE(context->allInputDimensionsSpecified());
  ASSERT_TRUE(context->setBindingDimensions(2, Dims4{2, 1, 1, 2}));
  EXPECT_EQ(context->getBindingDimensions(3).d[0], 2);
  const std::array<void*, 4> bindings{nullptr, nullptr, upload({0, 1, 2, 3}), upload(Numbers(4))};
  ASSERT_TRUE(context->executeV2(bindings.data())) << logger.problems;
  EXPECT_EQ(download(bindings[3], 4), (Numbers{3, 9, 15, 21}));
}

TEST_F(Engines, ShapeTensorInput) {
  auto* shuffle = network->addShuffle(input("x", {6}));
  ITensor& shape = input("shape", {2}, DataType::kINT32);
  shuffle->setInput(1, shape);
  network->markOutput(out(shuffle));
  EXPECT_TRUE(shape.isShapeTensor());
  IOptimizationProfile* profile = builder->createOptimizationProfile();
  profile->setShapeValues("shape", OptProfileSelector::kMIN, std::array{1, 1}.data(), 2);
  profile->setShapeValues("shape", OptProfileSelector::kOPT, std::array{2, 3}.data(), 2);
  profile->setShapeValues("shape", OptProfileSelector::kMAX, std::array{6, 6}.data(), 2);
  config->addOptimizationProfile(profile);
  EXPECT_EQ(run(shuffle, {counting({6}), {{2}, {3, 2}}}).shape, (Extents{3, 2}));
  EXPECT_EQ(engine->getTensorLocation("shape"), TensorLocation::kHOST);
  EXPECT_EQ(engine->getProfileTensorValues("shape", 0, OptProfileSelector::kOPT)[1], 3);
  EXPECT_ANY_THROW(infer({counting({6}), {{2}, {4, 2}}}));

  std::array values{6, 1};
  ASSERT_TRUE(context->setInputShapeBinding(1, values.data()));
  values = {};
  ASSERT_TRUE(context->getShapeBinding(1, values.data()));
  EXPECT_EQ(values, (std::array{6, 1}));
  EXPECT_EQ(extents(context->getBindingDimensions(2)), (Extents{6, 1}));
}

TEST_F(Engines, TypesOfInputsAndOutputs) {
  ITensor& x = input("x", {1, 1, 1, 2}, DataType::kHALF);
  ITensor& y = affine(x);
  y.setType(DataType::kINT8);
  EXPECT_FALSE(build({&y}));
  EXPECT_TRUE(logger.said("setDynamicRange"));
  y.setDynamicRange(-12.7F, 12.7F);
  ASSERT_TRUE(build()) << logger.problems;
  EXPECT_EQ(engine->getTensorDataType("x"), DataType::kHALF);
  EXPECT_EQ(infer_affine(), (Numbers{30, 90}));
}

TEST_F(Engines, StrongTypingKeepsTheLayersTypes) {
  start(1U << static_cast<int>(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED));
  ITensor& x = input("x", {1}, DataType::kHALF);
  auto* sum = network->addElementWise(x, constant({{1}, {0.5}}), ElementWiseOperation::kSUM);
  EXPECT_FALSE(build({&named(sum)}));
  EXPECT_TRUE(logger.said("add a cast layer"));
  sum->setInput(1, constant({{1}, {0.5}}, DataType::kHALF));
  EXPECT_ARRAY(run(sum, {{{1}, {2048}}}), {{1}, {2048}});
  EXPECT_EQ(engine->getTensorDataType("y"), DataType::kHALF);
}

TEST_F(Engines, LoadsFromAStreamInSmallPiecesAndAsksForNoMore) {
  struct : IStreamReader {
    int64_t read(void* to, int64_t size) override {
      if (size > std::ssize(rest)) return -1;
      const size_t count = rest.copy(static_cast<char*>(to), std::min<int64_t>(size, 500));
      rest.remove_prefix(count);
      return static_cast<int64_t>(count);
    }
    std::string_view rest;
  } reader;
  ASSERT_TRUE(build_affine());
  reader.rest = {static_cast<const char*>(serialized->data()), serialized->size()};
  engine.reset(runtime->deserializeCudaEngine(reader));
  ASSERT_NE(engine, nullptr) << logger.problems;
  context.reset(engine->createExecutionContext());
  EXPECT_EQ(infer_affine(), (Numbers{3, 9}));
  EXPECT_TRUE(reader.rest.empty());

  reader.rest = {static_cast<const char*>(serialized->data()), serialized->size() - 1};
  EXPECT_EQ(runtime->deserializeCudaEngine(reader), nullptr);
  EXPECT_TRUE(logger.said("the stream reader failed"));
}

TEST_F(Engines, ListenerSeesDebugTensorsThatAreNoBindings) {
  struct : IDebugListener {
    bool processDebugTensor(const void* address, TensorLocation, DataType, const Dims& shape, const char* name,
                            cudaStream_t) override {
      return seen.emplace(name, std::pair(address, extents(shape))).second;
    }
    std::map<std::string, std::pair<const void*, Extents>> seen;
  } listener;
  ITensor& y = affine(input("x", {1, 1, 1, 2}));
  ASSERT_TRUE(network->markDebug(named(network->getLayer(0), "inner")) && network->markDebug(y));
  ASSERT_TRUE(build({&y})) << logger.problems;
  EXPECT_EQ(engine->getNbIOTensors(), 2);
  EXPECT_TRUE(engine->isDebugTensor("inner"));
  EXPECT_FALSE(context->setTensorDebugState("x", true));

  context->setDebugListener(&listener);
  ASSERT_TRUE(context->setTensorDebugState("y", false));
  EXPECT_EQ(infer_affine(), (Numbers{3, 9}));
  ASSERT_EQ(listener.seen.size(), 1);
  EXPECT_EQ(download(listener.seen["inner"].first, 2), (Numbers{1, 3}));
  EXPECT_EQ(listener.seen["inner"].second, (Extents{1, 1, 1, 2}));
}

TEST_F(Engines, BuildsIntoAStream) {
  struct : IStreamWriter {
    int64_t write(const void* data, int64_t size) override {
      bytes.append(static_cast<const char*>(data), size);
      return is_full ? 0 : size;
    }
    std::string bytes;
    bool is_full = false;
  } writer;
  ASSERT_TRUE(build_affine());
  ASSERT_TRUE(builder->buildSerializedNetworkToStream(*network, *config, writer));
  EXPECT_EQ(writer.bytes, std::string_view(static_cast<const char*>(serialized->data()), serialized->size()));
  writer.is_full = true;
  EXPECT_FALSE(builder->buildSerializedNetworkToStream(*network, *config, writer));
}

TEST_F(Engines, DefaultsAreTensorRts) {
  config.reset(builder->createBuilderConfig());
  EXPECT_EQ(config->getFlags(), 1U << static_cast<int>(BuilderFlag::kTF32));
  EXPECT_EQ(config->getBuilderOptimizationLevel(), 3);
  EXPECT_EQ(config->getMaxAuxStreams(), -1);
  EXPECT_EQ(config->getDLACore(), -1);
  EXPECT_EQ(builder->getNbDLACores(), 0);
  EXPECT_FALSE(network->hasImplicitBatchDimension());

  ITensor& x = input("x", {1, 2, 3, 4, 5});
  EXPECT_EQ(x.getAllowedFormats(), 1U << static_cast<int>(TensorFormat::kLINEAR));
  EXPECT_EQ(network->addSoftMax(x)->getAxes(), 1U << 2);
  EXPECT_EQ(network->addConcatenation(std::array{&x}.data(), 1)->getAxis(), 2);
  const IResizeLayer* resize = network->addResize(x);
  EXPECT_EQ(resize->getCoordinateTransformation(), ResizeCoordinateTransformation::kASYMMETRIC);
  EXPECT_EQ(resize->getNearestRounding(), ResizeRoundMode::kFLOOR);
  EXPECT_EQ(resize->getCubicCoeff(), -0.75F);
  EXPECT_EQ(network->addNormalization(x, x, x, 1)->getEpsilon(), 1e-5F);
  const IPoolingLayer* pool = network->addPooling(x, PoolingType::kMAX, DimsHW{2, 2});
  EXPECT_EQ(pool->getPaddingMode(), PaddingMode::kEXPLICIT_ROUND_DOWN);
  EXPECT_STREQ(out(pool).getName(), "(Unnamed Layer* 4) [Pooling]_output");
}

TEST_F(Engines, ParserRefitterRestoresWeightsThatCameFromTheDevice) {
  parse_digits();
  network->getInput(0)->setDimensions(Dims4{1, 1, 28, 28});
  const Array image = counting({1, 1, 28, 28}), expected = run(std::vector{network->getOutput(0)}, {image})[0];

  const std::unique_ptr<IRefitter> refitter(createInferRefitter(*engine, logger));
  std::vector<const char*> names(refitter->getAllWeights(0, nullptr));
  refitter->getAllWeights(static_cast<int32_t>(names.size()), names.data());
  for (const char* name : names) {
    Weights zeros = refitter->getWeightsPrototype(name);
    zeros.values = upload(Numbers(zeros.count), zeros.type);
    ASSERT_TRUE(refitter->setNamedWeights(name, zeros, TensorLocation::kDEVICE)) << logger.problems;
  }
  ASSERT_TRUE(refitter->refitCudaEngine()) << logger.problems;
  EXPECT_EQ(infer({image})[0].values, Numbers(10));

  const std::unique_ptr<nvonnxparser::IParserRefitter> source(nvonnxparser::createParserRefitter(*refitter, logger));
  EXPECT_FALSE(source->refitFromBytes("nonsense", 8));
  EXPECT_EQ(source->getNbErrors(), 1);
  ASSERT_TRUE(source->refitFromFile("examples/digits/digits.onnx") && refitter->refitCudaEngine()) << logger.problems;
  EXPECT_EQ(infer({image})[0].values, expected.values);
}

TEST_F(Engines, RunsOnManagedMemory) {
  ASSERT_TRUE(build_affine());
  const std::array bindings{device->allocate(8, ingot::MemoryKind::kMANAGED),
                            device->allocate(8, ingot::MemoryKind::kMANAGED)};
  ASSERT_TRUE(bindings[0] && bindings[1]) << logger.problems;
  std::fill_n(static_cast<float*>(bindings[0]), 2, 1.0F);
  ASSERT_TRUE(context->executeV2(bindings.data())) << logger.problems;
  EXPECT_EQ(static_cast<float*>(bindings[1])[1], 9);
}

TEST_F(Engines, ParsedNetworkCanBeEdited) {
  parse_digits();
  network->getInput(0)->setDimensions(Dims4{2, 1, 28, 28});
  ITensor& logits = *network->getOutput(0);
  EXPECT_EQ(extents(logits.getDimensions()), (Extents{2, 10}));
  ILayer* last = network->getLayer(network->getNbLayers() - 1);
  EXPECT_EQ(last->getType(), LayerType::kMATRIX_MULTIPLY);
  last->setPrecision(DataType::kFLOAT);

  auto* best = network->addReduce(logits, ReduceOperation::kMAX, 0b11, false);
  const auto y = run({&out(best), last->getInput(0)}, {counting({2, 1, 28, 28})});
  EXPECT_EQ(y[1].values.at(0), std::ranges::max(y[0].values));
  EXPECT_EQ(y[2].shape, extents(last->getInput(0)->getDimensions()));
}

TEST_F(Engines, RefitsFoldedWeights) {
  ASSERT_TRUE(build_affine());
  const std::unique_ptr<IRefitter> refitter(createInferRefitter(*engine, logger));
  std::array<const char*, 3> names{};
  ASSERT_EQ(refitter->getAllWeights(3, names.data()), 3);
  EXPECT_EQ(std::set<std::string>(names.begin(), names.end()),
            (std::set<std::string>{"conv BIAS", "conv KERNEL", "gain"}));
  EXPECT_FALSE(refitter->setNamedWeights("gain", weights({1, 2})));
  EXPECT_TRUE(logger.said("'gain' has 1 values"));
  EXPECT_TRUE(refitter->setNamedWeights("gain", weights({10})));
  EXPECT_TRUE(refitter->setWeights("conv", WeightsRole::kBIAS, weights({5})));
  ASSERT_TRUE(refitter->refitCudaEngine()) << logger.problems;
  EXPECT_EQ(infer_affine(), (Numbers{50, 70}));

  ASSERT_TRUE(ingot::setWeightsFrom(*refitter, *network) && refitter->refitCudaEngine()) << logger.problems;
  EXPECT_EQ(infer_affine(), (Numbers{3, 9}));
}

TEST_F(Engines, ProfilerAndInspectorAgree) {
  struct : IProfiler {
    void reportLayerTime(const char* name, float /*milliseconds*/) override { names.emplace_back(name); }
    std::vector<std::string> names;
  } profiler;
  ASSERT_TRUE(build_affine());
  context->setProfiler(&profiler);
  context->setEnqueueEmitsProfile(false);
  infer_affine();
  EXPECT_TRUE(profiler.names.empty());
  ASSERT_TRUE(context->reportToProfiler());
  ASSERT_EQ(profiler.names.size(), engine->getNbLayers());

  const std::unique_ptr<IEngineInspector> inspector(engine->createEngineInspector());
  for (int i = 0; i < engine->getNbLayers(); ++i) {
    EXPECT_TRUE(
        std::string(inspector->getLayerInformation(i, LayerInformationFormat::kJSON)).contains(profiler.names[i]));
  }
  const std::string json = inspector->getEngineInformation(LayerInformationFormat::kJSON);
  EXPECT_TRUE(json.contains(R"("Metadata": "from the stem")")) << json;
  const std::string lines = inspector->getEngineInformation(LayerInformationFormat::kONELINE);
  EXPECT_TRUE(lines.contains("Name: conv")) << lines;

  ASSERT_TRUE(inspector->setExecutionContext(context.get()));
  context.reset();
  EXPECT_EQ(inspector->getExecutionContext(), nullptr);
  EXPECT_EQ(inspector->getEngineInformation(LayerInformationFormat::kONELINE), lines);
}

TEST_F(Engines, ObjectsGoInAnyOrderAndReturnTheirMemory) {
  struct : IGpuAllocator {
    void* allocate(uint64_t size, uint64_t /*alignment*/, AllocatorFlags /*flags*/) override {
      return *live.insert(device->allocate(size)).first;
    }
    void free(void* memory) override { live.erase(memory); }
    ingot::IDevice* device = nullptr;
    std::set<void*> live;
  } allocator;
  allocator.device = device.get();
  runtime->setGpuAllocator(&allocator);
  parse_digits();
  add_profile("tensorX", {1, 1, 28, 28}, {1, 1, 28, 28}, {1, 1, 28, 28});
  ASSERT_TRUE(build()) << logger.problems;
  EXPECT_EQ(&context->getEngine(), engine.get());
  const Numbers expected = infer({counting({1, 1, 28, 28})})[0].values;

  builder.reset();
  EXPECT_EQ(network->getOutput(0)->getDimensions().d[1], 10);
  runtime.reset();
  serialized.reset();
  engine.reset();
  EXPECT_EQ(context->getEngine().getNbIOTensors(), 2);
  const std::array bindings{upload(counting({784}).values), upload(Numbers(10))};
  ASSERT_TRUE(context->executeV2(bindings.data()));
  EXPECT_EQ(download(bindings[1], 10), expected);
  EXPECT_FALSE(allocator.live.empty());
  context.reset();
  EXPECT_TRUE(allocator.live.empty());
}

TEST_F(Engines, LoadsFromAnyAlignmentAndRunsInUserMemory) {
  parse_digits();
  add_profile("tensorX", {1, 1, 28, 28}, {1, 1, 28, 28}, {1, 1, 28, 28});
  ASSERT_TRUE(build()) << logger.problems;
  const Array expected = infer({counting({1, 1, 28, 28})})[0];
  std::string shifted = '-' + std::string(static_cast<const char*>(serialized->data()), serialized->size());
  engine.reset(runtime->deserializeCudaEngine(shifted.data() + 1, serialized->size()));
  std::ranges::fill(shifted, 0);
  context.reset(engine->createExecutionContextWithoutDeviceMemory());
  EXPECT_ANY_THROW(infer({counting({1, 1, 28, 28})}));
  context->setDeviceMemory(device->allocate(engine->getDeviceMemorySize()));
  EXPECT_TRUE(matches(infer({counting({1, 1, 28, 28})})[0], expected));
}

TEST_F(Engines, MonitorSeesBalancedPhasesAndCancels) {
  struct : IProgressMonitor {
    void phaseStart(const char* /*phase*/, const char* /*parent*/, int32_t /*steps*/) override { ++open; }
    bool stepComplete(const char* /*phase*/, int32_t /*step*/) override { return proceed; }
    void phaseFinish(const char* /*phase*/) override { --open; }
    int open = 0;
    bool proceed = false;
  } monitor;
  config->setProgressMonitor(&monitor);
  EXPECT_FALSE(build_affine());
  EXPECT_TRUE(logger.said("cancelled"));
  monitor.proceed = true;
  EXPECT_TRUE(build());
  EXPECT_EQ(monitor.open, 0);
}

TEST_F(Engines, RecorderTakesErrorsAndIsReleased) {
  struct : IErrorRecorder {
    int32_t getNbErrors() const override { return static_cast<int32_t>(errors.size()); }
    ErrorCode getErrorCode(int32_t i) const override { return errors[i].first; }
    ErrorDesc getErrorDesc(int32_t i) const override { return errors[i].second.c_str(); }
    bool hasOverflowed() const override { return false; }
    void clear() override { errors.clear(); }
    bool reportError(ErrorCode code, ErrorDesc text) override { return errors.emplace_back(code, text), false; }
    RefCount incRefCount() override { return ++references; }
    RefCount decRefCount() override { return --references; }
    std::vector<std::pair<ErrorCode, std::string>> errors;
    int references = 0;
  } recorder;
  runtime->setErrorRecorder(&recorder);
  EXPECT_TRUE(build_affine());
  EXPECT_FALSE(context->setTensorAddress("z", nullptr));
  EXPECT_EQ(recorder.getNbErrors(), 1);
  EXPECT_EQ(recorder.getErrorCode(0), ErrorCode::kINVALID_ARGUMENT);
  EXPECT_EQ(logger.problems, "");
  runtime.reset();
  engine.reset();
  context.reset();
  EXPECT_EQ(recorder.references, 0);
}

TEST_F(Engines, DamagedTimingCacheCostsOnlyAWarning) {
  std::unique_ptr<ITimingCache> cache(config->createTimingCache("nonsense", 8));
  EXPECT_TRUE(logger.said("empty timing cache"));
  ASSERT_TRUE(config->setTimingCache(*cache, false));
  cache.reset();
  EXPECT_TRUE(build_affine());
  const std::unique_ptr<IHostMemory> bytes(config->getTimingCache()->serialize());
  cache.reset(config->createTimingCache(bytes->data(), bytes->size()));
  EXPECT_EQ(logger.problems, "");
}

TEST_F(Engines, OneReportNamesEveryLayerAtFault) {
  ITensor& x = input("x", {1, 2, 4, 4});
  auto* conv = network->addConvolutionNd(x, 3, DimsHW{3, 3}, weights({1, 2}), {});
  auto* slice = network->addSlice(x, Dims4{0, 0, 0, 2}, Dims4{1, 2, 4, 3}, Dims4{1, 1, 1, 1});
  conv->setName("stem");
  slice->setName("crop");
  EXPECT_EQ(out(conv).getDimensions().nbDims, -1);
  EXPECT_TRUE(logger.said("have 2 values, but the shape [3, 2, 3, 3] needs 54"));
  EXPECT_FALSE(build({&out(network->addIdentity(out(conv))), &out(slice)}));
  EXPECT_TRUE(logger.problems.contains("2 layers") && logger.problems.contains("'stem'")) << logger.problems;
  EXPECT_TRUE(logger.said("'crop'"));
}

TEST_F(Engines, MisuseSaysWhatToChange) {
  ITensor& x = input("x", {-1});
  EXPECT_FALSE(build());
  EXPECT_TRUE(logger.said("markOutput"));
  auto* layer = network->addIdentity(x);
  EXPECT_FALSE(build({&named(layer)}));
  EXPECT_TRUE(logger.said("no optimization profile"));
  add_profile("x", {3}, {2}, {4});
  EXPECT_TRUE(logger.said("min <= opt <= max"));
  add_profile("x", {1}, {2}, {4});

  layer->setInput(0, out(layer));
  EXPECT_FALSE(build());
  EXPECT_TRUE(logger.said("its own output"));
  layer->setInput(0, x);
  x.setLocation(TensorLocation::kHOST);
  EXPECT_FALSE(build());
  EXPECT_TRUE(logger.said("setLocation"));
  x.setLocation(TensorLocation::kDEVICE);
  auto* twin = network->addIdentity(x);
  twin->setName(layer->getName());
  EXPECT_FALSE(build());
  EXPECT_TRUE(logger.said("two layers are named"));
  twin->setName("twin");
  config->setDefaultDeviceType(DeviceType::kDLA);
  EXPECT_FALSE(build());
  EXPECT_TRUE(logger.said("no DLA"));
  config->setFlag(BuilderFlag::kGPU_FALLBACK);
  ASSERT_TRUE(build()) << logger.problems;

  EXPECT_EQ(engine->getTensorShape("z").nbDims, -1);
  EXPECT_TRUE(logger.said("no tensor named 'z'"));
  EXPECT_EQ(engine->getBindingIndex(nullptr), -1);
  context->setInputShape("x", dims({2}));
  EXPECT_FALSE(context->enqueueV3(nullptr));
  EXPECT_TRUE(logger.said("'x'"));
  const std::unique_ptr<INetworkDefinition> other(builder->createNetworkV2(0));
  EXPECT_EQ(other->addIdentity(x), nullptr);
  EXPECT_TRUE(logger.said("another network"));
}

}  // namespace
}  // namespace nvinfer1::test
