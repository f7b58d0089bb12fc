// DequantizePacked: weights in the block formats of GGUF files.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "network/lowering/formula.h"
#include "onnx/operators.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

/// Reads the same field of every block. Each answer has one row for each block.
class Blocks {
 public:
  explicit Blocks(Expr bytes) : b_(*bytes.builder), bytes_(bytes) {}

  /// `count` codes of `bits` each, as i32. Within each run of bytes, all lowest codes come first, then the next.
  Expr codes(int64_t offset, int64_t count, int64_t bits, int64_t run) const {
    const int64_t size = count * bits / 8;
    const Expr runs = b_.reshape(cast(b_.slice(bytes_, 1, offset, size), DType::i32), {rows(), size / run, 1, run});
    const Expr shifts = positions(b_, 8 / bits, DType::i32, 2, 4) * static_cast<double>(bits);
    return b_.reshape(call(Fn::bit_and, call(Fn::shift_right, runs, shifts), (1 << bits) - 1), {rows(), count});
  }
  Expr bytes(int64_t offset, int64_t count) const { return cast(b_.slice(bytes_, 1, offset, count), DType::i32); }
  Expr signed_bytes(int64_t offset, int64_t count) const { return cast(b_.slice(bytes_, 1, offset, count), DType::i8); }

  /// One little-endian float of 2 or 4 bytes, as f32.
  Expr real(int64_t offset, DType dtype = DType::f16) const {
    const Expr shifted =
        call(Fn::shift_left, bytes(offset, size_of(dtype)), positions(b_, size_of(dtype), DType::i32) * 8);
    const Expr bits = cast(b_.reduce(Combine::sum, shifted, {1}), dtype == DType::f16 ? DType::u16 : DType::u32);
    return cast(b_.add(Bitcast{dtype}, {bits}), DType::f32);
  }

  Expr looked_up(const std::vector<double>& table, Expr indices) const {
    return b_.gather(b_.constant(Tensor::from_doubles(DType::f32, {std::ssize(table)}, table)), indices, 0);
  }

 private:
  Dim rows() const { return bytes_.shape()[0]; }

  Builder& b_;
  Expr bytes_;
};

/// Each of `few` stands for an equal share of the `width` of a row.
Expr spread(Expr few, const Dim& width) { return repeat_elements(few, 1, floor_div(width, few.shape()[1])); }
Expr scaled(Expr scales, Expr codes) { return spread(scales, codes.shape()[1]) * cast(codes, DType::f32); }

Expr five_bits(const Blocks& x, int64_t offset) {
  return x.codes(offset + 4, 32, 4, 16) + x.codes(offset, 32, 1, 1) * 16;
}

Expr nonlinear(const Blocks& x, Expr codes) {
  return x.looked_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, codes);
}

/// Q4_K and Q5_K have eight scales and eight minima of 6 bits. The last four of each borrow the top bits of the first.
Expr with_six_bit_scales(const Blocks& x, Expr codes) {
  const auto eight = [&](int64_t offset, Expr low_bits) {
    const Expr first = x.bytes(offset, 4);
    return first.builder->concat({call(Fn::bit_and, first, 63), low_bits + call(Fn::shift_right, first, 6) * 16}, 1);
  };
  const Expr shared = x.bytes(12, 4);
  const Expr minima = scaled(x.real(2), eight(8, call(Fn::shift_right, shared, 4)));
  return scaled(scaled(x.real(0), eight(4, call(Fn::bit_and, shared, 15))), codes) - spread(minima, 256);
}

Expr q2_k(const Blocks& x) {
  const Expr both = x.bytes(0, 16);
  const Expr minima = scaled(x.real(82), call(Fn::shift_right, both, 4));
  return scaled(scaled(x.real(80), call(Fn::bit_and, both, 15)), x.codes(16, 256, 2, 32)) - spread(minima, 256);
}

Expr q3_k(const Blocks& x) {
  const Expr scales = scaled(x.real(108), x.codes(96, 16, 4, 8) + x.codes(104, 16, 2, 4) * 16 - 32);
  return scaled(scales, x.codes(32, 256, 2, 32) + x.codes(0, 256, 1, 32) * 4 - 4);
}

Expr q6_k(const Blocks& x) {
  return scaled(scaled(x.real(208), x.signed_bytes(192, 16)),
                x.codes(0, 256, 4, 64) + x.codes(128, 256, 2, 32) * 16 - 32);
}

Expr iq4_xs(const Blocks& x) {
  const Expr scales = scaled(x.real(0), x.codes(4, 8, 4, 1) + x.codes(2, 8, 2, 1) * 16 - 32);
  return scaled(scales, nonlinear(x, x.codes(8, 256, 4, 16)));
}

Expr mxfp4(const Blocks& x) {
  std::vector<double> halved_scales(256);
  for (int code = 0; code < std::ssize(halved_scales); ++code) halved_scales[code] = std::ldexp(1, code - 128);
  const Expr doubled = x.looked_up({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, x.codes(1, 32, 4, 16));
  return x.looked_up(halved_scales, x.bytes(0, 1)) * doubled;
}

struct Format {
  std::string_view name;
  int64_t elements, bytes;  ///< Of a block.
  Expr (*decode)(const Blocks& x);
};

constexpr Format kFormats[] = {
    {"gguf:q1_0", 128, 18, [](const Blocks& x) { return scaled(x.real(0), x.codes(2, 128, 1, 1) * 2 - 1); }},
    {"gguf:q2_0", 64, 18, [](const Blocks& x) { return scaled(x.real(0), x.codes(2, 64, 2, 1) - 1); }},
    {"gguf:q4_0", 32, 18, [](const Blocks& x) { return scaled(x.real(0), x.codes(2, 32, 4, 16) - 8); }},
    {"gguf:q4_1", 32, 20, [](const Blocks& x) { return scaled(x.real(0), x.codes(4, 32, 4, 16)) + x.real(2); }},
    {"gguf:q5_0", 32, 22, [](const Blocks& x) { return scaled(x.real(0), five_bits(x, 2) - 16); }},
    {"gguf:q5_1", 32, 24, [](const Blocks& x) { return scaled(x.real(0), five_bits(x, 4)) + x.real(2); }},
    {"gguf:q8_0", 32, 34, [](const Blocks& x) { return scaled(x.real(0), x.signed_bytes(2, 32)); }},
    {"gguf:q8_1", 32, 36, [](const Blocks& x) { return scaled(x.real(0), x.signed_bytes(4, 32)); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [](const Blocks& x) { return with_six_bit_scales(x, x.codes(16, 256, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](const Blocks& x) { return with_six_bit_scales(x, x.codes(48, 256, 4, 32) + x.codes(16, 256, 1, 32) * 16); }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](const Blocks& x) { return scaled(x.real(0, DType::f32), x.signed_bytes(4, 256)); }},
    {"gguf:iq4_nl", 32, 18, [](const Blocks& x) { return scaled(x.real(0), nonlinear(x, x.codes(2, 32, 4, 16))); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq2_0", 256, 66, [](const Blocks& x) { return scaled(x.real(64), x.codes(0, 256, 2, 32) - 1); }},
    {"gguf:mxfp4", 32, 17, mxfp4},
};

Results dequantize_packed(const Context& n) {
  const std::string name = n.text("format");
  const Format* format = std::ranges::find(kFormats, name, &Format::name);
  if (format == std::end(kFormats)) {
    unsupported("the format '{}' is not supported, only {}", name,
                fmt::join(kFormats | std::views::transform(&Format::name), ", "));
  }
  const Ints shape = n.integers("shape");
  require(!shape.empty() && std::ranges::min(shape) >= 0 && shape.back() % format->elements == 0,
          "the shape {} must end in a multiple of {}", shape, format->elements);
  require(n.type(0) == ElementType::u8, "the input must be bytes, but is {}", n.type(0));
  const Dim count = floor_div(product(to_shape(shape)), format->elements);
  const Expr values = format->decode(Blocks(n.b.reshape(n.input(0, 1), {count, format->bytes})));
  return cast(n.b.reshape(values, to_shape(shape)), n.dtype("output_dtype", DType::f32));
}

}  // namespace

Family packed_operators() {
  return {"Packed weights",
          {{"DequantizePacked", dequantize_packed, "format output_dtype shape",
            "All but the IQ1, IQ2 and IQ3 formats, TQ1_0 and NVFP4"}}};
}

}  // namespace ingot::onnx
