#pragma once

// Finding the ranges for 8-bit tensors from sample inputs, and holding their cost to a budget.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "build/build.h"
#include "build/calibration_cache.h"

namespace ingot {

/// One tensor for each input.
using Batch = std::vector<Tensor>;

struct CalibrationMethod {
  bool entropy = true;
  double quantile = 1;  ///< Without `entropy`. 1 is min-max.
};

struct Calibration {
  TensorRanges ranges;
  std::vector<std::string> noisiest_first;  ///< By how much each tensor suffers from its own rounding.
  std::vector<Batch> held_out;              ///< A few batches that took no part, unless there was only one.
};

/// Runs `observed` in FP32 on the options' device until `next` has no more, and finds a range for each of its outputs.
Calibration calibrate(const Model& observed, const std::function<std::optional<Batch>()>& next,
                      const CalibrationMethod& method, const BuildOptions& options);

/// The relative L2 error of the outputs that quantization may cause. It is a cosine of 0.995.
constexpr double kDefaultMaxError = 0.1;

/// Drops the fewest of the noisiest ranges, and so leaves their layers in floating point, that it takes for the model
/// to stay within `max_error` of FP32 on the held-out batches. Logs the outcome.
TensorRanges ranges_within_budget(const Calibration& calibration,
                                  const std::function<Model(const TensorRanges&)>& lower, double max_error,
                                  const BuildOptions& options);

}  // namespace ingot
