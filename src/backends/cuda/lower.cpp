#include "backends/cuda/lower.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/fold_normalization.h"
#include "backends/cuda/generic/families.h"
#include "backends/cuda/matrix/instruction.h"
#include "backends/reference/strided_copy.h"
#include "ir/decompose.h"
#include "ir/rewrite.h"
#include "support/system.h"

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

bool cuts_into_patches(const Conv& conv, const Tensor& w) {
  for (size_t axis = 0; axis < conv.window.strides.size(); ++axis) {
    if (w.shape[axis + 1] != conv.window.strides[axis] || conv.window.dilations[axis] != 1) return false;
    if (conv.window.pad_before[axis] != 0 || conv.window.pad_after[axis] != 0) return false;
  }
  return w.count() / w.shape[0] * size_of(w.dtype) % kAccessBytes == 0;
}

/// Windows that do not overlap are the rows of a matrix. Their channels go first, as they do in a planar image.
Value multiply_patches(Builder& b, Value x, const Tensor& w, const Shape& result) {
  const int spatial = x.rank() - 2;
  Shape split{x.shape()[0]};
  Ints order{0}, within{2 * spatial + 1}, weight_order{spatial + 1};
  for (int axis = 1; axis <= spatial; ++axis) {
    x = b.slice(x, axis, 0, result[axis] * w.shape[axis]);
    split.insert(split.end(), {result[axis], w.shape[axis]});
    order.push_back(2 * axis - 1);
    within.push_back(2 * axis);
    weight_order.push_back(axis);
  }
  split.push_back(x.shape().back());
  order.insert(order.end(), within.begin(), within.end());
  weight_order.push_back(0);
  const int64_t depth = w.count() / w.shape[0];
  Shape patches = result;
  patches.back() = depth;
  const Value matrix = b.constant({w.dtype, {depth, w.shape[0]}, transposed(w, weight_order).bytes});
  return b.add(MatMul{}, {b.reshape(b.transpose(b.reshape(x, split), order), patches), matrix});
}

/// Pads the channels until windows begin at aligned addresses. For an image's few channels the last axis gets its
/// border in memory too, so that a row of the window is one run (see fold_window_into_channels).
Value pad_pixels(Builder& b, Value x, const Tensor& w, Conv conv, const Shape& result) {
  const int last = x.rank() - 2;
  const int64_t access = kAccessBytes / size_of(w.dtype), channels = w.shape.back(),
                stride = conv.window.strides.back();
  const bool folds = channels < access && w.shape[last] > 1 && conv.window.dilations.back() == 1;
  const int64_t unit = folds ? access / std::gcd(access, stride) : access, padded = (channels + unit - 1) / unit * unit;

  Pad pad{Shape(x.rank(), 0), Shape(x.rank(), 0)};
  pad.after.back() = padded - channels;
  if (folds) {
    pad.before[last] = std::exchange(conv.window.pad_before.back(), 0);
    conv.window.pad_after.back() = 0;
    const Dim room = (result[last] + (w.shape[last] - 1) / stride) * stride - pad.before[last];
    if (room.range().min < 0) return {};
    x = b.slice(x, last, 0, min(x.shape()[last], room));
    pad.after[last] = room - x.shape()[last];
  }
  const Value weights = b.constant(widen_channels(w, padded, [](int64_t) { return 0; }));
  const Value convolved = b.add(conv, {b.add(pad, {x, b.scalar(w.dtype, 0)}), weights});
  return convolved.shape() == result ? convolved : b.reshape(convolved, result);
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
  const bool transposed = std::ranges::any_of(conv.input_dilations, [](int64_t step) { return step != 1; });
  if (transposed || w.shape.back() * size_of(w.dtype) % kAccessBytes == 0 || inputs[0].dtype() != w.dtype) return {};
  if (cuts_into_patches(conv, w)) return multiply_patches(b, inputs[0], w, node.results[0].shape);
  return pad_pixels(b, inputs[0], w, conv, node.results[0].shape);
}

}  // namespace

Graph lower(const Graph& graph, const Target& target) {
  const Graph lowered =
      rewrite(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) -> std::vector<Value> {
        Value replacement;
        if (node.op.is<Conv>() && target.has_mma()) {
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
  if (environment_variable("INGOT_X_NOFOLD")) return remove_dead_nodes(lowered);
  return fold_normalization(lowered, target);
}

}  // namespace ingot::cuda
