#pragma once

// Loading engines and running them. Where the device is the CPU, addresses are host pointers and streams are ignored.

#include "NvInferLegacyDims.h"
#include "NvInferRuntimeCommon.h"

namespace nvinfer1 {

class ICudaEngine;
class IExecutionContext;

enum class OptProfileSelector : int32_t { kMIN = 0, kOPT = 1, kMAX = 2 };
INGOT_ENUM_MAX(OptProfileSelector, kMAX)
enum class EngineCapability : int32_t { kSTANDARD = 0, kSAFETY = 1, kDLA_STANDALONE = 2, kDEFAULT = kSTANDARD };
enum class HardwareCompatibilityLevel : int32_t { kNONE = 0, kAMPERE_PLUS = 1, kSAME_COMPUTE_CAPABILITY = 2 };
enum class LayerInformationFormat : int32_t { kONELINE = 0, kJSON = 1 };
enum class ExecutionContextAllocationStrategy : int32_t { kSTATIC = 0, kON_PROFILE_CHANGE = 1, kUSER_MANAGED = 2 };
enum class WeightsRole : int32_t { kKERNEL = 0, kBIAS = 1, kSHIFT = 2, kSCALE = 3, kCONSTANT = 4, kANY = 5 };
INGOT_ENUM_MAX(WeightsRole, kANY)

/// Bit positions. Ingot writes no temporary files.
enum class TempfileControlFlag : int32_t { kALLOW_IN_MEMORY_FILES, kALLOW_TEMPORARY_FILES };
using TempfileControlFlags = uint32_t;

enum class ProfilingVerbosity : int32_t {
  kLAYER_NAMES_ONLY = 0,
  kNONE = 1,
  kDETAILED = 2,
  kDEFAULT = kLAYER_NAMES_ONLY,
  kVERBOSE = kDETAILED,
};

/// kCUBLAS_LT and kCUDNN let those libraries compete in the tuner. The others have no effect.
enum class TacticSource : int32_t { kCUBLAS, kCUBLAS_LT, kCUDNN, kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS };
INGOT_ENUM_MAX(TacticSource, kJIT_CONVOLUTIONS)
/// Bit i stands for the TacticSource of value i.
using TacticSources = uint32_t;

/// The shapes that an engine must take, and those to tune it for. It belongs to the builder that made it, and to any
/// config that it is added to.
class IOptimizationProfile {
 public:
  virtual bool setDimensions(char const* input, OptProfileSelector which, Dims const& dims) noexcept = 0;
  virtual Dims getDimensions(char const* input, OptProfileSelector which) const noexcept = 0;

  /// For a shape tensor: the range of each of its elements.
  virtual bool setShapeValuesV2(char const* input, OptProfileSelector which, int64_t const* values,
                                int32_t count) noexcept = 0;
  virtual bool setShapeValues(char const* input, OptProfileSelector which, int32_t const* values,
                              int32_t count) noexcept = 0;
  virtual int32_t getNbShapeValues(char const* input) const noexcept = 0;
  virtual int64_t const* getShapeValuesV2(char const* input, OptProfileSelector which) const noexcept = 0;
  virtual int32_t const* getShapeValues(char const* input, OptProfileSelector which) const noexcept = 0;

  /// Whether every input that it names has min <= opt <= max.
  virtual bool isValid() const noexcept = 0;
  /// A hint that does not apply.
  bool setExtraMemoryTarget(float share) noexcept { return share >= 0 && share <= 1; }

 protected:
  virtual ~IOptimizationProfile() = default;
};

class IProfiler {
 public:
  virtual ~IProfiler() = default;
  virtual void reportLayerTime(char const* layerName, float milliseconds) = 0;
};

/// Gives memory to an output once its size is known, inside `enqueueV3`. Override one of the two ways to allocate.
class IOutputAllocator : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"IOutputAllocator", 1, 0}; }

  /// `current` is the address set for the output, if any. `size` is never 0. Null fails the inference.
  virtual void* reallocateOutput(char const* /*name*/, void* /*current*/, uint64_t /*size*/, uint64_t /*alignment*/) {
    return nullptr;
  }
  virtual void* reallocateOutputAsync(char const* name, void* current, uint64_t size, uint64_t alignment,
                                      cudaStream_t /*stream*/) {
    return reallocateOutput(name, current, size, alignment);
  }
  virtual void notifyShape(char const* name, Dims const& dims) = 0;
};

/// Is shown each tensor that INetworkDefinition::markDebug marked, at the end of `enqueueV3` and its like.
class IDebugListener : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"IDebugListener", 1, 0}; }
  /// The tensor is linear. It is ready in the order of `stream`, and stays until the next inference.
  virtual bool processDebugTensor(void const* address, TensorLocation location, DataType type, Dims const& shape,
                                  char const* name, cudaStream_t stream) = 0;
};

/// Describes the steps of an engine. Each text is valid until the next call.
class IEngineInspector : public IReporting {
 public:
  /// With a context, shapes are those that it has been set to.
  virtual bool setExecutionContext(IExecutionContext const* context) noexcept = 0;
  virtual IExecutionContext const* getExecutionContext() const noexcept = 0;
  virtual char const* getLayerInformation(int32_t index, LayerInformationFormat format) const noexcept = 0;
  virtual char const* getEngineInformation(LayerInformationFormat format) const noexcept = 0;
};

/// The state of one inference at a time. An engine serves any number of contexts, on any threads.
class IExecutionContext : public IReporting {
 public:
  virtual ICudaEngine const& getEngine() const noexcept = 0;
  virtual void setName(char const* name) noexcept = 0;
  virtual char const* getName() const noexcept = 0;

  /// Contexts start on profile 0, and may share a profile.
  virtual bool setOptimizationProfileAsync(int32_t profile, cudaStream_t stream) noexcept = 0;
  virtual int32_t getOptimizationProfile() const noexcept = 0;

  virtual bool setInputShape(char const* name, Dims const& dims) noexcept = 0;
  /// -1 where an extent waits for an input's shape, or for the inference.
  virtual Dims getTensorShape(char const* name) const noexcept = 0;
  /// In elements, or in vectors of them if the format has some.
  virtual Dims getTensorStrides(char const* name) const noexcept = 0;
  virtual bool allInputDimensionsSpecified() const noexcept = 0;
  /// Whether every shape tensor has an address.
  virtual bool allInputShapesSpecified() const noexcept = 0;
  /// Returns how many inputs still lack a shape or values, and lists up to `capacity` of them; -1 on a conflict.
  virtual int32_t inferShapes(int32_t capacity, char const** names) noexcept = 0;
  /// In bytes, at the shapes that are set.
  virtual int64_t getMaxOutputSize(char const* name) const noexcept = 0;

  virtual bool setTensorAddress(char const* name, void* address) noexcept = 0;
  virtual void const* getTensorAddress(char const* name) const noexcept = 0;
  bool setInputTensorAddress(char const* name, void const* address) noexcept {
    return setTensorAddress(name, const_cast<void*>(address));
  }
  bool setOutputTensorAddress(char const* name, void* address) noexcept { return setTensorAddress(name, address); }
  void* getOutputTensorAddress(char const* name) const noexcept { return const_cast<void*>(getTensorAddress(name)); }
  virtual bool setOutputAllocator(char const* name, IOutputAllocator* allocator) noexcept = 0;
  virtual IOutputAllocator* getOutputAllocator(char const* name) const noexcept = 0;

  /// For a context made with kUSER_MANAGED: at least getDeviceMemorySizeV2() bytes, aligned to 256.
  virtual void setDeviceMemory(void* memory) noexcept = 0;
  virtual void setDeviceMemoryV2(void* memory, int64_t size) noexcept = 0;
  virtual size_t updateDeviceMemorySizeForShapes() noexcept = 0;

  /// Starts an inference on `stream`. See ingot::checkStatus for faults that only running can show.
  virtual bool enqueueV3(cudaStream_t stream) noexcept = 0;
  /// Runs an inference and waits for it. `bindings` has an address for each input and output, in the engine's order.
  virtual bool executeV2(void* const* bindings) noexcept = 0;
  /// Recorded once the inputs may be overwritten.
  virtual bool setInputConsumedEvent(cudaEvent_t event) noexcept = 0;
  virtual cudaEvent_t getInputConsumedEvent() const noexcept = 0;

  /// With a profiler, steps run one at a time and each is timed.
  virtual void setProfiler(IProfiler* profiler) noexcept = 0;
  virtual IProfiler* getProfiler() const noexcept = 0;
  /// If false, the times of an inference wait for reportToProfiler.
  virtual void setEnqueueEmitsProfile(bool emits) noexcept = 0;
  virtual bool getEnqueueEmitsProfile() const noexcept = 0;
  virtual bool reportToProfiler() const noexcept = 0;
  /// Makes every enqueue wait for its inference, and report its faults.
  virtual void setDebugSync(bool wait) noexcept = 0;
  virtual bool getDebugSync() const noexcept = 0;

  // Hints that do not apply to Ingot, and that cannot change a result.
  void setAuxStreams(cudaStream_t* /*streams*/, int32_t /*count*/) noexcept {}
  void setPersistentCacheLimit(size_t /*bytes*/) noexcept {}
  size_t getPersistentCacheLimit() const noexcept { return 0; }
  bool setNvtxVerbosity(ProfilingVerbosity /*verbosity*/) noexcept { return true; }

  // ---- TensorRT 7 and 8: tensors by binding index

  virtual bool setBindingDimensions(int32_t binding, Dims const& dims) noexcept = 0;
  virtual Dims getBindingDimensions(int32_t binding) const noexcept = 0;
  virtual Dims getStrides(int32_t binding) const noexcept = 0;
  virtual bool setInputShapeBinding(int32_t binding, int32_t const* values) noexcept = 0;
  virtual bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* inputConsumed) noexcept = 0;
  /// These two are for implicit batch. On another engine the batch is already in the shapes.
  virtual bool enqueue(int32_t batchSize, void* const* bindings, cudaStream_t stream,
                       cudaEvent_t* inputConsumed) noexcept = 0;
  virtual bool execute(int32_t batchSize, void* const* bindings) noexcept = 0;
  /// Only for inputs: a shape tensor that is an output is written to device memory.
  virtual bool getShapeBinding(int32_t binding, int32_t* values) const noexcept = 0;
  bool setOptimizationProfile(int32_t profile) noexcept { return setOptimizationProfileAsync(profile, nullptr); }

  // ---- Debug tensors, which all start turned on

  virtual bool setDebugListener(IDebugListener* listener) noexcept = 0;
  virtual IDebugListener* getDebugListener() noexcept = 0;
  virtual bool setTensorDebugState(char const* name, bool on) noexcept = 0;
  virtual bool setAllTensorsDebugState(bool on) noexcept = 0;
  virtual bool getDebugState(char const* name) const noexcept = 0;
};

/// A network that is ready to run, on the device that was current when it was loaded. Thread-safe.
class ICudaEngine : public IReporting {
 public:
  virtual char const* getName() const noexcept = 0;
  virtual IHostMemory* serialize() const noexcept = 0;
  virtual IExecutionContext* createExecutionContext(
      ExecutionContextAllocationStrategy strategy = ExecutionContextAllocationStrategy::kSTATIC) noexcept = 0;
  virtual IEngineInspector* createEngineInspector() const noexcept = 0;

  /// The inputs come first, in the order in which they were added; then the outputs, as they were marked.
  virtual int32_t getNbIOTensors() const noexcept = 0;
  virtual char const* getIOTensorName(int32_t index) const noexcept = 0;
  /// kNONE if there is no such tensor.
  virtual TensorIOMode getTensorIOMode(char const* name) const noexcept = 0;
  virtual Dims getTensorShape(char const* name) const noexcept = 0;
  virtual DataType getTensorDataType(char const* name) const noexcept = 0;
  /// Whether it is a shape tensor, whose elements are read from host memory.
  virtual bool isShapeInferenceIO(char const* name) const noexcept = 0;
  TensorLocation getTensorLocation(char const* name) const noexcept {
    return isShapeInferenceIO(name) ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  }
  virtual int32_t getTensorBytesPerComponent(char const* name, int32_t profile = 0) const noexcept = 0;

  virtual int32_t getNbOptimizationProfiles() const noexcept = 0;
  virtual Dims getProfileShape(char const* name, int32_t profile, OptProfileSelector which) const noexcept = 0;
  /// Null unless it is a shape tensor.
  virtual int64_t const* getProfileTensorValuesV2(char const* name, int32_t profile,
                                                  OptProfileSelector which) const noexcept = 0;
  virtual int32_t const* getProfileTensorValues(char const* name, int32_t profile,
                                                OptProfileSelector which) const noexcept = 0;

  /// The memory that a context needs for activations: the most over all profiles, or that of one.
  virtual int64_t getDeviceMemorySizeV2() const noexcept = 0;
  virtual int64_t getDeviceMemorySizeForProfileV2(int32_t profile) const noexcept = 0;
  size_t getDeviceMemorySize() const noexcept { return static_cast<size_t>(getDeviceMemorySizeV2()); }
  size_t getDeviceMemorySizeForProfile(int32_t profile) const noexcept {
    return static_cast<size_t>(getDeviceMemorySizeForProfileV2(profile));
  }

  /// The steps that remain after fusion.
  virtual int32_t getNbLayers() const noexcept = 0;
  virtual int32_t getNbAuxStreams() const noexcept = 0;
  /// True unless the engine is plan-only.
  virtual bool isRefittable() const noexcept = 0;
  EngineCapability getEngineCapability() const noexcept { return EngineCapability::kSTANDARD; }
  ProfilingVerbosity getProfilingVerbosity() const noexcept { return ProfilingVerbosity::kDETAILED; }
  HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept {
    return HardwareCompatibilityLevel::kAMPERE_PLUS;
  }
  /// An output shares an input's memory only if the client gives them one address.
  char const* getAliasedInputTensor(char const* /*output*/) const noexcept { return nullptr; }

  // Weights always stay on the device, so there are none to stream, and every budget covers them.
  int64_t getStreamableWeightsSize() const noexcept { return 0; }
  bool setWeightStreamingBudgetV2(int64_t bytes) noexcept { return bytes >= 0; }
  int64_t getWeightStreamingBudgetV2() const noexcept { return 0; }
  int64_t getWeightStreamingAutomaticBudget() const noexcept { return 0; }
  int64_t getWeightStreamingScratchMemorySize() const noexcept { return 0; }

  // ---- TensorRT 7 and 8: implicit batch, and tensors by binding index. Each profile has a block of bindings.

  virtual bool hasImplicitBatchDimension() const noexcept = 0;
  virtual int32_t getMaxBatchSize() const noexcept = 0;
  int32_t getNbBindings() const noexcept { return getNbIOTensors() * getNbOptimizationProfiles(); }
  virtual int32_t getBindingIndex(char const* name) const noexcept = 0;
  virtual char const* getBindingName(int32_t binding) const noexcept = 0;
  bool bindingIsInput(int32_t binding) const noexcept { return getTensorIOMode(at(binding)) == TensorIOMode::kINPUT; }
  Dims getBindingDimensions(int32_t binding) const noexcept { return getTensorShape(at(binding)); }
  DataType getBindingDataType(int32_t binding) const noexcept { return getTensorDataType(at(binding)); }
  TensorLocation getLocation(int32_t binding) const noexcept { return getTensorLocation(at(binding)); }
  TensorFormat getBindingFormat(int32_t binding) const noexcept { return getTensorFormat(at(binding)); }
  char const* getBindingFormatDesc(int32_t binding) const noexcept { return getTensorFormatDesc(at(binding)); }
  int32_t getBindingVectorizedDim(int32_t binding) const noexcept { return getTensorVectorizedDim(at(binding)); }
  int32_t getBindingComponentsPerElement(int32_t binding) const noexcept {
    return getTensorComponentsPerElement(at(binding));
  }
  int32_t getBindingBytesPerComponent(int32_t binding) const noexcept {
    return getTensorBytesPerComponent(at(binding));
  }
  bool isShapeBinding(int32_t binding) const noexcept { return isShapeInferenceIO(at(binding)); }
  bool isExecutionBinding(int32_t binding) const noexcept { return !isShapeBinding(binding); }
  Dims getProfileDimensions(int32_t binding, int32_t profile, OptProfileSelector which) const noexcept {
    return getProfileShape(at(binding), profile, which);
  }
  int32_t const* getProfileShapeValues(int32_t profile, int32_t binding, OptProfileSelector which) const noexcept {
    return getProfileTensorValues(at(binding), profile, which);
  }
  IExecutionContext* createExecutionContextWithoutDeviceMemory() noexcept {
    return createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED);
  }

  // ---- Formats, which are the same in all profiles

  virtual TensorFormat getTensorFormat(char const* name, int32_t profile = 0) const noexcept = 0;
  virtual char const* getTensorFormatDesc(char const* name, int32_t profile = 0) const noexcept = 0;
  /// The axis that is padded to whole vectors, or -1; and the length of a vector, or 1.
  virtual int32_t getTensorVectorizedDim(char const* name, int32_t profile = 0) const noexcept = 0;
  virtual int32_t getTensorComponentsPerElement(char const* name, int32_t profile = 0) const noexcept = 0;

  virtual bool isDebugTensor(char const* name) const noexcept = 0;

 private:
  char const* at(int32_t binding) const noexcept {
    return getIOTensorName(binding >= 0 && binding < getNbBindings() ? binding % getNbIOTensors() : -1);
  }
};

/// Replaces weights in an engine, also those that the build folded into others. No context may be running meanwhile.
class IRefitter : public IReporting {
 public:
  virtual ILogger* getLogger() const noexcept = 0;

  /// Returns how many weights there are, and lists up to `capacity` of their names.
  virtual int32_t getAllWeights(int32_t capacity, char const** names) noexcept = 0;
  /// The type and count that new weights must have.
  virtual Weights getWeightsPrototype(char const* name) const noexcept = 0;
  /// Copies the values, which are in host memory.
  virtual bool setNamedWeights(char const* name, Weights weights) noexcept = 0;
  virtual Weights getNamedWeights(char const* name) const noexcept = 0;
  virtual bool unsetNamedWeights(char const* name) noexcept = 0;

  /// The same, for the weights of add*() layers that were given no name of their own.
  virtual int32_t getAll(int32_t capacity, char const** layerNames, WeightsRole* roles) noexcept = 0;
  virtual bool setWeights(char const* layerName, WeightsRole role, Weights weights) noexcept = 0;

  /// Nothing is ever missing: the engine keeps all of its original weights.
  int32_t getMissingWeights(int32_t /*capacity*/, char const** /*names*/) noexcept { return 0; }
  int32_t getMissing(int32_t /*capacity*/, char const** /*layerNames*/, WeightsRole* /*roles*/) noexcept { return 0; }

  virtual bool refitCudaEngine() noexcept = 0;
  bool refitCudaEngineAsync(cudaStream_t /*stream*/) noexcept { return refitCudaEngine(); }

  /// The same as the other setNamedWeights, but the values may be in the memory of the engine's device.
  virtual bool setNamedWeights(char const* name, Weights weights, TensorLocation location) noexcept = 0;

  // Hints that do not apply to Ingot, and that cannot change a result.
  bool setMaxThreads(int32_t count) noexcept { return count > 0; }
  void setWeightsValidation(bool /*validate*/) noexcept {}
};

class IRuntime : public IReporting {
 public:
  virtual ILogger* getLogger() const noexcept = 0;
  IPluginRegistry& getPluginRegistry() noexcept { return *ingotGetPluginRegistry(); }
  /// For the engines loaded from now on, and their contexts. Null restores the default.
  virtual void setGpuAllocator(IGpuAllocator* allocator) noexcept = 0;

  /// `data` may have any alignment, and may be freed on return. An engine is a program: load only those that you trust.
  virtual ICudaEngine* deserializeCudaEngine(void const* data, size_t size) noexcept = 0;
  virtual ICudaEngine* deserializeCudaEngine(IStreamReader& reader) noexcept = 0;
  virtual ICudaEngine* deserializeCudaEngine(IStreamReaderV2& reader) noexcept = 0;
  /// The third argument was the plugin factory of TensorRT 7.
  ICudaEngine* deserializeCudaEngine(void const* data, size_t size, std::nullptr_t) noexcept {
    return deserializeCudaEngine(data, size);
  }

  int32_t getNbDLACores() const noexcept { return 0; }
  int32_t getDLACore() const noexcept { return -1; }
  /// Logs an error unless `core` is -1.
  virtual void setDLACore(int32_t core) noexcept = 0;
  /// Engines that hold plugin libraries are refused until this is set.
  virtual void setEngineHostCodeAllowed(bool allowed) noexcept = 0;
  virtual bool getEngineHostCodeAllowed() const noexcept = 0;

  // Hints that do not apply to Ingot, and that cannot change a result.
  bool setMaxThreads(int32_t count) noexcept { return count > 0; }
  void setTempfileControlFlags(TempfileControlFlags /*flags*/) noexcept {}
  void setTemporaryDirectory(char const* /*path*/) noexcept {}
};

}  // namespace nvinfer1

extern "C" INGOT_API nvinfer1::IRuntime* ingotCreateRuntime(nvinfer1::ILogger* logger) noexcept;
extern "C" INGOT_API nvinfer1::IRefitter* ingotCreateRefitter(nvinfer1::ICudaEngine* engine,
                                                              nvinfer1::ILogger* logger) noexcept;

namespace nvinfer1 {

/// The logger must outlive the runtime and all that comes from it.
inline IRuntime* createInferRuntime(ILogger& logger) noexcept { return ingotCreateRuntime(&logger); }
inline IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) noexcept {
  return ingotCreateRefitter(&engine, &logger);
}

// TensorRT names each version of an interface. Some plugins spell that out.
namespace v_1_0 {
using nvinfer1::IPluginCreator;
using nvinfer1::IPluginCreatorV3One;
using nvinfer1::IPluginV3;
using nvinfer1::IPluginV3OneBuild;
using nvinfer1::IPluginV3OneCore;
using nvinfer1::IPluginV3OneRuntime;
}  // namespace v_1_0
namespace v_2_0 {
using IPluginV3OneBuild = IPluginV3OneBuildV2;
}

/// As tutorials spell it. Clients may declare the same alias themselves.
using Severity = ILogger::Severity;

}  // namespace nvinfer1
