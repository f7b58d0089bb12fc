#include "backends/cuda/generic/families.h"

#include <array>

namespace ingot::cuda {

std::span<const Family* const> generic_families() {
  static const std::array families{&pointwise_family()};
  return families;
}

bool runs_composite(const Node& /*node*/) { return false; }

}  // namespace ingot::cuda
