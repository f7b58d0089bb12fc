#pragma once

// What only Ingot can do with builds and engines. The caller deletes each IHostMemory.

#include "../NvInfer.h"

namespace ingot {

/// Such as "0.1.0".
INGOT_API char const* getVersion() noexcept;
/// A line each on the GPU driver and on NVIDIA's libraries: what was found, or why not.
INGOT_API char const* describeLibraries() noexcept;

INGOT_API nvinfer1::IHostMemory* readFile(char const* path, nvinfer1::ILogger& logger) noexcept;
/// Whatever happens, `path` holds either its old bytes or all of the new ones.
INGOT_API bool writeFile(char const* path, void const* data, size_t size, nvinfer1::ILogger& logger) noexcept;
/// Fails as writeFile would, and leaves nothing behind.
INGOT_API bool checkWritable(char const* path, nvinfer1::ILogger& logger) noexcept;

/// Builds a plan for "cpu" or an architecture such as "sm_90", present or not, in place of the current device's.
/// May be called for several.
INGOT_API bool addTargetArch(nvinfer1::IBuilderConfig& config, char const* target) noexcept;
/// Leaves out the portable graph and weights: the engine is smaller, but runs only on its targets and is not
/// refittable.
INGOT_API void setPlanOnly(nvinfer1::IBuilderConfig& config, bool planOnly) noexcept;
/// Makes the CPU round every tensor that a GPU would store narrow, to check a precision's accuracy with no GPU.
INGOT_API void setImitateGpu(nvinfer1::IBuilderConfig& config, bool imitate) noexcept;
/// Marks the engine as calibrated on made-up data: good for timing only, which is said whenever it is loaded.
INGOT_API void setRandomCalibration(nvinfer1::IBuilderConfig& config, bool random) noexcept;
/// The relative error of the outputs that calibration may cause, before it returns layers to floating point.
INGOT_API void setMaxError(nvinfer1::IBuilderConfig& config, double error) noexcept;
/// Tunes a serialized engine for the current device, or for the config's targets, and returns it with those plans
/// added.
INGOT_API nvinfer1::IHostMemory* retuneEngine(nvinfer1::IBuilder& builder, void const* data, size_t size,
                                              nvinfer1::IBuilderConfig& config) noexcept;

/// These three write an engine straight to its file, as writeFile would, which spares a copy in host memory.
INGOT_API bool buildEngineFile(nvinfer1::IBuilder& builder, nvinfer1::INetworkDefinition& network,
                               nvinfer1::IBuilderConfig& config, char const* path) noexcept;
INGOT_API bool retuneEngineFile(nvinfer1::IBuilder& builder, char const* from, nvinfer1::IBuilderConfig& config,
                                char const* to) noexcept;
INGOT_API bool saveEngine(nvinfer1::ICudaEngine const& engine, char const* path) noexcept;
/// Loads an engine straight from its file, which spares a copy in host memory.
INGOT_API nvinfer1::ICudaEngine* loadEngine(nvinfer1::IRuntime& runtime, char const* path) noexcept;
/// Text on a serialized engine's format, plans, tensors, profiles and plugins. Checks every part, and needs no device.
INGOT_API nvinfer1::IHostMemory* describeEngineFile(void const* data, size_t size, nvinfer1::ILogger& logger) noexcept;
/// JSON on each step, at the context's shapes, by the names and in the order that IProfiler reports.
INGOT_API nvinfer1::IHostMemory* describeLayers(nvinfer1::IExecutionContext& context) noexcept;
/// What IEngineInspector would say of a serialized engine's plan for `target`, or else of its first. Needs no device.
INGOT_API nvinfer1::IHostMemory* describeStoredLayers(void const* data, size_t size, char const* target,
                                                      nvinfer1::LayerInformationFormat format,
                                                      nvinfer1::ILogger& logger) noexcept;
/// Gives the refitter every weight of `network`, which has the structure that the engine was built from.
INGOT_API bool setWeightsFrom(nvinfer1::IRefitter& refitter, nvinfer1::INetworkDefinition& network) noexcept;
/// What the engine's weights take on its device.
INGOT_API int64_t getWeightBytes(nvinfer1::ICudaEngine const& engine) noexcept;

/// Call it once the stream has been synchronized. False, with the layer's name in the log, if an inference since the
/// last call met an index out of range or overflowed a narrow type.
INGOT_API bool checkStatus(nvinfer1::IExecutionContext& context) noexcept;

}  // namespace ingot
