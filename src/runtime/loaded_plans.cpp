#include "runtime/loaded_plans.h"

#include <map>

#include "plugins/kernel.h"
#include "runtime/context.h"
#include "runtime/placed_device.h"
#include "support/error.h"
#include "support/rounding.h"

namespace ingot {
namespace {

/// Profiles share a constant by sharing its bytes.
using Identity = std::pair<const std::byte*, size_t>;

size_t aligned(size_t bytes) { return round_up(static_cast<int64_t>(bytes), DeviceMemory::kAlignment); }

}  // namespace

LoadedPlans::LoadedPlans(std::vector<Plan> plans, const Placement& placement)
    : device_(placed_device(placement)), plans_(std::move(plans)) {
  for (Plan& plan : plans_) {
    require(plan.target == device_->backend().target(), "a plan for {} cannot run on {}", plan.target, device_->name());
    for (auto& [digest, code] : plan.code) code = Blob::copy_of(code.bytes());
  }
  upload_constants(placement);
  for (int profile = 0; profile < plans_.size(); ++profile) {
    for (const Program* program : programs_of(plans_[profile])) load_program(profile, *program);
  }
}

void LoadedPlans::upload_constants(const Placement& placement) {
  std::map<Identity, size_t> offsets;
  size_t total = 0;
  for (const Plan& plan : plans_) {
    for (const Blob& constant : plan.constants) {
      if (offsets.try_emplace({constant.data(), constant.size()}, total).second) total += aligned(constant.size());
    }
  }
  try {
    weights_ = DeviceMemory(placement, total);
  } catch (const Error& error) {
    throw error.within("the engine's weights");
  }
  for (const auto& [source, offset] : offsets) {
    if (source.second > 0) device_->copy(weights_.data() + offset, source.first, source.second, nullptr);
  }
  device_->synchronize(nullptr);

  for (Plan& plan : plans_) {
    auto& places = constants_.emplace_back();
    for (const Blob& constant : plan.constants) {
      places.emplace_back(weights_.data() + offsets.at({constant.data(), constant.size()}), constant.size());
    }
    plan.constants.clear();
  }
}

void LoadedPlans::load_program(int profile, const Program& program) {
  first_ids_[&program] = static_cast<int>(labels_.size());
  for (const Step& step : program.steps) {
    labels_.push_back(step_name(step));
    try {
      kernels_.push_back(load_kernel(profile, program, step));
    } catch (const Error& error) {
      throw error.within(fmt::format("layer '{}'", labels_.back()));
    }
  }
  for (const Step& step : program.steps) {
    for (const Program& region : step.regions) load_program(profile, region);
  }
}

std::unique_ptr<Kernel> LoadedPlans::load_kernel(int profile, const Program& program, const Step& step) const {
  if (runtime_op<Plugin>(step)) return load_plugin(step.problem, device_);
  if (!step.runs_on_device()) return nullptr;

  std::vector<void*> addresses(step.inputs.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    const Buffer& buffer = program.buffers[step.inputs[i].buffer];
    if (buffer.kind == Buffer::Kind::constant) {
      addresses[i] = constants_[profile][buffer.index].data() + step.inputs[i].offset.typical();
    }
  }
  return device_->load({&step.problem, step.tactic}, addresses, plans_[profile].code);
}

std::vector<Plan> LoadedPlans::download() const {
  std::vector<Plan> plans = plans_;
  std::map<Identity, Blob> copies;
  for (int profile = 0; profile < plans.size(); ++profile) {
    for (const std::span<std::byte> constant : constants_[profile]) {
      const auto [entry, is_new] = copies.try_emplace({constant.data(), constant.size()});
      if (is_new && device_->uses_host_memory()) {
        entry->second = Blob(std::make_shared<DeviceMemory>(weights_), constant);
      } else if (is_new && !constant.empty()) {
        entry->second = Blob::allocate(constant.size());
        device_->copy(entry->second.mutable_data(), constant.data(), constant.size(), nullptr);
      }
      plans[profile].constants.push_back(entry->second);
    }
  }
  device_->synchronize(nullptr);
  return plans;
}

}  // namespace ingot
