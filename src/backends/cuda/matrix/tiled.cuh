#pragma once

// Matrix products and convolutions of any geometry, on any GPU. All threads gather a tile's operands into a ring in
// shared memory, and each warp multiplies its part with mma.sync or, in the same layout, with plain arithmetic.
// For small problems, kWarpsDeep warps share the depth of each part.

#include "backends/cuda/matrix/product.cuh"
#include "backends/cuda/matrix/tile_output.cuh"
#include "backends/cuda/matrix/tiled_loader.cuh"

namespace ingot::cuda {

template <class Config, class Params>
class TiledProduct {
  using Epilogue = typename Config::Epilogue;
  using A = typename Config::A;
  using B = typename Config::B;
  using Sum = typename Epilogue::Sum;
  static constexpr int kRun = Epilogue::kRun, kStages = Config::kStages;
  static constexpr int kRowBlocks = Config::kWarpRows / 16, kWarpColumns = Config::kColumns;
  static constexpr int kTileRows = Config::kWarpsDown * Config::kWarpRows,
                       kTileColumns = Config::kWarpsAcross * kWarpColumns;
  static constexpr int kLayerWarps = Config::kWarpsDown * Config::kWarpsAcross, kWarpsDeep = Config::kWarpsDeep;
  static constexpr int kThreads = 32 * kLayerWarps * kWarpsDeep, kWarpDepthBytes = Config::kDepthBytes / kWarpsDeep;

  static constexpr int kPitch = Config::kDepthBytes, kStageBytes = (kTileRows + kTileColumns) * kPitch;
  static constexpr int kPieceLength = 16 / sizeof(A), kDepth = kPitch / sizeof(A);

  using Shape = decltype(Config::geometry(*static_cast<const Params*>(nullptr)));
  using LoaderOfA =
      LineLoader<A, RowOfA<A, Shape>, kTileRows, kPitch, kThreads, Config::kAAligned, Config::kAAlongDepth>;
  using LoaderOfB =
      LineLoader<B, ColumnOfB<B, Shape>, kTileColumns, kPitch, kThreads, Config::kBAligned, Config::kBAlongDepth>;
  using Sums = Sum[kRowBlocks][kWarpColumns / 2];

 public:
  __forceinline__ explicit TiledProduct(const Params& p) : p_(p) {
    unsigned group = group_;
#pragma unroll
    for (int i = g_.kGroupRank - 1; i >= 0; --i) {
      const auto& axis = g_.group_axes[i];
      a_ += group % axis.extent * axis.a_stride;
      b_ += group % axis.extent * axis.b_stride;
      group /= axis.extent;
    }
  }

  __forceinline__ void run() const {
    const LoaderOfA a(g_, a_, [&](int line) { return first_row_ + line; });
    const LoaderOfB b(g_, b_, [&](int line) { return first_column_ + column_of<kRun>(line); });
    if constexpr (Config::kConstantB) start_on_weights(b);
    wait_for_previous_kernel(p_);
#pragma unroll 1
    for (int step = 0; step < kStages - 1; ++step) {
      a.load(g_, stage_at(step), step);
      if constexpr (!Config::kConstantB) b.load(g_, stage_at(step) + kTileRows * kPitch, step);
      commit_copies();
    }
    Status status;
    Sums sums = {};
    if constexpr (Config::kEarlyElements) {
      auto output = begin_tile_output();
      multiply_tile(sums, a, b);
      finish(output, status, sums);
    } else {
      multiply_tile(sums, a, b);
      auto output = begin_tile_output();
      finish(output, status, sums);
    }
    status.report(p_);
  }

 private:
  __forceinline__ unsigned stage_at(unsigned stage) const { return base_ + stage * kStageBytes; }

  /// Fills the ring with weights. The blocks of a column of tiles share the work of calling the rest into the cache.
  __forceinline__ void start_on_weights(const LoaderOfB& b) const {
#pragma unroll 1
    for (int step = 0; step < kStages - 1; ++step) b.load(g_, stage_at(step) + kTileRows * kPitch, step);
    constexpr int kLine = 128 / sizeof(B);
    const int first = (kStages - 1) * kDepth / kLine, lines = (g_.taps * g_.channels + kLine - 1) / kLine - first;
    ColumnOfB<B, Shape> column;
#pragma unroll 1
    for (int item = first_row_ / kTileRows * kThreads + threadIdx.x; item < kTileColumns * lines;
         item += row_tiles_ * kThreads) {
      column.begin(g_, b_, first_column_ + item / lines);
      asm volatile(
          "prefetch.global.L2 [%0];" ::"l"(column.at(g_, {g_, unsigned(first + item % lines) * kLine}).address));
    }
  }

  static __forceinline__ uint4 rounded(uint4 words) {
    if constexpr (scalar::kSame<A, float>) {
      asm("cvt.rna.tf32.f32 %0, %0; cvt.rna.tf32.f32 %1, %1; cvt.rna.tf32.f32 %2, %2; cvt.rna.tf32.f32 %3, %3;"
          : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w));
    }
    return words;
  }

  __forceinline__ void multiply_on_tensor_cores(Sums& sums, unsigned stage) const {
    const unsigned first = layer_ * kWarpDepthBytes;
    const unsigned a_offset = swizzled<kPitch>(warp_row_ + lane_ % 16, first + lane_ / 16 * 16);
    const unsigned b_offset =
        swizzled<kPitch>(kTileRows + warp_column_ + lane_ / 16 * 8 + lane_ % 8, first + lane_ / 8 % 2 * 16);
#pragma unroll
    for (int depth = 0; depth < kWarpDepthBytes; depth += 32) {
      uint4 a[kRowBlocks];
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) {
        a[block] = rounded(load_matrices(stage + (a_offset ^ depth) + block * 16 * kPitch));
      }
#pragma unroll
      for (int column = 0; column < kWarpColumns; column += 16) {
        const uint4 b = rounded(load_matrices(stage + (b_offset ^ depth) + column * kPitch));
#pragma unroll
        for (int block = 0; block < kRowBlocks; ++block) {
          multiply_fragments<A, B>(sums[block] + column / 2, a[block], b.x, b.y);
          multiply_fragments<A, B>(sums[block] + column / 2 + 4, a[block], b.z, b.w);
        }
      }
    }
  }

  __forceinline__ void multiply_plainly(Sums& sums, unsigned stage) const {
#pragma unroll 1
    for (int depth = layer_ * kWarpDepthBytes; depth < (layer_ + 1) * kWarpDepthBytes; depth += 16) {
      const unsigned a_piece = stage + swizzled<kPitch>(warp_row_ + lane_ / 4, depth);
      Vector<A, kPieceLength> a[2 * kRowBlocks];
#pragma unroll
      for (int row = 0; row < 2 * kRowBlocks; ++row) {
        a[row] = bit_cast<Vector<A, kPieceLength>>(read_shared(a_piece + row * 8 * kPitch));
      }
#pragma unroll
      for (int column = 0; column < kWarpColumns / 4; ++column) {
        const unsigned b_piece = stage + swizzled<kPitch>(kTileRows + warp_column_ + lane_ % 4 * 2 + column % 2, depth);
        const auto b = bit_cast<Vector<B, kPieceLength>>(read_shared(b_piece + column / 2 * 8 * kPitch));
#pragma unroll
        for (int row = 0; row < 2 * kRowBlocks; ++row) {
          Sum& sum = sums[row / 2][column / 2 * 4 + row % 2 * 2 + column % 2];
#pragma unroll
          for (int i = 0; i < kPieceLength; ++i) sum += scalar::cast<Sum>(a[row].at[i]) * scalar::cast<Sum>(b.at[i]);
        }
      }
    }
  }

  __forceinline__ void multiply_tile(Sums& sums, const LoaderOfA& a, const LoaderOfB& b) const {
    Sums part = {};
    unsigned stage = stage_at(0), free_stage = stage_at(kStages - 1);
#pragma unroll 1
    for (int step = 0; step < steps_; ++step) {
      await_copies<kStages - 2>();
      a.load(g_, free_stage, step + kStages - 1);
      b.load(g_, free_stage + kTileRows * kPitch, step + kStages - 1);
      commit_copies();
      if constexpr (Config::kTensorCores) {
        multiply_on_tensor_cores(Config::kPromotionSteps > 0 ? part : sums, stage);
      } else {
        multiply_plainly(Config::kPromotionSteps > 0 ? part : sums, stage);
      }
      if constexpr (Config::kPromotionSteps > 0) {
        if ((step + 1) % Config::kPromotionSteps == 0 || step + 1 == steps_) promote(sums, part);
      }
      free_stage = stage;
      stage = stage == stage_at(kStages - 1) ? stage_at(0) : stage + kStageBytes;
    }
    await_copies<0>();
  }

  __forceinline__ auto begin_tile_output() const {
    const auto place = [this](unsigned thread_row, unsigned group) {
      const int row = first_row_ + warp_row_ + thread_row * 8 + lane_ / 4;
      const int column = first_column_ + warp_column_ + (group * 4 + lane_ % 4) * kRun;
      return Run{row + (g_.groups_side_by_side ? 0 : group_ * g_.rows),
                 column + (g_.groups_side_by_side ? group_ * g_.columns : 0), g_.columns - column, row < g_.rows};
    };
    return begin_output<Config, kRowBlocks, kWarpsDeep>(p_, place, layer_);
  }

  /// Warps that share a depth exchange their sums through the ring, once all are through with it.
  template <class Output>
  __forceinline__ void finish(Output& output, Status& status, const Sums& sums) const {
    output.settle();
    if constexpr (kWarpsDeep > 1) {
      constexpr unsigned kLayerBytes = 16 * 32 * kLayerWarps, kPartialPitch = kLayerBytes * kWarpsDeep;
      const unsigned partials = base_ + threadIdx.x % (32 * kLayerWarps) * 16;
      output.share(sums, layer_, partials, kPartialPitch,
                   [](int owner, unsigned to, uint4 words) { write_shared(to + owner * kLayerBytes, words); });
      __syncthreads();
      output.finish_shared(status, partials + layer_ * kLayerBytes, kPartialPitch);
    } else {
      output.finish(status, sums);
    }
  }

  const Params& p_;
  const Shape g_ = Config::geometry(p_);
  const unsigned base_ = computed_once(shared_memory_address());
  const unsigned lane_ = threadIdx.x % 32, warp_ = threadIdx.x / 32 % kLayerWarps;
  const unsigned layer_ = kWarpsDeep > 1 ? threadIdx.x / 32 / kLayerWarps : 0;
  const int steps_ = (g_.taps * g_.channels + kDepth - 1) / kDepth;
  const int warp_row_ = warp_ / Config::kWarpsAcross * Config::kWarpRows,
            warp_column_ = warp_ % Config::kWarpsAcross * kWarpColumns;
  const unsigned column_tiles_ = (g_.columns + kTileColumns - 1) / kTileColumns,
                 row_tiles_ = (g_.rows + kTileRows - 1) / kTileRows;
  const int first_column_ = blockIdx.x % column_tiles_ * kTileColumns,
            first_row_ = blockIdx.x / column_tiles_ % row_tiles_ * kTileRows;
  const int group_ = g_.groups == 1 ? 0 : blockIdx.x / column_tiles_ / row_tiles_;
  const A* a_ = Config::a(p_);
  const B* b_ = Config::b(p_);
};

}  // namespace ingot::cuda
