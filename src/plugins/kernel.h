#pragma once

#include <memory>

#include "plan/device.h"

namespace ingot {

/// Brings the plugin that is the problem's core back to life, through its registered creator.
/// The problem outlives the kernel and its clones.
std::unique_ptr<Kernel> load_plugin(const Problem& problem, std::shared_ptr<Device> device);

}  // namespace ingot
