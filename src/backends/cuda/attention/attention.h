#pragma once

#include "backends/cuda/family.h"

namespace ingot::cuda {

/// For any shape and strides.
const Family& attention_family();
/// For many queries, on Hopper.
const Family& pipelined_attention_family();
/// For a few queries, as when decoding with a cache of keys and values.
const Family& decoding_attention_family();

/// Whether the last of those runs this Attention node, and so operand `input` may come from a prologue.
bool attention_takes_prologue(const Node& node, int input);
/// Has such a node read the parts of a cache that grows, so that it need not wait for their concatenation.
Graph read_caches_in_parts(const Graph& graph);

/// Whether those families have a kernel for an Attention node. If not, the node is decomposed.
bool fuses_attention(const Node& node, const Target& target);

}  // namespace ingot::cuda
