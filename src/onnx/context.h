#pragma once

// What the lowering of one ONNX node works with.

#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/builder.h"
#include "onnx/model.h"

namespace ingot {
class Layer;
struct LayerContext;
}  // namespace ingot

namespace ingot::onnx {

struct Sequence;

/// What a name in an ONNX graph stands for: a tensor, a sequence, or nothing (an absent input, an empty optional).
struct Datum {
  Datum() = default;
  Datum(Value value) : tensor(value) {}
  Datum(Value value, ElementType element)
      : tensor(value), emulated(is_emulated(element) ? std::optional(element) : std::nullopt) {}
  Datum(std::shared_ptr<const Sequence> items) : sequence(std::move(items)) {}
  explicit operator bool() const { return tensor || sequence; }

  Value tensor;
  std::optional<ElementType> emulated;
  std::shared_ptr<const Sequence> sequence;
};

/// A node's outputs. Those at the end that the node does not ask for may be left out.
struct Results : std::vector<Datum> {
  Results() = default;
  Results(Value only) : vector{only} {}
  Results(std::initializer_list<Datum> all) : vector(all) {}
  Results(std::vector<Datum> all) : vector(std::move(all)) {}
  Results(const std::vector<Value>& all) : vector(all.begin(), all.end()) {}
};

/// A node with its inputs. What is missing or of the wrong kind throws an Error that names it.
struct Context {
  Builder& b;
  const NodeDef& node;
  std::span<const Datum> inputs;
  std::span<const Datum> captures;  ///< One for each of the node's.
  const LayerContext& outer;        ///< Of `layer`.
  const Layer& layer;               ///< That of the outermost node.

  bool has(size_t input) const { return input < inputs.size() && inputs[input]; }
  bool wants(size_t output) const { return output < node.outputs.size() && !node.outputs[output].empty(); }
  const Datum& datum(size_t index) const;
  Expr input(size_t index) const;
  ElementType type(size_t index) const { return datum(index).emulated.value_or(element_type(input(index).dtype())); }
  /// Null if it is absent.
  Value optional(size_t index) const { return has(index) ? Value(input(index)) : Value(); }
  /// The input must be there, and have this rank.
  Expr input(size_t index, int rank) const;
  const Sequence& sequence(size_t index) const;
  /// All inputs, of which there is at least one.
  std::vector<Value> tensors() const;
  /// An input that decides a rank or the like, and so must not depend on data or on dynamic extents.
  Tensor constant(size_t index, std::string_view what) const;

  bool has(std::string_view attribute) const { return node.attributes.contains(attribute); }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  /// An integer in [1, 2^31).
  int64_t count(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback ? 1 : 0) != 0; }
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  std::string text(std::string_view name, const std::optional<std::string>& fallback = {}) const;
  /// Lists are empty by default.
  Ints integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  TensorDef tensor(std::string_view name) const;
  const GraphDef& graph(std::string_view name) const;

  /// The attribute "axis", resolved.
  int axis(int rank, std::optional<int64_t> fallback = {}) const;
  /// The axes, unresolved, that older opsets give as an attribute and newer ones as input `index`.
  std::optional<Ints> axes(size_t index) const;
  /// The element type that an attribute gives.
  DType dtype(std::string_view name, DType fallback) const;
  /// The place of a text attribute in `names`, as an enumeration that lists its values in the same order.
  template <class Enum = int>
  Enum choice(std::string_view name, std::string_view fallback, std::initializer_list<std::string_view> names) const {
    return static_cast<Enum>(place_among(name, text(name, std::string(fallback)), names));
  }
  static int place_among(std::string_view what, std::string_view value, std::initializer_list<std::string_view> names);
};

/// A named constant. Throws if its type is not supported.
Datum constant_datum(Builder& b, const TensorDef& tensor, const std::string& name);

}  // namespace ingot::onnx
