#include "backends/cuda/loaded_kernel.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cuda/tensor_map.h"
#include "support/error.h"

namespace ingot::cuda {
namespace {

constexpr size_t kMaxArgumentBytes = 4096;

void* resolve(const Address& address, const Invocation& call) {
  void* base = address.kind == Address::Kind::input    ? call.inputs[address.index]
               : address.kind == Address::Kind::output ? call.outputs[address.index]
                                                       : call.workspace;
  return static_cast<std::byte*>(base) + address.offset.evaluate(call.symbols);
}

/// A launch with its symbols and addresses filled in. The bytes are a `Parameters` of kernels/common.cuh.
class Arguments {
 public:
  Arguments(const Launch& launch, const Invocation& call, Overlap overlap) {
    for (size_t axis = 0; axis < grid.size(); ++axis) grid[axis] = launch.grid[axis].evaluate(call.symbols);
    if (is_empty()) return;
    for (const TensorMap& map : launch.maps) append(encode(map, resolve(map.base, call), call.symbols));
    append(call.status);
    append(call.step);
    append(overlap);
    for (const Address& address : launch.addresses) append(resolve(address, call));
    append(nullptr);
    for (const Dim& dim : launch.dims) append(dim.evaluate(call.symbols));
    std::memset(bytes_.data() + size_, 0, kTailBytes);
  }
  Arguments(const Arguments&) = delete;

  bool is_empty() const { return std::ranges::contains(grid, 0); }
  void** list() { return &first_; }

  std::array<unsigned, 3> grid{};

 private:
  static constexpr size_t kTailBytes = 72;  ///< The spare dim, and the struct's padding.

  template <class T>
  void append(const T& value) {
    invariant(size_ + sizeof value + kTailBytes <= bytes_.size(), "a kernel has too many arguments");
    std::memcpy(bytes_.data() + size_, static_cast<const void*>(&value), sizeof value);
    size_ += sizeof value;
  }

  alignas(CUtensorMap) std::array<std::byte, kMaxArgumentBytes> bytes_;
  size_t size_ = 0;
  void* first_ = bytes_.data();
};

/// Launches on `stream`, or with a `graph` adds to that and returns the node.
CUgraphNode start(const Launch& launch, CUfunction function, Arguments& arguments, CUstream stream, KernelChain* graph,
                  bool dependent) {
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (dependent) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  if (const auto [x, y, z] = launch.cluster; x * y * z > 1) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {static_cast<unsigned>(x), static_cast<unsigned>(y),
                                            static_cast<unsigned>(z)};
  }
  const auto [x, y, z] = arguments.grid;
  const CUlaunchConfig config{x,
                              y,
                              z,
                              static_cast<unsigned>(launch.threads),
                              1,
                              1,
                              static_cast<unsigned>(launch.shared_bytes),
                              stream,
                              attributes.data(),
                              count};
  if (graph) return graph->append(config, function, arguments.list());
  check(driver().cuLaunchKernelEx(&config, function, arguments.list(), nullptr), launch.name.c_str());
  return nullptr;
}

}  // namespace

LoadedKernel::LoadedKernel(CUcontext context, const Choice& choice, const Target& target, const Linker& link)
    : context_(context) {
  const Family& family = family_of(choice.tactic);
  std::vector<Linked> launches;
  for (Launch& launch : family.launches(choice, target)) {
    Owned<CUfunction> function = link(launch);
    launch.source = {};
    launches.push_back({std::move(launch), std::move(function)});
  }
  launches_ = std::make_shared<const std::vector<Linked>>(std::move(launches));
  library_ = family.library_call(choice);
}

LoadedKernel::LoadedKernel(const LoadedKernel& other)
    : context_(other.context_),
      launches_(other.launches_),
      library_(other.library_ ? other.library_->clone() : nullptr) {}

std::unique_ptr<Kernel> LoadedKernel::clone() const {
  const ContextScope scope(context_);
  return std::unique_ptr<Kernel>(new LoadedKernel(*this));
}

void LoadedKernel::run(const Invocation& call) {
  const ContextScope scope(context_);
  Chaining plain;
  enqueue(call, plain);
}

void LoadedKernel::enqueue(const Invocation& call, Chaining& chaining, std::vector<CapturedLaunch>* captured) {
  auto* stream = static_cast<CUstream>(call.stream);
  if (library_) {
    library_->run(call);
    chaining.after_ours = false;
  }
  for (int index = 0; index < std::ssize(*launches_); ++index) {
    const auto& [launch, function] = (*launches_)[index];
    const bool dependent = chaining.enabled && chaining.after_ours;
    // Launches after a step's first depend on it. The last one that waits stands in for the wave's leader.
    const Overlap overlap = dependent && chaining.wave_is_open && index == 0 ? Overlap::joins_wave
                            : chaining.next_joins_wave                       ? Overlap::leads_wave
                                                                             : Overlap::eager;
    Arguments arguments(launch, call, overlap);
    if (arguments.is_empty()) continue;
    CUgraphNode node = start(launch, function.get(), arguments, stream, chaining.graph, dependent);
    if (captured) captured->push_back({node, index, overlap});
    chaining.after_ours = true;
    chaining.wave_is_open = chaining.next_joins_wave;
  }
}

bool LoadedKernel::patch(CUgraphExec graph, std::span<const CapturedLaunch> captured, const Invocation& call) const {
  for (int index = 0; index < std::ssize(*launches_); ++index) {
    const auto& [launch, function] = (*launches_)[index];
    const auto node = std::ranges::find(captured, index, &CapturedLaunch::launch);
    const bool was_empty = node == captured.end();
    Arguments arguments(launch, call, was_empty ? Overlap::eager : node->overlap);
    if (arguments.is_empty() != was_empty) return false;
    if (was_empty) continue;
    const auto [x, y, z] = arguments.grid;
    const CUDA_KERNEL_NODE_PARAMS parameters{function.get(),
                                             x,
                                             y,
                                             z,
                                             static_cast<unsigned>(launch.threads),
                                             1,
                                             1,
                                             static_cast<unsigned>(launch.shared_bytes),
                                             arguments.list()};
    INGOT_CUDA(cuGraphExecKernelNodeSetParams, graph, node->node, &parameters);
  }
  return true;
}

}  // namespace ingot::cuda
