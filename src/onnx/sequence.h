#pragma once

// ONNX sequences, which the IR lacks.

#include <optional>
#include <vector>

#include "ir/builder.h"

namespace ingot::onnx {

/// What the items of a sequence share.
struct ItemForm {
  DType dtype;
  Ints extents;  ///< -1 unless all items have this constant extent.
  bool operator==(const ItemForm&) const = default;
};

/// The form that fits both. An empty list has none.
std::optional<ItemForm> merge(const std::optional<ItemForm>& a, const std::optional<ItemForm>& b);

/// A list of values, which costs nothing. Where its length or a position in it is known only at run time, it is packed:
/// its items are padded to one shape and stacked, and a table holds their real extents.
struct Sequence {
  /// The items; or if it is packed, the stack and the table, i64[length, rank].
  std::vector<Value> values;
  std::optional<ItemForm> packing;

  Dim length() const { return packing ? values[0].shape()[0] : std::ssize(values); }
  std::optional<ItemForm> form() const;
  /// `wanted` must fit the items.
  Sequence packed(Builder& b, const ItemForm& wanted) const;

  /// Positions are integer scalars, and may count from the end.
  Expr at(Expr position) const;
  Sequence inserted(Expr position, Value item) const;
  Sequence erased(Expr position) const;
  /// Joins the items along an axis of theirs, or along a new one.
  Expr concatenated(Builder& b, int64_t axis, bool is_new_axis) const;

  /// The slices of `stack` along its first axis.
  static Sequence of_slices(Expr stack);
};

}  // namespace ingot::onnx
