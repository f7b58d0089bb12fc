#include <algorithm>
#include <cmath>

#include "backends/cuda/matrix/epilogue.h"
#include "backends/cuda/matrix/families.h"
#include "backends/cuda/matrix/instruction.h"
#include "backends/cuda/matrix/product.h"
#include "support/rounding.h"

namespace ingot::cuda {
namespace {

/// A configuration of matrix/tiled.cuh.
struct Tiling {
  int64_t warps_down, warps_across, warps_deep, warp_rows, warp_columns, depth_bytes, stages;
  int64_t tensor_cores = 0;

  void fields(this auto& tiling, auto&& f) {
    f("warps_down", tiling.warps_down), f("warps_across", tiling.warps_across), f("warp_rows", tiling.warp_rows);
    f("warp_columns", tiling.warp_columns), f("depth", tiling.depth_bytes), f("stages", tiling.stages);
    f("warps_deep", tiling.warps_deep), f("tensor_cores", tiling.tensor_cores);
  }
  int64_t rows() const { return warps_down * warp_rows; }
  int64_t columns() const { return warps_across * warp_columns; }
  int64_t run() const { return warp_columns % 32 == 0 ? 8 : 4; }
  int64_t warps() const { return warps_down * warps_across * warps_deep; }
  int64_t sum_registers() const { return warp_rows * warp_columns / kWarpSize; }
  int64_t shared_bytes() const {
    return std::max(stages * (rows() + columns()) * depth_bytes,
                    warps_deep > 1 ? warps_deep * rows() * columns() * 4 : 0);
  }
  Dim blocks(const Product& product) const {
    return ceil_div(product.rows(), rows()) * ceil_div(product.columns, columns()) * product.groups();
  }
};

constexpr Tiling kTilings[] = {{2, 4, 1, 64, 64, 64, 3},  {2, 2, 1, 64, 64, 64, 4},  {2, 4, 1, 64, 32, 64, 3},
                               {4, 2, 1, 32, 32, 64, 4},  {2, 2, 1, 32, 32, 128, 4}, {4, 1, 1, 32, 32, 64, 4},
                               {4, 1, 1, 16, 32, 128, 4}, {2, 2, 1, 16, 16, 128, 6}, {2, 2, 2, 32, 32, 128, 5},
                               {2, 1, 4, 32, 32, 256, 4}, {2, 2, 2, 64, 32, 128, 4}, {1, 1, 4, 32, 32, 256, 5},
                               {1, 1, 4, 32, 16, 256, 6}};

/// A constant matrix is transposed once, so that its depth is contiguous.
bool transposes_b(const Product& product) {
  return !product.is_convolution() && product.b_operand().constant && product.a != product.b &&
         !Epilogue(*product.problem).reads(product.b);
}

std::optional<Product> product_as_packed(const Problem& problem) {
  std::optional<Product> product = Product::of(problem);
  if (!product || !transposes_b(*product)) return product;
  product->b_channel_stride = 1;
  product->b_column_stride = product->channels;
  Dim stride = product->channels * product->columns;
  for (auto axis = product->group_axes.rbegin(); axis != product->group_axes.rend(); ++axis) {
    axis->b_stride = std::exchange(stride, stride * axis->extent);
  }
  return product;
}

bool fills_pieces(const Product& product, const Dim& count) {
  return count.divisor() * size_of(product.dtype()) % 16 == 0;
}

bool a_moves_in_pieces(const Product& product) {
  return product.a_is_aligned() && fills_pieces(product, product.channels);
}

bool b_moves_in_pieces(const Product& product) {
  auto aligned = [&](const auto& axis) { return fills_pieces(product, axis.b_stride); };
  return product.b_channel_stride == 1 && product.b_operand().alignment >= 16 &&
         fills_pieces(product, product.channels) && fills_pieces(product, product.b_column_stride) &&
         std::ranges::all_of(product.axes, aligned) && std::ranges::all_of(product.group_axes, aligned);
}

double estimate_us(const Product& product, const Tiling& tiling, const Target& target) {
  constexpr double kCyclesPerUs = 1700, kStepCycles = 250, kTileCycles = 400, kLoadBytesPerCycle = 32, kLatencyUs = 0.8,
                   kInefficiency = 1.5;
  const auto size = static_cast<double>(size_of(product.dtype())), depth = static_cast<double>(tiling.depth_bytes);
  const auto rows = static_cast<double>(tiling.rows()), columns = static_cast<double>(tiling.columns());
  const double steps = std::ceil(static_cast<double>(product.taps() * product.channels.typical()) * size / depth);
  const double turns = std::ceil(static_cast<double>(tiling.blocks(product).typical()) / target.multiprocessors);
  const double flops_per_cycle =
      tiling.tensor_cores ? target.tensor_flops_per_us / target.multiprocessors / kCyclesPerUs / size : 150;
  const double gathering =
      (a_moves_in_pieces(product) ? rows : 4 * rows) + (b_moves_in_pieces(product) ? columns : 4 * columns);
  const double step = 2 * rows * columns * depth / size / flops_per_cycle + gathering * depth / kLoadBytesPerCycle;
  return kLatencyUs +
         kInefficiency * std::max((steps * (turns * step + kStepCycles) + turns * kTileCycles) / kCyclesPerUs,
                                  product.memory_bytes() / target.bytes_per_us);
}

class TiledFamily final : public Family {
 public:
  std::string_view name() const override { return "tiled"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& options) const override {
    constexpr int64_t kFewestColumns = 4;
    const auto product = product_as_packed(problem);
    if (!product || product->sequel || ptx_name(product->dtype()).empty() ||
        product->columns.range().max < kFewestColumns)
      return {};
    const DType dtype = product->dtype();
    const bool has_instruction = dtype == DType::f32 ? options.tf32 : !is_fp8(dtype) || target.has_fp8();
    const int64_t part = Epilogue(problem).moments_length();
    std::vector<Candidate> candidates;
    for (Tiling tiling : kTilings) {
      tiling.tensor_cores = target.has_mma() && has_instruction;
      if (tiling.shared_bytes() > target.shared_bytes || tiling.blocks(*product).range().max > INT32_MAX) continue;
      if (part > 0 && part != 4 * tiling.run()) continue;
      if (tiling.sum_registers() > 64 && (!tiling.tensor_cores || is_fp8(dtype))) continue;
      candidates.push_back({tactic_with(tiling), estimate_us(*product, tiling, target)});
    }
    return candidates;
  }

  std::vector<Launch> launches(const Choice& choice, const Target& /*target*/) const override {
    const Product product = product_as_packed(*choice.problem).value();
    const auto tiling = settings_of<Tiling>(choice.tactic);
    const DType b_dtype = product.b_operand().type.dtype;

    KernelWriter writer("backends/cuda/matrix/tiled.cuh");
    Epilogue(*choice.problem).write(writer, tiling.run(), product.columns);
    writer.line("struct Config {{\n  using Epilogue = ::Epilogue;\n  using A = {};\n  using B = {};",
                type_name(product.dtype()), type_name(b_dtype));
    writer.line(
        "  static constexpr int kWarpsDown = {}, kWarpsAcross = {}, kWarpsDeep = {}, kWarpRows = {}, kColumns = {};",
        tiling.warps_down, tiling.warps_across, tiling.warps_deep, tiling.warp_rows, tiling.warp_columns);
    writer.line("  static constexpr bool kSpreadColumns = false, kEarlyElements = {}, kConstantB = {};",
                tiling.sum_registers() <= 32, product.b_operand().constant);
    const int64_t steps = divide_up(product.taps() * product.channels.range().max, tiling.depth_bytes);
    writer.line("  static constexpr int kDepthBytes = {}, kStages = {}, kPromotionSteps = {};", tiling.depth_bytes,
                tiling.stages, product.promotion_steps(steps, tiling.depth_bytes));
    writer.line(
        "  static constexpr bool kTensorCores = {}, kAAligned = {}, kBAligned = {}, kAAlongDepth = {}, kBAlongDepth = "
        "{};",
        tiling.tensor_cores != 0, a_moves_in_pieces(product), b_moves_in_pieces(product), product.a_channel_stride == 1,
        product.b_channel_stride == 1);
    writer.line("  {}", geometry_function(product, writer));
    writer.line("  static auto a(const Params& p) {{ return {}; }}",
                writer.pointer(Address::input(product.a), product.dtype()));
    writer.line("  static auto b(const Params& p) {{ return {}; }}\n}};",
                writer.pointer(Address::input(product.b), b_dtype));
    const Launch launch{.name = fmt::format("{}_tiled_{}x{}", product.core->op.name(), tiling.rows(), tiling.columns()),
                        .grid = {tiling.blocks(product), 1, 1},
                        .threads = static_cast<int>(kWarpSize * tiling.warps()),
                        .shared_bytes = static_cast<int>(tiling.shared_bytes())};
    const int resident = tiling.sum_registers() * tiling.warps() > 512 ? 1 : 2;
    return {std::move(writer).finish(launch, "TiledProduct<Config, Params>(p).run();", resident)};
  }

  bool packs(const Choice& choice, int input) const override {
    const Product product = Product::of(*choice.problem).value();
    return input == product.b && transposes_b(product);
  }

  Blob pack(const Choice& choice, int /*input*/, const Tensor& value) const override {
    return channels_innermost(*choice.problem->core(), value).bytes;
  }
};

}  // namespace

const Family& tiled_family() {
  static const TiledFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
