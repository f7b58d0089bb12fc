#pragma once

// What the tensor-core kernels for attention share. A thread holds scores, and results, in the layout of mma.sync: two
// neighbouring columns out of every eight, in an upper and a lower row.

#include "backends/cuda/matrix/product.cuh"

namespace ingot::cuda {

constexpr float kLog2E = 1.44269504f;

struct AttentionShape {
  int batch, queries, keys, heads, heads_per_key_head;
};

/// A tensor of [batch, position, head, channel], or for the bias of [batch, head, query, key].
template <class T>
struct Strided4 {
  const T* first;
  long long strides[4];
};

__forceinline__ float minus_infinity() { return from_bits<float>(0xff800000); }

/// Where the thread's element `i` of one of its two rows is.
constexpr int place_in_row(int row, int i) { return i / 2 * 4 + row * 2 + i % 2; }

template <int kCount>
__forceinline__ float highest_in_row(const float (&scores)[kCount], int row) {
  float chains[2] = {scores[place_in_row(row, 0)], scores[place_in_row(row, 1)]};
#pragma unroll
  for (int i = 2; i < kCount / 2; ++i) chains[i % 2] = fmaxf(chains[i % 2], scores[place_in_row(row, i)]);
  return fmaxf(chains[0], chains[1]);
}

__forceinline__ float highest_over_quad(float value) {
  value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, 1));
  return fmaxf(value, __shfl_xor_sync(kAllLanes, value, 2));
}

/// What a row's sums are multiplied by, given the total of its weights. A row that sees no key gives zeros.
__forceinline__ float share_of(float total) { return total == 0 ? 0 : scalar::detail::fast_reciprocal(total); }

/// The weights of 16 keys as the A operand of the next product, which has the layout that they are already in. In
/// floats they are 8, and the product meets the even ones first.
template <class T, int kCount>
__forceinline__ uint4 weights_fragment(const float (&weights)[kCount], int key) {
  const float* own = weights + key / 2;
  if constexpr (scalar::kSame<T, float>) {
    return bit_cast<uint4>(Vector<float, 4>{own[0], own[2], own[1], own[3]});
  } else {
    Vector<T, 8> narrow;
#pragma unroll
    for (int i = 0; i < 8; ++i) narrow.at[i] = scalar::cast<T>(own[i]);
    return bit_cast<uint4>(narrow);
  }
}

/// Loads what the epilogue needs for one run of results, and then finishes that run.
template <class Epilogue>
class EpilogueOperands {
 public:
  template <class Params>
  __forceinline__ EpilogueOperands(const Params& p, int row, int column, int count) : run_{row, column, count, true} {
    columns_.load(p, run_);
    elements_.load(p, row, column, count);
  }

  template <class Params>
  __forceinline__ void finish(const Params& p, Status& status, Vector<float, Epilogue::kRun> sums, float share) const {
#pragma unroll
    for (float& sum : sums.at) sum *= share;
    finish_run<Epilogue>(p, status, run_, sums, columns_, {}, elements_);
  }

 private:
  Run run_;
  RunColumns<Epilogue> columns_;
  typename Epilogue::Elements elements_;
};

}  // namespace ingot::cuda
