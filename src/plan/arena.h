#pragma once

#include "plan/plan.h"

namespace ingot {

/// Gives each arena buffer its offset, so that buffers whose lifetimes meet never share bytes, and sets the arena's
/// size. A buffer lives from the first wave that touches it to the last. One with no useful bound becomes dynamic.
/// Returns the most bytes that are live at once, which no arena could be smaller than.
int64_t plan_arena(Program& program);

}  // namespace ingot
