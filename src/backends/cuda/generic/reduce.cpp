// Reduce and Pool, which differ only in which elements a result is made of. reduce.cuh has the kernels.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cuda/generic/families.h"
#include "backends/cuda/generic/tile.h"
#include "backends/cuda/generic/tiling.h"

namespace ingot::cuda {
namespace {

constexpr std::string_view kHeader = "backends/cuda/generic/reduce.cuh";
constexpr int64_t kRoundElements = 72;  ///< What a thread loads at once, at most.
constexpr int64_t kRowBytes = 32;       ///< Of results, so that partial ones fit in shared memory.
constexpr int64_t kUnrolledTaps = 27;   ///< A window this small is one round, whose taps then need no division.

/// The core as rows of results, each of which folds `steps` elements.
struct Folding {
  explicit Folding(const Problem& problem)
      : core(*problem.core()),
        pool(core.op.as<Pool>()),
        x(core.inputs[0]),
        grain(grain_of(problem, x).value_or(Grain{x.rank() - 1, x.dtype()})),
        kept(all_axes(x.rank())),
        total(computed_dtype(x.dtype())) {
    if (pool) {
      combine = pool->pooling == Pooling::max ? Combine::max : Combine::sum;
      if (pool->pooling == Pooling::average && !is_float(total)) total = DType::f64;
    } else {
      const Reduce& reduce = *core.op.as<Reduce>();
      combine = reduce.combine;
      folded.assign(reduce.axes.begin(), reduce.axes.end());
      std::erase_if(kept, [&](int axis) { return std::ranges::contains(folded, axis); });
    }
    for (Axes* axes : {&kept, &folded}) std::ranges::stable_partition(*axes, [&](int a) { return a != grain.axis; });
    steps = product(pool ? to_shape(pool->size) : extents_of(x.shape(), folded));
  }

  bool folds_along_grain() const { return std::ranges::contains(folded, grain.axis); }

  /// The steps that may be neighbours in memory.
  Dim contiguous_steps() const {
    Dim count = 1;
    for (int axis = grain.axis; std::ranges::contains(folded, axis); --axis) count = count * x.shape()[axis];
    return count;
  }

  /// Whether a tap in the padding may read the nearest real element instead, which is in the same window.
  bool may_clamp() const {
    if (pool->pooling != Pooling::max || x.type().count().range().min == 0) return false;
    for (size_t i = 0; i < pool->size.size(); ++i) {
      const Dim padding = max(pool->window.pad_before[i], pool->window.pad_after[i]);
      if (pool->window.dilations[i] != 1 || !provably_less_equal(padding + 1, pool->size[i])) return false;
    }
    return true;
  }

  const Node& core;
  const Pool* pool;
  Value x;
  Grain grain;
  Axes kept, folded;
  DType total;
  Combine combine;
  Dim steps;
};

/// A tactic's parameters, and the sizes that follow from them.
struct Layout {
  int64_t threads, lanes;
  int64_t width;   ///< Results in a row.
  int64_t along;   ///< Consecutive steps that a lane takes.
  int64_t splits;  ///< Blocks that share a row.
  bool two_launches = false;
  int64_t depth = 1;  ///< Times that a lane takes them in a round.

  static Layout of(const Tactic& t) {
    return {t["threads"], t["lanes"], t["width"], t["along"], t["splits"], t["two_launches"] != 0, t["depth"]};
  }
  Tactic tactic(const Folding& folding) const {
    return {"reduce",
            {{"threads", threads},
             {"lanes", lanes},
             {"width", width},
             {"along", along},
             {"splits", splits},
             {"two_launches", two_launches},
             {"depth", depth},
             {"adjacent", folding.folds_along_grain()},
             {"one_round", provably_less_equal(rounds(folding), 1)}}};
  }

  Dim rows(const Folding& folding) const { return ceil_div(folding.core.results[0].count(), width); }
  Dim blocks(const Folding& folding) const { return ceil_div(rows(folding), threads / lanes); }
  Dim padded_rows(const Folding& folding) const { return blocks(folding) * (threads / lanes); }
  Dim rounds(const Folding& folding) const { return max(ceil_div(folding.steps, splits * lanes * along * depth), 1); }
};

Points results_of(Tile& tile, const Folding& folding, const Layout& layout) {
  const Index row = tile.parameter(layout.padded_rows(folding));
  const Shape& shape = folding.core.results[0].shape;
  return tile.spread(Tile::origin(folding.x.rank()), shape, folding.kept, row * layout.width, layout.width);
}

Point source_of_tap(Tile& tile, const Folding& folding, const Point& result, const Point& tap) {
  const Window& window = folding.pool->window;
  if (!folding.may_clamp()) return tile.under_window(result, tap, window, folding.x);
  Point source{result.at, tile.statements().both(result.guard, tap.guard)};
  for (size_t i = 0; i < tap.at.size(); ++i) {
    const Index position = result.at[i + 1] * window.strides[i] + tap.at[i] - window.pad_before[i];
    source.at[i + 1] = tile.indexer().clamp(position, folding.x.shape()[i + 1]);
  }
  return source;
}

void declare_reader(KernelWriter& writer, const Problem& problem, const Folding& folding, const Layout& layout) {
  Tile tile(writer, problem);
  const Points results = results_of(tile, folding, layout);
  const Index lane = tile.parameter(layout.splits * layout.lanes);
  const Index round = tile.parameter(layout.rounds(folding));

  Points points;
  for (int64_t i = 0; i < layout.depth; ++i) {
    const Index step = ((round * layout.depth + i) * (layout.splits * layout.lanes) + lane) * layout.along;
    if (const Pool* pool = folding.pool) {
      const Point tap = tile.point(to_shape(pool->size), step);
      for (const Point& result : results) points.push_back(source_of_tap(tile, folding, result, tap));
    } else {
      append(points, tile.spread(results, folding.x.shape(), folding.folded, step, layout.along));
    }
  }
  // Where every tap is real, only results that do not exist meet a guard.
  const bool takes_zeros =
      folding.combine == Combine::sum ||
      (folding.pool && folding.may_clamp() && layout.lanes * layout.splits == 1 && folding.steps == layout.depth);
  const auto fill = takes_zeros ? std::nullopt : std::optional("Config::Op::identity()");
  std::move(tile).declare_reader("Reader", folding.x, points, folding.total, fill);
}

/// The number of real elements under a result's window.
std::string window_count(Tile& tile, const Folding& folding, const Point& result) {
  const Window& window = folding.pool->window;
  std::vector<std::string> counts;
  for (size_t i = 0; i < folding.pool->size.size(); ++i) {
    const Code first = tile.indexer().code(result.at[i + 1] * window.strides[i] - window.pad_before[i]);
    const bool is_padded = window.pad_before[i] != 0 || window.pad_after[i] != 0;
    counts.push_back(is_padded ? fmt::format("taps_inside({}, {}, {}, {})", first, folding.pool->size[i],
                                             window.dilations[i], tile.indexer().dim(folding.x.shape()[i + 1]))
                               : std::to_string(folding.pool->size[i]));
  }
  return tile.statements().define("int", {fmt::to_string(fmt::join(counts, " * "))}).text;
}

void declare_writer(KernelWriter& writer, const Problem& problem, const Folding& folding, const Layout& layout) {
  Tile tile(writer, problem);
  const Points results = results_of(tile, folding, layout);
  Elements elements = tile.argument(folding.total, results.size());
  if (folding.pool && folding.pool->pooling == Pooling::average) {
    for (size_t i = 0; i < results.size(); ++i) {
      elements[i].text = fmt::format("average({}, {})", elements[i], window_count(tile, folding, results[i]));
    }
  }
  std::move(tile).declare_writer("Writer", folding.core.result(), results, folding.total, std::move(elements));
}

Candidate assess(const Problem& problem, const Folding& folding, Layout layout, const Target& target) {
  const int64_t takes = ceil_div(folding.steps, layout.splits * layout.lanes * layout.along).typical();
  const int64_t vector = layout.width * layout.along;
  const bool unrolls = folding.pool && layout.lanes == 1 && takes <= kUnrolledTaps;
  layout.depth = even_share(takes, unrolls ? kUnrolledTaps : std::min<int64_t>(kRoundElements / vector, 16));
  const double per_take = (folding.pool && !unrolls ? 20 : 6) + 3 * static_cast<double>(vector);

  const auto rounds = static_cast<double>(layout.rounds(folding).typical());
  const int64_t neighbours = folding.folds_along_grain() ? layout.lanes : layout.threads / layout.lanes;
  const auto segment = static_cast<double>(neighbours * vector * size_of(folding.grain.dtype));
  const double exchanges = std::log2(layout.lanes) + (layout.lanes > 1 && layout.threads > 256 ? 3 : 0);
  const Work work{.blocks = layout.blocks(folding) * layout.splits,
                  .threads = layout.threads,
                  .bytes = operand_bytes(problem) * std::max(32 / segment, 1 + 8 / segment),
                  .instructions = 40 + rounds * static_cast<double>(layout.depth) * per_take +
                                  static_cast<double>(layout.width) * (pointwise_instructions(problem) + 4 * exchanges),
                  .round_trips = rounds + 0.04 * exchanges,
                  .registers = 32 + layout.depth * vector / 2};

  Candidate candidate{layout.tactic(folding), estimate_us(work, target)};
  if (layout.splits > 1) candidate.estimate_us += layout.two_launches ? 2 : 0.4;
  if (layout.two_launches) {
    candidate.workspace = layout.padded_rows(folding) * (layout.splits * layout.width * size_of(folding.total));
  }
  return candidate;
}

/// Bytes that are also folded as bytes take so few registers that a whole access of them fits.
int64_t widest_run(DType total, DType stored, const Dim& extent) {
  return size_of(total) == 1 ? std::gcd(vector_width(stored), extent.divisor()) : vector_width(stored, extent);
}

/// Blocks and lanes that fit the rows, with no splitting.
std::vector<Layout> block_layouts(const Folding& folding) {
  const bool adjacent = folding.folds_along_grain();
  const Shape& shape = folding.core.results[0].shape;
  const int64_t along = adjacent ? vector_width(folding.grain.dtype, folding.contiguous_steps()) : 1;
  const int64_t widest =
      adjacent || shape.empty() ? 1 : widest_run(folding.total, folding.grain.dtype, shape[folding.grain.axis]);
  const int64_t width = std::min(widest, kRowBytes / size_of(folding.total));
  const int64_t most_lanes = ceil_power_of_two(std::max<int64_t>(folding.steps.typical() / along, 1));

  std::vector<Layout> layouts;
  for (int64_t lanes = 1; lanes <= std::min<int64_t>(most_lanes, adjacent ? 1024 : 256); lanes *= 2) {
    for (const int64_t threads : {128, 512}) {
      if (threads == 512 && (adjacent || lanes < 16)) continue;
      layouts.push_back({std::max(threads, lanes), lanes, width, along, 1});
    }
  }
  return layouts;
}

class ReduceFamily final : public Family {
 public:
  std::string_view name() const override { return "reduce"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    if (!problem.core() || !problem.core()->op.is<Reduce, Pool>()) return {};
    const Folding folding(problem);

    std::vector<Candidate> single;
    std::vector<Candidate> paired;
    for (Layout layout : block_layouts(folding)) {
      single.push_back(assess(problem, folding, layout, target));
      const int64_t takes = folding.steps.typical() / (layout.lanes * layout.along);
      if (takes < kClusterBlocks || layout.threads / layout.lanes > kWarpSize) continue;
      if (target.has_dependent_launch()) {
        layout.splits = kClusterBlocks;
        single.push_back(assess(problem, folding, layout, target));
      }
      const int64_t to_fill = 4 * target.multiprocessors / std::max<int64_t>(layout.blocks(folding).typical(), 1);
      layout.splits = std::min(takes / 4, to_fill);
      layout.two_launches = true;
      if (layout.splits > 1) paired.push_back(assess(problem, folding, layout, target));
    }

    std::vector<Candidate> chosen = best(std::move(single), 3);
    for (Candidate& candidate : best(std::move(paired), 1)) {
      if (candidate.estimate_us < 1.3 * chosen[0].estimate_us) chosen.push_back(std::move(candidate));
    }
    return best(std::move(chosen), 4);
  }

  std::vector<Launch> launches(const Choice& choice, const Target& /*target*/) const override {
    const Problem& problem = *choice.problem;
    const Folding folding(problem);
    const Layout layout = Layout::of(choice.tactic);
    const auto start = [&] {
      KernelWriter writer(kHeader);
      declare_config(writer, choice.tactic,
                     {{"Total", type_name(folding.total)}, {"Op", combiner(folding.combine, folding.total)}});
      return writer;
    };
    const auto partials = [](KernelWriter& writer) { return writer.pointer(Address::workspace(), DType::u8); };

    KernelWriter first = start();
    declare_reader(first, problem, folding, layout);
    const std::string rounds = first.dim(layout.rounds(folding));
    Launch launch = launch_of(folding.pool ? "pool" : "reduce", layout.blocks(folding), layout.threads);
    launch.grid[1] = layout.splits;
    if (!layout.two_launches) {
      launch.cluster[1] = static_cast<int>(layout.splits);
      declare_writer(first, problem, folding, layout);
      return {std::move(first).finish(launch, fmt::format("Reduction<Config>::run<Reader, Writer>(p, {});", rounds))};
    }

    KernelWriter second = start();
    declare_writer(second, problem, folding, layout);
    const std::string begin = fmt::format("Reduction<Config>::begin<Reader>(p, {}, {});", rounds, partials(first));
    const std::string finish = fmt::format("Reduction<Config>::finish<Writer>(p, {});", partials(second));
    return {std::move(first).finish(launch, begin),
            std::move(second).finish(launch_of("reduce_partials", layout.rows(folding), kWarpSize), finish)};
  }
};

}  // namespace

const Family& reduce_family() {
  static const ReduceFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
