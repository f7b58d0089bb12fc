// Sort. sort.cuh has the kernels.

#include <algorithm>
#include <cmath>

#include "backends/cuda/generic/families.h"
#include "backends/cuda/generic/tile.h"
#include "backends/cuda/generic/tiling.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kMostSelected = 16;
constexpr int64_t kLargestChunk = 2048;

struct Sorting {
  explicit Sorting(const Problem& problem)
      : core(*problem.core()),
        op(*core.op.as<Sort>()),
        x(core.inputs[0]),
        length(x.shape().back()),
        rows(product(std::span(x.shape()).first(x.rank() - 1))),
        position(index_type(length + kLargestChunk)),
        largest_chunk(position == "int" ? kLargestChunk : kLargestChunk / 2) {}

  /// `lanes` is 0 where chunks are sorted.
  Dim blocks(const Tactic& t) const {
    return t["lanes"] == 0 ? rows * ceil_div(length, 2 * t["threads"]) : ceil_div(rows, t["threads"] / t["lanes"]);
  }

  /// The one element of `shape` that a tile's two parameters name.
  Points point(Tile& tile, const Tactic& t, const Shape& shape) const {
    const Index row = tile.parameter(t["lanes"] == 0 ? rows : blocks(t) * (t["threads"] / t["lanes"]));
    const Points start = tile.spread(Tile::origin(x.rank()), shape, all_axes(x.rank() - 1), row);
    return tile.spread(start, shape, {x.rank() - 1}, tile.parameter(shape.back()));
  }

  const Node& core;
  const Sort& op;
  Value x;
  Dim length, rows;
  std::string_view position;  ///< The type of one.
  int64_t largest_chunk;      ///< What fits in shared memory.
};

Candidate selection(const Problem& problem, const Sorting& sorting, const Target& target) {
  std::vector<Candidate> candidates;
  const auto length = static_cast<double>(sorting.length.typical());
  const auto count = static_cast<double>(sorting.op.count.typical());
  const std::optional<Grain> grain = grain_of(problem, sorting.x);
  for (int64_t lanes = 1; lanes <= 1024; lanes *= 4) {
    const Tactic tactic{"sort", {{"threads", std::max<int64_t>(lanes, 128)}, {"lanes", lanes}, {"splits", 0}}};
    const double batches = count * std::ceil(length / static_cast<double>(8 * lanes));
    const bool is_coalesced = grain && grain->axis != sorting.x.rank() - 1 ? lanes == 1 : lanes >= 16;
    const Work work{.blocks = sorting.blocks(tactic),
                    .threads = tactic["threads"],
                    .bytes = operand_bytes(problem) * (is_coalesced ? 1 : 2),
                    .instructions = 30 + 140 * batches + 10 * count * std::log2(lanes),
                    .round_trips = batches + count};
    candidates.push_back({tactic, estimate_us(work, target)});
  }
  return best(std::move(candidates), 1)[0];
}

double sorting_stages(int64_t size) { return std::log2(size) * (std::log2(size) + 1) / 2; }

Candidate chunk_sort(const Problem& problem, const Sorting& sorting, const Target& target) {
  const int64_t chunk =
      ceil_power_of_two(std::clamp(sorting.length.range().max, int64_t{2} * kWarpSize, sorting.largest_chunk));
  const Tactic tactic{"sort", {{"threads", chunk / 2}, {"lanes", 0}, {"splits", 0}}};
  const double others = 2 * static_cast<double>(ceil_div(sorting.length, chunk).typical() - 1);
  const Work work{.blocks = sorting.blocks(tactic),
                  .threads = chunk / 2,
                  .bytes = operand_bytes(problem),
                  .instructions = 60 + 35 * sorting_stages(chunk) + 80 * others,
                  .round_trips = 2 + 0.1 * sorting_stages(chunk) + others / 8};
  return {tactic, estimate_us(work, target)};
}

/// `splits` is 0 in the other tactics.
std::vector<Candidate> siftings(const Problem& problem, const Sorting& sorting, const Target& target) {
  constexpr double kUsualPasses = 3;
  std::vector<Candidate> candidates;
  for (const int64_t chunk : {sorting.largest_chunk / 4, sorting.largest_chunk}) {
    if (!provably_less_equal(sorting.op.count, chunk) || sorting.length.typical() <= chunk) continue;
    for (int64_t splits = 1; splits <= (target.has_dependent_launch() ? kClusterBlocks : 1); splits *= 2) {
      const double batches = kUsualPasses * static_cast<double>(ceil_div(sorting.length, 4 * splits * chunk).typical());
      const double stages =
          sorting_stages(2 * ceil_power_of_two(sorting.op.count.typical())) / static_cast<double>(splits);
      const Work work{.blocks = sorting.rows * splits,
                      .threads = chunk / 2,
                      .bytes = operand_bytes(problem),
                      .instructions = 400 + 200 * batches + 20 * stages,
                      .round_trips = batches + (splits > 1 ? 10 : 6)};
      candidates.push_back(
          {{"sort", {{"threads", chunk / 2}, {"lanes", chunk / 2}, {"splits", splits}}}, estimate_us(work, target)});
    }
  }
  return best(std::move(candidates), 3);
}

KernelWriter start_kernel(const Problem& problem, const Sorting& sorting, Tactic config) {
  const DType total = computed_dtype(sorting.x.dtype());
  config.parameters["descending"] = sorting.op.descending;
  config.parameters["digit_bits"] = std::bit_width(static_cast<uint64_t>(config["threads"]));

  KernelWriter writer("backends/cuda/generic/sort.cuh");
  declare_config(writer, config,
                 {{"Total", type_name(total)},
                  {"Key", type_name(size_of(total) == 8 ? DType::u64 : DType::u32)},
                  {"Position", sorting.position},
                  {"Counter", fmt::format("unsigned {}", sorting.position)}});
  Tile element(writer, problem);
  const Points source = sorting.point(element, config, sorting.x.shape());
  std::move(element).declare_reader("Element", sorting.x, source, total);
  for (const int index : {0, 1}) {
    Tile tile(writer, problem);
    const Value result = sorting.core.result(index);
    const Points place = sorting.point(tile, config, result.shape());
    std::move(tile).declare_writer(index == 0 ? "Values" : "Positions", result, place, index == 0 ? total : DType::i64);
  }
  return writer;
}

class SortFamily final : public Family {
 public:
  std::string_view name() const override { return "sort"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    if (!problem.core() || !problem.core()->op.is<Sort>()) return {};
    const Sorting sorting(problem);
    std::vector<Candidate> candidates;
    if (provably_less_equal(sorting.op.count, kMostSelected)) candidates.push_back(selection(problem, sorting, target));
    if (sorting.op.count != 1) {
      candidates.push_back(chunk_sort(problem, sorting, target));
      append(candidates, siftings(problem, sorting, target));
    }
    return best(std::move(candidates), 4);
  }

  std::vector<Launch> launches(const Choice& choice, const Target& /*target*/) const override {
    const Sorting sorting(*choice.problem);
    const Tactic& t = choice.tactic;
    const std::string function = t["splits"] != 0 ? "sift" : t["lanes"] != 0 ? "select" : "sort";
    KernelWriter writer = start_kernel(*choice.problem, sorting, t);
    const std::string length = writer.dim(sorting.length), count = writer.dim(sorting.op.count);
    Launch launch = launch_of(function + "_rows", sorting.blocks(t), t["threads"]);
    launch.grid[1] = launch.cluster[1] = static_cast<int>(std::max<int64_t>(t["splits"], 1));
    return {std::move(writer).finish(
        launch, fmt::format("Sorter<Config, Element, Values, Positions>::{}(p, {}, {});", function, length, count))};
  }
};

}  // namespace

const Family& sort_family() {
  static const SortFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
