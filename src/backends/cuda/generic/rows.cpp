// Softmax, Normalize and Scan. rows.cuh has the kernels.

#include <algorithm>
#include <cmath>

#include "backends/cuda/generic/families.h"
#include "backends/cuda/generic/tile.h"
#include "backends/cuda/generic/tiling.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kHeldElements = 32;  ///< Of a lane. The epilogue's weights take two more registers for each.
constexpr int64_t kLongRow = 4096;

/// A row's lanes in one block, and its blocks.
constexpr std::pair<int64_t, int64_t> kSpreads[] = {{1, 1},   {2, 1},   {4, 1},   {8, 1},   {16, 1},   {32, 1},
                                                    {64, 1},  {128, 1}, {256, 1}, {512, 1}, {1024, 1}, {256, 2},
                                                    {256, 4}, {128, 8}, {256, 8}, {512, 8}};

/// The axes along a row, and those that number the rows.
struct Rows {
  explicit Rows(const Node& core) : shape(core.results[0].shape), across(all_axes(core.results[0].rank())) {
    if (const auto* normalize = core.op.as<Normalize>()) {
      along.assign(normalize->axes.begin(), normalize->axes.end());
    } else {
      const auto* scan = core.op.as<Scan>();
      along = {scan ? static_cast<int>(scan->axis) : across.back()};
    }
    std::erase_if(across, [&](int axis) { return std::ranges::contains(along, axis); });
  }

  Dim length() const { return product(extents_of(shape, along)); }
  static int64_t lanes(const Tactic& t) { return t["splits"] * t["lanes"]; }
  Dim blocks(const Tactic& t) const { return ceil_div(product(extents_of(shape, across)), t["threads"] / t["lanes"]); }
  Dim rounds(const Tactic& t) const { return max(ceil_div(length(), lanes(t) * t["depth"] * t["along"]), 1); }

  Points points(Tile& tile, const Tactic& t) const {
    const Index row = tile.parameter(blocks(t) * (t["threads"] / t["lanes"]));
    const Index lane = tile.parameter(lanes(t));
    const Index round = tile.parameter(rounds(t));
    const Points start = tile.spread(Tile::origin(static_cast<int>(shape.size())), shape, across, row);
    Points points;
    for (int64_t run = 0; run < t["depth"]; ++run) {
      const Index first = ((round * t["depth"] + run) * lanes(t) + lane) * t["along"];
      append(points, tile.spread(start, shape, along, first, t["along"]));
    }
    return points;
  }

  const Shape& shape;
  Axes across, along;
};

std::string kernel_call(KernelWriter& writer, const Node& core, const Rows& rows) {
  const std::string length = writer.dim(rows.length());
  if (const auto* normalize = core.op.as<Normalize>()) {
    return fmt::format("run_normalize<Config, Reader, Writer, {}>(p, {}, from_bits<double>({:#x}ull));",
                       normalize->centered, length, std::bit_cast<uint64_t>(normalize->epsilon));
  }
  if (const auto* scan = core.op.as<Scan>()) {
    const std::string op = combiner(scan->combine, computed_dtype(core.results[0].dtype));
    return fmt::format("run_scan<Config, Reader, Writer, {}>(p, {});", op, length);
  }
  return fmt::format("run_softmax<Config, Reader, Writer>(p, {});", length);
}

class RowsFamily final : public Family {
 public:
  std::string_view name() const override { return "rows"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    const Node* core = problem.core();
    if (!core || !core->op.is<Softmax, Normalize, Scan>()) return {};
    const Rows rows(*core);
    const Dim length = rows.length();
    const Grain grain = grain_of(problem, core->inputs[0]).value_or(Grain{-1, core->results[0].dtype});
    const bool is_along_grain = grain.axis < 0 || std::ranges::contains(rows.along, grain.axis);
    const bool scans = core->op.is<Scan>();
    const int64_t along = scans ? 8 : vector_width(grain.dtype, length);

    std::vector<Candidate> candidates;
    for (const auto& [lanes, splits] : kSpreads) {
      if (splits > 1 && (scans || !target.has_dependent_launch() || length.typical() <= splits * lanes * along))
        continue;
      if (lanes > 1 && length.typical() <= lanes / 2 * along) continue;
      const Dim runs = ceil_div(length, splits * lanes * along);
      // A full block has 64 registers a thread.
      const int64_t most = scans ? 1 : std::min<int64_t>(kHeldElements / (lanes == 1024 ? 2 : 1) / along, 16);
      const int64_t depth = runs.range().max <= most ? runs.range().max : even_share(runs.typical(), most);
      Tactic tactic{"rows",
                    {{"threads", std::max<int64_t>(lanes, 128)},
                     {"lanes", lanes},
                     {"splits", splits},
                     {"along", along},
                     {"depth", std::max<int64_t>(depth, 1)}}};
      const bool is_held = provably_less_equal(rows.rounds(tactic), 1);
      tactic.parameters["one_round"] = is_held;

      const double reads = static_cast<double>(rows.rounds(tactic).typical()) * (is_held || scans ? 1 : 3);
      const auto elements = static_cast<double>(depth * along);
      const auto segment = static_cast<double>(lanes * along * size_of(grain.dtype));
      const double waste = is_along_grain ? 1 + 16 / segment : static_cast<double>(std::min<int64_t>(lanes, 8));
      const double exchanges = 2 * (std::log2(lanes) + (lanes > kWarpSize ? 3 : 0) + (splits > 1 ? 12 : 0));
      const Work work{.blocks = rows.blocks(tactic) * splits,
                      .threads = tactic["threads"],
                      .bytes = operand_bytes(problem) * waste * (is_held || scans ? 1 : 1.3),
                      .instructions = 50 + 3 * exchanges + reads * elements * (6 + pointwise_instructions(problem)),
                      .round_trips = reads + 0.04 * exchanges,
                      .registers = 24 + 3 * depth * along};
      candidates.push_back({std::move(tactic), estimate_us(work, target)});
    }
    return best(std::move(candidates), scans ? 2 : length.typical() > kLongRow ? 6 : 3);
  }

  std::vector<Launch> launches(const Choice& choice, const Target& /*target*/) const override {
    const Problem& problem = *choice.problem;
    const Node& core = *problem.core();
    const Rows rows(core);
    const DType total = computed_dtype(core.results[0].dtype);

    KernelWriter writer("backends/cuda/generic/rows.cuh");
    declare_config(writer, choice.tactic, {{"Total", type_name(total)}});
    Tile input(writer, problem);
    const Points sources = rows.points(input, choice.tactic);
    // The kernels ignore whatever lies beyond a row.
    Elements elements = input.evaluator().evaluate(core.inputs[0], sources);
    for (Code& element : elements) element = input.evaluator().convert(element, core.inputs[0].dtype(), total);
    std::move(input).declare_reader("Reader", total, elements);

    Tile output(writer, problem);
    const Points results = rows.points(output, choice.tactic);
    std::move(output).declare_writer("Writer", core.result(), results, total);

    const std::string call = kernel_call(writer, core, rows);
    const std::string name = fmt::format("{}_rows", core.op.name());
    Launch launch = launch_of(name, rows.blocks(choice.tactic), choice.tactic["threads"]);
    launch.grid[1] = launch.cluster[1] = static_cast<int>(choice.tactic["splits"]);
    return {std::move(writer).finish(launch, call)};
  }
};

}  // namespace

const Family& rows_family() {
  static const RowsFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
