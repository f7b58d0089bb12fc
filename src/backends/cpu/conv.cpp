// Conv and Pool on f32 images whose channels are adjacent in memory.

#include <limits>

#include "backends/cpu/panels.h"
#include "backends/cpu/window.h"

namespace ingot::cpu {
namespace {

using simd::kTileColumns;

// ---- Convolution as a product of windows and weights

/// Sees [O, taps..., C] as one [taps * C, O / groups] matrix a group.
struct ConvWeights {
  Panels panels;
  BlockWalk source;

  ConvWeights() = default;
  ConvWeights(const Ints& shape, int64_t groups) : panels{groups, count_of(shape) / shape[0], shape[0] / groups} {
    const Ints strides{panels.depth * panels.columns, 1, panels.depth};
    source = BlockWalk(Ints{groups, panels.depth, panels.columns}, {&strides, 1}, BlockWalk::Order::kept);
  }
};

Blob pack_conv_weights(const Problem& problem, const Tensor& weights) {
  const ConvWeights matrix(weights.shape, head_of(problem)->op.as<Conv>()->groups);
  return matrix.panels.pack(weights.values<float>().data(), matrix.source);
}

class ConvKernel : public ShapedKernel {
 protected:
  explicit ConvKernel(const Setup& setup)
      : ShapedKernel(setup), op_(*head_->op.as<Conv>()), is_packed_(has_packed_weights(problem_)) {}

  void prepare() override {
    const Ints w = shape(1), x_strides = strides(0);
    // With few channels, going from tap to tap would cost as much as the arithmetic.
    const bool join_rows = w.back() < simd::kPanel && op_.groups == 1 && op_.window.dilations.back() == 1 &&
                           x_strides[x_strides.size() - 2] == w.back();
    window_ = WindowRows(geometry_of(op_.window, window_size(w), shape(0), x_strides, result_shape(), symbols_), 0,
                         join_rows);
    weights_ = ConvWeights(w, op_.groups);
    tiles_ = Tiles(op_.groups, window_.pixels(), weights_.panels.columns, weights_.panels.depth, pool_.threads());
  }

  void compute(const Invocation& call) override {
    const Panels& panels = weights_.panels;
    const float* right = is_packed_ ? address(call, 1) : panels.pack(address(call, 1), weights_.source, pool_);
    tiles_.run(pool_, [&](const Tiles::Tile& tile, const Tiles::Tile& next) {
      Box box = tile.box;
      simd::Product product = panels.product(right, tile, next, window_.table(address(call, 0), box.row, box.rows));
      product.left_offset = tile.batch * product.depth;
      multiply_tile(product);
      box.column += tile.batch * panels.columns;
      epilogue_.run(call, box, {product.sums, kTileColumns});
    });
  }

 private:
  const Conv& op_;
  bool is_packed_;
  WindowRows window_;
  ConvWeights weights_;
  Tiles tiles_;
};

bool has_usable_weights(const Problem& problem) {
  return is_plain_conv(problem) && (has_packed_weights(problem) || head_operand(problem, 1)->is_dense());
}

// ---- Depthwise convolution and pooling: each channel by itself

bool is_channelwise(const Problem& problem) {
  if (has_f32_head<Pool>(problem)) return head_of(problem)->op.as<Pool>()->size.size() <= 3;
  if (!is_plain_conv(problem) || !has_packed_weights(problem)) return false;
  const Node& conv = *head_of(problem);
  return conv.inputs[1].shape().back() == 1 && conv.inputs[1].shape().front() == conv.op.as<Conv>()->groups;
}

/// [C, taps] -> [taps, C]
Blob pack_depthwise_weights(const Problem& /*problem*/, const Tensor& weights) {
  const int64_t channels = weights.shape[0];
  return transposed({weights.dtype, {channels, weights.count() / channels}, weights.bytes}, Ints{1, 0}).bytes;
}

class ChannelwiseKernel : public ShapedKernel {
 protected:
  explicit ChannelwiseKernel(const Setup& setup)
      : ShapedKernel(setup),
        pool_op_(head_->op.as<Pool>()),
        combine_(pool_op_ && pool_op_->pooling == Pooling::max ? Combine::max : Combine::sum) {}

  void prepare() override {
    const Window& window = pool_op_ ? pool_op_->window : head_->op.as<Conv>()->window;
    const Ints w = pool_op_ ? Ints() : shape(1);
    const float fill = combine_ == Combine::max ? -std::numeric_limits<float>::infinity() : 0;
    window_ = WindowRows(
        geometry_of(window, pool_op_ ? pool_op_->size : window_size(w), shape(0), strides(0), result_shape(), symbols_),
        fill);
    channels_ = shape(0).back();
  }

  void compute(const Invocation& call) override {
    constexpr int64_t kRows = 4 * simd::kRowGroup;
    const int64_t groups = divide_up(window_.pixels(), simd::kRowGroup);
    pool_.for_ranges(groups, simd::kRowGroup * channels_ * window_.taps() / 2, [&](int64_t begin, int64_t end) {
      const int64_t last = std::min(end * simd::kRowGroup, window_.pixels());
      for (int64_t row = begin * simd::kRowGroup; row < last; row += kRows)
        compute_rows(call, row, std::min(kRows, last - row));
    });
  }

 private:
  void compute_rows(const Invocation& call, int64_t row, int64_t rows) const {
    const simd::RowTable table = window_.table(address(call, 0), row, rows);
    float* sums = tile_sums();
    for (int64_t column = 0; column < channels_; column += kTileColumns) {
      const Box box{row, rows, column, std::min(kTileColumns, channels_ - column)};
      simd::combine_taps(combine_, table, column, pool_op_ ? nullptr : address(call, 1) + column, channels_, sums,
                         box.columns);
      if (pool_op_ && pool_op_->pooling == Pooling::average) average(table, sums, box.columns);
      epilogue_.run(call, box, {sums, kTileColumns});
    }
  }

  void average(const simd::RowTable& table, float* sums, int64_t columns) const {
    for (int64_t row = 0; row < table.rows; ++row, sums += kTileColumns) {
      int real = 0;
      for (int64_t tap = 0; tap < table.taps; ++tap) real += !window_.is_padding(table.starts[tap * table.pitch + row]);
      const float share = 1 / static_cast<float>(std::max(real, 1));
      for (int64_t i = 0; i < columns; ++i) sums[i] *= share;
    }
  }

  const Pool* pool_op_;
  Combine combine_;
  WindowRows window_;
  int64_t channels_ = 0;
};

}  // namespace

const Family kConv{"conv", has_usable_weights, load<ConvKernel>, pack_conv_weights};
const Family kChannelwise{"channelwise", is_channelwise, load<ChannelwiseKernel>, pack_depthwise_weights};

}  // namespace ingot::cpu
