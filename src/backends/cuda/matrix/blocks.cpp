#include "backends/cuda/matrix/blocks.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/matrix/instruction.h"
#include "backends/cuda/matrix/wgmma_tiling.h"
#include "ir/strides.h"
#include "passes/match.h"
#include "plan/fusion.h"

namespace ingot::cuda {
namespace {

constexpr int kMostNodesAhead = 8;

/// Whether `node` is a product with constant weights that the matrix families have a kernel for.
bool is_matrix_product(const Node& node) {
  if (!node.op.is<MatMul, Conv>() || !node.inputs[1].producer<Constant>()) return false;
  const auto* conv = node.op.as<Conv>();
  const Type& result = node.results[0];
  const int64_t depth = node.inputs[0].shape().back().typical();
  return (conv ? conv->groups == 1 : node.inputs[1].rank() == 2) && !ptx_name(node.inputs[0].dtype()).empty() &&
         depth > 0 && result.shape.back().typical() >= 16 &&
         floor_div(result.count(), result.shape.back()).range().max < (1 << 30);
}

/// The Standardize behind `value` and the maps from there on, if nothing else reads any of them.
std::vector<const Node*> standardized_operand(Value value, const Uses& uses) {
  std::vector<const Node*> nodes;
  while (uses.only_reader(value) && std::ssize(nodes) < kMostNodesAhead) {
    nodes.insert(nodes.begin(), value.node);
    if (value.producer<Standardize>()) return nodes;
    if (!value.producer<Map>() || value.node->inputs.size() != 2) break;
    const bool first_is_constant = passes::is_per_column(value.operand(0));
    if (!first_is_constant && !passes::is_per_column(value.operand(1))) break;
    value = value.operand(first_is_constant);
  }
  return {};
}

/// Whether the copy engine can read the product's input, wherever the planner puts it.
bool suits_copy_engine(const Node& product) {
  Value x = product.inputs[0];
  if (size_of(x.dtype()) > 2 || x.shape().back().typical() * size_of(x.dtype()) % 16 != 0) return false;
  if (const auto* conv = product.op.as<Conv>()) {
    const auto is_small = [](const Dim& amount) { return amount.range().max <= 7; };
    const Window& window = conv->window;
    const auto taps = std::span(product.inputs[1].shape()).subspan(1, window.strides.size());
    if (!passes::all_are(conv->input_dilations, 1) || !passes::all_are(window.dilations, 1) ||
        !std::ranges::all_of(window.strides, is_small) || !std::ranges::all_of(taps, is_small) ||
        !std::ranges::all_of(window.pad_before, is_small) || !std::ranges::all_of(window.pad_after, is_small) ||
        x.type().count().range().min == 0) {
      return false;
    }
  }
  for (; is_view(x.node->op) || x.producer<Cast>(); x = x.operand(0)) {
    const auto* slice = x.producer<Slice>();
    if (x.producer<Broadcast>() || (slice && !passes::all_are(slice->step, 1))) return false;
  }
  return !x.producer<Constant>();
}

double bytes_of(Value value) {
  const DType dtype = value.dtype() == DType::f32 ? value.node->notes.storage.value_or(DType::f32) : value.dtype();
  return static_cast<double>(value.type().count().typical() * size_of(dtype));
}

/// In units of an FP16 operation.
double operations_of(const Node& product) {
  const Type& weights = product.inputs[1].type();
  const int64_t rows = product.results[0].count().typical() / product.results[0].shape.back().typical();
  return static_cast<double>(rows) * static_cast<double>(weights.bytes().typical());
}

/// One kernel saves a launch and the way of the first result through memory. But it has only the rows to spread over
/// the multiprocessors, and its epilogues do not hide behind products.
bool is_faster_as_one(std::span<const Node* const> group, const Node& second, bool stores, const Target& target) {
  constexpr double kLaunchUs = 2, kSeparateEfficiency = 0.8, kJoinedEfficiency = 0.42;
  const Node& first = *group.front();
  const double result = bytes_of(second.inputs[0]),
               columns = static_cast<double>(second.inputs[0].shape().back().typical());
  const auto has_residual = [&](const Node* node) {
    return node->op.is<Map>() && std::ranges::any_of(node->inputs, [&](Value input) {
             return !input.producer<Broadcast>() && !std::ranges::contains(group, input.node);
           });
  };
  const double read = bytes_of(first.inputs[0]) + (std::ranges::any_of(group, has_residual) ? result : 0);
  const double written = result / columns * static_cast<double>(second.results[0].shape.back().typical());
  const auto time_us = [&](double operations, double efficiency, double bytes) {
    return kLaunchUs + std::max(operations / (efficiency * target.tensor_flops_per_us), bytes / target.bytes_per_us);
  };
  const double tiles = static_cast<double>(second.inputs[0].type().count().typical()) / columns / 64;
  const double waves = tiles / target.multiprocessors / (tiles > target.multiprocessors ? 2 : 1);
  return time_us(operations_of(first) + operations_of(second), kJoinedEfficiency * waves / std::ceil(waves),
                 read + (stores ? result : 0) + written) <
         time_us(operations_of(first), kSeparateEfficiency, read + result) +
             time_us(operations_of(second), kSeparateEfficiency, result + written);
}

bool can_be_sequel(const Node& node, Value input, const Uses& uses) {
  if (!is_matrix_product(node) || node.inputs[0] != input || !is_pointwise_product(node)) return false;
  return size_of(input.dtype()) <= 2 && uses.only_reader(node.inputs[1]) &&
         node.results[0].shape.back().typical() <= kMaxTileColumns &&
         (!is_fp8(input.dtype()) || input.shape().back().typical() <= kLongestFp8Sum);
}

const Node* second_product(std::span<const Node* const> group, const Uses& uses, const Target& target) {
  const Node &first = *group.front(), &last = *group.back();
  if (!target.has_wgmma() || !suits_copy_engine(first) || !uses.only_reader(first.inputs[1]) ||
      last.results[0].shape.back().typical() % 32 != 0 || last.results[0].count().typical() == 0) {
    return nullptr;
  }
  std::vector<Value> inputs{last.result()};
  for (const Node* reader : uses.readers(last.result())) {
    if (reader->op.is<Cast>() && reader->results[0].dtype == last.notes.storage) inputs.push_back(reader->result());
  }
  for (const Value input : inputs) {
    for (const Node* reader : uses.readers(input)) {
      const bool stores = uses.only_reader(last.result()) != reader;
      if (can_be_sequel(*reader, input, uses) && is_faster_as_one(group, *reader, stores, target)) return reader;
    }
  }
  return nullptr;
}

}  // namespace

std::vector<const Node*> standardized_block(const Node& core, const Uses& uses) {
  if (!is_matrix_product(core)) return {};
  std::vector<const Node*> nodes{&core};
  size_t length = 0;
  for (int step = 0; step < kMostNodesAhead; ++step) {
    const Value value = nodes.back()->result();
    const Node* next = uses.only_reader(value);
    if (!next || !next->op.is<Map, Cast, Standardize>()) break;
    const size_t before = nodes.size();
    for (const Value operand : next->inputs) {
      if (operand != value) std::ranges::copy(standardized_operand(operand, uses), std::back_inserter(nodes));
    }
    const bool standardizes = nodes.size() > before || next->op.is<Standardize>();
    nodes.push_back(next);
    if (standardizes) length = nodes.size();
  }
  nodes.resize(length);
  return nodes;
}

const Node* sequel_of(std::span<const Node* const> group, const Uses& uses, const Target& target) {
  const auto is_foreign = [](const Node* node) { return is_core(node->op) && !node->op.is<Standardize>(); };
  if (!is_matrix_product(*group.front()) || std::ranges::any_of(group.subspan(1), is_foreign)) return nullptr;
  for (const Node* reader : uses.readers(group.back()->result())) {
    const auto* moments = reader->op.as<Moments>();
    if (!moments) continue;
    const bool is_short = moments->length == kShortestPart;
    return is_short || (target.has_wgmma() && suits_copy_engine(*group.front())) ? reader : nullptr;
  }
  return second_product(group, uses, target);
}

}  // namespace ingot::cuda
