#pragma once

// A 1 x 1 convolution and the depthwise one that reads it, with the wide tensor between them in shared memory only.
// A block has a tile of the output's pixels and a slice of its channels. Its warps compute that slice for all pixels
// under the tile's windows, the halo, on tensor cores. Then each thread convolves one patch, as in depthwise.cuh.
//
// The product's operands go from global memory straight into fragments. A quad's threads may take any steps of the sum
// as long as both operands agree, so each takes a contiguous run. The columns are dealt out likewise, so that a thread
// ends up with neighbouring channels.
//   Left(p, image, y, x, quad).read() -> the thread's kSteps * 4 channels of an input pixel
//   Right(p, slice, column, quad).read() -> the same for each of kFragments columns
//   Middle(p, image, slice, quad).read(sums) -> the thread's channels of one pixel of the wide tensor
//   Weights(p, slice, lane).read() -> [kTapRows][kTapColumns][kChannels]
//   Writer(p, image, slice, lane, patch row, patch column).write([kHeight][kWidth][kChannels])

#include "backends/cuda/generic/depthwise.cuh"
#include "backends/cuda/kernels/ampere.cuh"

namespace ingot::cuda {

template <class Config, class Left, class Right, class Middle, class Weights, class Writer>
class Expander {
 public:
  template <class Params>
  static __device__ __forceinline__ void run(const Params& p) {
    __shared__ Halo halo;
    const int slice = blockIdx.x % Config::kSlices, tile = blockIdx.x / Config::kSlices % kTiles;
    const int image = blockIdx.x / (Config::kSlices * kTiles);
    const int first_row = tile / Config::kTilesAcross * Config::kPatchRows;
    const int first_column = tile % Config::kTilesAcross * Config::kPatchColumns;
    const Corner corner{image, first_row * kRowStep - Config::kPadTop, first_column * kColumnStep - Config::kPadLeft};

    const int lane = threadIdx.x % kLanes, patch = scalar::min<int>(threadIdx.x / kLanes, kPatches - 1);
    const int row = patch / Config::kPatchColumns, column = patch % Config::kPatchColumns;
    const Right right(p, slice, threadIdx.x % 32 / 4, quad());
    const Middle middle(p, image, slice, quad());
    const Weights weights(p, slice, lane);
    const Writer writer(p, image, slice, lane, first_row + row, first_column + column);
    const int patch_offset = pinned(offset_of(row * kRowStep, column * kColumnStep) + lane * Config::kChannels);
    if (reaches_padding(corner)) clear(halo);

    Status status;
    expand(p, corner, right, middle, halo, status);
    __syncthreads();

    if (threadIdx.x < kPatches * kLanes) {
      typename Patch::Sums sums{};
      const auto rows =
          make_array<Patch::kRows>([&](int y) { return HaloRow{halo.at + patch_offset + offset_of(y, 0)}; });
      Patch::add_layer(weights, rows, sums, status);
      writer.write(status, sums);
    }
    status.report(p);
  }

 private:
  using T = typename Config::Stored;
  static constexpr int kSlice = Config::kSlice, kFragments = kSlice / 8, kLanes = kSlice / Config::kChannels;
  static constexpr int kTiles = Config::kTilesDown * Config::kTilesAcross;
  static constexpr int kPatches = Config::kPatchRows * Config::kPatchColumns;
  /// Between patches, in input pixels.
  static constexpr int kRowStep = Config::kHeight * Config::kRowStride,
                       kColumnStep = Config::kWidth * Config::kColumnStride;
  static constexpr int kHaloRows = Config::kPatchRows * kRowStep - Config::kRowStride + Config::kTapRows;
  static constexpr int kHaloColumns = Config::kPatchColumns * kColumnStep - Config::kColumnStride + Config::kTapColumns;

  /// A blank pixel after each patch, where that makes their distance odd, puts a warp's patches into different banks.
  static constexpr __device__ int skewed(int x) {
    return kColumnStep % 2 == 0 ? x + static_cast<unsigned>(x) / kColumnStep : x;
  }
  static constexpr __device__ int offset_of(int y, int x) { return (y * skewed(kHaloColumns) + skewed(x)) * kSlice; }

  using Halo = Vector<T, (kHaloRows * (kHaloColumns + kHaloColumns / kColumnStep * (1 - kColumnStep % 2))) * kSlice>;

  struct HaloRow {
    static constexpr int kColumns = kColumnStep - Config::kColumnStride + Config::kTapColumns;
    const T* first;

    __device__ __forceinline__ auto read(Status& /*status*/) const {
      const auto pixel = [&](int x) { return load_if<Config::kChannels>(true, first + offset_of(0, x)); };
      return bit_cast<Array<T, kColumns * Config::kChannels>>(make_array<kColumns>(pixel));
    }
  };
  using Patch = Depthwise<Config, Weights, HaloRow, Writer>;

  /// Where the halo begins, which may be outside the image.
  struct Corner {
    int image, y, x;
  };

  /// The input of one row of a fragment, and its place in the halo, or -1 in the padding.
  struct Pixel {
    Left left;
    int offset;
  };

  static __device__ __forceinline__ int quad() { return threadIdx.x % 4; }

  static __device__ __forceinline__ bool reaches_padding(const Corner& corner) {
    return corner.y < 0 || corner.x < 0 || corner.y + kHaloRows > Config::kImageHeight ||
           corner.x + kHaloColumns > Config::kImageWidth;
  }

  static __device__ __forceinline__ void clear(Halo& halo) {
    for (int i = threadIdx.x; i < sizeof(Halo) / sizeof(uint4); i += Config::kThreads) {
      reinterpret_cast<uint4*>(&halo)[i] = {};
    }
    __syncthreads();
  }

  /// Along an axis with one tile, the pixels are numbered without the padding.
  template <class Params>
  static __device__ __forceinline__ Pixel find_pixel(const Params& p, const Corner& corner, unsigned number) {
    const int y = number / Config::kComputedColumns + (Config::kTilesDown == 1 ? Config::kPadTop : 0);
    const int x = number % Config::kComputedColumns + (Config::kTilesAcross == 1 ? Config::kPadLeft : 0);
    const bool is_real = number < Config::kComputedRows * Config::kComputedColumns &&
                         is_index(corner.y + y, Config::kImageHeight) && is_index(corner.x + x, Config::kImageWidth);
    return {Left(p, corner.image, is_real ? corner.y + y : 0, is_real ? corner.x + x : 0, quad()),
            pinned(is_real ? offset_of(y, x) + quad() * 2 * kFragments : -1)};
  }

  /// Waits for the previous kernel, and fills the halo. In a round, a warp has kDepth fragments of 16 pixels.
  template <class Params>
  static __device__ __forceinline__ void expand(const Params& p, const Corner& corner, const Right& right,
                                                const Middle& middle, Halo& halo, Status& status) {
    constexpr int kDepth = Config::kDepth, kWarps = Config::kThreads / 32;
    using Words = Array<unsigned, 2 * Config::kSteps>;
    const auto find_pixels = [&](int round) {
      return make_array<2 * kDepth>([&](int i) {
        const unsigned fragment = (round * kDepth + i / 2) * kWarps + threadIdx.x / 32;
        return find_pixel(p, corner, fragment * 16 + i % 2 * 8 + threadIdx.x % 32 / 4);
      });
    };
    const auto run_round = [&](const Array<Pixel, 2 * kDepth>& pixels) {
      const auto a = make_array<2 * kDepth>([&](int i) { return bit_cast<Words>(pixels.at[i].left.read(status)); });
      const auto b = bit_cast<Array<Words, kFragments>>(right.read(status));
#pragma unroll
      for (int i = 0; i < 2 * kDepth; i += 2) {
        const auto sums = multiply(a.at[i], a.at[i + 1], b);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int offset = pixels.at[i + half].offset;
          if (offset < 0) continue;
          const auto mine = make_array<2 * kFragments>([&](int c) { return sums.at[c / 2].at[half * 2 + c % 2]; });
          store(halo.at + offset, bit_cast<Vector<T, 2 * kFragments>>(middle.read(status, mine)));
        }
      }
    };

    if constexpr (Config::kRounds == 1) {
      const auto pixels = find_pixels(0);
      wait_for_previous_kernel(p);
      run_round(pixels);
    } else {
      wait_for_previous_kernel(p);
#pragma unroll 1
      for (int round = 0; round < Config::kRounds; ++round) run_round(find_pixels(round));
    }
  }

  /// `upper` and `lower` are of the thread's two rows.
  template <class Words>
  static __device__ __forceinline__ auto multiply(const Words& upper, const Words& lower,
                                                  const Array<Words, kFragments>& b) {
    Array<Array<float, 4>, kFragments> sums{};
#pragma unroll
    for (int k = 0; k < 2 * Config::kSteps; k += 2) {
      const uint4 a{upper.at[k], lower.at[k], upper.at[k + 1], lower.at[k + 1]};
#pragma unroll
      for (int i = 0; i < kFragments; ++i) multiply_fragments<T, T>(sums.at[i].at, a, b.at[i].at[k], b.at[i].at[k + 1]);
    }
    return sums;
  }
};

}  // namespace ingot::cuda
