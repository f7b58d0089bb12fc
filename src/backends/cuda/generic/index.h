#pragma once

// The integer arithmetic of generated kernels. Indices stay symbolic until they are used, so that neighbouring elements
// are seen to share their divisions and bounds tests, and to lie side by side in memory.

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/generic/statements.h"
#include "backends/cuda/source.h"
#include "ir/dim.h"

namespace ingot::cuda {

struct Variable;

/// sum(coefficient * variable) + base + constant
struct Index {
  struct Term {
    const Variable* variable;
    Dim coefficient;
    bool operator==(const Term&) const = default;
  };

  std::vector<Term> terms;  ///< By Variable::id, with no zero among the coefficients.
  Dim base;                 ///< Zero or symbolic.
  int64_t constant = 0;

  Index(int64_t value = 0) : constant(value) {}
  Index(const Dim& value);

  Dim lowest() const;
  Dim highest() const;
  /// The largest integer that provably divides all but `constant`.
  int64_t divisor() const;
  /// The union of the variables' `parameters`.
  uint64_t parameters() const;
  /// The parameter whose step moves the index least, or -1.
  int fastest_parameter() const;

  bool operator==(const Index&) const = default;
};

Index operator+(const Index& a, const Index& b);
Index operator-(const Index& a, const Index& b);
Index operator*(const Index& a, const Dim& factor);
/// Equal only for equal indices.
std::string format_as(const Index& index);

/// An integer that the kernel holds. It is in [0, extent) wherever its value matters.
struct Variable {
  int id;
  Code name;
  Dim extent;
  uint64_t parameters = 0;  ///< A bit for each of the tile's parameters that it depends on.
  int fastest_parameter = -1;

  /// Only for a remainder: dividend = quotient * extent + this.
  const Variable* quotient = nullptr;
  Index dividend;
};

/// "int" if it holds every value of `extent`, else "long long".
std::string_view index_type(const Dim& extent);

/// Simplifies the arithmetic on indices, and writes what remains of it.
class Indexer {
 public:
  Indexer(KernelWriter& writer, Statements& statements) : writer_(writer), statements_(statements) {}

  /// `name` has the type index_type(extent).
  Index variable(const Code& name, const Dim& extent, uint64_t parameters, int fastest_parameter = -1);

  struct Division {
    Index quotient, remainder;
  };
  /// The answer means nothing where `dividend` is negative.
  Division divide(const Index& dividend, const Dim& divisor);
  /// Row-major coordinates. The first takes whatever lies beyond the shape.
  std::vector<Index> unflatten(const Index& flat, std::span<const Dim> shape);
  /// Undoes the divisions that it can, so that dense tensors need none.
  static Index dot(std::span<const Index> coordinates, std::span<const Dim> strides);

  /// The nearest index in [0, extent).
  Index clamp(const Index& index, const Dim& extent);

  Code is_less(const Index& a, const Index& b);
  Code is_within(const Index& index, const Dim& extent);

  /// An `int` where the ranges allow, else a `long long`.
  Code code(const Index& index);
  std::string dim(const Dim& dim);

 private:
  Division emit_division(const Index& dividend, const Dim& divisor);
  Variable& intern(const Code& name, const Dim& extent, uint64_t parameters, int fastest_parameter);

  KernelWriter& writer_;
  Statements& statements_;
  std::map<std::string, Variable> variables_;
};

}  // namespace ingot::cuda
