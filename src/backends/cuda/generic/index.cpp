#include "backends/cuda/generic/index.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <set>

namespace ingot::cuda {
namespace {

constexpr int64_t kLargestInt = std::numeric_limits<int>::max();

Index index_of(const Variable& variable) {
  Index index;
  index.terms.push_back({&variable, 1});
  return index;
}

double magnitude(const Dim& dim) {
  const Range range = dim.range();
  return std::max(std::abs(static_cast<double>(range.min)), std::abs(static_cast<double>(range.max)));
}

/// Whether every partial sum does.
bool fits_int(const Index& index) {
  double sum = magnitude(index.base) + magnitude(index.constant);
  for (const auto& [variable, coefficient] : index.terms) sum += magnitude(coefficient) * magnitude(variable->extent);
  return sum < kLargestInt;
}

bool provably_within(const Index& index, const Dim& extent) {
  return provably_less_equal(0, index.lowest()) && provably_less_equal(index.highest() + 1, extent);
}

/// index = quotient * divisor + remainder, where the quotient has all the parts that `divisor` divides.
Indexer::Division split(const Index& index, const Dim& divisor) {
  Indexer::Division parts;
  for (const Index::Term& term : index.terms) {
    if (const auto share = exact_div(term.coefficient, divisor)) {
      parts.quotient.terms.push_back({term.variable, *share});
    } else {
      parts.remainder.terms.push_back(term);
    }
  }
  for (const Dim& offset : {index.base, Dim(index.constant)}) {
    const bool are_numbers = offset.is_constant() && divisor.is_constant();
    const Dim share = are_numbers ? floor_div(offset, divisor) : exact_div(offset, divisor).value_or(0);
    parts.quotient = parts.quotient + share;
    parts.remainder = parts.remainder + (offset - share * divisor);
  }
  return parts;
}

/// The numbers above 1 that `divisor` shares with a coefficient, largest first.
std::set<int64_t, std::greater<>> common_factors(const Index& index, const Dim& divisor) {
  std::set<int64_t, std::greater<>> factors;
  for (const Index::Term& term : index.terms) factors.insert(std::gcd(term.coefficient.divisor(), divisor.divisor()));
  factors.erase(1);
  return factors;
}

/// Replaces quotient * divisor + remainder by the dividend, wherever that occurs.
Index recombine(const Index& index) {
  for (const auto& [variable, coefficient] : index.terms) {
    if (!variable->quotient) continue;
    const Index::Term partner{variable->quotient, coefficient * variable->extent};
    if (!std::ranges::contains(index.terms, partner)) continue;
    const Index parts = index_of(*variable->quotient) * variable->extent + index_of(*variable);
    return recombine(index + (variable->dividend - parts) * coefficient);
  }
  return index;
}

}  // namespace

Index::Index(const Dim& value) : base(value.is_constant() ? 0 : value), constant(value.constant().value_or(0)) {}

Dim Index::lowest() const {
  Dim sum = base + constant;
  for (const auto& [variable, coefficient] : terms) sum = sum + min(coefficient, 0) * (variable->extent - 1);
  return sum;
}

Dim Index::highest() const {
  Dim sum = base + constant;
  for (const auto& [variable, coefficient] : terms) sum = sum + max(coefficient, 0) * (variable->extent - 1);
  return sum;
}

int64_t Index::divisor() const {
  int64_t common = base.divisor();
  for (const Term& term : terms) common = std::gcd(common, term.coefficient.divisor());
  return common;
}

uint64_t Index::parameters() const {
  uint64_t all = 0;
  for (const Term& term : terms) all |= term.variable->parameters;
  return all;
}

int Index::fastest_parameter() const {
  const auto step = [](const Term& term) { return std::abs(term.coefficient.typical()); };
  return terms.empty() ? -1 : std::ranges::min(terms, {}, step).variable->fastest_parameter;
}

Index operator+(const Index& a, const Index& b) {
  Index sum(a.base + b.base);
  sum.constant += a.constant + b.constant;
  sum.terms = a.terms;
  for (const Index::Term& term : b.terms) {
    const auto id = [](const Index::Term& other) { return other.variable->id; };
    const auto place = std::ranges::lower_bound(sum.terms, id(term), {}, id);
    if (place == sum.terms.end() || place->variable != term.variable) {
      sum.terms.insert(place, term);
    } else {
      place->coefficient = place->coefficient + term.coefficient;
      if (place->coefficient == 0) sum.terms.erase(place);
    }
  }
  return sum;
}

Index operator-(const Index& a, const Index& b) { return a + b * -1; }

Index operator*(const Index& a, const Dim& factor) {
  if (factor == 0) return 0;
  Index scaled = Index(a.base * factor) + Index(factor * a.constant);
  for (const auto& [variable, coefficient] : a.terms) scaled.terms.push_back({variable, coefficient * factor});
  return scaled;
}

std::string format_as(const Index& index) {
  std::string text;
  for (const auto& [variable, coefficient] : index.terms) text += fmt::format("{}*({})+", variable->name, coefficient);
  return fmt::format("{}({})+{}", text, index.base, index.constant);
}

std::string_view index_type(const Dim& extent) { return extent.range().max <= kLargestInt ? "int" : "long long"; }

Variable& Indexer::intern(const Code& name, const Dim& extent, uint64_t parameters, int fastest_parameter) {
  const int id = static_cast<int>(variables_.size());
  return variables_.try_emplace(name.text, id, name, extent, parameters, fastest_parameter).first->second;
}

Index Indexer::variable(const Code& name, const Dim& extent, uint64_t parameters, int fastest_parameter) {
  return provably_less_equal(extent, 1) ? 0 : index_of(intern(name, extent, parameters, fastest_parameter));
}

Indexer::Division Indexer::divide(const Index& dividend, const Dim& divisor) {
  if (provably_less_equal(divisor, 1)) return {dividend, 0};

  Division exact = split(dividend, divisor);
  if (!provably_less_equal(0, exact.remainder.lowest())) exact = {0, dividend};
  if (provably_less_equal(exact.remainder.highest() + 1, divisor)) return exact;

  // (8 * i + lane) / 64 is i / 8, whatever the lane.
  for (const int64_t factor : common_factors(exact.remainder, divisor)) {
    const auto [high, low] = split(exact.remainder, factor);
    if (!provably_within(low, factor)) continue;
    const Division reduced = divide(high, floor_div(divisor, factor));
    return {exact.quotient + reduced.quotient, reduced.remainder * factor + low};
  }
  const Division rest = emit_division(exact.remainder, divisor);
  return {exact.quotient + rest.quotient, rest.remainder};
}

Indexer::Division Indexer::emit_division(const Index& dividend, const Dim& divisor) {
  const Code value = code(dividend);
  // Unsigned division is quicker, but would turn a guarded negative index into one large enough to overflow.
  const std::string type = fmt::format("{}{}", provably_less_equal(0, dividend.lowest()) ? "unsigned " : "",
                                       fits_int(dividend) && fits_int(divisor) ? "int" : "long long");
  const auto emit = [&](char sign, const Dim& extent) {
    const std::string text = fmt::format("static_cast<{}>({}) {} {}", type, value, sign, dim(max(divisor, 1)));
    return statements_.define(index_type(extent), {text, value.late});
  };

  const Dim quotients = floor_div(dividend.highest(), max(divisor, 1)) + 1;
  const Variable& quotient = intern(emit('/', quotients), quotients, dividend.parameters(), -1);
  Variable& remainder = intern(emit('%', divisor), divisor, dividend.parameters(), dividend.fastest_parameter());
  remainder.quotient = &quotient;
  remainder.dividend = dividend;
  return {index_of(quotient), index_of(remainder)};
}

std::vector<Index> Indexer::unflatten(const Index& flat, std::span<const Dim> shape) {
  std::vector<Index> coordinates(shape.size());
  size_t outermost = 0;
  while (outermost < shape.size() && shape[outermost] == 1) ++outermost;
  if (outermost == shape.size()) return coordinates;

  Index rest = flat;
  for (size_t axis = shape.size() - 1; axis > outermost; --axis) {
    Division parts = divide(rest, shape[axis]);
    coordinates[axis] = std::move(parts.remainder);
    rest = std::move(parts.quotient);
  }
  coordinates[outermost] = std::move(rest);
  return coordinates;
}

Index Indexer::dot(std::span<const Index> coordinates, std::span<const Dim> strides) {
  Index sum;
  for (size_t axis = 0; axis < coordinates.size(); ++axis) sum = sum + coordinates[axis] * strides[axis];
  return recombine(sum);
}

Index Indexer::clamp(const Index& index, const Dim& extent) {
  if (provably_within(index, extent)) return index;
  const Code value = code(index);
  const std::string text = fmt::format("{0} < 0 ? 0 : {0} < {1} ? {0} : {1}", value, dim(extent - 1));
  return variable(statements_.define(index_type(extent), {text, value.late}), extent, index.parameters());
}

Code Indexer::is_less(const Index& a, const Index& b) {
  const Index difference = a - b;
  if (provably_less_equal(difference.highest(), -1)) return Code::truth(true);
  if (provably_less_equal(0, difference.lowest())) return Code::truth(false);

  // 8 * i + lane < 64 is i < 8, whatever the lane.
  auto [reduced, dropped] = split(difference, difference.divisor());
  if (dropped != dropped.constant) reduced = difference;
  const int64_t bound = -std::exchange(reduced.constant, 0);
  Code value = code(reduced);
  if (!value.late && fits_int(reduced)) value = statements_.define("int", {fmt::format("pinned({})", value)});
  return statements_.define("bool", {fmt::format("{} < {}", value, dim(bound)), value.late});
}

Code Indexer::is_within(const Index& index, const Dim& extent) {
  const Code above = is_less(-1, index);
  return statements_.both(above, is_less(index, extent));
}

Code Indexer::code(const Index& index) {
  if (index.terms.empty()) return {dim(index.base + index.constant)};
  if (index == index_of(*index.terms[0].variable)) return index.terms[0].variable->name;

  const bool narrow = fits_int(index);
  std::vector<std::string> addends;
  bool late = false;
  for (const auto& [variable, coefficient] : index.terms) {
    addends.push_back(narrow ? variable->name.text : fmt::format("static_cast<long long>({})", variable->name));
    if (coefficient != 1) addends.back() += " * " + dim(coefficient);
    late |= variable->name.late;
  }
  if (index.base != 0) addends.push_back(dim(index.base));
  if (index.constant != 0) addends.push_back(dim(index.constant));
  return statements_.define(narrow ? "int" : "long long", {fmt::to_string(fmt::join(addends, " + ")), late});
}

std::string Indexer::dim(const Dim& dim) {
  // The multiples of one stride share a kernel argument.
  const int64_t factor = dim.divisor();
  if (dim.is_constant() || factor == 1) return writer_.dim(dim);
  return fmt::format("({} * {}{})", writer_.dim(floor_div(dim, factor)), factor, fits_int(dim) ? "" : "LL");
}

}  // namespace ingot::cuda
