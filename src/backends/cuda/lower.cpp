#include "backends/cuda/lower.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/fold_normalization.h"
#include "backends/cuda/generic/families.h"
#include "backends/cuda/generic/interleave.h"
#include "backends/cuda/generic/nest_concats.h"
#include "backends/cuda/generic/recurrent_loop.h"
#include "backends/cuda/matrix/instruction.h"
#include "backends/cuda/matrix/product.h"
#include "ir/decompose.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "support/rounding.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kAccessBytes = 16;

/// Zeros of w's shape but `channels` wide, with the weights of output o at channel `first(o)`.
Tensor widen_channels(const Tensor& w, int64_t channels, const std::function<int64_t(int64_t)>& first) {
  std::vector<int64_t> shape = w.shape;
  shape.back() = channels;
  Tensor wide = Tensor::allocate(w.dtype, shape);
  std::memset(wide.bytes.mutable_data(), 0, wide.bytes.size());
  const int64_t size = size_of(w.dtype), rows = w.count() / w.shape.back(), taps = rows / w.shape[0];
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(wide.bytes.mutable_data() + (row * channels + first(row / taps)) * size,
                w.bytes.data() + row * w.shape.back() * size, w.shape.back() * size);
  }
  return wide;
}

/// [outer, spatial..., C] as [outer, blocks..., channels * block...], padded with zeros or cropped to fit.
Value gather_blocks(Builder& b, Value x, const Ints& block, const Shape& blocks, const Shape& before,
                    int64_t channels) {
  const int spatial = x.rank() - 2;
  Pad pad{Shape(x.rank(), 0), Shape(x.rank(), 0)};
  Shape split{x.shape()[0]}, merged{x.shape()[0]};
  Ints order{0}, within{2 * spatial + 1};
  for (int axis = 1; axis <= spatial; ++axis) {
    const Dim length = blocks[axis - 1] * block[axis - 1];
    pad.before[axis] = min(before[axis - 1], length);
    x = b.slice(x, axis, 0, min(x.shape()[axis], length - pad.before[axis]));
    pad.after[axis] = length - pad.before[axis] - x.shape()[axis];
    split.insert(split.end(), {blocks[axis - 1], block[axis - 1]});
    merged.push_back(blocks[axis - 1]);
    order.push_back(2 * axis - 1);
    within.push_back(2 * axis);
  }
  pad.after.back() = channels - x.shape().back();
  split.emplace_back(channels);
  merged.push_back(channels * product(to_shape(block)));
  order.insert(order.end(), within.begin(), within.end());
  return b.reshape(b.transpose(b.reshape(b.add(pad, {x, b.scalar(x.dtype(), 0)}), split), order), merged);
}

/// Makes one pixel of each block that a strided window steps over, which leaves a smaller window with a stride of one.
Value space_to_depth(Builder& b, Value x, Value w, const Window& window, const Shape& result) {
  const size_t spatial = window.strides.size();
  const int64_t access = kAccessBytes / size_of(w.dtype());
  const int64_t unit = access / std::gcd(access, product(to_shape(window.strides)).typical());
  const int64_t channels = ceil_div(w.shape().back(), unit).typical() * unit;
  Shape taps, blocks;
  for (size_t axis = 0; axis < spatial; ++axis) {
    taps.push_back(ceil_div(w.shape()[axis + 1], window.strides[axis]));
    blocks.push_back(result[axis + 1] + taps.back() - 1);
  }
  const Shape none(spatial, 0);
  const Ints ones(spatial, 1);
  return b.add(Conv{{ones, ones, none, none}, ones},
               {gather_blocks(b, x, window.strides, blocks, window.pad_before, channels),
                gather_blocks(b, w, window.strides, taps, none, channels)});
}

/// Pads the channels until windows begin at aligned addresses. For an image's few channels the last axis gets its
/// border in memory too, so that a row of the window is one run (see fold_window_into_channels).
Value pad_pixels(Builder& b, Value x, const Tensor& w, Conv conv) {
  const int last = x.rank() - 2;
  const int64_t access = kAccessBytes / size_of(w.dtype), channels = w.shape.back();
  const int64_t padded = round_up(channels, access);
  Pad pad{Shape(x.rank(), 0), Shape(x.rank(), 0)};
  pad.after.back() = padded - channels;
  if (padded == access) {
    pad.before[last] = std::exchange(conv.window.pad_before.back(), 0);
    pad.after[last] = std::exchange(conv.window.pad_after.back(), 0);
  }
  const Value weights = b.constant(widen_channels(w, padded, [](int64_t) { return 0; }));
  return b.add(conv, {b.add(pad, {x, b.scalar(x.dtype(), 0)}), weights});
}

/// Merges neighbouring groups into block-diagonal ones. Tensor cores multiply the zeros faster than anything skips
/// them.
Value merge_groups(Builder& b, Value x, const Tensor& w, Conv conv) {
  constexpr int64_t kWantedChannels = 32;
  const int64_t channels = w.shape.back(), outputs = w.shape[0] / conv.groups;
  if (channels == 1) return {};  // Depthwise convolution has a kernel of its own.
  for (int64_t count = 1; count <= conv.groups && count * channels <= 4 * kWantedChannels; ++count) {
    const bool fits = count * channels % kWantedChannels == 0 && count * outputs % 16 == 0;
    if (conv.groups % count != 0 || !(fits || count == conv.groups)) continue;
    if (count == 1) return {};
    conv.groups /= count;
    return b.add(conv, {x, b.constant(widen_channels(w, count * channels,
                                                     [&](int64_t o) { return o / outputs % count * channels; }))});
  }
  return {};
}

Value reshape_convolution(Builder& b, const Node& node, std::span<const Value> inputs) {
  const Conv& conv = *node.op.as<Conv>();
  const auto* weights = inputs[1].producer<Constant>();
  if (!weights || weights->value.count() == 0 || ptx_name(inputs[0].dtype()).empty()) return {};
  const Tensor& w = weights->value;
  if (conv.groups > 1) return merge_groups(b, inputs[0], w, conv);
  const int64_t pixel_bytes = w.shape.back() * size_of(w.dtype);
  if (!passes::all_are(conv.input_dilations, 1) || pixel_bytes % kAccessBytes == 0) return {};
  bool uses_whole_blocks = !passes::all_are(conv.window.strides, 1) && passes::all_are(conv.window.dilations, 1);
  for (size_t axis = 0; axis < conv.window.strides.size(); ++axis)
    uses_whole_blocks &= conv.window.strides[axis] <= w.shape[axis + 1];
  return uses_whole_blocks && pixel_bytes < kAccessBytes
             ? space_to_depth(b, inputs[0], inputs[1], conv.window, node.results[0].shape)
             : pad_pixels(b, inputs[0], w, conv);
}

}  // namespace

Graph lower(const Graph& graph, const Target& target, const FusionRules& rules) {
  const Graph lowered = rewrite_outside_regions(
      graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) -> std::vector<Value> {
        Value replacement;
        if (node.op.is<Conv, MatMul>() && is_fp8(inputs[0].dtype()) && !target.has_fp8()) {
          replacement = b.add(node.op, {b.cast(inputs[0], DType::f16), b.cast(inputs[1], DType::f16)});
        } else if (node.op.is<Conv>() && target.has_mma()) {
          replacement = reshape_convolution(b, node, inputs);
        } else if (is_composite(node.op) &&
                   !(node.op.is<Attention>() ? fuses_attention(node, target) : runs_composite(node))) {
          const Notes notes = b.notes;
          b.notes.storage.reset();  // Only the result is known to be safe in narrow storage.
          replacement = decompose(b, node.op, inputs);
          b.notes_of(replacement).storage = notes.storage;
        }
        return replacement ? std::vector{replacement} : std::vector<Value>{};
      });
  const Graph whole = transform_regions(lowered, [&](const Graph& region) { return lower(region, target, rules); });
  const Graph folded = fold_normalization(passes::fold_constants(split_interleaved_convolutions(whole)), target, rules);
  return capture_recurrent_weights(read_caches_in_parts(nest_concats(folded)), target);
}

}  // namespace ingot::cuda
