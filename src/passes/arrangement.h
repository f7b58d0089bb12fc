#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"
#include "ir/strides.h"

namespace ingot::passes {

/// Any chain of reshapes and transposes, in one normal form: cut the source into pieces, reorder those, regroup them.
class Arrangement {
 public:
  /// Looks back from `value` for as long as the chain has such a form.
  explicit Arrangement(Value value);

  Value source() const { return source_; }
  bool keeps_order() const { return order_.size() < 2; }

  /// The shortest chain that gives the value.
  Value emit(Builder& b) const;
  /// The same chain from another source with as many elements.
  Value emit_from(Builder& b, Value source) const;
  /// Undoes the chain on `value`, which has the final shape: that gives one of the shape `pieces()`.
  Value undo(Builder& b, Value value) const;
  /// The source's axes, cut so that none straddles two final axes, where that is possible.
  Shape pieces() const;

  /// If the final axes are whole runs of the source: their order there, outermost first.
  std::optional<Ints> axis_order() const;
  /// If the final last axis is also innermost in the source: the chain for a result with other columns than those.
  std::optional<Arrangement> with_columns(const Dim& columns) const;

 private:
  /// For each final axis, the places in `order_` that make it up.
  using Groups = std::vector<std::vector<int>>;

  std::optional<Groups> cut_at_axes();
  bool transpose(const Ints& perm);
  void merge_pieces();

  Value source_;
  Shape pieces_;  ///< In the source's order. None has extent 1.
  Ints order_;    ///< The pieces in their final order.
  Shape shape_;
};

/// Element i of the result is items[order[i]].
template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Ints& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int64_t index : order) result.push_back(items[index]);
  return result;
}

}  // namespace ingot::passes
