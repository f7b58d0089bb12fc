#pragma once

#include <span>
#include <vector>

#include "plan/planner.h"

namespace ingot {

/// The best candidate for each step's problem, with its measured time where it was measured.
/// Equal problems are tuned once. Throws kUnsupported, naming every step that has no candidate.
std::vector<Candidate> choose_tactics(std::span<Step* const> steps, const Backend& backend, const PlanOptions& options);

}  // namespace ingot
