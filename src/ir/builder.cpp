#include "ir/builder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/infer.h"
#include "ir/known.h"
#include "support/error.h"
#include "support/hash.h"

namespace ingot {
namespace {

/// A node that many layers share names only the first few.
constexpr size_t kMaxSources = 16;
constexpr int kMaxRank = 64;

bool all_equal(std::span<const Dim> dims, const Dim& value) {
  return std::ranges::all_of(dims, [&](const Dim& dim) { return dim == value; });
}

bool does_nothing(const Op& op, Value x, const Type& result) {
  if (result != x.type()) return false;
  if (const auto* transpose = op.as<Transpose>()) return std::ranges::is_sorted(transpose->perm);
  if (const auto* slice = op.as<Slice>()) return all_equal(slice->start, 0) && all_equal(slice->step, 1);
  if (const auto* reduce = op.as<Reduce>()) return reduce->axes.empty();
  return op.is<Cast, Bitcast, Reshape, Broadcast, Pad, Concat>();
}

/// One view that does what `outer` does to the result of `inner`.
std::optional<Op> merge_views(const Op& inner, const Op& outer) {
  if (inner.kind() != outer.kind()) return std::nullopt;
  if (outer.is<Reshape, Broadcast>()) return outer;
  if (const auto* transpose = outer.as<Transpose>()) {
    Transpose merged = *transpose;
    for (int64_t& axis : merged.perm) axis = inner.as<Transpose>()->perm[axis];
    return merged;
  }
  if (const auto* slice = outer.as<Slice>()) {
    Slice merged = *inner.as<Slice>();
    merged.size = slice->size;
    for (size_t axis = 0; axis < merged.size.size(); ++axis) {
      merged.start[axis] = merged.start[axis] + slice->start[axis] * merged.step[axis];
      merged.step[axis] = merged.size[axis] == 1 ? 1 : merged.step[axis] * slice->step[axis];
    }
    return merged;
  }
  return std::nullopt;
}

/// A simpler value that equals the one result of `op`, or none.
Value simplified(Builder& b, const Op& op, const std::vector<Value>& inputs, const Type& result) {
  if (const auto* dims = op.as<DimValues>()) {
    const auto values = constants(dims->values);
    return values ? b.constant(Tensor::from_integers(result.dtype, typical(result.shape), *values)) : Value();
  }
  if (inputs.empty()) return {};
  const Value x = inputs.front();
  if (does_nothing(op, x, result)) return x;
  if (auto values = fold_dims(op, inputs, result)) return b.add(DimValues{result, std::move(*values)}, {});
  if (auto merged = merge_views(x.node->op, op)) return b.add(std::move(*merged), {x.operand(0)});
  return {};
}

/// Checks of one fact are the same, whatever their messages.
Op identity_of(const Op& op) {
  const auto* check = op.as<Check>();
  return check ? Check{check->low, check->high, {}} : op;
}

uint64_t hash_of(const Op& op, std::span<const Value> inputs) {
  uint64_t hash = identity_of(op).hash();
  for (const Value input : inputs) hash = hash_combine(hash, std::hash<Value>()(input));
  return hash;
}

void merge_notes(Notes& kept, const Notes& added) {
  for (const std::string& source : added.sources) {
    if (kept.sources.size() < kMaxSources && !std::ranges::contains(kept.sources, source))
      kept.sources.push_back(source);
  }
  if (added.storage == DType::f32) kept.storage = DType::f32;
  kept.exact |= added.exact;
}

std::vector<Value> results_of(const Node& node) {
  std::vector<Value> values;
  values.reserve(node.results.size());
  for (int i = 0; i < std::ssize(node.results); ++i) values.push_back(node.result(i));
  return values;
}

void add_checks(Builder& b, Requirements& requirements) {
  for (Check& check : requirements.undecided) {
    if (!b.notes.sources.empty()) check.message = fmt::format("'{}': {}", b.notes.sources.front(), check.message);
    b.add_node(std::move(check), {});
  }
}

void require_axis(int axis, int rank) {
  require(axis >= 0 && axis < rank, "there is no axis {} in rank {}", axis, rank);
}

Shape with_rank(Shape shape, size_t rank) {
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

}  // namespace

/// The nodes that may be reused, by hash. It is one array: a map's entries would lie between the nodes, and leave the
/// heap so riddled that large graphs took twice as long a node.
struct Builder::Table {
  Node* find(uint64_t hash, const auto& matches) const {
    for (size_t i = first_slot(hash); slots_[i].node; i = (i + 1) % slots_.size()) {
      if (slots_[i].hash == hash && matches(*slots_[i].node)) return slots_[i].node;
    }
    return nullptr;
  }

  void insert(uint64_t hash, Node* node) {
    if (2 * ++count_ > slots_.size()) {
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(4 * slots_.size()))) {
        if (slot.node) place(slot);
      }
    }
    place({hash, node});
  }

 private:
  struct Slot {
    uint64_t hash = 0;
    Node* node = nullptr;
  };

  /// By the upper bits, which are mixed best.
  size_t first_slot(uint64_t hash) const { return (hash_combine(0, hash) >> 32) % slots_.size(); }

  void place(const Slot& slot) {
    size_t i = first_slot(slot.hash);
    while (slots_[i].node) i = (i + 1) % slots_.size();
    slots_[i] = slot;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  size_t count_ = 0;
};

Builder::Builder(Graph& graph, Mode mode) : graph_(graph), mode_(mode), table_(std::make_unique<Table>()) {}

Builder::~Builder() = default;

Notes& Builder::notes_of(Value value) { return graph_.storage_[value.node->id]->notes; }

std::vector<Value> Builder::add_node(Op op, std::vector<Value> inputs) {
  for (const Value input : inputs) {
    invariant(input && input.node->id < std::ssize(graph_.order_) && graph_.order_[input.node->id] == input.node,
              "an operand is not of this graph");
  }
  Requirements requirements;
  std::vector<Type> results = infer(op, inputs, requirements);
  for (const Type& result : results) {
    if (result.rank() > kMaxRank) unsupported("a tensor has rank {}; the limit is {}", result.rank(), kMaxRank);
  }

  std::optional<uint64_t> hash;
  if (mode_ == Mode::simplify) {
    add_checks(*this, requirements);
    if (const auto* check = op.as<Check>(); check && provably_less_equal(check->low, check->high)) return {};
    if (results.size() == 1) {
      if (const Value value = simplified(*this, op, inputs, results.front())) return {value};
    }
    // A plugin may have state.
    if (!op.is<Input, Plugin>()) hash = hash_of(op, inputs);
  }
  const auto is_same = [&](const Node& node) {
    return node.inputs == inputs && identity_of(node.op) == identity_of(op);
  };
  if (Node* same = hash ? table_->find(*hash, is_same) : nullptr) {
    merge_notes(same->notes, notes);
    return results_of(*same);
  }

  const int id = static_cast<int>(graph_.order_.size());
  Node* node =
      graph_.storage_
          .emplace_back(std::make_unique<Node>(id, std::move(op), std::move(inputs), std::move(results), notes))
          .get();
  graph_.order_.push_back(node);
  if (node->op.is<Input>()) graph_.inputs_.push_back(node->result());
  if (hash) table_->insert(*hash, node);
  return results_of(*node);
}

Expr Builder::add(Op op, std::vector<Value> inputs) {
  const std::vector<Value> results = add_node(std::move(op), std::move(inputs));
  invariant(results.size() == 1, "the operator does not have one result");
  return (*this)(results.front());
}

Expr Builder::input(std::string name, Type type) { return add(Input{std::move(name), std::move(type), {}}, {}); }

void Builder::output(std::string name, Value value) { graph_.outputs_.push_back({std::move(name), value}); }

Dim Builder::fresh_symbol(std::string_view name, Range range, int64_t typical) {
  return graph_.symbols_->add(name, range, typical);
}

void Builder::require_equal(const Dim& a, const Dim& b, std::string_view what) {
  Requirements requirements;
  requirements.equal(a, b, what);
  if (mode_ == Mode::simplify) add_checks(*this, requirements);
}

void Builder::require_less_equal(const Dim& a, const Dim& b, std::string_view what) {
  Requirements requirements;
  requirements.less_equal(a, b, what);
  if (mode_ == Mode::simplify) add_checks(*this, requirements);
}

Expr Builder::constant(Tensor value, std::string name) { return add(Constant{std::move(value), std::move(name)}, {}); }

Expr Builder::scalar(DType dtype, double value) { return constant(Tensor::from_doubles(dtype, {}, {&value, 1})); }

Expr Builder::full(const Type& type, double value) {
  return broadcast(constant(Tensor::from_doubles(type.dtype, Ints(type.rank(), 1), {&value, 1})), type.shape);
}

Expr Builder::dim_value(const Dim& value, DType dtype) { return add(DimValues{{dtype, {}}, {value}}, {}); }

Expr Builder::dim_values(std::vector<Dim> values, DType dtype) {
  const Type type{dtype, {std::ssize(values)}};
  return add(DimValues{type, std::move(values)}, {});
}

Expr Builder::iota(Type type, int axis) { return add(Iota{std::move(type), axis}, {}); }

Expr Builder::map(Fn fn, std::vector<Value> operands) {
  Shape shape;
  for (const Value operand : operands) shape = broadcast_shape(shape, operand.shape());
  for (Value& operand : operands) operand = broadcast(operand, shape);
  return add(Map{fn}, std::move(operands));
}

Expr Builder::cast(Value x, DType to) { return x.dtype() == to ? (*this)(x) : add(Cast{to}, {x}); }

Expr Builder::reshape(Value x, Shape shape) {
  return x.shape() == shape ? (*this)(x) : add(Reshape{std::move(shape)}, {x});
}

Expr Builder::transpose(Value x, Ints perm) { return add(Transpose{std::move(perm)}, {x}); }

Expr Builder::move_axis(Value x, int from, int to) {
  require_axis(from, x.rank());
  require_axis(to, x.rank());
  Ints perm(x.rank());
  std::ranges::iota(perm, 0);
  perm.erase(perm.begin() + from);
  perm.insert(perm.begin() + to, from);
  return transpose(x, std::move(perm));
}

Expr Builder::unsqueeze(Value x, int axis) {
  require_axis(axis, x.rank() + 1);
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return reshape(x, std::move(shape));
}

Expr Builder::squeeze(Value x, int axis) {
  require_axis(axis, x.rank());
  Shape shape = x.shape();
  require_equal(shape[axis], 1, "a squeezed axis must have extent 1");
  shape.erase(shape.begin() + axis);
  return reshape(x, std::move(shape));
}

Expr Builder::broadcast(Value x, Shape shape) {
  const Expr aligned = reshape(x, with_rank(x.shape(), shape.size()));
  return aligned.shape() == shape ? aligned : add(Broadcast{std::move(shape)}, {aligned});
}

Shape Builder::broadcast_shape(const Shape& a, const Shape& b) {
  if (a == b) return a;
  const Shape left = with_rank(a, b.size());
  const Shape right = with_rank(b, a.size());
  Shape shape;
  Requirements requirements;
  for (size_t axis = 0; axis < left.size(); ++axis) {
    shape.push_back(ingot::broadcast(left[axis], right[axis]));
    for (const Dim& extent : {left[axis], right[axis]}) {
      if (extent == 1 || extent == shape.back()) continue;
      requirements.broadcasts(
          extent, shape.back(),
          fmt::format("shapes [{}] and [{}] must broadcast", fmt::join(a, ", "), fmt::join(b, ", ")));
    }
  }
  if (mode_ == Mode::simplify) add_checks(*this, requirements);
  return shape;
}

Expr Builder::slice(Value x, int axis, const Dim& start, const Dim& size, const Dim& step) {
  require_axis(axis, x.rank());
  Slice slice{Shape(x.rank(), 0), x.shape(), Shape(x.rank(), 1)};
  slice.start[axis] = start;
  slice.size[axis] = size;
  slice.step[axis] = size == 1 ? 1 : step;
  return add(std::move(slice), {x});
}

Expr Builder::concat(std::vector<Value> parts, int axis) { return add(Concat{axis}, std::move(parts)); }

Expr Builder::gather(Value x, Value indices, int axis) { return add(Gather{axis}, {x, indices}); }

Expr Builder::reduce(Combine combine, Value x, Ints axes) {
  std::ranges::sort(axes);
  return add(Reduce{combine, std::move(axes)}, {x});
}

// Narrow floats are summed wide: the sum may overflow where the mean does not.
Expr Builder::mean(Value x, Ints axes) {
  const Expr sum = reduce(Combine::sum, cast(x, accumulator_of(x.dtype())), axes);
  Dim count = 1;
  for (const int64_t axis : axes) count = count * x.shape()[axis];
  const Expr divisor = count.is_constant() ? scalar(sum.dtype(), static_cast<double>(count.typical()))
                                           : cast(dim_value(count), sum.dtype());
  return cast(sum / divisor, x.dtype());
}

Expr Builder::matmul(Value a, Value b) {
  require(a.rank() > 0 && b.rank() > 0, "{} and {} cannot be multiplied as matrices", a.type(), b.type());
  if (b.rank() == 1) {
    const Expr column = matmul(a, unsqueeze(b, 1));
    return squeeze(column, column.rank() - 1);
  }
  if (a.rank() == 1) {
    const Expr row = matmul(unsqueeze(a, 0), b);
    return squeeze(row, row.rank() - 2);
  }
  if (b.rank() == 2) return add(MatMul{}, {a, b});

  const auto batch_of = [](Value x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
  const auto with_batch = [&](Value x, Shape batch) {
    batch.insert(batch.end(), x.shape().end() - 2, x.shape().end());
    return batch;
  };
  const Shape batch = broadcast_shape(batch_of(a), batch_of(b));
  const Value left = broadcast(a, with_batch(a, batch));
  const Value right = all_equal(batch_of(b), 1) ? reshape(b, with_batch(b, {})) : broadcast(b, with_batch(b, batch));
  return add(MatMul{}, {left, right});
}

#define INGOT_ARITHMETIC(symbol, fn)                                                       \
  Expr operator symbol(Expr a, Value b) { return a.builder->map(fn, {a, b}); }             \
  Expr operator symbol(Expr a, double b) { return a symbol a.builder->full(a.type(), b); } \
  Expr operator symbol(double a, Expr b) { return b.builder->full(b.type(), a) symbol Value(b); }
INGOT_ARITHMETIC(+, Fn::add)
INGOT_ARITHMETIC(-, Fn::sub)
INGOT_ARITHMETIC(*, Fn::mul)
INGOT_ARITHMETIC(/, Fn::div)
#undef INGOT_ARITHMETIC

}  // namespace ingot
