#include "backends/cuda/generic/tiling.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>
#include <ranges>

#include "backends/cuda/generic/evaluator.h"

namespace ingot::cuda {
namespace {

// A multiprocessor of any supported GPU, roughly.
constexpr double kCyclesPerUs = 1700;
constexpr double kLanesPerCycle = 128;
constexpr double kCyclesPerDependentInstruction = 3;
constexpr double kResidentThreads = 2048;
constexpr double kRoundTripUs = 0.45;
constexpr double kBlockStartUs = 0.03;
/// One multiprocessor can draw this many times its even share of the memory's bandwidth.
constexpr double kBandwidthShares = 3;

std::string constant_name(std::string_view parameter) {
  std::string name = "k";
  for (const auto word : std::views::split(parameter, '_')) {
    name += static_cast<char>(std::toupper(word.front()));
    name.append(word.begin() + 1, word.end());
  }
  return name;
}

}  // namespace

int64_t even_share(int64_t total, int64_t most) {
  const Dim whole = std::max<int64_t>(total, 1);
  return ceil_div(whole, ceil_div(whole, most)).typical();
}

std::string combiner(Combine combine, DType dtype) {
  std::string name(enumerators(combine)[static_cast<int>(combine)]);
  name[0] = static_cast<char>(std::toupper(name[0]));
  return fmt::format("{}<{}>", name, type_name(dtype));
}

int64_t vector_width(DType dtype, const Dim& extent) {
  return std::gcd(std::min<int64_t>(vector_width(dtype), 8), extent.divisor());
}

DType narrowest_dtype(const Problem& problem) {
  DType narrowest = DType::f64;
  for (const auto* operands : {&problem.inputs, &problem.outputs}) {
    for (const Operand& operand : *operands) narrowest = std::ranges::min(narrowest, operand.type.dtype, {}, size_of);
  }
  return narrowest;
}

bool is_weights(const Problem& problem, const Node& core, int input) {
  if (input < 0 || input != stored_input(problem, core.inputs[1])) return false;
  return problem.inputs[input].constant && constants(problem.inputs[input].type.shape);
}

void lay_out(Operand& operand, const Ints& order) {
  Dim stride = 1;
  for (const int64_t axis : std::views::reverse(order)) {
    operand.strides[axis] = stride;
    stride = stride * operand.type.shape[axis];
  }
  operand.alignment = 16;
}

double estimate_us(const Work& work, const Target& target) {
  const double blocks = std::max(1.0, static_cast<double>(work.blocks.typical()));
  const double blocks_each = std::ceil(blocks / target.multiprocessors);
  const double threads_each = blocks_each * static_cast<double>(work.threads);
  const double resident = std::min(kResidentThreads, kRegistersPerMultiprocessor / static_cast<double>(work.registers));

  const double share = std::min(1.0, kBandwidthShares * blocks / target.multiprocessors);
  const double memory = work.bytes / (share * target.bytes_per_us);
  const double issue =
      work.instructions * std::max(threads_each / kLanesPerCycle, kCyclesPerDependentInstruction) / kCyclesPerUs;
  const double latency =
      std::max(1.0, threads_each / resident) * work.round_trips * kRoundTripUs + blocks_each * kBlockStartUs;

  // The three overlap, though not perfectly.
  return std::hypot(memory, issue, latency);
}

double operand_bytes(const Problem& problem) {
  double total = 0;
  for (const auto* operands : {&problem.inputs, &problem.outputs}) {
    for (const Operand& operand : *operands) {
      auto bytes = static_cast<double>(size_of(operand.type.dtype));
      for (int axis = 0; axis < operand.type.rank(); ++axis) {
        if (operand.strides[axis] != 0) bytes *= static_cast<double>(operand.type.shape[axis].typical());
      }
      total += bytes;
    }
  }
  return total;
}

double pointwise_instructions(const Problem& problem) {
  const auto computes = [](const Node* node) { return node->op.is<Map, Cast, Concat, Pad, Gather>(); };
  return 1.5 * static_cast<double>(std::ranges::count_if(problem.group->nodes(), computes));
}

std::vector<Candidate> best(std::vector<Candidate> candidates, size_t count) {
  std::ranges::stable_sort(candidates, {}, &Candidate::estimate_us);
  std::vector<Candidate> chosen;
  for (Candidate& candidate : candidates) {
    if (chosen.size() == count) break;
    if (!std::ranges::contains(chosen, candidate.tactic, &Candidate::tactic)) chosen.push_back(std::move(candidate));
  }
  return chosen;
}

void declare_config(KernelWriter& writer, const Tactic& tactic,
                    std::initializer_list<std::pair<std::string_view, std::string_view>> types) {
  writer.line("struct Config {{");
  for (const auto& [parameter, value] : tactic.parameters) {
    writer.line("  static constexpr int {} = {};", constant_name(parameter), value);
  }
  for (const auto& [alias, type] : types) writer.line("  using {} = {};", alias, type);
  writer.line("}};");
}

Launch launch_of(std::string name, const Dim& blocks, int64_t threads) {
  return {.name = std::move(name), .grid = {blocks, 1, 1}, .threads = static_cast<int>(threads)};
}

}  // namespace ingot::cuda
