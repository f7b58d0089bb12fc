#pragma once

// The passes. Each maps one graph to an equivalent one and but for narrow_floats leaves regions alone; pipeline.cpp
// gives their order.

#include <set>
#include <string>
#include <vector>

#include "passes/pipeline.h"

namespace ingot::passes {

/// Replaces each value that depends on constants alone with a Constant. Broadcasts stay, and so does whatever would
/// grow past both its operands and 2^24 elements.
Graph fold_constants(const Graph& graph);

/// Moves all arithmetic on narrow floats to f32. With `pin_wide`, products that were f32 already are pinned to it.
Graph widen_floats(const Graph& graph, bool pin_wide);

/// Recognizes SiLU and both GELUs, however they are spelled.
Graph recover_activations(const Graph& graph);
/// Recognizes Softmax, and layer and RMS normalization.
Graph recover_normalizations(const Graph& graph);
/// Recognizes softmax(scale * q k^T + mask) v.
Graph recover_attention(const Graph& graph);

/// Does work on tensors in the order in which they were produced, and postpones reshapes and transposes until an
/// operator insists. Those around convolutions cancel, which makes a network channels-last from end to end, and what
/// follows a product comes to follow it directly.
Graph sink_views(const Graph& graph);

/// Moves elementwise work from a concatenation to its parts, where it joins their epilogues.
Graph hoist_over_concats(const Graph& graph);

/// Folds scales, such as a batch norm's, into the weights before them, and sums up biases.
Graph fold_affine(const Graph& graph);

/// Makes one product of those that read the same input in the same way, as for queries, keys and values.
Graph merge_siblings(const Graph& graph);

/// Computes only the part of a value that a slice takes, where nothing reads the rest: a classifier's last layer
/// needs one token.
Graph shrink_to_slices(const Graph& graph);

/// Makes one convolution of two whose windows are one pixel and whose results are added, as where a residual block
/// changes its width. One result then never reaches memory.
Graph merge_summands(const Graph& graph);

/// Gives narrow operands to products, and notes which results may be stored narrow, wherever that is safe. It enters
/// regions, since what is safe there depends on the graph around them, and folds the casts of constants.
Graph narrow_floats(const Graph& graph, const PassOptions& options);
/// The layers that narrow_floats would keep from f16 for their range, if `peaks` were the nodes' largest magnitudes.
std::set<std::string> layers_beyond_f16(const Graph& graph, std::vector<double> peaks);

}  // namespace ingot::passes
