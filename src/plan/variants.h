#pragma once

#include "plan/constant_pool.h"
#include "plan/planner.h"

namespace ingot {

/// Plans `graph` again for other shapes of its profile than the typical one, as far as that pays and the level allows,
/// and adds the programs to `plan`, which make_plan made of it. `pool` holds the plan's constants, and gets the new
/// ones. With a precedent, the shapes are those that it has variants for.
void add_variants(Plan& plan, const Graph& graph, const Backend& backend, const PlanOptions& options,
                  ConstantPool& pool);

}  // namespace ingot
