#pragma once

// The passes. Each maps one graph to an equivalent one and leaves regions alone; pipeline.cpp gives their order.

#include "passes/pipeline.h"

namespace ingot::passes {

/// Folds what later passes need to look at: integers, booleans and small tensors of floats. Work on large weights waits
/// for `fold_constants`, since much of it cancels.
Graph fold_small_constants(const Graph& graph);

/// Replaces each value that depends on constants alone with a Constant. Broadcasts stay, and so does whatever would
/// grow past both its operands and 2^24 elements.
Graph fold_constants(const Graph& graph);

/// Moves all arithmetic on narrow floats to f32. With `pin_wide`, products that were f32 already are pinned to it.
Graph widen_floats(const Graph& graph, bool pin_wide);

/// Gives narrow operands to products, and notes which results may be stored narrow, wherever that is safe.
Graph narrow_floats(const Graph& graph, const PassOptions& options);

}  // namespace ingot::passes
