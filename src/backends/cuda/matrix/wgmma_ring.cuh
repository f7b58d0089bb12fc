#pragma once

// How a block of wgmma.cuh gets its operands: the tiles that are its turns, and the ring of stages in shared memory
// that one thread fills through the copy engine, starting on the weights while the previous kernel still runs.
//
// The depth goes in chunks of kChunkBytes of channels, ordered by window row, then channels, then place in the row.
// With kSharedRows, the places of a window row read one copy of the activations, each shifted by some pixels. Rows are
// then counted over the padded width, and those that begin in the right margin are thrown away.
//
// Weights reach a block in one of three ways: with each stage; with each stage, but half from either of two peers that
// work on neighbouring rows; or once, to stay resident, where all of the block's tiles have the same columns.

#include "backends/cuda/kernels/hopper.cuh"
#include "backends/cuda/matrix/product.cuh"

namespace ingot::cuda {

template <class Config, class Params>
class WgmmaRing {
 public:
  using Sequel = typename Config::Sequel;
  static constexpr int kChunkBytes = Config::kChunkBytes, kStages = Config::kStages, kSplit = Config::kSplit;
  static constexpr int kTeamWarps = 4 * Config::kWarpgroups, kPeers = Config::kPeers;
  static constexpr int kTileRows = 64 * Config::kWarpgroups * Config::kRowBlocks, kTileColumns = Config::kColumns;
  static constexpr int kBoxBytes = Config::kBoxRows * kChunkBytes;
  static constexpr int kBoxes = Config::kSharedRows ? 1 : Config::kStageChunks;
  static constexpr int kWeightChunkBytes = kTileColumns * kChunkBytes;
  static constexpr int kWeightBytes = Config::kStageChunks * kWeightChunkBytes;

  struct Tile {
    int first_row, first_column;
  };

  /// A place in the endless sequence of stages.
  struct Cursor {
    unsigned stage = 0, round = 0;

    __forceinline__ void advance() {
      const bool wraps = stage == kStages - 1;
      stage = wraps ? 0 : stage + 1;
      round += wraps;
    }
  };

  __forceinline__ explicit WgmmaRing(const Params& p) : p(p) {}

  const Params& p;
  const decltype(Config::geometry(p)) g = Config::geometry(p);
  /// Which share of the depth this block has.
  const int rank = kSplit > 1 ? blockIdx.y : 0;
  const int first_step = rank * Config::kSteps / kSplit;
  const int steps =
      Config::kSteps % kSplit == 0 ? Config::kSteps / kSplit : (rank + 1) * Config::kSteps / kSplit - first_step;
  const unsigned column_tiles = (g.groups * g.columns + kTileColumns - 1) / kTileColumns;

  // ---- Turns

  __forceinline__ bool has_turn(unsigned turn) const { return job_of(turn) < jobs_; }

  /// Odd steps of a plan go through the rows backward, and so begin on those that the step before left in the cache.
  __forceinline__ Tile tile_of(unsigned turn) const {
    const unsigned job = job_of(turn), forward = Sequel::kExists ? job : job / column_tiles;
    const unsigned band = p.step % 2 ? bands_ - 1 - forward : forward;
    return {int(band * kPeers + peer_) * kTileRows, int((Sequel::kExists ? turn : job) % column_tiles) * kTileColumns};
  }

  __forceinline__ Cursor start_of(unsigned turn) const {
    const unsigned count = turn * (steps + Sequel::kSteps);
    return {count % kStages, count / kStages};
  }

  // ---- Shared memory: the stages, resident weights, the partial sums of a split, and the barriers

  __forceinline__ unsigned stage_at(unsigned stage) const { return base_ + stage * Config::kStageBytes; }
  __forceinline__ unsigned weights_at(unsigned stage, int step) const {
    return Config::kResidentBytes > 0 ? stage_at(kStages) + step * kWeightBytes : stage_at(stage) + kBoxes * kBoxBytes;
  }
  __forceinline__ unsigned partial_sums() const { return stage_at(kStages) + Config::kResidentBytes; }
  /// With two teams, one for each: the other team is through its products. In a split: the partial sums have come.
  __forceinline__ Barrier handover() const { return empty_[kStages]; }

  // ---- For the teams

  __forceinline__ void await(Cursor at) const { full_[at.stage].wait(at.round); }

  /// Each warp of the team calls this once its products have read the stage.
  __forceinline__ void release_if(bool condition, unsigned stage) const {
    const bool arrives = condition && threadIdx.x % 32 < kPeers;
    if constexpr (kPeers > 1) {
      released_[stage].arrive_remotely_if(arrives);
    } else {
      released_[stage].arrive_if(arrives);
    }
  }

  // ---- For the feeding thread

  __forceinline__ void initialize() const {
    prefetch_map(Config::activations(p));
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      full_[stage].initialize(1);
      empty_[stage].initialize(kTeamWarps * kPeers);
    }
    if constexpr (Config::kTeams > 1) {
      for (int team = 0; team < Config::kTeams; ++team) handover()[team].initialize(kTeamWarps);
    }
    if constexpr (kSplit > 1) {
      handover().initialize(1);
      handover().arrive_expecting(Config::kPartialBytes);
    }
    publish_barriers();
  }

  /// Fills the ring with weights, and calls this block's share of the others into the cache.
  __forceinline__ void start_on_weights() const {
    const int first_column = tile_of(0).first_column;
#pragma unroll 1
    for (int step = 0; step < min(kStages, steps); ++step) load_weights(step, first_column, step);
    if (steps > kStages || Sequel::kExists) prefetch_share(Config::weights(p), Config::kPrefetchBytes);
    if constexpr (Sequel::kExists) prefetch_share(Sequel::weights(p), Sequel::kPrefetchBytes);
  }

  __forceinline__ void feed() const {
    Cursor at;
    for (unsigned turn = 0; has_turn(turn); ++turn) {
      const Tile tile = tile_of(turn);
      const auto window = g.window_of(tile.first_row);
      const int first_channel = g.groups > 1 ? tile.first_column / g.columns * g.channels : 0;
      int step = 0;
      if (turn == 0) {
        wait_for_previous_kernel(p);
#pragma unroll 1
        for (; step < min(kStages, steps); ++step) load_activations(step, window, first_channel, step);
        at = {unsigned(step) % kStages, unsigned(step) / kStages};
      }
#pragma unroll 1
      for (; step < steps; ++step, at.advance()) {
        await_room(at);
        if (Config::kResidentBytes > 0 && turn > 0) {
          full_[at.stage].arrive_expecting(kBoxes * kBoxBytes);
        } else {
          load_weights(at.stage, tile.first_column, step);
        }
        load_activations(at.stage, window, first_channel, step);
      }
      if constexpr (Sequel::kExists) feed_sequel(at, tile.first_column / kTileColumns);
    }
    if constexpr (kPeers > 1) {  // The block must outlive its peer's last arrivals.
      for (int i = 0; i < kStages; ++i, at.advance()) await_room(at);
    }
  }

 private:
  /// Peers share a job: one tile each of a band of rows, or with a sequel all the tiles of that band.
  __forceinline__ unsigned job_of(unsigned turn) const {
    return blockIdx.x / kPeers + (Sequel::kExists ? turn / column_tiles : turn) * (gridDim.x / kPeers);
  }

  /// A new barrier counts as having completed the round before its first.
  __forceinline__ void await_room(Cursor at) const { empty_[at.stage].wait(at.round - 1); }

  static __forceinline__ void prefetch_share(const unsigned char* from, unsigned bytes) {
    const unsigned blocks = gridDim.x * kSplit, share = (bytes / 128 + blocks - 1) / blocks * 128;
    const unsigned first = (blockIdx.x * kSplit + blockIdx.y) * share;
    if (first < bytes) prefetch_to_l2(from + first, min(share, bytes - first));
  }

  __forceinline__ void copy_weights(unsigned to, const unsigned char* from, unsigned bytes, Barrier done) const {
    if constexpr (kPeers > 1) {
      const unsigned share = bytes / kPeers;
      multicast_bytes(to + peer_ * share, from + peer_ * share, share, done, kPeers);
    } else {
      copy_bytes(to, from, bytes, done);
    }
  }

  __forceinline__ void load_weights(unsigned stage, int first_column, int step) const {
    full_[stage].arrive_expecting(kBoxes * kBoxBytes + kWeightBytes);
#pragma unroll
    for (int i = 0; i < Config::kStageChunks; ++i) {
      const long long chunk = (first_step + step) * Config::kStageChunks + i;
      copy_weights(weights_at(stage, step) + i * kWeightChunkBytes,
                   Config::weights(p) + (chunk * Config::kPackedColumns + first_column) * kChunkBytes,
                   kWeightChunkBytes, full_[stage]);
    }
  }

  template <class Position>
  __forceinline__ void load_activations(unsigned stage, const Position& window, int first_channel, int step) const {
    const unsigned width = g.axes[g.kRank - 1].kernel;
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const unsigned chunk = (first_step + step) * Config::kStageChunks + box, run = chunk / width;
      const unsigned window_row = g.taps == width ? 0 : run / Config::kChannelChunks;
      const auto place = g.place_of(window_row * width + chunk % width);
      unsigned short tap[decltype(g)::kRank];
#pragma unroll
      for (int i = 0; i < g.kRank; ++i) tap[i] = place.along[i] * g.axes[i].dilation;
      const int channel = first_channel + (run - window_row * Config::kChannelChunks) * Config::kChunkChannels;
      copy_box(stage_at(stage) + box * kBoxBytes, Config::activations(p), channel, window.along, tap, full_[stage]);
    }
  }

  /// The sequel's weights for the columns of one tile, which are its depth.
  __forceinline__ void feed_sequel(Cursor& at, int column_tile) const {
    constexpr int kBytes = Sequel::kStageChunks * Sequel::kColumns * Sequel::kChunkBytes;
#pragma unroll 1
    for (int step = 0; step < Sequel::kSteps; ++step, at.advance()) {
      await_room(at);
      full_[at.stage].arrive_expecting(kBytes);
      copy_weights(stage_at(at.stage), Sequel::weights(p) + (column_tile * Sequel::kSteps + step) * kBytes, kBytes,
                   full_[at.stage]);
    }
  }

  const unsigned peer_ = blockIdx.x % kPeers;
  const unsigned bands_ = (unsigned(g.rows) + kTileRows * kPeers - 1) / (kTileRows * kPeers);
  const unsigned jobs_ = Sequel::kExists ? bands_ : bands_ * column_tiles;
  const unsigned base_ = computed_once((shared_memory_address() + 1023) & ~1023u);
  const Barrier full_{partial_sums() + Config::kPartialBytes}, empty_ = full_[kStages];
  const Barrier released_{kPeers > 1 ? in_block(empty_.address, threadIdx.x % kPeers) : empty_.address};
};

struct NoSequel {
  static constexpr bool kExists = false;
  static constexpr int kSteps = 0;
};

}  // namespace ingot::cuda
