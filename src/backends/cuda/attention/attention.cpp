#include "backends/cuda/attention/attention.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/attention/problem.h"
#include "backends/cuda/generic/tiling.h"
#include "backends/cuda/matrix/epilogue.h"
#include "support/rounding.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kMaxChannels = 256;

/// A configuration of attention/attention.cuh.
struct Tiling {
  int64_t query_warps, warp_queries, key_warps, warp_keys;
  int64_t stages = 2;
  int64_t warpgroups = 0;  ///< Whether it uses WarpgroupOperands.
  int64_t exact = 0;       ///< Whether floats keep all their bits.

  void fields(this auto& tiling, auto&& f) {
    f("query_warps", tiling.query_warps), f("warp_queries", tiling.warp_queries), f("key_warps", tiling.key_warps);
    f("warp_keys", tiling.warp_keys), f("stages", tiling.stages), f("warpgroups", tiling.warpgroups);
    f("exact", tiling.exact);
  }
  int64_t queries() const { return query_warps * warp_queries; }
  int64_t keys() const { return key_warps * warp_keys; }
  int64_t threads() const { return kWarpSize * query_warps * key_warps; }
};

constexpr Tiling kTilings[] = {
    {4, 16, 1, 64, 2, 1},  {4, 16, 1, 64, 4, 1}, {8, 16, 1, 64, 4, 1}, {4, 16, 1, 128, 2, 1}, {8, 16, 1, 128, 2, 1},
    {4, 16, 1, 112, 2, 1}, {4, 16, 2, 64, 2, 1}, {4, 16, 2, 32, 4, 1}, {4, 16, 2, 112, 2, 1}, {4, 16, 4, 64, 2, 1},
    {4, 32, 1, 64},        {4, 16, 1, 32},       {4, 16, 2, 64},       {2, 16, 4, 64},        {2, 16, 4, 32},
    {1, 16, 4, 32},        {1, 16, 8, 32},       {2, 16, 1, 16},       {4, 32, 1, 32},        {8, 16, 1, 32},
    {4, 16, 1, 16},        {1, 16, 1, 16}};

/// What a tiling makes of a problem's sizes.
struct Sizes : AttentionSizes {
  using AttentionSizes::AttentionSizes;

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
    const int64_t gap = tiling.warpgroups ? 0 : 16, key_pitch = size_of(dtype) * depth(tiling) + gap,
                  value_pitch = size_of(dtype) * width(tiling) + gap;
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
  const auto channels = static_cast<double>((sizes.depth(tiling) + sizes.width(tiling)) * size_of(sizes.dtype)) / 2;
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

/// Whether neighbouring keys move in one access wherever the other strides turn out to be even.
bool may_pair(const Operand& bias) { return bias.strides[3] == 1 && bias.alignment >= 2 * size_of(bias.type.dtype); }

class AttentionFamily final : public Family {
 public:
  std::string_view name() const override { return "attention"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& options) const override {
    if (!target.has_mma() || !is_stored_attention(problem)) return {};
    const Sizes sizes(*problem.core());
    const bool has_warpgroups = target.has_wgmma() && suits_warpgroups(problem);
    std::vector<Candidate> candidates;
    for (Tiling tiling : kTilings) {
      tiling.stages = std::clamp<int64_t>(ceil_div(sizes.keys, tiling.keys()).range().max, 1, tiling.stages);
      tiling.exact = sizes.dtype == DType::f32 && (!options.tf32 || problem.core()->notes.exact);
      const bool fits = sizes.resident_blocks(tiling, target) > 0 && sizes.registers(tiling) <= 250;
      if (!fits || (tiling.warpgroups && !has_warpgroups)) continue;
      if (std::ranges::contains(candidates, tactic_with(tiling), &Candidate::tactic)) continue;
      candidates.push_back({tactic_with(tiling), estimate_us(sizes, tiling, target)});
    }
    return best(std::move(candidates), 10);
  }

  std::vector<Launch> launches(const Choice& choice, const Target& target) const override {
    const Problem& problem = *choice.problem;
    const auto tiling = settings_of<Tiling>(choice.tactic);
    const Sizes sizes(*problem.core());

    KernelWriter writer("backends/cuda/attention/attention.cuh");
    Epilogue(problem).write(writer, 8, sizes.value_channels);
    Tactic constants = choice.tactic;
    constants.parameters.insert({{"depth", sizes.depth(tiling)},
                                 {"width", sizes.width(tiling)},
                                 {"shared_bytes", sizes.shared_bytes(tiling)},
                                 {"whole_steps", sizes.keys.divisor() % tiling.keys() == 0},
                                 {"bias_may_pair", sizes.has_bias && may_pair(stored_operand(problem, kBias))}});
    declare_config(writer, constants);
    writer.line("struct Described : Config {{");
    write_attention(writer, problem);
    if (tiling.warpgroups) {
      write_warpgroup_operands(writer, problem, tiling.queries(), tiling.keys(), tiling.warp_keys, 64);
    } else {
      write_strided_operands(writer, problem);
    }
    writer.line("}};");

    const Launch launch{.name = fmt::format("attention_{}x{}", tiling.queries(), tiling.keys()),
                        .grid = {sizes.blocks(tiling), 1, 1},
                        .threads = static_cast<int>(tiling.threads()),
                        .shared_bytes = static_cast<int>(sizes.shared_bytes(tiling))};
    const std::string body =
        fmt::format("FusedAttention<Described, {}Operands<Described, Params>, Epilogue, Params>(p).run();",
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
  auto fits = [](const Dim& channels) {
    return channels.is_constant() && channels.typical() > 0 && channels.typical() <= kMaxChannels;
  };
  const int64_t most = std::max((sizes.batch * sizes.queries * sizes.heads).range().max, sizes.keys.range().max);
  return target.has_mma() && (sizes.dtype == DType::f16 || sizes.dtype == DType::bf16 || sizes.dtype == DType::f32) &&
         fits(node.inputs[0].shape()[3]) && fits(node.inputs[2].shape()[3]) && node.op.as<Attention>()->scale > 0 &&
         most < (1 << 30);
}

}  // namespace ingot::cuda
