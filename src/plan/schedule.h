#pragma once

#include "plan/plan.h"

namespace ingot {

/// Pulls short steps forward, beside others that they do not depend on, into waves of at most `width` steps.
/// Call it before buffers share memory. No step moves past one that the runtime runs itself.
void form_waves(Program& program, int width);

}  // namespace ingot
