#include "backends/cuda/kernel_chain.h"

#include <algorithm>
#include <span>

namespace ingot::cuda {
namespace {

/// In a graph, this one is a property of the edge.
bool is_overlap(const CUlaunchAttribute& attribute) {
  return attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
}

}  // namespace

KernelChain::KernelChain() {
  CUgraph graph = nullptr;
  INGOT_CUDA(cuGraphCreate, &graph, 0);
  graph_ = own(graph, driver().cuGraphDestroy);
}

CUgraphNode KernelChain::append(const CUlaunchConfig& config, CUfunction function, void** arguments) {
  const std::span attributes(config.attrs, config.numAttrs);
  CUgraphEdgeData edge{};
  if (std::ranges::any_of(attributes, is_overlap)) {
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }
  CUgraphNodeParams parameters{.type = CU_GRAPH_NODE_TYPE_KERNEL};
  parameters.kernel = {function,         config.gridDimX,  config.gridDimY,       config.gridDimZ, config.blockDimX,
                       config.blockDimY, config.blockDimZ, config.sharedMemBytes, arguments};
  CUgraphNode node = nullptr;
  INGOT_CUDA(cuGraphAddNode, &node, graph_.get(), last_ ? &last_ : nullptr, last_ ? &edge : nullptr, last_ ? 1 : 0,
             &parameters);
  for (const CUlaunchAttribute& attribute : attributes) {
    if (!is_overlap(attribute)) INGOT_CUDA(cuGraphKernelNodeSetAttribute, node, attribute.id, &attribute.value);
  }
  return last_ = node;
}

}  // namespace ingot::cuda
