// Convolutions in which each output channel reads one input channel. depthwise.cuh has the kernel.

#include <algorithm>
#include <array>
#include <ranges>

#include "backends/cuda/generic/families.h"
#include "backends/cuda/generic/tile.h"
#include "backends/cuda/generic/tiling.h"
#include "backends/reference/strided_copy.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kThreads = 128;
constexpr std::array<int64_t, 4> kResidentBlocks{8, 6, 4, 3};
constexpr std::array<int64_t, 4> kPatchSides{1, 2, 4, 7};
constexpr int64_t kMostHeldTaps = 49;
constexpr int64_t kMostProducts = 900;    ///< Of a thread. Longer code is slow to compile.
constexpr int64_t kLoadedRegisters = 48;  ///< For the rows whose loads are under way.

/// One spatial axis of a thread's patch. Its outputs are a dilation apart, so that their taps coincide.
struct Side {
  int64_t outputs, taps, stride, dilation;
  Dim extent;

  int64_t inputs() const { return (outputs - 1) * stride + taps; }
  Dim patches() const { return ceil_div(extent, outputs * dilation) * dilation; }
  Index first_output(Tile& tile, const Index& patch) const {
    const auto [block, phase] = tile.indexer().divide(patch, dilation);
    return block * (outputs * dilation) + phase;
  }
};

/// A problem cut into patches. The last spatial axis has their columns, and the one before, if any, their rows.
class Patches {
 public:
  Patches(const Node& core, const Tactic& tactic)
      : core_(core),
        window_(core.op.as<Conv>()->window),
        shape_(core.results[0].shape),
        spatial_(core.results[0].rank() - 2),
        kernel_(core.inputs[1].shape().begin() + 1, core.inputs[1].shape().end() - 1),
        channels_(tactic["channels"]),
        rows_(spatial_ > 1 ? side(spatial_ - 2, tactic["height"]) : Side{1, 1, 1, 1, 1}),
        columns_(side(spatial_ - 1, tactic["width"])) {
    if (rows_.taps * columns_.taps > kMostHeldTaps) rows_.taps = 1;
  }

  const Side& rows() const { return rows_; }
  const Side& columns() const { return columns_; }
  int64_t layers() const { return product(kernel_).typical() / (rows_.taps * columns_.taps); }
  Dim blocks() const { return ceil_div(product(numbering()), kThreads); }

  void declare_weights(KernelWriter& writer, const Problem& problem, DType total) const {
    Tile tile(writer, problem);
    const Points corner = first_pixel(tile);
    const Index layer = tile.parameter(layers());
    const Value w = core_.inputs[1];
    Points points;
    for (int64_t i = 0; i < rows_.taps * columns_.taps; ++i) {
      const Point tap = tile.point(kernel_, layer * (rows_.taps * columns_.taps) + i);
      for (const Point& output : corner) {
        Point& point = points.emplace_back(tap.at, output.guard);
        point.at.insert(point.at.begin(), output.at.back());
        point.at.emplace_back(0);
      }
    }
    std::move(tile).declare_reader("Weights", w, points, total);
  }

  void declare_pixels(KernelWriter& writer, const Problem& problem) const {
    Tile tile(writer, problem);
    const Points corner = first_pixel(tile);
    Point tap = tile.point(kernel_, tile.parameter(layers()) * (rows_.taps * columns_.taps));
    const Index row = tile.parameter(rows_.inputs());
    if (spatial_ > 1) tap.at[spatial_ - 2] = tap.at[spatial_ - 2] + row;

    // The patch's inputs are the taps of its first pixel, continued beyond the kernel.
    const Value x = core_.inputs[0];
    Points points;
    for (int64_t column = 0; column < columns_.inputs(); ++column) {
      tap.at.back() = column;
      for (const Point& output : corner) {
        Point& point = points.emplace_back(tile.under_window(output, tap, window_, x));
        point.at.back() = tile.indexer().divide(point.at.back(), floor_div(shape_.back(), x.shape().back())).quotient;
      }
    }
    std::move(tile).declare_reader("Pixels", x, points, x.dtype());
  }

  void declare_writer(KernelWriter& writer, const Problem& problem, DType total) const {
    Tile tile(writer, problem);
    const Points corner = first_pixel(tile);
    Points points;
    for (int64_t y = 0; y < rows_.outputs; ++y) {
      for (int64_t x = 0; x < columns_.outputs; ++x) {
        Points pixel = corner;
        const auto advance = [&](int axis, int64_t distance) {
          for (Point& point : pixel) point.at[axis] = point.at[axis] + distance;
          tile.guard(pixel, pixel[0].at[axis], shape_[axis]);
        };
        if (spatial_ > 1) advance(spatial_ - 1, y * rows_.dilation);
        advance(spatial_, x * columns_.dilation);
        append(points, pixel);
      }
    }
    std::move(tile).declare_writer("Writer", core_.result(), points, total);
  }

 private:
  Side side(int axis, int64_t outputs) const {
    return {outputs, kernel_[axis].typical(), window_.strides[axis], window_.dilations[axis], shape_[axis + 1]};
  }

  Axes outer_axes() const { return all_axes(std::max(spatial_ - 1, 1)); }

  /// Image, group of channels, row, column, channels in the group. With at most a warp across the channels, a block
  /// has neighbouring patches, whose borders then come from its own cache.
  Shape numbering() const {
    const int64_t vectors = shape_.back().typical() / channels_;
    int64_t group = std::min<int64_t>(vectors, kWarpSize);
    const auto fills_sectors = [&] { return group * channels_ * size_of(core_.inputs[0].dtype()) % 32 == 0; };
    while (group >= 8 && (vectors % group != 0 || !fills_sectors())) --group;
    if (group < 8) group = vectors;
    return {product(extents_of(shape_, outer_axes())), vectors / group, rows_.patches(), columns_.patches(), group};
  }

  /// The channels of the first output of the patch that the tile's first parameter names.
  Points first_pixel(Tile& tile) const {
    const Shape order = numbering();
    const auto [at, guard] = tile.point(order, tile.parameter(blocks() * kThreads));
    Points points = tile.spread({{std::vector<Index>(shape_.size()), guard}}, shape_, outer_axes(), at[0]);
    if (spatial_ > 1) points[0].at[spatial_ - 1] = rows_.first_output(tile, at[2]);
    points[0].at[spatial_] = columns_.first_output(tile, at[3]);
    return tile.spread(points, shape_, {spatial_ + 1}, (at[1] * order[4] + at[4]) * channels_, channels_);
  }

  const Node& core_;
  const Window& window_;
  const Shape& shape_;
  int spatial_;
  Shape kernel_;
  int64_t channels_;
  Side rows_, columns_;
};

bool is_depthwise(const Node& core) {
  const auto* conv = core.op.as<Conv>();
  if (!conv || !std::ranges::all_of(conv->input_dilations, [](int64_t d) { return d == 1; })) return false;
  const auto w = constants(core.inputs[1].shape());
  return w && w->front() > 0 && w->back() == 1;
}

/// Empty if the patch does not suit the problem, or leaves no room for the "resident" blocks on a multiprocessor.
std::optional<Candidate> assess(const Problem& problem, Tactic tactic, const Target& target) {
  const Node& core = *problem.core();
  const Patches patches(core, tactic);
  const Side& rows = patches.rows();
  const Side& columns = patches.columns();
  if (rows.outputs != tactic["height"] || (rows.outputs > 1 && rows.taps == 1)) return std::nullopt;

  const int64_t channels = tactic["channels"];
  const int64_t vector_registers = std::max<int64_t>(channels * size_of(core.inputs[0].dtype()) / 4, 1);
  const int64_t row_registers = columns.inputs() * vector_registers;
  const int64_t ahead = std::clamp<int64_t>(kLoadedRegisters / row_registers, 1, rows.inputs());
  tactic.parameters["rows_ahead"] = ahead;

  // The kernel's rows are widened only while they are in use.
  const int64_t taps = rows.taps * columns.taps;
  const int64_t wide_taps = std::min(rows.taps, (rows.outputs - 1) * rows.stride + 1) * columns.taps;
  const int64_t outputs = rows.outputs * columns.outputs * channels;
  const int64_t registers = 16 + ahead * row_registers + (taps - wide_taps) * vector_registers +
                            (outputs + wide_taps * channels) * size_of(core.results[0].dtype) / 4;
  if (registers * kThreads * tactic["resident"] > kRegistersPerMultiprocessor || outputs * taps > kMostProducts)
    return std::nullopt;

  const int64_t loads = rows.inputs() * columns.inputs() + taps;
  const auto layers = static_cast<double>(patches.layers());
  const double sums = layers * static_cast<double>(outputs * taps + loads * (2 + channels));
  const Work work{.blocks = patches.blocks(),
                  .threads = kThreads,
                  .bytes = operand_bytes(problem),
                  .instructions = 80 + sums + static_cast<double>(outputs) * (3 + pointwise_instructions(problem)),
                  .round_trips = layers * static_cast<double>(rows.inputs()) / static_cast<double>(ahead),
                  .registers = registers};
  return Candidate{std::move(tactic), estimate_us(work, target)};
}

bool has_same_patch(const Candidate& a, const Candidate& b) {
  return std::ranges::all_of(std::array{"height", "width", "channels"},
                             [&](const char* name) { return a.tactic[name] == b.tactic[name]; });
}

/// Weights [O, kernel..., 1] are packed with O innermost.
Ints packed_order(int rank) {
  Ints order;
  for (int axis = 1; axis <= rank; ++axis) order.push_back(axis % rank);
  return order;
}

class DepthwiseFamily final : public Family {
 public:
  std::string_view name() const override { return "depthwise"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    if (!problem.core() || !is_depthwise(*problem.core())) return {};
    const Node& core = *problem.core();

    // Large patches save instructions, and small ones hide latency. The tuner gets the best of each size.
    std::vector<Candidate> chosen;
    const int64_t widest = vector_width(core.inputs[0].dtype(), core.results[0].shape.back());
    const int64_t narrowest = std::clamp<int64_t>(4 / size_of(core.inputs[0].dtype()), 1, widest);
    for (const int64_t resident : kResidentBlocks) {
      std::vector<Candidate> fitting;
      for (int64_t channels = widest; channels >= narrowest; channels /= 2) {
        for (const auto [height, width] : std::views::cartesian_product(kPatchSides, kPatchSides)) {
          const Tactic tactic{"depthwise",
                              {{"height", height}, {"width", width}, {"channels", channels}, {"resident", resident}}};
          const std::optional<Candidate> candidate = assess(problem, tactic, target);
          const auto is_same = [&](const Candidate& other) { return has_same_patch(*candidate, other); };
          if (candidate && std::ranges::none_of(chosen, is_same)) fitting.push_back(*candidate);
        }
      }
      append(chosen, best(std::move(fitting), 1));
    }
    return best(std::move(chosen), kResidentBlocks.size());
  }

  std::vector<Launch> launches(const Choice& choice, const Target& /*target*/) const override {
    Problem problem = *choice.problem;
    const Node& core = *problem.core();
    if (const int weights = stored_input(problem, core.inputs[1]); packs(choice, weights)) {
      lay_out(problem.inputs[weights], packed_order(core.inputs[1].rank()));
    }
    Tactic config = choice.tactic;
    const Patches patches(core, config);
    config.parameters.insert({{"layers", patches.layers()},
                              {"tap_rows", patches.rows().taps},
                              {"tap_columns", patches.columns().taps},
                              {"row_stride", patches.rows().stride},
                              {"column_stride", patches.columns().stride}});
    const DType total = computed_dtype(core.results[0].dtype);

    KernelWriter writer("backends/cuda/generic/depthwise.cuh");
    declare_config(writer, config, {{"Total", type_name(total)}});
    patches.declare_weights(writer, problem, total);
    patches.declare_pixels(writer, problem);
    patches.declare_writer(writer, problem, total);
    return {std::move(writer).finish(launch_of("depthwise_conv", patches.blocks(), kThreads),
                                     "Depthwise<Config, Weights, Pixels, Writer>::run(p);",
                                     static_cast<int>(config["resident"]))};
  }

  bool packs(const Choice& choice, int input) const override {
    return is_weights(*choice.problem, *choice.problem->core(), input);
  }

  Blob pack(const Choice& /*choice*/, int /*input*/, const Tensor& value) const override {
    return transposed(value, packed_order(static_cast<int>(value.shape.size()))).bytes;
  }
};

}  // namespace

const Family& depthwise_family() {
  static const DepthwiseFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
