#pragma once

#include <cstdint>
#include <string_view>

namespace ingot::cuda {

constexpr int kWarpSize = 32;

/// What tactics know of a GPU. Kernels must be right on every GPU of the architecture: the other figures, which are
/// those of its best-known card, only steer the cost model.
struct Target {
  int architecture;  ///< 90 for sm_90.
  int shared_bytes;  ///< The most that one block can have.
  int multiprocessors;
  double bytes_per_us;         ///< Of device memory.
  double tensor_flops_per_us;  ///< FP16, over the whole card.

  /// Throws for a name that is not one of the supported "sm_NN".
  static Target named(std::string_view name);

  bool has_mma() const { return architecture >= 80; }
  bool has_fp8() const { return architecture >= 89; }
  /// INGOT_CUDA_WGMMA=0 makes it false, which gives an H100 the kernels of other GPUs.
  bool has_wgmma() const;
  bool has_dependent_launch() const { return architecture >= 90; }
};

}  // namespace ingot::cuda
