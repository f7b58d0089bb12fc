#pragma once

#include <vector>

#include "backends/cuda/matrix/epilogue.h"
#include "backends/cuda/matrix/product.h"
#include "backends/cuda/target.h"

namespace ingot::cuda {

constexpr int64_t kMaxTileColumns = 256;

/// A configuration of matrix/wgmma.cuh, which explains the terms.
struct WgmmaTiling {
  int64_t warpgroups, row_blocks, teams;  ///< A tile has 64 * warpgroups * row_blocks rows.
  int64_t tile_columns, run;
  int64_t chunk_bytes, stage_chunks, stages;
  int64_t split = 1, peers = 1;
  int64_t shared_rows = 0, resident_weights = 0;

  /// Names each field, for the way to and from a Tactic.
  void fields(this auto& tiling, auto&& f) {
    f("warpgroups", tiling.warpgroups), f("row_blocks", tiling.row_blocks), f("teams", tiling.teams);
    f("columns", tiling.tile_columns), f("run", tiling.run);
    f("chunk", tiling.chunk_bytes), f("stage_chunks", tiling.stage_chunks), f("stages", tiling.stages);
    f("split", tiling.split), f("peers", tiling.peers);
    f("shared_rows", tiling.shared_rows), f("resident", tiling.resident_weights);
  }
};

/// The epilogues of a product and of its sequel, if it has one.
struct Epilogues {
  explicit Epilogues(const Product& product);

  Epilogue first;
  std::optional<Epilogue> sequel;
};

/// What a tiling comes to for one product.
struct WgmmaLayout : WgmmaTiling {
  WgmmaLayout(const WgmmaTiling& tiling, const Product& product, const Epilogues& epilogues);

  int64_t tile_rows, box_rows;
  int64_t margin;  ///< With shared rows: how many rows of each line are thrown away.
  int64_t chunk_channels, channel_chunks, steps;
  int64_t promotion_steps;  ///< Zero if the tensor cores' own sums are good enough.
  int64_t column_tiles, packed_columns;
  int64_t activation_bytes, weight_bytes;  ///< Of one step.
  int64_t stage_bytes, resident_bytes, partial_bytes;

  /// All zero without a sequel. Its steps are those of one tile of the first product.
  struct {
    int64_t columns, run, chunk_bytes, stage_chunks, steps;
  } sequel{};

  int64_t threads;
  int64_t registers;
  bool fits_registers, moves_registers, spread_columns, early_elements;

  int64_t shared_bytes() const;
  /// How many blocks fit on a multiprocessor.
  int64_t resident_blocks(const Target& target) const;
  /// The blocks that there is work for, and the most that are launched. Each takes its share of that work in turns.
  Dim jobs(const Dim& rows) const;
  int64_t most_blocks(const Target& target) const;

 private:
  void lay_out_sequel(const Product& product, const Epilogues& epilogues);
  void assign_registers(const Epilogues& epilogues);
};

/// The tilings that can run the product.
std::vector<WgmmaLayout> wgmma_layouts(const Product& product, const Epilogues& epilogues, const Target& target);

}  // namespace ingot::cuda
