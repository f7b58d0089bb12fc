#pragma once

#include <vector>

#include "plan/backend.h"
#include "plan/plan.h"

namespace ingot {

/// Cuts a graph, and each of its regions, into steps. They have no tactics yet, and arena buffers no offsets.
/// Constant buffers index `constants`, which grows.
Program form_steps(const Graph& graph, const FusionRules& rules, std::vector<Tensor>& constants);

/// Visits a program and its regions, each region ahead of the program that holds it.
void for_each_program(auto& program, const auto& visit) {
  for (auto& step : program.steps) {
    for (auto& region : step.regions) for_each_program(region, visit);
  }
  visit(program);
}

}  // namespace ingot
