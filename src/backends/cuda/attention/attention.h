#pragma once

#include "backends/cuda/family.h"

namespace ingot::cuda {

const Family& attention_family();

/// Whether that family has a kernel for an Attention node. If not, the node is decomposed.
bool fuses_attention(const Node& node, const Target& target);

}  // namespace ingot::cuda
