#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/family.h"

namespace ingot::cuda {

/// How a Conv or MatMul group is divided between a library, which computes
///
///     relu(product + bias + residual)
///
/// or as much of that as the group has, and a pointwise kernel of ours for the rest of the epilogue.
struct Division {
  int left, right;  ///< The inputs that are the core's operands.
  std::optional<int> bias, residual;
  bool relu = false;

  Value handover;             ///< The value of the group that the library computes.
  Operand result;             ///< How it stores that.
  bool in_workspace = false;  ///< At its start, and otherwise in the group's output.

  /// Where the library's own scratch memory starts in the workspace.
  Dim scratch_offset() const;
  void* result_address(const Invocation& call) const { return in_workspace ? call.workspace : call.outputs[0]; }
};

struct LibraryAbilities {
  bool widens;      ///< It can give f32 for narrower operands.
  bool fuses;       ///< It can add a bias.
  bool needs_bias;  ///< It fuses nothing else without one.
  bool (*can_write)(const Problem& problem, const Operand& output);
};

/// Empty unless the core's operands are inputs in f16, bf16 or f32, aligned, never empty and below 2^31 elements.
std::optional<Division> divide(const Problem& problem, const LibraryAbilities& library);

/// The kernel for the rest of the epilogue, if there is any.
std::vector<Launch> remaining_launches(const Problem& problem, const Division& division, const Target& target);

/// For a library that does `multiplications` and is given `scratch` bytes. The tactic has the parameter "tf32".
Candidate library_candidate(const Problem& problem, const Division& division, Tactic tactic, double multiplications,
                            const Dim& scratch, const Target& target);

/// Whether a product is large enough for a library to make up for launches that overlap nothing. Where Ingot has no
/// tensor-core kernel, far smaller ones are.
bool is_worth_a_library(double multiplications, bool has_own_tensor_kernel);

}  // namespace ingot::cuda
