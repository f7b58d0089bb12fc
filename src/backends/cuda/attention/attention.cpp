#include "backends/cuda/attention/attention.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "backends/cuda/matrix/epilogue.h"
#include "backends/cuda/matrix/instruction.h"
#include "support/rounding.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kMaxChannels = 256;
constexpr int64_t kRegistersPerMultiprocessor = 65536;

/// A configuration of attention/attention.cuh.
struct Tiling {
  int64_t query_warps, warp_queries, key_warps, warp_keys;
  int64_t stages = 2;
  int64_t warpgroups = 0;  ///< Whether it uses WarpgroupOperands.

  void fields(this auto& tiling, auto&& f) {
    f("query_warps", tiling.query_warps), f("warp_queries", tiling.warp_queries), f("key_warps", tiling.key_warps);
    f("warp_keys", tiling.warp_keys), f("stages", tiling.stages), f("warpgroups", tiling.warpgroups);
  }
  int64_t queries() const { return query_warps * warp_queries; }
  int64_t keys() const { return key_warps * warp_keys; }
  int64_t threads() const { return kWarpSize * query_warps * key_warps; }
};

constexpr Tiling kTilings[] = {
    {4, 16, 1, 64, 2, 1},  {4, 16, 1, 64, 4, 1}, {8, 16, 1, 64, 4, 1}, {4, 16, 1, 128, 2, 1}, {8, 16, 1, 128, 2, 1},
    {4, 16, 1, 112, 2, 1}, {4, 16, 2, 64, 2, 1}, {4, 16, 2, 32, 4, 1}, {4, 16, 2, 112, 2, 1}, {4, 16, 4, 64, 2, 1},
    {4, 32, 1, 64},        {4, 16, 1, 32},       {4, 16, 2, 64},       {2, 16, 4, 64},        {2, 16, 4, 32},
    {1, 16, 4, 32},        {1, 16, 8, 32},       {2, 16, 1, 16}};

/// An attention problem's sizes, and what a tiling makes of them.
struct Sizes {
  Dim batch, queries, heads, keys, key_heads;
  int64_t key_channels, value_channels;
  bool has_bias;

  explicit Sizes(const Node& node) : has_bias(node.inputs.size() > 3) {
    const Shape &q = node.inputs[0].shape(), &v = node.inputs[2].shape();
    batch = q[0], queries = q[1], heads = q[2], keys = v[1], key_heads = v[2];
    key_channels = q[3].typical(), value_channels = v[3].typical();
  }

  static int64_t padded(int64_t channels, const Tiling& tiling) {
    return round_up(channels, tiling.warpgroups ? 64 : 16);
  }
  int64_t depth(const Tiling& tiling) const { return padded(key_channels, tiling); }
  int64_t width(const Tiling& tiling) const { return padded(value_channels, tiling); }
  Dim blocks(const Tiling& tiling) const { return ceil_div(queries, tiling.queries()) * heads * batch; }

  int64_t registers(const Tiling& tiling) const {
    return tiling.warp_queries / 16 * (tiling.warp_keys * (has_bias ? 5 : 3) / 4 + width(tiling) / 2) + 40;
  }

  int64_t shared_bytes(const Tiling& tiling) const {
    const int64_t gap = tiling.warpgroups ? 0 : 16, key_pitch = 2 * depth(tiling) + gap,
                  value_pitch = 2 * width(tiling) + gap;
    const int64_t operands = tiling.queries() * key_pitch + tiling.stages * tiling.keys() * (key_pitch + value_pitch);
    const int64_t partial_results = tiling.key_warps * tiling.queries() * (width(tiling) + 8) * 4;
    return std::max(operands, partial_results) + (tiling.warpgroups ? 1024 + 16 * tiling.stages : 0);
  }

  int64_t resident_blocks(const Tiling& tiling, const Target& target) const {
    return std::min(kRegistersPerMultiprocessor / (tiling.threads() * registers(tiling)),
                    target.shared_bytes / shared_bytes(tiling));
  }
};

double estimate_us(const Sizes& sizes, const Tiling& tiling, const Target& target) {
  constexpr double kCyclesPerUs = 1700, kLoadBytesPerCycle = 48, kStepCycles = 500;
  const auto channels = static_cast<double>(sizes.depth(tiling) + sizes.width(tiling));
  const auto keys = static_cast<double>(tiling.keys()), queries = static_cast<double>(tiling.queries());
  const double steps = std::ceil(static_cast<double>(sizes.keys.typical()) / keys);
  const double turns = std::ceil(static_cast<double>(sizes.blocks(tiling).typical()) / target.multiprocessors);
  const double resident = std::min(turns, static_cast<double>(sizes.resident_blocks(tiling, target)));
  const double cycles_per_score = tiling.warpgroups ? 0.06 + channels / 4000 : 0.08 + channels / 1200;
  const double step =
      queries * keys * cycles_per_score + keys * channels * 2 / kLoadBytesPerCycle / (tiling.warpgroups ? 3 : 1);
  const double merging = static_cast<double>(tiling.key_warps * sizes.width(tiling)) * queries / 16;
  return turns * (steps * (step + kStepCycles / resident) + merging) / kCyclesPerUs;
}

/// The input of the problem that operand `index` of the core is, seen through the cast that widens a stored bias.
int input_of(const Problem& problem, int index) {
  const Value value = problem.core()->inputs[index];
  return problem.input_index(value.producer<Cast>() ? value.operand(0) : value);
}

bool moves_in_runs(const Operand& operand, int64_t run) {
  if (operand.strides[3] != 1 || operand.type.shape[3].divisor() % run != 0) return false;
  return operand.alignment >= run * size_of(operand.type.dtype) &&
         std::all_of(operand.strides.begin(), operand.strides.end() - 1,
                     [&](const Dim& stride) { return stride.divisor() % run == 0; });
}

bool all_of_qkv(const Problem& problem, const auto& holds) {
  return std::ranges::all_of(std::array{0, 1, 2},
                             [&](int index) { return holds(problem.inputs[input_of(problem, index)]); });
}

bool copy_engine_can_read(const Operand& operand) {
  return moves_in_runs(operand, 8) && operand.type.shape[1].range().min > 0 &&
         std::ranges::all_of(operand.strides, [](const Dim& stride) { return stride != 0 && stride.range().min >= 0; });
}

/// Declares `name(p)`, which says where an input of the problem is.
void write_strided(KernelWriter& writer, std::string_view name, const Problem& problem, int input) {
  const Operand& operand = problem.inputs[input];
  std::vector<std::string> strides;
  for (const Dim& stride : operand.strides) strides.push_back(writer.dim(stride));
  writer.line("  static Strided4<{}> {}(const Params& p) {{ return {{{}, {{{}}}}}; }}", type_name(operand.type.dtype),
              name, writer.pointer(Address::input(input), operand.type.dtype), fmt::join(strides, ", "));
}

void write_tensor_map(KernelWriter& writer, std::string_view name, const Problem& problem, int input, int64_t lines) {
  const auto& [dtype, shape] = problem.inputs[input].type;
  const std::vector<Dim>& strides = problem.inputs[input].strides;
  const TensorMap map{.base = Address::input(input),
                      .dtype = dtype,
                      .extents = {shape[3], shape[1], shape[2], shape[0]},
                      .strides = {2 * strides[1], 2 * strides[2], 2 * strides[0]},
                      .box = {64, static_cast<int>(lines), 1, 1},
                      .steps = {1, 1, 1, 1},
                      .swizzle_bytes = 128};
  writer.line("  static auto {}(const Params& p) {{ return {}; }}", name, writer.tensor_map(map));
}

void write_operands(KernelWriter& writer, const Problem& problem, const Tiling& tiling) {
  constexpr const char* kNames[] = {"q", "k", "v"};
  const DType dtype = problem.core()->inputs[0].dtype();
  writer.line("  using Element = {};", type_name(dtype));
  for (int i = 0; i < 3; ++i) {
    if (tiling.warpgroups) {
      write_tensor_map(writer, kNames[i], problem, input_of(problem, i), i == 0 ? tiling.queries() : tiling.keys());
    } else {
      write_strided(writer, kNames[i], problem, input_of(problem, i));
    }
  }
  if (tiling.warpgroups) {
    writer.line("  {}\n  {}", wgmma_function(WgmmaOperands::shared, dtype, dtype, tiling.warp_keys),
                wgmma_function(WgmmaOperands::registers_transposed, dtype, dtype, 64));
  }
  writer.line("  static constexpr bool kAligned = {};",
              all_of_qkv(problem, [](const Operand& each) { return moves_in_runs(each, 8); }));
  if (problem.core()->inputs.size() > 4) {
    writer.line("  static auto hidden_score(const Params& p) {{ return {}; }}",
                writer.pointer(Address::input(input_of(problem, 4)), DType::f32));
  }
  if (problem.core()->inputs.size() > 3) {
    write_strided(writer, "bias", problem, input_of(problem, 3));
    writer.line("  static constexpr bool kBiasInPairs = {};", moves_in_runs(problem.inputs[input_of(problem, 3)], 2));
  }
}

class AttentionFamily final : public Family {
 public:
  std::string_view name() const override { return "attention"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    const Node* core = problem.core();
    if (!core || !core->op.is<Attention>()) return {};
    const Sizes sizes(*core);
    const bool has_warpgroups = target.has_wgmma() && all_of_qkv(problem, copy_engine_can_read);
    std::vector<Candidate> candidates;
    for (Tiling tiling : kTilings) {
      tiling.stages = std::clamp<int64_t>(ceil_div(sizes.keys, tiling.keys()).range().max, 1, tiling.stages);
      const bool fits = sizes.resident_blocks(tiling, target) > 0 && sizes.registers(tiling) <= 250;
      if (!fits || (tiling.warpgroups && !has_warpgroups)) continue;
      if (std::ranges::contains(candidates, tactic_with(tiling), &Candidate::tactic)) continue;
      candidates.push_back({tactic_with(tiling), estimate_us(sizes, tiling, target)});
    }
    return candidates;
  }

  std::vector<Launch> launches(const Choice& choice, const Target& target) const override {
    const Problem& problem = *choice.problem;
    const Attention& attention = *problem.core()->op.as<Attention>();
    const auto tiling = settings_of<Tiling>(choice.tactic);
    const Sizes sizes(*problem.core());

    KernelWriter writer("backends/cuda/attention/attention.cuh");
    Epilogue(problem).write(writer, 8, sizes.value_channels);
    writer.line("struct Config {{");
    write_operands(writer, problem, tiling);
    writer.line(
        "  static constexpr int kQueryWarps = {}, kWarpQueries = {}, kKeyWarps = {}, kWarpKeys = {}, kStages = {};",
        tiling.query_warps, tiling.warp_queries, tiling.key_warps, tiling.warp_keys, tiling.stages);
    writer.line(
        "  static constexpr int kKeyChannels = {}, kValueChannels = {}, kDepth = {}, kWidth = {}, kSharedBytes = {};",
        sizes.key_channels, sizes.value_channels, sizes.depth(tiling), sizes.width(tiling), sizes.shared_bytes(tiling));
    writer.line("  static constexpr bool kCausal = {}, kHasBias = {}, kHiddenKeysScore = {}, kWholeSteps = {};",
                attention.causal, sizes.has_bias, attention.causal && problem.core()->inputs.size() > 4,
                sizes.keys.divisor() % tiling.keys() == 0);
    writer.line("  static constexpr float kScale = {:a}f;", static_cast<float>(attention.scale));
    writer.line("  static AttentionShape shape(const Params& p) {{ return {{{}, {}, {}, {}}}; }}\n}};",
                writer.dim(sizes.queries), writer.dim(sizes.keys), writer.dim(sizes.heads),
                writer.dim(floor_div(sizes.heads, sizes.key_heads)));

    const Launch launch{.name = fmt::format("attention_{}x{}", tiling.queries(), tiling.keys()),
                        .grid = {sizes.blocks(tiling), 1, 1},
                        .threads = static_cast<int>(tiling.threads()),
                        .shared_bytes = static_cast<int>(sizes.shared_bytes(tiling))};
    const std::string body =
        fmt::format("FusedAttention<Config, {}Operands<Config, Params>, Epilogue, Params>(p).run();",
                    tiling.warpgroups ? "Warpgroup" : "Warp");
    return {std::move(writer).finish(launch, body,
                                     static_cast<int>(std::min<int64_t>(sizes.resident_blocks(tiling, target), 4)))};
  }
};

}  // namespace

const Family& attention_family() {
  static const AttentionFamily kFamily;
  return kFamily;
}

bool fuses_attention(const Node& node, const Target& target) {
  const Sizes sizes(node);
  const DType dtype = node.inputs[0].dtype();
  auto fits = [](const Dim& channels) {
    return channels.is_constant() && channels.typical() > 0 && channels.typical() <= kMaxChannels;
  };
  const int64_t most = std::max((sizes.batch * sizes.queries * sizes.heads).range().max, sizes.keys.range().max);
  return target.has_mma() && (dtype == DType::f16 || dtype == DType::bf16) && fits(node.inputs[0].shape()[3]) &&
         fits(node.inputs[2].shape()[3]) && node.op.as<Attention>()->scale > 0 && most < (1 << 30);
}

}  // namespace ingot::cuda
