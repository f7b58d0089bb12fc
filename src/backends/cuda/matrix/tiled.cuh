#pragma once

// Matrix products and convolutions of any geometry, on any GPU. All threads gather a tile's operands into a ring in
// shared memory, and each warp multiplies its part with mma.sync or, in the same layout, with plain arithmetic.

#include "backends/cuda/kernels/ampere.cuh"
#include "backends/cuda/matrix/product.cuh"

namespace ingot::cuda {

template <class Config, class Epilogue, class Params>
class TiledProduct {
  using A = typename Config::A;
  using B = typename Config::B;
  using Sum = typename Epilogue::Sum;
  static constexpr int kRun = Epilogue::kRun, kStages = Config::kStages;
  static constexpr int kRowBlocks = Config::kWarpRows / 16, kWarpColumns = Config::kWarpColumns;
  static constexpr int kTileRows = Config::kWarpsDown * Config::kWarpRows,
                       kTileColumns = Config::kWarpsAcross * kWarpColumns;
  static constexpr int kThreads = 32 * Config::kWarpsDown * Config::kWarpsAcross;

  /// A stage has kPieces of 16 bytes for each row and then each column. The gap keeps rows in different banks.
  static constexpr int kPieces = Config::kDepthBytes / 16, kPieceLength = 16 / sizeof(A),
                       kDepth = kPieces * kPieceLength;
  static constexpr int kPitch = Config::kDepthBytes + 16, kStageBytes = (kTileRows + kTileColumns) * kPitch;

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
    wait_for_previous_kernel(p_);
    const int steps = (g_.taps * g_.channels + kDepth - 1) / kDepth;
    Sums sums = {}, promoted = {};
#pragma unroll 1
    for (int step = 1 - kStages; step < steps; ++step) {
      if (step >= 0) await_copies<kStages - 2>();
      if (const int ahead = step + kStages - 1; ahead < steps) load_stage(ahead);
      commit_copies();
      if (step >= 0) multiply_stage(sums, stage_of(step));
      if constexpr (Config::kPromotionSteps > 0) {
        if ((step + 1) % Config::kPromotionSteps == 0 || step + 1 == steps) promote(promoted, sums);
      }
    }
    finish(Config::kPromotionSteps > 0 ? promoted : sums);
  }

 private:
  __forceinline__ unsigned stage_of(unsigned step) const {
    return shared_memory_address() + step % kStages * kStageBytes;
  }

  template <class T>
  struct Element {
    const T* address;
    bool exists;
  };

  __forceinline__ Element<A> a_element(int row, unsigned depth) const {
    const auto window = g_.window_of(row);
    const unsigned tap = g_.taps == 1 ? 0 : depth / unsigned(g_.channels);
    const auto place = g_.place_of(tap);
    Element<A> element{a_ + (depth - tap * g_.channels) * g_.a_channel_stride,
                       row < g_.rows && depth < g_.taps * g_.channels};
#pragma unroll
    for (int i = 0; i < g_.kRank; ++i) {
      const auto& axis = g_.axes[i];
      const unsigned spread = window.along[i] + place.along[i] * axis.dilation, at = spread / axis.input_dilation;
      if (i > 0) element.exists &= at < axis.in && spread % axis.input_dilation == 0;
      element.address += int(at) * axis.a_stride;
    }
    return element;
  }

  __forceinline__ Element<B> b_element(int column, unsigned depth) const {
    const unsigned tap = g_.taps == 1 ? 0 : depth / unsigned(g_.channels);
    const auto place = g_.place_of(tap);
    Element<B> element{b_ + column * g_.b_column_stride + (depth - tap * g_.channels) * g_.b_channel_stride,
                       column < g_.columns && depth < g_.taps * g_.channels};
#pragma unroll
    for (int i = 1; i < g_.kRank; ++i) element.address += place.along[i] * g_.axes[i].b_stride;
    return element;
  }

  /// Fills kLines lines of a stage. Neighbouring threads go along the depth, or else across the lines.
  template <class T, int kLines, bool kAligned, bool kAlongDepth, class Locate>
  __forceinline__ void load_lines(unsigned to, int step, const T* anywhere, Locate locate) const {
#pragma unroll
    for (int first = 0; first < kLines * kPieces; first += kThreads) {
      const unsigned item = first + threadIdx.x;
      if (kLines * kPieces % kThreads != 0 && item >= kLines * kPieces) break;
      const int line = kAlongDepth ? item / kPieces : item % kLines,
                piece = kAlongDepth ? item % kPieces : item / kLines;
      const unsigned slot = to + line * kPitch + piece * 16, depth = step * kDepth + piece * kPieceLength;
      if constexpr (kAligned) {
        const Element<T> element = locate(line, depth);
        copy_async(slot, element.exists ? element.address : anywhere, element.exists);
      } else {
        Vector<T, kPieceLength> values{};
#pragma unroll
        for (int i = 0; i < kPieceLength; ++i) {
          if (const Element<T> element = locate(line, depth + i); element.exists) values.at[i] = *element.address;
        }
        write_shared(slot, bit_cast<uint4>(values));
      }
    }
  }

  __forceinline__ void load_stage(int step) const {
    load_lines<A, kTileRows, Config::kAAligned, Config::kAAlongDepth>(
        stage_of(step), step, a_, [&](int line, unsigned depth) { return a_element(first_row_ + line, depth); });
    load_lines<B, kTileColumns, Config::kBAligned, Config::kBAlongDepth>(
        stage_of(step) + kTileRows * kPitch, step, b_,
        [&](int line, unsigned depth) { return b_element(first_column_ + column_of<kRun>(line), depth); });
  }

  static __forceinline__ uint4 rounded(uint4 words) {
    if constexpr (scalar::kSame<A, float>) {
      asm("cvt.rna.tf32.f32 %0, %0; cvt.rna.tf32.f32 %1, %1; cvt.rna.tf32.f32 %2, %2; cvt.rna.tf32.f32 %3, %3;"
          : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w));
    }
    return words;
  }

  __forceinline__ void multiply_on_tensor_cores(Sums& sums, unsigned a_lines, unsigned b_lines) const {
#pragma unroll
    for (int depth = 0; depth < Config::kDepthBytes; depth += 32) {
      uint4 a[kRowBlocks];
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) {
        a[block] = rounded(load_matrices(a_lines + block * 16 * kPitch + depth + a_fragment_offset(lane_, kPitch)));
      }
#pragma unroll
      for (int column = 0; column < kWarpColumns; column += 16) {
        const uint4 b = rounded(load_matrices(b_lines + column * kPitch + depth + b_fragment_offset(lane_, kPitch)));
#pragma unroll
        for (int block = 0; block < kRowBlocks; ++block) {
          multiply_fragments<A, B>(sums[block] + column / 2, a[block], b.x, b.y);
          multiply_fragments<A, B>(sums[block] + column / 2 + 4, a[block], b.z, b.w);
        }
      }
    }
  }

  __forceinline__ void multiply_plainly(Sums& sums, unsigned a_lines, unsigned b_lines) const {
#pragma unroll 1
    for (int depth = 0; depth < Config::kDepthBytes; depth += 16) {
      Vector<A, kPieceLength> a[2 * kRowBlocks];
#pragma unroll
      for (int row = 0; row < 2 * kRowBlocks; ++row) {
        a[row] = bit_cast<Vector<A, kPieceLength>>(read_shared(a_lines + (row * 8 + lane_ / 4) * kPitch + depth));
      }
#pragma unroll
      for (int column = 0; column < kWarpColumns / 4; ++column) {
        const int line = column / 2 * 8 + lane_ % 4 * 2 + column % 2;
        const auto b = bit_cast<Vector<B, kPieceLength>>(read_shared(b_lines + line * kPitch + depth));
#pragma unroll
        for (int row = 0; row < 2 * kRowBlocks; ++row) {
          Sum& sum = sums[row / 2][column / 2 * 4 + row % 2 * 2 + column % 2];
#pragma unroll
          for (int i = 0; i < kPieceLength; ++i) sum += scalar::cast<Sum>(a[row].at[i]) * scalar::cast<Sum>(b.at[i]);
        }
      }
    }
  }

  __forceinline__ void multiply_stage(Sums& sums, unsigned stage) const {
    const unsigned a_lines = stage + warp_row_ * kPitch, b_lines = stage + (kTileRows + warp_column_) * kPitch;
    if constexpr (Config::kTensorCores) {
      multiply_on_tensor_cores(sums, a_lines, b_lines);
    } else {
      multiply_plainly(sums, a_lines, b_lines);
    }
  }

  __forceinline__ void finish(const Sums& sums) const {
    const int group_row = g_.groups_side_by_side ? 0 : group_ * g_.rows;
    const int group_column = g_.groups_side_by_side ? group_ * g_.columns : 0;
    const int first_row = first_row_ + warp_row_ + lane_ / 4;
    Status status;
    const auto locate = [&](int i, int run) {
      const int column = first_column_ + warp_column_ + (run * 4 + lane_ % 4) * kRun, row = first_row + i * 8;
      return Run{group_row + row, group_column + column, g_.columns - column, row < g_.rows};
    };
    typename Epilogue::Rows rows[2 * kRowBlocks];
#pragma unroll
    for (int i = 0; i < 2 * kRowBlocks; ++i) rows[i].load(p_, locate(i, 0).row_exists ? locate(i, 0).row : 0);
#pragma unroll
    for (int run = 0; run < kWarpColumns / (4 * kRun); ++run) {
      RunColumns<Epilogue> columns;
      typename Epilogue::Elements elements[2 * kRowBlocks];
      columns.load(p_, locate(0, run));
#pragma unroll
      for (int i = 0; i < 2 * kRowBlocks; ++i) {
        if (const Run at = locate(i, run); at.exists()) elements[i].load(p_, at.row, at.column, at.count);
      }
#pragma unroll
      for (int i = 0; i < 2 * kRowBlocks; ++i) {
        finish_run<Epilogue>(p_, status, locate(i, run), run_of<kRun>(sums[i / 2], i % 2, run), columns, rows[i],
                             elements[i]);
      }
    }
    status.report(p_);
  }

  const Params& p_;
  const decltype(Config::geometry(p_)) g_ = Config::geometry(p_);
  const unsigned lane_ = threadIdx.x % 32, warp_ = threadIdx.x / 32;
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
