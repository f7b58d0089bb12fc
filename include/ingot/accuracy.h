#pragma once

// Choosing and checking an engine's precisions with real inputs.

#include "../NvInfer.h"

namespace ingot {

/// In the type and format that the engine has for it. The dimensions include an implicit batch.
struct HostTensor {
  nvinfer1::Dims dims;
  void const* data;
};

/// Gives builds of `network` a typical input. An FP16 build runs all samples in FP32, and keeps wide the tensors that
/// come near FP16's limits on them. `inputs` has a tensor for each of the network's inputs, row-major whatever the
/// input's format, and is copied.
INGOT_API bool addSample(nvinfer1::IBuilderConfig& config, nvinfer1::INetworkDefinition const& network,
                         HostTensor const* inputs) noexcept;

class IAccuracyReport {
 public:
  virtual ~IAccuracyReport() = default;
  virtual bool passed() const noexcept = 0;
  /// For people: the error of each output and, on failure, the first layer where the engine and FP32 part.
  virtual char const* getText() const noexcept = 0;
  /// Layers that, with their precision set to FP32, were seen to bring the error within the tolerance.
  virtual int32_t getNbCureLayers() const noexcept = 0;
  virtual char const* getCureLayer(int32_t index) const noexcept = 0;
  /// Whether the cure also takes clearing BuilderFlag::kTF32.
  virtual bool cureNeedsNoTf32() const noexcept = 0;
};

/// Runs the engine beside the same model in FP32. `inputs` has a tensor for each input, in the engine's order, and
/// `tolerance` bounds the relative L2 error. Null if the check cannot be made; otherwise the caller deletes the report.
INGOT_API IAccuracyReport* checkAccuracy(nvinfer1::ICudaEngine const& engine, int32_t profile, HostTensor const* inputs,
                                         double tolerance) noexcept;

}  // namespace ingot
