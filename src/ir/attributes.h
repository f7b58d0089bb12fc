#pragma once

// The attributes of any operator as plain data, so that code which treats all operators alike is not a template.

#include <optional>
#include <variant>

#include "ir/graph.h"

namespace ingot {

/// A value of any enumeration.
struct Enumerator {
  int index;
  std::span<const std::string_view> names;
};

struct Attribute {
  using Data = std::variant<bool, int64_t, double, std::string, Enumerator, Ints, Dim, std::vector<Dim>, Type,
                            std::vector<Type>, Tensor, Region>;
  std::string_view name;
  Data data;

  /// As Op's equality: small tensors by content, large ones and regions by identity.
  bool operator==(const Attribute& other) const;
};

std::vector<Attribute> attributes_of(const Op& op);

/// An operator of the same kind as `op`. `attributes` are those of attributes_of(op), with other values.
Op with_attributes(const Op& op, std::vector<Attribute> attributes);

/// The operator with that kName, and default attributes.
std::optional<Op> default_op(std::string_view name);

/// The symbols to which the operator gives values.
std::span<const Dim> bound_symbols(const Op& op);

/// Visits the symbols among the attributes and result types, without entering regions.
void for_each_symbol(const Node& node, const std::function<void(const Symbol&)>& visit);

int arity(Fn fn);

}  // namespace ingot
