#pragma once

#include "engine/model.h"

namespace ingot {

/// `graph` over new symbols whose ranges are those of `profile`. An extent that the profile fixes becomes a constant.
/// Throws, naming the input, if the profile does not fit the inputs.
Graph specialize(const Graph& graph, const Profile& profile);

}  // namespace ingot
