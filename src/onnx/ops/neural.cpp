#include <fmt/ranges.h>

#include <algorithm>

#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "network/lowering/numeric.h"
#include "onnx/operators.h"
#include "onnx/ops/sliding.h"
#include "support/error.h"

namespace ingot::onnx {

using namespace lowering;

Sliding sliding_of(const Context& n) {
  Sliding sliding{n.integers("strides"), n.integers("dilations")};
  const int mode = n.choice("auto_pad", "NOTSET", {"SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET", ""});
  if (mode < 2) sliding.padding = mode == 0 ? Padding::same_upper : Padding::same_lower;
  if (mode >= 2 && n.flag("ceil_mode")) sliding.padding = Padding::round_up_inside;
  if (mode > 2) {
    const Shape pads = to_shape(n.integers("pads"));
    sliding.before = extents(pads, 0, static_cast<int>(pads.size() / 2));
    sliding.after = extents(pads, static_cast<int>(pads.size() / 2));
  }
  return sliding;
}

namespace {

Results conv(const Context& n) {
  return convolution(n.input(0), n.input(1), n.optional(2), sliding_of(n), n.count("group", 1));
}

Results conv_transpose(const Context& n) {
  const Expr x = n.input(0);
  const Expr weights = n.input(1, x.rank());
  const int64_t groups = n.count("group", 1);
  const Ints extra = n.integers("output_padding");
  Sliding sliding = sliding_of(n);
  if (n.has("output_shape")) {
    const Shape whole = deconvolution(x, weights, {}, {sliding.strides, sliding.dilations}, groups, extra).shape();
    const Shape wanted = to_shape(n.integers("output_shape"));
    require(std::ssize(wanted) >= x.rank() - 2, "the output shape {} does not fit {}", wanted, x.type());
    const bool is_upper = sliding.padding == Padding::same_upper;
    sliding = {sliding.strides, sliding.dilations};
    for (int axis = 2; axis < x.rank(); ++axis) {
      const Dim total = whole[axis] - wanted[wanted.size() - (x.rank() - axis)];
      sliding.before.push_back(max(is_upper ? floor_div(total, 2) : ceil_div(total, 2), 0));
      sliding.after.push_back(total - sliding.before.back());
    }
  }
  return deconvolution(x, weights, n.optional(2), sliding, groups, extra);
}

/// The row-major or column-major position in x of the first maximum under each window.
Expr positions_of_maxima(const Context& n, Expr x, Expr maxima) {
  Builder& b = n.b;
  const int axes = x.rank() - 2;
  const Ints size = n.integers("kernel_shape");
  const Shape spatial = extents(x.shape(), 2);
  const Window window = resolve_window(sliding_of(n), spatial, size);

  // One more axis, the last, runs over the elements of a window.
  const std::vector<Value> offsets = unravel(positions(b, product(to_shape(size))), to_shape(size));
  std::vector<Value> indices;
  Expr is_real = b.scalar(DType::boolean, 1);
  Expr position = b.dim_value(0);
  for (int i = 0; i < axes; ++i) {
    const Expr index = positions(b, maxima.shape()[2 + i], DType::i64, i, axes + 1) * b.dim_value(window.strides[i]) +
                       b(offsets[i]) * b.dim_value(window.dilations[i]) - b.dim_value(window.pad_before[i]);
    indices.push_back(index);
    is_real = both(is_real, both(greater_equal(index, 0), less(index, b.dim_value(spatial[i]))));
    position = position +
               index * b.dim_value(product(n.flag("storage_order") ? extents(spatial, 0, i) : extents(spatial, i + 1)));
  }
  indices = broadcast_all(b, indices);
  indices.insert(indices.begin(), x);
  const Expr elements = b.add(Gather{.axis = 2, .bounds = Bounds::zero}, indices);
  const Expr is_maximum = both(either(equal(elements, b.unsqueeze(maxima, x.rank())), is_nan(elements)), is_real);
  const Expr first = top_k(cast(is_maximum, DType::i32), x.rank(), 1, true).second;
  const Expr within = b.squeeze(gather_elements(b.broadcast(position, elements.shape()), first, x.rank()), x.rank());
  const Expr plane =
      b.reshape(positions(b, x.shape()[0] * x.shape()[1]), join({extents(x.shape(), 0, 2), Shape(axes, 1)}));
  return within + plane * b.dim_value(product(spatial));
}

Results max_pool(const Context& n) {
  const Expr maxima = pool(n.input(0), Pooling::max, n.integers("kernel_shape"), sliding_of(n));
  return n.wants(1) ? Results{maxima, positions_of_maxima(n, n.input(0), maxima)} : Results{maxima};
}

Results average_pool(const Context& n) {
  // ONNX's own test of this counts what hangs over the end. ONNX Runtime does not, and PyTorch cannot export it.
  const auto is_dilated = [](int64_t dilation) { return dilation > 1; };
  if (n.flag("ceil_mode") && n.flag("count_include_pad") && std::ranges::any_of(n.integers("dilations"), is_dilated)) {
    unsupported("ceil_mode, count_include_pad and dilations together are ambiguous: runtimes divide differently");
  }
  return pool(n.input(0), Pooling::average, n.integers("kernel_shape"), sliding_of(n), n.flag("count_include_pad"));
}

Results lp_pool(const Context& n) {
  const Expr x = widen(n.input(0));
  const auto p = static_cast<double>(n.count("p", 2));
  const Expr sums =
      pool(power(call(Fn::abs, x), n.b.scalar(x.dtype(), p)), Pooling::sum, n.integers("kernel_shape"), sliding_of(n));
  return cast(power(sums, n.b.scalar(x.dtype(), 1 / p)), n.input(0).dtype());
}

Results max_unpool(const Context& n) {
  const Expr x = n.input(0);
  const Ints size = n.integers("kernel_shape");
  const Window window = resolve_window(sliding_of(n), extents(x.shape(), 2), size);
  Shape shape = x.shape();
  for (size_t i = 0; i < size.size(); ++i) {
    shape[2 + i] = (shape[2 + i] - 1) * window.strides[i] + size[i] - window.pad_before[i] - window.pad_after[i];
  }
  if (n.has(2)) shape = read_extents(n.input(2));
  const Expr zeros = n.b.full({x.dtype(), {product(shape)}}, 0);
  return n.b.reshape(scatter_elements(zeros, flatten(n.input(1)), flatten(x), 0), shape);
}

double epsilon_of(const Context& n) { return n.real("epsilon", 1e-5F); }

Results batch_normalization(const Context& n) {
  const Expr x = widen(n.input(0));
  // A vector counts as one channel. Before opset 9 there may be a parameter for each position.
  const auto parameter = [&](size_t i) {
    const Expr value = cast(n.input(i), x.dtype());
    return x.rank() > 1 && n.flag("spatial", true) ? along(value, 1, x.rank()) : value;
  };
  const auto apply = [&](Expr mean, Expr variance) {
    const Expr gain = parameter(1) / call(Fn::sqrt, variance + epsilon_of(n));
    return cast(x * gain + (parameter(2) - mean * gain), n.input(0).dtype());
  };
  if (!n.flag("training_mode")) return apply(parameter(3), parameter(4));

  Ints axes = axis_range(0, x.rank());
  std::erase(axes, 1);
  const Expr mean = n.b.mean(x, axes);
  const Expr variance = n.b.mean((x - mean) * (x - mean), axes);
  const double momentum = n.real("momentum", 0.9F);
  const auto running = [&](size_t i, Expr current) {
    return cast(flatten(parameter(i) * momentum + current * (1 - momentum)), n.input(i).dtype());
  };
  return {apply(mean, variance), running(3, mean), running(4, variance)};
}

Results instance_normalization(const Context& n) {
  require_min_rank(n.input(0), 3, "the input");
  const int rank = n.input(0).rank();
  return normalize(n.input(0), {axis_range(2, rank), epsilon_of(n)}, along(n.input(1), 1, rank),
                   along(n.input(2), 1, rank));
}

Results group_normalization(const Context& n) {
  return group_normalize(n.input(0), n.count("num_groups"), epsilon_of(n), n.input(1), n.input(2));
}

Ints trailing_axes(const Context& n) { return axis_range(n.axis(n.input(0).rank(), -1), n.input(0).rank()); }

Results layer_normalization(const Context& n) {
  const Ints axes = trailing_axes(n);
  const Expr y = normalize(n.input(0), {axes, epsilon_of(n)}, n.input(1), n.optional(2));
  if (!n.wants(1) && !n.wants(2)) return y;
  const Expr x = widen(n.input(0));
  const Expr mean = n.b.mean(x, axes);
  const Expr inverse_deviation = call(Fn::rsqrt, n.b.mean((x - mean) * (x - mean), axes) + epsilon_of(n));
  const DType stash = n.dtype("stash_type", DType::f32);
  return {y, cast(mean, stash), cast(inverse_deviation, stash)};
}

Results rms_normalization(const Context& n) {
  return cast(normalize(widen(n.input(0)), {trailing_axes(n), epsilon_of(n), false}, n.input(1), {}),
              n.input(1).dtype());
}

Results mean_variance_normalization(const Context& n) {
  const Expr x = widen(n.input(0));
  Ints axes = resolve_axes(n.has("axes") ? n.integers("axes") : Ints{0, 2, 3}, x.rank());
  std::ranges::sort(axes);
  const Expr centered = x - n.b.mean(x, axes);
  const Expr deviation = call(Fn::sqrt, n.b.mean(centered * centered, axes));
  return cast(centered / (deviation + n.real("epsilon", 1e-9F)), n.input(0).dtype());
}

Results lrn(const Context& n) {
  return local_response_normalize(n.input(0), resolve_axis(1, n.input(0).rank()), n.count("size"),
                                  n.real("alpha", 1e-4F), n.real("beta", 0.75), n.real("bias", 1));
}

}  // namespace

Family neural_operators() {
  return {"Convolution, pooling and normalization",
          {
              {"AveragePool", average_pool, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
               "Not ceil_mode, count_include_pad and dilations together"},
              {"BatchNormalization", batch_normalization, "epsilon momentum spatial training_mode"},
              {"Conv", conv, "auto_pad dilations group kernel_shape pads strides", "One to three spatial axes"},
              {"ConvTranspose", conv_transpose,
               "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
               "One to three spatial axes"},
              {"GroupNormalization", group_normalization, "epsilon num_groups stash_type"},
              {"InstanceNormalization", instance_normalization, "epsilon"},
              {"LayerNormalization", layer_normalization, "axis epsilon stash_type"},
              {"LpPool", lp_pool, "auto_pad ceil_mode dilations kernel_shape p pads strides"},
              {"LRN", lrn, "alpha beta bias size"},
              {"MaxPool", max_pool, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
              {"MaxUnpool", max_unpool, "kernel_shape pads strides"},
              {"MeanVarianceNormalization", mean_variance_normalization, "axes epsilon"},
              {"RMSNormalization", rms_normalization, "axis epsilon stash_type"},
              {"SimplifiedLayerNormalization", rms_normalization, "axis epsilon stash_type",
               "ONNX Runtime's RMSNormalization"},
          }};
}

}  // namespace ingot::onnx
