#pragma once

#include <NvInfer.h>

#include <memory>
#include <vector>

#include "device.h"
#include "options.h"
#include "tensor.h"

namespace trtexec {

/// An execution context with memory for all of its tensors, and the same inputs for every inference.
class Session {
 public:
  /// Runs one inference, so that a fault in the model or its inputs is met once, before any timing.
  /// `inputs` are in the engine's order, and must outlive the session, as must the other arguments.
  Session(Device& device, nvinfer1::ICudaEngine& engine, const NamedTensors& inputs, const RunOptions& options);
  ~Session();

  nvinfer1::IExecutionContext& context() { return *context_; }
  cudaStream_t stream() const { return stream_.get(); }

  /// Starts an inference on stream().
  void enqueue();
  /// Waits for stream(), and fails if an inference met a fault.
  void finish();
  /// Makes `enqueue` launch a graph of its work. False if that cannot be captured.
  bool capture_graph();
  void drop_graph() { graph_.reset(); }

  /// Sets aside pinned host memory for `upload` and `download`, which start copies of all inputs or all outputs.
  void prepare_transfers();
  void upload(cudaStream_t stream);
  void download(cudaStream_t stream);

  /// Those of the last inference.
  NamedTensors outputs();

 private:
  struct Binding;

  void bind_inputs(const NamedTensors& inputs);
  void bind_outputs(nvinfer1::ICudaEngine& engine);
  bool try_enqueue();

  Device& device_;
  ingot::MemoryKind memory_kind_;
  int implicit_batch_;  ///< 0 if the engine has none.
  Stream stream_;
  std::vector<std::unique_ptr<Binding>> inputs_, outputs_;
  std::vector<void*> addresses_;
  std::unique_ptr<nvinfer1::IExecutionContext> context_;
  Graph graph_;
};

}  // namespace trtexec
