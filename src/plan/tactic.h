#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "support/blob.h"

namespace ingot {

/// A tensor in memory, as a kernel sees it. The address that it is given is that of the first element.
struct Operand {
  Type type;
  std::vector<Dim> strides;  ///< In elements. Zero where it is broadcast; an input's may be negative.
  int64_t alignment = 256;   ///< Of the address, in bytes.
  bool constant = false;     ///< Weights: the same in every run, and written by no step.

  bool is_dense() const;
};

/// The work of one step: a fused group, as a small graph whose inputs and outputs are in memory.
///
/// A group has at most one core: a node that is not elementwise, a view, indexing (Concat, Pad, Gather) or a source.
/// Nodes ahead of the core are its prologue. Those after it are its epilogue, in which the core's result passes through
/// Map and Cast nodes only. Its only Constant nodes have one element. FusionRules says which groups a back end gets,
/// and may ask for blocks with further cores.
struct Problem {
  Region group;
  std::vector<Operand> inputs, outputs;

  /// Null for a pointwise group.
  const Node* core() const;
  /// The index of the input that `value` is, or -1 if the group computes it.
  int input_index(Value value) const;
  /// Equal for equal problems, wherever they occur: the timing cache's key.
  std::string key() const;
};

/// One way to solve a problem. Plain data, which the timing cache and the engine file share.
struct Tactic {
  std::string name;
  std::map<std::string, int64_t> parameters;

  int64_t operator[](const std::string& parameter) const;
  bool operator==(const Tactic&) const = default;
};

/// "matrix_wgmma(stages=4, tile_m=128)"
std::string format_as(const Tactic& tactic);

/// A tactic that is right for every shape that the problem's symbols allow.
struct Candidate {
  Tactic tactic;
  double estimate_us = 0;  ///< The cost model's time at the typical shape.
  Dim workspace = 0;       ///< Bytes of scratch memory.
  bool library = false;    ///< Calls another vendor's library, so must win by a margin.
};

/// Machine code, by the digest of its source.
using CodeStore = std::map<std::string, Blob>;

}  // namespace ingot
