#pragma once

#include <span>

#include "plan/backend.h"
#include "plan/plan.h"

namespace ingot {

/// Fills the plan's constants with what its steps read, packed where their tactics ask for it.
/// On entry, constant buffers index `values`. Buffers that no step uses are dropped.
void store_weights(Plan& plan, std::span<const Tensor> values, const Backend& backend);

}  // namespace ingot
