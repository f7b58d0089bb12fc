#pragma once

// Attention on Hopper, arranged so that the copy engine, the tensor cores and the exponentials all work at once. The
// ideas are FlashAttention-3's (Shah and others, 2024).
//
// A block stays for many tiles, each one head's kTeams x 64 queries. One thread feeds rings of queries, keys and values
// through the copy engine, running ahead into later tiles. A team is a warpgroup with 64 queries. The teams take turns
// to start their products, so that one's softmax falls beside another's products. With kOverlaps a team also computes
// one step's softmax while its product with the previous step's values runs.
//
// A bias may vary only along the keys, as a padding mask does. One more warp stages it beside them.

#include "backends/cuda/attention/scores.cuh"
#include "backends/cuda/kernels/hopper.cuh"

namespace ingot::cuda {

/// Slots in shared memory that are filled and emptied in order. `use` counts them over the whole kernel.
template <int kSlots, int kSlotBytes>
struct Ring {
  static constexpr int kBytes = kSlots * kSlotBytes, kBarriers = 2 * kSlots;
  unsigned first;
  Barrier barriers;

  __forceinline__ unsigned at(unsigned use) const { return first + use % kSlots * kSlotBytes; }
  __forceinline__ Barrier full(unsigned use) const { return barriers[use % kSlots]; }
  __forceinline__ Barrier empty(unsigned use) const { return barriers[kSlots + use % kSlots]; }

  __forceinline__ void initialize(int fillers, int readers) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) full(slot).initialize(fillers), empty(slot).initialize(readers);
  }
  __forceinline__ void await_room(unsigned use) const {
    if (use >= kSlots) empty(use).wait(use / kSlots - 1);
  }
  __forceinline__ void await(unsigned use) const { full(use).wait(use / kSlots); }
  /// A reader is a warp.
  __forceinline__ void release(unsigned use) const {
    if (threadIdx.x % 32 == 0) empty(use).arrive();
  }
};

template <class Config, class Epilogue, class Params>
class PipelinedAttention {
  using T = typename Config::Element;
  static constexpr int kTeams = Config::kTeams, kKeys = Config::kKeys, kStages = Config::kStages;
  static constexpr int kTileQueries = 64 * kTeams, kWidth = Config::kWidth;
  static constexpr int kLineBytes = 128, kKeySlabs = Config::kDepth / 64, kValueSlabs = kWidth / 64;
  static constexpr int kQuerySlabBytes = kTileQueries * kLineBytes, kSlabBytes = kKeys * kLineBytes;
  /// A bias for each key, and then whether any of them is not zero.
  static constexpr int kBiasPitch = kKeys + 4;
  /// A warp turns 8 rows of 32 results at a time from pairs into runs.
  static constexpr int kResultPitch = 40;

  static constexpr float kToBase2 = Config::kScale * kLog2E;
  /// Weights may reach 2 to this power before a row's reference is raised. That makes rescaling the results rare.
  static constexpr float kSlack = 8;

  using Scores = float[kKeys / 2];
  using Weights = uint4[kKeys / 16];

  struct Tile {
    int batch, head, first_query, steps;
    /// Where hidden keys have a finite score, it counts for a query whose own keys are all masked too.
    bool scores_hidden_keys;
  };

  /// Of a thread's two rows. References are in base 2.
  struct Rows {
    float references[2] = {minus_infinity(), minus_infinity()}, totals[2] = {}, decays[2];
    float results[kWidth / 2] = {};
  };

 public:
  __forceinline__ explicit PipelinedAttention(const Params& p) : p_(p) {}

  __forceinline__ void run() {
    if (warp_ == 4 * kTeams && elect_one()) {
      prefetch_map(Config::q(p_));
      prefetch_map(Config::k(p_));
      prefetch_map(Config::v(p_));
      queries_.initialize(1, 4 * kTeams);
      keys_.initialize(1, 4 * kTeams);
      values_.initialize(1, 4 * kTeams);
      if constexpr (Config::kHasBias) biases_.initialize(1, 4 * kTeams);
      publish_barriers();
    }
    __syncthreads();
    if (warp_ >= 4 * kTeams) {
      if constexpr (kTeams > 1) give_up_registers<Config::kFeederRegisters>();
      wait_for_previous_kernel(p_);
      if (warp_ == 4 * kTeams && elect_one()) feed();
      if constexpr (Config::kHasBias) {
        if (warp_ == 4 * kTeams + 1) stage_biases();
      }
    } else {
      if constexpr (kTeams > 1) claim_registers<Config::kTeamRegisters>();
      if (team_ == kTeams - 1) pass_turn();
      wait_for_previous_kernel(p_);
      Status status;
      for_each_tile([&](const Tile& tile, unsigned turn, unsigned use) { compute_tile(tile, turn, use, status); });
      status.report(p_);
    }
  }

 private:
  /// In base 2. Past 1e30 any two floats are infinitely far apart in effect, so those are shifted and do not overflow.
  static __forceinline__ float in_base_2(float bias) { return bias + fminf(fmaxf(bias, -1e30f), 1e30f) * (kLog2E - 1); }

  __forceinline__ float bias_of(const Tile& tile, int key) const {
    const auto [first, strides] = Config::bias(p_);
    return scalar::cast<float>(first[tile.batch * strides[0] + tile.head * strides[1] + key * strides[3]]);
  }

  /// A head's tiles go last, first, last but one and so on, so that under a causal mask any two in a row are equal
  /// work.
  __forceinline__ Tile tile_at(unsigned number) const {
    const unsigned place = number % query_tiles_, heads = s_.heads;
    Tile tile{.batch = int(number / query_tiles_ / heads),
              .head = int(number / query_tiles_ % heads),
              .first_query = int(place % 2 ? place / 2 : query_tiles_ - 1 - place / 2) * kTileQueries};
    if constexpr (Config::kHiddenKeysScore) {  // Every query sees the first key.
      tile.scores_hidden_keys = !(Config::hidden_score(p_) < bias_of(tile, 0) - 1e20f);
    }
    const bool stops_early = Config::kCausal && !tile.scores_hidden_keys;
    const unsigned seen = stops_early ? min(s_.keys, tile.first_query + kTileQueries + s_.keys - s_.queries) : s_.keys;
    tile.steps = (seen + kKeys - 1) / kKeys;
    return tile;
  }

  /// Calls `visit(tile, turn, use)`, where `use` counts the steps of earlier tiles. A block takes kSpan tiles in a row.
  /// Odd steps of the plan go backward, to start on what the step before has left in the cache.
  template <class Visit>
  __forceinline__ void for_each_tile(const Visit& visit) const {
    const unsigned tiles = query_tiles_ * s_.heads * s_.batch;
#pragma unroll 1
    for (unsigned turn = 0, use = 0;; ++turn) {
      const unsigned number = (turn / Config::kSpan * gridDim.x + blockIdx.x) * Config::kSpan + turn % Config::kSpan;
      if (number >= tiles) break;
      const Tile tile = tile_at(p_.step & 1 ? tiles - 1 - number : number);
      visit(tile, turn, use);
      use += tile.steps;
    }
  }

  // ---- The feeding warps

  template <int kSlabs, int kBytes, class Slots>
  static __forceinline__ void fill(const Slots& ring, unsigned use, const TensorMap* map, int position, int head,
                                   int batch) {
    ring.await_room(use);
    ring.full(use).arrive_expecting(kSlabs * kBytes);
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab)
      copy_tile(ring.at(use) + slab * kBytes, map, {slab * 64, position, head, batch}, ring.full(use));
  }

  /// In the order of their use: with kOverlaps, a step's keys come before the values of the step before it.
  __forceinline__ void feed() const {
    for_each_tile([&](const Tile& tile, unsigned turn, unsigned use) {
      const int key_head = unsigned(tile.head) / unsigned(s_.heads_per_key_head);
      const auto fill_keys = [&](int step) {
        fill<kKeySlabs, kSlabBytes>(keys_, use + step, Config::k(p_), step * kKeys, key_head, tile.batch);
      };
      fill_keys(0);
      fill<kKeySlabs, kQuerySlabBytes>(queries_, turn, Config::q(p_), tile.first_query, tile.head, tile.batch);
      int step = 0;
#pragma unroll 1
      do {
        if (Config::kOverlaps && step + 1 < tile.steps) fill_keys(step + 1);
        fill<kValueSlabs, kSlabBytes>(values_, use + step, Config::v(p_), step * kKeys, key_head, tile.batch);
        if (!Config::kOverlaps && step + 1 < tile.steps) fill_keys(step + 1);
      } while (++step < tile.steps);
    });
  }

  static __forceinline__ float* floats_at(unsigned address) {
    return static_cast<float*>(__cvta_shared_to_generic(address));
  }

  __forceinline__ void stage_biases() const {
    constexpr int kEach = (kKeys + 31) / 32;
    for_each_tile([&](const Tile& tile, unsigned /*turn*/, unsigned use) {
      int step = 0;
#pragma unroll 1
      do {
        float biases[kEach];
#pragma unroll
        for (int i = 0; i < kEach; ++i) biases[i] = bias_of(tile, min(step * kKeys + i * 32 + int(lane_), s_.keys - 1));
        biases_.await_room(use + step);
        float* staged = floats_at(biases_.at(use + step));
        bool matters = tile.scores_hidden_keys;
#pragma unroll
        for (int i = 0; i < kEach; ++i) {
          if (i * 32 + lane_ < kKeys) staged[i * 32 + lane_] = in_base_2(biases[i]);
          matters |= biases[i] != 0;
        }
        staged[kKeys] = __any_sync(kAllLanes, matters);
        __syncwarp();
        if (lane_ == 0) biases_.full(use + step).arrive();
      } while (++step < tile.steps);
    });
  }

  // ---- The teams

  __forceinline__ void take_turn() const {
    if constexpr (kTeams > 1) sync_threads(1 + team_, 256);
  }
  __forceinline__ void pass_turn() const {
    if constexpr (kTeams > 1) asm volatile("bar.arrive %0, 256;" ::"r"(1 + (team_ + 1) % kTeams) : "memory");
  }

  __forceinline__ void start_scores(Scores& scores, unsigned turn, unsigned use) const {
    const auto q = describe_operand<kLineBytes>(queries_.at(turn) + team_ * 64 * kLineBytes);
    const auto k = describe_operand<kLineBytes>(keys_.at(use));
    keys_.await(use);
    take_turn();
    wgmma_begin();
    Config::template multiply<false>(scores, q, k);
#pragma unroll
    for (int depth = 16; depth < Config::kKeyChannels; depth += 16) {
      Config::multiply(scores, q + (depth / 64 * kQuerySlabBytes + depth % 64 * 2) / 16,
                       k + (depth / 64 * kSlabBytes + depth % 64 * 2) / 16);
    }
    wgmma_commit();
  }

  __forceinline__ void start_results(Rows& rows, const Weights& weights, unsigned use) const {
    // The descriptor's second field, which is 1 so far, becomes the distance between slabs of channels.
    const auto v = describe_operand<kLineBytes>(values_.at(use)) + ((kSlabBytes / 16 - 1) << 16);
    values_.await(use);
    pin(rows.results);
    wgmma_begin();
#pragma unroll
    for (int key = 0; key < kKeys; key += 16)
      Config::multiply_transposed(rows.results, weights[key / 16], v + key * kLineBytes / 16);
    wgmma_commit();
  }

  __forceinline__ void await_results(Rows& rows, unsigned use) const {
    wgmma_wait<0>();
    pin(rows.results);
    values_.release(use);
  }

  /// Returns what the scores are then still to be multiplied by.
  __forceinline__ float add_bias(Scores& scores, unsigned use) const {
    float factor = kToBase2;
    if constexpr (Config::kHasBias) {
      biases_.await(use);
      const float* staged = floats_at(biases_.at(use));
      if (staged[kKeys] != 0) {
        factor = 1;
#pragma unroll
        for (int key = 0; key < kKeys; key += 8) {
          const auto pair = load<2>(staged + key + lane_ % 4 * 2);
#pragma unroll
          for (int i = 0; i < 4; ++i) scores[key / 2 + i] = scores[key / 2 + i] * kToBase2 + pair.at[i % 2];
        }
      }
      __syncwarp();
      biases_.release(use);
    }
    return factor;
  }

  /// From the step's key number `end` on.
  __forceinline__ void replace_scores(Scores& scores, int row, int end, float score) const {
    const int own_end = end - int(lane_ % 4 * 2);
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      if (i / 2 * 8 + i % 2 >= own_end) scores[place_in_row(row, i)] = score;
    }
  }

  /// Hides the keys that a query does not see, or that do not exist.
  __forceinline__ void hide_keys(Scores& scores, const Tile& tile, int step) const {
    const int existing = s_.keys - step * kKeys;
    if constexpr (Config::kCausal) {
      const int seen_by_all = existing - s_.queries + tile.first_query + int(warp_) * 16 + 1;
      if (min(seen_by_all, existing) >= kKeys) return;
      float hidden = minus_infinity();
      if constexpr (Config::kHiddenKeysScore) {
        if (tile.scores_hidden_keys) hidden = in_base_2(Config::hidden_score(p_));
      }
#pragma unroll
      for (int row = 0; row < 2; ++row) replace_scores(scores, row, seen_by_all + row * 8 + lane_ / 4, hidden);
      if (!tile.scores_hidden_keys) return;
    }
    if (Config::kWholeSteps || existing >= kKeys) return;
    const int end = Config::kLastKeys > 0 ? Config::kLastKeys : existing;
#pragma unroll
    for (int row = 0; row < 2; ++row) replace_scores(scores, row, end, minus_infinity());
  }

  /// Follows the wait for the scores.
  __forceinline__ void turn_into_weights(Scores& scores, Rows& rows, const Tile& tile, unsigned use, int step) const {
    pin(scores);
    keys_.release(use + step);
    const float factor = add_bias(scores, use + step);
    hide_keys(scores, tile, step);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float highest = highest_over_quad(highest_in_row(scores, row)) * factor, old = rows.references[row];
      rows.references[row] = highest > old + kSlack ? highest : old;
      const float base = rows.references[row] == minus_infinity() ? 0 : rows.references[row];
      rows.decays[row] = scalar::detail::fast_exp2(old - base);
      float totals[2] = {rows.totals[row] * rows.decays[row], 0};
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        float& score = scores[place_in_row(row, i)];
        score = scalar::detail::fast_exp2(score * factor - base);
        totals[i % 2] += score;
      }
      rows.totals[row] = totals[0] + totals[1];
    }
  }

  static __forceinline__ void narrow(Weights& weights, const Scores& scores) {
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      uint4& words = weights[key / 16] = weights_fragment<T>(scores, key);
      asm volatile(""
                   : "+r"(words.x), "+r"(words.y), "+r"(words.z),
                     "+r"(words.w));  // Or they are made among the products.
    }
  }

  static __forceinline__ void decay_results(Rows& rows) {
    if (!__any_sync(kAllLanes, rows.decays[0] != 1 || rows.decays[1] != 1)) return;
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) rows.results[i] *= rows.decays[i / 2 % 2];
  }

  __forceinline__ void compute_tile(const Tile& tile, unsigned turn, unsigned use, Status& status) const {
    Rows rows;
    Weights weights;
    const auto take_step = [&](int step, bool follows_another) {
      const bool overlaps = Config::kOverlaps && follows_another;
      Scores scores;
      start_scores(scores, turn, use + step);
      if (overlaps) start_results(rows, weights, use + step - 1);
      pass_turn();
      overlaps ? wgmma_wait<1>() : wgmma_wait<0>();
      if (step + 1 == tile.steps) queries_.release(turn);
      turn_into_weights(scores, rows, tile, use, step);
      if (overlaps) {
        // This wait passes at once. Its branch keeps the assembler from moving the next one ahead of the softmax.
        pin(scores);
        values_.await(use + step - 1);
        await_results(rows, use + step - 1);
      }
      narrow(weights, scores);
      if (follows_another) decay_results(rows);
    };
    const auto add_results = [&](int step) {
      start_results(rows, weights, use + step);
      await_results(rows, use + step);
    };

    queries_.await(turn);
    take_step(0, false);
    if constexpr (!Config::kOneStep) {
#pragma unroll 1
      for (int step = 1; step < tile.steps; ++step) {
        if (!Config::kOverlaps) add_results(step - 1);
        take_step(step, true);
      }
    }
    add_results(tile.steps - 1);
    finish(rows, tile, status);
  }

  __forceinline__ void finish(const Rows& rows, const Tile& tile, Status& status) const {
    static_assert(Epilogue::kRun == 8);
    float* line = floats_at(biases_.first + biases_.kBytes) + (warp_ * 8 + lane_ / 4) * kResultPitch;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float share = share_of(over_quad(rows.totals[row]));
      const int query = tile.first_query + warp_ * 16 + row * 8 + lane_ / 4;
#pragma unroll
      for (int first = 0; first < Config::kValueChannels; first += 32) {
        __syncwarp();
#pragma unroll
        for (int block = 0; block < 4; ++block)
          store(line + block * 8 + lane_ % 4 * 2, run_of<2>(rows.results, row, first / 8 + block));
        __syncwarp();
        const int column = first + lane_ % 4 * 8;
        if (query >= s_.queries || column >= Config::kValueChannels) continue;
        const int result_row = (tile.batch * s_.queries + query) * s_.heads + tile.head;
        EpilogueOperands<Epilogue>(p_, result_row, column, Config::kValueChannels - column)
            .finish(p_, status, load<8>(line + lane_ % 4 * 8), share);
      }
    }
  }

  const Params& p_;
  const AttentionShape s_ = Config::shape(p_);
  const unsigned lane_ = threadIdx.x % 32, warp_ = __shfl_sync(kAllLanes, threadIdx.x / 32, 0), team_ = warp_ / 4;
  const unsigned query_tiles_ = unsigned(s_.queries + kTileQueries - 1) / kTileQueries;

  static constexpr int kBarrierBytes = 512;
  const Ring<Config::kQueryStages, kKeySlabs * kQuerySlabBytes> queries_{
      (shared_memory_address() + kBarrierBytes + 1023) & ~1023u, {shared_memory_address()}};
  const Ring<kStages, kKeySlabs * kSlabBytes> keys_{queries_.first + queries_.kBytes,
                                                    queries_.barriers[queries_.kBarriers]};
  const Ring<kStages, kValueSlabs * kSlabBytes> values_{keys_.first + keys_.kBytes, keys_.barriers[keys_.kBarriers]};
  const Ring<kStages, Config::kHasBias ? 4 * kBiasPitch : 0> biases_{values_.first + values_.kBytes,
                                                                     values_.barriers[values_.kBarriers]};
};

}  // namespace ingot::cuda
