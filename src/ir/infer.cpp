#include "ir/infer.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/attributes.h"
#include "support/error.h"

namespace ingot {
namespace {

using Types = std::vector<Type>;

bool accepts(Fn fn, DType dtype) {
  using enum Fn;
  switch (fn) {
    case min:
    case max:
    case equal:
    case less:
    case less_equal:
    case select: return true;
    case bit_not:
    case bit_and:
    case bit_or:
    case bit_xor: return !is_float(dtype);
    case shift_left:
    case shift_right: return is_integer(dtype);
    case neg:
    case abs:
    case sign:
    case floor:
    case ceil:
    case round:
    case relu:
    case add:
    case sub:
    case mul:
    case div:
    case rem:
    case pow: return dtype != DType::boolean;
    default: return is_float(dtype);
  }
}

/// The type rule of each operator.
class Rules {
 public:
  Rules(std::span<const Value> inputs, Requirements& requirements) : inputs_(inputs), must_(requirements) {}

  Types operator()(const Input& op) {
    operands(0);
    require(op.contents.empty() || (!is_float(op.type.dtype) && op.type.count() == std::ssize(op.contents)),
            "{} cannot hold {} known integers", op.type, op.contents.size());
    return {valid(op.type)};
  }

  Types operator()(const Constant& op) {
    operands(0);
    const Type type = valid(op.value.type());
    require(type.bytes() == static_cast<int64_t>(op.value.bytes.size()), "{} takes {} bytes, not {}", type,
            type.bytes(), op.value.bytes.size());
    return {type};
  }

  Types operator()(const DimValues& op) {
    operands(0);
    require(!is_float(op.type.dtype) && op.type.count() == std::ssize(op.values), "{} cannot hold {} integers", op.type,
            op.values.size());
    return {valid(op.type)};
  }

  Types operator()(const Iota& op) {
    operands(0);
    valid_axis(op.axis, op.type.rank());
    return {valid(op.type)};
  }

  Types operator()(const Map& op) {
    operands(arity(op.fn));
    const bool selects = op.fn == Fn::select;
    if (selects) has_dtype(0, DType::boolean);
    const DType dtype = inputs_.back().dtype();
    for (int i = selects ? 1 : 0; i < count(); ++i) has_dtype(i, dtype);
    require(accepts(op.fn, dtype), "it is not defined on {}", dtype);
    const bool compares = op.fn == Fn::equal || op.fn == Fn::less || op.fn == Fn::less_equal;
    return {{compares ? DType::boolean : dtype, common_shape(inputs_)}};
  }

  Types operator()(const Cast& op) { return {{op.to, only().shape}}; }

  Types operator()(const Bitcast& op) {
    require(size_of(op.to) == size_of(only().dtype), "{} has another size", op.to);
    return {{op.to, only().shape}};
  }

  Types operator()(const Reshape& op) {
    const Type result = valid({only().dtype, op.shape});
    if (only().count() != result.count()) {
      must_.equal(only().count(), result.count(),
                  fmt::format("reshaping {} to {} must keep the number of elements", only(), result));
    }
    return {result};
  }

  Types operator()(const Transpose& op) {
    Ints sorted = op.perm;
    std::ranges::sort(sorted);
    require(std::ssize(sorted) == only().rank() && ascending_axes(sorted), "{} is not a permutation of the axes",
            op.perm);
    Type result{only().dtype, {}};
    for (const int64_t axis : op.perm) result.shape.push_back(only().shape[axis]);
    return {result};
  }

  Types operator()(const Broadcast& op) {
    has_entries(only().rank(), {op.shape.size()});
    for (int axis = 0; axis < only().rank(); ++axis) {
      must_.broadcasts(only().shape[axis], op.shape[axis], "a broadcast extent must be 1 or that of the result");
    }
    return {valid({only().dtype, op.shape})};
  }

  Types operator()(const Slice& op) {
    has_entries(only().rank(), {op.start.size(), op.size.size(), op.step.size()});
    const Type result = valid({only().dtype, op.size});
    for (int axis = 0; axis < result.rank(); ++axis) {
      within_bounds(op.start[axis], op.size[axis], op.step[axis], only().shape[axis]);
    }
    return {result};
  }

  Types operator()(const Concat& op) {
    at_least(1);
    Type result = in(0);
    valid_axis(op.axis, result.rank());
    for (int i = 1; i < count(); ++i) {
      has(i, result.dtype, result.rank());
      for (int axis = 0; axis < result.rank(); ++axis) {
        Dim& extent = result.shape[axis];
        extent = axis == op.axis
                     ? extent + in(i).shape[axis]
                     : common(extent, in(i).shape[axis], "concatenated tensors must agree on the other axes");
      }
    }
    return {result};
  }

  Types operator()(const Pad& op) {
    operands(2);
    has(1, in(0).dtype, 0);
    has_entries(in(0).rank(), {op.before.size(), op.after.size()});
    Type result = in(0);
    for (int axis = 0; axis < result.rank(); ++axis) {
      result.shape[axis] = padded(result.shape[axis], op.before[axis], op.after[axis]);
    }
    return {result};
  }

  Types operator()(const Gather& op) {
    at_least(2);
    const Shape& x = in(0).shape;
    const Shape indices = index_shape(inputs_.subspan(1));
    const int indexed = count() - 1;
    require(op.batch_rank >= 0 && op.batch_rank <= op.axis && op.batch_rank <= std::ssize(indices) &&
                op.axis <= in(0).rank() - indexed,
            "it cannot index {} axes from axis {} with {} batch axes", indexed, op.axis, op.batch_rank);
    Shape shape(x.begin(), x.begin() + op.axis);
    for (int axis = 0; axis < op.batch_rank; ++axis) {
      shape[axis] = common(x[axis], indices[axis], "a tensor and its indices must agree on the batch axes");
    }
    shape.insert(shape.end(), indices.begin() + op.batch_rank, indices.end());
    shape.insert(shape.end(), x.begin() + op.axis + indexed, x.end());
    return {{in(0).dtype, shape}};
  }

  Types operator()(const Scatter& /*op*/) {
    at_least(3);
    const int indexed = count() - 2;
    require(indexed <= in(0).rank(), "there are more indices than axes");
    Shape updates = index_shape(inputs_.subspan(2));
    updates.insert(updates.end(), in(0).shape.begin() + indexed, in(0).shape.end());
    has_type(1, {in(0).dtype, updates}, "scattered updates must match their indices");
    return {in(0)};
  }

  Types operator()(const Compact& /*op*/) {
    operands(1);
    has(0, DType::boolean, 1);
    return {{DType::i64, in(0).shape}, {DType::i64, {}}};
  }

  Types operator()(const Reduce& op) {
    require(op.combine != Combine::replace, "it cannot combine by replacing");
    Type result = over_axes(op.axes);
    for (const int64_t axis : op.axes) result.shape[axis] = 1;
    return {result};
  }

  Types operator()(const Scan& op) {
    require(op.combine != Combine::replace, "it cannot combine by replacing");
    return {over_axes({op.axis})};
  }

  Types operator()(const Sort& op) {
    Type result = over_axes({only().rank() - 1});
    must_.less_equal(op.count, result.shape.back(), "more elements are selected than there are");
    result.shape.back() = op.count;
    return {valid(result), {DType::i64, result.shape}};
  }

  Types operator()(const Suppress& /*op*/) {
    operands(3);
    has(1, DType::boolean, 2);
    has_type(0, {DType::f32, {in(1).shape[0], in(1).shape[1], 4}}, "each candidate must have a box of four numbers");
    has(2, DType::f32, 0);
    return {in(1)};
  }

  Types operator()(const Pool& op) {
    require(only().rank() >= 3, "it needs a spatial axis");
    has_entries(only().rank() - 2, {op.size.size()});
    return {{in(0).dtype, slide(op.window, to_shape(op.size), Ints(op.size.size(), 1))}};
  }

  Types operator()(const Conv& op) {
    const DType dtype = product_dtype();
    const Shape& w = in(1).shape;
    require(in(0).rank() >= 3 && in(0).rank() <= 5 && in(1).rank() == in(0).rank(),
            "both operands must have the same one to three spatial axes");
    require(op.groups >= 1, "it cannot have {} groups", op.groups);
    must_.equal(in(0).shape.back(), w.back() * op.groups, "a convolution's input must have its weights' channels");
    must_.equal(mod(w.front(), op.groups), 0, "the groups must divide the output channels");
    Shape shape = slide(op.window, std::span(w).subspan(1, w.size() - 2), op.input_dilations);
    shape.back() = w.front();
    return {{dtype, shape}};
  }

  Types operator()(const MatMul& /*op*/) {
    const DType dtype = product_dtype();
    Shape shape = in(0).shape;
    const Shape& b = in(1).shape;
    require(shape.size() >= 2 && (b.size() == 2 || b.size() == shape.size()), "the ranks do not fit");
    for (size_t axis = 0; axis + 2 < b.size(); ++axis) {
      shape[axis] = common(shape[axis], b[axis], "multiplied matrices must agree on the batch axes");
    }
    must_.equal(shape.back(), b[b.size() - 2], "multiplied matrices must agree on the inner extent");
    shape.back() = b.back();
    return {{dtype, shape}};
  }

  Types operator()(const Softmax& /*op*/) { return {floats(over_axes({only().rank() - 1}))}; }

  Types operator()(const Normalize& op) { return {floats(over_axes(op.axes))}; }

  Types operator()(const Moments& op) {
    require(op.length > 0, "a part cannot have {} elements", op.length);
    Shape shape = over_axes({only().rank() - 1}).shape;
    has_dtype(0, DType::f32);
    must_.equal(mod(shape.back(), op.length), 0, "the rows must divide into whole parts");
    shape.insert(shape.begin(), floor_div(shape.back(), op.length));
    shape.back() = 2;
    return {{DType::f32, shape}};
  }

  Types operator()(const Standardize& /*op*/) {
    operands(2);
    has_dtype(0, DType::f32);
    require(in(0).rank() > 0 && in(1).rank() == in(0).rank() + 1, "the ranks do not fit");
    Shape moments = in(0).shape;
    moments.back() = 2;
    moments.insert(moments.begin(), in(1).shape.front());
    has_type(1, {DType::f32, moments}, "the moments must be those of the same rows");
    return {in(0)};
  }

  Types operator()(const Attention& /*op*/) {
    require(count() >= 3 && count() <= 5, "it takes 3 to 5 operands");
    const DType dtype = floats(in(0)).dtype;
    for (int i = 0; i < 3; ++i) has(i, dtype, 4);
    const Shape& q = in(0).shape;
    const Shape& v = in(2).shape;
    must_.equal(q[0], v[0], "queries and values must have one batch size");
    has_type(1, {dtype, {v[0], v[1], v[2], q[3]}}, "keys must fit the queries and values");
    must_.equal(mod(q[2], v[2]), 0, "the key heads must divide the query heads");
    if (count() > 4) has_type(4, {DType::f32, {}}, "the score of hidden keys must be one number");
    if (count() > 3) has_type(3, {DType::f32, {q[0], q[2], q[1], v[1]}}, "the bias must have the shape of the scores");
    return {{accumulator_of(dtype), {q[0], q[1], q[2], v[3]}}};
  }

  Types operator()(const Quantize& /*op*/) {
    operands(3);
    has_dtype(0, DType::f32);
    has_dtype(1, DType::f32);
    return {{in(2).dtype, common_shape(inputs_)}};
  }

  Types operator()(const Dequantize& /*op*/) {
    operands(3);
    has_dtype(1, DType::f32);
    has_dtype(2, in(0).dtype);
    return {{DType::f32, common_shape(inputs_)}};
  }

  Types operator()(const ReadDims& op) {
    require(!is_float(only().dtype) && only().count() == std::ssize(op.symbols), "it needs {} integers",
            op.symbols.size());
    return {};
  }

  Types operator()(const Check& /*op*/) {
    operands(0);
    return {};
  }

  Types operator()(const RandomKey& /*op*/) {
    operands(0);
    return {{DType::u64, {}}};
  }

  Types operator()(const If& op) {
    at_least(1);
    has(0, DType::boolean, 0);
    for (const Region& branch : {op.then_region, op.else_region}) {
      takes_operands(branch, 1, 0);
      require(branch->outputs().size() == op.results.size(), "a branch must have {} outputs", op.results.size());
      for (size_t i = 0; i < op.results.size(); ++i) alike(branch->outputs()[i].value.type(), op.results[i]);
    }
    return op.results;
  }

  Types operator()(const Loop& op) {
    at_least(2);
    has(0, DType::i64, 0);
    has(1, DType::boolean, 0);
    takes_operands(op.body, 2, 1);
    const auto outputs = op.body->outputs();
    require(op.carried >= 0 && op.carried <= std::min<int64_t>(count() - 2, std::ssize(op.results)),
            "it cannot carry {} values", op.carried);
    require(outputs.size() == op.results.size() + 1, "the body must have {} outputs", op.results.size() + 1);
    alike(op.body->inputs()[0].type(), in(0));
    alike(outputs[0].value.type(), in(1));
    for (int i = 0; i < std::ssize(op.results); ++i) {
      Type expected = outputs[i + 1].value.type();
      if (i < op.carried) {
        alike(expected, in(i + 2));
      } else {
        expected.shape.insert(expected.shape.begin(), 1);
      }
      alike(expected, op.results[i]);
    }
    return op.results;
  }

  Types operator()(const Plugin& op) {
    for (const Type& type : op.results) valid(type);
    return op.results;
  }

 private:
  int count() const { return static_cast<int>(inputs_.size()); }
  const Type& in(int i) const { return inputs_[i].type(); }
  void operands(int n) const { require(count() == n, "it takes {} operands", n); }
  void at_least(int n) const { require(count() >= n, "it takes at least {} operands", n); }

  const Type& only() const {
    operands(1);
    return in(0);
  }

  void has_dtype(int i, DType dtype) const { require(in(i).dtype == dtype, "operand {} must be {}", i, dtype); }

  void has(int i, DType dtype, int rank) const {
    has_dtype(i, dtype);
    require(in(i).rank() == rank, "operand {} must have rank {}", i, rank);
  }

  void has_type(int i, const Type& type, std::string_view what) {
    has(i, type.dtype, type.rank());
    for (int axis = 0; axis < type.rank(); ++axis) must_.equal(in(i).shape[axis], type.shape[axis], what);
  }

  static void has_entries(size_t axes, std::initializer_list<size_t> sizes) {
    for (const size_t size : sizes) require(size == axes, "an attribute has {} entries for {} axes", size, axes);
  }

  static void valid_axis(int64_t axis, int rank) { require(axis >= 0 && axis < rank, "there is no axis {}", axis); }

  static Type floats(const Type& type) {
    require(is_float(type.dtype), "it is not defined on {}", type.dtype);
    return type;
  }

  static void alike(const Type& a, const Type& b) {
    require(a.dtype == b.dtype && a.rank() == b.rank(), "{} does not match {}", a, b);
  }

  bool ascending_axes(const Ints& axes) const {
    return std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end() &&
           (axes.empty() || (axes.front() >= 0 && axes.back() < only().rank()));
  }

  Type over_axes(const Ints& axes) const {
    require(ascending_axes(axes), "{} are not ascending axes of the operand", axes);
    return only();
  }

  Type valid(const Type& type) {
    for (const Dim& extent : type.shape) must_.less_equal(0, extent, "an extent must not be negative");
    return type;
  }

  /// Of two extents that must be equal, the one that says more.
  Dim common(const Dim& a, const Dim& b, std::string_view what) {
    must_.equal(a, b, what);
    return b.is_constant() ? b : a;
  }

  Shape common_shape(std::span<const Value> values) {
    Shape shape = values.front().shape();
    for (const Value value : values.subspan(1)) {
      require(value.shape().size() == shape.size(), "the ranks differ");
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        shape[axis] = common(shape[axis], value.shape()[axis], "the operands must have one shape");
      }
    }
    return shape;
  }

  Shape index_shape(std::span<const Value> indices) {
    for (const Value index : indices) {
      require(index.dtype() == DType::i32 || index.dtype() == DType::i64, "indices must be i32 or i64");
    }
    return common_shape(indices);
  }

  void within_bounds(const Dim& start, const Dim& size, const Dim& step, const Dim& extent) {
    if (size == 0 || (start == 0 && step == 1 && size == extent)) return;
    const Dim last = start + (size - 1) * step;
    const auto unless_empty = [&](const Dim& a, const Dim& b) {
      if (provably_less_equal(a, b)) return;
      const Dim filled = min(size, 1);
      must_.less_equal(filled * a, filled * b, "a slice must stay within its tensor");
    };
    if (!provably_less_equal(step, 0)) {
      unless_empty(0, start);
      unless_empty(last + 1, extent);
    }
    if (!provably_less_equal(1, step)) {
      unless_empty(0, last);
      unless_empty(start + 1, extent);
    }
  }

  Dim padded(const Dim& extent, const Dim& before, const Dim& after) {
    for (const Dim& amount : {before, after}) must_.less_equal(0, amount, "padding must not be negative");
    return before + extent + after;
  }

  /// The first operand's shape, with each spatial extent replaced by the number of places of the window.
  Shape slide(const Window& window, std::span<const Dim> size, const Ints& input_dilations) {
    Shape shape = in(0).shape;
    has_entries(size.size(), {window.strides.size(), window.dilations.size(), window.pad_before.size(),
                              window.pad_after.size(), input_dilations.size()});
    for (size_t i = 0; i < size.size(); ++i) {
      require(window.strides[i] > 0 && window.dilations[i] > 0 && input_dilations[i] > 0,
              "strides and dilations must be positive");
      must_.less_equal(1, size[i], "a window must not be empty");
      const Dim spread = max((shape[i + 1] - 1) * input_dilations[i] + 1, 0);
      const Dim reach = (size[i] - 1) * window.dilations[i] + 1;
      shape[i + 1] =
          floor_div(padded(spread, window.pad_before[i], window.pad_after[i]) - reach, window.strides[i]) + 1;
      must_.less_equal(0, shape[i + 1], "the window is larger than its padded input");
    }
    return shape;
  }

  DType product_dtype() const {
    operands(2);
    const auto is_byte = [&](int i) { return in(i).dtype == DType::u8 || in(i).dtype == DType::i8; };
    if (!is_byte(0) || !is_byte(1)) has_dtype(1, in(0).dtype);
    require(in(0).dtype != DType::boolean, "it is not defined on booleans");
    return accumulator_of(in(0).dtype);
  }

  /// The operands from `first_operand` on are the region's inputs from `first_input` on.
  void takes_operands(const Region& region, int first_operand, int first_input) const {
    require(region != nullptr, "a region is missing");
    const int expected = count() - first_operand + first_input;
    require(std::ssize(region->inputs()) == expected, "a region must have {} inputs", expected);
    for (int i = first_input; i < expected; ++i) alike(region->inputs()[i].type(), in(i - first_input + first_operand));
  }

  std::span<const Value> inputs_;
  Requirements& must_;
};

}  // namespace

void Requirements::less_equal(const Dim& a, const Dim& b, std::string_view what) {
  if (provably_less_equal(a, b)) return;
  require(is_less(b, a) != 1, "{}: {} exceeds {}", what, a, b);
  undecided.push_back({a, b, std::string(what)});
}

void Requirements::equal(const Dim& a, const Dim& b, std::string_view what) {
  if (a == b) return;
  require(!provably_different(a, b), "{}: {} is not {}", what, a, b);
  less_equal(a, b, what);
  less_equal(b, a, what);
}

void Requirements::broadcasts(const Dim& from, const Dim& to, std::string_view what) {
  if (from == 1 || from == to) return;
  if (provably_different(from, 1)) {
    equal(from, to, what);
  } else {
    less_equal(1, is_equal(from, 1) + is_equal(from, to), fmt::format("{} ({} against {})", what, from, to));
  }
}

std::vector<Type> infer(const Op& op, std::span<const Value> inputs, Requirements& requirements) {
  invariant(std::ranges::all_of(inputs, &Value::operator bool), "an operand is missing");
  try {
    for (const Dim& dim : bound_symbols(op)) require(dim.symbol() != nullptr, "{} is not a symbol", dim);
    return op.visit(Rules(inputs, requirements));
  } catch (const Error& error) {
    std::vector<std::string> types;
    for (const Value input : inputs) types.push_back(format_as(input.type()));
    const auto* map = op.as<Map>();
    throw error.within(fmt::format("{}({})", map ? format_as(map->fn) : op.name(), fmt::join(types, ", ")));
  }
}

}  // namespace ingot
