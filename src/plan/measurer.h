#pragma once

#include <span>
#include <vector>

#include "plan/device.h"

namespace ingot {

/// A device whose measurements take device memory.
class Measurer {
 public:
  virtual ~Measurer() = default;

  /// Device::measure, on operands that `source` allocates: this device, or one that stands for it.
  virtual std::vector<double> measure_with(Device& source, const Problem& problem,
                                           std::span<const Candidate> candidates, const CodeStore& code) = 0;
};

}  // namespace ingot
