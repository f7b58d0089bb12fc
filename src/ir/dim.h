#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ingot {

/// A closed interval. The extremes of int64_t stand for "no bound".
struct Range {
  static constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();
  int64_t min = 0;
  int64_t max = kUnbounded;
  bool operator==(const Range&) const = default;
};

/// An integer that is not known until shapes are set, or until a step has run.
struct Symbol {
  int id;            ///< Its place in the graph's SymbolTable, and in the values given to Dim::evaluate.
  std::string name;  ///< An identifier, unique in the table.
  Range range;
  int64_t typical;  ///< The value to tune for: the profile's opt.
};

/// An integer expression over symbols: a polynomial in atoms, in one normal form.
///
/// Symbols carry their ranges, so expressions simplify and facts are proved with no context. `a == b` means
/// "provably equal"; `a != b` means only "not provably equal". Constants allocate nothing. Immutable and thread-safe.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}
  explicit Dim(Symbol symbol);

  bool is_constant() const { return !terms_; }
  std::optional<int64_t> constant() const { return terms_ ? std::nullopt : std::optional(constant_); }
  /// Non-null if the expression is exactly one symbol.
  const Symbol* symbol() const;

  /// Holds every value that the expression can take; not always the tightest such interval.
  Range range() const;
  /// The value when every symbol is at its typical value.
  int64_t typical() const;
  /// The largest integer that provably divides every value; 0 for the constant 0.
  int64_t divisor() const;
  /// `symbols` is indexed by Symbol::id.
  int64_t evaluate(std::span<const int64_t> symbols) const { return terms_ ? evaluate_terms(symbols) : constant_; }
  /// Replaces each symbol and simplifies again.
  Dim substitute(const std::function<Dim(const Symbol&)>& replacement) const;
  void for_each_symbol(const std::function<void(const Symbol&)>& visit) const;

  /// Valid as a C++ expression too, given the functions floor_div, min, max and broadcast.
  /// `spell` names the symbols; by default they go by Symbol::name.
  std::string text(const std::function<std::string(const Symbol&)>& spell = {}) const;
  uint64_t hash() const;

  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a) { return Dim(0) - a; }

  struct Terms;

 private:
  friend struct DimAccess;
  int64_t evaluate_terms(std::span<const int64_t> symbols) const;

  int64_t constant_ = 0;
  std::shared_ptr<const Terms> terms_;
};

/// Rounds toward minus infinity. Division by zero gives zero.
Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
/// a - floor_div(a, b) * b.
Dim mod(const Dim& a, const Dim& b);
/// a / b, if b provably divides a.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// The extent that two broadcast operands give: b where a is 1, else a. They are taken to be 1 or equal.
Dim broadcast(const Dim& a, const Dim& b);

/// 1 or 0.
Dim is_less(const Dim& a, const Dim& b);
Dim is_equal(const Dim& a, const Dim& b);
bool provably_less_equal(const Dim& a, const Dim& b);
bool provably_different(const Dim& a, const Dim& b);

inline std::string format_as(const Dim& dim) { return dim.text(); }

using Shape = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
/// Row-major strides, in elements.
std::vector<Dim> dense_strides(std::span<const Dim> shape);
std::vector<int64_t> evaluate(std::span<const Dim> dims, std::span<const int64_t> symbols);
std::vector<int64_t> typical(std::span<const Dim> dims);
std::optional<std::vector<int64_t>> constants(std::span<const Dim> dims);
inline Shape to_shape(std::span<const int64_t> extents) { return {extents.begin(), extents.end()}; }

/// The symbols of a graph and of all its regions.
class SymbolTable {
 public:
  /// A new symbol. `name` may be any text: it is made into a unique identifier.
  Dim add(std::string_view name, Range range, int64_t typical);
  /// Each is a bare symbol, at the index of its id.
  std::span<const Dim> all() const { return symbols_; }
  std::vector<int64_t> typical_values() const { return typical(symbols_); }

 private:
  std::vector<Dim> symbols_;
};

}  // namespace ingot
