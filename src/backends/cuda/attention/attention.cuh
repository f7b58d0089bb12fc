#pragma once

// Attention in one pass over the keys, with a running maximum and sum for each query, so that no score reaches memory.
//
// A block has one head and a tile of queries. Its warps divide the queries and, where there are too few of those to
// fill the GPU, the keys too. Their partial results meet in shared memory, from where whole runs go through the
// epilogue.

#include "backends/cuda/attention/operands.cuh"

namespace ingot::cuda {

template <class Config, class Operands, class Epilogue, class Params>
class FusedAttention {
  static constexpr int kRowBlocks = Config::kWarpQueries / 16, kWarpKeys = Config::kWarpKeys,
                       kKeyWarps = Config::kKeyWarps;
  static constexpr int kTileQueries = Config::kQueryWarps * Config::kWarpQueries, kTileKeys = kKeyWarps * kWarpKeys;
  static constexpr int kThreads = 32 * Config::kQueryWarps * kKeyWarps;
  static constexpr int kWidth = Config::kWidth;
  /// A partial result is a row of floats, and then its maximum and its sum.
  static constexpr int kPartialPitch = kWidth + 8;

  /// Without a bias the scores stay unscaled. With one they stay in natural units, since masks use the lowest float.
  static constexpr float kToBase2 = Config::kHasBias ? kLog2E : Config::kScale * kLog2E;

  /// The first step has nothing to compare with, and a causal block already stops after its last visible keys.
  static constexpr bool kMaySkip = Config::kHasBias && !Config::kCausal && Config::kStages > 1;

  using Scores = float[kRowBlocks][kWarpKeys / 2];

 public:
  __forceinline__ explicit FusedAttention(const Params& p) : p_(p) {}

  __forceinline__ void run() {
#pragma unroll
    for (float& maximum : maxima_) maximum = minus_infinity();
    const int visible = Config::kCausal ? min(s_.keys, first_query_ + kTileQueries + s_.keys - s_.queries) : s_.keys;
    const int all_steps = (s_.keys + kTileKeys - 1) / kTileKeys;
    int steps = (max(visible, 0) + kTileKeys - 1) / kTileKeys;
    const int key_head = unsigned(head_) / unsigned(s_.heads_per_key_head);
    Operands operands(p_, {batch_, head_, key_head, first_query_, s_.queries, s_.keys, steps, query_warp_, key_warp_});
    operands.start();
    if constexpr (Config::kHiddenKeysScore) hidden_score_ = Config::hidden_score(p_);
    Scores bias;
    if constexpr (Config::kHasBias) load_bias(bias, first_key(0));
#pragma unroll 1
    for (int step = 0;; ++step) {
      if (step == steps) {
        if (!Config::kHiddenKeysScore || step == all_steps || !__syncthreads_or(notices_hidden_keys())) break;
        operands.extend_to(steps = all_steps);
        load_bias(bias, first_key(step));
      }
      operands.await(step);
      const bool skips = kMaySkip && step > 0 && operands.unanimous(is_hidden(bias));
      Scores scores = {};
      if (!skips) {
        operands.add_scores(scores, step);
        complete_scores(scores, bias, first_key(step));
      }
      if (Config::kHasBias && step + 1 < steps) load_bias(bias, first_key(step + 1));
      if (skips) continue;
      turn_into_weights(scores);
      operands.add_values(results_, scores, step);
    }
    operands.stop();
    leave_partial_results();
    __syncthreads();
    finish();
  }

 private:
  static __forceinline__ float weight_of(float difference) { return scalar::detail::fast_exp2(difference * kToBase2); }

  __forceinline__ int first_key(int step) const { return step * kTileKeys + key_warp_ * kWarpKeys; }
  /// The thread's rows are numbered by row block, then by half.
  __forceinline__ int tile_row(int row) const { return query_warp_ * Config::kWarpQueries + row * 8 + lane_ / 4; }

  __forceinline__ int query_of(int row) const { return min(first_query_ + tile_row(row), s_.queries - 1); }
  /// How many keys a query sees.
  __forceinline__ int end_of(int query) const { return Config::kCausal ? query + 1 + s_.keys - s_.queries : s_.keys; }

  __forceinline__ void load_bias(Scores& bias, int first_key) const {
    if constexpr (Config::kHasBias) {
      const auto [first, strides] = Config::bias(p_);
      const bool in_pairs = Config::kBiasMayPair && (strides[0] | strides[1] | strides[2]) % 2 == 0;
      if (in_pairs && (Config::kWholeSteps || first_key + kWarpKeys <= s_.keys)) {
        load_bias_of<true>(bias, first_key);
      } else {
        load_bias_of<false>(bias, first_key);
      }
    }
  }

  template <bool kWholePairs>
  __forceinline__ void load_bias_of(Scores& bias, int first_key) const {
    const auto [first, strides] = Config::bias(p_);
    const int first_own = first_key + lane_ % 4 * 2;
#pragma unroll
    for (int row = 0; row < 2 * kRowBlocks; ++row) {
      const auto* line =
          first + batch_ * strides[0] + head_ * strides[1] + query_of(row) * strides[2] + first_own * strides[3];
#pragma unroll
      for (int key = 0; key < kWarpKeys; key += 8) {
        float* pair = bias[row / 2] + key / 2 + row % 2 * 2;
        pair[0] = pair[1] = minus_infinity();
        if (!kWholePairs && !Config::kWholeSteps && first_own + key >= s_.keys) continue;
        const auto stored = load_run<2, kWholePairs>(line + key * strides[3], strides[3], s_.keys - first_own - key);
        pair[0] = scalar::cast<float>(stored.at[0]);
        pair[1] = scalar::cast<float>(stored.at[1]);
      }
    }
  }

  /// Whether the bias hides all these keys from the thread's queries, so that their weights would be exactly zero.
  __forceinline__ bool is_hidden(const Scores& bias) const {
    constexpr float kMasked = -1e37f, kSeen = -1e36f;
    bool hidden = true;
#pragma unroll
    for (int row = 0; row < 2 * kRowBlocks; ++row) {
      const float highest = highest_in_row(bias[row / 2], row % 2);
      hidden &= highest == minus_infinity() || (highest < kMasked && maxima_[row] > kSeen);
    }
    return hidden;
  }

  /// Keys with a finite hidden score count for a query that has found nothing far better, as under left padding.
  __forceinline__ bool notices_hidden_keys() const {
    bool notices = false;
#pragma unroll
    for (const float maximum : maxima_) notices |= weight_of(hidden_score_ - maximum) > 0;
    return notices;
  }

  /// Adds the bias, and replaces the scores of keys that a query does not see or that do not exist.
  __forceinline__ void complete_scores(Scores& scores, const Scores& bias, int first_key) const {
    if constexpr (Config::kHasBias) {
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) {
#pragma unroll
        for (int i = 0; i < kWarpKeys / 2; ++i) scores[block][i] = scores[block][i] * Config::kScale + bias[block][i];
      }
    }
    if ((Config::kWholeSteps && !Config::kCausal) || first_key + kWarpKeys <= end_of(first_query_)) return;
#pragma unroll
    for (int row = 0; row < 2 * kRowBlocks; ++row) {
      const int first_own = first_key + lane_ % 4 * 2, seen = end_of(query_of(row)) - first_own;
#pragma unroll
      for (int i = 0; i < kWarpKeys / 4; ++i) {
        const int key = i / 2 * 8 + i % 2;
        const bool is_scored = Config::kHiddenKeysScore && (Config::kWholeSteps || first_own + key < s_.keys);
        if (key >= seen) scores[row / 2][place_in_row(row % 2, i)] = is_scored ? hidden_score_ : minus_infinity();
      }
    }
  }

  __forceinline__ void turn_into_weights(Scores& scores) {
#pragma unroll
    for (int row = 0; row < 2 * kRowBlocks; ++row) {
      const float maximum = fmaxf(maxima_[row], highest_over_quad(highest_in_row(scores[row / 2], row % 2)));
      const float base = maximum == minus_infinity() ? 0 : maximum, decay = weight_of(maxima_[row] - base);
      maxima_[row] = maximum;
      totals_[row] *= decay;
#pragma unroll
      for (int i = 0; i < kWidth / 4; ++i) results_[row / 2][place_in_row(row % 2, i)] *= decay;
#pragma unroll
      for (int i = 0; i < kWarpKeys / 4; ++i) {
        float& score = scores[row / 2][place_in_row(row % 2, i)];
        score =
            Config::kHasBias ? weight_of(score - base) : scalar::detail::fast_exp2(score * kToBase2 - base * kToBase2);
        totals_[row] += score;
      }
    }
  }

  __forceinline__ float* partial_at(int key_warp, int line) const {
    return static_cast<float*>(__cvta_shared_to_generic(shared_memory_address())) +
           (key_warp * kTileQueries + line) * kPartialPitch;
  }

  __forceinline__ void leave_partial_results() {
#pragma unroll
    for (int row = 0; row < 2 * kRowBlocks; ++row) {
      const float total = over_quad(totals_[row]);
      float* partial = partial_at(key_warp_, tile_row(row));
#pragma unroll
      for (int block = 0; block < kWidth / 8; ++block) {
        store(partial + block * 8 + lane_ % 4 * 2, run_of<2>(results_[row / 2], row % 2, block));
      }
      if (lane_ % 4 == 0) store(partial + kWidth, Vector<float, 2>{maxima_[row], total});
    }
  }

  __forceinline__ void finish() const {
    constexpr int kRun = Epilogue::kRun, kRuns = (Config::kValueChannels + kRun - 1) / kRun;
    Status status;
#pragma unroll
    for (int first = 0; first < kTileQueries * kRuns; first += kThreads) {
      const unsigned item = first + threadIdx.x;
      const int line = item / kRuns, column = item % kRuns * kRun, count = Config::kValueChannels - column;
      if (line >= kTileQueries || first_query_ + line >= s_.queries) break;
      const int row = (batch_ * s_.queries + first_query_ + line) * s_.heads + head_;
      const EpilogueOperands<Epilogue> operands(p_, row, column, count);

      float maximum = minus_infinity(), total = 0;
#pragma unroll
      for (int warp = 0; warp < kKeyWarps; ++warp) maximum = fmaxf(maximum, partial_at(warp, line)[kWidth]);
      Vector<float, kRun> sums{};
#pragma unroll
      for (int warp = 0; warp < kKeyWarps; ++warp) {
        const float* partial = partial_at(warp, line);
        const float weight =
            kKeyWarps == 1 ? 1 : weight_of(partial[kWidth] - (maximum == minus_infinity() ? 0 : maximum));
        const auto values = load<kRun>(partial + column);
        total += weight * partial[kWidth + 1];
#pragma unroll
        for (int i = 0; i < kRun; ++i) sums.at[i] += weight * values.at[i];
      }
      operands.finish(p_, status, sums, share_of(total));
    }
    status.report(p_);
  }

  const Params& p_;
  const AttentionShape s_ = Config::shape(p_);
  const unsigned lane_ = threadIdx.x % 32, warp_ = __shfl_sync(kAllLanes, threadIdx.x / 32, 0);
  const unsigned query_warp_ = warp_ % Config::kQueryWarps, key_warp_ = kKeyWarps > 1 ? warp_ / Config::kQueryWarps : 0;
  const unsigned query_tiles_ = (s_.queries + kTileQueries - 1) / kTileQueries;
  /// Under a causal mask the last queries have the most work, so they start first.
  const int first_query_ = (query_tiles_ - 1 - blockIdx.x % query_tiles_) * kTileQueries;
  const int head_ = blockIdx.x / query_tiles_ % s_.heads, batch_ = blockIdx.x / query_tiles_ / s_.heads;

  float hidden_score_ = 0;
  float results_[kRowBlocks][kWidth / 2] = {};
  float maxima_[2 * kRowBlocks], totals_[2 * kRowBlocks] = {};
};

}  // namespace ingot::cuda
