#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "plan/device.h"

namespace ingot {

/// "cpu", "reference" or the number of a GPU.
std::shared_ptr<Device> device_named(std::string_view name);

/// Overrides INGOT_DEVICE for the whole process. Throws if there is no such device. An empty name undoes it.
void set_default_device(std::string_view name);
/// For CPU devices that are chosen from now on. Zero means all available cores.
void set_cpu_threads(int threads);

/// The one that was set, else INGOT_DEVICE, else the calling thread's current GPU, else the CPU.
/// A GPU that is there but cannot be used is an error, not a reason to take the CPU.
std::shared_ptr<Device> default_device();

}  // namespace ingot
