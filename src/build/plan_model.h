#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "build/build.h"
#include "passes/pipeline.h"

namespace ingot {

PassOptions pass_options(const Model& model, const std::string& target, const Log& log);

/// One plan for each of the model's profiles. Equal constants share their bytes.
/// With `precedents`, one a profile, each problem that they solved gets the same tactic.
std::vector<Plan> plan_model(const Model& model, const std::string& target, const BuildOptions& options,
                             std::span<const std::shared_ptr<const Plan>> precedents = {});

}  // namespace ingot
