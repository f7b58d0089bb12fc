#pragma once

#include <span>

namespace ingot::cuda {

struct KernelHeader {
  const char* path;  ///< Below src/, as kernels include it.
  const char* text;
};

/// Every .cuh file of this back end, and ir/scalar.h.
std::span<const KernelHeader> kernel_headers();

}  // namespace ingot::cuda
