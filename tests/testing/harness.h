#pragma once

// Runs a graph on a device, through the planner and the runtime, and compares the result with the evaluator's.

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "plan/planner.h"
#include "testing/tensors.h"

namespace ingot {

struct MatchOptions {
  /// One run for each, in one context. By default there are three: with the symbols of the inputs at their typical
  /// values, at their least, and somewhat above the typical.
  std::vector<SymbolValues> runs;
  /// Changes the random inputs of each run.
  std::function<void(std::vector<Tensor>& inputs)> adjust_inputs;
  /// Rewrites the graph for the device, with `optimize` for instance. The evaluator gets the original.
  std::function<Graph(const Graph&)> prepare;
  /// For `are_close`. The default allows for f32 sums in any order, and for approximations of a few last places.
  double tolerance = 1e-5;
  /// Plans once for each candidate of the step that has most, so that every tactic runs; of hundreds, enough that each
  /// value of each parameter does. Otherwise only the first does.
  bool every_tactic = false;
  TacticOptions tactics{.tf32 = false};
  /// Sees each plan before it runs.
  std::function<void(const Plan&)> inspect;
  /// Starts at this candidate instead of the first, in each step that has so many.
  size_t first_candidate = 0;
  decltype(&are_close) compare = are_close;
};

/// Device memory starts out as NaNs, and a write just past the end of an allocation fails the test too.
/// A failure names the symbols' values and the tactics.
void expect_matches_reference(const std::shared_ptr<Device>& device, const Graph& graph,
                              const MatchOptions& options = {});
/// For a graph in the text form.
void expect_matches_reference(const std::shared_ptr<Device>& device, std::string_view graph,
                              const MatchOptions& options = {});

}  // namespace ingot
