#include "backends/cuda/attention/attention.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "backends/cuda/matrix/epilogue.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kMaxChannels = 256;

/// A configuration of attention/attention.cuh.
struct Tiling {
  int64_t query_warps, warp_queries, key_warps, warp_keys;

  void fields(this auto& tiling, auto&& f) {
    f("query_warps", tiling.query_warps), f("warp_queries", tiling.warp_queries);
    f("key_warps", tiling.key_warps), f("warp_keys", tiling.warp_keys);
  }
  int64_t queries() const { return query_warps * warp_queries; }
  int64_t keys() const { return key_warps * warp_keys; }
};

constexpr Tiling kTilings[] = {{4, 32, 1, 64}, {4, 32, 1, 32}, {4, 16, 1, 64}, {8, 16, 1, 64}, {7, 16, 1, 48},
                               {4, 16, 1, 32}, {4, 16, 2, 64}, {2, 16, 4, 64}, {2, 16, 4, 32}, {2, 16, 8, 32},
                               {1, 16, 4, 32}, {1, 16, 8, 32}, {1, 16, 8, 16}, {2, 16, 1, 16}};

/// An attention problem's sizes, and what a tiling makes of them.
struct Sizes {
  Dim batch, queries, heads, keys, key_heads;
  int64_t key_channels, value_channels;

  explicit Sizes(const Node& node) {
    const Shape &q = node.inputs[0].shape(), &v = node.inputs[2].shape();
    batch = q[0], queries = q[1], heads = q[2], keys = v[1], key_heads = v[2];
    key_channels = q[3].typical(), value_channels = v[3].typical();
  }

  static int64_t padded(int64_t channels) { return (channels + 15) / 16 * 16; }
  int64_t stages(const Tiling& tiling) const { return keys.range().max <= tiling.keys() ? 1 : 2; }
  Dim blocks(const Tiling& tiling) const { return ceil_div(queries, tiling.queries()) * heads * batch; }
  int64_t registers(const Tiling& tiling) const {
    return tiling.warp_queries / 16 * (tiling.warp_keys + padded(value_channels) / 2) + 48;
  }

  int64_t shared_bytes(const Tiling& tiling) const {
    const int64_t key_pitch = 2 * padded(key_channels) + 16, value_pitch = 2 * padded(value_channels) + 16;
    return std::max(tiling.queries() * key_pitch + stages(tiling) * tiling.keys() * (key_pitch + value_pitch),
                    tiling.key_warps * tiling.queries() * (padded(value_channels) + 8) * 4);
  }
};

double estimate_us(const Sizes& sizes, const Tiling& tiling, const Target& target) {
  constexpr double kCyclesPerUs = 1700, kLoadBytesPerCycle = 48, kStepCycles = 500, kLatencyUs = 1.5;
  const auto channels = static_cast<double>(sizes.key_channels + sizes.value_channels);
  const auto keys = static_cast<double>(tiling.keys()),
             warps = static_cast<double>(tiling.query_warps * tiling.key_warps);
  const double steps = std::ceil(static_cast<double>(sizes.keys.typical()) / keys);
  const double turns = std::ceil(static_cast<double>(sizes.blocks(tiling).typical()) / target.multiprocessors);
  // For one warp's step: its scores at the tensor cores' rate, and the keys and values that it reads from shared
  // memory.
  const double warp_cycles =
      static_cast<double>(tiling.warp_keys) * channels * (static_cast<double>(tiling.warp_queries) / 300 + 1.0 / 32);
  const double step =
      std::max(turns * warps / 4, 1.0) * warp_cycles + turns * keys * channels * 2 / kLoadBytesPerCycle / 2;
  return kLatencyUs + steps * (step + kStepCycles) / kCyclesPerUs;
}

/// The input of the problem that an operand of the core is, seen through the cast that widens a stored bias.
int input_of(const Problem& problem, Value value) {
  return problem.input_index(value.producer<Cast>() ? value.operand(0) : value);
}

bool moves_in_runs(const Operand& operand, int64_t run) {
  if (operand.strides[3] != 1 || operand.type.shape[3].divisor() % run != 0) return false;
  return operand.alignment >= run * size_of(operand.type.dtype) &&
         std::all_of(operand.strides.begin(), operand.strides.end() - 1,
                     [&](const Dim& stride) { return stride.divisor() % run == 0; });
}

class AttentionFamily final : public Family {
 public:
  std::string_view name() const override { return "attention"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    const Node* core = problem.core();
    if (!core || !core->op.is<Attention>()) return {};
    const Sizes sizes(*core);
    std::vector<Candidate> candidates;
    for (const Tiling& tiling : kTilings) {
      const int64_t threads = kWarpSize * tiling.query_warps * tiling.key_warps;
      if (sizes.shared_bytes(tiling) > target.shared_bytes ||
          sizes.registers(tiling) > std::min<int64_t>(250, 65536 / threads))
        continue;
      candidates.push_back({tactic_with(tiling), estimate_us(sizes, tiling, target)});
    }
    return candidates;
  }

  std::vector<Launch> launches(const Choice& choice, const Target& target) const override {
    const Problem& problem = *choice.problem;
    const Node& core = *problem.core();
    const Attention& attention = *core.op.as<Attention>();
    const auto tiling = settings_of<Tiling>(choice.tactic);
    const Sizes sizes(core);

    KernelWriter writer("backends/cuda/attention/attention.cuh");
    Epilogue(problem).write(writer, 8, sizes.value_channels);
    writer.line("struct Config {{\n  using Element = {};", type_name(core.inputs[0].dtype()));
    constexpr const char* kOperands[] = {"q", "k", "v", "bias"};
    bool aligned = true, bias_in_pairs = false;
    for (int i = 0; i < std::ssize(core.inputs); ++i) {
      const int input = input_of(problem, core.inputs[i]);
      const Operand& operand = problem.inputs[input];
      std::vector<std::string> strides;
      for (const Dim& stride : operand.strides) strides.push_back(writer.dim(stride));
      writer.line("  static Strided4<{}> {}(const Params& p) {{ return {{{}, {{{}}}}}; }}",
                  type_name(operand.type.dtype), kOperands[i],
                  writer.pointer(Address::input(input), operand.type.dtype), fmt::join(strides, ", "));
      if (i < 3) aligned &= moves_in_runs(operand, 8);
      if (i == 3) bias_in_pairs = moves_in_runs(operand, 2);
    }
    writer.line(
        "  static constexpr int kQueryWarps = {}, kWarpQueries = {}, kKeyWarps = {}, kWarpKeys = {}, kStages = {};",
        tiling.query_warps, tiling.warp_queries, tiling.key_warps, tiling.warp_keys, sizes.stages(tiling));
    writer.line("  static constexpr int kKeyChannels = {}, kValueChannels = {};", sizes.key_channels,
                sizes.value_channels);
    writer.line("  static constexpr bool kCausal = {}, kHasBias = {}, kAligned = {}, kBiasInPairs = {};",
                attention.causal, core.inputs.size() > 3, aligned, bias_in_pairs);
    writer.line("  static constexpr float kScale = {:a}f;", static_cast<float>(attention.scale));
    writer.line("  static AttentionShape shape(const Params& p) {{ return {{{}, {}, {}, {}}}; }}\n}};",
                writer.dim(sizes.queries), writer.dim(sizes.keys), writer.dim(sizes.heads),
                writer.dim(floor_div(sizes.heads, sizes.key_heads)));

    const int64_t threads = kWarpSize * tiling.query_warps * tiling.key_warps,
                  shared_bytes = sizes.shared_bytes(tiling);
    const int64_t resident = std::min(65536 / (threads * sizes.registers(tiling)), target.shared_bytes / shared_bytes);
    const Launch launch{.name = fmt::format("attention_{}x{}", tiling.queries(), tiling.keys()),
                        .grid = {sizes.blocks(tiling), 1, 1},
                        .threads = static_cast<int>(threads),
                        .shared_bytes = static_cast<int>(shared_bytes)};
    return {std::move(writer).finish(launch, "FusedAttention<Config, Epilogue, Params>(p).run();",
                                     static_cast<int>(std::clamp<int64_t>(resident, 1, 4)))};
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
  auto fits = [](Value operand) {
    return operand.shape()[3].is_constant() && operand.shape()[3].typical() > 0 &&
           operand.shape()[3].typical() <= kMaxChannels;
  };
  const int64_t most = std::max((sizes.batch * sizes.queries * sizes.heads).range().max, sizes.keys.range().max);
  return target.has_mma() && (dtype == DType::f16 || dtype == DType::bf16) && fits(node.inputs[0]) &&
         fits(node.inputs[2]) && node.op.as<Attention>()->scale > 0 && most < (1 << 30);
}

}  // namespace ingot::cuda
