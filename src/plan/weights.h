#pragma once

#include <span>

#include "plan/backend.h"
#include "plan/constant_pool.h"
#include "plan/plan.h"

namespace ingot {

/// Fills the plan's constants with what its steps read, packed where their tactics ask for it.
/// On entry, constant buffers index `values`. Buffers that no step uses are dropped.
/// Constants that are `known`, which may be null, share their bytes with it.
void store_weights(Plan& plan, std::span<const Tensor> values, const Backend& backend, const ConstantPool* known);

}  // namespace ingot
