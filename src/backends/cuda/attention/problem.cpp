#include "backends/cuda/attention/problem.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "backends/cuda/generic/evaluator.h"
#include "backends/cuda/matrix/instruction.h"

namespace ingot::cuda {
namespace {

constexpr std::array kMultiplied{kQueries, kKeys, kValues};
constexpr std::array kFunctionNames{"q", "k", "v", "bias"};

int input_of(const Problem& problem, AttentionOperand which) {
  return stored_input(problem, problem.core()->inputs[which]);
}

/// Whether runs of 16 bytes along the channels are whole, contiguous and aligned.
bool moves_in_wide_runs(const Problem& problem) {
  return std::ranges::all_of(kMultiplied, [&](AttentionOperand which) {
    const Operand& operand = stored_operand(problem, which);
    const auto is_whole = [&](const Dim& count) { return count.divisor() * size_of(operand.type.dtype) % 16 == 0; };
    return operand.strides[3] == 1 && is_whole(operand.type.shape[3]) && operand.alignment >= 16 &&
           std::all_of(operand.strides.begin(), operand.strides.end() - 1, is_whole);
  });
}

void write_strided(KernelWriter& writer, const Problem& problem, AttentionOperand which) {
  const Operand& operand = stored_operand(problem, which);
  std::vector<std::string> strides;
  for (const Dim& stride : operand.strides) strides.push_back(writer.dim(stride));
  writer.line("  static Strided4<{}> {}(const Params& p) {{ return {{{}, {{{}}}}}; }}", type_name(operand.type.dtype),
              kFunctionNames.at(which), writer.pointer(Address::input(input_of(problem, which)), operand.type.dtype),
              fmt::join(strides, ", "));
}

void write_tensor_map(KernelWriter& writer, const Problem& problem, AttentionOperand which, int64_t lines) {
  const auto& [dtype, shape] = stored_operand(problem, which).type;
  const std::vector<Dim>& strides = stored_operand(problem, which).strides;
  const TensorMap map{.base = Address::input(input_of(problem, which)),
                      .dtype = dtype,
                      .extents = {shape[3], shape[1], shape[2], shape[0]},
                      .strides = {strides[1] * Dim(2), strides[2] * Dim(2), strides[0] * Dim(2)},
                      .box = {64, static_cast<int>(lines), 1, 1},
                      .steps = {1, 1, 1, 1},
                      .swizzle_bytes = 128};
  writer.line("  static auto {}(const Params& p) {{ return {}; }}", kFunctionNames.at(which), writer.tensor_map(map));
}

}  // namespace

AttentionSizes::AttentionSizes(const Node& node)
    : dtype(node.inputs[kQueries].dtype()),
      causal(node.op.as<Attention>()->causal),
      has_bias(node.inputs.size() > kBias),
      has_hidden_score(causal && node.inputs.size() > kHiddenScore) {
  const Shape &q = node.inputs[kQueries].shape(), &v = node.inputs[kValues].shape();
  batch = q[0], queries = q[1], heads = q[2], keys = v[1], key_heads = v[2];
  key_channels = q[3].typical(), value_channels = v[3].typical();
}

bool is_stored_attention(const Problem& problem) {
  const Node* core = problem.core();
  if (!core || !core->op.is<Attention>()) return false;
  return std::ranges::all_of(kMultiplied,
                             [&](AttentionOperand which) { return problem.input_index(core->inputs[which]) >= 0; });
}

const Operand& stored_operand(const Problem& problem, AttentionOperand which) {
  return problem.inputs[input_of(problem, which)];
}

bool suits_warpgroups(const Problem& problem) {
  const auto advances = [](const Dim& stride) { return stride != 0 && stride.range().min >= 0; };
  return moves_in_wide_runs(problem) && std::ranges::all_of(kMultiplied, [&](AttentionOperand which) {
           const Operand& operand = stored_operand(problem, which);
           return size_of(operand.type.dtype) == 2 && operand.type.shape[1].range().min > 0 &&
                  std::ranges::all_of(operand.strides, advances);
         });
}

void write_strided_operands(KernelWriter& writer, const Problem& problem) {
  for (const AttentionOperand which : kMultiplied) write_strided(writer, problem, which);
  writer.line("  static constexpr bool kAligned = {};", moves_in_wide_runs(problem));
}

void write_warpgroup_operands(KernelWriter& writer, const Problem& problem, int64_t queries, int64_t keys,
                              int64_t score_columns, int64_t result_columns) {
  for (const AttentionOperand which : kMultiplied)
    write_tensor_map(writer, problem, which, which == kQueries ? queries : keys);
  const DType dtype = problem.core()->inputs[kQueries].dtype();
  writer.line("  {}\n  {}", wgmma_function(WgmmaOperands::shared, dtype, dtype, score_columns),
              wgmma_function(WgmmaOperands::registers_transposed, dtype, dtype, result_columns));
}

void write_attention(KernelWriter& writer, const Problem& problem) {
  const AttentionSizes sizes(*problem.core());
  writer.line("  using Element = {};", type_name(sizes.dtype));
  writer.line("  static constexpr int kKeyChannels = {}, kValueChannels = {};", sizes.key_channels,
              sizes.value_channels);
  writer.line("  static constexpr bool kCausal = {}, kHasBias = {}, kHiddenKeysScore = {};", sizes.causal,
              sizes.has_bias, sizes.has_hidden_score);
  writer.line("  static constexpr float kScale = {:a}f;",
              static_cast<float>(problem.core()->op.as<Attention>()->scale));
  writer.line("  static AttentionShape shape(const Params& p) {{ return {{{}, {}, {}, {}, {}}}; }}",
              writer.dim(sizes.batch), writer.dim(sizes.queries), writer.dim(sizes.keys), writer.dim(sizes.heads),
              writer.dim(sizes.heads_per_key_head()));
  if (sizes.has_bias) write_strided(writer, problem, kBias);
  if (!sizes.has_hidden_score) return;
  const Value hidden = problem.core()->inputs[kHiddenScore];
  const auto* constant = hidden.producer<Constant>();
  writer.line("  static float hidden_score(const Params& p) {{ return {}; }}",
              constant ? literal(constant->value)
                       : "*" + writer.pointer(Address::input(input_of(problem, kHiddenScore)), DType::f32));
}

}  // namespace ingot::cuda
