#include "backends/cuda/libraries/families.h"

#include <array>

namespace ingot::cuda {

std::span<const Family* const> library_families() {
  static const std::array kFamilies{&cublas_family(), &cudnn_family()};
  return kFamilies;
}

}  // namespace ingot::cuda
