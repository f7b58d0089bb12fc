#pragma once

// How a 1 x 1 convolution and the depthwise one behind it are divided among blocks and threads. See expand.cuh.

#include <vector>

#include "backends/cuda/generic/blocks.h"
#include "backends/cuda/target.h"
#include "plan/tactic.h"

namespace ingot::cuda {

/// The tiles along one spatial axis.
struct TileSide {
  int64_t inputs, outputs, taps, stride, padding;  ///< Of the depthwise convolution. The padding is that before.
  int64_t patch = 1;                               ///< A thread's outputs.
  int64_t patches = 1;                             ///< Of a tile.

  int64_t tiles() const;
  int64_t halo() const { return (patch * patches - 1) * stride + taps; }
  /// The part of the halo that is expanded: all, unless there is one tile, whose padding is then left out.
  int64_t computed() const { return tiles() == 1 ? std::min(inputs, halo() - padding) : halo(); }
};

struct ExpansionTiling {
  /// Of the smallest tiles.
  explicit ExpansionTiling(const Expansion& block);
  ExpansionTiling(const Expansion& block, const Tactic& tactic);

  int64_t threads() const;
  int64_t slices() const;
  Dim blocks() const { return images * (rows.tiles() * columns.tiles() * slices()); }
  /// Tensor-core instructions along the input's channels, and how many of those channels a thread loads as one run.
  int64_t steps() const;
  int64_t run() const { return narrow_channels > 48 || (narrow_channels - 1) % 32 >= 16 ? 8 : 4; }
  /// The fragments of 16 pixels that a warp expands in a round, and the rounds.
  int64_t depth() const;
  int64_t rounds() const;
  int64_t registers() const;

  Dim images;
  int64_t narrow_channels, wide_channels;
  TileSide rows, columns;
  int64_t slice = 16;    ///< A block's channels.
  int64_t channels = 2;  ///< A thread's.
};

/// The most promising tactics, best first. Empty if no tile fits.
std::vector<Candidate> expansion_candidates(const Expansion& block, const Target& target);

}  // namespace ingot::cuda
