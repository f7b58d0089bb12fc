#pragma once

// Building engines. This header brings in the whole API but the ONNX parser.

#include "NvInferCalibrator.h"
#include "NvInferNetwork.h"
#include "NvInferRuntime.h"

namespace nvinfer1 {

/// Precision flags permit; they do not force. docs/moving-from-tensorrt.md says what each of the others does here.
enum class BuilderFlag : int32_t {
  kFP16,
  kINT8,
  kDEBUG,
  kGPU_FALLBACK,
  kREFIT,
  kDISABLE_TIMING_CACHE,
  kTF32,  ///< On by default.
  kSPARSE_WEIGHTS,
  kSAFETY_SCOPE,
  kOBEY_PRECISION_CONSTRAINTS,
  kPREFER_PRECISION_CONSTRAINTS,
  kDIRECT_IO,
  kREJECT_EMPTY_ALGORITHMS,
  kVERSION_COMPATIBLE,
  kEXCLUDE_LEAN_RUNTIME,
  kFP8,
  kERROR_ON_TIMING_CACHE_MISS,
  kBF16,
  kDISABLE_COMPILATION_CACHE,
  kSTRIP_PLAN,
  kREFIT_IDENTICAL,
  kWEIGHT_STREAMING,
  kINT4,
  kREFIT_INDIVIDUAL,
  kSTRICT_NANS,
  kMONITOR_MEMORY,
  kFP4,
  kEDITABLE_TIMING_CACHE,
  kDISTRIBUTIVE_INDEPENDENCE,
  kENABLE_TACTIC_HEURISTIC = 30,
  kSTRICT_TYPES = 31,
  kWEIGHTLESS = kSTRIP_PLAN,
};
INGOT_ENUM_MAX(BuilderFlag, kDISTRIBUTIVE_INDEPENDENCE)
/// Bit i stands for the BuilderFlag of value i.
using BuilderFlags = uint32_t;

enum class MemoryPoolType : int32_t {
  kWORKSPACE,  ///< Bounds the scratch memory of one layer, never the activations.
  kDLA_MANAGED_SRAM,
  kDLA_LOCAL_DRAM,
  kDLA_GLOBAL_DRAM,
  kTACTIC_DRAM,
  kTACTIC_SHARED_MEMORY,
};

enum class PreviewFeature : int32_t {
  kPROFILE_SHARING_0806,
  kALIASED_PLUGIN_IO_10_03,
  kRUNTIME_ACTIVATION_RESIZE_10_10,
  kFASTER_DYNAMIC_SHAPES_0805,
  kDISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805,
  kMULTIDEVICE_RUNTIME_10_16,
};

enum class DeviceType : int32_t { kGPU, kDLA };
enum class RuntimePlatform : int32_t { kSAME_AS_BUILD, kWINDOWS_AMD64 };
enum class TilingOptimizationLevel : int32_t { kNONE, kFAST, kMODERATE, kFULL };

/// Bit positions. Ingot always calibrates before it fuses.
enum class QuantizationFlag : int32_t { kCALIBRATE_BEFORE_FUSION };
using QuantizationFlags = uint32_t;

/// The tuner's decisions, which later builds reuse. Builds on several threads may share one.
class ITimingCache {
 public:
  virtual ~ITimingCache() = default;
  virtual IHostMemory* serialize() const noexcept = 0;
  /// Entries name their device, so caches of different devices can always be combined.
  virtual bool combine(ITimingCache const& other, bool ignoreMismatch) noexcept = 0;
  virtual bool reset() noexcept = 0;
};

/// Follows a build through its phases, which may nest.
class IProgressMonitor : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"IProgressMonitor", 1, 0}; }
  virtual void phaseStart(char const* phase, char const* parent, int32_t nbSteps) = 0;
  /// False cancels the build.
  virtual bool stepComplete(char const* phase, int32_t step) = 0;
  virtual void phaseFinish(char const* phase) = 0;
};

class IBuilderConfig {
 public:
  virtual ~IBuilderConfig() = default;
  void destroy() noexcept { delete this; }
  virtual void reset() noexcept = 0;

  virtual void setFlags(BuilderFlags flags) noexcept = 0;
  virtual BuilderFlags getFlags() const noexcept = 0;
  void setFlag(BuilderFlag flag) noexcept { setFlags(getFlags() | bit(flag)); }
  void clearFlag(BuilderFlag flag) noexcept { setFlags(getFlags() & ~bit(flag)); }
  bool getFlag(BuilderFlag flag) const noexcept { return (getFlags() & bit(flag)) != 0; }

  /// Returns the profile's index, or -1 if it is not valid.
  virtual int32_t addOptimizationProfile(IOptimizationProfile const* profile) noexcept = 0;
  virtual int32_t getNbOptimizationProfiles() const noexcept = 0;

  /// From 0, which times nothing, to 5. The default is 3.
  virtual void setBuilderOptimizationLevel(int32_t level) noexcept = 0;
  virtual int32_t getBuilderOptimizationLevel() const noexcept = 0;
  virtual bool setTacticSources(TacticSources sources) noexcept = 0;
  virtual TacticSources getTacticSources() const noexcept = 0;
  virtual void setMemoryPoolLimit(MemoryPoolType pool, size_t bytes) noexcept = 0;
  virtual size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept = 0;
  /// -1, the default, leaves it to the builder.
  virtual void setMaxAuxStreams(int32_t count) noexcept = 0;
  virtual int32_t getMaxAuxStreams() const noexcept = 0;
  virtual void setProgressMonitor(IProgressMonitor* monitor) noexcept = 0;
  virtual IProgressMonitor* getProgressMonitor() const noexcept = 0;

  /// Empty if `size` is 0, and also, with a warning, if the bytes are damaged or not Ingot's.
  virtual ITimingCache* createTimingCache(void const* data, size_t size) const noexcept = 0;
  /// Builds add to this cache.
  virtual bool setTimingCache(ITimingCache const& cache, bool ignoreMismatch) noexcept = 0;
  virtual ITimingCache const* getTimingCache() const noexcept = 0;

  virtual void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept = 0;
  virtual IInt8Calibrator* getInt8Calibrator() const noexcept = 0;
  virtual bool setCalibrationProfile(IOptimizationProfile const* profile) noexcept = 0;
  virtual IOptimizationProfile const* getCalibrationProfile() noexcept = 0;

  // ---- Kept and reported back, but Ingot needs no such advice

  virtual void setProfilingVerbosity(ProfilingVerbosity verbosity) noexcept = 0;
  virtual ProfilingVerbosity getProfilingVerbosity() const noexcept = 0;
  virtual void setHardwareCompatibilityLevel(HardwareCompatibilityLevel level) noexcept = 0;
  virtual HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept = 0;
  virtual void setAvgTimingIterations(int32_t count) noexcept = 0;
  virtual int32_t getAvgTimingIterations() const noexcept = 0;
  virtual void setProfileStream(cudaStream_t stream) noexcept = 0;
  virtual cudaStream_t getProfileStream() const noexcept = 0;
  virtual void setPreviewFeature(PreviewFeature feature, bool enabled) noexcept = 0;
  virtual bool getPreviewFeature(PreviewFeature feature) const noexcept = 0;

  // ---- The build fails if these ask for a DLA or the safety runtime

  virtual void setEngineCapability(EngineCapability capability) noexcept = 0;
  virtual EngineCapability getEngineCapability() const noexcept = 0;
  virtual void setDefaultDeviceType(DeviceType type) noexcept = 0;
  virtual DeviceType getDefaultDeviceType() const noexcept = 0;
  virtual void setDLACore(int32_t core) noexcept = 0;
  virtual int32_t getDLACore() const noexcept = 0;
  virtual void setDeviceType(ILayer const* layer, DeviceType type) noexcept = 0;
  bool canRunOnDLA(ILayer const* /*layer*/) const noexcept { return false; }

  // ---- Plugin libraries that the engine is to hold, and to load when it is loaded

  virtual void setPluginsToSerialize(char const* const* paths, int32_t count) noexcept = 0;
  virtual int32_t getNbPluginsToSerialize() const noexcept = 0;
  virtual char const* getPluginToSerialize(int32_t index) const noexcept = 0;

  // ---- More that is kept and reported back. The build fails for a platform other than this one.

  virtual void setRuntimePlatform(RuntimePlatform platform) noexcept = 0;
  virtual RuntimePlatform getRuntimePlatform() const noexcept = 0;
  virtual DeviceType getDeviceType(ILayer const* layer) const noexcept = 0;
  virtual void setQuantizationFlags(QuantizationFlags flags) noexcept = 0;
  virtual QuantizationFlags getQuantizationFlags() const noexcept = 0;
  void setQuantizationFlag(QuantizationFlag flag) noexcept { setQuantizationFlags(getQuantizationFlags() | bit(flag)); }
  void clearQuantizationFlag(QuantizationFlag flag) noexcept {
    setQuantizationFlags(getQuantizationFlags() & ~bit(flag));
  }
  bool getQuantizationFlag(QuantizationFlag flag) const noexcept { return (getQuantizationFlags() & bit(flag)) != 0; }

  // Hints that do not apply: the optimization level alone says how much is timed.
  void setMaxNbTactics(int32_t /*count*/) noexcept {}
  bool setTilingOptimizationLevel(TilingOptimizationLevel /*level*/) noexcept { return true; }
  bool setL2LimitForTiling(int64_t /*bytes*/) noexcept { return true; }

  // ---- TensorRT 7 and 8

  void setMaxWorkspaceSize(size_t bytes) noexcept { setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, bytes); }
  size_t getMaxWorkspaceSize() const noexcept { return getMemoryPoolLimit(MemoryPoolType::kWORKSPACE); }
  void setMinTimingIterations(int32_t /*count*/) noexcept {}

 private:
  template <typename Flag>
  static uint32_t bit(Flag flag) noexcept {
    return 1U << static_cast<uint32_t>(flag);
  }
};

class IBuilder : public IReporting {
 public:
  virtual ILogger* getLogger() const noexcept = 0;
  IPluginRegistry& getPluginRegistry() noexcept { return *ingotGetPluginRegistry(); }
  virtual void setGpuAllocator(IGpuAllocator* allocator) noexcept = 0;

  /// The batch is explicit, unless `flags` is 0 and setMaxBatchSize is called before the build.
  virtual INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept = 0;
  virtual IBuilderConfig* createBuilderConfig() noexcept = 0;
  virtual IOptimizationProfile* createOptimizationProfile() noexcept = 0;

  virtual IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept = 0;
  virtual ICudaEngine* buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept = 0;
  /// Whether every layer can be lowered. If not, the log says why.
  virtual bool isNetworkSupported(INetworkDefinition const& network, IBuilderConfig const& config) const noexcept = 0;

  /// The precision flags are accepted on every device.
  bool platformHasFastFp16() const noexcept { return true; }
  bool platformHasFastInt8() const noexcept { return true; }
  bool platformHasTf32() const noexcept { return true; }
  int32_t getNbDLACores() const noexcept { return 0; }
  int32_t getMaxDLABatchSize() const noexcept { return 0; }
  /// A hint that does not apply: builds use all available cores.
  bool setMaxThreads(int32_t count) noexcept { return count > 0; }

  // ---- TensorRT 7 and 8

  virtual void setMaxBatchSize(int32_t size) noexcept = 0;
  virtual int32_t getMaxBatchSize() const noexcept = 0;
  /// An implicit-batch network.
  virtual INetworkDefinition* createNetwork() noexcept = 0;
  /// The builder's own config, which the calls below set and buildCudaEngine uses.
  virtual IBuilderConfig& getDefaultConfig() noexcept = 0;
  ICudaEngine* buildCudaEngine(INetworkDefinition& network) noexcept {
    return buildEngineWithConfig(network, getDefaultConfig());
  }
  void setMaxWorkspaceSize(size_t bytes) noexcept { getDefaultConfig().setMaxWorkspaceSize(bytes); }
  void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept { getDefaultConfig().setInt8Calibrator(calibrator); }
  void setFp16Mode(bool on) noexcept { setDefaultFlag(BuilderFlag::kFP16, on); }
  void setInt8Mode(bool on) noexcept { setDefaultFlag(BuilderFlag::kINT8, on); }
  void setStrictTypeConstraints(bool on) noexcept { setDefaultFlag(BuilderFlag::kSTRICT_TYPES, on); }

  // ---- Later releases of 10

  virtual bool buildSerializedNetworkToStream(INetworkDefinition& network, IBuilderConfig& config,
                                              IStreamWriter& writer) noexcept = 0;
  virtual int32_t getMaxThreads() const noexcept = 0;

 private:
  void setDefaultFlag(BuilderFlag flag, bool on) noexcept {
    on ? getDefaultConfig().setFlag(flag) : getDefaultConfig().clearFlag(flag);
  }
};

}  // namespace nvinfer1

extern "C" INGOT_API nvinfer1::IBuilder* ingotCreateBuilder(nvinfer1::ILogger* logger) noexcept;

namespace nvinfer1 {

/// The logger must outlive the builder and all that comes from it.
inline IBuilder* createInferBuilder(ILogger& logger) noexcept { return ingotCreateBuilder(&logger); }
inline IPluginRegistry* getBuilderPluginRegistry(EngineCapability /*capability*/) noexcept {
  return ingotGetPluginRegistry();
}

}  // namespace nvinfer1
