// Attention in persistent blocks whose warps have one role each. pipelined.cuh has the kernel.

#include <algorithm>
#include <cmath>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/problem.h"
#include "backends/cuda/generic/tiling.h"
#include "backends/cuda/matrix/epilogue.h"
#include "support/rounding.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kTeamQueries = 64, kTeamThreads = 128;
constexpr int64_t kMostStages = 4, kMostKeys = 256;
/// Wider results leave too few registers for two teams to overlap anything.
constexpr int64_t kMostChannels = 128;

struct Pipeline {
  int64_t teams, keys, overlaps;
  int64_t span = 1, stages = kMostStages, query_stages = 2;

  void fields(this auto& pipeline, auto&& f) {
    f("teams", pipeline.teams), f("keys", pipeline.keys), f("overlaps", pipeline.overlaps);
    f("span", pipeline.span), f("stages", pipeline.stages);
    f("query_stages", pipeline.query_stages);
  }

  int64_t queries() const { return teams * kTeamQueries; }
  int64_t threads() const { return (teams + 1) * kTeamThreads; }
  /// Of a thread, before the feeding warps hand theirs over.
  int64_t first_registers() const { return kRegistersPerMultiprocessor / threads() / 8 * 8; }
};

struct Sizes : AttentionSizes {
  using AttentionSizes::AttentionSizes;

  int64_t depth = round_up(key_channels, 64), width = round_up(value_channels, 64);

  Dim tiles(const Pipeline& pipeline) const { return ceil_div(queries, pipeline.queries()) * heads * batch; }
  Dim steps(const Pipeline& pipeline) const { return ceil_div(keys, pipeline.keys); }
  Dim blocks(const Pipeline& pipeline, const Target& target) const {
    return min(ceil_div(tiles(pipeline), pipeline.span), target.multiprocessors);
  }

  int64_t feeder_registers(const Pipeline& pipeline) const { return pipeline.teams > 2 ? 32 : has_bias ? 40 : 24; }
  /// What is left of those that the block starts with.
  int64_t team_registers(const Pipeline& pipeline) const {
    const int64_t all = pipeline.first_registers() * (pipeline.teams + 1);
    return std::min<int64_t>((all - feeder_registers(pipeline)) / pipeline.teams / 8 * 8, 248);
  }
  int64_t needed_registers(const Pipeline& pipeline) const {
    if (steps(pipeline) == 1) return std::max(pipeline.keys / 2, pipeline.keys / 4 + width / 2) + 32;
    return pipeline.keys * (pipeline.overlaps ? 3 : 2) / 4 + width / 2 + (pipeline.overlaps ? 28 : 32);
  }

  int64_t shared_bytes(const Pipeline& pipeline) const {
    constexpr int64_t kBarriersAndAlignment = 512 + 1024, kResultBytesPerTeam = 4 * 8 * 40 * 4;
    const int64_t stage = 2 * pipeline.keys * (depth + width) + (has_bias ? 4 * (pipeline.keys + 4) : 0);
    return kBarriersAndAlignment + pipeline.query_stages * pipeline.queries() * 2 * depth + pipeline.stages * stage +
           pipeline.teams * kResultBytesPerTeam;
  }

  /// Shortens the rings to what a block can use and has room for. False if it cannot run.
  bool fit(Pipeline& pipeline, const Target& target) const {
    const int64_t turns = ceil_div(tiles(pipeline), target.multiprocessors).range().max;
    if (causal && tiles(pipeline).typical() >= 2 * target.multiprocessors) pipeline.span = 2;
    if (turns == 1) pipeline.query_stages = 1, pipeline.stages = std::min(kMostStages, steps(pipeline).range().max);
    if (steps(pipeline) == 1) pipeline.overlaps = 0;
    const auto is_too_large = [&] { return shared_bytes(pipeline) > target.shared_bytes; };
    while (is_too_large() && pipeline.stages > 2) --pipeline.stages;
    if (is_too_large()) pipeline.query_stages = 1;
    // The assembler measures each single instruction against the registers that the kernel starts with.
    const bool assembles = std::max(pipeline.keys, width) / 2 + 32 <= pipeline.first_registers();
    return assembles && !is_too_large() && needed_registers(pipeline) <= team_registers(pipeline);
  }
};

double estimate_us(const Sizes& sizes, const Pipeline& pipeline, double bytes, const Target& target) {
  constexpr double kCyclesPerUs = 1700, kStepCycles = 100, kTileCycles = 900;
  const auto teams = static_cast<double>(pipeline.teams), keys = static_cast<double>(pipeline.keys);
  const auto all_keys = static_cast<double>(sizes.keys.typical());
  const double turns = std::ceil(static_cast<double>(sizes.tiles(pipeline).typical()) / target.multiprocessors);
  const double unseen = static_cast<double>(std::max<int64_t>(sizes.queries.typical() - pipeline.queries(), 0)) / 2;
  const double steps =
      sizes.causal && turns > 1 ? std::max(1.0, (all_keys - unseen) / keys + 0.4) : std::ceil(all_keys / keys);
  const double products = keys * static_cast<double>(sizes.depth + sizes.width) / 32, softmax = keys * 5;
  // The more that can go on at once, the closer a step gets to the longer of the two.
  const double at_once = teams + (pipeline.overlaps ? 0.7 : 0), gaps = std::min(0.85 + 1.6 / (at_once * at_once), 1.7);
  const double step = teams * (std::hypot(products, softmax) * gaps + kStepCycles);
  return std::hypot(turns * (steps * step + kTileCycles) / kCyclesPerUs, bytes / target.bytes_per_us / 2);
}

class PipelinedFamily final : public Family {
 public:
  std::string_view name() const override { return "pipelined_attention"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    if (!target.has_wgmma() || !is_stored_attention(problem) || !suits_warpgroups(problem)) return {};
    const Sizes sizes(*problem.core());
    if (std::max(sizes.depth, sizes.width) > kMostChannels) return {};
    if (sizes.has_bias && sizes.queries != 1 && stored_operand(problem, kBias).strides[2] != 0) return {};
    if (sizes.causal && !provably_less_equal(sizes.queries, sizes.keys)) return {};

    std::vector<Candidate> candidates;
    for (const int64_t teams : {1, 2, 3, 4}) {
      if (teams > 1 && sizes.queries.typical() <= (teams - 1) * kTeamQueries) break;
      for (const int64_t most : {int64_t{64}, int64_t{96}, int64_t{128}, int64_t{176}, int64_t{208}, kMostKeys}) {
        const int64_t keys = round_up(even_share(sizes.keys.typical(), most), 16);
        for (const int64_t overlaps : {1, 0}) {
          Pipeline pipeline{teams, keys, overlaps};
          if (!sizes.fit(pipeline, target)) continue;
          candidates.push_back({tactic_with(pipeline), estimate_us(sizes, pipeline, operand_bytes(problem), target)});
        }
      }
    }
    return best(std::move(candidates), 8);
  }

  std::vector<Launch> launches(const Choice& choice, const Target& target) const override {
    const Problem& problem = *choice.problem;
    const auto pipeline = settings_of<Pipeline>(choice.tactic);
    const Sizes sizes(*problem.core());

    KernelWriter writer("backends/cuda/attention/pipelined.cuh");
    Epilogue(problem).write(writer, 8, sizes.value_channels);
    Tactic constants = choice.tactic;
    constants.parameters.insert({{"depth", sizes.depth},
                                 {"width", sizes.width},
                                 {"feeder_registers", sizes.feeder_registers(pipeline)},
                                 {"team_registers", sizes.team_registers(pipeline)},
                                 {"one_step", sizes.steps(pipeline) == 1},
                                 {"whole_steps", sizes.keys.divisor() % pipeline.keys == 0},
                                 {"last_keys", sizes.keys.constant().value_or(0) % pipeline.keys}});
    declare_config(writer, constants);
    writer.line("struct Described : Config {{");
    write_attention(writer, problem);
    write_warpgroup_operands(writer, problem, pipeline.queries(), pipeline.keys, pipeline.keys, sizes.width);
    writer.line("}};");

    Launch launch = launch_of(fmt::format("pipelined_attention_{}x{}", pipeline.queries(), pipeline.keys),
                              sizes.blocks(pipeline, target), pipeline.threads());
    launch.shared_bytes = static_cast<int>(sizes.shared_bytes(pipeline));
    return {std::move(writer).finish(launch, "PipelinedAttention<Described, Epilogue, Params>(p).run();")};
  }
};

}  // namespace

const Family& pipelined_attention_family() {
  static const PipelinedFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
