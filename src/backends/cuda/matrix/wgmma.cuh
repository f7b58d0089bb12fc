#pragma once

// Matrix products and convolutions with constant weights, on Hopper.
//
// A team of warpgroups multiplies a tile, from the stages of wgmma_ring.cuh. Two teams take tiles in turn, so that
// one's epilogue hides behind the other's products. For small problems, the blocks of a cluster instead split the depth
// of one tile.
//
// A sequel is a second product over the first one's columns. The team then takes all the tiles of its rows, and
// multiplies each finished tile straight from its registers.

#include "backends/cuda/matrix/tile_output.cuh"
#include "backends/cuda/matrix/wgmma_ring.cuh"

namespace ingot::cuda {

template <class Config, class Params>
class WgmmaProduct {
  using Ring = WgmmaRing<Config, Params>;
  using Cursor = typename Ring::Cursor;
  using Sequel = typename Config::Sequel;
  using Sum = typename Config::Epilogue::Sum;
  static constexpr int kChunkBytes = Config::kChunkBytes, kSplit = Config::kSplit;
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
#pragma unroll 1
        for (unsigned turn = warp_ / kTeamWarps; ring_.has_turn(turn); turn += kTeams) {
          Cursor at = ring_.start_of(turn);
          compute_tile(turn, at, status);
        }
      }
      status.report(ring_.p);
    }
  }

 private:
  static __forceinline__ unsigned long long operand_at(unsigned address) {
    const unsigned long long operand = describe_operand<kChunkBytes>(address);
    return static_cast<unsigned long long>(computed_once(operand >> 32)) << 32 | computed_once(operand);
  }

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
      ring_.release_if(step > 0, previous);
      previous = at.stage;
    }
    issued();
    wgmma_wait<0>();
    ring_.release_if(true, previous);
  }

  __forceinline__ void multiply_stage(Sums& sums, unsigned stage, int step) const {
    const auto a = a_ + stage * (Config::kStageBytes / 16);
    const auto b =
        b_ + (Config::kResidentBytes > 0 ? step * (Ring::kWeightBytes / 16) : stage * (Config::kStageBytes / 16));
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
  template <class Output>
  __forceinline__ void multiply_steps(Sums& sums, unsigned turn, Cursor& at, int first, int last,
                                      Output& output) const {
    const auto issued = [&] {
      if (last < ring_.steps) return;
      if constexpr (kTeams > 1) ring_.handover()[(turn + 1) % kTeams].arrive_if(threadIdx.x % 32 == 0);
      if constexpr (Config::kPromotionSteps == 0) output.settle();
    };
    consume<1>(at, last - first, [&](unsigned stage, int step) { multiply_stage(sums, stage, first + step); }, issued);
#pragma unroll
    for (auto& block : sums) pin(block);
  }

  template <class Output>
  __forceinline__ void multiply_tile(Sums& sums, unsigned turn, Cursor& at, Output& output) const {
    if (kTeams > 1 && turn > 0) ring_.handover()[turn % kTeams].wait((turn - 1) / kTeams);
    if constexpr (Config::kPromotionSteps == 0) {
      multiply_steps(sums, turn, at, 0, ring_.steps, output);
    } else {
#pragma unroll 1
      for (int first = 0; first < ring_.steps; first += Config::kPromotionSteps) {
        Sums part = {};
        multiply_steps(part, turn, at, first, min(first + Config::kPromotionSteps, ring_.steps), output);
        promote(sums, part);
      }
      output.settle();
    }
  }

  /// Where a thread's runs of a tile go, in a result of `columns`. `Settings` is the Config or its Sequel.
  template <class Settings>
  __forceinline__ auto output_of(unsigned turn, int columns) const {
    const auto place = [this, columns, tile = ring_.tile_of(turn)](unsigned thread_row, unsigned group) {
      constexpr int kRun = Settings::Epilogue::kRun;
      const unsigned lane = threadIdx.x % 32, block = warp_ % kTeamWarps / 4 * kRowBlocks + thread_row / 2;
      const int row = tile.first_row + block * 64 + warp_ % 4 * 16 + thread_row % 2 * 8 + lane / 4;
      const int column = tile.first_column + (group * 4 + lane % 4) * kRun;
      Run run{row, column, columns % Settings::kColumns == 0 ? kRun : columns - column, row < ring_.g.rows};
      if constexpr (Config::kSharedRows) {
        const auto& axis = ring_.g.axes[ring_.g.kRank - 1];
        const unsigned margin = (axis.kernel - 1) * axis.dilation, line = unsigned(row) / unsigned(axis.out);
        run.row_exists &= row - line * axis.out < axis.out - margin;
        run.row -= line * margin;
      }
      return run;
    };
    return begin_output<Settings, kRowBlocks, kSplit>(ring_.p, place, ring_.rank);
  }

  template <class... Hand>
  __forceinline__ void compute_tile(unsigned turn, Cursor& at, Status& status, Hand... hand) const {
    auto output = output_of<Config>(turn, ring_.g.groups * ring_.g.columns);
    Sums sums = {};
    multiply_tile(sums, turn, at, output);
    if constexpr (kSplit > 1) {
      constexpr unsigned kPitch = 16 * 32 * kTeamWarps;
      const unsigned partials = ring_.partial_sums() + 16 * threadIdx.x;
      output.share(sums, ring_.rank, partials, kPitch, [&](int owner, unsigned to, uint4 words) {
        send(in_block(to, owner), words, in_block(ring_.handover().address, owner));
      });
      ring_.handover().wait(0);
      output.finish_shared(status, partials, kPitch);
    } else {
      output.finish(status, sums, hand...);
    }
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
      auto* first = fragments[unit / 2 % kRowBlocks] + unit / (2 * kRowBlocks) * kRunFragments;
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
    auto output = output_of<Sequel>(first_turn, Sequel::kResultColumns);
    typename Sequel::Epilogue::Sum totals[kRowBlocks][Sequel::kColumns / 2] = {};
    Cursor at = ring_.start_of(first_turn);
#pragma unroll 1
    for (unsigned i = 0; i < ring_.column_tiles; ++i) continue_tile(totals, first_turn + i, at, status);
    output.settle();
    output.finish(status, totals);
  }

  const Ring ring_;
  const unsigned warp_ = computed_once(threadIdx.x / 32);
  /// The operands of the first stage.
  const unsigned long long a_ = operand_at(ring_.stage_at(0) + warp_ % kTeamWarps / 4 * kRowBlocks * 64 * kChunkBytes),
                           b_ = operand_at(ring_.weights_at(0, 0));
};

}  // namespace ingot::cuda
