// Groups that are a whole squeeze-and-excite block. gate.cuh has the kernel.

#include <algorithm>

#include "backends/cuda/generic/blocks.h"
#include "backends/cuda/generic/families.h"
#include "backends/cuda/generic/tile.h"
#include "backends/cuda/generic/tiling.h"
#include "ir/dispatch.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kMostUnits = 128;
constexpr int64_t kMostHeldWeights = 96;  ///< Of a thread, from both matrices.
constexpr int64_t kMostDepth = 7;

struct Sizes {
  explicit Sizes(const Excitation& block)
      : image(block.pool->inputs[0].shape()),
        pixels(product(std::span(image).subspan(1, image.size() - 2))),
        channels(image.back().typical()),
        units(block.first->results[0].shape.back().typical()),
        steps(block.second->inputs[0].shape().back().typical()),
        weight_dtype(block.first->inputs[1].dtype()) {}

  Dim rounds(const Tactic& t) const { return ceil_div(pixels, t["parts"] * lanes(t) * t["depth"]); }
  static int64_t lanes(const Tactic& t) { return t["threads"] / t["vectors"]; }
  int64_t first_runs(const Tactic& t) const { return ceil_div(units, lanes(t)).typical(); }
  int64_t held_weights(const Tactic& t) const { return first_runs(t) * t["width"] + t["second_runs"] * t["along"]; }

  const Shape& image;
  Dim pixels;
  int64_t channels, units, steps;
  DType weight_dtype;
};

/// The ways to divide an image among a cluster's blocks and threads that leave room for the weights.
/// They depend on nothing that fusion changes, so a block that is fused always has one.
std::vector<Tactic> divisions(const Sizes& sizes) {
  std::vector<Tactic> tactics;
  if (sizes.units > kMostUnits || sizes.steps > kMostUnits) return tactics;
  const int64_t width = vector_width(sizes.weight_dtype, sizes.channels);
  const int64_t along = vector_width(sizes.weight_dtype, sizes.steps);
  for (const int64_t threads : {256, 512}) {
    for (int64_t vectors = 1; vectors <= kWarpSize; vectors *= 2) {
      const int64_t slices = ceil_div(sizes.channels, vectors * width).typical();
      if (slices > kClusterBlocks) continue;
      const int64_t second_lanes =
          std::min({threads / (vectors * width), ceil_power_of_two(sizes.steps / along), int64_t{kWarpSize}});
      const int64_t lanes = threads / vectors;
      const int64_t useful_parts = ceil_div(sizes.pixels, lanes * kMostDepth).typical();
      const int64_t parts = std::clamp<int64_t>(useful_parts, 1, kClusterBlocks / slices);
      Tactic tactic{"gate",
                    {{"threads", threads},
                     {"vectors", vectors},
                     {"width", width},
                     {"slices", slices},
                     {"parts", parts},
                     {"depth", even_share(ceil_div(sizes.pixels, parts * lanes).typical(), kMostDepth)},
                     {"along", along},
                     {"second_lanes", second_lanes},
                     {"second_runs", ceil_div(sizes.steps, second_lanes * along).typical()}}};
      if (sizes.held_weights(tactic) <= kMostHeldWeights) tactics.push_back(std::move(tactic));
      if (slices == 1) break;
    }
  }
  return tactics;
}

Candidate assess(const Problem& problem, const Sizes& sizes, Tactic t, const Target& target) {
  const Dim blocks = sizes.image[0] * (t["slices"] * t["parts"]);
  const int64_t rounds = std::max<int64_t>(sizes.rounds(t).typical(), 1);
  // Half of the multiprocessors stay free for the next kernel to start on.
  const int64_t copies =
      std::clamp<int64_t>(target.multiprocessors / 2 / std::max<int64_t>(blocks.typical(), 1), 1, rounds);
  t.parameters["copies"] = copies;

  const auto elements = static_cast<double>(t["depth"] * t["width"]);
  const double passes = static_cast<double>(rounds) / static_cast<double>(copies);
  const auto segment = static_cast<double>(t["vectors"] * t["width"] * size_of(sizes.weight_dtype));
  const double exchanges = (t["slices"] > 1) + (t["parts"] > 1);
  const Work work{.blocks = blocks * copies,
                  .threads = t["threads"],
                  .bytes = operand_bytes(problem) * std::max(32 / segment, 1 + 8 / segment),
                  .instructions = 250 + 2.5 * static_cast<double>(sizes.held_weights(t)) +
                                  elements * (2.5 * static_cast<double>(rounds) + 4.5 * passes),
                  .round_trips = static_cast<double>(rounds) + passes + exchanges,
                  .registers = 128};
  return {std::move(t), estimate_us(work, target)};
}

/// Declares the structs that gate.cuh lists.
class Declarations {
 public:
  Declarations(KernelWriter& writer, const Problem& problem, const Excitation& block, const Tactic& tactic)
      : writer_(writer), problem_(problem), block_(block), t_(tactic), sizes_(block), x_(block.pool->inputs[0]) {
    if (x_.producer<Cast>() && is_narrow_float(x_.operand(0).dtype())) x_ = x_.operand(0);
  }

  void declare_all() const {
    pixels();
    stage("Pooled", block_.pool->result(), block_.first->inputs[0], t_["vectors"] * t_["width"], true);
    first_weights();
    stage("Hidden", block_.first->result(), block_.second->inputs[0], t_["threads"], false);
    second_weights();
    stage("Gate", block_.second->result(), block_.broadcast->inputs[0], t_["threads"] / t_["second_lanes"], true);
    writer();
  }

 private:
  struct Place {
    Index image, first_channel;
  };

  Place place(Tile& tile) const {
    return {tile.parameter(sizes_.image[0]), tile.parameter(t_["slices"]) * (t_["vectors"] * t_["width"])};
  }

  /// [depth][width]
  Points pixel_points(Tile& tile) const {
    const auto [image, first_channel] = place(tile);
    const Index vector = tile.parameter(t_["vectors"]);
    const int64_t lanes = t_["parts"] * Sizes::lanes(t_);
    const Index lane = tile.parameter(lanes);
    const Index round = tile.parameter(max(sizes_.rounds(t_), t_["copies"]));
    Points points = Tile::origin(x_.rank());
    points[0].at[0] = image;
    const Ints& spatial = block_.pool->op.as<Reduce>()->axes;
    points = tile.spread(points, x_.shape(), {spatial.begin(), spatial.end()}, round * (t_["depth"] * lanes) + lane,
                         t_["depth"], lanes);
    return tile.spread(points, x_.shape(), {x_.rank() - 1}, first_channel + vector * t_["width"], t_["width"]);
  }

  void pixels() const {
    Tile tile(writer_, problem_);
    const Points points = pixel_points(tile);
    std::move(tile).declare_reader("Pixels", x_, points, x_.dtype());
  }

  /// One element of the vector `to`, from the same element of `from`.
  void stage(std::string_view name, Value from, Value to, int64_t count, bool is_sliced) const {
    Tile tile(writer_, problem_);
    const auto [image, first_channel] = place(tile);
    Points points = Tile::origin(to.rank());
    points[0].at[0] = image;
    Axes within = all_axes(to.rank());
    within.erase(within.begin());
    points = tile.spread(points, to.shape(), within, (is_sliced ? first_channel : 0) + tile.parameter(count));
    tile.evaluator().supply(from, [sum = tile.argument(DType::f32, 1)[0]](const Point&) { return sum; });
    std::move(tile).declare_reader(name, to, points, DType::f32);
  }

  /// A product's weight for one result and one step.
  static Point weight(Tile& tile, const Node& product, const Index& result, const Index& step) {
    const Value w = product.inputs[1];
    const bool is_conv = product.op.is<Conv>();
    const Points row = tile.spread(Tile::origin(w.rank()), w.shape(), {is_conv ? 0 : 1}, result);
    return tile.spread(row, w.shape(), {is_conv ? w.rank() - 1 : 0}, step)[0];
  }

  void first_weights() const {
    Tile tile(writer_, problem_);
    const Index first_channel = place(tile).first_channel;
    const Index channel = first_channel + tile.parameter(t_["vectors"]) * t_["width"];
    const Index lane = tile.parameter(Sizes::lanes(t_));
    Points points;
    for (int64_t i = 0; i < sizes_.first_runs(t_) * t_["width"]; ++i) {
      points.push_back(
          weight(tile, *block_.first, lane + i / t_["width"] * Sizes::lanes(t_), channel + i % t_["width"]));
    }
    std::move(tile).declare_reader("First", block_.first->inputs[1], points, DType::f32);
  }

  void second_weights() const {
    Tile tile(writer_, problem_);
    const Index first_channel = place(tile).first_channel;
    const Index channel = tile.parameter(t_["threads"] / t_["second_lanes"]);
    const Index lane = tile.parameter(t_["second_lanes"]);
    Points points;
    for (int64_t i = 0; i < t_["second_runs"] * t_["along"]; ++i) {
      const Index step = (lane + i / t_["along"] * t_["second_lanes"]) * t_["along"] + i % t_["along"];
      points.push_back(weight(tile, *block_.second, first_channel + channel, step));
    }
    tile.guard(points, channel, t_["vectors"] * t_["width"]);
    std::move(tile).declare_reader("Second", block_.second->inputs[1], points, DType::f32);
  }

  void writer() const {
    Tile tile(writer_, problem_);
    const Points points = pixel_points(tile);
    tile.evaluator().bind(x_, points, tile.argument(x_.dtype(), points.size()));
    const Value gates = block_.broadcast->inputs[0];
    const Elements factors = tile.argument(DType::f32, t_["width"]);
    tile.evaluator().supply(gates, [&](const Point& point) {
      return tile.evaluator().convert(factors.at(point.at.back().constant), DType::f32, gates.dtype());
    });
    std::move(tile).declare_map("Writer", std::array{0}, points);
  }

  KernelWriter& writer_;
  const Problem& problem_;
  const Excitation& block_;
  const Tactic& t_;
  Sizes sizes_;
  Value x_;  ///< The image, as it is stored.
};

std::optional<Excitation> excitation_of(const Problem& problem) {
  return problem.core() ? Excitation::match(*problem.core(), Uses(*problem.group)) : std::nullopt;
}

class GateFamily final : public BlockFamily {
 public:
  std::string_view name() const override { return "gate"; }

  std::vector<const Node*> claim(const Node& core, const Uses& uses, const Target& target) const override {
    const std::optional<Excitation> block =
        target.has_dependent_launch() ? Excitation::match(core, uses) : std::nullopt;
    if (!block) return {};
    const Sizes sizes(*block);
    // One cluster must get through an image quickly. With many images, each cluster's own reading of the weights must
    // cost less than the pass over the image that fusion saves.
    constexpr int64_t kLargestImage = 1 << 20;
    const int64_t elements = sizes.pixels.typical() * sizes.channels;
    const bool is_latency_bound = sizes.image[0].typical() * kClusterBlocks <= target.multiprocessors;
    const bool pays = is_latency_bound || sizes.pixels.typical() >= 8 * (sizes.units + sizes.steps);
    return elements <= kLargestImage && pays && !divisions(sizes).empty() ? block->nodes : std::vector<const Node*>();
  }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    const std::optional<Excitation> block = excitation_of(problem);
    if (!block) return {};
    const Sizes sizes(*block);
    std::vector<Candidate> candidates;
    for (Tactic& tactic : divisions(sizes)) candidates.push_back(assess(problem, sizes, std::move(tactic), target));
    return best(std::move(candidates), 3);
  }

  std::vector<Launch> launches(const Choice& choice, const Target& /*target*/) const override {
    const Excitation block = excitation_of(*choice.problem).value();
    const Sizes sizes(block);
    Tactic t = choice.tactic;
    t.parameters["units"] = sizes.units;

    KernelWriter writer("backends/cuda/generic/gate.cuh");
    declare_config(writer, t);
    Declarations(writer, *choice.problem, block, t).declare_all();
    Launch launch = launch_of("squeeze_excite", sizes.image[0], t["threads"]);
    launch.grid[1] = launch.cluster[1] = static_cast<int>(t["slices"] * t["parts"]);
    launch.grid[2] = t["copies"];
    const std::string call =
        fmt::format("Gating<Config, Pixels, Pooled, First, Hidden, Second, Gate, Writer>::run(p, {});",
                    writer.dim(sizes.rounds(t)));
    return {std::move(writer).finish(launch, call, static_cast<int>(512 / t["threads"]))};
  }
};

}  // namespace

const BlockFamily& gate_family() {
  static const GateFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
