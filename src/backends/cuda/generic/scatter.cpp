// Scatter. scatter.cuh has the kernels.

#include <algorithm>
#include <limits>

#include "backends/cuda/generic/families.h"
#include "backends/cuda/generic/tile.h"
#include "backends/cuda/generic/tiling.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kThreads = 256;
constexpr int64_t kLookups = 8;  ///< The updates that a thread looks at in a batch.

struct Scattering {
  explicit Scattering(const Problem& problem)
      : problem(problem),
        core(*problem.core()),
        op(*core.op.as<Scatter>()),
        x(core.inputs[0]),
        indexed(static_cast<int>(core.inputs.size()) - 2),
        rows(product(std::span(x.shape()).first(indexed))),
        columns(product(std::span(x.shape()).subspan(indexed))),
        updates(core.inputs[2].type().count()) {}

  static int64_t block_rows(const Tactic& t) { return kThreads / t["columns"] * t["depth"]; }
  Dim column_blocks(const Tactic& t) const { return ceil_div(columns, t["columns"]); }
  Dim blocks(const Tactic& t) const { return ceil_div(rows, block_rows(t)) * column_blocks(t); }
  Dim batches() const { return ceil_div(updates, kThreads * kLookups); }

  /// The element that a tile's parameters name, of a tensor whose first `leading` axes number its rows.
  Points point(Tile& tile, const Tactic& t, const Shape& shape, int leading, const Dim& padded_rows) const {
    Axes trailing = all_axes(static_cast<int>(shape.size()));
    trailing.erase(trailing.begin(), trailing.begin() + leading);
    const Points origin = Tile::origin(static_cast<int>(shape.size()));
    const Points row = tile.spread(origin, shape, all_axes(leading), tile.parameter(padded_rows));
    return tile.spread(row, shape, trailing, tile.parameter(column_blocks(t) * t["columns"]));
  }

  void declare_destination(KernelWriter& writer) const {
    Tile tile(writer, problem);
    const Point lookup = tile.point(core.inputs[2].shape(), tile.parameter(batches() * (kThreads * kLookups)));
    Point target{{}, lookup.guard};
    for (int axis = 0; axis < indexed; ++axis) {
      const Code index = tile.evaluator().evaluate(core.inputs[2 + axis], {lookup})[0];
      const Point resolved = tile.evaluator().resolve_index(index, lookup, x.shape()[axis], op.bounds);
      target.at.push_back(resolved.at[0]);
      target.guard = tile.statements().both(target.guard, resolved.guard);
    }
    const Code row = tile.indexer().code(Indexer::dot(target.at, dense_strides(std::span(x.shape()).first(indexed))));
    std::move(tile).declare_reader("Destination", DType::i64, {{fmt::format("{} ? {} : -1", target.guard, row)}});
  }

  KernelWriter start_kernel(const Tactic& t) const {
    const DType total = computed_dtype(x.dtype());
    const Dim padded_rows = ceil_div(rows, block_rows(t)) * block_rows(t);
    KernelWriter writer("backends/cuda/generic/scatter.cuh");
    Tactic config = t;
    config.parameters.insert({{"threads", kThreads}, {"lookups", kLookups}});
    declare_config(writer, config, {{"Total", type_name(total)}, {"Op", combiner(op.combine, total)}});

    Tile original(writer, problem);
    const Points source = point(original, t, x.shape(), indexed, padded_rows);
    std::move(original).declare_reader("Original", x, source, total);
    Tile update(writer, problem);
    const Points change = point(update, t, core.inputs[1].shape(), core.inputs[2].rank(), updates);
    std::move(update).declare_reader("Update", core.inputs[1], change, total);
    declare_destination(writer);
    Tile output(writer, problem);
    const Points result = point(output, t, x.shape(), indexed, padded_rows);
    std::move(output).declare_writer("Writer", core.result(), result, total);
    writer.line("using Kernels = Scatterer<Config, Original, Update, Destination, Writer>;");
    return writer;
  }

  const Problem& problem;
  const Node& core;
  const Scatter& op;
  Value x;
  int indexed;
  Dim rows, columns, updates;
};

class ScatterFamily final : public Family {
 public:
  std::string_view name() const override { return "scatter"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    if (!problem.core() || !problem.core()->op.is<Scatter>()) return {};
    const Scattering s(problem);
    const int64_t columns = ceil_power_of_two(std::clamp<int64_t>(s.columns.typical(), 1, 64));
    const auto tactic = [&](int64_t depth, bool marks) {
      return Tactic{"scatter", {{"columns", columns}, {"depth", depth}, {"marks", marks}}};
    };

    std::vector<Candidate> owners;
    for (const int64_t depth : {1, 4, 16}) {
      const Tactic t = tactic(depth, false);
      const auto batches = static_cast<double>(s.batches().typical());
      const double matches = static_cast<double>(s.updates.typical()) /
                             static_cast<double>(max(ceil_div(s.rows, Scattering::block_rows(t)), 1).typical());
      const Work work{.blocks = s.blocks(t),
                      .threads = kThreads,
                      .bytes = operand_bytes(problem),
                      .instructions = static_cast<double>(30 * depth) + 250 * batches + 10 * matches,
                      .round_trips = 1 + batches + matches / 8};
      owners.push_back({t, estimate_us(work, target)});
    }
    std::vector<Candidate> candidates = best(std::move(owners), 1);

    if (s.op.combine == Combine::replace && s.updates.range().max <= std::numeric_limits<int>::max()) {
      const Tactic t = tactic(4, true);
      const Work work{s.blocks(t), kThreads, operand_bytes(problem), 120, 2};
      const double estimate = estimate_us(work, target) + 4;
      if (estimate < candidates[0].estimate_us)
        candidates.insert(candidates.begin(), {t, estimate, s.rows * sizeof(int)});
    }
    return candidates;
  }

  std::vector<Launch> launches(const Choice& choice, const Target& /*target*/) const override {
    const Scattering s(*choice.problem);
    const Tactic& t = choice.tactic;
    const auto launch = [&](std::string_view function, const Dim& blocks, const std::vector<Dim>& arguments) {
      KernelWriter writer = s.start_kernel(t);
      std::string call = fmt::format("Kernels::{}(p", function);
      if (t["marks"]) call += ", " + writer.pointer(Address::workspace(), DType::i32);
      for (const Dim& argument : arguments) call += ", " + writer.dim(argument);
      const std::string name = t["marks"] ? fmt::format("scatter_{}", function) : "scatter";
      return std::move(writer).finish(launch_of(name, blocks, kThreads), call + ");");
    };
    if (!t["marks"]) return {launch("run", s.blocks(t), {s.updates, s.column_blocks(t)})};
    return {launch("clear", ceil_div(s.rows, kThreads), {s.rows}), launch("mark", ceil_div(s.updates, kThreads), {}),
            launch("pick", s.blocks(t), {s.rows, s.column_blocks(t)})};
  }
};

}  // namespace

const Family& scatter_family() {
  static const ScatterFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
