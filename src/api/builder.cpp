#include <algorithm>

#include "api/calibration.h"
#include "api/config.h"
#include "api/embedded_plugins.h"
#include "api/engine.h"
#include "api/network_definition.h"
#include "api/serialized.h"
#include "build/build.h"
#include "build/samples.h"
#include "ingot/engine.h"
#include "network/formats.h"
#include "runtime/placed_device.h"
#include "support/system.h"

namespace ingot::api {
namespace {

using enum nv::BuilderFlag;

/// Tells an IProgressMonitor of the build's phases, all of which lie within one.
class Monitor {
 public:
  Monitor(nv::IProgressMonitor* client, const Reporter& reporter) : client_(client), reporter_(reporter) {
    if (client_) client_->phaseStart(kWhole, nullptr, 1);
  }
  Monitor(const Monitor&) = delete;
  ~Monitor() {
    if (!client_) return;
    reporter_.attempt("IProgressMonitor::phaseFinish", [&] {
      finish_phase();
      client_->phaseFinish(kWhole);
    });
  }

  void advance(std::string_view phase, int64_t done, int64_t total) {
    if (!client_) return;
    if (phase != phase_ || done < done_) {
      finish_phase();
      client_->phaseStart(std::string(phase).c_str(), kWhole, static_cast<int32_t>(total));
      phase_ = phase;
    }
    while (done_ < done) {
      if (!client_->stepComplete(phase_.c_str(), done_++)) {
        throw Error(ErrorCode::kCancelled, "the progress monitor cancelled the build");
      }
    }
    if (done == total) finish_phase();
  }

 private:
  static constexpr const char* kWhole = "Building the engine";

  void finish_phase() {
    done_ = 0;
    if (!phase_.empty()) client_->phaseFinish(std::exchange(phase_, {}).c_str());
  }

  nv::IProgressMonitor* client_;
  const Reporter& reporter_;
  std::string phase_;
  int32_t done_ = 0;
};

void refuse_what_is_absent(const Choices& choices) {
  const bool wants_dla = choices.default_device_type == nv::DeviceType::kDLA || !choices.dla_layers.empty();
  if (wants_dla && !choices.has(kGPU_FALLBACK)) {
    throw Error(ErrorCode::kUnsupported, "there is no DLA").hint("use DeviceType::kGPU or BuilderFlag::kGPU_FALLBACK");
  }
  if (choices.capability != nv::EngineCapability::kSTANDARD || choices.has(kSAFETY_SCOPE)) {
    unsupported("there is no safety runtime and no DLA: only EngineCapability::kSTANDARD can be built");
  }
  if (choices.platform != nv::RuntimePlatform::kSAME_AS_BUILD) unsupported("Ingot's engines run on Linux only");
  if (choices.has(kDISTRIBUTIVE_INDEPENDENCE)) unsupported("kDISTRIBUTIVE_INDEPENDENCE is not supported");
}

Settings settings_of(const Choices& choices, const Network& network) {
  Settings settings{.imitate_gpu = choices.imitate_gpu, .random_calibration = choices.random_calibration};
  if (choices.has(kBF16)) settings.narrow_float = DType::bf16;
  if (choices.has(kFP16)) settings.narrow_float = DType::f16;
  if (choices.has(kFP8)) settings.quantized = DType::f8e4m3;
  if (choices.has(kINT8)) settings.quantized = DType::i8;
  if (network.strongly_typed() && (settings.narrow_float || settings.quantized)) {
    network.log().warning("the network is strongly typed, so the precision flags do not apply");
    settings.narrow_float = settings.quantized = std::nullopt;
  }

  settings.tactics.tf32 = choices.has(kTF32);
  settings.tactics.cublas = choices.has(nv::TacticSource::kCUBLAS_LT);
  settings.tactics.cudnn = choices.has(nv::TacticSource::kCUDNN);
  if (const auto limit = choices.pool_limits.find(nv::MemoryPoolType::kWORKSPACE); limit != choices.pool_limits.end()) {
    settings.tactics.workspace_limit = static_cast<int64_t>(std::min<size_t>(limit->second, Range::kUnbounded));
  }
  if (choices.max_aux_streams >= 0) settings.max_lanes = std::min(choices.max_aux_streams, 63) + 1;
  return settings;
}

class EngineBuilder final : public Reporting<nv::IBuilder> {
 public:
  explicit EngineBuilder(nv::ILogger& logger) : Reporting(Reporter(logger)), offered_(logger) {}

  EngineFile build(const nv::INetworkDefinition& definition, const Choices& choices) const {
    return with_options(choices, [&](const BuildOptions& options) {
      return build_engine(model_of(definition, choices, &options), options);
    });
  }
  EngineFile retune(const Blob& engine, const Choices& choices) const {
    const EngineFile file = EngineFile::read(engine);
    return with_options(choices, [&](const BuildOptions& options) { return retune_engine(file, options); });
  }

  nv::ILogger* getLogger() const noexcept override { return &reporter().logger(); }
  void setGpuAllocator(nv::IGpuAllocator* allocator) noexcept override { allocator_ = allocator; }

  nv::INetworkDefinition* createNetworkV2(nv::NetworkDefinitionCreationFlags flags) noexcept override {
    return attempt(__func__, [&] { return make_network(flags, max_batch_, reporter()); });
  }
  nv::IBuilderConfig* createBuilderConfig() noexcept override {
    return attempt(__func__, [&] { return make_config(reporter()).release(); });
  }
  nv::IOptimizationProfile* createOptimizationProfile() noexcept override {
    return attempt(__func__,
                   [&] { return profiles_.emplace_back(std::make_shared<OptimizationProfile>(reporter())).get(); });
  }

  nv::IHostMemory* buildSerializedNetwork(nv::INetworkDefinition& network,
                                          nv::IBuilderConfig& config) noexcept override {
    return attempt(__func__, [&] { return serialized(build(network, choices_of(config))); });
  }
  nv::ICudaEngine* buildEngineWithConfig(nv::INetworkDefinition& network,
                                         nv::IBuilderConfig& config) noexcept override {
    return attempt(__func__, [&] { return load(build(network, choices_of(config)), allocator_, reporter()); });
  }
  bool buildSerializedNetworkToStream(nv::INetworkDefinition& network, nv::IBuilderConfig& config,
                                      nv::IStreamWriter& writer) noexcept override {
    return attempt(__func__, [&] {
      for (const Blob& piece : build(network, choices_of(config)).serialize()) {
        const int64_t size = std::ssize(piece);
        require(size == 0 || writer.write(piece.data(), size) == size, "the stream writer failed");
      }
    });
  }
  int32_t getMaxThreads() const noexcept override { return available_cores(); }
  bool isNetworkSupported(const nv::INetworkDefinition& network,
                          const nv::IBuilderConfig& config) const noexcept override {
    return attempt(__func__, [&] { model_of(network, choices_of(config), nullptr); });
  }

  void setMaxBatchSize(int32_t size) noexcept override {
    attempt(__func__, [&] {
      require(size >= 1, "the batch size is {}, but must be at least 1", size);
      *max_batch_ = size;
    });
  }
  int32_t getMaxBatchSize() const noexcept override { return std::max(*max_batch_, 1); }
  nv::INetworkDefinition* createNetwork() noexcept override {
    setMaxBatchSize(getMaxBatchSize());
    return createNetworkV2(0);
  }
  nv::IBuilderConfig& getDefaultConfig() noexcept override { return *default_config_; }

 private:
  EngineFile with_options(const Choices& choices, const std::function<EngineFile(const BuildOptions&)>& make) const {
    Monitor monitor(choices.monitor, reporter());
    BuildOptions options = options_of(choices, monitor);
    if (!choices.has(kERROR_ON_TIMING_CACHE_MISS)) return make(options);

    TimingCache copy;  // What the build adds to it is what the client's lacks.
    if (options.cache) copy.merge(*options.cache);
    const size_t known = copy.size();
    options.cache = &copy;
    EngineFile file = make(options);
    if (copy.size() == known) return file;
    throw Error(ErrorCode::kInvalidState, "the timing cache lacks {} of the build's timings", copy.size() - known)
        .hint("build once without kERROR_ON_TIMING_CACHE_MISS (--errorOnTimingCacheMiss), and save the cache");
  }

  BuildOptions options_of(const Choices& choices, Monitor& monitor) const {
    require(choices.level >= 0, "the optimization level is {}, but levels start at 0", choices.level);
    const bool caches = choices.timing_cache && !choices.has(kDISABLE_TIMING_CACHE);
    return {.device = placed_device(default_placement(allocator_, reporter())),
            .targets = choices.targets,
            .level = std::min(choices.level, 5),
            .cache = caches ? choices.timing_cache->cache.get() : nullptr,
            .plan_only = choices.plan_only,
            .progress = std::bind_front(&Monitor::advance, &monitor),
            .log = reporter().log()};
  }

  /// Without `build` it only lowers: it neither calibrates nor times plugins.
  static Model model_of(const nv::INetworkDefinition& definition, const Choices& choices, const BuildOptions* build) {
    refuse_what_is_absent(choices);
    const Network& network = checked_network(definition);
    Model model{.settings = settings_of(choices, network)};
    model.settings.name = definition.getName();
    for (const auto& profile : choices.profiles) model.profiles.push_back(profile->checked());

    LowerOptions options{.profiles = model.profiles,
                         .max_implicit_batch = max_implicit_batch(definition),
                         .narrow_float = model.settings.narrow_float,
                         .int8 = model.settings.quantized == DType::i8,
                         .device = build ? build->device : nullptr,
                         .cache = build ? build->cache : nullptr};
    if (options.max_implicit_batch) {
      model.settings.max_batch_size = *options.max_implicit_batch;
      model.profiles = {implicit_batch_profile(network, *options.max_implicit_batch)};
    }
    if (build && choices.calibrator && model.settings.quantized) {
      options.ranges = calibrated_ranges(network, options, model.settings, choices, *build);
    }
    const auto lower_plain = [&network, options](const Profile& profile) {
      LowerOptions plain = options;
      if (!plain.max_implicit_batch) plain.profiles = {profile};
      return network.lower(plain);
    };
    Packings packings;
    options.packings = &packings;
    model.graph = std::make_shared<Graph>(network.lower(options));
    model.profiles = packings.stored(model.profiles);
    packings.save(model.settings);
    save_metadata(definition, model.settings);
    embed_plugin_libraries(choices.plugin_libraries, model.settings);
    return build ? guarded_by_samples(model, lower_plain, choices.samples, *build) : model;
  }

  OfferedLogger offered_;
  nv::IGpuAllocator* allocator_ = nullptr;
  std::shared_ptr<int32_t> max_batch_ = std::make_shared<int32_t>(0);
  std::unique_ptr<nv::IBuilderConfig> default_config_ = make_config(reporter());
  std::vector<std::shared_ptr<OptimizationProfile>> profiles_;
};

}  // namespace
}  // namespace ingot::api

nvinfer1::IBuilder* ingotCreateBuilder(nvinfer1::ILogger* logger) noexcept {
  using namespace ingot::api;
  return Reporter(*logger).attempt("createInferBuilder", [&] { return new EngineBuilder(*logger); });
}

nvinfer1::IHostMemory* ingot::retuneEngine(nvinfer1::IBuilder& builder, const void* data, size_t size,
                                           nvinfer1::IBuilderConfig& config) noexcept {
  const auto& self = static_cast<api::EngineBuilder&>(builder);
  return self.reporter().attempt(
      __func__, [&] { return api::serialized(self.retune(api::borrow(data, size), api::choices_of(config))); });
}

bool ingot::buildEngineFile(nvinfer1::IBuilder& builder, nvinfer1::INetworkDefinition& network,
                            nvinfer1::IBuilderConfig& config, const char* path) noexcept {
  const auto& self = static_cast<api::EngineBuilder&>(builder);
  return self.reporter().attempt(__func__, [&] {
    check_writable(api::text_of(path));
    api::save(self.build(network, api::choices_of(config)), path);
  });
}

bool ingot::retuneEngineFile(nvinfer1::IBuilder& builder, const char* from, nvinfer1::IBuilderConfig& config,
                             const char* to) noexcept {
  const auto& self = static_cast<api::EngineBuilder&>(builder);
  return self.reporter().attempt(__func__, [&] {
    check_writable(api::text_of(to));
    api::save(self.retune(map_file(api::text_of(from)), api::choices_of(config)), to);
  });
}
