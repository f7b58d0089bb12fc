// Polynomial arithmetic, evaluation and printing. dim_algebra.cpp has division, extrema and proofs.

#include "ir/dim.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>

#include "ir/polynomial.h"
#include "support/error.h"
#include "support/hash.h"

namespace ingot {
namespace {

constexpr int64_t kHighest = Range::kUnbounded;
constexpr int64_t kLowest = -kHighest - 1;
constexpr int64_t kMaxAtoms = 100'000;
constexpr std::array<std::string_view, 5> kAtomNames = {"", "floor_div", "min", "max", "broadcast"};

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "shape arithmetic overflows 64 bits: {} + {}", a, b);
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  require(!__builtin_mul_overflow(a, b, &product), "shape arithmetic overflows 64 bits: {} * {}", a, b);
  return product;
}

int64_t saturating_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) return a < 0 ? kLowest : kHighest;
  return sum;
}

int64_t saturating_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return (a < 0) != (b < 0) ? kLowest : kHighest;
  return product;
}

Range operator+(Range a, Range b) {
  return {a.min == kLowest || b.min == kLowest ? kLowest : saturating_add(a.min, b.min),
          a.max == kHighest || b.max == kHighest ? kHighest : saturating_add(a.max, b.max)};
}

Range operator*(Range a, Range b) {
  const auto times = [](int64_t x, int64_t y) {
    if (x == 0 || y == 0 || (is_bound(x) && is_bound(y))) return saturating_mul(x, y);
    return (x < 0) != (y < 0) ? kLowest : kHighest;
  };
  const auto [low, high] =
      std::minmax({times(a.min, b.min), times(a.min, b.max), times(a.max, b.min), times(a.max, b.max)});
  return {low, high};
}

Range quotient_range(Range a, Range b) {
  if (b.min < 0) return {kLowest, kHighest};
  const int64_t smallest = std::max<int64_t>(b.min, 1);
  Range result{a.min == kLowest ? kLowest : floor_quotient(a.min, a.min < 0 ? smallest : b.max),
               a.max == kHighest ? kHighest : floor_quotient(a.max, a.max < 0 ? b.max : smallest)};
  if (b.min == 0) result = {std::min<int64_t>(result.min, 0), std::max<int64_t>(result.max, 0)};
  return result;
}

Range combine_ranges(Atom::Kind kind, Range a, Range b) {
  if (kind == Atom::Kind::floor_div) return quotient_range(a, b);
  if (kind == Atom::Kind::min) return {std::min(a.min, b.min), std::min(a.max, b.max)};
  if (kind == Atom::Kind::max) return {std::max(a.min, b.min), std::max(a.max, b.max)};
  return {std::min(a.min, b.min), std::max(a.max, b.max)};
}

int64_t combine_values(Atom::Kind kind, int64_t a, int64_t b) {
  if (kind == Atom::Kind::floor_div) return floor_quotient(a, b);
  if (kind == Atom::Kind::min) return std::min(a, b);
  if (kind == Atom::Kind::max) return std::max(a, b);
  return a == 1 ? b : a;
}

Dim combine_dims(Atom::Kind kind, const Dim& a, const Dim& b) {
  if (kind == Atom::Kind::floor_div) return floor_div(a, b);
  if (kind == Atom::Kind::min) return min(a, b);
  if (kind == Atom::Kind::max) return max(a, b);
  return broadcast(a, b);
}

/// Folds `combine` over what `of` gives for each operand.
auto fold_operands(const Atom& atom, auto combine, auto of) {
  auto result = of(atom.operands.front());
  for (const Dim& operand : std::span(atom.operands).subspan(1)) result = combine(atom.kind, result, of(operand));
  return result;
}

int64_t evaluate_atom(const Atom& atom, std::span<const int64_t> symbols) {
  if (atom.kind != Atom::Kind::symbol) {
    return fold_operands(atom, combine_values, [&](const Dim& operand) { return operand.evaluate(symbols); });
  }
  invariant(static_cast<size_t>(atom.symbol.id) < symbols.size(), "a symbol has no value");
  return symbols[atom.symbol.id];
}

/// Graded lexicographic order, which multiplication preserves: long division depends on that.
std::strong_ordering compare_monomials(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return b.factors.size() <=> a.factors.size();
  for (size_t i = 0; i < a.factors.size(); ++i) {
    if (const auto order = compare(*a.factors[i], *b.factors[i]); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

std::vector<Term> all_terms(const Dim& dim) {
  const auto terms = DimAccess::terms(dim);
  std::vector<Term> all(terms.begin(), terms.end());
  if (DimAccess::offset(dim) != 0) all.push_back({DimAccess::offset(dim), {}});
  return all;
}

void summarize(Dim::Terms& terms, int64_t offset) {
  terms.range = {offset, offset};
  terms.typical = offset;
  terms.hash = offset;
  for (const Term& term : terms.list) {
    Range range{term.coefficient, term.coefficient};
    int64_t typical = term.coefficient;
    terms.hash = hash_combine(terms.hash, term.coefficient);
    for (const AtomPtr& factor : term.factors) {
      range = range * factor->range;
      typical = saturating_mul(typical, factor->typical);
      terms.hash = hash_combine(terms.hash, factor->hash);
      terms.size += factor->size;
      terms.depth = std::max(terms.depth, factor->depth);
    }
    terms.range = terms.range + range;
    terms.typical = saturating_add(terms.typical, typical);
  }
  if (terms.size > kMaxAtoms || terms.depth > DimAccess::kMaxDepth) {
    unsupported("a shape expression has more than {} factors or {} levels", kMaxAtoms, DimAccess::kMaxDepth);
  }
}

std::string atom_text(const Atom& atom, const std::function<std::string(const Symbol&)>& spell) {
  if (atom.kind == Atom::Kind::symbol) return spell ? spell(atom.symbol) : atom.symbol.name;
  const auto call = [](Atom::Kind kind, const std::string& a, const std::string& b) {
    return fmt::format("{}({}, {})", kAtomNames[static_cast<int>(kind)], a, b);
  };
  return fold_operands(atom, call, [&](const Dim& operand) { return operand.text(spell); });
}

std::string to_identifier(std::string_view text) {
  std::string name(text);
  std::ranges::replace_if(name, [](unsigned char c) { return c > 127 || !std::isalnum(c); }, '_');
  if (std::ranges::contains(kAtomNames, name) || std::isdigit(name.front())) name.insert(0, "d");
  return name;
}

}  // namespace

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return saturating_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (a.kind == Atom::Kind::symbol)
    return std::tie(a.symbol.id, a.symbol.name) <=> std::tie(b.symbol.id, b.symbol.name);
  return std::lexicographical_compare_three_way(a.operands.begin(), a.operands.end(), b.operands.begin(),
                                                b.operands.end(), DimAccess::compare);
}

std::strong_ordering DimAccess::compare(const Dim& a, const Dim& b) {
  if (a.terms_ != b.terms_) {
    const auto left = terms(a);
    const auto right = terms(b);
    if (left.size() != right.size()) return right.size() <=> left.size();
    for (size_t i = 0; i < left.size(); ++i) {
      if (const auto order = compare_monomials(left[i], right[i]); order != 0) return order;
      if (left[i].coefficient != right[i].coefficient) return left[i].coefficient <=> right[i].coefficient;
    }
  }
  return a.constant_ <=> b.constant_;
}

Dim DimAccess::sum(std::vector<Term> terms, int64_t offset) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_monomials(a, b) < 0; });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset = checked_add(offset, term.coefficient);
    } else if (!merged.empty() && compare_monomials(merged.back(), term) == 0) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });

  Dim result(offset);
  if (merged.empty()) return result;
  auto shared = std::make_shared<Dim::Terms>(std::move(merged));
  summarize(*shared, offset);
  result.terms_ = std::move(shared);
  return result;
}

Dim DimAccess::apply(Atom::Kind kind, std::vector<Dim> operands) {
  Atom atom{.kind = kind, .operands = std::move(operands), .hash = static_cast<uint64_t>(kind)};
  atom.range = fold_operands(atom, combine_ranges, [](const Dim& operand) { return operand.range(); });
  if (atom.range.min == atom.range.max) return atom.range.min;
  atom.typical = fold_operands(atom, combine_values, [](const Dim& operand) { return operand.typical(); });
  for (const Dim& operand : atom.operands) {
    atom.hash = hash_combine(atom.hash, operand.hash());
    if (!operand.terms_) continue;
    atom.size += operand.terms_->size;
    atom.depth = std::max(atom.depth, operand.terms_->depth + 1);
  }
  return sum({{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

Dim::Dim(Symbol symbol) {
  Atom atom{.kind = Atom::Kind::symbol, .range = symbol.range, .typical = symbol.typical};
  atom.hash = hash_combine(0, symbol.id);
  atom.symbol = std::move(symbol);
  *this = DimAccess::sum({{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

const Symbol* Dim::symbol() const {
  if (!terms_ || constant_ != 0 || terms_->size != 1 || terms_->list.front().coefficient != 1) return nullptr;
  return &terms_->list.front().factors.front()->symbol;
}

Range Dim::range() const { return terms_ ? terms_->range : Range{constant_, constant_}; }

int64_t Dim::typical() const { return terms_ ? terms_->typical : constant_; }

uint64_t Dim::hash() const { return terms_ ? terms_->hash : constant_; }

int64_t Dim::divisor() const {
  const auto magnitude = [](int64_t value) { return value == kLowest ? int64_t{1} << 62 : std::abs(value); };
  int64_t result = magnitude(constant_);
  for (const Term& term : DimAccess::terms(*this)) result = std::gcd(result, magnitude(term.coefficient));
  return result;
}

// Saturates, so that an absurd size fails to allocate instead of wrapping around to a small one.
int64_t Dim::evaluate_terms(std::span<const int64_t> symbols) const {
  __int128_t sum = constant_;
  for (const Term& term : terms_->list) {
    int64_t value = term.coefficient;
    for (const AtomPtr& factor : term.factors) value = saturating_mul(value, evaluate_atom(*factor, symbols));
    sum += value;
  }
  return static_cast<int64_t>(std::clamp<__int128_t>(sum, kLowest, kHighest));
}

Dim Dim::substitute(const std::function<Dim(const Symbol&)>& replacement) const {
  const auto substituted = [&](const Dim& operand) { return operand.substitute(replacement); };
  Dim sum = constant_;
  for (const Term& term : DimAccess::terms(*this)) {
    Dim value = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      value = value * (factor->kind == Atom::Kind::symbol ? replacement(factor->symbol)
                                                          : fold_operands(*factor, combine_dims, substituted));
    }
    sum = sum + value;
  }
  return sum;
}

void Dim::for_each_symbol(const std::function<void(const Symbol&)>& visit) const {
  for (const Term& term : DimAccess::terms(*this)) {
    for (const AtomPtr& factor : term.factors) {
      if (factor->kind == Atom::Kind::symbol) visit(factor->symbol);
      for (const Dim& operand : factor->operands) operand.for_each_symbol(visit);
    }
  }
}

std::string Dim::text(const std::function<std::string(const Symbol&)>& spell) const {
  if (!terms_) return std::to_string(constant_);
  std::string text;
  for (const Term& term : all_terms(*this)) {
    const bool subtract = term.coefficient < 0 && term.coefficient != kLowest;
    const int64_t coefficient = subtract ? -term.coefficient : term.coefficient;
    if (!text.empty()) {
      text += subtract ? " - " : " + ";
    } else if (subtract) {
      text += '-';
    }
    std::vector<std::string> factors;
    if (coefficient != 1 || term.factors.empty()) factors.push_back(std::to_string(coefficient));
    for (const AtomPtr& factor : term.factors) factors.push_back(atom_text(*factor, spell));
    text += fmt::to_string(fmt::join(factors, " * "));
  }
  return text;
}

bool operator==(const Dim& a, const Dim& b) { return a.hash() == b.hash() && DimAccess::compare(a, b) == 0; }

Dim operator+(const Dim& a, const Dim& b) {
  if (!a.terms_ && !b.terms_) return checked_add(a.constant_, b.constant_);
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms = all_terms(a);
  std::ranges::copy(DimAccess::terms(b), std::back_inserter(terms));
  return DimAccess::sum(std::move(terms), b.constant_);
}

Dim operator-(const Dim& a, const Dim& b) { return a == b ? 0 : a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (!a.terms_ && !b.terms_) return checked_mul(a.constant_, b.constant_);
  if (a == 1) return b;
  if (b == 1) return a;
  const std::vector<Term> left = all_terms(a);
  const std::vector<Term> right = all_terms(b);
  if (left.size() * right.size() > kMaxAtoms) unsupported("a shape expression has more than {} terms", kMaxAtoms);
  std::vector<Term> terms;
  for (const Term& x : left) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back(checked_mul(x.coefficient, y.coefficient));
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), precedes);
    }
  }
  return DimAccess::sum(std::move(terms));
}

Dim product(std::span<const Dim> dims) { return std::accumulate(dims.begin(), dims.end(), Dim(1), std::multiplies()); }

std::vector<Dim> dense_strides(std::span<const Dim> shape) {
  std::vector<Dim> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

std::vector<int64_t> evaluate(std::span<const Dim> dims, std::span<const int64_t> symbols) {
  std::vector<int64_t> values(dims.size());
  std::ranges::transform(dims, values.begin(), [&](const Dim& dim) { return dim.evaluate(symbols); });
  return values;
}

std::vector<int64_t> typical(std::span<const Dim> dims) {
  std::vector<int64_t> values(dims.size());
  std::ranges::transform(dims, values.begin(), &Dim::typical);
  return values;
}

std::optional<std::vector<int64_t>> constants(std::span<const Dim> dims) {
  if (!std::ranges::all_of(dims, &Dim::is_constant)) return std::nullopt;
  return typical(dims);
}

Dim SymbolTable::add(std::string_view name, Range range, int64_t typical) {
  require(range.min <= range.max, "the range of '{}' is empty: [{}, {}]", name, range.min, range.max);
  const int id = static_cast<int>(symbols_.size());
  std::string unique = to_identifier(name);
  while (std::ranges::any_of(symbols_, [&](const Dim& other) { return other.symbol()->name == unique; })) {
    unique += fmt::format("_{}", id);
  }
  return symbols_.emplace_back(Symbol{id, std::move(unique), range, std::clamp(typical, range.min, range.max)});
}

}  // namespace ingot
