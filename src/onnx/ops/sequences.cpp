#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "onnx/operators.h"
#include "onnx/sequence.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

/// Beyond this, splitting gives a packed sequence instead of a node for each piece.
constexpr int64_t kMaxListed = 1024;

Results result(Sequence sequence) { return {Datum(std::make_shared<const Sequence>(std::move(sequence)))}; }

Results empty(const Context& /*n*/) { return result({}); }
Results construct(const Context& n) { return result({n.tensors()}); }
Results length(const Context& n) { return n.b.dim_value(n.sequence(0).length()); }
Results at(const Context& n) { return n.sequence(0).at(n.input(1)); }
Results erase(const Context& n) { return result(n.sequence(0).erased(n.has(1) ? n.input(1) : n.b.dim_value(-1))); }

Results insert(const Context& n) {
  return result(n.sequence(0).inserted(n.has(2) ? n.input(2) : n.b.dim_value(n.sequence(0).length()), n.input(1)));
}

Results concatenate(const Context& n) { return n.sequence(0).concatenated(n.b, n.integer("axis"), n.flag("new_axis")); }

/// Pieces of `chunk` along `axis`, the last of which may be shorter.
Sequence packed_chunks(Expr x, int axis, const Dim& chunk) {
  Builder& b = *x.builder;
  const Shape& shape = x.shape();
  const Dim count = ceil_div(shape[axis], chunk);
  const Expr padded = pad_axis(x, axis, 0, max(count * chunk - shape[axis], 0));
  const Expr chunks = b.reshape(padded, join({extents(shape, 0, axis), {count, chunk}, extents(shape, axis + 1)}));
  Sequence sequence = Sequence::of_slices(b.move_axis(chunks, axis, 0));
  if (count * chunk == shape[axis]) return sequence;
  const Expr rest = b.dim_value(shape[axis]) - positions(b, count, DType::i64, 0, 2) * b.dim_value(chunk);
  sequence.values[1] =
      where(equal(positions(b, x.rank()), axis), minimum(rest, b.dim_value(chunk)), sequence.values[1]);
  sequence.packing->extents[axis] = -1;
  return sequence;
}

Results split(const Context& n) {
  const Expr x = n.input(0);
  const int axis = n.axis(x.rank(), 0);
  const Dim extent = x.shape()[axis];
  const bool drops_axis = !n.has(1) && !n.flag("keepdims", true);
  Shape sizes = n.has(1) ? read_extents(n.input(1)) : Shape{1};
  if (!n.has(1) || n.input(1).rank() == 0) {
    const Dim chunk = sizes[0];
    n.b.require_less_equal(1, chunk, "the pieces must not be empty");
    const int64_t count = ceil_div(extent, chunk).constant().value_or(kMaxListed + 1);
    if (count > kMaxListed) {
      return result(drops_axis ? Sequence::of_slices(n.b.move_axis(x, axis, 0))
                               : packed_chunks(x, axis, max(chunk, 1)));
    }
    sizes.clear();
    for (int64_t i = 0; i < count; ++i) sizes.push_back(min(chunk, extent - chunk * i));
  }
  std::vector<Value> pieces = split_along(x, axis, sizes);
  if (drops_axis) {
    for (Value& piece : pieces) piece = n.b.squeeze(piece, axis);
  }
  return result({pieces});
}

// Inside a graph, whether an optional holds a value is known when the engine is built.
Results optional(const Context& n) { return {n.has(0) ? n.datum(0) : Datum()}; }
Results has_element(const Context& n) { return n.b.scalar(DType::boolean, n.has(0) ? 1 : 0); }
Results get_element(const Context& n) { return {n.datum(0)}; }

}  // namespace

Family sequence_operators() {
  return {"Sequences and optionals",
          {
              {"ConcatFromSequence", concatenate, "axis new_axis"},
              {"Optional", optional, "type"},
              {"OptionalGetElement", get_element},
              {"OptionalHasElement", has_element},
              {"SequenceAt", at},
              {"SequenceConstruct", construct},
              {"SequenceEmpty", empty, "dtype"},
              {"SequenceErase", erase},
              {"SequenceInsert", insert},
              {"SequenceLength", length},
              {"SplitToSequence", split, "axis keepdims"},
          }};
}

}  // namespace ingot::onnx
