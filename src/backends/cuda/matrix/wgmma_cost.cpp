// Times are in clock cycles of a multiprocessor. The constants are fitted to the tuner's timings on an H100.

#include "backends/cuda/matrix/wgmma_cost.h"

#include <algorithm>
#include <cmath>

#include "support/rounding.h"

namespace ingot::cuda {
namespace {

constexpr double kCyclesPerUs = 1750, kCacheContention = 0.17;
constexpr double kLoadBytesPerCycle = 58, kStoreBytesPerCycle = 67, kExchangeBytesPerCycle = 11;
constexpr double kTileCycles = 200, kRefillCycles = 2000, kExchangeCycles = 700, kSharingCycles = 300;
constexpr double kLateWeightsCycles = 200, kShortRunCycles = 110, kLateElementsCycles = 1500, kPeersCycles = 600;

double real(int64_t count) { return static_cast<double>(count); }

/// One instruction multiplies 64 rows by 32 bytes. Narrow tiles are bound by reading their operands.
double product_cycles(int64_t rows, int64_t columns, int64_t depth_bytes, bool reads_rows) {
  return real(rows * depth_bytes) / (64 * 32) * 1.13 * std::max(real(columns) / 2, reads_rows * 16 + real(columns) / 4);
}

}  // namespace

WgmmaCost::WgmmaCost(const Product& product, const Epilogues& epilogues, const Target& target)
    : target_(target),
      rows_(product.rows().typical()),
      line_(std::max<int64_t>(product.axes.back().out.typical(), 1)),
      memory_us_(product.memory_bytes() / target.bytes_per_us),
      epilogue_instructions_(epilogues.first.instructions()),
      epilogue_bytes_(real(epilogues.first.element_bytes() + epilogues.first.stored_bytes())),
      result_bytes_(real(epilogues.first.stored_bytes())),
      standardizes_(epilogues.first.standardizes()) {}

double WgmmaCost::microseconds(const WgmmaLayout& layout) const {
  const int64_t jobs = layout.jobs(rows_ / line_ * (line_ + layout.margin)).typical(), blocks = jobs * layout.split;
  // A cluster stays within one group of multiprocessors, which leaves some of each group over.
  const int64_t usable = layout.most_blocks(target_) / layout.resident_blocks(target_) - (layout.split > 2 ? 12 : 0);
  const double rounds = real(divide_up(blocks, usable)),
               resident = std::min(rounds, real(layout.resident_blocks(target_)));
  const double turns = rounds * real(layout.sequel.steps > 0 ? layout.column_tiles : 1);
  const int64_t own_steps = divide_up(layout.steps, layout.split);
  const double steps = real(own_steps), stages = real(layout.stages);
  const double elements = real(layout.tile_rows * layout.tile_columns) / real(layout.split);

  const int64_t sequel_depth = layout.sequel.steps * layout.sequel.stage_chunks * layout.sequel.chunk_bytes;
  const double products = product_cycles(layout.tile_rows, layout.tile_columns,
                                         own_steps * layout.stage_chunks * layout.chunk_bytes, true) +
                          product_cycles(layout.tile_rows, layout.sequel.columns, sequel_depth, false);
  const double late_steps = turns > resident ? steps : std::max(0.0, steps - stages);
  const double weights = (layout.resident_weights ? 1 / turns : 1) * late_steps * real(layout.weight_bytes) +
                         real(sequel_depth * layout.sequel.columns);
  const double bytes = steps * real(layout.activation_bytes) + weights / real(layout.peers);
  const double busy = std::min(1.0, real(blocks) / target_.multiprocessors);
  const double loads = bytes / kLoadBytesPerCycle * (1 + kCacheContention * busy);
  const double main_loop = std::max({products, loads, late_steps / stages / resident * kRefillCycles}) + 0.1 * loads;

  const double stores = elements * epilogue_bytes_ / kStoreBytesPerCycle;
  const double warps_at_work = std::min(2.0, resident * real(layout.warpgroups * layout.teams));
  const double epilogue = std::max(stores, elements * epilogue_instructions_ / 128 * 2.26 / warps_at_work) +
                          kTileCycles + (layout.early_elements ? 0 : kLateElementsCycles) +
                          (real(layout.run) * result_bytes_ < 16 ? kShortRunCycles : 0);
  double cycles = layout.teams > 1 || resident > 1
                      ? turns * std::max(main_loop, epilogue) + std::min(main_loop, epilogue)
                      : turns * (main_loop + epilogue) + (standardizes_ ? (turns - 1) * 700 : 0);
  if (layout.split > 1) cycles += kExchangeCycles + elements * real(layout.split) * 4 / kExchangeBytesPerCycle;
  if (layout.peers > 1) cycles += kPeersCycles;
  if (late_steps > 0) cycles += kLateWeightsCycles;
  if (resident > 1) cycles += kSharingCycles;
  return std::cbrt(std::pow(cycles / kCyclesPerUs, 3) + std::pow(1.2 * memory_us_, 3));
}

}  // namespace ingot::cuda
