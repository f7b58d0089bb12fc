#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// Facts about extents that must hold. One that is refuted throws; one that cannot be decided is collected.
class Requirements {
 public:
  void less_equal(const Dim& a, const Dim& b, std::string_view what);
  void equal(const Dim& a, const Dim& b, std::string_view what);
  /// `from` is 1 or `to`.
  void broadcasts(const Dim& from, const Dim& to, std::string_view what);

  std::vector<Check> undecided;
};

/// The result types of `op`. Errors name the operator and its operands' types.
std::vector<Type> infer(const Op& op, std::span<const Value> inputs, Requirements& requirements);

}  // namespace ingot
