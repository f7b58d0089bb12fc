// Quantized operators, ONNX's and ONNX Runtime's. Those with scales are spelled as dequantize, operator, quantize: the
// one form that the passes know.

#include <algorithm>
#include <bit>
#include <cstring>

#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "network/lowering/numeric.h"
#include "onnx/lower.h"
#include "onnx/operators.h"
#include "onnx/ops/sliding.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

Expr numbers(const Context& n, size_t input) { return decode(n.input(input), n.type(input)); }

int scaled_axis(const Context& n) { return n.input(1).type().count() == 1 ? 0 : n.axis(n.input(0).rank(), 1); }

Expr spread(const Context& n, size_t input) {
  return spread_over(cast(numbers(n, input), DType::f32), n.input(0).shape(), scaled_axis(n),
                     n.integer("block_size", 0));
}

bool is_narrow_integer(ElementType type) {
  return type == ElementType::i4 || type == ElementType::u4 || type == ElementType::i2 || type == ElementType::u2;
}

Results quantize_linear(const Context& n) {
  const ElementType wanted = element_type(n.integer("output_dtype", 0));
  const ElementType type = n.has(2) ? n.type(2) : wanted == ElementType::undefined ? ElementType::u8 : wanted;
  const DType carrier = carrier_of(type);
  const bool saturate = n.flag("saturate", true);
  if (is_emulated(type) ? !is_narrow_integer(type) : is_float(carrier) && !saturate) {
    const Expr scaled = cast(n.input(0), DType::f32) / spread(n, 1);
    return {Datum(encode(n.has(2) ? scaled + spread(n, 2) : scaled, type, {saturate}), type)};
  }
  const Expr zero_point = n.has(2) ? n.input(2) : n.b.scalar(carrier, 0);
  const Expr q = quantize(n.input(0), numbers(n, 1), zero_point, scaled_axis(n), n.integer("block_size", 0));
  if (!is_emulated(type)) return q;
  const int levels = 1 << bits_of(type);
  const int lowest = is_signed(carrier) ? -levels / 2 : 0;
  return {Datum(clamp(q, lowest, lowest + levels - 1), type)};
}

Results dequantize_linear(const Context& n) {
  const DType dtype = n.dtype("output_dtype", numbers(n, 1).dtype());
  if (is_emulated(n.type(0)) && !is_narrow_integer(n.type(0))) {
    return cast((n.has(2) ? numbers(n, 0) - spread(n, 2) : numbers(n, 0)) * spread(n, 1), dtype);
  }
  return cast(dequantize(n.input(0), numbers(n, 1), n.optional(2), scaled_axis(n), n.integer("block_size", 0)), dtype);
}

/// The levels, the scale and the zero point.
std::array<Expr, 3> quantize_by_range(Expr x) {
  Builder& b = *x.builder;
  const Ints all = axis_range(0, x.rank());
  const Expr low = minimum(as_scalar(b.reduce(Combine::min, x, all)), 0);
  const Expr high = maximum(as_scalar(b.reduce(Combine::max, x, all)), 0);
  const Expr scale = where(equal(low, high), 1, (high - low) / 255);
  const Expr zero_point = cast(call(Fn::round, 0 - low / scale), DType::u8);
  return {quantize(x, scale, zero_point, 0), scale, zero_point};
}

Results dynamic_quantize(const Context& n) {
  const auto [levels, scale, zero_point] = quantize_by_range(n.input(0));
  return {levels, scale, zero_point};
}

/// (a - a_zero) (b - b_zero) in i32, multiplied out so that the product itself stays in 8 bits.
Expr integer_product(Expr left, Expr right, Value left_zero, Value right_zero) {
  Builder& b = *left.builder;
  require_min_rank(left, 1, "the first operand");
  if (left.rank() == 1 || right.rank() == 1) {
    const auto centered = [&](Expr x, Value zero) {
      return zero ? cast(x, DType::i32) - b.cast(zero, DType::i32) : cast(x, DType::i32);
    };
    return b.matmul(centered(left, left_zero), centered(right, right_zero));
  }
  Expr y = b.matmul(left, right);
  Expr row_sums = b.reduce(Combine::sum, cast(left, DType::i32), {left.rank() - 1});
  if (left_zero && known_scalar(left_zero) != 0) {
    const Expr zero = b.cast(left_zero.rank() == 1 ? b.unsqueeze(left_zero, 1) : left_zero, DType::i32);
    y = y - zero * b.reduce(Combine::sum, cast(right, DType::i32), {right.rank() - 2});
    row_sums = row_sums - zero * dim_as(b, left.shape().back(), DType::i32);
  }
  return right_zero && known_scalar(right_zero) != 0 ? y - row_sums * b.cast(right_zero, DType::i32) : y;
}

Results matmul_integer(const Context& n) {
  return integer_product(n.input(0), n.input(1), n.optional(2), n.optional(3));
}

Results conv_integer(const Context& n) {
  const auto centered = [&](size_t i) {
    const Expr x = cast(n.input(i), DType::i32);
    return n.has(2 + i) ? x - along(cast(n.input(2 + i), DType::i32), 0, x.rank()) : x;
  };
  return convolution(centered(0), centered(1), {}, sliding_of(n), n.count("group", 1));
}

/// Dequantizes input `first`, which its scale and zero point follow.
Expr real_input(const Context& n, size_t first, int axis = 0) {
  const Expr x = n.input(first);
  const Expr scale = n.input(first + 1);
  // Parameters of a batch of matrices have their rank, and broadcast.
  if (scale.rank() > 1) return (cast(x, DType::f32) - cast(n.input(first + 2), DType::f32)) * cast(scale, DType::f32);
  return dequantize(x, scale, n.optional(first + 2), axis);
}

/// Quantizes by the scale at input `scale` and the zero point after it. Without that, the dtype is input `like`'s.
Expr requantized(const Context& n, Expr y, size_t scale, size_t like = 0) {
  const Expr zero_point = n.has(scale + 1) ? n.input(scale + 1) : n.b.scalar(n.input(like).dtype(), 0);
  return quantize(y, as_scalar(n.input(scale)), zero_point, 0);
}

/// An i32 bias, whose scale is the product of those of the two operands.
Expr real_bias(const Context& n, size_t input) {
  const Expr scale = cast(n.input(1), DType::f32) * cast(n.input(4), DType::f32);
  return dequantize(n.input(input), scale, {}, n.input(input).rank() - 1);
}

Results qlinear_conv(const Context& n) {
  const Value bias = n.has(8) ? Value(real_bias(n, 8)) : Value();
  return requantized(n, convolution(real_input(n, 0), real_input(n, 3), bias, sliding_of(n), n.count("group", 1)), 6);
}

Results qlinear_matmul(const Context& n) {
  return requantized(n, n.b.matmul(real_input(n, 0, n.input(0).rank() - 2), real_input(n, 3, n.input(3).rank() - 1)),
                     6);
}

std::string_view without_prefix(const Context& n) {
  return std::string_view(n.node.op_type).substr(std::strlen("QLinear"));
}

Results qlinear_unary(const Context& n) {
  const bool is_channels_last = n.flag("channels_last");
  const Expr x = is_channels_last ? to_channels_first(real_input(n, 0)) : real_input(n, 0);
  const Expr y = lower_as(n, without_prefix(n), {x}, n.integer("opset", kNewestOpset));
  return requantized(n, is_channels_last ? to_channels_last(y) : y, 3);
}

Results qlinear_binary(const Context& n) {
  return requantized(n, lower_as(n, without_prefix(n), {real_input(n, 0), real_input(n, 3)}), 6);
}

Results qlinear_where(const Context& n) {
  return requantized(n, where(n.input(0), real_input(n, 1), real_input(n, 4)), 7, 1);
}

Results qlinear_concat(const Context& n) {
  std::vector<Datum> parts;
  for (size_t first = 2; first < n.inputs.size(); first += 3) parts.emplace_back(real_input(n, first));
  return requantized(n, lower_as(n, "Concat", parts), 0, 2);
}

Results qgemm(const Context& n) {
  Expr y = lower_as(n, "Gemm", {real_input(n, 0), real_input(n, 3, n.flag("transB") ? 0 : 1)});
  if (n.has(6)) y = y + real_bias(n, 6) * n.real("alpha", 1);
  return n.has(7) ? requantized(n, y, 7) : y;
}

Expr scaled_product(const Context& n, Expr sums, Expr scale, size_t bias) {
  const Expr y = cast(sums, DType::f32) * cast(scale, DType::f32);
  return cast(n.has(bias) ? y + cast(n.input(bias), DType::f32) : y, scale.dtype());
}

Results matmul_integer_to_float(const Context& n) {
  return scaled_product(n, integer_product(n.input(0), n.input(1), n.optional(4), n.optional(5)),
                        n.input(2) * n.input(3), 6);
}

Results dynamic_quantize_matmul(const Context& n) {
  const auto [levels, scale, zero_point] = quantize_by_range(n.input(0));
  return scaled_product(n, integer_product(levels, n.input(1), zero_point, n.optional(3)), scale * n.input(2), 4);
}

/// Splits each element of x into `count` digits, lowest first, and keeps the first `kept` of each row.
Expr to_digits(Expr x, std::span<const int64_t> place_values, int64_t radix, const Dim& kept) {
  Builder& b = *x.builder;
  const int last = x.rank() - 1;
  const Expr places = b.constant(Tensor::from_integers(x.dtype(), {std::ssize(place_values)}, place_values));
  const Expr digits = call(Fn::rem, b.unsqueeze(x, last + 1) / places, static_cast<double>(radix));
  return b.slice(b.reshape(digits, join({extents(x.shape(), 0, last), {x.shape()[last] * std::ssize(place_values)}})),
                 last, 0, kept);
}

/// The reverse, on i64. The last number of a row may lack digits.
Expr from_digits(Expr digits, std::span<const int64_t> place_values) {
  Builder& b = *digits.builder;
  const int last = digits.rank() - 1;
  const int64_t width = std::ssize(place_values);
  const Dim count = ceil_div(digits.shape()[last], width);
  const Expr padded = pad_axis(digits, last, 0, max(count * width - digits.shape()[last], 0));
  const Expr terms = b.reshape(padded, join({extents(digits.shape(), 0, last), {count, width}})) *
                     b.constant(Tensor::from_integers(DType::i64, {width}, place_values));
  return b.squeeze(b.reduce(Combine::sum, terms, {last + 1}), last + 1);
}

Ints powers(int64_t radix, int64_t count) {
  Ints values = {1};
  while (std::ssize(values) < count) {
    require(values.back() <= INT64_MAX / radix, "{} digits of radix {} do not fit 63 bits", count, radix);
    values.push_back(values.back() * radix);
  }
  return values;
}

/// How Pack and Unpack group codes into numbers.
struct Grouping {
  explicit Grouping(const Context& n)
      : radix(n.has("bits") ? 1 << std::min<int64_t>(n.count("bits"), 9) : n.count("radix")) {
    require(radix >= 2 && radix <= 256, "a code must have between 2 and 256 values");
    digits = powers(radix, n.count("group_size", 1) + 1);
    bits = powers(2, std::bit_width(static_cast<uint64_t>(digits.back() - 1)));
    digits.pop_back();
  }

  int64_t radix;
  Ints digits, bits;  ///< The place values in a number.
};

Results pack(const Context& n) {
  const Grouping grouping(n);
  const int axis = n.axis(n.input(0).rank(), -1);
  const int last = n.input(0).rank() - 1;
  const DType word = n.dtype("output_type", DType::u8);
  const Expr groups = from_digits(cast(n.b.move_axis(n.input(0), axis, last), DType::i64), grouping.digits);
  const Expr bits = to_digits(groups, grouping.bits, 2, groups.shape()[last] * std::ssize(grouping.bits));
  return n.b.move_axis(cast(from_digits(bits, powers(2, 8 * size_of(word))), word), last, axis);
}

Results unpack(const Context& n) {
  const Grouping grouping(n);
  const int axis = n.axis(n.input(0).rank(), -1);
  const int last = n.input(0).rank() - 1;
  const Dim count = read_extents(as_scalar(n.input(1)))[0];
  const Expr words = cast(n.b.move_axis(n.input(0), axis, last), DType::i64);
  const Expr bits = to_digits(words, powers(2, 8 * size_of(n.input(0).dtype())), 2,
                              ceil_div(count, std::ssize(grouping.digits)) * std::ssize(grouping.bits));
  return n.b.move_axis(
      cast(to_digits(from_digits(bits, grouping.bits), grouping.digits, grouping.radix, count), DType::u8), last, axis);
}

/// The first `kept` codes of each row, from bytes that hold several.
Expr unpacked(Expr bytes, int64_t bits, const Dim& kept) {
  if (bits != 2 && bits != 4 && bits != 8) unsupported("only 2, 4 or 8 bits are supported, not {}", bits);
  if (bits == 8) return bytes.builder->slice(bytes, bytes.rank() - 1, 0, kept);
  return to_digits(bytes, powers(1 << bits, 8 / bits), 1 << bits, kept);
}

Results matmul_n_bits(const Context& n) {
  Builder& b = n.b;
  const int64_t bits = n.count("bits", 4);
  const int64_t block = n.count("block_size");
  const int64_t depth = n.count("K");
  const int64_t columns = n.count("N");
  if (n.has(4)) unsupported("'g_idx' is not supported");
  const auto rows = [&](size_t i) {
    return b.reshape(n.input(i), {columns, floor_div(n.input(i).type().count(), columns)});
  };
  const auto codes = [&](size_t i, const Dim& kept) { return unpacked(rows(i), bits, kept); };
  const Expr levels = codes(1, depth);
  const Expr scales = cast(rows(2), DType::f32);
  Expr weights;
  if (n.has(3) && is_float(n.input(3).dtype())) {
    const auto each = [&](Expr x) { return spread_over(x, levels.shape(), 1, block); };
    weights = (cast(levels, DType::f32) - each(cast(rows(3), DType::f32))) * each(scales);
  } else {
    weights = dequantize(levels, scales,
                         n.has(3) ? codes(3, ceil_div(depth, block)) : b.scalar(DType::u8, 1 << (bits - 1)), 1, block);
  }
  const Expr y = b.matmul(n.input(0), b.transpose(cast(weights, n.input(0).dtype()), {1, 0}));
  return cast(n.has(5) ? y + cast(n.input(5), y.dtype()) : y, n.input(0).dtype());
}

/// What the 16 codes of bitsandbytes' two formats stand for: FP4, then NormalFloat.
constexpr double kCodeBooks[2][16] = {
    {0, 1. / 192, 2. / 3, 1, 1. / 3, 0.5, 1. / 6, 0.25, 0, -1. / 192, -2. / 3, -1, -1. / 3, -0.5, -1. / 6, -0.25},
    {-1, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0, 0.07958030, 0.16093020,
     0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1}};

Results matmul_code_book(const Context& n) {
  Builder& b = n.b;
  const int64_t format = n.integer("quant_type");
  require(format == 0 || format == 1, "'quant_type' is {}, but must be 0 or 1", format);
  const Shape shape = {n.count("N"), n.count("K")};
  const Expr codes = to_digits(flatten(n.input(1)), Ints{16, 1}, 16, product(shape));
  const Expr book = b.constant(Tensor::from_doubles(DType::f32, {16}, kCodeBooks[format]));
  const Expr scales = spread_over(cast(flatten(n.input(2)), DType::f32), codes.shape(), 0, n.count("block_size"));
  const Expr weights = cast(b.reshape(b.gather(book, cast(codes, DType::i32), 0) * scales, shape), n.input(0).dtype());
  return cast(b.matmul(n.input(0), n.flag("transB", true) ? b.transpose(weights, {1, 0}) : weights), weights.dtype());
}

/// Only the rows that are asked for are expanded.
Results gather_block_quantized(const Context& n) {
  Builder& b = n.b;
  const int rank = n.input(0).rank();
  const int gathered = resolve_axis(n.integer("gather_axis", 0), rank);
  const int blocked = resolve_axis(n.integer("quantize_axis", 1), rank);
  const bool is_packed = n.type(0) == ElementType::u8;
  if (gathered == blocked || (!is_packed && !is_narrow_integer(n.type(0))) || (is_packed && blocked != rank - 1)) {
    unsupported("only integers are supported, in blocks along another axis than 'gather_axis': for bytes, the last");
  }
  const auto rows = [&](size_t input) { return b.gather(n.input(input, rank), n.input(1), gathered); };
  const int axis = blocked + (blocked > gathered ? n.input(1).rank() - 1 : 0);
  const int64_t bits = n.count("bits", 4);
  const Expr scales = rows(2);
  Expr levels = rows(0), zero_points = n.has(3) ? rows(3) : Expr();
  if (is_packed) {
    levels = unpacked(levels, bits, levels.shape().back() * (8 / bits));
    zero_points = n.has(3) ? unpacked(zero_points, bits, scales.shape().back()) : b.scalar(DType::u8, 1 << (bits - 1));
  }
  return cast(dequantize(levels, scales, zero_points, axis, n.count("block_size", 128)), scales.dtype());
}

/// Dequantizes input `levels`, if it is there, along its last axis. The parameters are the inputs at other places.
Datum real_datum(const Context& n, size_t levels, size_t scale, size_t zero_point) {
  if (!n.has(levels)) return {};
  const Expr x = n.input(levels);
  return Value(cast(dequantize(x, n.input(scale), n.optional(zero_point), x.rank() - 1), n.input(scale).dtype()));
}

/// As lower_as, with all outputs and for any domain.
Results lower_all_as(const Context& n, std::string_view domain, std::string_view op_type,
                     const std::vector<Datum>& inputs) {
  return find_operator(domain, op_type)->lower({n.b, n.node, inputs, {}, n.outer, n.layer});
}

Results quantized_attention(const Context& n) {
  return lower_all_as(n, kMicrosoft, "Attention",
                      {real_datum(n, 0, 3, 6), real_datum(n, 1, 4, 7), n.optional(2), n.optional(5), n.optional(8)});
}

Results quantized_embed_normalization(const Context& n) {
  std::vector<Datum> inputs = {n.optional(0), n.optional(1)};
  for (size_t table = 2; table < 7; ++table) inputs.push_back(real_datum(n, table, table + 6, table + 11));
  inputs.emplace_back(n.optional(7));
  return lower_all_as(n, kMicrosoft, "EmbedLayerNormalization", inputs);
}

Results quantized_lstm(const Context& n) {
  std::vector<Datum> inputs(8);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = n.optional(i);
  for (const size_t matrix : {1, 2}) {
    // The parameters are [directions], or [directions, gates] for weights that are [directions, inputs, gates].
    const auto parameter = [&](size_t input) {
      const Expr x = cast(n.input(input), DType::f32);
      return x.rank() == 2 ? n.b.unsqueeze(x, 1) : along(x, 0, 3);
    };
    const Expr weights = (cast(n.input(matrix, 3), DType::f32) - parameter(7 + 2 * matrix)) * parameter(6 + 2 * matrix);
    inputs[matrix] = Value(n.b.transpose(weights, {0, 2, 1}));
  }
  return lower_all_as(n, "", "LSTM", inputs);
}

}  // namespace

Family quantized_operators() {
  constexpr std::string_view kConvolving = "auto_pad dilations group kernel_shape pads strides";
  return {"Quantization",
          {
              {"ConvInteger", conv_integer, kConvolving},
              {"DequantizeLinear", dequantize_linear, "axis block_size output_dtype"},
              {"DynamicQuantizeLinear", dynamic_quantize},
              {"MatMulInteger", matmul_integer},
              {"Pack", pack, "axis bits group_size output_type radix"},
              {"QLinearConv", qlinear_conv, kConvolving},
              {"QLinearMatMul", qlinear_matmul},
              {"QuantizeLinear", quantize_linear, "axis block_size output_dtype precision saturate", "Divides in FP32"},
              {"Unpack", unpack, "axis bits group_size radix"},
          }};
}

Family microsoft_quantized_operators() {
  return {"com.microsoft: quantization",
          {
              {"DequantizeLinear", dequantize_linear, "axis"},
              {"DynamicQuantizeMatMul", dynamic_quantize_matmul},
              {"DynamicQuantizeLSTM", quantized_lstm,
               "activation_alpha activation_beta activations clip direction hidden_size input_forget",
               "The weights are expanded, and the activations are not rounded"},
              {"GatherBlockQuantized", gather_block_quantized, "bits block_size gather_axis quantize_axis",
               "Integers only, in blocks along another axis than the gathered one"},
              {"MatMulBnb4", matmul_code_book, "K N block_size quant_type training_mode transB",
               "The weights are expanded"},
              {"MatMulIntegerToFloat", matmul_integer_to_float},
              {"MatMulNBits", matmul_n_bits, "K N accuracy_level bits block_size",
               "2, 4 or 8 bits, without g_idx; the weights are expanded"},
              {"QAttention", quantized_attention,
               "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional", "As Attention"},
              {"QEmbedLayerNormalization", quantized_embed_normalization, "epsilon"},
              {"QGemm", qgemm, "alpha transA transB"},
              {"QLinearAdd", qlinear_binary},
              {"QLinearAveragePool", qlinear_unary,
               "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
              {"QLinearConcat", qlinear_concat, "axis"},
              {"QLinearGlobalAveragePool", qlinear_unary, "channels_last"},
              {"QLinearLeakyRelu", qlinear_unary, "alpha"},
              {"QLinearMul", qlinear_binary},
              {"QLinearSigmoid", qlinear_unary},
              {"QLinearSoftmax", qlinear_unary, "axis opset"},
              {"QLinearWhere", qlinear_where},
              {"QuantizeLinear", quantize_linear, "axis"},
          },
          kMicrosoft};
}

}  // namespace ingot::onnx
