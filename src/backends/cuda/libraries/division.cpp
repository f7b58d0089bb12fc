#include "backends/cuda/libraries/division.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "backends/cuda/generic/families.h"
#include "backends/cuda/generic/tiling.h"
#include "ir/builder.h"
#include "ir/rewrite.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kAlignment = 16;
constexpr int64_t kScratchAlignment = 256;

bool is_usable(const Operand& operand) {
  const Range count = operand.type.count().range();
  return operand.alignment >= kAlignment && count.min > 0 && count.max <= std::numeric_limits<int>::max();
}

bool is_map(const Node* node, Fn fn) { return node && node->op.is<Map>() && node->op.as<Map>()->fn == fn; }

/// Whether the product is about as large as the output, and so is as safe in a narrow dtype.
bool keeps_scale(const Problem& problem) {
  constexpr std::array kHarmless{Fn::add, Fn::relu, Fn::silu, Fn::gelu, Fn::gelu_tanh, Fn::min, Fn::max};
  return std::ranges::all_of(problem.group->nodes(), [&](const Node* node) {
    return !node->op.is<Map>() || std::ranges::contains(kHarmless, node->op.as<Map>()->fn);
  });
}

/// Whether the operand varies only along its last axis, where it is dense.
bool is_row(const Operand& operand) {
  for (int axis = 0; axis + 1 < operand.type.rank(); ++axis) {
    if (operand.strides[axis] != 0 && operand.type.shape[axis] != 1) return false;
  }
  return operand.strides.back() == 1;
}

/// Moves the handover past the additions and the ReLU that the library can do.
void fuse(const Problem& problem, const LibraryAbilities& library, Division& division) {
  const Uses uses(*problem.group);
  const auto may_go_on = [&] { return division.bias || !library.needs_bias; };
  const Node* next = uses.only_reader(division.handover);
  for (; is_map(next, Fn::add); next = uses.only_reader(division.handover)) {
    Value addend = next->inputs[next->inputs[0] == division.handover ? 1 : 0];
    if (addend.producer<Cast>()) addend = addend.operand(0);
    const int input = problem.input_index(addend);
    if (input < 0) return;
    const Operand& operand = problem.inputs[input];
    if (operand.type.dtype != division.result.type.dtype || !is_usable(operand)) return;

    if (!division.bias && is_row(operand)) {
      division.bias = input;
    } else if (!division.residual && may_go_on() && operand.strides == division.result.strides) {
      division.residual = input;
    } else {
      return;
    }
    division.handover = next->result();
  }
  if (is_map(next, Fn::relu) && may_go_on()) {
    division.relu = true;
    division.handover = next->result();
  }
}

bool is_complete(const Problem& problem, const Division& division) {
  if (division.in_workspace) return false;
  const Value output = problem.group->outputs()[0].value;
  // A library does not tell when it overflows f16, so a checked cast still takes a pass over the result.
  const bool is_plain_cast = output.producer<Cast>() && output.node->notes.storage != DType::f16;
  return (is_plain_cast ? output.operand(0) : output) == division.handover;
}

/// The library's result in f32. An infinity in f16 becomes a finite value, which the output's cast then reports.
Value widened(Builder& b, Value stored) {
  if (stored.dtype() == DType::f32) return stored;
  const Value wide = b.add(Cast{DType::f32}, {stored});
  if (stored.dtype() != DType::f16) return wide;
  const auto limit = [&](double value) {
    const Value one = b.constant(Tensor::from_doubles(DType::f32, Ints(wide.rank(), 1), std::array{value}));
    return b.add(Broadcast{wide.shape()}, {one});
  };
  return b.add(Map{Fn::max}, {b.add(Map{Fn::min}, {wide, limit(1e30)}), limit(-1e30)});
}

/// The group from the handover on, which is one more input.
Problem remainder_of(const Problem& problem, const Division& division) {
  auto group = std::make_shared<Graph>(problem.group->symbols());
  Builder b(*group, Builder::Mode::verbatim);
  std::unordered_map<Value, Value> copies;
  for (const Value input : problem.group->inputs()) copies[input] = b.input({}, input.type());
  copies[division.handover] = widened(b, b.input({}, division.result.type));

  for (const Node* node : problem.group->nodes()) {
    const auto is_copied = [&](Value value) { return copies.contains(value); };
    if (node == problem.core() || is_copied(node->result()) || !std::ranges::all_of(node->inputs, is_copied)) continue;
    std::vector<Value> inputs;
    for (const Value input : node->inputs) inputs.push_back(copies.at(input));
    b.notes = node->notes;
    copies[node->result()] = b.add(node->op, std::move(inputs));
  }
  b.output({}, copies.at(problem.group->outputs()[0].value));

  Problem remainder{std::move(group), problem.inputs, problem.outputs};
  remainder.inputs.push_back(division.result);
  return remainder;
}

}  // namespace

Dim Division::scratch_offset() const {
  return in_workspace ? ceil_div(result.type.bytes(), kScratchAlignment) * kScratchAlignment : 0;
}

std::optional<Division> divide(const Problem& problem, const LibraryAbilities& library) {
  const Node& core = *problem.core();
  const DType dtype = core.inputs[0].dtype();
  if (dtype != DType::f16 && dtype != DType::bf16 && dtype != DType::f32) return std::nullopt;
  Division division{.left = problem.input_index(core.inputs[0]),
                    .right = problem.input_index(core.inputs[1]),
                    .handover = core.result()};
  for (const int input : {division.left, division.right}) {
    if (input < 0 || !is_usable(problem.inputs[input])) return std::nullopt;
  }

  const Operand& output = problem.outputs[0];
  const DType stored = output.type.dtype == dtype && keeps_scale(problem) ? dtype : DType::f32;
  if (stored != dtype && !library.widens) return std::nullopt;
  division.in_workspace = stored != output.type.dtype || !is_usable(output) || !library.can_write(problem, output);
  const Shape& shape = output.type.shape;
  division.result = division.in_workspace ? Operand{{stored, shape}, dense_strides(shape), kAlignment} : output;
  if (!is_usable(division.result)) return std::nullopt;
  if (library.fuses && stored == dtype) fuse(problem, library, division);
  return division;
}

std::vector<Launch> remaining_launches(const Problem& problem, const Division& division, const Target& target) {
  if (is_complete(problem, division)) return {};
  const Problem remainder = remainder_of(problem, division);
  const Family& pointwise = pointwise_family();
  std::vector<Launch> launches =
      pointwise.launches({&remainder, pointwise.candidates(remainder, target, {}).front().tactic}, target);
  for (Launch& launch : launches) {
    std::ranges::replace(launch.addresses, Address::input(static_cast<int>(problem.inputs.size())),
                         division.in_workspace ? Address::workspace() : Address::output(0));
  }
  return launches;
}

Candidate library_candidate(const Problem& problem, const Division& division, Tactic tactic, double multiplications,
                            const Dim& scratch, const Target& target) {
  constexpr double kEfficiency = 0.75;
  constexpr double kUnoverlappedLaunchUs = 3;
  const bool is_f32 = problem.inputs[division.left].type.dtype == DType::f32;
  const double slowdown = !is_f32 ? 1 : tactic["tf32"] && target.has_mma() ? 2 : 14;
  const double arithmetic = 2 * multiplications * slowdown / (kEfficiency * target.tensor_flops_per_us);
  double estimate = kUnoverlappedLaunchUs + std::max(arithmetic, operand_bytes(problem) / target.bytes_per_us);
  if (!is_complete(problem, division)) {
    estimate +=
        kUnoverlappedLaunchUs + 2 * static_cast<double>(division.result.type.bytes().typical()) / target.bytes_per_us;
  }
  return {std::move(tactic), estimate, division.scratch_offset() + scratch, true};
}

bool is_worth_a_library(double multiplications, bool has_own_tensor_kernel) {
  return multiplications >= (has_own_tensor_kernel ? 2e9 : 3e7);
}

}  // namespace ingot::cuda
