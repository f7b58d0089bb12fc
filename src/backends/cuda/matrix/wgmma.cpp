#include <algorithm>
#include <ranges>

#include "backends/cuda/matrix/families.h"
#include "backends/cuda/matrix/instruction.h"
#include "backends/cuda/matrix/wgmma_cost.h"
#include "backends/cuda/matrix/wgmma_weights.h"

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
  const bool has_instruction = !ptx_name(dtype).empty() && (dtype != DType::f32 || options.tf32);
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

/// Weights past this size would push each other out of the cache before their turn.
int64_t bytes_to_prefetch(int64_t bytes) { return bytes <= (16 << 20) ? bytes : 0; }

int weights_of(const Product& product, const Node& core) { return product.problem->input_index(core.inputs[1]); }

void write_sequel(KernelWriter& writer, const Product& product, const WgmmaLayout& layout, const Epilogue& epilogue) {
  const Node& core = *product.sequel;
  const Dim& columns = core.results[0].shape.back();
  const auto& sequel = layout.sequel;
  epilogue.write(writer, sequel.run, columns, "SequelEpilogue");
  writer.line("struct Sequel {{\n  using Epilogue = SequelEpilogue;");
  writer.line("  static constexpr bool kExists = true, kSpreadColumns = true, kEarlyElements = false;");
  writer.line("  static constexpr int kColumns = {}, kResultColumns = {}, kChunkBytes = {}, kStageChunks = {};",
              sequel.columns, columns.typical(), sequel.chunk_bytes, sequel.stage_chunks);
  writer.line("  static constexpr int kSteps = {}, kPrefetchBytes = {};", sequel.steps,
              bytes_to_prefetch(sequel.columns * product.columns.typical() * size_of(core.inputs[1].dtype())));
  writer.line("  {}",
              wgmma_function(WgmmaOperands::registers, core.inputs[0].dtype(), core.inputs[1].dtype(), sequel.columns));
  writer.line("  static auto weights(const Params& p) {{ return {}; }}\n}};",
              writer.pointer(Address::input(weights_of(product, core)), DType::u8));
}

void write_config(KernelWriter& writer, Product product, const WgmmaLayout& layout) {
  product.axes.back().out = product.axes.back().out + layout.margin;
  const std::pair<std::string_view, int64_t> constants[] = {
      {"kWarpgroups", layout.warpgroups},
      {"kRowBlocks", layout.row_blocks},
      {"kTeams", layout.teams},
      {"kColumns", layout.tile_columns},
      {"kSplit", layout.split},
      {"kPeers", layout.peers},
      {"kChunkBytes", layout.chunk_bytes},
      {"kChunkChannels", layout.chunk_channels},
      {"kChannelChunks", layout.channel_chunks},
      {"kStageChunks", layout.stage_chunks},
      {"kStages", layout.stages},
      {"kSteps", layout.steps},
      {"kPromotionSteps", layout.promotion_steps},
      {"kBoxRows", layout.box_rows},
      {"kPackedColumns", layout.packed_columns},
      {"kStageBytes", layout.stage_bytes},
      {"kResidentBytes", layout.resident_bytes},
      {"kPartialBytes", layout.partial_bytes},
      {"kPrefetchBytes",
       bytes_to_prefetch(layout.steps * layout.stage_chunks * layout.packed_columns * layout.chunk_bytes)},
      {"kSharedRows", layout.shared_rows},
      {"kMovesRegisters", layout.moves_registers},
      {"kSpreadColumns", layout.spread_columns},
      {"kEarlyElements", layout.early_elements}};
  writer.line("struct Config {{\n  using Epilogue = ::Epilogue;\n  using Sequel = {};",
              product.sequel ? "::Sequel" : "NoSequel");
  for (const auto& [name, value] : constants) writer.line("  static constexpr int {} = {};", name, value);
  writer.line(
      "  {}\n  {}", geometry_function(product, writer),
      wgmma_function(WgmmaOperands::shared, product.dtype(), product.b_operand().type.dtype, layout.tile_columns));
  writer.line("  static auto activations(const Params& p) {{ return {}; }}",
              writer.tensor_map(activation_map(product, layout)));
  writer.line("  static auto weights(const Params& p) {{ return {}; }}\n}};",
              writer.pointer(Address::input(product.b), DType::u8));
}

class WgmmaFamily final : public Family {
 public:
  std::string_view name() const override { return "wgmma"; }

  std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                    const TacticOptions& options) const override {
    const auto product = target.has_wgmma() ? Product::of(problem) : std::nullopt;
    if (!product || !applies(*product, options)) return {};
    const Epilogues epilogues(*product);
    const WgmmaCost cost(*product, epilogues, target);
    std::vector<Candidate> candidates;
    for (const WgmmaLayout& layout : wgmma_layouts(*product, epilogues, target)) {
      candidates.push_back({tactic_with(layout), cost.microseconds(layout)});
    }
    return candidates;
  }

  std::vector<Launch> launches(const Choice& choice, const Target& target) const override {
    const Product product = Product::of(*choice.problem).value();
    const Epilogues epilogues(product);
    const WgmmaLayout layout(settings_of<WgmmaTiling>(choice.tactic), product, epilogues);

    KernelWriter writer("backends/cuda/matrix/wgmma.cuh");
    epilogues.first.write(writer, layout.run, product.columns * product.groups());
    if (epilogues.sequel) write_sequel(writer, product, layout, *epilogues.sequel);
    write_config(writer, product, layout);

    const Dim jobs = layout.jobs(product.rows_with_margin(layout.margin));
    const Launch launch{.name = fmt::format("{}_{}wgmma_{}x{}", product.core->op.name(), product.sequel ? "pair_" : "",
                                            layout.tile_rows, layout.tile_columns),
                        .grid = {layout.split > 1 ? jobs : min(jobs, layout.most_blocks(target)), layout.split, 1},
                        .threads = static_cast<int>(layout.threads),
                        .shared_bytes = static_cast<int>(layout.shared_bytes()),
                        .cluster = {static_cast<int>(layout.peers), static_cast<int>(layout.split), 1}};
    return {std::move(writer).finish(launch, "WgmmaProduct<Config, Params>(p).run();",
                                     static_cast<int>(layout.resident_blocks(target)))};
  }

  bool packs(const Choice& choice, int input) const override {
    const Product product = Product::of(*choice.problem).value();
    return input == product.b || (product.sequel && input == weights_of(product, *product.sequel));
  }

  Blob pack(const Choice& choice, int input, const Tensor& value) const override {
    const Product product = Product::of(*choice.problem).value();
    const WgmmaLayout layout(settings_of<WgmmaTiling>(choice.tactic), product, Epilogues(product));
    return (input == product.b ? pack_weights : pack_sequel_weights)(product, layout, value);
  }
};

}  // namespace

const Family& wgmma_family() {
  static const WgmmaFamily kFamily;
  return kFamily;
}

}  // namespace ingot::cuda
