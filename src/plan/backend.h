#pragma once

// The build-time half of a back end. It needs no device; device.h has the half that does.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "plan/tactic.h"

namespace ingot {

class Uses;

/// What the user allows tactics to do.
struct TacticOptions {
  bool tf32 = true;
  bool cublas = true;
  bool cudnn = true;
  int64_t workspace_limit = Range::kUnbounded;
};

/// Which groups the planner may form for a back end. Whatever the answers, it always gets pointwise groups, made of
/// Map, Cast, Bitcast, Iota, DimValues and broadcast scalars over operands of any strides and of the result's shape;
/// and any other primitive alone, with the casts between f32 and the dtypes that its operands are stored in.
class FusionRules {
 public:
  virtual ~FusionRules() = default;

  /// Whether views of computed values, Concat, Pad and Gather may stand among pointwise nodes.
  virtual bool inlines_indexing() const = 0;
  /// Whether pointwise nodes may compute `core`'s input inside its kernel.
  virtual bool takes_prologue(const Node& core, int input) const = 0;
  /// Whether `epilogue` can run inside `core`'s kernel. It is Map and Cast nodes in order, of which only the last is
  /// read from outside. Their other operands come from memory, with any strides, or are broadcast scalars.
  virtual bool takes_epilogue(const Node& core, std::span<const Node* const> epilogue) const = 0;
  /// The nodes, in order from `core` on, of a pattern with further cores that the back end has one kernel for. Only the
  /// last may be read from outside. An epilogue may follow.
  virtual std::vector<const Node*> fused_block(const Node& /*core*/, const Uses& /*uses*/) const { return {}; }
  /// A core that reads the result of `group`, perhaps through a cast to its storage, and that the group's kernel can
  /// run too, with its epilogue. The group's own result is still written if anything else reads it.
  virtual const Node* sequel(std::span<const Node* const> /*group*/, const Uses& /*uses*/) const { return nullptr; }
  /// Whether `core` works well on an input in memory that is not dense, or is stored narrower than its type.
  /// If not, it gets a copy.
  virtual bool reads_in_place(const Node& core, int input, const Operand& operand) const = 0;
  /// The same for its result. A pointwise group writes with any strides.
  virtual bool writes_in_place(const Node& core, const Operand& operand) const = 0;
};

struct Choice {
  const Problem* problem;
  Tactic tactic;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// "reference", "cpu", or a GPU architecture such as "sm_90". A plan runs only on its own target.
  virtual std::string target() const = 0;

  /// The last rewrite before planning. Decomposes the composites that this back end has no kernel for.
  virtual Graph lower(const Graph& graph) const = 0;
  virtual const FusionRules& fusion_rules() const = 0;
  /// Whether its executor can run the steps of a wave side by side.
  virtual bool overlaps_steps() const { return false; }

  /// Best estimate first. At least one needs no workspace; none at all means "not supported".
  virtual std::vector<Candidate> candidates(const Problem& problem, const TacticOptions& options) const = 0;

  /// Lets a tactic store constant input `input` in a form of its own. `value` is dense, in the operand's shape.
  /// The kernel then gets the address of the answer's first byte. Asked only where `packs` is true.
  virtual bool packs(const Choice& /*choice*/, int /*input*/) const { return false; }
  virtual Blob pack(const Choice& /*choice*/, int /*input*/, const Tensor& value) const { return value.bytes; }

  /// Adds the machine code that these choices need to `code`, on all cores.
  virtual void compile(std::span<const Choice> /*choices*/, CodeStore& /*code*/) const {}
};

}  // namespace ingot
