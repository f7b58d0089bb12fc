#pragma once

#include "backends/cuda/driver.h"

namespace ingot::cuda {

/// Makes a graph of launches that follow each other, node by node. Capturing a stream would give the same graph, but
/// while it lasted, any other thread that synchronized the device would get an error.
class KernelChain {
 public:
  /// In the current context.
  KernelChain();

  /// Takes what cuLaunchKernelEx does, and ignores the stream.
  CUgraphNode append(const CUlaunchConfig& config, CUfunction function, void** arguments);
  CapturedGraph finish() const { return instantiate(graph_); }

 private:
  Owned<CUgraph> graph_;
  CUgraphNode last_ = nullptr;
};

}  // namespace ingot::cuda
