#pragma once

#include <span>
#include <vector>

#include "backends/cuda/target.h"
#include "plan/device.h"

namespace ingot::cuda {

/// Device::measure, with the device's context current. A candidate is timed as it will run: in a graph, as a chain of
/// launches that overlap, each with weights that come from memory and activations that may come from the cache.
std::vector<double> time_candidates(Device& device, const Target& target, const Problem& problem,
                                    std::span<const Candidate> candidates, const CodeStore& code);

}  // namespace ingot::cuda
