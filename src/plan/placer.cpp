#include "plan/placer.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/dispatch.h"

namespace ingot {
namespace {

/// No kernel gains from more, and capping it makes more problems equal.
constexpr int64_t kUsefulAlignment = 16;

/// One kernel concatenates at most this many parts. More are written one by one.
constexpr size_t kMaxKernelParts = 32;

std::span<const Dim> symbols_bound_by(const Op& op) {
  if (const auto* read = op.as<ReadDims>()) return read->symbols;
  if (const auto* branch = op.as<If>()) return branch->binds;
  if (const auto* loop = op.as<Loop>()) return loop->binds;
  return {};
}

/// The layout that `node`'s operand needs for the result to have `layout`, if the node loses no element.
std::optional<Strided> undo_view(const Node& node, const Strided& layout) {
  if (node.op.is<Cast>()) return layout;
  if (node.op.is<Reshape>()) return apply_view(layout, Reshape{node.inputs[0].shape()});
  const auto* transpose = node.op.as<Transpose>();
  return transpose ? apply_view(layout, Transpose{inverse_permutation(transpose->perm)}) : std::nullopt;
}

}  // namespace

Placer::Placer(const Graph& graph, const Uses& uses, const Fusion& fusion, const FusionRules& rules,
               std::vector<Buffer>& buffers, std::vector<Tensor>& constants)
    : uses_(uses), fusion_(fusion), rules_(rules), buffers_(buffers), bound_by_(graph.symbols()->all().size(), -1) {
  auto outside = [&](Value value, Buffer::Kind kind, int64_t index) {
    Place place = allocate(value.shape(), value.dtype());
    buffers_.back().kind = kind;
    buffers_.back().index = index;
    return place;
  };
  for (const auto [index, input] : graph.inputs() | std::views::enumerate) {
    homes_.emplace(input, outside(input, Buffer::Kind::input, index));
  }
  for (const Node* node : graph.nodes()) {
    for (const Dim& symbol : symbols_bound_by(node->op)) bound_by_[symbol.symbol()->id] = node->id;
    if (const auto* constant = node->op.as<Constant>()) {
      homes_.emplace(node->result(), outside(node->result(), Buffer::Kind::constant, std::ssize(constants)));
      constants.push_back(constant->value);
    }
  }
  for (const auto [index, output] : graph.outputs() | std::views::enumerate) {
    const Place place = outside(output.value, Buffer::Kind::output, index);
    if (const auto writer = find_writer(output.value, place)) {
      homes_.emplace(writer->value, writer->to);
    } else {
      output_copies_.push_back({output.value, place});
    }
  }
  for (const Node* node : graph.nodes() | std::views::reverse) {
    if (!fusion.is_stored(*node)) continue;
    for (int i = 0; i < std::ssize(node->results); ++i) {
      const Value value = node->result(i);
      if (!home(value)) homes_.emplace(value, allocate(value.shape(), fusion.storage_of(value)));
    }
    if (node->op.is<Concat>()) place_parts(*node);
  }
}

const Place* Placer::home(Value value) const {
  const auto found = homes_.find(value);
  return found == homes_.end() ? nullptr : &found->second;
}

const std::vector<Placer::Copy>* Placer::assembly(const Node& concat) const {
  const auto found = assemblies_.find(concat.id);
  return found == assemblies_.end() ? nullptr : &found->second;
}

Place Placer::allocate(const Shape& shape, DType dtype) {
  buffers_.push_back({Buffer::Kind::arena, 0, Type{dtype, shape}.bytes()});
  return {static_cast<int>(buffers_.size()) - 1, Strided::dense(shape), dtype};
}

Operand Placer::operand_at(const Place& place) const {
  const auto& [shape, strides, offset] = place.layout;
  Operand operand{{place.dtype, shape}, strides};
  for (int axis = std::ssize(shape) - 1; axis >= 0; --axis) {  // Strides that mean nothing get the nested value.
    if (shape[axis] != 1) continue;
    const bool nested = axis + 1 < std::ssize(shape);
    operand.strides[axis] = nested ? operand.strides[axis + 1] * shape[axis + 1] : Dim(1);
  }
  operand.alignment = std::gcd(kUsefulAlignment, offset.divisor() * size_of(place.dtype));
  const bool fixed = constants(shape) && constants(strides) && offset.is_constant();
  operand.constant = fixed && buffers_[place.buffer].kind == Buffer::Kind::constant;
  return operand;
}

/// The stored value behind `value`, and the place that it needs for `value` to end up at `to`.
std::optional<Placer::Copy> Placer::find_writer(Value value, Place to) const {
  bool private_path = true;  // Nothing but the destination reads the writer.
  auto follow = [&](Value next) {
    value = next;
    private_path &= uses_.readers(value).size() + uses_.is_output(value) == 1;
  };
  for (follow(value); !fusion_.is_stored(*value.node); follow(value.operand(0))) {
    const auto layout = fusion_.passes_through(*value.node) ? undo_view(*value.node, to.layout) : std::nullopt;
    if (!layout) return std::nullopt;
    // Writing wider than a cast on the way would skip its rounding.
    if (is_narrow_float(value.dtype()) && value.dtype() != to.dtype) return std::nullopt;
    to.layout = *layout;
  }
  const bool keeps_precision = to.dtype == value.dtype() || to.dtype == fusion_.storage_of(value);
  const bool may_narrow = private_path && value.dtype() == DType::f32 && !fusion_.is_run_by_runtime(*value.node);
  if (home(value) || !(keeps_precision || may_narrow) || !can_write(value, to)) return std::nullopt;
  const bool keeps_order = value.rank() == 0 || operand_at(to).strides.back() == 1;
  return private_path || keeps_order ? std::optional<Copy>({value, to}) : std::nullopt;
}

bool Placer::can_write(Value value, const Place& to) const {
  const Node* core = fusion_.core_of(*value.node);
  bool sized_in_time = true;
  buffers_[to.buffer].bytes.for_each_symbol(
      [&](const Symbol& symbol) { sized_in_time &= bound_by_[symbol.id] < (core ? core : value.node)->id; });
  if (!sized_in_time) return false;

  if (!core) return true;
  const Operand operand = operand_at(to);
  if (fusion_.is_run_by_runtime(*core)) return operand.is_dense() && operand.type.bytes() == buffers_[to.buffer].bytes;
  return operand.is_dense() || core->op.is<Concat>() || rules_.writes_in_place(*core, operand);
}

void Placer::place_parts(const Node& concat) {
  const Place whole = *home(concat.result());
  const int64_t axis = concat.op.as<Concat>()->axis;
  std::vector<Copy> copies;
  std::vector<Value> placed;
  Place slot = whole;
  for (const Value part : concat.inputs) {
    slot.layout.shape = part.shape();
    if (const auto writer = find_writer(part, slot)) {
      homes_.emplace(writer->value, writer->to);
      placed.push_back(writer->value);
    } else {
      copies.push_back({part, slot});
    }
    slot.layout.offset = slot.layout.offset + part.shape()[axis] * whole.layout.strides[axis];
  }
  const bool has_kernel =
      concat.inputs.size() <= kMaxKernelParts && (rules_.inlines_indexing() || whole.layout.is_dense());
  if (has_kernel && copies.size() > std::max<size_t>(placed.size(), 1)) {
    for (const Value value : placed) homes_.erase(value);
  } else {
    assemblies_.emplace(concat.id, std::move(copies));
  }
}

}  // namespace ingot
