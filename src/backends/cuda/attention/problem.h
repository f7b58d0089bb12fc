#pragma once

// What the attention families ask about a problem, and how they describe it to their kernels.

#include <cstdint>
#include <string_view>

#include "backends/cuda/source.h"
#include "plan/tactic.h"

namespace ingot::cuda {

/// The operands of an Attention node, in order.
enum AttentionOperand : int { kQueries, kKeys, kValues, kBias, kHiddenScore };

struct AttentionSizes {
  explicit AttentionSizes(const Node& node);

  DType dtype;
  Dim batch, queries, heads, keys, key_heads;
  int64_t key_channels, value_channels;
  bool causal, has_bias, has_hidden_score;

  Dim heads_per_key_head() const { return floor_div(heads, key_heads); }
};

/// Whether the core is an Attention whose queries, keys and values lie in memory, rather than coming from a prologue.
bool is_stored_attention(const Problem& problem);
/// Where such an operand lies. A bias may be stored narrower than its type.
const Operand& stored_operand(const Problem& problem, AttentionOperand which);

/// Whether tensor maps can describe the queries, keys and values, and they are of 16-bit floats.
bool suits_warpgroups(const Problem& problem);

// These write members of `struct Config`.

/// `q(p)`, `k(p)` and `v(p)`, as a Strided4 each.
void write_strided_operands(KernelWriter& writer, const Problem& problem);
/// The same as tensor maps, whose boxes are 64 channels of so many positions, and the two wgmma instructions.
void write_warpgroup_operands(KernelWriter& writer, const Problem& problem, int64_t queries, int64_t keys,
                              int64_t score_columns, int64_t result_columns);
/// The attributes, `shape(p)`, and if there are such, `bias(p)` and `hidden_score(p)`.
void write_attention(KernelWriter& writer, const Problem& problem);

}  // namespace ingot::cuda
