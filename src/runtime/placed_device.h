#pragma once

#include <memory>

#include "runtime/device_memory.h"

namespace ingot {

/// The placement's device, but with all that it allocates coming from the placement's allocator. It is for code that
/// knows only a Device: tuning, calibration and plugins.
std::shared_ptr<Device> placed_device(const Placement& placement);

}  // namespace ingot
