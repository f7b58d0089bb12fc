#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/ops.h"

namespace ingot {

enum class OpKind : uint8_t {
#define INGOT_ENUMERATOR(T) T,
  INGOT_OPERATORS(INGOT_ENUMERATOR)
#undef INGOT_ENUMERATOR
};

/// Holds any one operator. Cheap to copy.
class Op {
 public:
#define INGOT_CONSTRUCTOR(T) Op(T op);
  INGOT_OPERATORS(INGOT_CONSTRUCTOR)
#undef INGOT_CONSTRUCTOR

  OpKind kind() const { return kind_; }
  std::string_view name() const;

  template <class... Ts>
  bool is() const {
    return ((kind_ == kind_of(static_cast<const Ts*>(nullptr))) || ...);
  }
  /// Null if it is another operator.
  template <class T>
  const T* as() const {
    return is<T>() ? static_cast<const T*>(data_.get()) : nullptr;
  }
  /// Calls `f` with the operator's own struct.
  decltype(auto) visit(auto&& f) const {
    switch (kind_) {
#define INGOT_CASE(T) \
  case OpKind::T: return f(*static_cast<const T*>(data_.get()));
      INGOT_OPERATORS(INGOT_CASE)
#undef INGOT_CASE
    }
    __builtin_unreachable();
  }

  std::vector<Region> regions() const;
  /// A copy with every Dim among the attributes replaced, and every region. Either function may be empty.
  Op transformed(const std::function<Dim(const Dim&)>& dim, const std::function<Region(const Region&)>& region) const;
  /// Visits the Dims among the attributes, without entering regions.
  void for_each_dim(const std::function<void(const Dim&)>& visit) const;

  /// Small constants compare by content; large ones and regions by identity.
  bool operator==(const Op& other) const;
  uint64_t hash() const;

 private:
#define INGOT_KIND_OF(T) \
  static constexpr OpKind kind_of(const T*) { return OpKind::T; }
  INGOT_OPERATORS(INGOT_KIND_OF)
#undef INGOT_KIND_OF

  OpKind kind_;
  std::shared_ptr<const void> data_;
};

struct Node;

/// One result of a node. Valid as long as its graph.
struct Value {
  const Node* node = nullptr;
  int index = 0;

  explicit operator bool() const { return node; }
  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  /// The operator that produced it, or null if that is not a T.
  template <class T>
  const T* producer() const;
  /// The producer's i-th input.
  Value operand(int i) const;
  bool operator==(const Value&) const = default;
};

/// What a node knows beside its meaning.
struct Notes {
  /// The user's layers or ONNX nodes that it came from.
  std::vector<std::string> sources;
  /// For an f32 result: the dtype to keep it in, should it be written to memory. Inside a kernel it stays f32.
  /// In an imported graph this is the user's pin; the precision pass decides for the rest.
  std::optional<DType> storage;
  /// The largest magnitude that the result takes, from calibration or from the user.
  std::optional<double> magnitude;
  /// For a product: every bit of its f32 operands counts, so they may not be rounded to TF32.
  bool exact = false;
};

struct Node {
  int id;  ///< Its place in Graph::nodes().
  Op op;
  std::vector<Value> inputs;
  std::vector<Type> results;
  Notes notes;

  Value result(int index = 0) const { return {this, index}; }
};

inline const Type& Value::type() const { return node->results[index]; }
inline Value Value::operand(int i) const { return node->inputs[i]; }
template <class T>
const T* Value::producer() const {
  return node->op.as<T>();
}

struct Output {
  std::string name;
  Value value;
};

/// Typed nodes in an order in which they can run. A graph only grows, through a Builder: a pass makes a new one.
class Graph {
 public:
  explicit Graph(std::shared_ptr<SymbolTable> symbols = std::make_shared<SymbolTable>());
  Graph(Graph&&) noexcept;
  Graph& operator=(Graph&&) noexcept;
  ~Graph();

  std::span<const Node* const> nodes() const { return order_; }
  std::span<const Value> inputs() const { return inputs_; }
  std::span<const Output> outputs() const { return outputs_; }
  const std::shared_ptr<SymbolTable>& symbols() const { return symbols_; }

 private:
  friend class Builder;

  std::shared_ptr<SymbolTable> symbols_;
  std::vector<std::unique_ptr<Node>> storage_;
  std::vector<const Node*> order_;
  std::vector<Value> inputs_;
  std::vector<Output> outputs_;
};

}  // namespace ingot

template <>
struct std::hash<ingot::Value> {
  size_t operator()(ingot::Value value) const { return reinterpret_cast<size_t>(value.node) + value.index; }
};
