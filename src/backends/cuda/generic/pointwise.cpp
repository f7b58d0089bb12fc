// Groups without a core. A thread takes `repeats` patches, a block apart. A patch is `width` elements in the order of
// the output's memory; where the inputs lie along another axis, it extends `height` elements along that one, so that a
// transposition happens in registers, with wide accesses on both sides.

#include <algorithm>
#include <cstdlib>

#include "backends/cuda/generic/families.h"
#include "backends/cuda/generic/tile.h"
#include "backends/cuda/generic/tiling.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kNoAxis = -1;

/// Outermost first. Axes of extent 1 are left out.
Axes memory_order(const Operand& operand) {
  Axes axes = all_axes(operand.type.rank());
  std::erase_if(axes, [&](int axis) { return operand.type.shape[axis] == 1; });
  std::ranges::stable_sort(axes, std::greater(), [&](int axis) { return std::abs(operand.strides[axis].typical()); });
  return axes;
}

/// How the patches of a tactic cover an output, and which thread takes which.
class Patches {
 public:
  Patches(const Operand& output, const Tactic& tactic)
      : shape_(output.type.shape),
        outer_(memory_order(output)),
        width_(tactic["width"]),
        height_(tactic["height"]),
        across_(static_cast<int>(tactic["across"])) {
    if (across_ == kNoAxis) return;
    inner_ = outer_.back();
    std::erase_if(outer_, [&](int axis) { return axis == inner_ || axis == across_; });

    // A warp takes 4 rows of 8 patches, which fills whole sectors both ways, unless the tensor is thinner than that.
    const Dim columns = ceil_div(shape_[inner_], width_);
    const Dim rows = ceil_div(shape_[across_], height_);
    const auto fitted = [](const Dim& extent, int64_t most) {
      return ceil_power_of_two(std::clamp<int64_t>(extent.typical(), 1, most));
    };
    const int64_t warp_columns = fitted(columns, kWarpSize / fitted(rows, 4));
    const int64_t warp_rows = kWarpSize / warp_columns;
    numbering_ = {product(extents_of(shape_, outer_)), ceil_div(rows, warp_rows), ceil_div(columns, warp_columns),
                  warp_rows, warp_columns};
  }

  Dim count() const { return across_ == kNoAxis ? ceil_div(product(shape_), width_) : product(numbering_); }

  Points points(Tile& tile, const Index& patch) const {
    Points points = Tile::origin(static_cast<int>(shape_.size()));
    if (across_ == kNoAxis) return tile.spread(points, shape_, outer_, patch * width_, width_);

    const std::vector<Index> at = tile.indexer().unflatten(patch, numbering_);
    tile.guard(points, patch, count());
    points = tile.spread(points, shape_, outer_, at[0]);
    points = tile.spread(points, shape_, {across_}, (at[1] * numbering_[3] + at[3]) * height_, height_);
    return tile.spread(points, shape_, {inner_}, (at[2] * numbering_[4] + at[4]) * width_, width_);
  }

 private:
  Shape shape_;
  Axes outer_;
  int64_t width_, height_;
  int across_, inner_ = kNoAxis;
  Shape numbering_;  ///< Outer element, warp's row, warp's column, row in the warp, column in the warp.
};

Dim block_count(const Patches& patches, const Tactic& tactic) {
  return ceil_div(patches.count(), tactic["threads"] * tactic["repeats"]);
}

/// Of a table that is gathered from, only so much is read.
double touched_bytes(const Problem& problem) {
  const auto operands = static_cast<int64_t>(problem.inputs.size() + problem.outputs.size());
  return std::min(operand_bytes(problem),
                  static_cast<double>(problem.outputs[0].type.count().typical() * operands * 8));
}

/// A thin axis fits in one patch; a longer one needs patches that divide it.
int64_t patch_extent(DType dtype, const Dim& extent) {
  const int64_t whole = extent.constant().value_or(Range::kUnbounded);
  return whole > 0 && whole <= vector_width(dtype, 0) ? whole : vector_width(dtype, extent);
}

class PointwiseFamily final : public Family {
 public:
  std::string_view name() const override { return "pointwise"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    if (problem.core()) return {};
    const Operand& output = problem.outputs[0];
    const Axes order = memory_order(output);
    const std::optional<Grain> grain = grain_of(problem, problem.group->outputs()[0].value);
    const bool transposes = grain && order.size() > 1 && grain->axis != order.back();

    std::vector<Candidate> candidates;
    const auto offer = [&](int64_t width, int64_t height, int64_t across, double traffic) {
      std::vector<Candidate> variants;
      for (const int64_t repeats : {1, 2, 4}) {
        if (repeats > 1 && width * height * repeats > 16) break;
        const Tactic tactic{std::string(name()),
                            {{"width", width},
                             {"height", height},
                             {"across", across},
                             {"repeats", repeats},
                             {"threads", output.type.count().typical() < (1 << 20) ? 128 : 256}}};
        const auto elements = static_cast<double>(width * height * repeats);
        const Work work{.blocks = block_count(Patches(output, tactic), tactic),
                        .threads = tactic["threads"],
                        .bytes = touched_bytes(problem) * traffic,
                        .instructions = 30 + elements * (pointwise_instructions(problem) + traffic)};
        variants.push_back({tactic, estimate_us(work, target)});
      }
      candidates.push_back(best(variants, 1)[0]);
    };

    // Reading across the grain wastes most of each sector, unless there are few rows to read from.
    const bool scattered = transposes && output.type.shape[order.back()].typical() > 8;
    offer(vector_width(narrowest_dtype(problem), output.type.count()), 1, kNoAxis, scattered ? 3 : 1.1);
    if (size_of(narrowest_dtype(problem)) == 1 && output.type.count().divisor() % 16 == 0 && !transposes)
      offer(16, 1, kNoAxis, 1.05);
    if (transposes) {
      const int64_t width = patch_extent(output.type.dtype, output.type.shape[order.back()]);
      const int64_t height = patch_extent(grain->dtype, output.type.shape[grain->axis]);
      offer(width, height, grain->axis, 1);
      if (height % 4 == 0) offer(width, height / 2, grain->axis, 1.05);
    }
    return best(std::move(candidates), 3);
  }

  std::vector<Launch> launches(const Choice& choice, const Target& /*target*/) const override {
    const Problem& problem = *choice.problem;
    const int64_t threads = choice.tactic["threads"];
    const int64_t repeats = choice.tactic["repeats"];
    const Patches patches(problem.outputs[0], choice.tactic);
    const Dim blocks = block_count(patches, choice.tactic);

    KernelWriter writer("backends/cuda/generic/pointwise.cuh");
    Tile tile(writer, problem);
    const Index block = tile.parameter(blocks);
    const Index thread = tile.parameter(threads);
    Points points;
    for (int64_t i = 0; i < repeats; ++i)
      append(points, patches.points(tile, (block * repeats + i) * threads + thread));
    std::move(tile).declare_map("Elements", all_axes(static_cast<int>(problem.outputs.size())), points);
    return {std::move(writer).finish(launch_of("pointwise", blocks, threads), "run_pointwise<Elements>(p);")};
  }
};

}  // namespace

const Family& pointwise_family() {
  static const PointwiseFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
