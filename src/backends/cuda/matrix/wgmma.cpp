#include <algorithm>
#include <cstring>
#include <ranges>

#include "backends/cuda/matrix/families.h"
#include "backends/cuda/matrix/instruction.h"
#include "backends/cuda/matrix/wgmma_tiling.h"

namespace ingot::cuda {
namespace {

/// How far a window's last position may begin past the input's last element, or before it if negative.
Dim upper_corner(const Product::Axis& axis) { return axis.pad_after - (axis.kernel - 1) * axis.dilation; }

/// The limits of cuTensorMapEncodeTiled and cuTensorMapEncodeIm2col.
bool copy_engine_can_read(const Product& product) {
  constexpr int64_t kCornerLimits[] = {0, 32767, 127, 15};
  if (product.axes.size() > std::size(kCornerLimits) || !product.a_is_aligned()) return false;
  const int64_t limit = kCornerLimits[product.axes.size() - 1];
  return std::ranges::all_of(product.axes, [&](const Product::Axis& axis) {
    const bool corners_fit =
        std::max({axis.pad_before.range().max, axis.pad_after.range().max, (axis.kernel - 1) * axis.dilation}) <= limit;
    const bool has_data =
        axis.a_stride.range().min >= 0 && axis.a_stride != 0 && (axis.is_plain() || axis.in.range().min > 0);
    return corners_fit && has_data && axis.stride <= 8 && axis.input_dilation == 1;
  });
}

bool applies(const Product& product, const TacticOptions& options) {
  const DType dtype = product.dtype();
  // FP8 sums would have to be promoted to FP32 along the way.
  const bool has_instruction =
      !ptx_name(dtype).empty() && (dtype != DType::f32 || options.tf32) && (size_of(dtype) > 1 || is_integer(dtype));
  const bool groups_fit =
      product.groups() == 1 || (product.is_convolution() && product.channels.typical() * size_of(dtype) % 32 == 0);
  return has_instruction && groups_fit && product.b_operand().constant && product.channels.typical() > 0 &&
         product.a != product.b && copy_engine_can_read(product) && !Epilogue(*product.problem).reads(product.b);
}

TensorMap activation_map(const Product& product, const WgmmaLayout& layout) {
  TensorMap map{.base = Address::input(product.a),
                .dtype = product.dtype(),
                .extents = {product.channels * product.groups()},
                .box = {static_cast<int>(layout.chunk_channels)},
                .steps = {1},
                .swizzle_bytes = static_cast<int>(layout.chunk_bytes),
                .round_to_tf32 = product.dtype() == DType::f32};
  TensorMap::Im2col windows{.pixels = static_cast<int>(layout.box_rows)};
  for (const Product::Axis& axis : product.axes | std::views::reverse) {
    map.extents.push_back(axis.in);
    map.strides.push_back(axis.a_stride * size_of(map.dtype));
    map.steps.push_back(static_cast<int>(axis.stride));
    if (&axis == &product.axes.front()) break;
    windows.lower_corner.push_back(-axis.pad_before);
    windows.upper_corner.push_back(upper_corner(axis) + (&axis == &product.axes.back() ? layout.margin : 0));
  }
  if (product.axes.size() == 1) {
    map.box.push_back(windows.pixels);
  } else {
    map.im2col = windows;
  }
  return map;
}

/// Tensor cores drop the last 13 bits of a float. Rounding first halves the error and removes its bias.
void round_to_tf32(Blob& floats) {
  constexpr uint32_t kExponent = 0x7f800000;
  for (uint32_t& bits : std::span(reinterpret_cast<uint32_t*>(floats.mutable_data()), floats.size() / 4)) {
    if (((bits + 0x1000) & kExponent) != kExponent && (bits & kExponent) != kExponent) bits += 0x1000;
  }
}

/// Lays weights out as the stages hold them, [column tile, chunk, fed column, channel], swizzled and padded with zeros.
Blob pack_weights(const Product& product, const WgmmaLayout& layout, const Tensor& weights) {
  constexpr int64_t kPiece = 16;
  const int64_t columns = product.groups().typical() * product.columns.typical(), width = product.axes.back().kernel;
  const int64_t tap_bytes = product.channels.typical() * size_of(weights.dtype), taps = product.taps();
  const int64_t chunks = taps * layout.channel_chunks, chunk_bytes = layout.chunk_bytes, run = layout.run;
  Blob packed = Blob::allocate(layout.column_tiles * chunks * layout.tile_columns * chunk_bytes);
  std::byte* to = packed.mutable_data();
  for (int64_t tile = 0; tile < layout.column_tiles; ++tile) {
    for (int64_t chunk = 0; chunk < chunks; ++chunk, to += layout.tile_columns * chunk_bytes) {
      const int64_t tap = chunk / (width * layout.channel_chunks) * width + chunk % width;
      const int64_t first = chunk / width % layout.channel_chunks * chunk_bytes;
      for (int64_t fed = 0; fed < layout.tile_columns; ++fed) {
        const int64_t within = fed & (4 * run - 1);  // As column_of in product.cuh.
        const int64_t column = tile * layout.tile_columns + fed - within + fed % 8 / 2 * run + within / 8 * 2 + fed % 2;
        const int64_t available = column < columns ? tap_bytes - first : 0;
        const int64_t swizzle = (fed * chunk_bytes >> 3) & (chunk_bytes - kPiece);
        for (int64_t byte = 0; byte < chunk_bytes; byte += kPiece) {
          std::byte* piece = to + fed * chunk_bytes + (byte ^ swizzle);
          const int64_t from = (column * taps + tap) * tap_bytes + first + byte;
          if (byte + kPiece <= available) {
            std::memcpy(piece, weights.bytes.data() + from, kPiece);
          } else {
            std::memset(piece, 0, kPiece);
            if (byte < available) std::memcpy(piece, weights.bytes.data() + from, available - byte);
          }
        }
      }
    }
  }
  if (weights.dtype == DType::f32) round_to_tf32(packed);
  return packed;
}

class WgmmaFamily final : public Family {
 public:
  std::string_view name() const override { return "wgmma"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& options) const override {
    const auto product = target.has_wgmma() ? Product::of(problem) : std::nullopt;
    if (!product || !applies(*product, options)) return {};
    std::vector<Candidate> candidates;
    for (const auto& [tiling, estimate_us] : wgmma_tilings(*product, target)) {
      candidates.push_back({tactic_with(tiling), estimate_us});
    }
    return candidates;
  }

  std::vector<Launch> launches(const Choice& choice, const Target& target) const override {
    Product product = Product::of(*choice.problem).value();
    const Epilogue epilogue(*choice.problem);
    const WgmmaLayout layout(settings_of<WgmmaTiling>(choice.tactic), product, epilogue);
    product.axes.back().out = product.axes.back().out + layout.margin;

    KernelWriter writer("backends/cuda/matrix/wgmma.cuh");
    epilogue.write(writer, static_cast<int>(layout.run), product.columns * product.groups());
    writer.line("struct Config {{");
    writer.line(
        "  static constexpr int kWarpgroups = {}, kRowBlocks = {}, kTeams = {}, kTileColumns = {}, kSplit = {};",
        layout.warpgroups, layout.row_blocks, layout.teams, layout.tile_columns, layout.split);
    writer.line("  static constexpr int kChunkBytes = {}, kChunkChannels = {}, kChannelChunks = {}, kStageChunks = {};",
                layout.chunk_bytes, layout.chunk_channels, layout.channel_chunks, layout.stage_chunks);
    writer.line("  static constexpr int kStages = {}, kSteps = {}, kBoxRows = {};", layout.stages, layout.steps,
                layout.box_rows);
    writer.line(
        "  static constexpr bool kSharedRows = {}, kMovesRegisters = {}, kEarlyColumns = {}, kEarlyElements = {};",
        layout.shared_rows != 0, layout.moves_registers, layout.early_columns, layout.early_elements);
    writer.line("  using Element = {};", type_name(product.dtype()));
    const NormalizedMatMul* norm = product.normalization();
    writer.line("  static constexpr bool kNormalizes = {}, kCentered = {};\n  static constexpr float kEpsilon = {:a}f;",
                norm != nullptr, norm && norm->centered, norm ? static_cast<float>(norm->epsilon) : 0.0F);
    writer.line(
        "  {}\n  {}", geometry_function(product, writer),
        wgmma_function(WgmmaOperands::shared, product.dtype(), product.b_operand().type.dtype, layout.tile_columns));
    writer.line("  static auto activations(const Params& p) {{ return {}; }}",
                writer.tensor_map(activation_map(product, layout)));
    writer.line("  static auto weights(const Params& p) {{ return {}; }}\n}};",
                writer.pointer(Address::input(product.b), DType::u8));

    const int64_t resident = layout.resident_blocks(target);
    const Dim tiles = ceil_div(product.rows(), layout.tile_rows) * layout.column_tiles;
    const Launch launch{
        .name = fmt::format("{}_wgmma_{}x{}", product.core->op.name(), layout.tile_rows, layout.tile_columns),
        .grid = {layout.split > 1 ? tiles : min(tiles, resident * target.multiprocessors), layout.split, 1},
        .threads = static_cast<int>(layout.threads),
        .shared_bytes = static_cast<int>(layout.shared_bytes()),
        .cluster = {1, static_cast<int>(layout.split), 1}};
    return {std::move(writer).finish(launch, "WgmmaProduct<Config, Epilogue, Params>(p).run();",
                                     static_cast<int>(resident))};
  }

  bool packs(const Choice& choice, int input) const override {
    return input == choice.problem->input_index(choice.problem->core()->inputs[1]);
  }

  Blob pack(const Choice& choice, int /*input*/, const Tensor& value) const override {
    const Product product = Product::of(*choice.problem).value();
    const WgmmaLayout layout(settings_of<WgmmaTiling>(choice.tactic), product, Epilogue(*choice.problem));
    return pack_weights(product, layout, channels_innermost(product, value));
  }
};

}  // namespace

const Family& wgmma_family() {
  static const WgmmaFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
