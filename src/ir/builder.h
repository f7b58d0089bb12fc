#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace ingot {

class Builder;

/// A value together with its builder, so that arithmetic reads as a formula.
struct Expr : Value {
  Builder* builder = nullptr;
};

/// Appends typed nodes to a graph. Wrong shapes or dtypes throw an Error that gives them; a requirement that can be
/// neither proved nor refuted becomes a Check node.
///
/// As it goes, the builder reuses equal nodes, drops views and casts that do nothing, merges a view of a view of the
/// same kind, and folds small integer tensors whose elements are known, so that shape arithmetic leaves no nodes.
/// Named float constants are never folded here: they stay refittable.
class Builder {
 public:
  enum class Mode {
    simplify,
    verbatim,  ///< Adds exactly the nodes asked for, and trusts what it cannot prove: for parsing and copying.
  };

  explicit Builder(Graph& graph, Mode mode = Mode::simplify);
  ~Builder();

  Graph& graph() { return graph_; }
  Expr operator()(Value value) { return {value, this}; }

  /// Given to every node added from now on. A reused node gains the sources.
  Notes notes;
  /// Changes the notes of a node that exists.
  Notes& notes_of(Value value);

  std::vector<Value> add_node(Op op, std::vector<Value> inputs);
  /// For operators with one result.
  Expr add(Op op, std::vector<Value> inputs);

  Expr input(std::string name, Type type);
  void output(std::string name, Value value);
  Dim fresh_symbol(std::string_view name, Range range, int64_t typical);

  void require_equal(const Dim& a, const Dim& b, std::string_view what);
  void require_less_equal(const Dim& a, const Dim& b, std::string_view what);

  Expr constant(Tensor value, std::string name = {});
  Expr scalar(DType dtype, double value);
  Expr full(const Type& type, double value);
  /// A scalar or a vector of expressions.
  Expr dim_value(const Dim& value, DType dtype = DType::i64);
  Expr dim_values(std::vector<Dim> values, DType dtype = DType::i64);
  Expr iota(Type type, int axis);

  /// Broadcasts the operands as NumPy does.
  Expr map(Fn fn, std::vector<Value> operands);
  Expr cast(Value x, DType to);

  Expr reshape(Value x, Shape shape);
  Expr transpose(Value x, Ints perm);
  /// Moves one axis and keeps the order of the others.
  Expr move_axis(Value x, int from, int to);
  Expr unsqueeze(Value x, int axis);
  Expr squeeze(Value x, int axis);
  /// Adds leading axes where needed.
  Expr broadcast(Value x, Shape shape);
  /// The shape that NumPy's rules give.
  Shape broadcast_shape(const Shape& a, const Shape& b);
  Expr slice(Value x, int axis, const Dim& start, const Dim& size, const Dim& step = 1);
  Expr concat(std::vector<Value> parts, int axis);
  Expr gather(Value x, Value indices, int axis);

  /// The reduced axes stay, with extent 1.
  Expr reduce(Combine combine, Value x, Ints axes);
  Expr mean(Value x, Ints axes);
  /// NumPy's matmul, with vectors and broadcast batches. The result has the operands' accumulator dtype.
  Expr matmul(Value a, Value b);

 private:
  struct Table;

  Graph& graph_;
  Mode mode_;
  std::unique_ptr<Table> table_;
};

// A number takes the dtype of the other operand.
#define INGOT_ARITHMETIC(symbol)          \
  Expr operator symbol(Expr a, Value b);  \
  Expr operator symbol(Expr a, double b); \
  Expr operator symbol(double a, Expr b);
INGOT_ARITHMETIC(+)
INGOT_ARITHMETIC(-)
INGOT_ARITHMETIC(*)
INGOT_ARITHMETIC(/)
#undef INGOT_ARITHMETIC

/// The elements of a small integer or boolean tensor, if they are known as expressions.
std::optional<std::vector<Dim>> known_dims(Value value);

/// The one number that all elements have, looking through views.
std::optional<double> known_scalar(Value value);

}  // namespace ingot
