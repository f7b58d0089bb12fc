#pragma once

// What the user's sample inputs tell a build about FP16's range.

#include <functional>
#include <span>
#include <vector>

#include "build/build.h"

namespace ingot {

/// One tensor for each input.
using Sample = std::vector<Tensor>;

/// Runs the model in FP32 on `samples`, and pins to FP32 the layers whose values come near the limits of FP16. The pins
/// are part of the answer's graph, so they also hold when an engine is planned anew. Logs the layers.
/// `lower_plain` gives the model's graph for a profile, with row-major inputs, as the samples are.
Model guarded_by_samples(const Model& model, const std::function<Graph(const Profile&)>& lower_plain,
                         std::span<const Sample> samples, const BuildOptions& options);

}  // namespace ingot
