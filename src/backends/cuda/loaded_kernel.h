#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/driver.h"
#include "backends/cuda/family.h"
#include "backends/cuda/kernel_chain.h"

namespace ingot::cuda {

/// As in kernels/common.cuh.
enum class Overlap : uint32_t { eager, leads_wave, joins_wave };

/// The state of a stream, which decides how the next launch may overlap those before it.
struct Chaining {
  bool enabled = false;          ///< Whether launches may overlap at all.
  bool after_ours = false;       ///< The last launch is one of our own kernels.
  bool wave_is_open = false;     ///< It lets others start only once all earlier waves have finished.
  bool next_joins_wave = false;  ///< The step after the one being enqueued belongs to the same wave.
  KernelChain* graph = nullptr;  ///< If set, launches go there and not to the stream.
};

/// A kernel node of a graph, and what it takes to give it new arguments.
struct CapturedLaunch {
  CUgraphNode node;
  int launch;
  Overlap overlap;
};

/// A choice on the device: an optional library call, then our own launches.
class LoadedKernel final : public Kernel {
 public:
  /// Gives the function of a launch, which keeps its module loaded.
  using Linker = std::function<Owned<CUfunction>(const Launch&)>;

  LoadedKernel(CUcontext context, const Choice& choice, const Target& target, const Linker& link);

  void run(const Invocation& call) override;
  std::unique_ptr<Kernel> clone() const override;

  /// Only a stream capture could record what a library launches.
  bool replayable() const override { return library_ == nullptr; }

  /// Puts the step on `call.stream`, with the context current.
  /// If it goes to a graph, the nodes are appended to `captured` if it is given.
  void enqueue(const Invocation& call, Chaining& chaining, std::vector<CapturedLaunch>* captured = nullptr);
  /// Gives the step's nodes the shapes and addresses of `call`. Fails if that takes other launches than were captured.
  bool patch(CUgraphExec graph, std::span<const CapturedLaunch> captured, const Invocation& call) const;

 private:
  struct Linked {
    Launch launch;
    Owned<CUfunction> function;
  };

  LoadedKernel(const LoadedKernel& other);

  CUcontext context_;
  std::shared_ptr<const std::vector<Linked>> launches_;
  std::unique_ptr<Kernel> library_;
};

}  // namespace ingot::cuda
