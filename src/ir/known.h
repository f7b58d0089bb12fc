#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// The elements of the result of `op`, if it is a small integer or boolean tensor and those of `inputs` are known.
std::optional<std::vector<Dim>> fold_dims(const Op& op, std::span<const Value> inputs, const Type& result);

}  // namespace ingot
