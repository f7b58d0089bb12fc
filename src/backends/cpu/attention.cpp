// Attention in blocks, with a running softmax, so that the scores never leave the cache.
//
// Everything is computed transposed, with one query a column. Keys and values are then the left sides of their
// products, which are read in place with any strides, and the softmax needs no sums across lanes.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backends/cpu/kernel.h"

namespace ingot::cpu {
namespace {

using simd::kPanel;
using simd::kTileColumns;

constexpr int64_t kKeyBlock = 22 * simd::kRowGroup;
constexpr float kHidden = -std::numeric_limits<float>::infinity();
constexpr Steps kQueryByColumn{1, kTileColumns};

class AttentionKernel : public ShapedKernel {
 protected:
  explicit AttentionKernel(const Setup& setup)
      : ShapedKernel(setup),
        op_(*head_->op.as<Attention>()),
        add_(simd::map_loop(Fn::add)),
        multiply_(simd::map_loop(Fn::mul)) {
    scale_.fill(static_cast<float>(op_.scale));
  }

  void prepare() override {
    const Ints q = shape(0), v = shape(2);
    batches_ = q[0], queries_ = q[1], heads_ = q[2], depth_ = q[3];
    keys_ = v[1], heads_per_key_ = heads_ / v[2], value_depth_ = v[3];
    for (int input = 0; input < std::ssize(head_->inputs); ++input) strides_[input] = strides(input);
    const bool has_few_tasks = batches_ * heads_ * divide_up(queries_, kTileColumns) < 2 * pool_.threads();
    query_block_ = has_few_tasks ? kTileColumns / 2 : kTileColumns;
  }

  void compute(const Invocation& call) override {
    auto* result = static_cast<float*>(dense_result(call));
    const int64_t blocks = divide_up(queries_, query_block_), tasks = batches_ * heads_ * blocks;
    pool_.for_ranges(tasks, keys_ * (depth_ + value_depth_) * 4, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task % blocks * query_block_;
        attend(call, {task / blocks / heads_, task / blocks % heads_, first, std::min(query_block_, queries_ - first)},
               result);
      }
    });
    finish_dense_result(call, result);
  }

 private:
  /// Consecutive queries of one head.
  struct Queries {
    int64_t batch, head, first, count;
  };

  /// Of q, k or v.
  const float* row(const Invocation& call, int input, int64_t batch, int64_t position, int64_t head) const {
    return address(call, input) + batch * strides_[input][0] + position * strides_[input][1] +
           head * strides_[input][2];
  }

  /// The last key that a query sees, plus one.
  int64_t horizon(int64_t query) const { return op_.causal ? query + keys_ - queries_ + 1 : keys_; }

  void attend(const Invocation& call, const Queries& block, float* result) const {
    thread_local Scratch scratch;
    float* queries = scratch.get<float>((depth_ + value_depth_ + 2 * kKeyBlock) * kTileColumns);
    float *sums = queries + depth_ * kTileColumns, *scores = sums + value_depth_ * kTileColumns;
    std::fill(queries, scores, 0);
    copy_block(queries, kQueryByColumn, row(call, 0, block.batch, block.first, block.head),
               {strides_[0][1], strides_[0][3]}, block.count, depth_, sizeof(float));
    const std::array<simd::Rows, 2> factors{{{queries, kTileColumns}, {const_cast<float*>(scale_.data()), 0}}};
    multiply_(factors[0], factors.data(), depth_, block.count);

    simd::ColumnSoftmax softmax{};
    std::ranges::fill(softmax.peak, kHidden);
    const int64_t seen = horizon(block.first + block.count - 1), key_head = block.head / heads_per_key_;
    const float hidden = head_->inputs.size() > 4 ? *address(call, 4) : kHidden;
    // Hidden keys still count for a query that has found nothing far better.
    auto notices_hidden = [&](float peak) { return std::exp(hidden - peak) > 0; };
    auto matters = [&](int64_t key) {
      return key < seen || std::any_of(&softmax.peak[0], &softmax.peak[0] + block.count, notices_hidden);
    };
    for (int64_t key = 0; key < keys_ && matters(key); key += kKeyBlock) {
      const int64_t keys = std::min(kKeyBlock, (hidden == kHidden ? seen : keys_) - key);
      multiply(scores, row(call, 1, block.batch, key, key_head), {strides_[1][1], strides_[1][3]}, keys, depth_,
               queries, block.count, false);
      if (head_->inputs.size() > 3) add_bias(call, block, key, keys, scores);
      if (op_.causal) hide_future(block, key, keys, hidden, scores);
      simd::advance_softmax(softmax, scores, keys, sums, value_depth_, block.count);
      multiply(sums, row(call, 2, block.batch, key, key_head), {strides_[2][3], strides_[2][1]}, value_depth_, keys,
               scores, block.count, true);
    }
    simd::finish_softmax(softmax, sums, value_depth_, block.count);
    float* to = result + ((block.batch * queries_ + block.first) * heads_ + block.head) * value_depth_;
    copy_block(to, {heads_ * value_depth_, 1}, sums, kQueryByColumn, block.count, value_depth_, sizeof(float));
  }

  static void multiply(float* sums, const float* left, Steps steps, int64_t rows, int64_t depth, const float* right,
                       int64_t columns, bool accumulate) {
    thread_local Scratch scratch;
    const float** starts = scratch.get<const float*>(rows);
    for (int64_t i = 0; i < rows; ++i) starts[i] = left + i * steps.row;
    simd::multiply({.left = {starts, rows, rows, 1},
                    .left_step = steps.column,
                    .depth = depth,
                    .right = right,
                    .panel_stride = kPanel,
                    .right_step = kTileColumns,
                    .columns = columns,
                    .sums = sums,
                    .accumulate = accumulate});
  }

  void add_bias(const Invocation& call, const Queries& block, int64_t key, int64_t keys, float* scores) const {
    const Ints& strides = strides_[3];
    const float* from = address(call, 3) + block.batch * strides[0] + block.head * strides[1] +
                        block.first * strides[2] + key * strides[3];
    float* bias = scores + kKeyBlock * kTileColumns;
    copy_block(bias, {kTileColumns, 1}, from, {strides[3], strides[2]}, keys, block.count, sizeof(float));
    const std::array<simd::Rows, 2> terms{{{scores, kTileColumns}, {bias, kTileColumns}}};
    add_(terms[0], terms.data(), keys, block.count);
  }

  void hide_future(const Queries& block, int64_t key, int64_t keys, float hidden, float* scores) const {
    for (int64_t i = 0; i < keys; ++i) {
      const int64_t too_early = std::clamp<int64_t>(key + i + 1 - horizon(block.first), 0, block.count);
      std::fill_n(scores + i * kTileColumns, too_early, hidden);
    }
  }

  Attention op_;
  simd::BlockLoop add_, multiply_;
  std::array<float, kTileColumns> scale_;
  std::array<Ints, 5> strides_;
  int64_t batches_ = 0, queries_ = 0, keys_ = 0, heads_ = 0, heads_per_key_ = 0, depth_ = 0, value_depth_ = 0;
  int64_t query_block_ = 0;
};

}  // namespace

const Family kAttention{"attention", has_f32_head<Attention>, load<AttentionKernel>};

}  // namespace ingot::cpu
