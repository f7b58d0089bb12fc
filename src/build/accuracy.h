#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/engine.h"

namespace ingot {

struct AccuracyReport {
  bool passed = true;
  std::string text;               ///< For people: each output's error and, on failure, where it starts.
  std::vector<std::string> cure;  ///< Layers that, pinned to FP32, were seen to bring the error within the tolerance.
  bool cure_needs_no_tf32 = false;
};

/// Runs the engine beside its FP32 twin. If a relative L2 error is over `tolerance`, or a value overflows, it finds the
/// first layer where they part and a small set of layers to keep wide, by building variants of the model at level 0.
/// On the CPU, which computes everything in FP32, it imitates the rounding of a GPU.
AccuracyReport check_accuracy(const std::shared_ptr<const Engine>& engine, int profile, std::span<const Tensor> inputs,
                              double tolerance);

}  // namespace ingot
