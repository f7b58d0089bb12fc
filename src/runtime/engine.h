#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/engine_file.h"
#include "runtime/device_memory.h"
#include "support/log.h"

namespace ingot {

class LoadedPlans;

/// Plans on a device, with one copy of their weights for any number of contexts. Thread-safe.
/// load_engine in build/build.h makes one from a file, and plans again if it has to.
class Engine {
 public:
  /// `plans` has one for each profile of `file`, for the device's target. The engine copies any borrowed bytes.
  Engine(EngineFile file, std::vector<Plan> plans, Placement placement, Log log = {});
  /// A bare plan, as an engine of one profile that has no model.
  Engine(const Plan& plan, Placement placement, Log log = {});

  const Manifest& manifest() const { return manifest_; }
  const Placement& placement() const { return placement_; }
  const Log& log() const { return log_; }

  /// The steps, for inspection. Plan::constants is empty: they are on the device.
  std::shared_ptr<const Plan> plan(int profile) const;
  /// What a context needs for activations and workspace, in one profile or in the most demanding.
  int64_t context_bytes(int profile) const;
  int64_t context_bytes() const;
  int64_t weight_bytes() const;

  /// The engine as it now is. The plans in use are read back from the device.
  EngineFile file() const;
  /// Throws if the engine was built without one.
  Model model() const;

  /// Swaps in new weights and plans for the same ports. Each context takes them up with its next run.
  void replace(EngineFile file, std::vector<Plan> plans);

 private:
  friend class Context;
  std::shared_ptr<const LoadedPlans> loaded() const;

  Manifest manifest_;
  Placement placement_;
  Log log_;

  mutable std::mutex mutex_;
  EngineFile file_;  ///< Without the plans that are loaded.
  std::shared_ptr<const LoadedPlans> loaded_;
  std::atomic<int> revision_ = 0;  ///< Counts replacements, so that a context notices one without taking the lock.
};

}  // namespace ingot
