#include <ingot/engine.h>

#include "binding.h"

namespace ingot::python {
namespace {

using Profile = IOptimizationProfile;
using Config = IBuilderConfig;
using Values = std::vector<int64_t>;

void bind_profile(nb::module_& module) {
  using enum OptProfileSelector;
  const auto set_shape = [](Profile& profile, const char* input, const Dims& min, const Dims& opt, const Dims& max) {
    if (!profile.setDimensions(input, kMIN, min) || !profile.setDimensions(input, kOPT, opt) ||
        !profile.setDimensions(input, kMAX, max)) {
      throw nb::value_error("min, opt and max must have one rank, and no negative extent");
    }
  };
  const auto get_shape = [](const Profile& profile, const char* input) {
    return over_range([&](OptProfileSelector which) { return profile.getDimensions(input, which); });
  };
  const auto set_values = [](Profile& profile, const char* input, const Values& min, const Values& opt,
                             const Values& max) {
    const auto set = [&](OptProfileSelector which, const Values& values) {
      return profile.setShapeValuesV2(input, which, values.data(), static_cast<int32_t>(values.size()));
    };
    if (!set(kMIN, min) || !set(kOPT, opt) || !set(kMAX, max)) {
      throw nb::value_error("min, opt and max must have one length");
    }
  };
  const auto get_values = [](const Profile& profile, const char* input) {
    return over_range([&](OptProfileSelector which) {
      const int64_t* values = profile.getShapeValuesV2(input, which);
      return values ? Values(values, values + profile.getNbShapeValues(input)) : Values();
    });
  };
  ApiClass<Profile>(module, "IOptimizationProfile")
      .method("set_shape", set_shape, "input"_a, "min"_a, "opt"_a, "max"_a)
      .method("get_shape", get_shape, "input"_a)
      .method("set_shape_input", set_values, "input"_a, "min"_a, "opt"_a, "max"_a)
      .method("get_shape_input", get_values, "input"_a)
      .hint("extra_memory_target", 1.0F)
      .method("__bool__", &Profile::isValid);
}

void bind_config(nb::module_& module) {
  ApiClass<ITimingCache> cache(module, "ITimingCache");
  cache.factory("serialize", &ITimingCache::serialize)
      .method("combine", &ITimingCache::combine, "input_cache"_a, "ignore_mismatch"_a)
      .method("reset", &ITimingCache::reset);
  allow_with(cache.type);

  const auto create_cache = [](const Config& config, nb::handle serialized) {
    const Bytes bytes = bytes_of(serialized);
    return call_ingot([&] { return config.createTimingCache(bytes.data(), bytes.size()); });
  };
  const auto get_libraries = [](const Config& config) {
    std::vector<std::string> paths;
    for (int32_t i = 0; i < config.getNbPluginsToSerialize(); ++i) paths.emplace_back(config.getPluginToSerialize(i));
    return paths;
  };
  const auto set_libraries = [](Config& config, const std::vector<std::string>& paths) {
    std::vector<const char*> names(paths.size());
    std::ranges::transform(paths, names.begin(), [](const std::string& path) { return path.c_str(); });
    config.setPluginsToSerialize(names.data(), static_cast<int32_t>(names.size()));
  };
  // Not reference_internal: the config keeps these alive, and neither could be freed if they kept the config alive.
  const auto borrowed = nb::rv_policy::reference;
  const nb::keep_alive<1, 2> kept;
  ApiClass<Config> config(module, "IBuilderConfig");
  config.property("flags", INGOT_PAIR(Flags))
      .property("builder_optimization_level", INGOT_PAIR(BuilderOptimizationLevel))
      .property("max_aux_streams", INGOT_PAIR(MaxAuxStreams))
      .property("max_workspace_size", INGOT_PAIR(MaxWorkspaceSize))
      .property("profiling_verbosity", INGOT_PAIR(ProfilingVerbosity))
      .property("hardware_compatibility_level", INGOT_PAIR(HardwareCompatibilityLevel))
      .property("avg_timing_iterations", INGOT_PAIR(AvgTimingIterations))
      .property("engine_capability", INGOT_PAIR(EngineCapability))
      .property("default_device_type", INGOT_PAIR(DefaultDeviceType))
      .property("DLA_core", INGOT_PAIR(DLACore))
      .property("runtime_platform", INGOT_PAIR(RuntimePlatform))
      .property("quantization_flags", INGOT_PAIR(QuantizationFlags))
      .property("plugins_to_serialize", get_libraries, set_libraries)
      .hint("min_timing_iterations", 1)
      .hint("max_num_tactics", -1)
      .hint("tiling_optimization_level", TilingOptimizationLevel::kNONE)
      .hint("l2_limit_for_tiling", int64_t{-1})
      .property(
          "profile_stream", [](const Config& self) { return address(self.getProfileStream()); },
          [](Config& self, Address stream) { self.setProfileStream(pointer<cudaStream_t>(stream)); })
      .borrowed("int8_calibrator", &Config::getInt8Calibrator, &Config::setInt8Calibrator)
      .borrowed("progress_monitor", &Config::getProgressMonitor, &Config::setProgressMonitor)
      .getter("num_optimization_profiles", &Config::getNbOptimizationProfiles)
      .method("reset", &Config::reset)
      .method("set_flag", &Config::setFlag, "flag"_a)
      .method("clear_flag", &Config::clearFlag, "flag"_a)
      .method("get_flag", &Config::getFlag, "flag"_a)
      .method("add_optimization_profile", &Config::addOptimizationProfile, "profile"_a, kept)
      .method("set_calibration_profile", &Config::setCalibrationProfile, "profile"_a, kept)
      .method("get_calibration_profile", &Config::getCalibrationProfile, borrowed)
      .method("set_memory_pool_limit", &Config::setMemoryPoolLimit, "pool"_a, "pool_size"_a)
      .method("get_memory_pool_limit", &Config::getMemoryPoolLimit, "pool"_a)
      .method("set_tactic_sources", &Config::setTacticSources, "tactic_sources"_a)
      .method("get_tactic_sources", &Config::getTacticSources)
      .method("set_preview_feature", &Config::setPreviewFeature, "feature"_a, "enable"_a)
      .method("get_preview_feature", &Config::getPreviewFeature, "feature"_a)
      .method("set_device_type", &Config::setDeviceType, "layer"_a, "device_type"_a)
      .method("get_device_type", &Config::getDeviceType, "layer"_a)
      .method("set_quantization_flag", &Config::setQuantizationFlag, "flag"_a)
      .method("clear_quantization_flag", &Config::clearQuantizationFlag, "flag"_a)
      .method("get_quantization_flag", &Config::getQuantizationFlag, "flag"_a)
      .method("can_run_on_DLA", &Config::canRunOnDLA, "layer"_a)
      .unguarded("create_timing_cache", create_cache, "serialized_timing_cache"_a, nb::rv_policy::take_ownership)
      .method("set_timing_cache", &Config::setTimingCache, "cache"_a, "ignore_mismatch"_a, kept)
      .method("get_timing_cache", &Config::getTimingCache, borrowed)
      .method("add_target_arch", &addTargetArch, "target"_a, "Ingot only. Builds for 'cpu' or, say, 'sm_90'.")
      .method("set_max_error", &setMaxError, "error"_a, "Ingot only. What quantization may cost the outputs.")
      .method("set_imitate_gpu", &setImitateGpu, "imitate"_a, "Ingot only. The CPU rounds as a GPU would.")
      .method("set_plan_only", &setPlanOnly, "plan_only"_a, "Ingot only. Leaves out the portable graph.");
  allow_with(config.type);
}

/// Before TensorRT 8, a builder had the settings itself.
void bind_legacy_builder(ApiClass<IBuilder>& builder) {
  for (const auto& [name, flag] :
       {std::pair("fp16_mode", BuilderFlag::kFP16), std::pair("int8_mode", BuilderFlag::kINT8),
        std::pair("strict_type_constraints", BuilderFlag::kSTRICT_TYPES)}) {
    builder.property(
        name, [flag](IBuilder& self) { return self.getDefaultConfig().getFlag(flag); },
        [flag](IBuilder& self, Truth on) {
          on ? self.getDefaultConfig().setFlag(flag) : self.getDefaultConfig().clearFlag(flag);
        });
  }
  builder.factory("build_cuda_engine", &IBuilder::buildCudaEngine, "network"_a)
      .property(
          "max_workspace_size", [](IBuilder& self) { return self.getDefaultConfig().getMaxWorkspaceSize(); },
          &IBuilder::setMaxWorkspaceSize)
      .borrowed(
          "int8_calibrator", [](IBuilder& self) { return self.getDefaultConfig().getInt8Calibrator(); },
          &IBuilder::setInt8Calibrator);
}

}  // namespace

void bind_builder(nb::module_& module) {
  bind_profile(module);
  bind_config(module);

  const auto create = [](ILogger& logger) { return call_ingot([&] { return created(createInferBuilder(logger)); }); };
  ApiClass<IBuilder> builder(module, "Builder");
  builder.type.def(nb::new_(create), "logger"_a, nb::keep_alive<0, 2>());
  builder.factory("create_network", &IBuilder::createNetworkV2, "flags"_a = 0)
      .factory("create_builder_config", &IBuilder::createBuilderConfig)
      .part("create_optimization_profile", &IBuilder::createOptimizationProfile)
      .method("build_serialized_network", &IBuilder::buildSerializedNetwork, "network"_a, "config"_a)
      .method("build_serialized_network_to_stream", &IBuilder::buildSerializedNetworkToStream, "network"_a, "config"_a,
              "writer"_a)
      .factory("build_engine_with_config", &IBuilder::buildEngineWithConfig, "network"_a, "config"_a)
      .factory("build_engine", &IBuilder::buildEngineWithConfig, "network"_a, "config"_a)
      .method("is_network_supported", &IBuilder::isNetworkSupported, "network"_a, "config"_a)
      .method("get_plugin_registry", &IBuilder::getPluginRegistry, nb::rv_policy::reference)
      .borrowed(
          "gpu_allocator", [](const IBuilder&) -> IGpuAllocator* { return nullptr; }, &IBuilder::setGpuAllocator)
      .property("max_batch_size", INGOT_PAIR(MaxBatchSize))
      .getter("logger", &IBuilder::getLogger)
      .getter("platform_has_fast_fp16", &IBuilder::platformHasFastFp16)
      .getter("platform_has_fast_int8", &IBuilder::platformHasFastInt8)
      .getter("platform_has_tf32", &IBuilder::platformHasTf32)
      .getter("num_DLA_cores", &IBuilder::getNbDLACores)
      .getter("max_DLA_batch_size", &IBuilder::getMaxDLABatchSize)
      .property("max_threads", INGOT_PAIR(MaxThreads))
      .error_recorder();
  bind_legacy_builder(builder);
  allow_with(builder.type);
}

}  // namespace ingot::python
