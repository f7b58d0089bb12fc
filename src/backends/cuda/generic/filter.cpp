// Compact and Suppress. filter.cuh has the kernels.

#include "backends/cuda/generic/families.h"
#include "backends/cuda/generic/tile.h"
#include "backends/cuda/generic/tiling.h"

namespace ingot::cuda {
namespace {

constexpr std::string_view kHeader = "backends/cuda/generic/filter.cuh";
constexpr int64_t kThreads = 1024;
constexpr int64_t kMaskRun = 16;

Launch compact_launch(const Problem& problem) {
  const Node& core = *problem.core();
  const Shape& shape = core.inputs[0].shape();
  KernelWriter writer(kHeader);
  declare_config(writer, {"", {{"threads", kThreads}, {"along", kMaskRun}}});

  Tile mask(writer, problem);
  const Index run = mask.parameter(ceil_div(shape[0], kThreads * kMaskRun) * kThreads);
  const Points flags = mask.spread(Tile::origin(1), shape, {0}, run * kMaskRun, kMaskRun);
  std::move(mask).declare_reader("Mask", core.inputs[0], flags, DType::boolean);
  Tile positions(writer, problem);
  const Point place = positions.point(shape, positions.parameter(shape[0]));
  std::move(positions).declare_writer("Positions", core.result(0), {place}, DType::i64);
  Tile(writer, problem).declare_writer("Count", core.result(1), Tile::origin(0), DType::i64);

  const std::string call = fmt::format("run_compact<Config, Mask, Positions, Count>(p, {});", writer.dim(shape[0]));
  return std::move(writer).finish(launch_of("compact", 1, kThreads), call);
}

Launch suppress_launch(const Problem& problem, const Target& target) {
  const Node& core = *problem.core();
  const Shape& shape = core.results[0].shape;
  KernelWriter writer(kHeader);

  Tile boxes(writer, problem);
  const Point box{{boxes.parameter(shape[0]), boxes.parameter(shape[1]), 0}};
  const Points corners = boxes.spread({box}, core.inputs[0].shape(), {2}, 0, 4);
  std::move(boxes).declare_reader("Boxes", core.inputs[0], corners, DType::f32);
  Tile candidate(writer, problem);
  const Point flag{{candidate.parameter(shape[0]), candidate.parameter(shape[1])}};
  std::move(candidate).declare_reader("Candidate", core.inputs[1], {flag}, DType::boolean);
  Tile(writer, problem).declare_reader("Threshold", core.inputs[2], Tile::origin(0), DType::f32);

  const std::vector<Dim>& strides = problem.outputs[0].strides;
  const std::vector<std::string> dims{writer.dim(strides[0]), writer.dim(strides[1]), writer.dim(shape[1])};
  // The time depends on the boxes, so the tuner's made-up ones could not decide this.
  const bool splits = target.has_dependent_launch() && shape[1].typical() > 2 * kThreads &&
                      shape[0].typical() * kClusterBlocks <= target.multiprocessors;
  Launch launch = launch_of("suppress", shape[0], kThreads);
  launch.grid[1] = launch.cluster[1] = splits ? kClusterBlocks : 1;
  const std::string call =
      fmt::format("run_suppress<{}, Boxes, Candidate, Threshold>(p, {} + blockIdx.x * 1ll * {}, {}, {});",
                  launch.cluster[1], writer.pointer(Address::output(0), DType::boolean), dims[0], dims[1], dims[2]);
  return std::move(writer).finish(launch, call);
}

class FilterFamily final : public Family {
 public:
  std::string_view name() const override { return "filter"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& /*target*/,
                                    const TacticOptions& /*options*/) const override {
    const Node* core = problem.core();
    if (!core || !core->op.is<Compact, Suppress>()) return {};
    // Suppress keeps its state in its output.
    if (core->op.is<Suppress>() && problem.group->outputs()[0].value != core->result()) return {};
    const int64_t per_round = core->op.is<Compact>() ? kThreads * kMaskRun : kWarpSize;
    const Dim rounds = ceil_div(core->results[0].shape.back(), per_round);
    return {{{"filter", {}}, 1.5 * static_cast<double>(1 + rounds.typical())}};
  }

  std::vector<Launch> launches(const Choice& choice, const Target& target) const override {
    const Problem& problem = *choice.problem;
    return {problem.core()->op.is<Compact>() ? compact_launch(problem) : suppress_launch(problem, target)};
  }
};

}  // namespace

const Family& filter_family() {
  static const FilterFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
