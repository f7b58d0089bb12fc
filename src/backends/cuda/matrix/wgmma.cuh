#pragma once

// Matrix products and convolutions with constant weights, on Hopper.
//
// A team of warpgroups multiplies a tile, from the stages of wgmma_ring.cuh. Two teams take tiles in turn, so that
// one's epilogue hides behind the other's products. For small problems, the blocks of a cluster instead split the depth
// of one tile.
//
// A sequel is a second product over the first one's columns. The team then takes all the tiles of its rows, and
// multiplies each finished tile straight from its registers.

#include "backends/cuda/matrix/wgmma_output.cuh"
#include "backends/cuda/matrix/wgmma_ring.cuh"

namespace ingot::cuda {

template <class Config, class Params>
class WgmmaProduct {
  using Ring = WgmmaRing<Config, Params>;
  using Cursor = typename Ring::Cursor;
  using Sequel = typename Config::Sequel;
  using Output = WgmmaOutput<Config, Config, Ring>;
  using Sum = typename Config::Epilogue::Sum;
  static constexpr int kRun = Config::Epilogue::kRun, kChunkBytes = Config::kChunkBytes, kSplit = Config::kSplit;
  static constexpr int kTeams = Config::kTeams, kRowBlocks = Config::kRowBlocks, kTeamWarps = Ring::kTeamWarps;

  using Sums = Sum[kRowBlocks][Config::kColumns / 2];

 public:
  __forceinline__ explicit WgmmaProduct(const Params& p) : ring_(p) {}

  __forceinline__ void run() {
    const bool feeds = warp_ == kTeams * kTeamWarps;
    if (feeds && elect_one()) {
      ring_.initialize();
      if constexpr (Config::kPeers == 1) ring_.start_on_weights();
    }
    __syncthreads();
    if constexpr (kSplit * Config::kPeers > 1) {
      cluster_arrive();
      cluster_wait();
    }
    if (warp_ >= kTeams * kTeamWarps) {
      if constexpr (Config::kMovesRegisters) give_up_registers<40>();
      if (feeds && elect_one()) {
        if constexpr (Config::kPeers > 1) ring_.start_on_weights();
        ring_.feed();
      }
    } else {
      if constexpr (Config::kMovesRegisters) claim_registers<232>();
      wait_for_previous_kernel(ring_.p);
      Status status;
      if constexpr (Sequel::kExists) {
        for (unsigned turn = 0; ring_.has_turn(turn); turn += ring_.column_tiles) compute_band(turn, status);
      } else {
        for (unsigned turn = warp_ / kTeamWarps; ring_.has_turn(turn); turn += kTeams) {
          Cursor at = ring_.start_of(turn);
          compute_tile(turn, at, status, [](int, const auto&) {});
        }
      }
      status.report(ring_.p);
    }
  }

 private:
  /// Has `issue(stage, step)` multiply `count` stages, and waits for the results. `issued` is called ahead of that
  /// wait.
  template <int kUnroll, class Issue, class Issued>
  __forceinline__ void consume(Cursor& at, int count, Issue issue, Issued issued) const {
    unsigned previous = 0;
#pragma unroll kUnroll
    for (int step = 0; step < count; ++step, at.advance()) {
      ring_.await(at);
      wgmma_begin();
      issue(at.stage, step);
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) ring_.release(previous);
      previous = at.stage;
    }
    issued();
    wgmma_wait<0>();
    ring_.release(previous);
  }

  __forceinline__ void multiply_stage(Sums& sums, unsigned stage, int step) const {
    const auto a =
        describe_operand<kChunkBytes>(ring_.stage_at(stage) + warp_ % kTeamWarps / 4 * kRowBlocks * 64 * kChunkBytes);
    const auto b = describe_operand<kChunkBytes>(ring_.weights_at(stage, step));
    const int a_chunk_bytes =
        Config::kSharedRows ? ring_.g.axes[ring_.g.kRank - 1].dilation * kChunkBytes : Ring::kBoxBytes;
#pragma unroll
    for (int chunk = 0; chunk < Config::kStageChunks; ++chunk) {
#pragma unroll
      for (int depth = 0; depth < kChunkBytes; depth += 32) {
#pragma unroll
        for (int block = 0; block < kRowBlocks; ++block) {
          Config::multiply(sums[block], a + (chunk * a_chunk_bytes + block * 64 * kChunkBytes + depth) / 16,
                           b + (chunk * Ring::kWeightChunkBytes + depth) / 16);
        }
      }
    }
  }

  /// Multiplies the steps [first, last) of a tile.
  __forceinline__ void multiply_steps(Sums& sums, unsigned turn, Cursor& at, int first, int last) const {
    consume<1>(
        at, last - first, [&](unsigned stage, int step) { multiply_stage(sums, stage, first + step); },
        [&] {
          if (kTeams > 1 && last == ring_.steps && threadIdx.x % 32 == 0)
            ring_.handover()[(turn + 1) % kTeams].arrive();
        });
#pragma unroll
    for (auto& block : sums) pin(block);
  }

  __forceinline__ void multiply_tile(Sums& sums, unsigned turn, Cursor& at) const {
    if (kTeams > 1 && turn > 0) ring_.handover()[turn % kTeams].wait((turn - 1) / kTeams);
    if constexpr (Config::kPromotionSteps == 0) {
      multiply_steps(sums, turn, at, 0, ring_.steps);
    } else {
#pragma unroll 1
      for (int first = 0; first < ring_.steps; first += Config::kPromotionSteps) {
        Sums part = {};
        multiply_steps(part, turn, at, first, min(first + Config::kPromotionSteps, ring_.steps));
        promote(sums, part);
      }
    }
  }

  template <int kLength, class Block>
  static __forceinline__ auto unit_of(const Block (&sums)[kRowBlocks], int unit) {
    return run_of<kLength>(sums[unit % Output::kThreadRows / 2], unit % 2, unit / Output::kThreadRows);
  }

  template <class Hand>
  __forceinline__ void compute_tile(unsigned turn, Cursor& at, Status& status, Hand hand) const {
    Output output(ring_, ring_.tile_of(turn), ring_.g.groups * ring_.g.columns);
    Sums sums = {};
    multiply_tile(sums, turn, at);
    if constexpr (kSplit > 1) {
      exchange(sums);
      output.finish(status, [&](int unit) { return total_of(unit); }, hand);
    } else {
      output.finish(status, [&](int unit) { return unit_of<kRun>(sums, unit); }, hand);
    }
  }

  // ---- A split depth

  __forceinline__ unsigned partial_at(int sender, int own_unit, int piece) const {
    return ring_.partial_sums() +
           (((sender * Output::kOwnUnits + own_unit) * (kRun / 4) + piece) * 32 * kTeamWarps + threadIdx.x) * 16;
  }

  /// Sends each unit's partial sums to the block that finishes it, and waits for the others to do the same.
  __forceinline__ void exchange(const Sums& sums) const {
#pragma unroll
    for (int unit = 0; unit < Output::kUnits; ++unit) {
      const auto pieces = bit_cast<Vector<uint4, kRun / 4>>(unit_of<kRun>(sums, unit));
      const int owner = unit / Output::kOwnUnits;
#pragma unroll
      for (int piece = 0; piece < kRun / 4; ++piece) {
        send(in_block(partial_at(ring_.rank, unit % Output::kOwnUnits, piece), owner), pieces.at[piece],
             in_block(ring_.handover().address, owner));
      }
    }
    ring_.handover().wait(0);
  }

  __forceinline__ Vector<Sum, kRun> total_of(int own_unit) const {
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

  // ---- A sequel

  /// Each 8 bytes of a run, with those of the row 8 below, are a fragment for 32 bytes of the sequel's depth.
  /// Its weights are packed in the order that this gives.
  template <class Totals>
  __forceinline__ void continue_tile(Totals& totals, unsigned turn, Cursor& at, Status& status) const {
    constexpr int kRunFragments = sizeof(typename Config::Epilogue::Handed) / 8;
    constexpr int kChunkFragments = Sequel::kChunkBytes / 32, kStageFragments = Sequel::kStageChunks * kChunkFragments;
    int fragments[kRowBlocks][Sequel::kSteps * kStageFragments][4];
    compute_tile(turn, at, status, [&](int unit, const auto& values) {
      const auto words = bit_cast<Vector<int, 2 * kRunFragments>>(values);
      auto* first = fragments[unit % Output::kThreadRows / 2] + unit / Output::kThreadRows * kRunFragments;
#pragma unroll
      for (int i = 0; i < 2 * kRunFragments; ++i) first[i / 2][i % 2 * 2 + unit % 2] = words.at[i];
    });
    const auto pin_operands = [&] {
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) {
        pin(totals[block]);
#pragma unroll
        for (auto& fragment : fragments[block]) pin(fragment);
      }
    };
    const auto issue = [&](unsigned stage, int step) {
      const auto b = describe_operand<Sequel::kChunkBytes>(ring_.stage_at(stage));
#pragma unroll
      for (int i = 0; i < kStageFragments; ++i) {
        const int offset = i / kChunkFragments * Sequel::kColumns * Sequel::kChunkBytes + i % kChunkFragments * 32;
#pragma unroll
        for (int block = 0; block < kRowBlocks; ++block) {
          Sequel::multiply(totals[block], bit_cast<uint4>(fragments[block][step * kStageFragments + i]),
                           b + offset / 16);
        }
      }
    };
    pin_operands();
    consume<Sequel::kSteps>(at, Sequel::kSteps, issue, [] {});
    pin_operands();
  }

  __forceinline__ void compute_band(unsigned first_turn, Status& status) const {
    WgmmaOutput<Config, Sequel, Ring> output(ring_, ring_.tile_of(first_turn), Sequel::kResultColumns);
    typename Sequel::Epilogue::Sum totals[kRowBlocks][Sequel::kColumns / 2] = {};
    Cursor at = ring_.start_of(first_turn);
#pragma unroll 1
    for (unsigned i = 0; i < ring_.column_tiles; ++i) continue_tile(totals, first_turn + i, at, status);
    output.finish(
        status, [&](int unit) { return unit_of<Sequel::Epilogue::kRun>(totals, unit); }, [](int, const auto&) {});
  }

  const Ring ring_;
  const unsigned warp_ = __shfl_sync(kAllLanes, threadIdx.x / 32, 0);
};

}  // namespace ingot::cuda
