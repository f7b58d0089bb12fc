// The reference back end. It accepts whatever the planner can fuse, so a mistake of the planner shows on it first.

#include "backends/devices.h"
#include "backends/reference/host_device.h"
#include "ir/rewrite.h"

namespace ingot {
namespace {

class FuseEverything final : public FusionRules {
 public:
  bool inlines_indexing() const override { return true; }
  bool takes_prologue(const Node& /*core*/, int /*input*/) const override { return true; }
  bool takes_epilogue(const Node& /*core*/, std::span<const Node* const> /*epilogue*/) const override { return true; }
  bool reads_in_place(const Node& /*core*/, int /*input*/, const Operand& /*operand*/) const override { return true; }
  bool writes_in_place(const Node& /*core*/, const Operand& /*operand*/) const override { return true; }
};

class ReferenceBackend final : public Backend {
 public:
  std::string target() const override { return "reference"; }
  Graph lower(const Graph& graph) const override { return remove_dead_nodes(graph); }
  const FusionRules& fusion_rules() const override { return rules_; }
  std::vector<Candidate> candidates(const Problem& /*problem*/, const TacticOptions& /*options*/) const override {
    return {{.tactic = {"evaluate"}}};
  }

 private:
  FuseEverything rules_;
};

class ReferenceDevice final : public HostDevice {
 public:
  const Backend& backend() const override { return backend_; }
  std::string name() const override { return "reference"; }
  std::unique_ptr<Kernel> load(const Choice& choice, std::span<void* const> /*constants*/,
                               const CodeStore& /*code*/) override {
    return make_evaluating_kernel(*choice.problem);
  }

 private:
  ReferenceBackend backend_;
};

}  // namespace

std::shared_ptr<Device> reference_device() {
  static const auto device = std::make_shared<ReferenceDevice>();
  return device;
}

}  // namespace ingot
