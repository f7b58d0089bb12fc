// Division, extrema and proofs about Dims.

#include <algorithm>
#include <numeric>

#include "ir/dim.h"
#include "ir/polynomial.h"
#include "support/error.h"

namespace ingot {
namespace {

using Kind = Atom::Kind;

Dim to_dim(const Term& term) { return DimAccess::sum({term}); }

/// The atom of a term of degree one, if it is of that kind.
const Atom* lone_atom(const Term& term, Kind kind) {
  return term.factors.size() == 1 && term.factors.front()->kind == kind ? term.factors.front().get() : nullptr;
}

Term leading_term(const Dim& dim) {
  return dim.is_constant() ? Term{DimAccess::offset(dim), {}} : DimAccess::terms(dim).front();
}

/// Proves that expressions are not negative, by replacing one atom after another with a bound of it.
class Prover {
 public:
  bool is_nonnegative(const Dim& dim) {
    if (dim.range().min >= 0) return true;
    if (dim.typical() < 0 || --steps_left_ < 0) return false;

    // dim = atom * slope + rest
    const Atom& atom = next_atom(dim);
    std::vector<Term> with;
    std::vector<Term> without;
    for (Term term : DimAccess::terms(dim)) {
      const auto found = std::ranges::find_if(term.factors, [&](const AtomPtr& f) { return compare(*f, atom) == 0; });
      const bool has_atom = found != term.factors.end();
      if (has_atom) term.factors.erase(found);
      (has_atom ? with : without).push_back(std::move(term));
    }
    return eliminate(atom, DimAccess::sum(std::move(with)), DimAccess::sum(std::move(without), DimAccess::offset(dim)));
  }

 private:
  /// Atoms that need a proof for every operand go first, so that the others can choose differently in each.
  static const Atom& next_atom(const Dim& dim) {
    const Atom* best = DimAccess::terms(dim).front().factors.front().get();
    std::pair best_rank(false, -1);
    for (const Term& term : DimAccess::terms(dim)) {
      for (const AtomPtr& factor : term.factors) {
        const bool splits = factor->kind == (term.coefficient > 0 ? Kind::min : Kind::max);
        if (const std::pair rank(splits, factor->depth); rank > best_rank) {
          best = factor.get();
          best_rank = rank;
        }
      }
    }
    return *best;
  }

  bool eliminate(const Atom& atom, const Dim& slope, const Dim& rest) {
    const bool rising = is_nonnegative(slope);
    const bool falling = !rising && is_nonnegative(-slope);
    const auto holds_at = [&](const Dim& value) { return is_nonnegative(value * slope + rest); };

    if ((atom.kind == Kind::max && rising) || (atom.kind == Kind::min && falling)) {
      return std::ranges::any_of(atom.operands, holds_at);
    }
    if (atom.kind != Kind::symbol && atom.kind != Kind::floor_div) return std::ranges::all_of(atom.operands, holds_at);
    if (!rising && !falling) return false;

    if (atom.kind == Kind::floor_div) {
      const Dim& a = atom.operands[0];
      const Dim& b = atom.operands[1];
      // a - b < b * floor_div(a, b) <= a, and an integer above -1 is not negative.
      if (b.range().min > 0 && is_nonnegative((rising ? a - b + 1 : a) * slope + b * rest + b - 1)) return true;
      if (falling && b.range().min >= 0 && a.range().min >= 0 && holds_at(a)) return true;
    }
    const int64_t bound = rising ? atom.range.min : atom.range.max;
    return is_bound(bound) && holds_at(bound);
  }

  int steps_left_ = 64;
};

/// Whether a + gap <= b.
bool prove_gap(const Dim& a, int64_t gap, const Dim& b) {
  if (a.range().max <= b.range().min && (gap == 0 || a.range().max < b.range().min)) return true;
  if (a.typical() > b.typical() || (a.is_constant() && b.is_constant())) return false;
  try {
    return Prover().is_nonnegative(b - a - gap);
  } catch (const Error&) {
    return false;  // The proof overflowed.
  }
}

/// `remainder` has no coefficient as large as `divisor`, and a constant in [0, divisor).
Dim divide_remainder(const Dim& remainder, int64_t divisor) {
  if (remainder.is_constant()) return 0;
  const int64_t offset = DimAccess::offset(remainder);
  if (const int64_t common = std::gcd((remainder - offset).divisor(), divisor); common > 1) {
    return floor_div(floor_div(remainder - offset, common) + offset / common, divisor / common);
  }
  for (const Term& term : DimAccess::terms(remainder)) {
    const Atom* inner = lone_atom(term, Kind::floor_div);
    if (!inner || term.coefficient != 1 || !inner->operands[1].is_constant()) continue;
    const Dim& inner_divisor = inner->operands[1];
    if (inner_divisor.typical() > (int64_t{1} << 40) / divisor) continue;
    return floor_div(inner->operands[0] + (remainder - to_dim(term)) * inner_divisor, inner_divisor * divisor);
  }
  return DimAccess::apply(Kind::floor_div, {remainder, divisor});
}

Dim divide_by_positive(const Dim& a, int64_t divisor) {
  std::vector<Term> whole;
  std::vector<Term> remainder;
  for (const Term& term : DimAccess::terms(a)) {
    whole.push_back({term.coefficient / divisor, term.factors});
    remainder.push_back({term.coefficient % divisor, term.factors});
  }
  const int64_t offset = DimAccess::offset(a);
  const int64_t left_over = offset % divisor + (offset % divisor < 0 ? divisor : 0);
  return DimAccess::sum(std::move(whole), floor_quotient(offset, divisor)) +
         divide_remainder(DimAccess::sum(std::move(remainder), left_over), divisor);
}

/// Appends operands whose extremum of that kind is `dim`: min(a, b) + c gives a + c and b + c.
void flatten_extremum(Kind kind, const Dim& dim, std::vector<Dim>& operands) {
  const Kind opposite = kind == Kind::min ? Kind::max : Kind::min;
  if (const auto terms = DimAccess::terms(dim); terms.size() == 1) {
    if (const Atom* atom = lone_atom(terms[0], terms[0].coefficient > 0 ? kind : opposite)) {
      for (const Dim& operand : atom->operands) {
        operands.push_back(operand * terms[0].coefficient + DimAccess::offset(dim));
      }
      return;
    }
  }
  operands.push_back(dim);
}

Dim apply_sorted(Kind kind, std::vector<Dim> operands) {
  std::ranges::sort(operands, [](const Dim& a, const Dim& b) { return DimAccess::compare(a, b) < 0; });
  operands.erase(std::ranges::unique(operands).begin(), operands.end());
  return operands.size() == 1 ? operands.front() : DimAccess::apply(kind, std::move(operands));
}

Dim extremum(Kind kind, const Dim& a, const Dim& b) {
  const auto beats = [&](const Dim& x, const Dim& y) {
    return kind == Kind::min ? provably_less_equal(x, y) : provably_less_equal(y, x);
  };
  if (beats(a, b)) return a;
  if (beats(b, a)) return b;

  std::vector<Dim> candidates;
  flatten_extremum(kind, a, candidates);
  flatten_extremum(kind, b, candidates);
  std::vector<Dim> kept;
  for (const Dim& candidate : candidates) {
    if (std::ranges::any_of(kept, [&](const Dim& other) { return beats(other, candidate); })) continue;
    std::erase_if(kept, [&](const Dim& other) { return beats(candidate, other); });
    kept.push_back(candidate);
  }

  // A common factor moves outside, where divisor() and exact_div() see it.
  int64_t common = 0;
  for (const Dim& operand : kept) common = std::gcd(common, operand.divisor());
  if (common <= 1) return apply_sorted(kind, std::move(kept));
  for (Dim& operand : kept) operand = floor_div(operand, common);
  return apply_sorted(kind, std::move(kept)) * common;
}

}  // namespace

Dim floor_div(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return floor_quotient(a.typical(), b.typical());
  if (a == 0 || b == 0) return 0;
  if (b.range().max < 0) return floor_div(-a, -b);
  if (const auto divisor = b.constant()) return divide_by_positive(a, *divisor);
  if (b.range().min >= 0) {
    if (const auto quotient = exact_div(a, b)) return *quotient * min(b, 1);
    if (provably_less_equal(0, a) && prove_gap(a, 1, b)) return 0;
  }
  const int64_t common = std::gcd(a.divisor(), b.divisor());
  return DimAccess::apply(Kind::floor_div, {floor_div(a, common), floor_div(b, common)});
}

Dim ceil_div(const Dim& a, const Dim& b) {
  if (b.range().min > 0 && !(a.is_constant() && b.is_constant())) return floor_div(a + b - 1, b);
  return -floor_div(-a, b);
}

Dim mod(const Dim& a, const Dim& b) { return a - floor_div(a, b) * b; }

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  if (b == -1) return -a;
  const Term divisor = leading_term(b);
  Dim quotient = 0;
  for (Dim rest = a; rest != 0;) {
    const Term lead = leading_term(rest);
    if (lead.coefficient % divisor.coefficient != 0) return std::nullopt;
    if (!std::ranges::includes(lead.factors, divisor.factors, precedes)) return std::nullopt;
    Term step{lead.coefficient / divisor.coefficient, {}};
    std::ranges::set_difference(lead.factors, divisor.factors, std::back_inserter(step.factors), precedes);
    quotient = quotient + to_dim(step);
    rest = rest - to_dim(step) * b;
  }
  return quotient;
}

Dim min(const Dim& a, const Dim& b) { return extremum(Kind::min, a, b); }

Dim max(const Dim& a, const Dim& b) { return extremum(Kind::max, a, b); }

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1 || (b.is_constant() && !a.is_constant())) return b;
  if (provably_different(a, 1)) return a;
  if (provably_different(b, 1)) return b;

  std::vector<Dim> operands;
  for (const Dim& dim : {a, b}) {
    const Term lead = leading_term(dim);
    const Atom* nested = lone_atom(lead, Kind::broadcast);
    if (nested && lead.coefficient == 1 && dim == to_dim(lead)) {
      std::ranges::copy(nested->operands, std::back_inserter(operands));
    } else {
      operands.push_back(dim);
    }
  }
  return apply_sorted(Kind::broadcast, std::move(operands));
}

Dim is_less(const Dim& a, const Dim& b) {
  if (prove_gap(a, 1, b)) return 1;
  if (provably_less_equal(b, a)) return 0;
  return min(max(b - a, 0), 1);
}

Dim is_equal(const Dim& a, const Dim& b) { return 1 - is_less(a, b) - is_less(b, a); }

bool provably_less_equal(const Dim& a, const Dim& b) { return a == b || prove_gap(a, 0, b); }

bool provably_different(const Dim& a, const Dim& b) {
  if (a.typical() == b.typical()) return false;
  if (prove_gap(a, 1, b) || prove_gap(b, 1, a)) return true;
  // 2 * n is never 1.
  const int64_t step = std::gcd((a - DimAccess::offset(a)).divisor(), (b - DimAccess::offset(b)).divisor());
  return step > 1 && (DimAccess::offset(a) % step - DimAccess::offset(b) % step) % step != 0;
}

}  // namespace ingot
