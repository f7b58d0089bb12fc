#pragma once

// From a model to an engine file, and from an engine file to an engine that runs.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/engine_file.h"
#include "plan/planner.h"
#include "runtime/engine.h"

namespace ingot {

struct BuildOptions {
  /// The device to tune on, and the target unless `targets` names others. May be null if it does.
  std::shared_ptr<Device> device;
  std::vector<std::string> targets;  ///< "sm_90", "cpu" or "reference". The device need not be one of them.
  int level = 3;
  TimingCache* cache = nullptr;
  bool plan_only = false;  ///< Leaves the graph and the weights out.
  Progress progress;
  Log log;
};

/// Checks the profiles against the inputs, then optimizes and plans each profile for each target.
/// The answer shares the model's weights: see EngineFile::own_bytes if those are borrowed.
EngineFile build_engine(const Model& model, const BuildOptions& options);

/// Plans the file's model for more targets, or for the same ones again, and keeps its other plans.
EngineFile retune_engine(const EngineFile& file, const BuildOptions& options);

/// Loads the plans that fit the device. If none does, or they are damaged, it plans again at level 0, says so, and
/// keeps the result in the user's cache folder. The file's bytes may be borrowed, and freed on return.
std::shared_ptr<Engine> load_engine(EngineFile file, const Placement& placement, const Log& log);

/// The weights that have a name, whether or not planning folds them.
std::map<std::string, Tensor> named_weights(const Model& model);

/// Replaces weights by name and plans again with the same tactics. Each needs its old dtype and number of elements;
/// its shape is ignored, and its bytes may be borrowed. Contexts stay valid. On failure nothing changes.
void refit_engine(Engine& engine, const std::map<std::string, Tensor>& weights);

}  // namespace ingot
