#include <algorithm>
#include <map>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/compiler.h"
#include "backends/cuda/driver.h"
#include "backends/cuda/generic/families.h"
#include "backends/cuda/generic/recurrent_loop.h"
#include "backends/cuda/libraries/families.h"
#include "backends/cuda/lower.h"
#include "backends/cuda/matrix/blocks.h"
#include "backends/cuda/matrix/families.h"
#include "backends/devices.h"
#include "plan/fusion.h"
#include "support/error.h"
#include "support/system.h"

namespace ingot {
namespace cuda {
namespace {

/// What a step takes that does next to nothing, in a chain of overlapping launches.
constexpr double kLaunchUs = 1.5;

/// Every family, in the order that breaks ties.
const std::vector<const Family*>& families() {
  static const std::vector<const Family*> kFamilies = [] {
    std::vector<const Family*> all{&wgmma_family(), &tiled_family(), &attention_family(), &pipelined_attention_family(),
                                   &decoding_attention_family()};
    all.insert(all.end(), generic_families().begin(), generic_families().end());
    all.insert(all.end(), block_families().begin(), block_families().end());
    all.insert(all.end(), library_families().begin(), library_families().end());
    return all;
  }();
  return kFamilies;
}

/// A library cannot report an overflow, so its f16 results take another pass, and with that it has never beaten wgmma.
bool outruns_libraries(const Problem& problem, std::span<const Candidate> own) {
  const auto is_wgmma = [](const Candidate& candidate) { return candidate.tactic.name == wgmma_family().name(); };
  return std::ranges::any_of(own, is_wgmma) && problem.outputs[0].type.dtype == DType::f16;
}

class Rules final : public FusionRules {
 public:
  explicit Rules(const Target& target) : target_(target) {}

  bool inlines_indexing() const override { return true; }

  bool takes_prologue(const Node& core, int input) const override {
    if (core.op.is<Attention>()) return attention_takes_prologue(core, input);
    return core.op.is<Reduce, Softmax, Normalize, Scan>();
  }

  bool takes_epilogue(const Node& core, std::span<const Node* const> /*epilogue*/) const override {
    return !core.op.is<Suppress>();
  }

  std::vector<const Node*> fused_block(const Node& core, const Uses& uses) const override {
    if (runs_as_recurrence(core, target_)) return {&core};
    for (const BlockFamily* family : block_families()) {
      if (auto nodes = family->claim(core, uses, target_); !nodes.empty()) return nodes;
    }
    return standardized_block(core, uses);
  }

  const Node* sequel(std::span<const Node* const> group, const Uses& uses) const override {
    return sequel_of(group, uses, target_);
  }

  bool reads_in_place(const Node& core, int input, const Operand& operand) const override {
    if (!core.op.is<Conv, MatMul, Attention>() || input == 3) return true;
    if (operand.type.dtype != core.inputs[input].dtype()) return false;
    // Tensor cores want runs of 16 bytes along the depth. A copy is worth it only if it would give them those.
    const int rank = operand.type.rank();
    const int depth = core.op.is<MatMul>() && input == 1 && operand.strides[rank - 2] == 1 ? rank - 2 : rank - 1;
    auto is_aligned = [&](const Dim& count) { return count.divisor() * size_of(operand.type.dtype) % 16 == 0; };
    if (operand.strides[depth] != 1) return false;
    bool aligned = operand.alignment >= 16;
    for (int axis = 0; axis < rank; ++axis) aligned &= axis == depth || is_aligned(operand.strides[axis]);
    return aligned || !is_aligned(operand.type.shape[depth]);
  }

  bool writes_in_place(const Node& /*core*/, const Operand& /*operand*/) const override { return true; }

 private:
  Target target_;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(std::string_view architecture) : name_(architecture), target_(Target::named(architecture)) {}

  std::string target() const override { return name_; }
  Graph lower(const Graph& graph) const override { return cuda::lower(graph, target_, rules_); }
  const FusionRules& fusion_rules() const override { return rules_; }
  bool overlaps_steps() const override { return target_.has_dependent_launch(); }

  std::vector<Candidate> candidates(const Problem& problem, const TacticOptions& options) const override {
    std::vector<Candidate> all;
    const bool is_block = std::ranges::count_if(problem.group->nodes(), is_core, &Node::op) > 1;
    for (const Family* family : families()) {
      const bool is_matrix = family == &wgmma_family() || family == &tiled_family();
      if (!is_matrix && is_block != std::ranges::contains(block_families(), family)) continue;
      if (std::ranges::contains(library_families(), family) && outruns_libraries(problem, all)) continue;
      std::ranges::move(family->candidates(problem, target_, options), std::back_inserter(all));
    }
    for (Candidate& candidate : all) candidate.estimate_us += kLaunchUs;
    std::ranges::stable_sort(all, {}, &Candidate::estimate_us);
    return all;
  }

  bool packs(const Choice& choice, int input) const override { return family_of(choice.tactic).packs(choice, input); }
  Blob pack(const Choice& choice, int input, const Tensor& value) const override {
    return family_of(choice.tactic).pack(choice, input, value);
  }

  void compile(std::span<const Choice> choices, CodeStore& code) const override {
    std::vector<std::pair<Launch, Blob*>> jobs;
    for (const Choice& choice : choices) {
      for (Launch& launch : family_of(choice.tactic).launches(choice, target_)) {
        if (const auto [entry, is_new] = code.try_emplace(code_key(launch)); is_new)
          jobs.emplace_back(std::move(launch), &entry->second);
      }
    }
    parallel_for(std::ssize(jobs), [&](int64_t i) { *jobs[i].second = cuda::compile(jobs[i].first, target_); });
  }

 private:
  std::string name_;
  Target target_;
  Rules rules_{target_};
};

}  // namespace

const Family& family_of(const Tactic& tactic) {
  const auto found = std::ranges::find(families(), tactic.name, &Family::name);
  if (found == families().end()) unsupported("this release has no CUDA tactic named '{}'", tactic.name);
  return **found;
}

}  // namespace cuda

std::shared_ptr<const Backend> cuda_backend(std::string_view architecture) {
  return std::make_shared<cuda::CudaBackend>(architecture);
}

std::string describe_cuda_libraries() {
  const std::pair<const char*, std::string (*)()> libraries[] = {{"Driver", cuda::describe_driver},
                                                                 {"NVRTC", cuda::describe_nvrtc},
                                                                 {"cuBLASLt", cuda::describe_cublas},
                                                                 {"cuDNN", cuda::describe_cudnn}};
  std::string text;
  for (const auto& [name, describe] : libraries) {
    try {
      text += fmt::format("{}: {}\n", name, describe());
    } catch (const Error& error) {
      const std::string_view reason = error.what();
      text += fmt::format("{}: not found ({})\n", name, reason.substr(0, reason.find('\n')));
    }
  }
  return text;
}

}  // namespace ingot
