#include "runtime/engine.h"

#include <algorithm>

#include "runtime/loaded_plans.h"
#include "support/error.h"

namespace ingot {

Engine::Engine(EngineFile file, std::vector<Plan> plans, Placement placement, Log log)
    : manifest_(file.manifest()), placement_(std::move(placement)), log_(std::move(log)), file_(manifest_, nullptr) {
  replace(std::move(file), std::move(plans));
}

Engine::Engine(const Plan& plan, Placement placement, Log log)
    : Engine(EngineFile(manifest_of({&plan, 1}), nullptr), {plan}, std::move(placement), std::move(log)) {}

void Engine::replace(EngineFile file, std::vector<Plan> plans) {
  require(plans.size() == manifest_.profiles.size(), "the engine has {} profiles, but plans for {}",
          manifest_.profiles.size(), plans.size());
  for (const Plan& plan : plans) {
    require(plan.program.inputs.size() + plan.program.outputs.size() == manifest_.ports.size(),
            "a plan does not have the engine's inputs and outputs");
  }
  auto loaded = std::make_shared<const LoadedPlans>(std::move(plans), placement_);
  file.remove_plans(placement_.device->backend().target());
  file.own_bytes();

  const std::scoped_lock lock(mutex_);
  file_ = std::move(file);
  loaded_ = std::move(loaded);
  ++revision_;
}

std::shared_ptr<const LoadedPlans> Engine::loaded() const {
  const std::scoped_lock lock(mutex_);
  return loaded_;
}

std::shared_ptr<const Plan> Engine::plan(int profile) const {
  require(profile >= 0 && profile < manifest_.profiles.size(), "there is no profile {}: the engine has {}", profile,
          manifest_.profiles.size());
  const std::shared_ptr<const LoadedPlans> plans = loaded();
  return {plans, &plans->plan(profile)};
}

int64_t Engine::context_bytes(int profile) const { return arena_bytes(*plan(profile)); }

int64_t Engine::context_bytes() const {
  int64_t most = 0;
  for (int profile = 0; profile < manifest_.profiles.size(); ++profile) most = std::max(most, context_bytes(profile));
  return most;
}

int64_t Engine::weight_bytes() const { return loaded()->weight_bytes(); }

EngineFile Engine::file() const {
  const std::scoped_lock lock(mutex_);
  EngineFile file = file_;
  file.set_plans(loaded_->download());
  return file;
}

Model Engine::model() const {
  const std::scoped_lock lock(mutex_);
  return file_.model();
}

}  // namespace ingot
