#include "api/config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "api/accuracy.h"
#include "api/property.h"
#include "backends/devices.h"
#include "ingot/engine.h"
#include "network/conversions.h"

namespace ingot::api {
namespace {

using enum nv::OptProfileSelector;

const auto* find_entry(const auto& table, const char* input, nv::OptProfileSelector which) {
  const auto found = table.find({input ? input : "", which});
  return found == table.end() ? nullptr : &found->second;
}

std::map<std::string, Limits> checked_limits(const auto& table) {
  std::map<std::string, Limits> all;
  for (const auto& entry : table) {
    const std::string& name = entry.first.first;
    const auto part = [&](nv::OptProfileSelector which) {
      const Ints* numbers = find_entry(table, name.c_str(), which);
      require(numbers != nullptr, "the profile needs all of kMIN, kOPT and kMAX for '{}'", name);
      return *numbers;
    };
    const auto& [min, opt, max] = all[name] = {part(kMIN), part(kOPT), part(kMAX)};
    require(std::ranges::equal(min, opt, std::less_equal()) && std::ranges::equal(opt, max, std::less_equal()),
            "the profile gives '{}' min {}, opt {} and max {}, but needs one rank and min <= opt <= max", name, min,
            opt, max);
  }
  return all;
}

std::shared_ptr<const OptimizationProfile> share_valid(const nv::IOptimizationProfile* profile) {
  require(profile != nullptr, "the profile is null");
  const auto& own = static_cast<const OptimizationProfile&>(*profile);
  own.checked();
  return own.shared_from_this();
}

class BuilderConfig final : public nv::IBuilderConfig {
 public:
  explicit BuilderConfig(const Reporter& parent) : reporter(parent) {}
  void reset() noexcept override { choices = {}; }

  INGOT_PROPERTY(nv::BuilderFlags, Flags, choices.flags)
  INGOT_PROPERTY(int32_t, BuilderOptimizationLevel, choices.level)
  INGOT_PROPERTY(int32_t, MaxAuxStreams, choices.max_aux_streams)
  INGOT_PROPERTY(nv::IProgressMonitor*, ProgressMonitor, choices.monitor)
  INGOT_PROPERTY(nv::IInt8Calibrator*, Int8Calibrator, choices.calibrator)
  INGOT_PROPERTY(nv::ProfilingVerbosity, ProfilingVerbosity, choices.verbosity)
  INGOT_PROPERTY(nv::HardwareCompatibilityLevel, HardwareCompatibilityLevel, choices.compatibility)
  INGOT_PROPERTY(int32_t, AvgTimingIterations, choices.timing_iterations)
  INGOT_PROPERTY(cudaStream_t, ProfileStream, choices.profile_stream)
  INGOT_PROPERTY(nv::EngineCapability, EngineCapability, choices.capability)
  INGOT_PROPERTY(nv::DeviceType, DefaultDeviceType, choices.default_device_type)
  INGOT_PROPERTY(int32_t, DLACore, choices.dla_core)
  INGOT_PROPERTY(nv::RuntimePlatform, RuntimePlatform, choices.platform)
  INGOT_PROPERTY(nv::QuantizationFlags, QuantizationFlags, choices.quantization_flags)

  int32_t addOptimizationProfile(const nv::IOptimizationProfile* profile) noexcept override {
    return reporter.attempt(__func__, -1, [&] {
      choices.profiles.push_back(share_valid(profile));
      return getNbOptimizationProfiles() - 1;
    });
  }
  int32_t getNbOptimizationProfiles() const noexcept override { return static_cast<int32_t>(choices.profiles.size()); }
  bool setCalibrationProfile(const nv::IOptimizationProfile* profile) noexcept override {
    return reporter.attempt(__func__, [&] { choices.calibration_profile = share_valid(profile); });
  }
  const nv::IOptimizationProfile* getCalibrationProfile() noexcept override {
    return choices.calibration_profile.get();
  }

  bool setTacticSources(nv::TacticSources sources) noexcept override {
    choices.tactic_sources = sources;
    return true;
  }
  nv::TacticSources getTacticSources() const noexcept override { return choices.tactic_sources; }
  void setMemoryPoolLimit(nv::MemoryPoolType pool, size_t bytes) noexcept override {
    reporter.attempt(__func__, [&] { choices.pool_limits[pool] = bytes; });
  }
  size_t getMemoryPoolLimit(nv::MemoryPoolType pool) const noexcept override {
    const auto found = choices.pool_limits.find(pool);
    return found == choices.pool_limits.end() ? Range::kUnbounded : found->second;
  }

  nv::ITimingCache* createTimingCache(const void* data, size_t size) const noexcept override {
    return reporter.attempt(__func__, [&] {
      const auto cache = std::make_shared<TimingCache>();
      try {
        if (size > 0) cache->read(borrow(data, size).text());
      } catch (const Error& error) {
        reporter.log().warning("starting with an empty timing cache: {}", error.what());
      }
      return new ClientTimingCache(cache, reporter);
    });
  }
  bool setTimingCache(const nv::ITimingCache& cache, bool /*ignore_mismatch*/) noexcept override {
    return reporter.attempt(__func__, [&] {
      choices.timing_cache = std::make_shared<ClientTimingCache>(static_cast<const ClientTimingCache&>(cache));
    });
  }
  const nv::ITimingCache* getTimingCache() const noexcept override { return choices.timing_cache.get(); }

  void setPreviewFeature(nv::PreviewFeature feature, bool enabled) noexcept override {
    set_member(choices.previews, feature, enabled);
  }
  bool getPreviewFeature(nv::PreviewFeature feature) const noexcept override {
    return choices.previews.contains(feature);
  }
  void setDeviceType(const nv::ILayer* layer, nv::DeviceType type) noexcept override {
    set_member(choices.dla_layers, layer, type == nv::DeviceType::kDLA);
  }
  nv::DeviceType getDeviceType(const nv::ILayer* layer) const noexcept override {
    return choices.dla_layers.contains(layer) ? nv::DeviceType::kDLA : choices.default_device_type;
  }

  void setPluginsToSerialize(const char* const* paths, int32_t count) noexcept override {
    reporter.attempt(__func__, [&] {
      require(count == 0 || (count > 0 && paths), "the array of paths is null, or its count is negative");
      std::vector<std::string> libraries;
      for (const char* path : std::span(paths, count)) libraries.emplace_back(text_of(path));
      choices.plugin_libraries = std::move(libraries);
    });
  }
  int32_t getNbPluginsToSerialize() const noexcept override {
    return static_cast<int32_t>(choices.plugin_libraries.size());
  }
  const char* getPluginToSerialize(int32_t index) const noexcept override {
    return reporter.attempt(__func__, [&] { return item_at(choices.plugin_libraries, index, "libraries").c_str(); });
  }

  Reporter reporter;
  Choices choices;

 private:
  void changed() {}
  void set_member(auto& set, auto item, bool member) noexcept {
    set.erase(item);
    if (member) reporter.attempt("IBuilderConfig", [&] { set.insert(item); });
  }
};

Choices& edit(nv::IBuilderConfig& config) { return static_cast<BuilderConfig&>(config).choices; }

}  // namespace

Profile OptimizationProfile::checked() const { return {checked_limits(shapes_), checked_limits(values_)}; }

bool OptimizationProfile::isValid() const noexcept {
  try {
    checked();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

bool OptimizationProfile::setDimensions(const char* input, nv::OptProfileSelector which,
                                        const nv::Dims& dims) noexcept {
  return reporter_.attempt(__func__, [&] {
    const std::string name(text_of(input));
    const Ints shape = to_ints(dims);
    require(std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; }),
            "the shape {} for '{}' has a negative extent, but a profile gives real ones", shape, name);
    shapes_[{name, which}] = shape;
  });
}

nv::Dims OptimizationProfile::getDimensions(const char* input, nv::OptProfileSelector which) const noexcept {
  const Ints* shape = find_entry(shapes_, input, which);
  return shape ? to_dims(*shape) : kNoDims;
}

void OptimizationProfile::set_values(const char* input, nv::OptProfileSelector which, const auto* values,
                                     int32_t count) {
  const Key key(text_of(input), which);
  require(count == 0 || (count > 0 && values), "the values for '{}' are null, or their count is negative", input);
  values_[key].assign(values, values + count);
  narrow_values_[key].assign(values, values + count);
}

bool OptimizationProfile::setShapeValuesV2(const char* input, nv::OptProfileSelector which, const int64_t* values,
                                           int32_t count) noexcept {
  return reporter_.attempt(__func__, [&] { set_values(input, which, values, count); });
}

bool OptimizationProfile::setShapeValues(const char* input, nv::OptProfileSelector which, const int32_t* values,
                                         int32_t count) noexcept {
  return reporter_.attempt(__func__, [&] { set_values(input, which, values, count); });
}

int32_t OptimizationProfile::getNbShapeValues(const char* input) const noexcept {
  for (const auto which : {kMIN, kOPT, kMAX}) {
    if (const Ints* values = find_entry(values_, input, which)) return static_cast<int32_t>(values->size());
  }
  return -1;
}

const int64_t* OptimizationProfile::getShapeValuesV2(const char* input, nv::OptProfileSelector which) const noexcept {
  const auto* values = find_entry(values_, input, which);
  return values ? values->data() : nullptr;
}

const int32_t* OptimizationProfile::getShapeValues(const char* input, nv::OptProfileSelector which) const noexcept {
  const auto* values = find_entry(narrow_values_, input, which);
  return values ? values->data() : nullptr;
}

nv::IHostMemory* ClientTimingCache::serialize() const noexcept {
  return reporter_.attempt(__func__, [&] { return host_memory(Blob::copy_of(cache->serialize())); });
}

bool ClientTimingCache::combine(const nv::ITimingCache& other, bool /*ignore_mismatch*/) noexcept {
  const auto& source = static_cast<const ClientTimingCache&>(other).cache;
  return source == cache || reporter_.attempt(__func__, [&] { cache->merge(*source); });
}

bool ClientTimingCache::reset() noexcept {
  return reporter_.attempt(__func__, [&] { cache->clear(); });
}

std::unique_ptr<nv::IBuilderConfig> make_config(const Reporter& parent) {
  return std::make_unique<BuilderConfig>(parent);
}

const Choices& choices_of(const nv::IBuilderConfig& config) {
  return static_cast<const BuilderConfig&>(config).choices;
}

}  // namespace ingot::api

namespace ingot {

using nvinfer1::IBuilderConfig;

bool addTargetArch(IBuilderConfig& config, const char* target) noexcept {
  return static_cast<api::BuilderConfig&>(config).reporter.attempt(__func__, [&] {
    const std::string_view name = api::text_of(target);
    if (name != "cpu" && name != "reference") cuda_backend(name);  // Throws for an unknown architecture.
    std::vector<std::string>& targets = api::edit(config).targets;
    if (!std::ranges::contains(targets, name)) targets.emplace_back(name);
  });
}

bool addSample(IBuilderConfig& config, const nvinfer1::INetworkDefinition& network, const HostTensor* inputs) noexcept {
  return static_cast<api::BuilderConfig&>(config).reporter.attempt(__func__, [&] {
    require(inputs != nullptr, "the inputs are null");
    std::vector<Tensor> sample;
    for (int32_t i = 0; i < network.getNbInputs(); ++i) {
      const nvinfer1::ITensor& input = *network.getInput(i);
      sample.push_back(
          api::copy_input(input.getName(), to_dtype(input.getType()), to_ints(inputs[i].dims), inputs[i].data));
    }
    api::edit(config).samples.push_back(std::move(sample));
  });
}

void setPlanOnly(IBuilderConfig& config, bool planOnly) noexcept { api::edit(config).plan_only = planOnly; }
void setImitateGpu(IBuilderConfig& config, bool imitate) noexcept { api::edit(config).imitate_gpu = imitate; }
void setRandomCalibration(IBuilderConfig& config, bool random) noexcept {
  api::edit(config).random_calibration = random;
}
void setMaxError(IBuilderConfig& config, double error) noexcept { api::edit(config).max_error = error; }

}  // namespace ingot
