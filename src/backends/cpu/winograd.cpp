// 3x3 convolution by Winograd's method: transform patches of the image, do 36 matrix products, and transform back.
// A third spatial axis is summed over in those products, like the channels.

#include "backends/cpu/simd/winograd.h"

#include <array>

#include "backends/cpu/panels.h"
#include "backends/cpu/window.h"

namespace ingot::cpu {
namespace {

using namespace simd;

bool gains_from_winograd(const Problem& problem) {
  // The transforms cost as much as some 16 channels of products, and the weights grow fourfold.
  constexpr int64_t kLeastChannels = 32, kLeastPatches = 16;
  if (!is_plain_conv(problem) || !has_packed_weights(problem)) return false;
  const Node& node = *head_of(problem);
  const Conv& conv = *node.op.as<Conv>();
  const Ints w = typical(node.inputs[1].shape()), result = typical(node.results[0].shape);
  if (w.size() < 4 || conv.groups != 1 || std::min(w.front(), w.back()) < kLeastChannels) return false;

  int64_t patches = count_of(Extents(result).first(w.size() - 3)), pixels = patches;
  for (const size_t axis : {w.size() - 3, w.size() - 2}) {
    if (w[axis] != 3 || conv.window.strides[axis - 1] != 1 || conv.window.dilations[axis - 1] != 1) return false;
    patches *= divide_up(result[axis], kPatchOutputs);
    pixels *= result[axis];
  }
  return patches >= kLeastPatches && 2 * pixels >= patches * kPatchOutputs * kPatchOutputs;
}

/// Along one axis: three weights to six points.
std::array<double, kPatchInputs> to_points(double g0, double g1, double g2) {
  constexpr double kNear = kNearPoint, kFar = kFarPoint;
  const auto at = [&](double point, double other) {
    return (g0 + point * (g1 + point * g2)) * (1 / (2 * point * point * (point * point - other * other)));
  };
  return {g0 * (1 / (kNear * kNear * kFar * kFar)),
          at(kNear, kFar),
          at(-kNear, kFar),
          at(kFar, kNear),
          at(-kFar, kNear),
          g2};
}

Panels panels_of(const Ints& w) { return {kPatchPoints, count_of(w) / w[0] / 9, w[0]}; }

/// [O, planes, 3, 3, C] -> 36 matrices of [planes * C, O]
Blob pack_weights(const Problem& /*problem*/, const Tensor& weights) {
  const Panels panels = panels_of(weights.shape);
  const int64_t channels = weights.shape.back(), count = panels.depth * panels.columns, point_stride = count + kPanel;
  std::vector<float> points(kPatchPoints * point_stride);
  for (int64_t i = 0; i < count; ++i) {
    const float* window = &weights.values<float>()[i / channels * 9 * channels + i % channels];
    const auto line = [&](int y) {
      return to_points(window[3 * y * channels], window[(3 * y + 1) * channels], window[(3 * y + 2) * channels]);
    };
    const std::array half{line(0), line(1), line(2)};
    for (int x = 0; x < kPatchInputs; ++x) {
      const auto column = to_points(half[0][x], half[1][x], half[2][x]);
      for (int y = 0; y < kPatchInputs; ++y)
        points[(y * kPatchInputs + x) * point_stride + i] = static_cast<float>(column[y]);
    }
  }
  const Ints strides{point_stride, 1, panels.depth};
  return panels.pack(points.data(),
                     {Ints{kPatchPoints, panels.depth, panels.columns}, {&strides, 1}, BlockWalk::Order::kept});
}

class WinogradKernel : public ShapedKernel {
 protected:
  using ShapedKernel::ShapedKernel;

  void prepare() override {
    const Ints w = shape(1);
    WindowRows::Geometry patches =
        geometry_of(head_->op.as<Conv>()->window, window_size(w), shape(0), strides(0), result_shape(), symbols_);
    height_ = patches.output[w.size() - 3], width_ = patches.output[w.size() - 2], channels_ = w.back();
    for (const size_t axis : {w.size() - 3, w.size() - 2}) {
      patches.size[axis - 1] = kPatchInputs;
      patches.strides[axis - 1] = kPatchOutputs;
      patches.output[axis] = divide_up(patches.output[axis], kPatchOutputs);
    }
    patches_ = WindowRows(patches, 0);
    panels_ = panels_of(w);
  }

  /// With patches enough, each thread takes batches of them through all three stages in its own cache. Otherwise
  /// the threads share each stage, so that the weights are read once.
  void compute(const Invocation& call) override {
    constexpr int64_t kBatchGroups = 4, kLeastGroups = 2;
    const int64_t groups = divide_up(patches_.pixels(), kRowGroup), threads = pool_.threads();
    if (groups < threads * kLeastGroups) return convolve(call, 0, patches_.pixels(), pool_);
    const int64_t batches = round_up(divide_up(groups, kBatchGroups), threads);
    pool_.run(batches, [&](int64_t batch) {
      const int64_t first = groups * batch / batches * kRowGroup;
      convolve(call, first, std::min(groups * (batch + 1) / batches * kRowGroup, patches_.pixels()) - first, serial_);
    });
  }

 private:
  /// Some patches at every point, on either side of the products. Strides are a line more than needed, so that the
  /// 36 points do not fall on one cache set.
  struct Stage {
    float* data;
    int64_t point_stride;
  };

  void convolve(const Invocation& call, int64_t first, int64_t count, ThreadPool& pool) const {
    thread_local Scratch scratch;
    const int64_t strips = divide_up(panels_.columns, kTileColumns), groups = divide_up(count, kRowGroup);
    const int64_t input_stride = round_up(count * panels_.depth, kPanel) + kPanel,
                  output_stride = strips * count * kTileColumns + kPanel;
    const Stage inputs{scratch.get<float>(kPatchPoints * (input_stride + output_stride)), input_stride};
    const Stage outputs{inputs.data + kPatchPoints * input_stride, output_stride};

    pool.for_ranges(count, 2 * kPatchPoints * panels_.depth, [&](int64_t begin, int64_t end) {
      read_patches(call, first + begin, end - begin, {inputs.data + begin * panels_.depth, input_stride});
    });
    multiply_points(address(call, 1), inputs, outputs, count, pool);
    pool.for_ranges(strips * groups, 2 * kPatchPoints * kRowGroup * kTileColumns, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t strip = task % strips, patch = task / strips * kRowGroup;
        write_patches(call, first + patch, std::min(kRowGroup, count - patch), strip * kTileColumns,
                      {outputs.data + (strip * count + patch) * kTileColumns, output_stride});
      }
    });
  }

  void read_patches(const Invocation& call, int64_t first, int64_t count, Stage to) const {
    RowTable table = patches_.table(address(call, 0), first, count);
    for (int64_t k = 0; k < panels_.depth; k += channels_, table.starts += kPatchPoints * table.pitch) {
      transform_inputs(table, channels_, to.data + k, to.point_stride, panels_.depth);
    }
  }

  void multiply_points(const float* weights, Stage inputs, Stage outputs, int64_t count, ThreadPool& pool) const {
    const Tiles tiles(kPatchPoints, count, panels_.columns, panels_.depth, pool.threads());
    tiles.run(pool, [&](const Tiles::Tile& tile, const Tiles::Tile& next) {
      const Box& box = tile.box;
      std::array<const float*, Tiles::kMaxRows> starts;
      for (int64_t i = 0; i < box.rows; ++i)
        starts[i] = inputs.data + tile.batch * inputs.point_stride + (box.row + i) * panels_.depth;
      Product product = panels_.product(weights, tile, next, {starts.data(), box.rows, box.rows, 1});
      product.sums = outputs.data + tile.batch * outputs.point_stride + box.column * count + box.row * kTileColumns;
      multiply_tile(product);
    });
  }

  void write_patches(const Invocation& call, int64_t first, int64_t count, int64_t column, Stage from) const {
    const int64_t across = divide_up(width_, kPatchOutputs), down = divide_up(height_, kPatchOutputs);
    const int64_t columns = std::min(kTileColumns, panels_.columns - column);
    float* pixels = tile_sums();
    for (int64_t patch = first, run = 0; patch < first + count; patch += run) {
      const int64_t plane = patch / across / down, y = patch / across % down * kPatchOutputs,
                    x = patch % across * kPatchOutputs;
      run = std::min(first + count - patch, across - patch % across);
      transform_outputs(from.data + (patch - first) * kTileColumns, from.point_stride, run, columns, pixels);
      for (int64_t line = 0; line < std::min(kPatchOutputs, height_ - y); ++line) {
        const Box box{(plane * height_ + y + line) * width_ + x, std::min(run * kPatchOutputs, width_ - x), column,
                      columns};
        epilogue_.run(call, box, {pixels + line * run * kPatchOutputs * kTileColumns, kTileColumns});
      }
    }
  }

  ThreadPool& serial_ = ThreadPool::with(1);
  WindowRows patches_;
  Panels panels_;
  int64_t height_ = 0, width_ = 0, channels_ = 0;
};

}  // namespace

const Family kWinograd{"winograd", gains_from_winograd, load<WinogradKernel>, pack_weights};

}  // namespace ingot::cpu
