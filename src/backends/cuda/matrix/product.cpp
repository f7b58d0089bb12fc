#include "backends/cuda/matrix/product.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "backends/reference/strided_copy.h"
#include "passes/match.h"
#include "plan/fusion.h"
#include "support/error.h"

namespace ingot::cuda {
namespace {

Product::Axis plain_axis(const Dim& extent, const Dim& stride) {
  return {.in = extent, .out = extent, .a_stride = stride};
}

void describe_matmul(Product& product) {
  const Operand &a = product.a_operand(), &b = product.b_operand();
  const int rank = a.type.rank(), b_rank = b.type.rank();
  for (int axis = 0; axis < rank - 1; ++axis) {
    if (b_rank > 2 && axis < rank - 2) {
      product.group_axes.push_back({a.type.shape[axis], a.strides[axis], b.strides[axis]});
    } else {
      product.axes.push_back(plain_axis(a.type.shape[axis], a.strides[axis]));
    }
  }
  product.channels = a.type.shape.back();
  product.columns = b.type.shape.back();
  product.b_channel_stride = b.strides[b_rank - 2];
  product.b_column_stride = b.strides[b_rank - 1];
}

bool describe_conv(Product& product, const Conv& conv) {
  const Operand &x = product.a_operand(), &w = product.b_operand();
  if (!constants(w.type.shape)) return false;
  product.axes.push_back(plain_axis(x.type.shape[0], x.strides[0]));
  for (int axis = 1; axis < x.type.rank() - 1; ++axis) {
    const Window& window = conv.window;
    product.axes.push_back({x.type.shape[axis], product.core->results[0].shape[axis], x.strides[axis], w.strides[axis],
                            w.type.shape[axis].typical(), window.strides[axis - 1], window.dilations[axis - 1],
                            conv.input_dilations.empty() ? 1 : conv.input_dilations[axis - 1],
                            window.pad_before[axis - 1], window.pad_after[axis - 1]});
  }
  product.channels = w.type.shape.back();
  product.columns = w.type.shape[0].typical() / conv.groups;
  product.b_channel_stride = w.strides.back();
  product.b_column_stride = w.strides[0];
  if (conv.groups > 1) {
    product.group_axes.push_back({conv.groups, product.channels * x.strides.back(), product.columns * w.strides[0]});
  }
  return true;
}

/// With few channels, the pixels under one row of the window are a single run in memory. Calling that run the channels
/// fills the tensor cores' depth, which three or four channels would leave mostly empty.
void fold_window_into_channels(Product& product) {
  constexpr int64_t kShortRunBytes = 16;
  Product::Axis& last = product.axes.back();
  const bool one_run = product.a_channel_stride == 1 && last.a_stride == product.channels && last.dilation == 1 &&
                       last.input_dilation == 1 && last.pad_before == 0 && last.pad_after == 0 &&
                       last.b_stride == product.channels * product.b_channel_stride;
  if (last.kernel == 1 || !one_run || product.channels.typical() * size_of(product.dtype()) > kShortRunBytes) return;
  product.channels = product.channels * last.kernel;
  last = plain_axis(last.out, last.a_stride * last.stride);
}

void merge_plain_axes(Product& product) {
  std::vector<Product::Axis> merged;
  for (const Product::Axis& axis : product.axes) {
    const bool may_merge = !merged.empty() && merged.back().is_plain() && axis.is_plain();
    if (may_merge && axis.out == 1) continue;
    if (may_merge && (merged.back().out == 1 || merged.back().a_stride == axis.out * axis.a_stride)) {
      merged.back() = plain_axis(merged.back().out * axis.out, axis.a_stride);
    } else {
      merged.push_back(axis);
    }
  }
  product.axes = std::move(merged);
}

/// False if the group has a core that matrix kernels do not know.
bool find_sequel(Product& product) {
  for (const Node* node : product.problem->group->nodes()) {
    if (node == product.core || !is_core(node->op) || node->op.is<Moments, Standardize>()) continue;
    if (product.sequel || !is_pointwise_product(*node)) return false;
    product.sequel = node;
  }
  return true;
}

}  // namespace

bool is_pointwise_product(const Node& node) {
  const auto* conv = node.op.as<Conv>();
  if (!conv) return node.op.is<MatMul>() && node.inputs[1].rank() == 2;
  const Shape& w = node.inputs[1].shape();
  using passes::all_are;
  return conv->groups == 1 && ingot::product(w) == w.front() * w.back() && all_are(conv->window.strides, 1) &&
         all_are(conv->input_dilations, 1) && all_are(conv->window.pad_before, 0) && all_are(conv->window.pad_after, 0);
}

std::optional<Product> Product::of(const Problem& problem) {
  const Node* core = problem.core();
  if (!core || !core->op.is<MatMul, Conv>()) return std::nullopt;
  Product product{&problem, core, problem.input_index(core->inputs[0]), problem.input_index(core->inputs[1])};
  if (product.a < 0 || product.b < 0 || !find_sequel(product)) return std::nullopt;
  product.a_channel_stride = product.a_operand().strides.back();
  if (const auto* conv = core->op.as<Conv>()) {
    if (!describe_conv(product, *conv)) return std::nullopt;
  } else {
    describe_matmul(product);
  }
  fold_window_into_channels(product);
  merge_plain_axes(product);

  constexpr int64_t kLargestIndex = (int64_t{1} << 31) - 1024;  // Kernels count rows and columns in int.
  const Dim depth = product.channels * product.taps();
  for (const Dim& count : {product.rows() * product.groups(), product.columns * product.groups(), depth}) {
    if (count.range().max > kLargestIndex) return std::nullopt;
  }
  return product;
}

Dim Product::rows_with_margin(int64_t margin) const {
  return std::ranges::fold_left(std::span(axes).first(axes.size() - 1), axes.back().out + margin,
                                [](const Dim& rows, const Axis& axis) { return rows * axis.out; });
}

Dim Product::groups() const {
  return std::ranges::fold_left(group_axes, Dim(1),
                                [](const Dim& count, const GroupAxis& axis) { return count * axis.extent; });
}

int64_t Product::taps() const {
  return std::ranges::fold_left(axes, int64_t{1}, [](int64_t taps, const Axis& axis) { return taps * axis.kernel; });
}

int64_t Product::promotion_steps(int64_t steps, int64_t depth) const {
  return is_fp8(dtype()) && steps * depth > kLongestFp8Sum ? std::max<int64_t>(kLongestFp8Sum / depth, 1) : 0;
}

bool Product::a_is_aligned() const {
  auto aligned = [&](const auto& axis) { return axis.a_stride.divisor() * size_of(dtype()) % 16 == 0; };
  return a_channel_stride == 1 && a_operand().alignment >= 16 && std::ranges::all_of(axes, aligned) &&
         std::ranges::all_of(group_axes, aligned);
}

double Product::memory_bytes() const {
  double bytes = 0;
  for (const auto* operands : {&problem->inputs, &problem->outputs}) {
    for (const Operand& operand : *operands) {
      int64_t count = 1;
      for (int axis = 0; axis < operand.type.rank(); ++axis) {
        if (operand.strides[axis] != 0) count *= operand.type.shape[axis].typical();
      }
      bytes += static_cast<double>(count * size_of(operand.type.dtype));
    }
  }
  return bytes;
}

Tensor channels_innermost(const Node& core, const Tensor& b) {
  if (core.op.is<Conv>()) return b;
  Ints order(b.shape.size());
  std::ranges::iota(order, 0);
  std::swap(order.back(), order[order.size() - 2]);
  return transposed(b, order);
}

std::string geometry_function(const Product& product, KernelWriter& writer) {
  auto narrow = [&](const Dim& dim) { return fmt::format("int({})", writer.dim(dim)); };
  std::vector<std::string> axes, groups;
  for (const Product::Axis& axis : product.axes) {
    axes.push_back(fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {}, {}}}", narrow(axis.in), narrow(axis.out), axis.kernel,
                               axis.stride, axis.dilation, axis.input_dilation, narrow(axis.pad_before),
                               writer.dim(axis.a_stride), writer.dim(axis.b_stride)));
  }
  for (const auto& [extent, a_stride, b_stride] : product.group_axes) {
    groups.push_back(fmt::format("{{{}, {}, {}}}", narrow(extent), writer.dim(a_stride), writer.dim(b_stride)));
  }
  if (groups.empty()) groups.emplace_back("{1, 0, 0}");
  return fmt::format(
      "static Geometry<{}, {}> geometry(const Params& p) {{ return {{{{{}}}, {{{}}}, {}, {}, {}, {}, {}, {}, {}, {}, "
      "{}}}; }}",
      axes.size(), groups.size(), fmt::join(axes, ", "), fmt::join(groups, ", "), narrow(product.rows()),
      narrow(product.columns), narrow(product.channels), product.taps(), narrow(product.groups()),
      product.is_convolution(), writer.dim(product.a_channel_stride), writer.dim(product.b_channel_stride),
      writer.dim(product.b_column_stride));
}

}  // namespace ingot::cuda
