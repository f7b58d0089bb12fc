// The CPU back end: its tactics, what it lets the planner fuse, and the module's entry point.

#include <algorithm>
#include <array>

#include "backends/cpu/kernel.h"
#include "backends/cpu/lower.h"
#include "backends/reference/host_device.h"
#include "support/error.h"

namespace ingot::cpu {
namespace {

/// For the primitives and dtypes that are too rare to have a kernel.
const Family kEvaluate{"evaluate", [](const Problem& /*problem*/) { return true; },
                       [](const Setup& setup) { return make_evaluating_kernel(setup.problem); }};

/// Of those that solve a problem, the first is the fastest.
const std::array kFamilies{&kPointwise, &kAssemble,    &kGather,   &kReduce, &kRowwise, &kAttention,
                           &kMatMul,    &kChannelwise, &kWinograd, &kConv,   &kOneDnn,  &kEvaluate};

const Family& family_of(const Choice& choice) {
  const auto found = std::ranges::find(kFamilies, choice.tactic.name, &Family::name);
  if (found == kFamilies.end()) unsupported("the CPU has no tactic {}", choice.tactic);
  return **found;
}

/// Whether the kernel hands its result to the epilogue tile by tile, which can then write it anywhere.
bool works_in_tiles(const Node& core) { return core.op.is<Conv, MatMul, Pool, Softmax, Normalize>(); }

class CpuFusionRules final : public FusionRules {
 public:
  bool inlines_indexing() const override { return false; }
  bool takes_prologue(const Node& /*core*/, int /*input*/) const override { return false; }
  bool takes_epilogue(const Node& core, std::span<const Node* const> /*epilogue*/) const override {
    return works_in_tiles(core);
  }

  bool reads_in_place(const Node& core, int input, const Operand& operand) const override {
    if (operand.type.dtype != core.inputs[input].dtype()) return false;
    if (core.op.is<Conv, MatMul>() && input == 1 && operand.constant) return core.inputs[0] != core.inputs[1];
    if (core.op.is<Conv, MatMul>() && operand.type.dtype != DType::f32) return false;
    if (core.op.is<Conv>() && input == 1) return false;
    if (core.op.is<Conv, Pool>()) return operand.strides.back() == 1;
    return core.op.is<MatMul, Attention, Concat, Pad>();
  }

  bool writes_in_place(const Node& core, const Operand& /*operand*/) const override { return works_in_tiles(core); }
};

class CpuBackend final : public Backend {
 public:
  std::string target() const override { return "cpu"; }
  Graph lower(const Graph& graph) const override { return cpu::lower(graph); }
  const FusionRules& fusion_rules() const override { return rules_; }

  std::vector<Candidate> candidates(const Problem& problem, const TacticOptions& /*options*/) const override {
    std::vector<Candidate> found;
    for (const Family* family : kFamilies) {
      if (family->solves(problem)) found.push_back({.tactic = {std::string(family->name)}});
    }
    return found;
  }

  bool packs(const Choice& choice, int input) const override {
    const Problem& problem = *choice.problem;
    return family_of(choice).pack_weights && has_packed_weights(problem) &&
           head_operand(problem, 1) == &problem.inputs[input];
  }

  Blob pack(const Choice& choice, int /*input*/, const Tensor& value) const override {
    return value.count() == 0 ? Blob() : family_of(choice).pack_weights(*choice.problem, value);
  }

 private:
  CpuFusionRules rules_;
};

class CpuDevice final : public HostDevice {
 public:
  explicit CpuDevice(int threads) : pool_(ThreadPool::with(threads)) {}

  const Backend& backend() const override { return backend_; }
  std::string name() const override {
    return fmt::format("CPU, {} thread{}", pool_.threads(), pool_.threads() == 1 ? "" : "s");
  }
  std::unique_ptr<Kernel> load(const Choice& choice, std::span<void* const> constants,
                               const CodeStore& /*code*/) override {
    return family_of(choice).load({*choice.problem, constants, pool_});
  }

 private:
  CpuBackend backend_;
  ThreadPool& pool_;
};

}  // namespace
}  // namespace ingot::cpu

/// What cpu_device() calls. `threads` is at least 1, and the caller owns the result.
extern "C" ingot::Device* ingot_make_cpu_device(int threads) { return new ingot::cpu::CpuDevice(threads); }
