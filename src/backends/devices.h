#pragma once

// How the rest of Ingot gets hold of a back end.

#include <memory>
#include <string>
#include <string_view>

#include "plan/device.h"

namespace ingot {

std::shared_ptr<Device> reference_device();

/// Loads the CPU module on first use. Zero threads means all available cores.
std::shared_ptr<Device> cpu_device(int threads);

/// Zero if there is no driver or no GPU. Throws, with the cause and the cure, if a GPU is there but cannot be used.
int cuda_device_count();
/// The calling thread's current CUDA device, or 0 if it has none.
int current_cuda_device();
std::shared_ptr<Device> cuda_device(int ordinal);
/// For an architecture such as "sm_90", whether or not such a GPU is here.
std::shared_ptr<const Backend> cuda_backend(std::string_view architecture);
/// One line each on the driver, NVRTC, cuBLASLt and cuDNN: the version and path, or why it was not found.
std::string describe_cuda_libraries();

}  // namespace ingot
