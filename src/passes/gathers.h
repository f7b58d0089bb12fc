#pragma once

#include <optional>
#include <span>

#include "ir/builder.h"

namespace ingot::passes {

/// Integers that go start, start + step, ... along one axis and repeat along the others.
struct Progression {
  Dim start, step;
  int axis = -1;  ///< Negative if there is just one value.
};

std::optional<Progression> as_progression(Value value);

/// Views for a Gather whose indices are progressions within bounds; a smaller Gather if they are broadcast; else none.
Value simplify_gather(Builder& b, const Gather& op, std::span<const Value> inputs);

}  // namespace ingot::passes
