#include "network/layers/site.h"

#include <fmt/ranges.h>

#include "network/conversions.h"
#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "support/error.h"

namespace ingot::layers {

Expr Site::weakened(Value x) const {
  const bool narrow = x.dtype() == DType::f16 || x.dtype() == DType::bf16;
  return narrow && !context.strongly_typed && !layer.is_parsed ? b.cast(x, DType::f32) : b(x);
}

Expr Site::in(int input) const {
  require(has(input), "input {} is missing", input);
  return weakened(context.inputs[input].value);
}

// Shapes were 32 bits wide before TensorRT 10, so older clients mix them with 32-bit constants.
std::vector<Value> Site::alike(int first) const {
  std::vector<Value> values;
  DType common = in(first).dtype();
  for (int i = first; i < std::ssize(context.inputs); ++i) {
    const DType dtype = values.emplace_back(in(i)).dtype();
    if (dtype == common) continue;
    require(std::min(dtype, common) == DType::i32 && std::max(dtype, common) == DType::i64,
            "its inputs are {} and {}, but need one type: add a cast layer", common, dtype);
    common = DType::i64;
  }
  for (Value& value : values) value = b.cast(value, common);
  return values;
}

std::vector<Dim> Site::numbers(int input, const nv::Dims& fixed) const {
  return has(input) ? lowering::read_dims(in(input)) : to_shape(to_ints(fixed));
}

Value Site::weights(const nv::Weights& weights, nv::WeightsRole role, const Ints& shape, bool optional) const {
  return this->weights(weights, default_weights_name(layer.name, role), shape, optional);
}

Value Site::weights(const nv::Weights& weights, const std::string& default_name, const Ints& shape,
                    bool optional) const {
  if (optional && weights.count == 0) return {};
  const int64_t needed = product(to_shape(shape)).typical();
  require(weights.count == needed, "the weights '{}' have {} values, but the shape {} needs {}", default_name,
          weights.count, shape, needed);

  Tensor tensor = to_tensor(weights);
  const auto named = names_.find(weights.values);
  if (named != names_.end()) return weakened(b.reshape(b.constant(tensor, named->second), to_shape(shape)));
  tensor.shape = shape;
  // Integers may have decided shapes, so a refit cannot replace them.
  return weakened(b.constant(tensor, is_float(tensor.dtype) ? default_name : ""));
}

int Site::axis(int64_t user_axis, Value x) const { return lowering::resolve_axis(user_axis, rank(x)) + hidden(); }

Ints Site::axes(uint32_t mask, Value x) const {
  require(mask >> rank(x) == 0, "the mask of axes is {:#b}, but the input has rank {}", mask, rank(x));
  Ints chosen;
  for (int i = 0; i < rank(x); ++i) {
    if ((mask >> i & 1U) != 0) chosen.push_back(i + hidden());
  }
  return chosen;
}

int Site::only_axis(uint32_t mask, Value x) const {
  const Ints chosen = axes(mask, x);
  require(chosen.size() == 1, "the mask of axes is {:#b}, but needs exactly one bit: 1 << axis", mask);
  return static_cast<int>(chosen.front());
}

Expr Site::batched(Value x) const {
  Shape shape = x.shape();
  if (context.implicit_batch) shape.front() = *context.implicit_batch;
  return b.broadcast(x, shape);
}

void Site::require_explicit_batch() const {
  if (context.implicit_batch) unsupported("it needs a network with an explicit batch");
}

void Site::require_one_rank(std::span<const Value> operands) const {
  for (const Value operand : operands) {
    require(operand.rank() == operands[0].rank() || layer.is_parsed,
            "its inputs {} and {} differ in rank: reshape one with a shuffle layer", operands[0].type(),
            operand.type());
  }
}

}  // namespace ingot::layers
