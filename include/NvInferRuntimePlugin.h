#pragma once

// The plugin interfaces. Where a method returns a status, 0 is success.

#include "NvInferPluginBase.h"

namespace nvinfer1 {

enum class PluginVersion : uint8_t { kV2 = 0, kV2_EXT = 1, kV2_IOEXT = 2, kV2_DYNAMICEXT = 3 };

/// A plugin of static shapes. Its dimensions leave out the batch, which `enqueue` is told.
class IPluginV2 {
 public:
  virtual ~IPluginV2() = default;
  /// The top byte is the PluginVersion.
  virtual int32_t getTensorRTVersion() const { return versionOf(PluginVersion::kV2); }

  virtual char const* getPluginType() const = 0;
  virtual char const* getPluginVersion() const = 0;
  virtual void setPluginNamespace(char const* pluginNamespace) = 0;
  virtual char const* getPluginNamespace() const = 0;

  virtual int32_t getNbOutputs() const = 0;
  virtual Dims getOutputDimensions(int32_t index, Dims const* inputs, int32_t nbInputs) = 0;
  virtual bool supportsFormat(DataType type, PluginFormat format) const = 0;
  virtual void configureWithFormat(Dims const* inputs, int32_t nbInputs, Dims const* outputs, int32_t nbOutputs,
                                   DataType type, PluginFormat format, int32_t maxBatchSize) = 0;
  virtual size_t getWorkspaceSize(int32_t maxBatchSize) const = 0;

  virtual int32_t initialize() = 0;
  virtual void terminate() = 0;
  /// Override this or the next, which is how TensorRT 7 spelled it.
  virtual int32_t enqueue(int32_t batchSize, void const* const* inputs, void* const* outputs, void* workspace,
                          cudaStream_t stream) {
    return enqueue(batchSize, inputs, const_cast<void**>(outputs), workspace, stream);
  }
  virtual int32_t enqueue(int32_t /*batchSize*/, void const* const* /*inputs*/, void** /*outputs*/, void* /*workspace*/,
                          cudaStream_t /*stream*/) {
    return -1;
  }

  virtual size_t getSerializationSize() const = 0;
  virtual void serialize(void* buffer) const = 0;
  virtual IPluginV2* clone() const = 0;
  virtual void destroy() = 0;

 protected:
  static int32_t versionOf(PluginVersion version) {
    return static_cast<int32_t>(version) << 24 | static_cast<int32_t>(NV_TENSORRT_VERSION);
  }
};

/// Adds output types and a tie to each execution context.
class IPluginV2Ext : public IPluginV2 {
 public:
  int32_t getTensorRTVersion() const override { return versionOf(PluginVersion::kV2_EXT); }
  IPluginV2Ext* clone() const override = 0;

  virtual DataType getOutputDataType(int32_t index, DataType const* inputTypes, int32_t nbInputs) const = 0;
  /// Ingot gives every input and output the whole batch, so it never asks these two.
  virtual bool isOutputBroadcastAcrossBatch(int32_t /*outputIndex*/, bool const* /*inputIsBroadcast*/,
                                            int32_t /*nbInputs*/) const {
    return false;
  }
  virtual bool canBroadcastInputAcrossBatch(int32_t /*inputIndex*/) const { return false; }
  virtual void configurePlugin(Dims const* inputs, int32_t nbInputs, Dims const* outputs, int32_t nbOutputs,
                               DataType const* inputTypes, DataType const* outputTypes, bool const* inputIsBroadcast,
                               bool const* outputIsBroadcast, PluginFormat format, int32_t maxBatchSize) = 0;
  /// The cuDNN and cuBLAS handles are null.
  virtual void attachToContext(cudnnContext* /*cudnn*/, cublasContext* /*cublas*/, IGpuAllocator* /*allocator*/) {}
  virtual void detachFromContext() {}

 protected:
  void configureWithFormat(Dims const*, int32_t, Dims const*, int32_t, DataType, PluginFormat, int32_t) override {}
};

/// Negotiates the type of each input and output.
class IPluginV2IOExt : public IPluginV2Ext {
 public:
  int32_t getTensorRTVersion() const override { return versionOf(PluginVersion::kV2_IOEXT); }

  virtual void configurePlugin(PluginTensorDesc const* inputs, int32_t nbInputs, PluginTensorDesc const* outputs,
                               int32_t nbOutputs) = 0;
  /// `inOut` lists the inputs and then the outputs. Those before `position` have been agreed.
  virtual bool supportsFormatCombination(int32_t position, PluginTensorDesc const* inOut, int32_t nbInputs,
                                         int32_t nbOutputs) const = 0;

 private:
  void configurePlugin(Dims const*, int32_t, Dims const*, int32_t, DataType const*, DataType const*, bool const*,
                       bool const*, PluginFormat, int32_t) override {}
  bool supportsFormat(DataType, PluginFormat) const override { return false; }
};

/// A plugin of dynamic shapes. Its dimensions include the batch.
class IPluginV2DynamicExt : public IPluginV2Ext {
 public:
  static constexpr int32_t kFORMAT_COMBINATION_LIMIT = 100;

  int32_t getTensorRTVersion() const override { return versionOf(PluginVersion::kV2_DYNAMICEXT); }
  IPluginV2DynamicExt* clone() const override = 0;

  virtual DimsExprs getOutputDimensions(int32_t index, DimsExprs const* inputs, int32_t nbInputs,
                                        IExprBuilder& builder) = 0;
  virtual bool supportsFormatCombination(int32_t position, PluginTensorDesc const* inOut, int32_t nbInputs,
                                         int32_t nbOutputs) = 0;
  /// Called in the build, and again before the first run at new shapes.
  virtual void configurePlugin(DynamicPluginTensorDesc const* inputs, int32_t nbInputs,
                               DynamicPluginTensorDesc const* outputs, int32_t nbOutputs) = 0;
  virtual size_t getWorkspaceSize(PluginTensorDesc const* inputs, int32_t nbInputs, PluginTensorDesc const* outputs,
                                  int32_t nbOutputs) const = 0;
  virtual int32_t enqueue(PluginTensorDesc const* inputDesc, PluginTensorDesc const* outputDesc,
                          void const* const* inputs, void* const* outputs, void* workspace, cudaStream_t stream) = 0;

 protected:
  // The static forms, which are never called. Some plugins name them in using-declarations.
  Dims getOutputDimensions(int32_t, Dims const*, int32_t) override { return Dims{-1, {}}; }
  bool supportsFormat(DataType, PluginFormat) const override { return false; }
  void configurePlugin(Dims const*, int32_t, Dims const*, int32_t, DataType const*, DataType const*, bool const*,
                       bool const*, PluginFormat, int32_t) override {}
  size_t getWorkspaceSize(int32_t) const override { return 0; }
  using IPluginV2::enqueue;
};

/// Makes plugins of the V2 family.
class IPluginCreator : public IPluginCreatorInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN CREATOR_V1", 1, 0}; }
  virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }

  virtual char const* getPluginName() const = 0;
  virtual char const* getPluginVersion() const = 0;
  virtual void setPluginNamespace(char const* pluginNamespace) = 0;
  virtual char const* getPluginNamespace() const = 0;
  virtual PluginFieldCollection const* getFieldNames() = 0;
  virtual IPluginV2* createPlugin(char const* layerName, PluginFieldCollection const* fields) = 0;
  virtual IPluginV2* deserializePlugin(char const* layerName, void const* data, size_t size) = 0;
};

enum class PluginCapabilityType : int32_t { kCORE, kBUILD, kRUNTIME };
enum class TensorRTPhase : int32_t { kBUILD, kRUNTIME };

class IPluginCapability : public IVersionedInterface {};

/// A plugin made of capabilities. Its clones are freed with `delete`.
class IPluginV3 : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN", 1, 0}; }
  /// An IPluginV3OneCore, IPluginV3OneBuild or IPluginV3OneRuntime that the plugin owns.
  virtual IPluginCapability* getCapabilityInterface(PluginCapabilityType type) = 0;
  virtual IPluginV3* clone() = 0;
};

class IPluginV3OneCore : public IPluginCapability {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN_V3ONE_CORE", 1, 0}; }
  virtual char const* getPluginName() const = 0;
  virtual char const* getPluginVersion() const = 0;
  virtual char const* getPluginNamespace() const = 0;
};

class IPluginV3OneBuild : public IPluginCapability {
 public:
  static constexpr int32_t kDEFAULT_FORMAT_COMBINATION_LIMIT = 100;

  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN_V3ONE_BUILD", 1, 0}; }

  virtual int32_t getNbOutputs() const = 0;
  virtual int32_t getOutputDataTypes(DataType* outputTypes, int32_t nbOutputs, DataType const* inputTypes,
                                     int32_t nbInputs) const = 0;
  /// `shapeInputs` holds the elements of the shape inputs, not their extents.
  virtual int32_t getOutputShapes(DimsExprs const* inputs, int32_t nbInputs, DimsExprs const* shapeInputs,
                                  int32_t nbShapeInputs, DimsExprs* outputs, int32_t nbOutputs,
                                  IExprBuilder& builder) = 0;
  virtual bool supportsFormatCombination(int32_t position, DynamicPluginTensorDesc const* inOut, int32_t nbInputs,
                                         int32_t nbOutputs) = 0;
  virtual int32_t configurePlugin(DynamicPluginTensorDesc const* inputs, int32_t nbInputs,
                                  DynamicPluginTensorDesc const* outputs, int32_t nbOutputs) = 0;
  virtual size_t getWorkspaceSize(DynamicPluginTensorDesc const* /*inputs*/, int32_t /*nbInputs*/,
                                  DynamicPluginTensorDesc const* /*outputs*/, int32_t /*nbOutputs*/) const {
    return 0;
  }

  virtual int32_t getNbTactics() { return 0; }
  /// Tactics are positive numbers.
  virtual int32_t getValidTactics(int32_t* /*tactics*/, int32_t /*nbTactics*/) { return 0; }
  virtual char const* getTimingCacheID() { return nullptr; }
  virtual int32_t getFormatCombinationLimit() { return kDEFAULT_FORMAT_COMBINATION_LIMIT; }
  virtual char const* getMetadataString() { return nullptr; }
};

class IPluginV3OneBuildV2 : public IPluginV3OneBuild {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN_V3ONE_BUILD", 2, 0}; }
  /// The input that shares the memory of an output, or -1.
  virtual int32_t getAliasedInput(int32_t /*outputIndex*/) { return -1; }
};

class IPluginResourceContext {
 public:
  virtual ~IPluginResourceContext() = default;
  virtual IGpuAllocator* getGpuAllocator() const noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
};

class IPluginV3OneRuntime : public IPluginCapability {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN_V3ONE_RUNTIME", 1, 0}; }

  virtual int32_t setTactic(int32_t /*tactic*/) { return 0; }
  /// Called before the first run, and before each run at new shapes or addresses.
  virtual int32_t onShapeChange(PluginTensorDesc const* inputs, int32_t nbInputs, PluginTensorDesc const* outputs,
                                int32_t nbOutputs) = 0;
  virtual int32_t enqueue(PluginTensorDesc const* inputDesc, PluginTensorDesc const* outputDesc,
                          void const* const* inputs, void* const* outputs, void* workspace, cudaStream_t stream) = 0;
  /// Returns the clone that this context will run.
  virtual IPluginV3* attachToContext(IPluginResourceContext* context) = 0;
  /// What the creator is given when the engine is loaded.
  virtual PluginFieldCollection const* getFieldsToSerialize() = 0;
};

class IPluginCreatorV3One : public IPluginCreatorInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN CREATOR_V3ONE", 1, 0}; }

  virtual char const* getPluginName() const = 0;
  virtual char const* getPluginVersion() const = 0;
  virtual char const* getPluginNamespace() const = 0;
  virtual PluginFieldCollection const* getFieldNames() = 0;
  virtual IPluginV3* createPlugin(char const* layerName, PluginFieldCollection const* fields, TensorRTPhase phase) = 0;
};

}  // namespace nvinfer1
