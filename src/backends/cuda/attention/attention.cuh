#pragma once

// Attention in one pass over the keys, with a running maximum and sum for each query, so that no score reaches memory.
//
// A block has one head and a tile of queries. Its warps divide the queries and, where there are too few of those to
// fill the GPU, the keys too. Their partial results meet in shared memory, from where whole runs go through the
// epilogue.

#include "backends/cuda/kernels/ampere.cuh"
#include "backends/cuda/matrix/product.cuh"

namespace ingot::cuda {

/// A tensor of [batch, position, head, channel], or for the bias of [batch, head, query, key].
template <class T>
struct Strided4 {
  const T* first;
  long long strides[4];
};

struct AttentionShape {
  int queries, keys, heads, heads_per_key_head;
};

template <class Config, class Epilogue, class Params>
class FusedAttention {
  using T = typename Config::Element;
  static constexpr int kRowBlocks = Config::kWarpQueries / 16, kWarpKeys = Config::kWarpKeys,
                       kKeyWarps = Config::kKeyWarps;
  static constexpr int kTileQueries = Config::kQueryWarps * Config::kWarpQueries, kTileKeys = kKeyWarps * kWarpKeys;
  static constexpr int kThreads = 32 * Config::kQueryWarps * kKeyWarps;
  static constexpr int kDepth = (Config::kKeyChannels + 15) / 16 * 16, kWidth = (Config::kValueChannels + 15) / 16 * 16;
  static constexpr int kKeyPitch = 2 * kDepth + 16, kValuePitch = 2 * kWidth + 16;
  static constexpr int kStageBytes = kTileKeys * (kKeyPitch + kValuePitch);
  /// A partial result is a row of floats, and then its maximum and its sum.
  static constexpr int kPartialPitch = kWidth + 8;

  static constexpr float kLog2E = 1.44269504f;
  /// Without a bias the scores stay unscaled. With one they stay in natural units, since masks use the lowest float.
  static constexpr float kToBase2 = Config::kHasBias ? kLog2E : Config::kScale * kLog2E;

  using Scores = float[kRowBlocks][kWarpKeys / 2];

 public:
  __forceinline__ explicit FusedAttention(const Params& p) : p_(p) {}

  __forceinline__ void run() {
#pragma unroll
    for (float& maximum : maxima_) maximum = lowest();
    const int visible = Config::kCausal ? min(s_.keys, first_query_ + kTileQueries + s_.keys - s_.queries) : s_.keys;
    const int steps = (visible + kTileKeys - 1) / kTileKeys;
    wait_for_previous_kernel(p_);
    load_tile<kTileQueries, kDepth, Config::kKeyChannels>(queries_, Config::q(p_), head_, first_query_, s_.queries);
    load_keys_and_values(0);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const int first_key = step * kTileKeys + key_warp_ * kWarpKeys;
      Scores scores;
      start_scores(scores, first_key);
      await_copies<0>();
      if (Config::kStages > 1 && step + 1 < steps) load_keys_and_values(step + 1);
      if (adds_nothing(scores)) continue;
      const unsigned keys = stage_of(step) + key_warp_ * kWarpKeys * kKeyPitch;
      add_products(scores, keys);
      turn_into_weights(scores);
      add_values(scores, stage_of(step) + kTileKeys * kKeyPitch + key_warp_ * kWarpKeys * kValuePitch);
    }
    await_copies<0>();
    leave_partial_results();
    __syncthreads();
    finish();
  }

 private:
  static __forceinline__ float lowest() { return from_bits<float>(0xff800000); }
  static __forceinline__ float weight_of(float difference) { return scalar::detail::fast_exp2(difference * kToBase2); }

  __forceinline__ unsigned stage_of(unsigned step) const {
    return queries_ + kTileQueries * kKeyPitch + step % Config::kStages * kStageBytes;
  }
  /// The thread's rows are numbered by row block, then by half.
  __forceinline__ int tile_row(int row) const { return query_warp_ * Config::kWarpQueries + row * 8 + lane_ / 4; }

  template <int kLines, int kPadded, int kChannels>
  __forceinline__ void load_tile(unsigned to, const Strided4<T>& from, int head, int first, int extent) const {
    constexpr int kPieces = kPadded / 8;
    const T* origin = from.first + batch_ * from.strides[0] + head * from.strides[2];
#pragma unroll
    for (int i = 0; i < kLines * kPieces; i += kThreads) {
      const unsigned item = i + threadIdx.x, line = item / kPieces, channel = item % kPieces * 8;
      if (kLines * kPieces % kThreads != 0 && line >= kLines) break;
      const bool exists = first + int(line) < extent && channel < kChannels;
      const T* address = exists ? origin + (first + line) * from.strides[1] + channel * from.strides[3] : origin;
      const unsigned slot = to + line * (2 * kPadded + 16) + 2 * channel;
      if constexpr (Config::kAligned) {
        copy_async(slot, address, exists);
      } else {
        write_shared(slot,
                     bit_cast<uint4>(load_run<8, false>(address, from.strides[3], exists ? kChannels - channel : 0)));
      }
    }
  }

  __forceinline__ void load_keys_and_values(int step) const {
    const int head = unsigned(head_) / unsigned(s_.heads_per_key_head);
    load_tile<kTileKeys, kDepth, Config::kKeyChannels>(stage_of(step), Config::k(p_), head, step * kTileKeys, s_.keys);
    load_tile<kTileKeys, kWidth, Config::kValueChannels>(stage_of(step) + kTileKeys * kKeyPitch, Config::v(p_), head,
                                                         step * kTileKeys, s_.keys);
    commit_copies();
  }

  /// The bias, and minus infinity for keys that a query does not see.
  __forceinline__ void start_scores(Scores& scores, int first_key) const {
#pragma unroll
    for (int row = 0; row < 2 * kRowBlocks; ++row) {
      const int query = min(first_query_ + tile_row(row), s_.queries - 1);
      const int end = Config::kCausal ? query + 1 + s_.keys - s_.queries : s_.keys;
#pragma unroll
      for (int block = 0; block < kWarpKeys / 8; ++block) {
        const int key = first_key + block * 8 + lane_ % 4 * 2;
        Vector<float, 2> pair{};
        if constexpr (Config::kHasBias) {
          const auto [first, strides] = Config::bias(p_);
          const auto* address =
              first + batch_ * strides[0] + head_ * strides[1] + query * strides[2] + key * strides[3];
          if (key < end) {
            const auto stored = load_run<2, Config::kBiasInPairs>(address, strides[3], s_.keys - key);
            pair = {scalar::cast<float>(stored.at[0]), scalar::cast<float>(stored.at[1])};
          }
        }
#pragma unroll
        for (int i = 0; i < 2; ++i)
          scores[row / 2][block * 4 + row % 2 * 2 + i] = key + i < end ? pair.at[i] : lowest();
      }
    }
  }

  /// Whether a mask hides all these keys from all the warp's queries, so that their weights would be exactly zero.
  __forceinline__ bool adds_nothing(const Scores& scores) const {
    if constexpr (!Config::kCausal && !Config::kHasBias) return false;
    constexpr float kMasked = -1e37f, kSeen = -1e36f;
    bool hidden = true;
#pragma unroll
    for (int row = 0; row < 2 * kRowBlocks; ++row) {
      const float highest = row_maximum(scores, row);
      hidden &= highest == lowest() || (highest < kMasked && maxima_[row] > kSeen);
    }
    return __all_sync(kAllLanes, hidden);
  }

  static __forceinline__ float row_maximum(const Scores& scores, int row) {
    float highest = lowest();
#pragma unroll
    for (int i = 0; i < kWarpKeys / 4; ++i) highest = fmaxf(highest, scores[row / 2][i / 2 * 4 + row % 2 * 2 + i % 2]);
    return highest;
  }

  __forceinline__ void add_products(Scores& scores, unsigned keys) const {
    Scores products = {};
    Scores& sums = Config::kHasBias ? products : scores;
#pragma unroll
    for (int depth = 0; depth < 2 * kDepth; depth += 32) {
      uint4 q[kRowBlocks];
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) {
        const int line = query_warp_ * Config::kWarpQueries + block * 16;
        q[block] = load_matrices(queries_ + line * kKeyPitch + depth + a_fragment_offset(lane_, kKeyPitch));
      }
#pragma unroll
      for (int key = 0; key < kWarpKeys; key += 16) {
        const uint4 k = load_matrices(keys + key * kKeyPitch + depth + b_fragment_offset(lane_, kKeyPitch));
#pragma unroll
        for (int block = 0; block < kRowBlocks; ++block) {
          multiply_fragments<T, T>(sums[block] + key / 2, q[block], k.x, k.y);
          multiply_fragments<T, T>(sums[block] + key / 2 + 4, q[block], k.z, k.w);
        }
      }
    }
    if constexpr (Config::kHasBias) {
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) {
#pragma unroll
        for (int i = 0; i < kWarpKeys / 2; ++i) scores[block][i] += products[block][i] * Config::kScale;
      }
    }
  }

  __forceinline__ void turn_into_weights(Scores& scores) {
#pragma unroll
    for (int row = 0; row < 2 * kRowBlocks; ++row) {
      float maximum = fmaxf(maxima_[row], row_maximum(scores, row));
      maximum = fmaxf(maximum, __shfl_xor_sync(kAllLanes, maximum, 1));
      maximum = fmaxf(maximum, __shfl_xor_sync(kAllLanes, maximum, 2));
      const float base = maximum == lowest() ? 0 : maximum, decay = weight_of(maxima_[row] - base);
      maxima_[row] = maximum;
      totals_[row] *= decay;
#pragma unroll
      for (int i = 0; i < kWidth / 4; ++i) results_[row / 2][i / 2 * 4 + row % 2 * 2 + i % 2] *= decay;
#pragma unroll
      for (int i = 0; i < kWarpKeys / 4; ++i) {
        float& score = scores[row / 2][i / 2 * 4 + row % 2 * 2 + i % 2];
        score = weight_of(score - base);
        totals_[row] += score;
      }
    }
  }

  __forceinline__ void add_values(const Scores& weights, unsigned values) {
#pragma unroll
    for (int key = 0; key < kWarpKeys; key += 16) {
      uint4 a[kRowBlocks];
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) {
        Vector<T, 8> narrow;
#pragma unroll
        for (int i = 0; i < 8; ++i) narrow.at[i] = scalar::cast<T>(weights[block][key / 2 + i]);
        a[block] = bit_cast<uint4>(narrow);
      }
#pragma unroll
      for (int channel = 0; channel < kWidth; channel += 16) {
        const uint4 v =
            load_matrices<true>(values + key * kValuePitch + 2 * channel + a_fragment_offset(lane_, kValuePitch));
#pragma unroll
        for (int block = 0; block < kRowBlocks; ++block) {
          multiply_fragments<T, T>(results_[block] + channel / 2, a[block], v.x, v.y);
          multiply_fragments<T, T>(results_[block] + channel / 2 + 4, a[block], v.z, v.w);
        }
      }
    }
  }

  __forceinline__ float* partial_at(int key_warp, int line) const {
    return static_cast<float*>(__cvta_shared_to_generic(queries_)) + (key_warp * kTileQueries + line) * kPartialPitch;
  }

  __forceinline__ void leave_partial_results() {
#pragma unroll
    for (int row = 0; row < 2 * kRowBlocks; ++row) {
      float total = totals_[row] + __shfl_xor_sync(kAllLanes, totals_[row], 1);
      total += __shfl_xor_sync(kAllLanes, total, 2);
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
      typename Epilogue::Columns columns;
      typename Epilogue::Elements elements;
      columns.load(p_, 0, column, count);
      elements.load(p_, row, column, count);

      float maximum = lowest(), total = 0;
#pragma unroll
      for (int warp = 0; warp < kKeyWarps; ++warp) maximum = fmaxf(maximum, partial_at(warp, line)[kWidth]);
      Vector<float, kRun> sums{};
#pragma unroll
      for (int warp = 0; warp < kKeyWarps; ++warp) {
        const float* partial = partial_at(warp, line);
        const float weight = kKeyWarps == 1 ? 1 : weight_of(partial[kWidth] - (maximum == lowest() ? 0 : maximum));
        const auto values = load<kRun>(partial + column);
        total += weight * partial[kWidth + 1];
#pragma unroll
        for (int i = 0; i < kRun; ++i) sums.at[i] += weight * values.at[i];
      }
      const float share = total == 0 ? 0 : scalar::detail::fast_reciprocal(total);
#pragma unroll
      for (float& sum : sums.at) sum *= share;
      Epilogue::finish(p_, status, row, column, count, sums, columns, elements);
    }
    status.report(p_);
  }

  const Params& p_;
  const AttentionShape s_ = Config::shape(p_);
  const unsigned lane_ = threadIdx.x % 32, query_warp_ = threadIdx.x / 32 / kKeyWarps,
                 key_warp_ = threadIdx.x / 32 % kKeyWarps;
  const unsigned query_tiles_ = (s_.queries + kTileQueries - 1) / kTileQueries;
  /// Under a causal mask the last queries have the most work, so they start first.
  const int first_query_ = (query_tiles_ - 1 - blockIdx.x % query_tiles_) * kTileQueries;
  const int head_ = blockIdx.x / query_tiles_ % s_.heads, batch_ = blockIdx.x / query_tiles_ / s_.heads;
  const unsigned queries_ = shared_memory_address();

  float results_[kRowBlocks][kWidth / 2] = {};
  float maxima_[2 * kRowBlocks], totals_[2 * kRowBlocks] = {};
};

}  // namespace ingot::cuda
