#pragma once

#include <vector>

#include "backends/cuda/matrix/epilogue.h"
#include "backends/cuda/matrix/product.h"
#include "backends/cuda/target.h"

namespace ingot::cuda {

/// A configuration of matrix/wgmma.cuh, which explains the terms.
struct WgmmaTiling {
  int64_t warpgroups, row_blocks, teams;  ///< A tile has 64 * warpgroups * row_blocks rows.
  int64_t tile_columns;
  int64_t chunk_bytes, stage_chunks, stages;
  int64_t split;
  int64_t shared_rows;

  /// Names each field, for the way to and from a Tactic.
  void fields(this auto& tiling, auto&& f) {
    f("warpgroups", tiling.warpgroups), f("row_blocks", tiling.row_blocks), f("teams", tiling.teams);
    f("columns", tiling.tile_columns), f("chunk", tiling.chunk_bytes), f("stage_chunks", tiling.stage_chunks);
    f("stages", tiling.stages), f("split", tiling.split), f("shared_rows", tiling.shared_rows);
  }
};

/// What a tiling comes to for one product.
struct WgmmaLayout : WgmmaTiling {
  WgmmaLayout(const WgmmaTiling& tiling, const Product& product, const Epilogue& epilogue);

  int64_t tile_rows, box_rows;
  int64_t margin;  ///< With shared rows: how many rows of each line are thrown away.
  int64_t chunk_channels, channel_chunks, steps;
  int64_t column_tiles;
  int64_t run;                             ///< Zero if the tile cannot be divided among the blocks of the split.
  int64_t activation_bytes, weight_bytes;  ///< Of one stage.
  int64_t threads;
  bool normalizes, moves_registers, early_columns, early_elements;
  int64_t registers;

  int64_t shared_bytes() const;
  /// How many blocks fit on a multiprocessor.
  int64_t resident_blocks(const Target& target) const;
};

struct RatedTiling {
  WgmmaTiling tiling;
  double estimate_us;
};

/// The tilings worth trying, in no order.
std::vector<RatedTiling> wgmma_tilings(const Product& product, const Target& target);

}  // namespace ingot::cuda
