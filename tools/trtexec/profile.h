#pragma once

// The layers of an engine with their times, and how those compare with an earlier run's.

#include <optional>
#include <string>
#include <vector>

#include "session.h"

namespace trtexec {

struct Operand {
  Shape shape;
  std::string memory;  ///< "input", "output", "constant", "arena" or "dynamic".
  int buffer = -1;
  int64_t offset = 0, bytes = 0;  ///< The offset is into the arena.
};

struct Layer {
  std::string name, type, precision, tactic;
  Shape kernel;
  std::vector<Operand> inputs, outputs;
  std::vector<std::string> sources;  ///< The nodes of the model that it absorbed.
  double flops = 0;

  double total_ms = 0, median_ms = 0;
  std::optional<double> baseline_ms;

  /// What it reads and writes.
  int64_t bytes() const;
  /// Such as "1x56x56x64 → 1x56x56x256", without the weights.
  std::string shapes() const;
  /// By more than timing noise.
  bool is_slower() const;
  bool is_faster() const;
};

/// The time of each layer in an earlier --exportProfile.
using Baseline = NamedList<double>;

struct Profile {
  int64_t iterations = 0;
  std::vector<Layer> layers;
  bool has_baseline = false;

  double total_ms() const;
  /// The sum of the layers' medians.
  double median_ms() const;
};

/// Times each layer, in a run of its own that is as long as the timed one.
Profile profile_layers(Session& session, const RunOptions& options);
void log_profile(const Profile& profile);

Baseline read_baseline(const std::string& path);
/// Gives each layer its time in the baseline, and logs those that changed.
void compare_with(const Baseline& baseline, Profile& profile);

}  // namespace trtexec
