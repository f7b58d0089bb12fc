#include "backends/cuda/target.h"

#include <fmt/ranges.h>

#include <string>
#include <vector>

#include "support/error.h"
#include "support/system.h"

namespace ingot::cuda {

Target Target::named(std::string_view name) {
  static constexpr Target kTargets[] = {
      {75, 64 << 10, 40, 0.30e6, 60e6},    {80, 163 << 10, 108, 1.7e6, 280e6},  {86, 99 << 10, 82, 0.85e6, 70e6},
      {87, 163 << 10, 16, 0.18e6, 40e6},   {89, 99 << 10, 128, 0.92e6, 160e6},  {90, 227 << 10, 132, 3.0e6, 800e6},
      {100, 227 << 10, 148, 7.0e6, 600e6}, {103, 227 << 10, 148, 7.0e6, 600e6}, {110, 227 << 10, 20, 0.25e6, 60e6},
      {120, 99 << 10, 170, 1.6e6, 200e6},  {121, 99 << 10, 48, 0.25e6, 100e6},
  };
  std::vector<std::string> names;
  for (const Target& target : kTargets) {
    names.push_back(fmt::format("sm_{}", target.architecture));
    if (names.back() == name) return target;
  }
  unsupported("the GPU architecture '{}' is not one of {}", name, fmt::join(names, ", "));
}

bool Target::has_wgmma() const { return architecture == 90 && environment_variable("INGOT_CUDA_WGMMA") != "0"; }

}  // namespace ingot::cuda
