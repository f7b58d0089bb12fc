#pragma once

// Matrix products and convolutions with constant weights, on Hopper.
//
// One thread feeds a ring of stages in shared memory through the copy engine, starting on the weights while the
// previous kernel still runs. A team of warpgroups multiplies a tile. Two teams take tiles in turn, so that one's
// epilogue hides behind the other's products. For small problems, the blocks of a cluster instead split the depth of
// one tile.
//
// The depth goes in chunks of kChunkBytes of channels, ordered by window row, then channels, then place in the row.
// With kSharedRows, the places of a window row read one copy of the activations, each shifted by some pixels. Rows are
// then counted over the padded width, and those that begin in the right margin are thrown away.

#include "backends/cuda/kernels/hopper.cuh"
#include "backends/cuda/matrix/product.cuh"

namespace ingot::cuda {

/// For NormalizedMatMul: one lane's share of the sum of a row and of its squares, in two chains each.
struct Moments {
  float sums[2] = {}, squares[2] = {};

  template <class T>
  __forceinline__ void add(const Vector<T, 8>& values) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float x = scalar::cast<float>(values.at[i]);
      sums[i % 2] += x;
      squares[i % 2] += x * x;
    }
  }

  /// A row whose spread is no more than the rounding of its mean is constant, and so normalizes to zero.
  template <bool kCentered>
  __forceinline__ float scale(int count, float epsilon) const {
    constexpr float kSquaredResolution = 1e-6f;
    const float share = 1.0f / count, mean = kCentered ? over_quad(sums[0] + sums[1]) * share : 0;
    const float variance = over_quad(squares[0] + squares[1]) * share - mean * mean;
    return variance < kSquaredResolution * mean * mean ? 0 : rsqrtf(variance + epsilon);
  }
};

template <class Config, class Epilogue, class Params>
class WgmmaProduct {
  using Sum = typename Epilogue::Sum;
  static constexpr int kRun = Epilogue::kRun, kChunkBytes = Config::kChunkBytes, kStages = Config::kStages;
  static constexpr int kSplit = Config::kSplit, kTeams = Config::kTeams, kRowBlocks = Config::kRowBlocks;
  static constexpr int kTeamWarps = 4 * Config::kWarpgroups, kTeamThreads = 32 * kTeamWarps;
  static constexpr int kTileRows = 64 * Config::kWarpgroups * kRowBlocks, kTileColumns = Config::kTileColumns;

  static constexpr int kBoxBytes = Config::kBoxRows * kChunkBytes;
  static constexpr int kBoxes = Config::kSharedRows ? 1 : Config::kStageChunks;
  static constexpr int kWeightBytes = Config::kStageChunks * kTileColumns * kChunkBytes;
  static constexpr int kStageBytes = kBoxes * kBoxBytes + kWeightBytes;
  static constexpr int kExchangeBytes = kSplit > 1            ? kTileRows * kTileColumns * sizeof(Sum)
                                        : Config::kNormalizes ? 8 * kTileRows
                                                              : 0;
  static constexpr int kMeasuringWarps = Config::kNormalizes ? 4 : 0;
  static_assert(!Config::kNormalizes || (kChunkBytes == 128 && kBoxes == 1 && kSplit == 1 && kTeams == 1));

  /// A thread's results are kUnits runs: by column, then by row block, then by half. Of those it finishes kOwnUnits.
  static constexpr int kThreadRows = 2 * kRowBlocks, kUnits = kThreadRows * kTileColumns / (4 * kRun);
  static constexpr int kOwnUnits = kUnits / kSplit;

  using Sums = Sum[kRowBlocks][kTileColumns / 2];

 public:
  __forceinline__ explicit WgmmaProduct(const Params& p) : p_(p) {}

  __forceinline__ void run() {
    const bool feeds = warp_ == kTeams * kTeamWarps + kMeasuringWarps;
    if (feeds && elect_one()) {
      prefetch_map(Config::activations(p_));
      initialize_barriers();
      start_on_weights();
    }
    __syncthreads();
    if constexpr (kSplit > 1) {
      cluster_arrive();
      cluster_wait();
    }
    if (warp_ >= kTeams * kTeamWarps) {
      if constexpr (Config::kMovesRegisters) give_up_registers<40>();
      if (feeds && elect_one()) feed();
      if constexpr (Config::kNormalizes) {
        if (!feeds) measure_rows();
      }
    } else {
      if constexpr (Config::kMovesRegisters) claim_registers<232>();
      wait_for_previous_kernel(p_);
      Status status;
      for (int turn = warp_ / kTeamWarps; tile_of(turn) < tiles_; turn += kTeams) compute_tile(turn, status);
      status.report(p_);
    }
  }

 private:
  __forceinline__ int tile_of(int turn) const { return blockIdx.x + turn * gridDim.x; }
  __forceinline__ unsigned stage_at(int stage) const { return stages_ + stage * kStageBytes; }
  /// A thread's rows are numbered by row block, then by half.
  __forceinline__ int tile_row(unsigned row) const {
    return (warp_ % kTeamWarps / 4 * kRowBlocks + row / 2) * 64 + warp_ % 4 * 16 + row % 2 * 8 + lane_ / 4;
  }
  __forceinline__ int early_steps() const { return min(kStages, steps_); }

  __forceinline__ void initialize_barriers() const {
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      full_[stage].initialize(1);
      empty_[stage].initialize(kTeamWarps + kMeasuringWarps);
    }
    if constexpr (kTeams > 1) {
      for (int team = 0; team < kTeams; ++team) handover_[team].initialize(kTeamWarps);
    }
    if constexpr (kSplit > 1) {
      handover_.initialize(1);
      handover_.arrive_expecting(kExchangeBytes);
    }
    publish_barriers();
  }

  // ---- The feeding thread

  __forceinline__ const char* weights_at(int tile, int step) const {
    const long long index = tile % column_tiles_ * Config::kSteps + first_step_ + step;
    return reinterpret_cast<const char*>(Config::weights(p_)) + index * kWeightBytes;
  }

  __forceinline__ void load_weights(int stage, int tile, int step) const {
    full_[stage].arrive_expecting(kStageBytes);
    copy_bytes(stage_at(stage) + kBoxes * kBoxBytes, weights_at(tile, step), kWeightBytes, full_[stage]);
  }

  /// Fills the ring with weights. The blocks that have the first row of tiles call the rest into the cache.
  __forceinline__ void start_on_weights() const {
#pragma unroll 1
    for (int step = 0; step < early_steps(); ++step) load_weights(step, blockIdx.x, step);
    if (blockIdx.x < column_tiles_ && steps_ > kStages) {
      prefetch_to_l2(weights_at(blockIdx.x, kStages), (steps_ - kStages) * kWeightBytes);
    }
  }

  template <class Position>
  __forceinline__ void load_activations(int stage, const Position& window, int first_channel, int step) const {
    const unsigned width = g_.axes[g_.kRank - 1].kernel;
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const unsigned chunk = (first_step_ + step) * Config::kStageChunks + box;
      const auto place = g_.place_of(chunk / (width * Config::kChannelChunks) * width + chunk % width);
      unsigned short tap[decltype(g_)::kRank];
#pragma unroll
      for (int i = 0; i < g_.kRank; ++i) tap[i] = place.along[i] * g_.axes[i].dilation;
      const int channel = first_channel + chunk / width % Config::kChannelChunks * Config::kChunkChannels;
      copy_box(stage_at(stage) + box * kBoxBytes, Config::activations(p_), channel, window.along, tap, full_[stage]);
    }
  }

  __forceinline__ void feed() const {
    unsigned stage = 0, round = 0;
    for (int turn = 0; tile_of(turn) < tiles_; ++turn) {
      const int tile = tile_of(turn);
      const auto window = g_.window_of(tile / column_tiles_ * kTileRows);
      const int first_channel = g_.groups > 1 ? tile % column_tiles_ * kTileColumns / g_.columns * g_.channels : 0;
      if (turn == 0) wait_for_previous_kernel(p_);
#pragma unroll 1
      for (int step = 0; step < steps_; ++step) {
        if (round > 0) empty_[stage].wait(round - 1);
        if (turn > 0 || step >= kStages) load_weights(stage, tile, step);
        load_activations(stage, window, first_channel, step);
        if (++stage == kStages) stage = 0, ++round;
      }
    }
  }

  // ---- For NormalizedMatMul, one more warpgroup reads each stage beside the team, four lanes to a row.

  __forceinline__ float* scales_of(int turn) const {
    return static_cast<float*>(__cvta_shared_to_generic(stage_at(kStages))) + turn % 2 * kTileRows;
  }
  static __forceinline__ void meet_over_scales() { sync_threads(1, kTeamThreads + 128); }

  __forceinline__ void measure_rows() const {
    constexpr int kRows = kTileRows / 32;
    const unsigned first_row = warp_ % 4 * 8 + lane_ / 4;
    wait_for_previous_kernel(p_);
    unsigned stage = 0, round = 0;
    for (int turn = 0; tile_of(turn) < tiles_; ++turn) {
      Moments moments[kRows];
#pragma unroll 1
      for (int step = 0; step < steps_; ++step) {
        full_[stage].wait(round);
#pragma unroll
        for (int i = 0; i < 2 * kRows; ++i) {  // The order within a row does not matter, so neither does the swizzle.
          const uint4 words =
              read_shared(stage_at(stage) + (first_row + i / 2 * 32) * kChunkBytes + (lane_ % 8 ^ i % 2 * 4) * 16);
          moments[i / 2].add(bit_cast<Vector<typename Config::Element, 8>>(words));
        }
        __syncwarp();
        if (lane_ == 0) empty_[stage].arrive();
        if (++stage == kStages) stage = 0, ++round;
      }
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const float scale = moments[row].template scale<Config::kCentered>(g_.channels, Config::kEpsilon);
        if (lane_ % 4 == 0) scales_of(turn)[first_row + row * 32] = scale;
      }
      meet_over_scales();
    }
  }

  // ---- The teams

  __forceinline__ void multiply_stage(Sums& sums, unsigned stage) const {
    const auto a =
        describe_operand<kChunkBytes>(stage_at(stage) + warp_ % kTeamWarps / 4 * kRowBlocks * 64 * kChunkBytes);
    const auto b = describe_operand<kChunkBytes>(stage_at(stage) + kBoxes * kBoxBytes);
    const int a_chunk_bytes = Config::kSharedRows ? g_.axes[g_.kRank - 1].dilation * kChunkBytes : kBoxBytes;
    wgmma_begin();
#pragma unroll
    for (int chunk = 0; chunk < Config::kStageChunks; ++chunk) {
#pragma unroll
      for (int depth = 0; depth < kChunkBytes; depth += 32) {
#pragma unroll
        for (int block = 0; block < kRowBlocks; ++block) {
          Config::multiply(sums[block], a + (chunk * a_chunk_bytes + block * 64 * kChunkBytes + depth) / 16,
                           b + (chunk * kTileColumns * kChunkBytes + depth) / 16);
        }
      }
    }
    wgmma_commit();
  }

  __forceinline__ void multiply_tile(Sums& sums, int turn) const {
    unsigned stage = unsigned(turn * steps_) % kStages, round = unsigned(turn * steps_) / kStages, previous = 0;
    if (kTeams > 1 && turn > 0) handover_[turn % kTeams].wait((turn - 1) / kTeams);
#pragma unroll 1
    for (int step = 0; step < steps_; ++step) {
      full_[stage].wait(round);
      multiply_stage(sums, stage);
      wgmma_wait<1>();
      if (step > 0 && lane_ == 0) empty_[previous].arrive();
      previous = stage;
      if (++stage == kStages) stage = 0, ++round;
    }
    if (kTeams > 1 && lane_ == 0) handover_[(turn + 1) % kTeams].arrive();
    wgmma_wait<0>();
    if (lane_ == 0) empty_[previous].arrive();
#pragma unroll
    for (auto& block : sums) pin(block);
  }

  /// Sends each unit's partial sums to the block that finishes it, and waits for the others to do the same.
  __forceinline__ void exchange(const Sums& sums) const {
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      const auto run = run_of<kRun>(sums[unit % kThreadRows / 2], unit % 2, unit / kThreadRows);
      const auto pieces = bit_cast<Vector<uint4, kRun / 4>>(run);
      const int owner = unit / kOwnUnits;
#pragma unroll
      for (int piece = 0; piece < kRun / 4; ++piece) {
        send(in_block(partial_at(rank_, unit % kOwnUnits, piece), owner), pieces.at[piece],
             in_block(handover_.address, owner));
      }
    }
    handover_.wait(0);
  }

  __forceinline__ unsigned partial_at(int sender, int own_unit, int piece) const {
    return stage_at(kStages) +
           (((sender * kOwnUnits + own_unit) * (kRun / 4) + piece) * kTeamThreads + threadIdx.x) * 16;
  }

  __forceinline__ Vector<Sum, kRun> total_of(const Sums& sums, int own_unit) const {
    if constexpr (kSplit == 1)
      return run_of<kRun>(sums[own_unit % kThreadRows / 2], own_unit % 2, own_unit / kThreadRows);
    Vector<Sum, kRun> total{};
#pragma unroll
    for (int sender = 0; sender < kSplit; ++sender) {
#pragma unroll
      for (int piece = 0; piece < kRun / 4; ++piece) {
        const auto part = bit_cast<Vector<Sum, 4>>(read_shared(partial_at(sender, own_unit, piece)));
#pragma unroll
        for (int i = 0; i < 4; ++i) total.at[piece * 4 + i] += part.at[i];
      }
    }
    return total;
  }

  /// Where one of the thread's own units goes in the result.
  struct Run {
    int row, column, count;
    bool row_exists;
    __forceinline__ bool exists() const { return row_exists && count > 0; }
  };

  __forceinline__ Run locate(int tile, int own_unit) const {
    const unsigned unit = rank_ * kOwnUnits + own_unit;
    const int row = tile / column_tiles_ * kTileRows + tile_row(unit % kThreadRows);
    const int column = tile % column_tiles_ * kTileColumns + (unit / kThreadRows * 4 + lane_ % 4) * kRun;
    const int columns = g_.groups * g_.columns;
    Run run{row, column, columns % kTileColumns == 0 ? kRun : columns - column, row < g_.rows};
    if constexpr (Config::kSharedRows) {
      const auto& axis = g_.axes[g_.kRank - 1];
      const unsigned margin = (axis.kernel - 1) * axis.dilation, line = unsigned(row) / unsigned(axis.out);
      run.row_exists &= row - line * axis.out < axis.out - margin;
      run.row -= line * margin;
    }
    return run;
  }

  __forceinline__ void compute_tile(int turn, Status& status) const {
    constexpr int kSharing = kSplit == 1 ? kThreadRows : 1;  // How many units in a row have the same columns.
    const int tile = tile_of(turn);
    typename Epilogue::Columns columns[kOwnUnits / kSharing];
    typename Epilogue::Elements elements[kOwnUnits];
    auto load_operands = [&](int unit, bool early) {
      const Run run = locate(tile, unit);
      if (early == Config::kEarlyColumns && unit % kSharing == 0 && run.count > 0) {
        columns[unit / kSharing].load(p_, 0, run.column, run.count);
      }
      if (early == Config::kEarlyElements && run.exists()) elements[unit].load(p_, run.row, run.column, run.count);
    };
#pragma unroll
    for (int unit = 0; unit < kOwnUnits; ++unit) load_operands(unit, true);

    Sums sums = {};
    multiply_tile(sums, turn);
    if constexpr (Config::kNormalizes) {
      meet_over_scales();
#pragma unroll
      for (int row = 0; row < kThreadRows; ++row) {
        const float scale = scales_of(turn)[tile_row(row)];
#pragma unroll
        for (int i = 0; i < kTileColumns / 4; ++i) sums[row / 2][i / 2 * 4 + row % 2 * 2 + i % 2] *= scale;
      }
    }
    if constexpr (kSplit > 1) exchange(sums);

    constexpr int kAhead =
        kOwnUnits < kThreadRows ? kOwnUnits : kThreadRows;  // Late loads run this far ahead of stores.
#pragma unroll
    for (int unit = 0; unit < kAhead; ++unit) load_operands(unit, false);
#pragma unroll
    for (int unit = 0; unit < kOwnUnits; ++unit) {
      if (unit + kAhead < kOwnUnits) load_operands(unit + kAhead, false);
      const Run run = locate(tile, unit);
      const auto total = total_of(sums, unit);
      if (run.exists()) {
        Epilogue::finish(p_, status, run.row, run.column, run.count, total, columns[unit / kSharing], elements[unit]);
      }
    }
  }

  const Params& p_;
  const decltype(Config::geometry(p_)) g_ = Config::geometry(p_);
  const unsigned lane_ = threadIdx.x % 32, warp_ = __shfl_sync(kAllLanes, threadIdx.x / 32, 0);
  const int rank_ = kSplit > 1 ? blockIdx.y : 0;
  const unsigned column_tiles_ = (g_.groups * g_.columns + kTileColumns - 1) / kTileColumns;
  const int tiles_ = unsigned(g_.rows + kTileRows - 1) / kTileRows * column_tiles_;
  const int first_step_ = rank_ * Config::kSteps / kSplit;
  const int steps_ =
      Config::kSteps % kSplit == 0 ? Config::kSteps / kSplit : (rank_ + 1) * Config::kSteps / kSplit - first_step_;

  const unsigned stages_ = (shared_memory_address() + 1023) & ~1023u;
  const Barrier full_{stage_at(kStages) + kExchangeBytes}, empty_ = full_[kStages];
  /// With two teams, one for each: the other team is through its products. In a cluster: the partial sums have come.
  const Barrier handover_ = empty_[kStages];
};

}  // namespace ingot::cuda
