// Groups that are a 1 x 1 convolution and a depthwise one. expand.cuh has the kernel.

#include <algorithm>

#include "backends/cuda/generic/expand_tiling.h"
#include "backends/cuda/generic/families.h"
#include "backends/cuda/generic/tile.h"
#include "backends/cuda/generic/tiling.h"
#include "backends/reference/strided_copy.h"

namespace ingot::cuda {
namespace {

/// The depthwise weights are packed with the channels innermost.
const Ints kPackedOrder{1, 2, 3, 0};

/// Declares the structs that expand.cuh lists.
class Declarations {
 public:
  Declarations(KernelWriter& writer, const Problem& problem, const Expansion& block, const ExpansionTiling& tiling)
      : writer_(writer), problem_(problem), block_(block), t_(tiling) {}

  void declare_all() const {
    left();
    right();
    middle();
    weights();
    writer();
  }

 private:
  /// For each point, the input channels that the thread at `quad` contributes to the product.
  Points along_steps(Tile& tile, const Points& points, const Shape& shape, const Index& quad) const {
    Points result;
    for (const Point& point : points) {
      for (int64_t first = 0; first < 16 * t_.steps(); first += 4 * t_.run()) {
        append(result, tile.spread({point}, shape, {3}, quad * t_.run() + first, t_.run()));
      }
    }
    return result;
  }

  Index first_channel(Tile& tile) const { return tile.parameter(t_.slices()) * t_.slice; }

  void left() const {
    Tile tile(writer_, problem_);
    const Value x = block_.expand->inputs[0];
    const Point pixel{
        {tile.parameter(t_.images), tile.parameter(t_.rows.inputs), tile.parameter(t_.columns.inputs), 0}};
    const Points points = along_steps(tile, {pixel}, x.shape(), tile.parameter(4));
    std::move(tile).declare_reader("Left", x, points, x.dtype());
  }

  void right() const {
    Tile tile(writer_, problem_);
    const Value w = block_.expand->inputs[1];
    const Index first = first_channel(tile);
    // A fragment's columns go in pairs to the threads of a quad.
    const auto [receiver, in_pair] = tile.indexer().divide(tile.parameter(8), 2);
    const Points columns =
        tile.spread(Tile::origin(4), w.shape(), {0}, first + receiver * (t_.slice / 4) + in_pair, t_.slice / 8, 2);
    const Points points = along_steps(tile, columns, w.shape(), tile.parameter(4));
    std::move(tile).declare_reader("Right", w, points, w.dtype());
  }

  /// The nodes between the convolutions are the same for every pixel, so the first stands for all.
  void middle() const {
    Tile tile(writer_, problem_);
    const Value sums = block_.expand->result();
    const Value wide = block_.depthwise->inputs[0];
    const Point pixel{{tile.parameter(t_.images), 0, 0, 0}};
    const Index first = first_channel(tile);
    const int64_t count = t_.slice / 4;
    const Points points = tile.spread({pixel}, sums.shape(), {3}, first + tile.parameter(4) * count, count);
    tile.evaluator().bind(sums, points, tile.argument(DType::f32, count));
    const Elements elements = tile.evaluator().evaluate(wide, points);
    std::move(tile).declare_reader("Middle", wide.dtype(), elements);
  }

  Index thread_channel(Tile& tile) const {
    const Index first = first_channel(tile);
    return first + tile.parameter(t_.slice / t_.channels) * t_.channels;
  }

  void weights() const {
    Tile tile(writer_, problem_);
    const Value w = block_.depthwise->inputs[1];
    const Points taps = tile.spread(Tile::origin(4), w.shape(), {1, 2}, 0, t_.rows.taps * t_.columns.taps);
    const Points points = tile.spread(taps, w.shape(), {0}, thread_channel(tile), t_.channels);
    std::move(tile).declare_reader("Weights", w, points, DType::f32);
  }

  void writer() const {
    Tile tile(writer_, problem_);
    const Value y = block_.depthwise->result();
    Points points{{{tile.parameter(t_.images), 0, 0, 0}}};
    const Index channel = thread_channel(tile);
    for (const auto& [axis, side] : {std::pair{1, t_.rows}, std::pair{2, t_.columns}}) {
      points =
          tile.spread(points, y.shape(), {axis}, tile.parameter(side.tiles() * side.patches) * side.patch, side.patch);
    }
    points = tile.spread(points, y.shape(), {3}, channel, t_.channels);
    std::move(tile).declare_writer("Writer", y, points, DType::f32);
  }

  KernelWriter& writer_;
  const Problem& problem_;
  const Expansion& block_;
  const ExpansionTiling& t_;
};

Tactic configuration(Tactic tactic, const ExpansionTiling& t) {
  tactic.parameters.insert({{"threads", t.threads()},
                            {"slices", t.slices()},
                            {"steps", t.steps()},
                            {"depth", t.depth()},
                            {"rounds", t.rounds()},
                            {"rows_ahead", 1},
                            {"tiles_down", t.rows.tiles()},
                            {"tiles_across", t.columns.tiles()},
                            {"image_height", t.rows.inputs},
                            {"image_width", t.columns.inputs},
                            {"computed_rows", t.rows.computed()},
                            {"computed_columns", t.columns.computed()},
                            {"tap_rows", t.rows.taps},
                            {"tap_columns", t.columns.taps},
                            {"row_stride", t.rows.stride},
                            {"column_stride", t.columns.stride},
                            {"pad_top", t.rows.padding},
                            {"pad_left", t.columns.padding}});
  return tactic;
}

std::optional<Expansion> expansion_of(const Problem& problem) {
  return problem.core() ? Expansion::match(*problem.core(), Uses(*problem.group)) : std::nullopt;
}

class ExpandFamily final : public BlockFamily {
 public:
  std::string_view name() const override { return "expand"; }

  std::vector<const Node*> claim(const Node& core, const Uses& uses, const Target& target) const override {
    const std::optional<Expansion> block = target.has_mma() ? Expansion::match(core, uses) : std::nullopt;
    if (!block || !block->is_same_for_all_pixels()) return {};
    // Every slice reads the input again. That costs less than the wide tensor's trip through memory only if the input
    // is thin, but a small problem gains a launch either way.
    constexpr int64_t kThinInput = 48;
    constexpr int64_t kSmallProduct = 100'000'000;
    const int64_t channels = core.inputs[0].shape().back().typical();
    const bool pays = channels <= kThinInput || core.results[0].count().typical() <= kSmallProduct / channels;
    return pays && !expansion_candidates(*block, target).empty() ? block->nodes : std::vector<const Node*>();
  }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    const std::optional<Expansion> block = expansion_of(problem);
    return block ? expansion_candidates(*block, target) : std::vector<Candidate>();
  }

  std::vector<Launch> launches(const Choice& choice, const Target& /*target*/) const override {
    Problem problem = *choice.problem;
    const Expansion block = expansion_of(problem).value();
    if (const int weights = stored_input(problem, block.depthwise->inputs[1]); packs(choice, weights)) {
      lay_out(problem.inputs[weights], kPackedOrder);
    }
    const ExpansionTiling tiling(block, choice.tactic);

    KernelWriter writer("backends/cuda/generic/expand.cuh");
    declare_config(writer, configuration(choice.tactic, tiling),
                   {{"Total", "float"}, {"Stored", type_name(block.expand->inputs[0].dtype())}});
    Declarations(writer, problem, block, tiling).declare_all();
    const int64_t resident =
        std::max<int64_t>(kRegistersPerMultiprocessor / (tiling.threads() * (tiling.registers() + 16)), 1);
    return {std::move(writer).finish(launch_of("expand_depthwise", tiling.blocks(), tiling.threads()),
                                     "Expander<Config, Left, Right, Middle, Weights, Writer>::run(p);",
                                     static_cast<int>(resident))};
  }

  bool packs(const Choice& choice, int input) const override {
    return is_weights(*choice.problem, *expansion_of(*choice.problem).value().depthwise, input);
  }

  Blob pack(const Choice& /*choice*/, int /*input*/, const Tensor& value) const override {
    return transposed(value, kPackedOrder).bytes;
  }
};

}  // namespace

const BlockFamily& expand_family() {
  static const ExpandFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
