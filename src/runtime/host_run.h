#pragma once

// Inference with tensors in host memory, whatever the device: for tests, probes and calibration.

#include <memory>
#include <span>
#include <vector>

#include "runtime/context.h"

namespace ingot {

/// Inputs and outputs are in the order of the ports. A fault throws. The context is left with no addresses.
/// Random operators draw the same sequence in every context, so that two engines can be compared.
std::vector<Tensor> run(Context& context, std::span<const Tensor> inputs);

/// Loads `plan` and runs it once.
std::vector<Tensor> run(const Plan& plan, std::shared_ptr<Device> device, std::span<const Tensor> inputs);

}  // namespace ingot
