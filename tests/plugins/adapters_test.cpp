// One small plugin for each interface, taken from lowering through a saved engine to its last call.

#include <gmock/gmock.h>

#include "backends/devices.h"
#include "build/build.h"
#include "ingot/plugin.h"
#include "ir/text.h"
#include "plugins/lower.h"
#include "plugins/registry.h"
#include "support/system.h"
#include "testing/engines.h"

namespace ingot {
namespace {

namespace nv = nvinfer1;
using nv::DataType;
using nv::Dims;
using nv::DimsExprs;
using Desc = nv::PluginTensorDesc;
using Dynamic = nv::DynamicPluginTensorDesc;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<std::string> calls;

int64_t volume(const Dims& dims) { return std::reduce(dims.d, dims.d + dims.nbDims, int64_t{1}, std::multiplies()); }

struct NoHostPath {};

/// Adds, to every element, a number that it learns when it is configured. It fails for a negative element.
template <class Self, class Interface, class Host = IHostPlugin>
struct Adder : Interface, Host {
  const char* getPluginType() const override { return "Adder"; }
  const char* getPluginVersion() const override { return "1"; }
  void setPluginNamespace(const char*) override {}
  const char* getPluginNamespace() const override { return nullptr; }
  int32_t getNbOutputs() const override { return 1; }
  int32_t initialize() override { return calls.emplace_back("initialize"), 0; }
  void terminate() override { calls.emplace_back("terminate"); }
  size_t getSerializationSize() const override { return sizeof addend; }
  void serialize(void* buffer) const override { std::memcpy(buffer, &addend, sizeof addend); }
  Interface* clone() const override { return new Self(static_cast<const Self&>(*this)); }
  void destroy() override { delete this; }

  // NOLINTNEXTLINE(modernize-use-override): it overrides nothing in a plugin with no host path.
  int32_t enqueueOnHost(const Desc* in, const Desc* out, const void* const* x, void* const* y, void*) {
    for (int64_t i = 0; i < volume(in->dims); ++i) {
      if (in->type == DataType::kINT8) {
        const float real = static_cast<const int8_t*>(*x)[i] * in->scale + addend;
        static_cast<int8_t*>(*y)[i] = static_cast<int8_t>(std::lround(real / out->scale));
      } else if (static_cast<const float*>(*x)[i] >= 0) {
        static_cast<float*>(*y)[i] = static_cast<const float*>(*x)[i] + addend;
      } else {
        throw std::runtime_error("negative");
      }
    }
    return 0;
  }

  float addend = 0;
};

template <class Self, class Interface, class Host = IHostPlugin>
struct StaticAdder : Adder<Self, Interface, Host> {
  Dims getOutputDimensions(int32_t, const Dims* inputs, int32_t) override { return inputs[0]; }
  size_t getWorkspaceSize(int32_t batch) const override { return size_t{1000} * batch; }
};

template <class Host>
struct Plain : StaticAdder<Plain<Host>, nv::IPluginV2, Host> {
  bool supportsFormat(DataType type, nv::PluginFormat) const override { return type == DataType::kFLOAT; }
  void configureWithFormat(const Dims* in, int32_t, const Dims*, int32_t, DataType, nv::PluginFormat,
                           int32_t batch) override {
    this->addend = static_cast<float>(10 * in->d[0] + batch);
  }
};

struct Ext : StaticAdder<Ext, nv::IPluginV2Ext> {
  DataType getOutputDataType(int32_t, const DataType* inputs, int32_t) const override { return inputs[0]; }
  bool supportsFormat(DataType type, nv::PluginFormat) const override { return type == DataType::kFLOAT; }
  void configurePlugin(const Dims* in, int32_t, const Dims*, int32_t, const DataType*, const DataType*, const bool*,
                       const bool*, nv::PluginFormat, int32_t) override {
    addend = static_cast<float>(in->nbDims);
  }
  void attachToContext(cudnnContext*, cublasContext*, nv::IGpuAllocator*) override { calls.emplace_back("attach"); }
  void detachFromContext() override { calls.emplace_back("detach"); }
};

struct OnlyInt8 : StaticAdder<OnlyInt8, nv::IPluginV2IOExt> {
  DataType getOutputDataType(int32_t, const DataType* inputs, int32_t) const override { return inputs[0]; }
  bool supportsFormatCombination(int32_t i, const Desc* all, int32_t, int32_t) const override {
    return all[i].type == DataType::kINT8;
  }
  void configurePlugin(const Desc*, int32_t, const Desc*, int32_t) override { addend = 10; }
};

struct OnlyHalf : StaticAdder<OnlyHalf, nv::IPluginV2IOExt> {
  DataType getOutputDataType(int32_t, const DataType* inputs, int32_t) const override { return inputs[0]; }
  bool supportsFormatCombination(int32_t i, const Desc* all, int32_t, int32_t) const override {
    return all[i].type == DataType::kHALF;
  }
  void configurePlugin(const Desc*, int32_t, const Desc*, int32_t) override {}
  int32_t enqueueOnHost(const Desc* in, const Desc*, const void* const* x, void* const* y, void*) override {
    std::memcpy(*y, *x, 2 * volume(in->dims));
    return 0;
  }
};

struct AnyShape : Adder<AnyShape, nv::IPluginV2DynamicExt> {
  DataType getOutputDataType(int32_t, const DataType* inputs, int32_t) const override { return inputs[0]; }
  DimsExprs getOutputDimensions(int32_t, const DimsExprs* in, int32_t, nv::IExprBuilder& b) override {
    return {1, {b.operation(nv::DimensionOperation::kPROD, *in->d[0], *in->d[1])}};
  }
  bool supportsFormatCombination(int32_t i, const Desc* all, int32_t, int32_t) override {
    return all[i].type == DataType::kFLOAT;
  }
  void configurePlugin(const Dynamic* in, int32_t, const Dynamic*, int32_t) override {
    calls.push_back(fmt::format("configure {} in [{}, {}]", in->desc.dims.d[0], in->min.d[0], in->max.d[0]));
  }
  size_t getWorkspaceSize(const Desc*, int32_t, const Desc*, int32_t) const override { return 0; }
  int32_t enqueue(const Desc*, const Desc*, const void* const*, void* const*, void*, cudaStream_t) override {
    return 1;
  }
};

template <class Interface>
struct Registered : Interface {
  Registered() { plugin_registry().registerCreator(*this, ""); }
  ~Registered() override { plugin_registry().deregisterCreator(*this); }
  const char* getPluginVersion() const override { return "1"; }
  const char* getPluginNamespace() const override { return ""; }
  const nv::PluginFieldCollection* getFieldNames() override { return nullptr; }
};

/// Registration asks for the name, so that must be in place before Registered's constructor runs.
struct AdderName : nv::IPluginCreator {
  const char* getPluginName() const override { return "Adder"; }
  void setPluginNamespace(const char*) override {}
};

template <class Plugin>
struct AdderCreator : Registered<AdderName> {
  nv::IPluginV2* createPlugin(const char*, const nv::PluginFieldCollection*) override { return new Plugin; }
  nv::IPluginV2* deserializePlugin(const char*, const void* data, size_t size) override {
    auto* plugin = new Plugin;
    std::memcpy(&plugin->addend, data, size);
    return plugin;
  }
};

/// Keeps the elements above a threshold, times its tactic. Only tactic 3 works.
struct Filter : nv::IPluginV3, nv::IPluginV3OneCore, nv::IPluginV3OneBuild, nv::IPluginV3OneRuntime, IHostPlugin {
  explicit Filter(float threshold) : threshold(threshold) {}
  nv::IPluginCapability* getCapabilityInterface(nv::PluginCapabilityType type) override {
    if (type == nv::PluginCapabilityType::kCORE) return static_cast<IPluginV3OneCore*>(this);
    if (type == nv::PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    return static_cast<IPluginV3OneRuntime*>(this);
  }
  IPluginV3* clone() override { return new Filter(threshold); }
  IPluginV3* attachToContext(nv::IPluginResourceContext*) override { return clone(); }
  const char* getPluginName() const override { return "Filter"; }
  const char* getPluginVersion() const override { return "1"; }
  const char* getPluginNamespace() const override { return ""; }

  int32_t getNbOutputs() const override { return 2; }
  int32_t getOutputDataTypes(DataType* out, int32_t, const DataType* in, int32_t) const override {
    out[0] = in[0], out[1] = DataType::kINT32;
    return 0;
  }
  int32_t getOutputShapes(const DimsExprs* in, int32_t, const DimsExprs*, int32_t, DimsExprs* out, int32_t,
                          nv::IExprBuilder& b) override {
    const auto* most = b.operation(nv::DimensionOperation::kPROD, *in->d[0], *in->d[1]);
    out[0] = {1, {b.declareSizeTensor(1, *b.constant(1), *most)}}, out[1] = {0, {}};
    return 0;
  }
  bool supportsFormatCombination(int32_t i, const Dynamic* all, int32_t, int32_t) override {
    return all[i].desc.type == (i == 2 ? DataType::kINT32 : DataType::kFLOAT);
  }
  int32_t configurePlugin(const Dynamic*, int32_t, const Dynamic*, int32_t) override { return 0; }
  int32_t getNbTactics() override { return 2; }
  int32_t getValidTactics(int32_t* tactics, int32_t) override { return tactics[0] = 2, tactics[1] = 3, 0; }
  const nv::PluginFieldCollection* getFieldsToSerialize() override { return &fields; }

  int32_t setTactic(int32_t chosen) override { return tactic = chosen, 0; }
  int32_t onShapeChange(const Desc*, int32_t, const Desc*, int32_t) override { return tactic == 3 ? 0 : 1; }
  int32_t enqueue(const Desc*, const Desc*, const void* const*, void* const*, void*, cudaStream_t) override {
    return 1;
  }
  int32_t enqueueOnHost(const Desc* in, const Desc*, const void* const* x, void* const* y, void*) override {
    int32_t& count = *static_cast<int32_t*>(y[1]) = 0;
    for (const float value : std::span(static_cast<const float*>(*x), volume(in->dims))) {
      if (value > threshold) static_cast<float*>(*y)[count++] = value * static_cast<float>(tactic);
    }
    return 0;
  }

  float threshold;
  int32_t tactic = 0;
  nv::PluginField field{"threshold", &threshold, nv::PluginFieldType::kFLOAT32, 1};
  nv::PluginFieldCollection fields{1, &field};
};

struct FilterFactory : nv::IPluginCreatorV3One {
  const char* getPluginName() const override { return "Filter"; }
  nv::IPluginV3* createPlugin(const char*, const nv::PluginFieldCollection* given, nv::TensorRTPhase) override {
    return new Filter(*static_cast<const float*>(given->fields[0].data));
  }
};

/// The engine of a plugin on f32[n, 2], with n up to 4 and magnitudes up to 127.
template <class Plugin>
EngineFile build_with(Plugin plugin, PluginOptions options = {}) {
  calls.clear();
  options.for_build = true;
  options.device = reference_device();
  auto graph = std::make_shared<Graph>();
  Builder b(*graph);
  const std::array<Value, 1> x{b.input("x", {DType::f32, {b.fresh_symbol("n", {1, 4}, 2), 2}})};
  b.notes_of(x[0]).magnitude = 127;
  b.notes.sources = {"mine"};
  if constexpr (std::derived_from<Plugin, nv::IPluginV3>) {
    b.output("y", add_plugin(b, plugin, x, {}, options).front());
  } else {
    b.output("y", add_plugin(b, plugin, x, options).front());
  }
  return build_engine({graph, {{.shapes = {{"x", {{1, 2}, {2, 2}, {4, 2}}}}}}}, {.device = reference_device()});
}

std::shared_ptr<Engine> load(const EngineFile& file) {
  return load_engine(EngineFile::read(Blob::join(file.serialize())), {reference_device()}, {});
}

std::vector<Tensor> rows(const std::vector<double>& values) {
  return {Tensor::from_doubles(DType::f32, {std::ssize(values) / 2, 2}, values)};
}

TEST(PluginV2, SeesItemsWithoutTheBatchAndKeepsWhatItLearned) {
  const AdderCreator<Plain<IHostPlugin>> creator;
  Context context(load(build_with(Plain<IHostPlugin>(), {.precisions = {DType::f16}})));
  EXPECT_THAT(run_one(context, rows({1, 2})), ElementsAre(25, 26));
  EXPECT_GE(context.engine().context_bytes(), 4000);
}

TEST(PluginV2, IsCalledInTheDocumentedOrder) {
  const AdderCreator<Ext> creator;
  {
    Context context(load(build_with(Ext())));
    EXPECT_THAT(run_one(context, rows({1, 2})), ElementsAre(2, 3));
  }
  EXPECT_THAT(calls, ElementsAre("initialize", "attach", "detach", "terminate"));
}

TEST(PluginV2, GetsInt8OnlyWhereItIsAllowedAndHasRanges) {
  const AdderCreator<OnlyInt8> creator;
  EXPECT_THAT(failure_of([] { build_with(OnlyInt8()); }), HasSubstr("accepts input 0 in none of"));
  EXPECT_THAT(failure_of([] { build_with(OnlyInt8(), {.precisions = {DType::i8}}); }), HasSubstr("output 0"));
  Context context(load(build_with(OnlyInt8(), {.precisions = {DType::i8}, .output_magnitudes = {254}})));
  EXPECT_THAT(run_one(context, rows({2.2, 3.9})), ElementsAre(12, 14));
}

TEST(PluginV2, InHalfPrecisionNeverOverflowsSilently) {
  const AdderCreator<OnlyHalf> creator;
  Context context(load(build_with(OnlyHalf(), {.precisions = {DType::f16}})));
  EXPECT_THAT(run_one(context, rows({1, 2049})), ElementsAre(1, 2048));
  EXPECT_THAT(failure_of([&] { run_one(context, rows({1, 1e6})); }), HasSubstr("overflowed"));
}

TEST(PluginV2, IsConfiguredAgainOnlyForNewShapes) {
  const AdderCreator<AnyShape> creator;
  Context context(load(build_with(AnyShape())));
  run_one(context, rows({1, 2}));
  run_one(context, rows({3, 4}));
  EXPECT_THAT(run(context, rows({1, 2, 3, 4}))[0].shape, ElementsAre(4));
  EXPECT_THAT(calls,
              ElementsAre("configure -1 in [1, 4]", "initialize", "configure 1 in [1, 1]", "configure 2 in [2, 2]"));
}

TEST(PluginV2, ThatThrowsFailsOneRun) {
  const AdderCreator<Ext> creator;
  Context context(load(build_with(Ext())));
  EXPECT_THAT(failure_of([&] { run_one(context, rows({1, -1})); }), AllOf(HasSubstr("'mine'"), HasSubstr("negative")));
  EXPECT_THAT(run_one(context, rows({1, 2})), ElementsAre(2, 3));
}

TEST(PluginV2, WithNoHostPathIsRefusedOnTheHost) {
  const AdderCreator<Plain<NoHostPath>> creator;
  EXPECT_THAT(failure_of([] { load(build_with(Plain<NoHostPath>())); }), HasSubstr("runs only on a GPU"));
}

TEST(PluginV3, HasFieldsTacticsAndDataDependentShapes) {
  const Registered<FilterFactory> creator;
  TimingCache cache;
  Context context(load(build_with(Filter(2.5), {.cache = &cache})));
  EXPECT_THAT(run_one(context, rows({1, 4, 2, 3})), ElementsAre(12, 9));
  EXPECT_THAT(run_one(context, rows({1, 2})), ElementsAre());
  EXPECT_EQ(cache.size(), 1);
}

TEST(PluginRegistry, ExplainsWhatIsMissing) {
  const EngineFile file = build_with(Ext());
  EXPECT_THAT(file.manifest().plugins, ElementsAre("Adder version 1"));
  EXPECT_THAT(failure_of([&] { load(file); }), AllOf(HasSubstr("'Adder' (version 1) is not"), HasSubstr("--plugins")));
  const AdderCreator<Ext> creator;
  EXPECT_THAT(failure_of([] { find_creator({"adder_TRT", "2", "ns"}); }),
              HasSubstr("near matches: 'Adder' (version 1)"));
}

TEST(PluginRegistry, KeepsTheFirstOfTwoAlike) {
  const AdderCreator<Ext> first;
  AdderCreator<AnyShape> second;
  EXPECT_FALSE(plugin_registry().registerCreator(second, ""));
  EXPECT_EQ(plugin_registry().getPluginCreator("Adder", "1"), &first);
}

TEST(PluginRegistry, TakesAndGivesUpTheCreatorsOfALibrary) {
  const std::string path = library_folder() / "libtest_creators.so";
  void* const library = plugin_registry().loadLibrary(path.c_str());
  ASSERT_NE(library, nullptr);
  EXPECT_EQ(plugin_registry().loadLibrary(path.c_str()), library);
  EXPECT_NE(plugin_registry().getPluginCreator("FromLibrary", "1", "vendor"), nullptr);
  EXPECT_NE(plugin_registry().getPluginCreator("BothWays", "1"), nullptr);
  plugin_registry().deregisterLibrary(library);
  EXPECT_EQ(plugin_registry().getPluginCreator("FromLibrary", "1", "vendor"), nullptr);
}

TEST(PluginRegistry, ExplainsLibrariesThatDoNotLoad) {
  const TemporaryCacheFolder folder;
  EXPECT_THAT(failure_of([] { load_plugin_library("libabsent.so"); }), HasSubstr("No such file"));
  write_file(folder.path / "old.so", std::array{Blob::copy_of("... N8nvinfer15v_1_019IPluginCreatorV3OneE ...")});
  EXPECT_THAT(failure_of([&] { load_plugin_library(folder.path / "old.so"); }), HasSubstr("recompile"));
}

}  // namespace
}  // namespace ingot
