// MatMul and Conv without tensor cores, in two families. "direct" runs any of them, with one thread for a patch of
// results. "gemv" is for few rows: it spreads each sum over many lanes, which load their weights ahead of the wait.
// "normalized_gemv" is the same behind a normalization, which the lanes of each sum repeat. product.cuh has the kernel.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cuda/generic/blocks.h"
#include "backends/cuda/generic/families.h"
#include "backends/cuda/generic/tile.h"
#include "backends/cuda/generic/tiling.h"
#include "backends/reference/strided_copy.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kFewRows = 8, kManyColumns = 512;
constexpr double kSmallProduct = 32e6;  ///< Multiplications that take plain arithmetic no longer than a launch or two.

/// Null if there is none. A normalization may come before it.
const Node* product_of(const Problem& problem) {
  const auto nodes = problem.group->nodes();
  const auto found = std::ranges::find_if(nodes, [](const Node* node) { return node->op.is<Conv, MatMul>(); });
  return found == nodes.end() ? nullptr : *found;
}

/// Either core as result[batch, row, column] = sum over taps and steps of left * right. A convolution's rows are its
/// pixels, and it has one batch.
class Product {
 public:
  explicit Product(const Problem& problem)
      : core_(*product_of(problem)), conv_(core_.op.as<Conv>()), shape_(core_.results[0].shape) {
    const int rank = core_.results[0].rank();
    const Shape& right = core_.inputs[1].shape();
    row_axes_ = all_axes(rank - 1);
    if (conv_) {
      kernel_.assign(right.begin() + 1, right.end() - 1);
    } else if (right.size() > 2) {
      batch_axes_ = all_axes(rank - 2);
      row_axes_ = {rank - 2};
    }
  }

  static bool is_core_of(const Problem& problem) { return problem.core() && problem.core()->op.is<Conv, MatMul>(); }

  const Node& core() const { return core_; }
  Dim rows() const { return product(extents_of(shape_, row_axes_)); }
  /// Of one group.
  Dim columns() const { return conv_ ? floor_div(shape_.back(), conv_->groups) : shape_.back(); }
  Dim steps() const { return core_.inputs[conv_ ? 1 : 0].shape().back(); }
  Dim taps() const { return product(kernel_); }
  bool is_grouped() const { return conv_ && conv_->groups > 1; }
  double multiplications() const {
    return static_cast<double>(product(shape_).typical()) * static_cast<double>((taps() * steps()).typical());
  }

  Dim blocks(const Tactic& t) const { return ceil_div(product(numbering(t)), t["threads"] / t["lanes"]); }
  Dim rounds(const Tactic& t) const { return taps() * rounds_per_tap(t); }

  /// [rows][columns]
  Points results(Tile& tile, const Tactic& t) const {
    const Point patch = tile.point(numbering(t), tile.parameter(blocks(t) * (t["threads"] / t["lanes"])));
    const std::vector<Index>& at = patch.at;
    Points points{{std::vector<Index>(shape_.size()), patch.guard}};
    points = tile.spread(points, shape_, batch_axes_, at[0]);
    points = tile.spread(points, shape_, row_axes_, at[1] * t["rows"], t["rows"]);
    return tile.spread(points, shape_, {static_cast<int>(shape_.size()) - 1}, at[2] * t["columns"], t["columns"]);
  }

  /// What a lane reads of operand 0 or 1 in a round.
  Points operand_points(Tile& tile, const Tactic& t, int operand) const {
    const Points patch = results(tile, t);
    const Index lane = tile.parameter(t["lanes"]);
    const auto [tap_number, round] = tile.indexer().divide(tile.parameter(rounds(t)), rounds_per_tap(t));
    const Point tap = tile.point(kernel_, tap_number);

    // One result from each row, or from each column.
    const int64_t count = t[operand == 0 ? "rows" : "columns"];
    const int64_t distance = operand == 0 ? t["columns"] : 1;
    Points points;
    for (int64_t run = 0; run < t["runs"]; ++run) {
      const Index first = ((round * t["runs"] + run) * t["lanes"] + lane) * t["along"];
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t k = 0; k < t["along"]; ++k) {
          const Point& result = patch[i * distance];
          Points one{operand == 0 ? left(tile, result, tap, first + k) : right(result, tap, first + k)};
          tile.guard(one, first + k, steps());
          append(points, one);
        }
      }
    }
    return points;
  }

 private:
  Shape numbering(const Tactic& t) const {
    return {product(extents_of(shape_, batch_axes_)), ceil_div(rows(), t["rows"]),
            ceil_div(shape_.back(), t["columns"])};
  }

  Dim rounds_per_tap(const Tactic& t) const { return max(ceil_div(steps(), t["runs"] * t["lanes"] * t["along"]), 1); }

  Point left(Tile& tile, const Point& result, const Point& tap, const Index& step) const {
    Point point =
        conv_ ? tile.under_window(result, tap, conv_->window, core_.inputs[0], conv_->input_dilations) : result;
    const Index group = is_grouped() ? tile.indexer().divide(result.at.back(), columns()).quotient : 0;
    point.at.back() = group * steps() + step;
    return point;
  }

  Point right(const Point& result, const Point& tap, const Index& step) const {
    Point point{{}, result.guard};
    if (conv_) {
      point.at = tap.at;
      point.at.insert(point.at.begin(), result.at.back());
      point.at.push_back(step);
    } else {
      for (const int axis : batch_axes_) point.at.push_back(result.at[axis]);
      point.at.insert(point.at.end(), {step, result.at.back()});
    }
    return point;
  }

  const Node& core_;
  const Conv* conv_;
  const Shape& shape_;
  Axes batch_axes_, row_axes_;
  Shape kernel_;
};

/// `waste` is how many times more sectors the loads touch than they need.
Candidate assess(const Problem& problem, Tactic tactic, double waste, const Target& target) {
  const Product product(problem);
  tactic.parameters["one_round"] = product.rounds(tactic) == 1;
  const auto rounds = static_cast<double>(product.rounds(tactic).typical());
  const auto results = static_cast<double>(tactic["rows"] * tactic["columns"]);
  const auto loads = static_cast<double>(tactic["runs"] * (tactic["rows"] + tactic["columns"]));
  const auto along = static_cast<double>(tactic["along"]);
  const double exchanges = std::log2(tactic["lanes"]) + (tactic["lanes"] > kWarpSize ? 3 : 0);
  const double per_round = 15 + loads * (4 * waste + along) + results * along * static_cast<double>(tactic["runs"]);
  const Work work{.blocks = product.blocks(tactic),
                  .threads = tactic["threads"],
                  .bytes = operand_bytes(problem),
                  .instructions = 30 + rounds * per_round + results * (pointwise_instructions(problem) + 3 * exchanges),
                  .round_trips = rounds + 0.04 * exchanges,
                  .registers = 32 + static_cast<int64_t>(results + loads * along)};
  return {std::move(tactic), estimate_us(work, target)};
}

std::vector<Launch> product_launches(const Problem& problem, const Tactic& tactic) {
  const Product product(problem);
  const DType total = computed_dtype(product.core().results[0].dtype);
  KernelWriter writer("backends/cuda/generic/product.cuh");
  declare_config(writer, tactic, {{"Total", type_name(total)}});
  const Node& first = *problem.core();
  const auto* norm = first.op.as<Normalize>();
  const auto declare_reader = [&](std::string_view name, int operand, Value value) {
    Tile tile(writer, problem);
    const Points points = product.operand_points(tile, tactic, operand);
    if (norm && name == "Left") tile.evaluator().bind(first.result(), points, tile.argument(total, points.size()));
    std::move(tile).declare_reader(name, value, points, total);
  };
  if (norm) declare_reader("Rows", 0, first.inputs[0]);
  declare_reader("Left", 0, product.core().inputs[0]);
  declare_reader("Right", 1, product.core().inputs[1]);
  Tile output(writer, problem);
  const Points results = product.results(output, tactic);
  std::move(output).declare_writer("Writer", product.core().result(), results, total);

  const std::string call =
      norm ? fmt::format("PlainProduct<Config, Left, Right, Writer>::run_normalized<Rows, {}, {}>(p, {:a}f);",
                         norm->centered, product.steps(), static_cast<float>(norm->epsilon))
           : fmt::format("PlainProduct<Config, Left, Right, Writer>::run(p, {});", writer.dim(product.rounds(tactic)));
  const std::string name = fmt::format("{}_{}", tactic.name, product.core().op.name());
  return {std::move(writer).finish(launch_of(name, product.blocks(tactic), tactic["threads"]), call)};
}

class DirectFamily final : public Family {
 public:
  std::string_view name() const override { return "direct"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    if (!Product::is_core_of(problem)) return {};
    const Product product(problem);
    // A patch's columns are of one group.
    const int64_t columns = std::gcd(product.columns().divisor(), 4);
    const Tactic tactic{"direct",
                        {{"threads", 128},
                         {"lanes", 1},
                         {"rows", std::clamp<int64_t>(product.rows().typical(), 1, 4)},
                         {"columns", columns},
                         {"runs", 1},
                         {"along", vector_width(product.core().inputs[0].dtype(), product.steps())}}};
    return {assess(problem, tactic, 8, target)};
  }

  std::vector<Launch> launches(const Choice& choice, const Target& /*target*/) const override {
    return product_launches(*choice.problem, choice.tactic);
  }
};

/// A matrix [..., K, N] is packed with K innermost, as a convolution's weights are anyway.
Ints packed_order(int rank) {
  const Axes axes = all_axes(rank);
  Ints order(axes.begin(), axes.end());
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

/// With `whole_rows`, only those whose lanes hold a row in one round.
std::vector<Candidate> gemv_candidates(const Problem& problem, std::string_view name, bool whole_rows,
                                       const Target& target) {
  const Product product(problem);
  const Value right = product.core().inputs[1];
  const std::optional<Grain> grain = grain_of(problem, right);
  const bool is_by_column = product.core().op.is<MatMul>() &&
                            !is_weights(problem, product.core(), stored_input(problem, right)) && grain &&
                            grain->axis == right.rank() - 1;
  const int64_t rows = even_share(product.rows().typical(), whole_rows ? 2 : kFewRows);
  const int64_t along = is_by_column ? 1 : vector_width(right.dtype(), product.steps());
  Ints widths{is_by_column ? vector_width(right.dtype(), product.columns()) : rows > 2 ? 2 : 1};
  if (!is_by_column && rows <= 2 && product.columns().typical() >= kManyColumns) {
    widths = {whole_rows ? 2 : 1, 4};  // More columns share the work on a row.
  }

  std::vector<Candidate> candidates;
  for (const int64_t columns : widths) {
    std::vector<Candidate> variants;
    for (int64_t lanes = 1; lanes <= 256; lanes *= 2) {
      const int64_t runs = ceil_div(product.steps(), lanes * along).typical();
      const int64_t most_runs = std::clamp<int64_t>((whole_rows ? 192 : 128) / ((rows + columns) * along), 1, 8);
      if (whole_rows && runs > most_runs) continue;
      const Tactic tactic{std::string(name),
                          {{"threads", std::max<int64_t>(lanes, 128)},
                           {"lanes", lanes},
                           {"rows", rows},
                           {"columns", columns},
                           {"runs", even_share(runs, most_runs)},
                           {"along", along}}};
      variants.push_back(assess(problem, tactic, is_by_column || lanes >= 8 ? 1 : 2, target));
      if (runs <= 1) break;
    }
    append(candidates, best(std::move(variants), 2));
  }
  return best(std::move(candidates), whole_rows ? 4 : 3);
}

template <class Base>
class PackingFamily : public Base {
 public:
  std::vector<Launch> launches(const Choice& choice, const Target& /*target*/) const override {
    Problem problem = *choice.problem;
    if (const int weights = stored_input(problem, product_of(problem)->inputs[1]); packs(choice, weights)) {
      lay_out(problem.inputs[weights], packed_order(problem.inputs[weights].type.rank()));
    }
    return product_launches(problem, choice.tactic);
  }

  bool packs(const Choice& choice, int input) const override {
    const Node& core = *product_of(*choice.problem);
    return core.op.is<MatMul>() && is_weights(*choice.problem, core, input);
  }

  Blob pack(const Choice& /*choice*/, int /*input*/, const Tensor& value) const override {
    return transposed(value, packed_order(static_cast<int>(value.shape.size()))).bytes;
  }
};

class GemvFamily final : public PackingFamily<Family> {
 public:
  std::string_view name() const override { return "gemv"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    if (!Product::is_core_of(problem)) return {};
    const Product product(problem);
    if (product.taps() != 1 || product.is_grouped()) return {};
    if (product.rows().typical() > kFewRows && product.multiplications() > kSmallProduct) return {};
    return gemv_candidates(problem, name(), false, target);
  }
};

class NormalizedGemvFamily final : public PackingFamily<BlockFamily> {
 public:
  std::string_view name() const override { return "normalized_gemv"; }

  std::vector<const Node*> claim(const Node& core, const Uses& uses, const Target& /*target*/) const override {
    return normalized_product(core, uses);
  }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& /*options*/) const override {
    if (!problem.core()->op.is<Normalize>() || !product_of(problem)) return {};
    return gemv_candidates(problem, name(), true, target);
  }
};

}  // namespace

const Family& direct_family() {
  static const DirectFamily kFamily;
  return kFamily;
}

const Family& gemv_family() {
  static const GemvFamily kFamily;
  return kFamily;
}

const BlockFamily& normalized_gemv_family() {
  static const NormalizedGemvFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
