#include "backends/cuda/matrix/wgmma_tiling.h"

#include <algorithm>
#include <numeric>

#include "support/rounding.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kRegistersPerMultiprocessor = 65536;
constexpr int64_t kWorkingRegisters = 40;  // Addresses and temporaries.
constexpr int64_t kMostRegisters = 232;
constexpr int64_t kReservedSharedBytes = 1024;  // The driver's, in every block.
constexpr int64_t kMaxStages = 16;

/// The longest chunk that pads the channels by no more than a third.
int64_t choose_chunk_bytes(const Product& product) {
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

int64_t largest_divisor(int64_t number, int64_t limit) {
  while (number % limit != 0) --limit;
  return limit;
}

/// Short chunks go several to a stage, since a stage costs about as much to hand over as a short chunk to multiply.
int64_t choose_stage_chunks(const Product& product, int64_t chunk_bytes) {
  const int64_t chunks = product.taps() * divide_up(product.channels.typical() * size_of(product.dtype()), chunk_bytes);
  return largest_divisor(chunks, std::max<int64_t>(224 / chunk_bytes, 1));
}

/// The lengths of run that suit a tiling, best first: 16 bytes of result, or else as near to that as the tile divides.
std::vector<int64_t> choose_runs(const WgmmaTiling& tiling, const Epilogue& epilogue) {
  const int64_t bytes = epilogue.handed_bytes() > 0 ? epilogue.handed_bytes() : epilogue.stored_bytes();
  const int64_t part = epilogue.moments_length();
  std::vector<int64_t> runs;
  for (int64_t run = std::clamp<int64_t>(16 / bytes, 4, 16); run >= (epilogue.handed_bytes() == 1 ? 8 : 4); run /= 2) {
    const int64_t units = tiling.row_blocks * tiling.tile_columns / (2 * run);
    if (tiling.tile_columns % (4 * run) != 0 || units % tiling.split != 0) continue;
    if (part > 0 && (tiling.tile_columns % part != 0 || (tiling.split > 1 && part != 4 * run))) continue;
    runs.push_back(run);
    if (run < 16) break;  // Runs of 16 take more registers, so they compete with shorter ones.
  }
  return runs;
}

class LayoutSearch {
 public:
  LayoutSearch(const Product& product, const Epilogues& epilogues, const Target& target)
      : product_(product), epilogues_(epilogues), target_(target) {}

  std::vector<WgmmaLayout> run() && {
    struct Team {
      int64_t warpgroups, row_blocks, teams;
    };
    constexpr Team kTeams[] = {{1, 1, 1}, {2, 1, 1}, {2, 2, 1}, {1, 1, 2}, {1, 2, 2}};
    const int64_t columns = product_.columns.typical(), chunk_bytes = choose_chunk_bytes(product_);
    const int64_t stage_chunks = choose_stage_chunks(product_, chunk_bytes);
    const bool needs_whole_tiles = product_.groups() != 1 || product_.sequel;
    for (const int64_t tile_columns : {16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 192, 224, 256}) {
      if (round_up(columns, tile_columns) > (needs_whole_tiles ? columns : round_up(columns, 32) * 8 / 7)) continue;
      for (const auto [warpgroups, row_blocks, teams] : kTeams) {
        if (teams > 1 && product_.sequel) continue;
        add_splits({warpgroups, row_blocks, teams, tile_columns, 0, chunk_bytes, stage_chunks, 0});
      }
    }
    return std::move(layouts_);
  }

 private:
  void add_splits(WgmmaTiling tiling) {
    for (const int64_t split : {1, 2, 3, 4, 6, 8}) {
      if (split > 1 && (tiling.teams * tiling.row_blocks > 1 || product_.sequel)) return;
      tiling.split = split;
      for (const int64_t run : choose_runs(tiling, epilogues_.first)) {
        tiling.run = run;
        add_ways_for_weights(tiling);
        if (!can_share_rows(product_)) continue;
        WgmmaTiling sharing = tiling;
        sharing.shared_rows = 1;
        sharing.stage_chunks = product_.axes.back().kernel;
        add_ways_for_weights(sharing);
      }
    }
  }

  void add_ways_for_weights(WgmmaTiling tiling) {
    const WgmmaLayout plain(tiling, product_, epilogues_);
    const int64_t blocks = plain.jobs(product_.rows_with_margin(plain.margin)).typical() * plain.split;
    const bool one_turn = blocks <= target_.multiprocessors;
    if (!plain.fits_registers || plain.steps < plain.split || (plain.teams > 1 && one_turn)) return;
    if (plain.split > 1 && blocks > 2 * target_.multiprocessors) return;
    add_depths(plain, one_turn);
    if (plain.split > 1 || 4 * blocks < 3 * target_.multiprocessors) return;
    tiling.peers = 2;
    if (plain.tile_rows >= 128 && plain.tile_columns >= 96) add_depths({tiling, product_, epilogues_}, one_turn);
    tiling.peers = 1;
    tiling.resident_weights = 1;
    const bool keeps_columns = !product_.sequel && plain.column_tiles <= target_.multiprocessors / 4;
    if (keeps_columns && !one_turn) add_depths({tiling, product_, epilogues_}, one_turn);
  }

  /// Appends `layout` with as many stages as fit when one, two or four blocks share a multiprocessor.
  void add_depths(WgmmaLayout layout, bool one_turn) {
    const int64_t own_steps = divide_up(layout.steps, layout.split);
    const int64_t steps = product_.sequel ? layout.column_tiles * (own_steps + layout.sequel.steps) : own_steps;
    const int64_t fixed = layout.shared_bytes() + kReservedSharedBytes + 16 * kMaxStages;
    const int64_t useful = std::min(kMaxStages, one_turn || layout.split > 1 ? steps : std::max<int64_t>(8, 4 * steps));
    for (const int64_t sharing : {4, 2, 1}) {
      const int64_t room = (target_.shared_bytes + kReservedSharedBytes) / sharing - fixed;
      const int64_t stages = std::min(useful, room / layout.stage_bytes);
      const int64_t fewest = layout.resident_weights ? 3 : std::min<int64_t>(steps, sharing == 1 ? 2 : 3);
      if (stages <= layout.stages || stages < fewest) continue;
      // Over many turns, a shallower ring is worth having only if it lets more blocks in.
      const int64_t resident = layout.stages > 0 && !one_turn ? layout.resident_blocks(target_) : 0;
      layout.stages = stages;
      if (layout.resident_blocks(target_) == resident) layouts_.pop_back();
      layouts_.push_back(layout);
    }
  }

  const Product& product_;
  const Epilogues& epilogues_;
  const Target& target_;
  std::vector<WgmmaLayout> layouts_;
};

}  // namespace

Epilogues::Epilogues(const Product& product) : first(*product.problem, *product.core) {
  if (product.sequel) sequel.emplace(*product.problem, *product.sequel);
}

WgmmaLayout::WgmmaLayout(const WgmmaTiling& tiling, const Product& product, const Epilogues& epilogues)
    : WgmmaTiling(tiling) {
  const Product::Axis& last = product.axes.back();
  const int64_t columns = product.groups().typical() * product.columns.typical();
  tile_rows = 64 * warpgroups * row_blocks;
  margin = shared_rows ? (last.kernel - 1) * last.dilation : 0;
  box_rows = tile_rows + round_up(margin, 8);
  chunk_channels = chunk_bytes / size_of(product.dtype());
  channel_chunks = divide_up(product.channels.typical(), chunk_channels);
  steps = product.taps() * channel_chunks / stage_chunks;
  promotion_steps = product.promotion_steps(divide_up(steps, split), stage_chunks * chunk_channels);
  column_tiles = divide_up(columns, tile_columns);
  packed_columns = round_up(columns, 4 * run);
  activation_bytes = (shared_rows ? 1 : stage_chunks) * box_rows * chunk_bytes;
  weight_bytes = stage_chunks * tile_columns * chunk_bytes;
  stage_bytes = activation_bytes + (resident_weights ? 0 : weight_bytes);
  resident_bytes = resident_weights ? steps * weight_bytes : 0;
  partial_bytes = split > 1 ? tile_rows * tile_columns * 4 : 0;
  if (epilogues.sequel) lay_out_sequel(product, epilogues);
  assign_registers(epilogues);
}

void WgmmaLayout::lay_out_sequel(const Product& product, const Epilogues& epilogues) {
  const int64_t depth_bytes = tile_columns * epilogues.first.handed_bytes();
  sequel.run = epilogues.sequel.value().stored_bytes() > 2 ? 4 : 8;
  sequel.columns = round_up(product.sequel->results[0].shape.back().typical(), 4 * sequel.run);
  sequel.chunk_bytes = std::gcd<int64_t>(128, depth_bytes);
  const int64_t chunks = depth_bytes / sequel.chunk_bytes, bytes = sequel.columns * sequel.chunk_bytes;
  stage_bytes = round_up(std::max(stage_bytes, bytes), 1024);
  sequel.stage_chunks = largest_divisor(chunks, stage_bytes / bytes);
  sequel.steps = chunks / sequel.stage_chunks;
}

/// The epilogue's operands are loaded ahead of the products as far as registers allow.
void WgmmaLayout::assign_registers(const Epilogues& epilogues) {
  const Epilogue& epilogue = epilogues.first;
  const int64_t sums = row_blocks * tile_columns / 2, own = sums / split, consumers = warpgroups * teams;
  const int64_t for_elements = own * epilogue.element_bytes() / 4;
  const int64_t for_columns = (split > 1 ? own : tile_columns / 4) * epilogue.column_bytes() / 4;
  const int64_t for_spread_columns = (divide_up(tile_columns, 128) * 4 + run - 8) * epilogue.column_bytes() / 4;

  registers = kWorkingRegisters + sums + (promotion_steps > 0 ? sums : 0) + 2 * row_blocks * epilogue.row_registers();
  if (epilogues.sequel) {
    registers += row_blocks * sequel.columns / 2 + divide_up(sequel.columns, 128) * epilogues.sequel->column_bytes();
  }
  moves_registers = consumers > 1 && registers + for_elements + for_spread_columns > 160;
  threads = 128 * consumers + (moves_registers ? 128 : 32);
  const int64_t limit = consumers > 1 && !moves_registers ? 168 : kMostRegisters;
  early_elements = registers + for_elements + for_spread_columns <= limit;
  if (early_elements) registers += for_elements;
  spread_columns = registers + for_columns > limit || for_columns > 32;
  // The blocks of a split learn their columns at run time, and so can choose among lanes but not among registers.
  fits_registers =
      registers <= limit && sums <= (consumers > 1 ? 192 : 128) && !(spread_columns && split > 1 && tile_columns > 128);
  registers += spread_columns ? for_spread_columns : for_columns;
}

int64_t WgmmaLayout::shared_bytes() const {
  return 1024 + stages * stage_bytes + resident_bytes + partial_bytes + (2 * stages + 2) * 8;
}

int64_t WgmmaLayout::resident_blocks(const Target& target) const {
  if (moves_registers) return 1;
  const int64_t warps_per_scheduler = kRegistersPerMultiprocessor / 4 / (kWarpSize * round_up(registers, 8));
  const int64_t by_registers = 4 * warps_per_scheduler / (threads / kWarpSize);
  const int64_t by_memory = (target.shared_bytes + kReservedSharedBytes) / (shared_bytes() + kReservedSharedBytes);
  return std::clamp<int64_t>(std::min(by_registers, by_memory), 1, 4);
}

Dim WgmmaLayout::jobs(const Dim& rows) const {
  return ceil_div(rows, tile_rows * peers) * peers * (sequel.steps > 0 ? 1 : column_tiles);
}

int64_t WgmmaLayout::most_blocks(const Target& target) const {
  const int64_t multiple = resident_weights ? column_tiles : peers;
  return resident_blocks(target) * target.multiprocessors / multiple * multiple;
}

std::vector<WgmmaLayout> wgmma_layouts(const Product& product, const Epilogues& epilogues, const Target& target) {
  return LayoutSearch(product, epilogues, target).run();
}

}  // namespace ingot::cuda
