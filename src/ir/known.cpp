// Runs operators on tensors of expressions: this is how shape arithmetic vanishes.

#include "ir/known.h"

#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "ir/strides.h"
#include "support/error.h"

namespace ingot {
namespace {

using Dims = std::vector<Dim>;

constexpr int64_t kMaxKnownElements = 64;

/// u64 is left out because a Dim cannot hold all its values.
bool is_trackable(const Type& type) {
  if (is_float(type.dtype) || type.dtype == DType::u64) return false;
  int64_t count = 1;
  for (const Dim& extent : type.shape) {
    if (!extent.is_constant() || extent.typical() > kMaxKnownElements) return false;
    count = std::min(count * extent.typical(), kMaxKnownElements + 1);
  }
  return count <= kMaxKnownElements;
}

/// Whether `dtype` holds the value without wrapping. Extents are taken to fit in 32 bits.
bool fits(const Dim& value, DType dtype) {
  if (dtype == DType::i64 || dtype == DType::boolean || (dtype == DType::i32 && !value.is_constant())) return true;
  const int64_t limit = int64_t{1} << (8 * size_of(dtype) - (is_signed(dtype) ? 1 : 0));
  return value.range().min >= (is_signed(dtype) ? -limit : 0) && value.range().max < limit;
}

/// For each element of a tensor in row-major order, offset + sum(index * strides).
Ints positions(const Ints& shape, const Ints& strides, int64_t offset = 0) {
  Ints result{offset};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Ints next;
    for (const int64_t base : result) {
      for (int64_t i = 0; i < shape[axis]; ++i) next.push_back(base + i * strides[axis]);
    }
    result = std::move(next);
  }
  return result;
}

int64_t count_between(const Shape& shape, int64_t first, int64_t last) {
  return product(std::span(shape).subspan(first, last - first)).typical();
}

Dim sign_of(const Dim& a) { return max(min(a, 1), -1); }
Dim magnitude_of(const Dim& a) { return max(a, -a); }

Dim truncating_div(const Dim& a, const Dim& b) {
  const Dim quotient = floor_div(magnitude_of(a), magnitude_of(b));
  return quotient * (provably_less_equal(0, a) ? 1 : sign_of(a)) * (provably_less_equal(0, b) ? 1 : sign_of(b));
}

std::optional<Dim> apply(Fn fn, const Dims& x, bool logical) {
  const Dim& a = x.front();
  const Dim& b = x.back();
  switch (fn) {
    case Fn::neg: return -a;
    case Fn::abs: return magnitude_of(a);
    case Fn::sign: return sign_of(a);
    case Fn::floor:
    case Fn::ceil:
    case Fn::round: return a;
    case Fn::relu: return max(a, 0);
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::div: return truncating_div(a, b);
    case Fn::rem: return (a - truncating_div(a, b) * b) * (1 - is_equal(b, 0));
    case Fn::min: return min(a, b);
    case Fn::max: return max(a, b);
    case Fn::equal: return is_equal(a, b);
    case Fn::less: return is_less(a, b);
    case Fn::less_equal: return 1 - is_less(b, a);
    case Fn::select: return a * x[1] + (1 - a) * b;
    case Fn::pow: return b == 2 ? std::optional(a * a) : std::nullopt;
    default: break;
  }
  if (!logical) return std::nullopt;
  if (fn == Fn::bit_not) return 1 - a;
  if (fn == Fn::bit_and) return min(a, b);
  return fn == Fn::bit_or ? max(a, b) : 1 - is_equal(a, b);
}

Dim combined(Combine combine, const Dim& a, const Dim& b) {
  switch (combine) {
    case Combine::sum: return a + b;
    case Combine::product: return a * b;
    case Combine::max: return max(a, b);
    case Combine::min: return min(a, b);
    default: return b;
  }
}

/// The place that a constant index means, if it is in range.
std::optional<int64_t> resolve(const Dim& index, int64_t extent, Bounds bounds) {
  if (!index.is_constant()) return std::nullopt;
  const int64_t place = index.typical() + (index.typical() < 0 && bounds == Bounds::checked ? extent : 0);
  return place >= 0 && place < extent ? std::optional(place) : std::nullopt;
}

struct Folder {
  std::span<const Value> inputs;
  std::vector<Dims> known;
  const Type& result;

  int64_t count() const { return result.count().typical(); }

  std::optional<Dims> operator()(const auto& /*op*/) const { return std::nullopt; }

  std::optional<Dims> operator()(const Map& op) const {
    Dims values;
    for (int64_t i = 0; i < count(); ++i) {
      Dims operands;
      for (const Dims& operand : known) operands.push_back(operand[i]);
      const auto value = apply(op.fn, operands, result.dtype == DType::boolean);
      if (!value) return std::nullopt;
      values.push_back(*value);
    }
    return values;
  }

  std::optional<Dims> operator()(const Cast& op) const {
    Dims values = known[0];
    if (op.to != DType::boolean) return values;
    for (Dim& value : values) value = 1 - is_equal(value, 0);
    return values;
  }

  std::optional<Dims> operator()(const Concat& op) const {
    Dims values;
    for (int64_t outer = 0; outer < count_between(result.shape, 0, op.axis); ++outer) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        const int64_t block = count_between(inputs[i].shape(), op.axis, result.rank());
        std::copy_n(known[i].begin() + outer * block, block, std::back_inserter(values));
      }
    }
    return values;
  }

  std::optional<Dims> operator()(const Pad& op) const {
    const auto before = constants(op.before);
    if (!before) return std::nullopt;
    const Ints strides = typical(dense_strides(result.shape));
    int64_t offset = 0;
    for (size_t axis = 0; axis < strides.size(); ++axis) offset += (*before)[axis] * strides[axis];
    Dims values(count(), known[1].front());
    const Ints places = positions(typical(inputs[0].shape()), strides, offset);
    for (size_t i = 0; i < places.size(); ++i) values[places[i]] = known[0][i];
    return values;
  }

  std::optional<Dims> operator()(const Gather& op) const {
    if (op.batch_rank != 0 || inputs.size() != 2) return std::nullopt;
    const Shape& shape = inputs[0].shape();
    const int64_t extent = shape[op.axis].typical();
    const int64_t block = count_between(shape, op.axis + 1, std::ssize(shape));
    Dims values;
    for (int64_t outer = 0; outer < count_between(shape, 0, op.axis); ++outer) {
      for (const Dim& index : known[1]) {
        const auto place = resolve(index, extent, op.bounds);
        if (!place) return std::nullopt;
        std::copy_n(known[0].begin() + (outer * extent + *place) * block, block, std::back_inserter(values));
      }
    }
    return values;
  }

  std::optional<Dims> operator()(const Scatter& op) const {
    if (result.rank() != 1 || result.dtype == DType::boolean) return std::nullopt;
    Dims values = known[0];
    for (size_t i = 0; i < known[2].size(); ++i) {
      const auto place = resolve(known[2][i], count(), op.bounds);
      if (!place) return std::nullopt;
      values[*place] = combined(op.combine, values[*place], known[1][i]);
    }
    return values;
  }

  std::optional<Dims> operator()(const Reduce& op) const {
    if (known[0].empty() || (result.dtype == DType::boolean && op.combine == Combine::sum)) return std::nullopt;
    Ints strides = typical(dense_strides(result.shape));
    for (const int64_t axis : op.axes) strides[axis] = 0;
    const Ints places = positions(typical(inputs[0].shape()), strides);
    Dims values;
    for (size_t i = 0; i < places.size(); ++i) {
      if (places[i] == std::ssize(values)) {
        values.push_back(known[0][i]);
      } else {
        values[places[i]] = combined(op.combine, values[places[i]], known[0][i]);
      }
    }
    return values;
  }

  std::optional<Dims> view(const Op& op) const {
    const auto layout = apply_view(Strided::dense(inputs[0].shape()), op);
    if (!layout || !layout->offset.is_constant() || !constants(layout->strides)) return std::nullopt;
    Dims values;
    for (const int64_t place : positions(typical(layout->shape), typical(layout->strides), layout->offset.typical())) {
      values.push_back(known[0][place]);
    }
    return values;
  }
};

std::optional<double> uniform_value(const Tensor& tensor) {
  if (tensor.count() == 0) return std::nullopt;
  const size_t size = size_of(tensor.dtype);
  const std::string_view bytes = tensor.bytes.text();
  if (bytes.substr(size) != bytes.substr(0, bytes.size() - size)) return std::nullopt;
  return Tensor{tensor.dtype, {}, tensor.bytes.slice(0, size)}.to_doubles().front();
}

}  // namespace

std::optional<Dims> fold_dims(const Op& op, std::span<const Value> inputs, const Type& result) {
  if (inputs.empty() || !is_trackable(result)) return std::nullopt;
  Folder folder{inputs, {}, result};
  for (const Value input : inputs) {
    auto values = known_dims(input);
    if (!values) return std::nullopt;
    folder.known.push_back(std::move(*values));
  }
  try {
    auto values = is_view(op) ? folder.view(op) : op.visit(folder);
    if (values && std::ranges::all_of(*values, [&](const Dim& dim) { return fits(dim, result.dtype); })) return values;
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // It overflowed: the operator itself wraps around.
  }
}

std::optional<Dims> known_dims(Value value) {
  if (const auto* dims = value.producer<DimValues>()) return dims->values;
  if (const auto* input = value.producer<Input>(); input && !input->contents.empty()) return input->contents;
  if (!is_trackable(value.type())) return std::nullopt;
  if (const auto* constant = value.producer<Constant>()) return to_shape(constant->value.to_integers());
  if (const auto* iota = value.producer<Iota>(); iota && value.dtype() != DType::boolean) {
    Ints strides(value.rank(), 0);
    strides[iota->axis] = 1;
    return to_shape(positions(typical(value.shape()), strides));
  }
  return value.type().count() == 0 ? std::optional(Dims()) : std::nullopt;
}

std::optional<double> known_scalar(Value value) {
  while (is_view(value.node->op)) value = value.operand(0);
  const auto* constant = value.producer<Constant>();
  return constant ? uniform_value(constant->value) : std::nullopt;
}

}  // namespace ingot
