#include <algorithm>
#include <cctype>
#include <map>
#include <ranges>
#include <string>

#include "network/lowering/formula.h"
#include "network/lowering/numeric.h"
#include "support/error.h"

namespace ingot::lowering {
namespace {

/// One character for each axis. The axes under an ellipsis get codes below the letters, counted from the right.
using Labels = std::string;
constexpr int kMaxEllipsis = 32;

struct Term {
  Expr value;
  Labels labels;

  int axis_of(char label) const { return static_cast<int>(labels.find(label)); }
  Shape extents_of(const Labels& chosen) const {
    Shape shape;
    for (const char label : chosen) shape.push_back(value.shape()[axis_of(label)]);
    return shape;
  }
  /// The value with its axes in the given order.
  Expr arranged(const Labels& order) const {
    Ints perm;
    for (const char label : order) perm.push_back(axis_of(label));
    return value.builder->transpose(value, perm);
  }
};

Labels ellipsis_labels(int count) {
  Labels labels;
  for (int i = count; i > 0; --i) labels += static_cast<char>(i);
  return labels;
}

int letters_in(std::string_view text) {
  return static_cast<int>(std::ranges::count_if(text, [](unsigned char c) { return std::isalpha(c) != 0; }));
}

Labels parse_labels(std::string text, int ellipsis_axes) {
  const size_t dots = text.find("...");
  const bool has_ellipsis = dots != std::string::npos;
  require(letters_in(text) + (has_ellipsis ? 3 : 0) == std::ssize(text), "'{}' is no term of an equation", text);
  require(!has_ellipsis || (ellipsis_axes >= 0 && ellipsis_axes < kMaxEllipsis), "'{}' does not fit its operand", text);
  return has_ellipsis ? text.replace(dots, 3, ellipsis_labels(ellipsis_axes)) : text;
}

Term take_diagonals(Term term) {
  Builder& b = *term.value.builder;
  for (int second = static_cast<int>(term.labels.size()) - 1; second > 0; --second) {
    const int first = term.axis_of(term.labels[second]);
    if (first == second) continue;
    const Dim extent = term.value.shape()[first];
    b.require_equal(extent, term.value.shape()[second], "the axes of a diagonal must be equally long");
    const Expr index = positions(b, extent);
    term.value = b.add(Gather{.axis = first}, {b.move_axis(term.value, second, first + 1), index, index});
    term.labels.erase(second, 1);
  }
  return term;
}

/// Sums over the axes whose labels are not needed any more.
Term keep_only(const Term& term, const Labels& needed) {
  Labels kept;
  Ints summed;
  for (const char label : term.labels) {
    if (needed.contains(label)) {
      kept += label;
    } else {
      summed.push_back(term.axis_of(label));
    }
  }
  if (summed.empty()) return term;
  Builder& b = *term.value.builder;
  return {b.reshape(b.reduce(Combine::sum, term.value, summed), term.extents_of(kept)), kept};
}

Term contract(Term left, Term right, const Labels& needed) {
  Builder& b = *left.value.builder;
  left = keep_only(left, needed + right.labels);
  right = keep_only(right, needed + left.labels);
  Labels batch;
  Labels summed;
  Labels rows;
  Labels columns;
  for (const char label : left.labels)
    (!right.labels.contains(label) ? rows : needed.contains(label) ? batch : summed) += label;
  for (const char label : right.labels) {
    if (!left.labels.contains(label)) columns += label;
  }

  const Shape batch_shape = b.broadcast_shape(left.extents_of(batch), right.extents_of(batch));
  const Shape summed_shape = b.broadcast_shape(left.extents_of(summed), right.extents_of(summed));
  const Shape row_shape = left.extents_of(rows);
  const Shape column_shape = right.extents_of(columns);
  const auto matrices = [&](Expr x, const Shape& first, const Shape& second) {
    return b.reshape(b.broadcast(x, join({batch_shape, first, second})),
                     join({batch_shape, {product(first), product(second)}}));
  };
  const Expr x = matrices(left.arranged(batch + rows + summed), row_shape, summed_shape);
  const Expr y = matrices(right.arranged(batch + summed + columns), summed_shape, column_shape);
  const Expr products = summed.empty() ? x * y : cast(b.matmul(x, y), x.dtype());
  return {b.reshape(products, join({batch_shape, row_shape, column_shape})), batch + rows + columns};
}

/// The ellipsis, then the letters that appear once, in alphabetical order.
Labels implicit_result(const Labels& all, int ellipsis_axes) {
  Labels once;
  for (const char label : all) {
    if (label >= kMaxEllipsis && std::ranges::count(all, label) == 1) once += label;
  }
  std::ranges::sort(once);
  return ellipsis_labels(ellipsis_axes) + once;
}

}  // namespace

Expr einsum(Builder& b, std::string_view equation, std::span<const Value> operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::string left = text.substr(0, arrow) + ",";
  require(std::ranges::count(left, ',') == std::ssize(operands), "the equation '{}' does not have {} operands",
          equation, operands.size());

  std::vector<Term> terms;
  Labels all;
  int ellipsis_axes = 0;
  for (size_t start = 0; const Value operand : operands) {
    const std::string term = left.substr(start, left.find(',', start) - start);
    start += term.size() + 1;
    const int unnamed = operand.rank() - letters_in(term);
    const Labels labels = parse_labels(term, unnamed);
    require(std::ssize(labels) == operand.rank(), "'{}' does not fit the operand {}", term, operand.type());
    ellipsis_axes = std::max(ellipsis_axes, unnamed);
    all += labels;
    terms.push_back(take_diagonals({b(operand), labels}));
  }
  const Labels result = arrow == std::string::npos ? implicit_result(all, ellipsis_axes)
                                                   : parse_labels(text.substr(arrow + 2), ellipsis_axes);
  for (const char label : result) {
    require(all.contains(label) && std::ranges::count(result, label) == 1,
            "in '{}', each label of the result must appear there once, and in an operand", equation);
  }

  Term total = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    Labels needed = result;
    for (size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    total = contract(total, terms[i], needed);
  }
  return keep_only(total, result).arranged(result);
}

}  // namespace ingot::lowering
