#pragma once

#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "plan/plan.h"
#include "runtime/device_memory.h"

namespace ingot {

/// The operator of a step that the runtime runs itself, or null if it is not a T.
template <class T>
const T* runtime_op(const Step& step) {
  return step.runs_on_device() ? nullptr : step.problem.core()->op.as<T>();
}

/// An engine's plans with their constants on the device and their kernels loaded. Immutable, so contexts share it.
///
/// Every step, of whatever profile or region, has an id: that is what a kernel writes to the status word.
class LoadedPlans {
 public:
  LoadedPlans(std::vector<Plan> plans, const Placement& placement);

  const Plan& plan(int profile) const { return plans_[profile]; }
  std::span<const std::span<std::byte>> constants(int profile) const { return constants_[profile]; }
  int64_t weight_bytes() const { return static_cast<int64_t>(weights_.size()); }

  /// The id of the program's first step. The others follow.
  int first_id(const Program& program) const { return first_ids_.at(&program); }
  const std::string& label(int id) const { return labels_.at(id); }
  std::span<const std::string> labels() const { return labels_; }
  /// The original that contexts clone. Null for a step that is neither a tactic nor a plugin.
  const Kernel* kernel(int id) const { return kernels_[id].get(); }

  /// The plans with their constants in host memory again.
  std::vector<Plan> download() const;

 private:
  void upload_constants(const Placement& placement);
  void load_program(int profile, const Program& program);
  std::unique_ptr<Kernel> load_kernel(int profile, const Program& program, const Step& step) const;

  std::shared_ptr<Device> device_;
  std::vector<Plan> plans_;
  DeviceMemory weights_;
  std::vector<std::vector<std::span<std::byte>>> constants_;
  std::unordered_map<const Program*, int> first_ids_;
  std::vector<std::string> labels_;
  std::vector<std::unique_ptr<Kernel>> kernels_;  ///< Last, since kernels may refer to all of the above.
};

}  // namespace ingot
