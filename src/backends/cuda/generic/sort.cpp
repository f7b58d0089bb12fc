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
constexpr int64_t kMostShortlisted = 512;
constexpr int64_t kEntryBytes = 16;  ///< At most.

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

  Dim shortlist_length() const { return ceil_div(length, largest_chunk) * op.count; }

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
    const Tactic tactic{"sort", {{"threads", std::max<int64_t>(lanes, 128)}, {"lanes", lanes}, {"shortlists", 0}}};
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

/// Of a launch that sorts the chunks of rows this long, and perhaps ranks them.
double chunk_time(const Sorting& sorting, const Dim& length, int64_t chunk, bool ranks, const Target& target) {
  const Dim chunks = ceil_div(length, chunk);
  const double stages = std::log2(chunk) * (std::log2(chunk) + 1) / 2;
  const double others = ranks ? 2 * static_cast<double>(chunks.typical() - 1) : 0;
  return estimate_us({.blocks = sorting.rows * chunks,
                      .threads = chunk / 2,
                      .bytes = static_cast<double>((sorting.rows * length).typical() * size_of(sorting.x.dtype())),
                      .instructions = 60 + 20 * stages + 40 * others,
                      .round_trips = 2 + 0.1 * stages + others / 8},
                     target);
}

Candidate chunk_sort(const Sorting& sorting, const Target& target) {
  const int64_t chunk =
      ceil_power_of_two(std::clamp(sorting.length.range().max, int64_t{2} * kWarpSize, sorting.largest_chunk));
  return {{"sort", {{"threads", chunk / 2}, {"lanes", 0}, {"shortlists", 0}}},
          chunk_time(sorting, sorting.length, chunk, true, target)};
}

Candidate shortlisting(const Sorting& sorting, const Target& target) {
  return {{"sort", {{"threads", sorting.largest_chunk / 2}, {"lanes", 0}, {"shortlists", 1}}},
          chunk_time(sorting, sorting.length, sorting.largest_chunk, false, target) +
              chunk_time(sorting, sorting.shortlist_length(), sorting.largest_chunk, true, target),
          sorting.rows * sorting.shortlist_length() * kEntryBytes};
}

KernelWriter start_kernel(const Problem& problem, const Sorting& sorting, Tactic config) {
  const DType total = computed_dtype(sorting.x.dtype());
  config.parameters["descending"] = sorting.op.descending;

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
    if (sorting.op.count != 1) candidates.push_back(chunk_sort(sorting, target));
    if (provably_less_equal(sorting.op.count, kMostShortlisted) &&
        sorting.length.typical() > 8 * sorting.largest_chunk) {
      candidates.push_back(shortlisting(sorting, target));
    }
    return best(std::move(candidates), 2);
  }

  std::vector<Launch> launches(const Choice& choice, const Target& /*target*/) const override {
    const Sorting sorting(*choice.problem);
    const Tactic& t = choice.tactic;
    const auto launch = [&](const std::string& function, const Dim& blocks, const Dim& length) {
      KernelWriter writer = start_kernel(*choice.problem, sorting, t);
      std::string call =
          fmt::format("Sorter<Config, Element, Values, Positions>::{}(p, {}", function, writer.dim(length));
      call += ", " + writer.dim(sorting.op.count);
      if (t["shortlists"]) call += ", " + writer.pointer(Address::workspace(), DType::u8);
      return std::move(writer).finish(launch_of(function + "_rows", blocks, t["threads"]), call + ");");
    };
    if (!t["shortlists"]) return {launch(t["lanes"] != 0 ? "select" : "sort", sorting.blocks(t), sorting.length)};
    const Dim listed = sorting.shortlist_length();
    return {launch("shortlist", sorting.blocks(t), sorting.length),
            launch("sort_shortlist", sorting.rows * ceil_div(listed, sorting.largest_chunk), listed)};
  }
};

}  // namespace

const Family& sort_family() {
  static const SortFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
