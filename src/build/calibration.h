#pragma once

// Finding the ranges for 8-bit tensors from sample inputs.

#include <functional>
#include <optional>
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
  CalibratedLayers layers;      ///< They have no magnitudes yet: see `bind_layers`.
  std::vector<Batch> held_out;  ///< A few batches that took no part, unless there was only one.
};

/// Runs `observed` in FP32 on the options' device until `next` has no more. Finds a range for each of its outputs, and
/// one for each input channel of its layers with weights, except where the user gave their input a range.
Calibration calibrate(const Model& observed, const std::function<std::optional<Batch>()>& next,
                      const CalibrationMethod& method, const BuildOptions& options);

/// Ties each layer to the range that its input has in `graph`, which was lowered with the calibrated ranges.
/// If the method is a quantile, the channels are clipped to it.
void bind_layers(CalibratedLayers& layers, const Graph& graph, const CalibrationMethod& method);

/// The number of samples in a batch whose first tensor has this shape.
int64_t items_in(std::span<const int64_t> shape);

/// The graph of a model whose one profile, if any, is the shape of a batch.
Graph batch_graph(const Model& model);

/// An engine for the options' device that is quick to build and to load.
std::shared_ptr<Engine> untuned_engine(const Graph& optimized, const BuildOptions& options, bool tf32);

}  // namespace ingot
