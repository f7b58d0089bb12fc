#pragma once

#include "api/config.h"
#include "build/build.h"
#include "build/calibration_cache.h"
#include "network/network.h"

namespace ingot::api {

/// The ranges from the config's calibrator: its cache if it has one, else from its batches, and then it gets the cache.
/// `lowering` and `settings` are those of the build. The settings get the calibrated layers.
TensorRanges calibrated_ranges(const Network& network, const LowerOptions& lowering, Settings& settings,
                               const Choices& choices, const BuildOptions& options);

}  // namespace ingot::api
