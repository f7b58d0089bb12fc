#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "NvInfer.h"
#include "api/reporter.h"
#include "engine/model.h"
#include "plan/timing_cache.h"

namespace ingot::api {

class OptimizationProfile final : public nv::IOptimizationProfile,
                                  public std::enable_shared_from_this<OptimizationProfile> {
 public:
  explicit OptimizationProfile(const Reporter& parent) : reporter_(parent) {}
  /// Throws, naming the input, unless the profile is valid.
  Profile checked() const;

  bool setDimensions(const char* input, nv::OptProfileSelector which, const nv::Dims& dims) noexcept override;
  nv::Dims getDimensions(const char* input, nv::OptProfileSelector which) const noexcept override;
  bool setShapeValuesV2(const char* input, nv::OptProfileSelector which, const int64_t* values,
                        int32_t count) noexcept override;
  bool setShapeValues(const char* input, nv::OptProfileSelector which, const int32_t* values,
                      int32_t count) noexcept override;
  int32_t getNbShapeValues(const char* input) const noexcept override;
  const int64_t* getShapeValuesV2(const char* input, nv::OptProfileSelector which) const noexcept override;
  const int32_t* getShapeValues(const char* input, nv::OptProfileSelector which) const noexcept override;
  bool isValid() const noexcept override;

 private:
  using Key = std::pair<std::string, nv::OptProfileSelector>;
  void set_values(const char* input, nv::OptProfileSelector which, const auto* values, int32_t count);

  Reporter reporter_;
  std::map<Key, Ints> shapes_, values_;
  std::map<Key, std::vector<int32_t>> narrow_values_;
};

class ClientTimingCache final : public nv::ITimingCache {
 public:
  ClientTimingCache(std::shared_ptr<TimingCache> shared, const Reporter& parent)
      : cache(std::move(shared)), reporter_(parent) {}

  nv::IHostMemory* serialize() const noexcept override;
  bool combine(const nv::ITimingCache& other, bool ignore_mismatch) noexcept override;
  bool reset() noexcept override;

  std::shared_ptr<TimingCache> cache;

 private:
  Reporter reporter_;
};

/// All that a config has been told.
struct Choices {
  bool has(nv::BuilderFlag flag) const { return (flags >> std::to_underlying(flag) & 1U) != 0; }
  bool has(nv::TacticSource source) const { return (tactic_sources >> std::to_underlying(source) & 1U) != 0; }

  nv::BuilderFlags flags = 1U << std::to_underlying(nv::BuilderFlag::kTF32);
  std::vector<std::shared_ptr<const OptimizationProfile>> profiles;
  int32_t level = 3;
  nv::TacticSources tactic_sources = 0b11111;
  std::map<nv::MemoryPoolType, size_t> pool_limits;
  int32_t max_aux_streams = -1;
  nv::IProgressMonitor* monitor = nullptr;
  std::shared_ptr<ClientTimingCache> timing_cache;
  nv::IInt8Calibrator* calibrator = nullptr;
  std::shared_ptr<const OptimizationProfile> calibration_profile;

  nv::ProfilingVerbosity verbosity{};
  nv::HardwareCompatibilityLevel compatibility{};
  int32_t timing_iterations = 1;
  cudaStream_t profile_stream = nullptr;
  std::set<nv::PreviewFeature> previews;
  nv::QuantizationFlags quantization_flags = 0;

  nv::EngineCapability capability{};
  nv::DeviceType default_device_type{};
  int32_t dla_core = -1;
  std::set<const nv::ILayer*> dla_layers;
  nv::RuntimePlatform platform{};
  std::vector<std::string> plugin_libraries;

  std::vector<std::string> targets;
  bool plan_only = false;
  bool imitate_gpu = false;
  bool random_calibration = false;
  std::optional<double> max_error;
  std::vector<std::vector<Tensor>> samples;
};

std::unique_ptr<nv::IBuilderConfig> make_config(const Reporter& parent);
const Choices& choices_of(const nv::IBuilderConfig& config);

}  // namespace ingot::api
