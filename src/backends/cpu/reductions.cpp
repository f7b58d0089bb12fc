// Reduce, Softmax and Normalize on dense f32.

#include <array>

#include "backends/cpu/kernel.h"

namespace ingot::cpu {
namespace {

/// Reduces the middle of [outer, extent, inner]. A long axis goes in passes over chunks of a fixed size: that gives
/// the threads work, keeps sums accurate, and makes the result the same for any number of threads.
class ReduceKernel : public ShapedKernel {
 protected:
  using ShapedKernel::ShapedKernel;

  void prepare() override {
    const Ints x = shape(0), &axes = head_->op.as<Reduce>()->axes;
    outer_ = count_of(Extents(x).first(axes.front()));
    extent_ = count_of(Extents(x).subspan(axes.front(), axes.size()));
    inner_ = count_of(Extents(x).subspan(axes.back() + 1));
  }

  void compute(const Invocation& call) override {
    thread_local std::array<Scratch, 2> partial;
    const int64_t chunk = inner_ == 1 ? 16384 : 256;
    const float* x = address(call, 0);
    int64_t extent = extent_;
    for (int pass = 0; extent > chunk; ++pass, extent = divide_up(extent, chunk)) {
      auto* sums = partial[pass % 2].get<float>(outer_ * divide_up(extent, chunk) * inner_);
      reduce_chunks(sums, x, extent, chunk);
      x = sums;
    }
    void* result = dense_result(call);
    reduce_chunks(static_cast<float*>(result), x, extent, chunk);
    finish_dense_result(call, result);
  }

 private:
  void reduce_chunks(float* sums, const float* x, int64_t extent, int64_t chunk) const {
    constexpr int64_t kStrip = 256;
    const Combine combine = head_->op.as<Reduce>()->combine;
    const int64_t chunks = std::max<int64_t>(divide_up(extent, chunk), 1), strips = divide_up(inner_, kStrip);
    pool_.for_ranges(
        outer_ * chunks * strips, std::min(extent, chunk) * std::min(inner_, kStrip), [&](int64_t begin, int64_t end) {
          for (int64_t task = begin; task < end; ++task) {
            const int64_t line = task / strips, column = task % strips * kStrip, first = line % chunks * chunk;
            const float* from = x + (line / chunks * extent + first) * inner_ + column;
            const int64_t rows = std::min(chunk, extent - first);
            if (inner_ == 1) {
              sums[line] = simd::reduce_row(combine, from, rows);
            } else {
              simd::reduce_columns(combine, sums + line * inner_ + column, from, inner_, rows,
                                   std::min(kStrip, inner_ - column));
            }
          }
        });
  }

  int64_t outer_ = 0, extent_ = 0, inner_ = 0;
};

bool reduces_adjacent_axes(const Problem& problem) {
  if (!has_f32_head<Reduce>(problem)) return false;
  const Ints& axes = head_of(problem)->op.as<Reduce>()->axes;
  return !axes.empty() && axes.back() - axes.front() + 1 == std::ssize(axes);
}

/// Softmax and Normalize along the last axis. The epilogue follows a few rows at a time, while they are in the cache.
class RowwiseKernel : public ShapedKernel {
 protected:
  using ShapedKernel::ShapedKernel;

  void prepare() override {
    width_ = shape(0).back();
    rows_ = count_of(shape(0)) / width_;
  }

  void compute(const Invocation& call) override {
    const auto* normalize = head_->op.as<Normalize>();
    const int64_t batch = divide_up(BlockWalk::kTileElements, width_);
    pool_.for_ranges(rows_, 4 * width_, [&](int64_t begin, int64_t end) {
      thread_local Scratch scratch;
      auto* results = scratch.get<float>(batch * width_);
      for (int64_t first = begin; first < end; first += batch) {
        const int64_t rows = std::min(batch, end - first);
        for (int64_t row = 0; row < rows; ++row) {
          const float* x = address(call, 0) + (first + row) * width_;
          if (normalize) {
            simd::normalize_row(results + row * width_, x, width_, static_cast<float>(normalize->epsilon),
                                normalize->centered);
          } else {
            simd::softmax_row(results + row * width_, x, width_);
          }
        }
        epilogue_.run(call, {first, rows, 0, width_}, {results, width_});
      }
    });
  }

 private:
  int64_t rows_ = 0, width_ = 0;
};

}  // namespace

const Family kReduce{"reduce", reduces_adjacent_axes, load<ReduceKernel>};
const Family kRowwise{"rowwise", has_f32_head<Softmax, Normalize>, load<RowwiseKernel>};

}  // namespace ingot::cpu
