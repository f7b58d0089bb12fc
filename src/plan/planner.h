#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "plan/backend.h"
#include "plan/plan.h"
#include "plan/timing_cache.h"
#include "support/log.h"

namespace ingot {

class ConstantPool;

/// Told of `done` units of work out of `total` in a phase. It cancels the build by throwing.
using Progress = std::function<void(std::string_view phase, int64_t done, int64_t total)>;

struct PlanOptions {
  TacticOptions tactics;
  int level = 3;             ///< 0 trusts the cost model; up to 5, each level times more candidates.
  int max_lanes = 4;         ///< How many independent steps may run side by side.
  Device* device = nullptr;  ///< To time candidates on. Without one, only the cache and the cost model choose.
  TimingCache* cache = nullptr;
  const Plan* precedent = nullptr;                ///< A problem that this plan solves gets the same tactic, untimed.
  const ConstantPool* known_constants = nullptr;  ///< A constant that it holds is shared, and not kept twice.
  Progress progress;
  Log log;
};

/// Turns an optimized graph into steps for `backend`: fuses, places tensors, chooses tactics, compiles and packs.
Plan make_plan(const Graph& graph, const Backend& backend, const PlanOptions& options);

}  // namespace ingot
