#pragma once

#include <string>
#include <vector>

#include "NvInferRuntime.h"
#include "network/network.h"

namespace ingot::layers {

namespace nv = nvinfer1;

/// An add*() layer's view of its operands. It deals with what all of them share: weak typing, in which narrow floats
/// count as f32, and the implicit batch, which the user's axes and shapes leave out.
class Site {
 public:
  Site(const LayerContext& context, const Layer& layer, const WeightNames& names)
      : b(context.b), context(context), layer(layer), names_(names) {}

  bool has(int input) const { return input < std::ssize(context.inputs) && context.inputs[input].value; }
  Expr in(int input) const;
  /// The inputs from `first` on, in one dtype.
  std::vector<Value> alike(int first = 0) const;
  /// The elements of an optional input, or else `fixed`.
  std::vector<Dim> numbers(int input, const nv::Dims& fixed) const;
  /// Null for empty weights, if they are `optional`.
  Value weights(const nv::Weights& weights, nv::WeightsRole role, const Ints& shape, bool optional = false) const;
  Value weights(const nv::Weights& weights, const std::string& default_name, const Ints& shape, bool optional) const;

  /// 1 under an implicit batch, else 0.
  int hidden() const { return context.implicit_batch ? 1 : 0; }
  int rank(Value x) const { return x.rank() - hidden(); }
  int axis(int64_t user_axis, Value x) const;
  Ints axes(uint32_t mask, Value x) const;
  int only_axis(uint32_t mask, Value x) const;
  /// Repeats what is the same for all of an implicit batch.
  Expr batched(Value x) const;
  void require_explicit_batch() const;
  void require_one_rank(std::span<const Value> operands) const;

  Builder& b;
  const LayerContext& context;
  const Layer& layer;

 private:
  Expr weakened(Value x) const;

  const WeightNames& names_;
};

/// The channels of [..., C, H, W]: the default axis of several layers.
constexpr int default_axis(int rank) { return rank > 3 ? rank - 3 : 0; }

}  // namespace ingot::layers
