// Times are in clock cycles of a multiprocessor. The constants are fitted to the tuner's timings on an H100.

#include "backends/cuda/matrix/wgmma_cost.h"

#include <algorithm>
#include <cmath>

#include "support/rounding.h"

namespace ingot::cuda {
namespace {

double real(int64_t count) { return static_cast<double>(count); }

/// A cluster stays within one group of 16 or 18 multiprocessors, which leaves some of each group over.
int64_t unusable_multiprocessors(int64_t cluster) {
  return cluster <= 2 ? 0 : cluster == 6 ? 36 : cluster == 8 ? 20 : 12;
}

}  // namespace

/// How the work of a layout falls on the busiest multiprocessor.
struct WgmmaCost::Share {
  double busy;        ///< The fraction of multiprocessors that have work.
  double resident;    ///< Blocks at a time.
  double turns;       ///< Tiles, over all those blocks.
  double steps;       ///< Of a tile.
  double late_steps;  ///< Those whose weights are not loaded ahead of the previous kernel's end.
  double elements;    ///< What a block finishes of a tile.
};

WgmmaCost::WgmmaCost(const Product& product, const Epilogues& epilogues, const Target& target)
    : target_(target),
      rows_(product.rows().typical()),
      line_(std::max<int64_t>(product.axes.back().out.typical(), 1)),
      memory_us_(product.memory_bytes() / target.bytes_per_us),
      instructions_(epilogues.first.instructions()),
      element_bytes_(real(epilogues.first.element_bytes())),
      stored_bytes_(real(epilogues.first.stored_bytes())) {}

WgmmaCost::Share WgmmaCost::share_of(const WgmmaLayout& layout) const {
  const int64_t blocks = layout.jobs(rows_ / line_ * (line_ + layout.margin)).typical() * layout.split;
  const int64_t usable =
      layout.most_blocks(target_) / layout.resident_blocks(target_) - unusable_multiprocessors(layout.split);
  const int64_t rounds = divide_up(blocks, usable),
                resident = std::clamp<int64_t>(rounds, 1, layout.resident_blocks(target_));
  const int64_t turns = std::max<int64_t>(rounds, 1) * (layout.sequel.steps > 0 ? layout.column_tiles : 1);
  const int64_t steps = divide_up(layout.steps, layout.split);
  return {.busy = std::min(1.0, real(blocks) / target_.multiprocessors),
          .resident = real(resident),
          .turns = real(turns),
          .steps = real(steps),
          .late_steps = real(turns > resident ? steps : std::max<int64_t>(0, steps - layout.stages)),
          .elements = real(layout.tile_rows * layout.tile_columns) / real(layout.split)};
}

/// A tile's products are bound by the tensor cores, by shared memory, by the way from L2, or by the ring's latency.
double WgmmaCost::product_cycles(const WgmmaLayout& layout, const Share& share) {
  constexpr double kTensorSlack = 1, kStepCycles = 35, kSharedSlack = 0.64, kRefillCycles = 2200;
  constexpr double kLoadBytesPerCycle = 99, kContention = 0.27, kExposedLoads = 0.12, kBytesLostPerRow = 51;
  // Blocks that stream the same weights contend for them. Peers halve that, but a pair of blocks with the same rows
  // would have had its activations from the cache in one answer.
  constexpr double kStreamedWeights = 1.2, kPeersWeights = 0.48, kPeersActivations = 1.5;

  // One instruction multiplies 64 rows by 32 bytes.
  const double columns = real(layout.tile_columns), sequel_columns = real(layout.sequel.columns);
  const double sequel_depth = real(layout.sequel.steps * layout.sequel.stage_chunks * layout.sequel.chunk_bytes);
  const double first = share.steps * real(layout.tile_rows * layout.stage_chunks * layout.chunk_bytes) / 2048;
  const double second = real(layout.tile_rows) * sequel_depth / 2048;
  const double tensor = kTensorSlack * (first * columns + second * sequel_columns) / 2 + kStepCycles * share.steps;

  const double activations = share.steps * real(layout.activation_bytes);
  const double weights = share.late_steps * real(layout.weight_bytes) / (layout.resident_weights ? share.turns : 1) +
                         sequel_depth * sequel_columns;
  const double shared =
      kSharedSlack * (first * (16 + columns / 4) + second * sequel_columns / 4 + (activations + weights) / 128);
  const bool has_peers = layout.peers > 1;
  const double bytes =
      activations * (has_peers ? kPeersActivations : 1) +
      weights * (has_peers ? kPeersWeights : 1) * (share.turns > share.resident ? kStreamedWeights : 1);
  const double rows = activations / real(layout.chunk_bytes);
  const double loads = (bytes + rows * kBytesLostPerRow) / kLoadBytesPerCycle * (1 + kContention * share.busy);
  const double refills = share.late_steps / real(layout.stages) / share.resident * kRefillCycles;
  return std::max({tensor, shared, loads, refills}) + kExposedLoads * loads;
}

double WgmmaCost::epilogue_cycles(const WgmmaLayout& layout, const Share& share) const {
  constexpr double kStoreBytesPerCycle = 42, kInstructionCycles = 1.9, kTileCycles = 130;
  constexpr double kLateElementCycles = 0.79, kShortRunCycles = 97, kSequelCycles = 380;
  const double warps_at_work = std::min(2.0, share.resident * real(layout.warpgroups * layout.teams));
  const double arithmetic = share.elements * instructions_ / 128 * kInstructionCycles / warps_at_work;
  const bool has_short_runs = stored_bytes_ > 0 && real(layout.run) * stored_bytes_ < 16;
  return std::max(share.elements * (element_bytes_ + stored_bytes_) / kStoreBytesPerCycle, arithmetic) + kTileCycles +
         (layout.early_elements || element_bytes_ == 0 ? 0 : share.elements * kLateElementCycles) +
         (has_short_runs ? kShortRunCycles : 0) + (layout.sequel.steps > 0 ? kSequelCycles : 0);
}

double WgmmaCost::microseconds(const WgmmaLayout& layout) const {
  constexpr double kCyclesPerUs = 1750, kMemorySlack = 1.2, kImperfectOverlap = 0.31;
  constexpr double kNewBlockCycles = 1900, kExchangeCycles = 430, kExchangeBytesPerCycle = 13;
  constexpr double kPeersCycles = 570, kLateWeightsCycles = 200, kSharingCycles = 260;
  const Share share = share_of(layout);
  const double products = product_cycles(layout, share), epilogue = epilogue_cycles(layout, share);
  const bool overlaps = layout.teams > 1 || share.resident > 1;
  const double exposed = overlaps ? 1 + kImperfectOverlap * (share.turns - 1) : share.turns;
  double cycles = share.turns * std::max(products, epilogue) + exposed * std::min(products, epilogue);
  if (layout.split > 1) {  // Each tile has blocks of its own.
    cycles += share.turns * (kExchangeCycles + share.elements * real(layout.split) * 4 / kExchangeBytesPerCycle) +
              (share.turns / share.resident - 1) * kNewBlockCycles;
  }
  if (layout.peers > 1) cycles += kPeersCycles;
  if (share.late_steps > 0) cycles += kLateWeightsCycles;
  if (share.resident > 1) cycles += kSharingCycles;
  return std::cbrt(std::pow(cycles / kCyclesPerUs, 3) + std::pow(kMemorySlack * memory_us_, 3));
}

}  // namespace ingot::cuda
