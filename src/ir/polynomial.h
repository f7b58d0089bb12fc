#pragma once

// The representation of Dim, shared by the files that implement it.

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "ir/dim.h"

namespace ingot {

/// A factor that multiplication cannot take apart.
struct Atom {
  enum class Kind : uint8_t { symbol, floor_div, min, max, broadcast };

  Kind kind;
  Symbol symbol;
  /// Dividend and divisor, or two or more sorted operands.
  std::vector<Dim> operands;

  Range range;
  int64_t typical = 0;
  uint64_t hash = 0;
  int64_t size = 1;  ///< Atoms in the expression, written out as a tree.
  int depth = 0;
};
using AtomPtr = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient;
  std::vector<AtomPtr> factors;  ///< Sorted. Empty in the constant term.
};

/// The terms other than the constant, highest degree first, with what is worth computing only once.
struct Dim::Terms {
  std::vector<Term> list;
  Range range;
  int64_t typical = 0;
  uint64_t hash = 0;
  int64_t size = 0;
  int depth = 0;
};

struct DimAccess {
  static constexpr int kMaxDepth = 200;

  static int64_t offset(const Dim& dim) { return dim.constant_; }
  static std::span<const Term> terms(const Dim& dim) {
    return dim.terms_ ? std::span<const Term>(dim.terms_->list) : std::span<const Term>();
  }
  /// The normal form of the sum of `terms`, which may come in any order.
  static Dim sum(std::vector<Term> terms, int64_t offset = 0);
  /// An atom of operands that are already simplified.
  static Dim apply(Atom::Kind kind, std::vector<Dim> operands);
  /// A total order that is the same in every process.
  static std::strong_ordering compare(const Dim& a, const Dim& b);
};

std::strong_ordering compare(const Atom& a, const Atom& b);
inline bool precedes(const AtomPtr& a, const AtomPtr& b) { return compare(*a, *b) < 0; }

/// Rounds toward minus infinity, and gives zero for a divisor of zero.
int64_t floor_quotient(int64_t a, int64_t b);

inline bool is_bound(int64_t limit) { return limit != Range::kUnbounded && limit != -Range::kUnbounded - 1; }

}  // namespace ingot
