#include "onnx/context.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

template <class T>
const T& attribute(const NodeDef& node, std::string_view name, std::string_view kind) {
  const auto found = node.attributes.find(name);
  require(found != node.attributes.end(), "the attribute '{}' is missing", name);
  require(std::holds_alternative<T>(found->second), "the attribute '{}' must be {}", name, kind);
  return std::get<T>(found->second);
}

template <class T>
T attribute(const NodeDef& node, std::string_view name, std::string_view kind, const std::optional<T>& fallback) {
  return fallback && !node.attributes.contains(name) ? *fallback : attribute<T>(node, name, kind);
}

}  // namespace

const Datum& Context::datum(size_t index) const {
  require(has(index), "input {} is missing", index);
  return inputs[index];
}

Expr Context::input(size_t index) const {
  require(static_cast<bool>(datum(index).tensor), "input {} must be a tensor, but is a sequence", index);
  return b(inputs[index].tensor);
}

Expr Context::input(size_t index, int rank) const {
  lowering::require_rank(input(index), rank, fmt::format("input {}", index));
  return input(index);
}

const Sequence& Context::sequence(size_t index) const {
  require(datum(index).sequence != nullptr, "input {} must be a sequence, but is a tensor", index);
  return *inputs[index].sequence;
}

std::vector<Value> Context::tensors() const {
  std::vector<Value> values = {input(0)};
  for (size_t i = 1; i < inputs.size(); ++i) values.push_back(input(i));
  return values;
}

Tensor Context::constant(size_t index, std::string_view what) const {
  if (input(index).type().count() == 0) return Tensor::allocate(input(index).dtype(), {0});
  std::optional<Tensor> value = lowering::constant_value(input(index));
  if (!value) unsupported("{} ('{}') must be known when the engine is built", what, node.inputs[index]);
  return *std::move(value);
}

int64_t Context::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return attribute(node, name, "an integer", fallback);
}

int64_t Context::count(std::string_view name, std::optional<int64_t> fallback) const {
  const int64_t value = integer(name, fallback);
  require(value >= 1 && value <= INT32_MAX, "'{}' is {}, but must be between 1 and {}", name, value, INT32_MAX);
  return value;
}

double Context::real(std::string_view name, std::optional<double> fallback) const {
  return attribute(node, name, "a float", fallback);
}

std::string Context::text(std::string_view name, const std::optional<std::string>& fallback) const {
  return attribute(node, name, "a string", fallback);
}

Ints Context::integers(std::string_view name) const {
  return attribute<Ints>(node, name, "a list of integers", Ints{});
}

std::vector<double> Context::reals(std::string_view name) const {
  return attribute<std::vector<double>>(node, name, "a list of floats", std::vector<double>{});
}

std::vector<std::string> Context::texts(std::string_view name) const {
  return attribute<std::vector<std::string>>(node, name, "a list of strings", std::vector<std::string>{});
}

TensorDef Context::tensor(std::string_view name) const { return attribute<TensorDef>(node, name, "a tensor"); }

const GraphDef& Context::graph(std::string_view name) const {
  return *attribute<std::shared_ptr<const GraphDef>>(node, name, "a graph");
}

int Context::axis(int rank, std::optional<int64_t> fallback) const {
  return lowering::resolve_axis(integer("axis", fallback), rank);
}

std::optional<Ints> Context::axes(size_t index) const {
  if (has(index)) return constant(index, "the axes").to_integers();
  return has("axes") ? std::optional(integers("axes")) : std::nullopt;
}

DType Context::dtype(std::string_view name, DType fallback) const {
  const ElementType type = element_type(integer(name, 0));
  if (is_emulated(type)) unsupported("'{}' cannot be {}", name, type);
  return type == ElementType::undefined ? fallback : carrier_of(type);
}

int Context::place_among(std::string_view what, std::string_view value, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, value);
  require(found != names.end(), "'{}' is '{}', but must be one of {}", what, value, fmt::join(std::span(names), ", "));
  return static_cast<int>(found - names.begin());
}

Datum constant_datum(Builder& b, const TensorDef& tensor, const std::string& name) {
  if (!is_supported(tensor.type)) unsupported("'{}' has the type {}, which is not supported", name, tensor.type);
  return {b.constant(tensor.tensor, name), tensor.type};
}

}  // namespace ingot::onnx
