#include "backends/cuda/matrix/wgmma_tiling.h"

#include <algorithm>
#include <cmath>

#include "support/rounding.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kRegistersPerMultiprocessor = 65536;
constexpr int64_t kWorkingRegisters = 40;  // Addresses and temporaries.
constexpr int64_t kMaxSumRegisters = 128;
constexpr int64_t kReservedSharedBytes = 1024;  // The driver's, in every block.
constexpr int64_t kMaxStages = 16;

/// The longest chunk that pads the channels by no more than a third.
int64_t choose_chunk_bytes(const Product& product) {
  if (product.normalization()) return 128;
  const int64_t bytes = product.channels.typical() * size_of(product.dtype());
  for (const int64_t chunk : {128, 64}) {
    const bool fits =
        product.groups() == 1 ? 3 * round_up(bytes, chunk) <= 4 * round_up(bytes, 32) : bytes % chunk == 0;
    if (fits) return chunk;
  }
  return 32;
}

bool can_share_rows(const Product& product) {
  const Product::Axis& last = product.axes.back();
  return last.kernel > 1 && last.kernel <= 7 && last.stride == 1 && (last.kernel - 1) * last.dilation <= 16;
}

/// Short chunks go several to a stage, since a stage costs about as much to hand over as a short chunk to multiply.
int64_t choose_stage_chunks(const Product& product, int64_t chunk_bytes) {
  const int64_t chunks = product.taps() * divide_up(product.channels.typical() * size_of(product.dtype()), chunk_bytes);
  for (int64_t count = chunk_bytes == 128 ? 1 : 224 / chunk_bytes; count > 1; --count) {
    if (chunks % count == 0) return count;
  }
  return 1;
}

/// The cost model, in clock cycles of a multiprocessor. Its constants are fitted to the tuner's timings on an H100.
class CostModel {
 public:
  CostModel(const Product& product, const Epilogue& epilogue, const Target& target)
      : target_(target),
        rows_(product.rows().typical()),
        line_(std::max<int64_t>(product.axes.back().out.typical(), 1)),
        memory_us_(product.memory_bytes() / target.bytes_per_us),
        epilogue_instructions_(epilogue.instructions()),
        epilogue_bytes_(epilogue.element_bytes() + size_of(product.problem->outputs[0].type.dtype)) {}

  int64_t blocks(const WgmmaLayout& layout) const {
    return divide_up(rows_ / line_ * (line_ + layout.margin), layout.tile_rows) * layout.column_tiles * layout.split;
  }

  double microseconds(const WgmmaLayout& layout) const {
    const auto steps = static_cast<double>(divide_up(layout.steps, layout.split));
    const auto turns = static_cast<double>(divide_up(blocks(layout), usable_multiprocessors(layout.split)));
    const double resident = std::min(turns, static_cast<double>(layout.resident_blocks(target_)));
    const auto columns = static_cast<double>(layout.tile_columns), stages = static_cast<double>(layout.stages);
    const double elements = static_cast<double>(layout.tile_rows) * columns / static_cast<double>(layout.split);

    // One instruction multiplies 64 rows by 32 bytes. Narrow tiles are bound by reading their operands.
    const auto instructions =
        static_cast<double>(layout.stage_chunks * layout.chunk_bytes * layout.tile_rows) / (32 * 64);
    const double products =
        steps * instructions * 1.13 * std::max(columns / 2, (layout.normalizes ? 20 : 16) + columns / 4);
    const double late_steps = turns > resident ? steps : std::max(0.0, steps - stages);
    const double bytes =
        steps * static_cast<double>(layout.activation_bytes) + late_steps * static_cast<double>(layout.weight_bytes);
    const double busy = std::min(1.0, static_cast<double>(blocks(layout)) / target_.multiprocessors);
    const double loads = bytes / kLoadBytesPerCycle * (1 + kCacheContention * busy);
    const double main_loop = std::max({products, loads, late_steps / stages / resident * kRefillCycles});

    const double stores = elements * static_cast<double>(epilogue_bytes_) / kStoreBytesPerCycle;
    const double warps_at_work = std::min(2.0, resident * static_cast<double>(layout.warpgroups * layout.teams));
    const double epilogue = std::max(stores, elements * epilogue_instructions_ / 128 * 2.26 / warps_at_work) +
                            kTileCycles + (layout.early_columns ? 0 : kLateColumnsCycles) +
                            (layout.run < 8 ? kShortRunCycles : 0);
    double cycles = layout.teams > 1 || resident > 1
                        ? turns * std::max(main_loop, epilogue) + std::min(main_loop, epilogue)
                        : turns * (main_loop + epilogue);
    if (layout.split > 1)
      cycles += kExchangeCycles + elements * static_cast<double>(layout.split) * 4 / kExchangeBytesPerCycle;
    if (late_steps > 0) cycles += kLateWeightsCycles;
    if (resident > 1) cycles += kSharingCycles;
    return std::cbrt(std::pow(cycles / kCyclesPerUs, 3) + std::pow(1.2 * memory_us_, 3));
  }

 private:
  static constexpr double kCyclesPerUs = 1750, kCacheContention = 0.17;
  static constexpr double kLoadBytesPerCycle = 58, kStoreBytesPerCycle = 67, kExchangeBytesPerCycle = 11;
  static constexpr double kTileCycles = 200, kRefillCycles = 2000, kExchangeCycles = 700, kSharingCycles = 300;
  static constexpr double kLateWeightsCycles = 200, kLateColumnsCycles = 3000, kShortRunCycles = 110;

  /// A cluster stays within one group of multiprocessors, which leaves some of each group over.
  int64_t usable_multiprocessors(int64_t split) const { return target_.multiprocessors - (split > 2 ? 12 : 0); }

  const Target& target_;
  int64_t rows_, line_;
  double memory_us_;
  int epilogue_instructions_;
  int64_t epilogue_bytes_;
};

/// Appends `tiling` with as many stages as fit when one, two or four blocks share a multiprocessor.
void add_depths(WgmmaLayout layout, const CostModel& model, const Target& target, std::vector<RatedTiling>& tilings) {
  const int64_t blocks = model.blocks(layout), steps = divide_up(layout.steps, layout.split);
  const bool one_turn = blocks <= target.multiprocessors;
  if (layout.run == 0 || layout.steps < layout.split || (layout.teams > 1 && one_turn)) return;
  if (layout.split > 1 && blocks > 2 * target.multiprocessors) return;

  layout.stages = 0;
  const int64_t fixed = layout.shared_bytes() + kReservedSharedBytes + 16 * kMaxStages;
  const int64_t useful = std::min(kMaxStages, one_turn || layout.split > 1 ? steps : std::max<int64_t>(4, 4 * steps));
  for (const int64_t sharing : {4, 2, 1}) {
    const int64_t room = (target.shared_bytes + kReservedSharedBytes) / sharing - fixed;
    const int64_t stages = std::min(useful, room / (layout.activation_bytes + layout.weight_bytes));
    if (stages <= layout.stages || stages < std::min<int64_t>(steps, sharing == 1 ? 2 : 3)) continue;
    // Over many turns, a shallower ring is worth having only if it lets more blocks in.
    const int64_t resident = layout.stages > 0 && !one_turn ? layout.resident_blocks(target) : 0;
    layout.stages = stages;
    if (layout.resident_blocks(target) == resident) tilings.pop_back();
    tilings.push_back({layout, model.microseconds(layout)});
  }
}

}  // namespace

WgmmaLayout::WgmmaLayout(const WgmmaTiling& tiling, const Product& product, const Epilogue& epilogue)
    : WgmmaTiling(tiling) {
  const Product::Axis& last = product.axes.back();
  tile_rows = 64 * warpgroups * row_blocks;
  margin = shared_rows ? (last.kernel - 1) * last.dilation : 0;
  box_rows = tile_rows + round_up(margin, 8);
  chunk_channels = chunk_bytes / size_of(product.dtype());
  channel_chunks = divide_up(product.channels.typical(), chunk_channels);
  steps = product.taps() * channel_chunks / stage_chunks;
  column_tiles = divide_up(product.groups().typical() * product.columns.typical(), tile_columns);
  activation_bytes = (shared_rows ? 1 : stage_chunks) * box_rows * chunk_bytes;
  weight_bytes = stage_chunks * tile_columns * chunk_bytes;

  auto divides = [&](int64_t length) {
    return tile_columns % (4 * length) == 0 && row_blocks * tile_columns / (2 * length) % split == 0;
  };
  run = divides(8) ? 8 : divides(4) ? 4 : 0;

  // The epilogue's operands are loaded ahead of the products as far as registers allow, the slowest to arrive first.
  const int64_t sums = row_blocks * tile_columns / 2, own = sums / split;
  const int64_t for_elements = own * epilogue.element_bytes() / 4;
  const int64_t for_columns = (split > 1 ? own : tile_columns / 4) * epilogue.column_bytes() / 4;
  const int64_t consumers = warpgroups * teams;
  normalizes = product.normalization() != nullptr;
  moves_registers = consumers > 1 && !normalizes && sums + for_elements + kWorkingRegisters > 152;
  const int64_t limit = moves_registers              ? 232
                        : consumers + normalizes > 2 ? 128
                        : consumers + normalizes > 1 ? 168
                                                     : 200;
  registers = sums + kWorkingRegisters;
  early_elements = registers + for_elements <= limit;
  if (early_elements) registers += for_elements;
  early_columns = registers + for_columns <= limit && for_columns <= 32;
  if (early_columns) registers += for_columns;
  threads = 128 * (consumers + normalizes) + (moves_registers ? 128 : 32);
}

int64_t WgmmaLayout::shared_bytes() const {
  const int64_t exchange = split > 1 ? tile_rows * tile_columns * 4 : normalizes ? 8 * tile_rows : 0;
  return 1024 + stages * (activation_bytes + weight_bytes) + exchange + (2 * stages + 2) * 8;
}

int64_t WgmmaLayout::resident_blocks(const Target& target) const {
  if (moves_registers) return 1;
  const int64_t warps_per_scheduler = kRegistersPerMultiprocessor / 4 / (kWarpSize * round_up(registers, 8));
  const int64_t by_registers = 4 * warps_per_scheduler / (threads / kWarpSize);
  const int64_t by_memory = (target.shared_bytes + kReservedSharedBytes) / (shared_bytes() + kReservedSharedBytes);
  return std::clamp<int64_t>(std::min(by_registers, by_memory), 1, 4);
}

std::vector<RatedTiling> wgmma_tilings(const Product& product, const Target& target) {
  struct Team {
    int64_t warpgroups, row_blocks, teams;
  };
  constexpr Team kTeams[] = {{1, 1, 1}, {2, 1, 1}, {2, 2, 1}, {1, 1, 2}, {1, 2, 2}};
  const Epilogue epilogue(*product.problem);
  const CostModel model(product, epilogue, target);
  const int64_t columns = product.columns.typical(), chunk_bytes = choose_chunk_bytes(product);
  const int64_t stage_chunks = choose_stage_chunks(product, chunk_bytes);

  std::vector<RatedTiling> tilings;
  for (const int64_t tile_columns : {16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 192, 224, 256}) {
    const int64_t padded = round_up(columns, tile_columns);
    if (product.groups() != 1 ? padded != columns : padded > round_up(columns, 32) * 8 / 7) continue;
    for (const auto [warpgroups, row_blocks, teams] : kTeams) {
      if (row_blocks * tile_columns / 2 > kMaxSumRegisters) continue;
      if (product.normalization() && (teams * row_blocks > 1 || warpgroups * tile_columns > 256)) continue;
      for (const int64_t split : {1, 2, 3, 4, 6, 8}) {
        if (split > 1 && (teams * row_blocks > 1 || product.normalization())) break;
        WgmmaTiling tiling{warpgroups, row_blocks, teams, tile_columns, chunk_bytes, stage_chunks, 0, split, 0};
        add_depths({tiling, product, epilogue}, model, target, tilings);
        if (!can_share_rows(product)) continue;
        tiling.shared_rows = 1;
        tiling.stage_chunks = product.axes.back().kernel;
        add_depths({tiling, product, epilogue}, model, target, tilings);
      }
    }
  }
  return tilings;
}

}  // namespace ingot::cuda
