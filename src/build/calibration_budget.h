#pragma once

// Holding what quantization costs in accuracy to a budget.

#include <span>

#include "build/calibration.h"

namespace ingot {

/// The L2 error that quantization may cause in an output, relative to its spread about its mean. It is a correlation of
/// 0.995.
constexpr double kDefaultMaxError = 0.1;

/// The model's calibrated layers, with those marked as wide that it takes to stay within `max_error` of FP32 on
/// `batches`: the ones that do the most harm for the time that they save. Logs the outcome.
/// The model has the batches' shapes and no others.
CalibratedLayers layers_within_budget(const Model& model, std::span<const Batch> batches, double max_error,
                                      const BuildOptions& options);

}  // namespace ingot
