#pragma once

#include <span>

#include "plan/device.h"

namespace ingot {

/// An executor that has something slow to prepare for each stretch of steps, whatever the shapes.
class Rehearser {
 public:
  virtual ~Rehearser() = default;

  /// Prepares for Executor::run of these steps. They are bound to typical shapes and to addresses that must not be
  /// used.
  virtual void rehearse(std::span<const BoundStep> steps) = 0;
};

}  // namespace ingot
