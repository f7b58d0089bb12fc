#include "onnx/element_type.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "network/lowering/dims.h"
#include "network/lowering/formula.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

struct TypeInfo {
  std::string_view name;
  DType carrier;
  int bits;  ///< 0 if it is not supported.
  bool emulated = false;
};

/// In the order of ElementType.
constexpr auto kTypes = std::to_array<TypeInfo>({
    {"undefined", DType::u8, 0},
    {"float", DType::f32, 32},
    {"uint8", DType::u8, 8},
    {"int8", DType::i8, 8},
    {"uint16", DType::u16, 16},
    {"int16", DType::i16, 16},
    {"int32", DType::i32, 32},
    {"int64", DType::i64, 64},
    {"string", DType::u8, 0},
    {"bool", DType::boolean, 8},
    {"float16", DType::f16, 16},
    {"double", DType::f64, 64},
    {"uint32", DType::u32, 32},
    {"uint64", DType::u64, 64},
    {"complex64", DType::u8, 0},
    {"complex128", DType::u8, 0},
    {"bfloat16", DType::bf16, 16},
    {"float8e4m3fn", DType::f8e4m3, 8},
    {"float8e4m3fnuz", DType::u8, 8, true},
    {"float8e5m2", DType::f8e5m2, 8},
    {"float8e5m2fnuz", DType::u8, 8, true},
    {"uint4", DType::u8, 4, true},
    {"int4", DType::i8, 4, true},
    {"float4e2m1", DType::u8, 4, true},
    {"float8e8m0", DType::u8, 8, true},
    {"uint2", DType::u8, 2, true},
    {"int2", DType::i8, 2, true},
    {"float6e2m3", DType::u8, 6, true},
    {"float6e3m2", DType::u8, 6, true},
});

const TypeInfo& info(ElementType type) { return kTypes[static_cast<int>(type)]; }

/// A float of a few bits: a sign, then an exponent, then a mantissa.
struct Minifloat {
  int mantissa_bits, bias;
  int largest;   ///< The code of the largest finite number.
  int overflow;  ///< The code for what is larger, unless it saturates.
  int nan;       ///< The code for NaN. Where that is the sign bit, there is no negative zero.
};

std::optional<Minifloat> minifloat(ElementType type) {
  switch (type) {
    case ElementType::f8e4m3: return Minifloat{3, 7, 0x7e, 0x7f, 0x7f};
    case ElementType::f8e5m2: return Minifloat{2, 15, 0x7b, 0x7c, 0x7e};
    case ElementType::f8e4m3fnuz: return Minifloat{3, 8, 0x7f, 0x80, 0x80};
    case ElementType::f8e5m2fnuz: return Minifloat{2, 16, 0x7f, 0x80, 0x80};
    case ElementType::f4e2m1: return Minifloat{1, 1, 0x07, 0x07, 0x08};
    case ElementType::f6e2m3: return Minifloat{3, 1, 0x1f, 0x1f, 0x20};
    case ElementType::f6e3m2: return Minifloat{2, 3, 0x1f, 0x1f, 0x20};
    default: return std::nullopt;
  }
}

double value_of(int code, ElementType type) {
  if (type == ElementType::f8e8m0) return code == 0xff ? NAN : std::ldexp(1, code - 127);
  const Minifloat format = *minifloat(type);
  if (bits_of(type) == 8 && code == format.nan) return NAN;
  const int sign = 1 << (bits_of(type) - 1);
  const int exponent = (code & (sign - 1)) >> format.mantissa_bits;
  const int mantissa = (code & ((1 << format.mantissa_bits) - 1)) + (exponent > 0 ? 1 << format.mantissa_bits : 0);
  const double magnitude = std::ldexp(mantissa, std::max(exponent, 1) - format.bias - format.mantissa_bits);
  return (code & sign) != 0 ? -magnitude : magnitude;
}

Expr bitcast(Expr x, DType to) { return x.builder->add(Bitcast{to}, {x}); }

/// x is f32, and the result its u8 code.
Expr encode_minifloat(Expr x, ElementType type, bool saturate) {
  const Minifloat format = *minifloat(type);
  const int sign = 1 << (bits_of(type) - 1);
  const Expr magnitude = minimum(call(Fn::abs, x), 0x1p20);
  const Expr exponent = maximum(call(Fn::shift_right, bitcast(magnitude, DType::i32), 23) - 127, 1 - format.bias);
  const Expr steps_per_unit = bitcast(call(Fn::shift_left, 127 + format.mantissa_bits - exponent, 23), DType::f32);
  // The steps include the leading one, which carries into the exponent.
  const Expr steps = cast(call(Fn::round, magnitude * steps_per_unit), DType::i32);
  Expr code = (exponent + (format.bias - 1)) * (1 << format.mantissa_bits) + steps;
  code = where(greater(code, format.largest), saturate ? format.largest : format.overflow, code);

  Expr is_negative = less(bitcast(x, DType::i32), 0);
  if (format.nan == 0x80) is_negative = both(is_negative, greater(code, 0));
  code = where(is_nan(x), format.nan, where(is_negative, call(Fn::bit_or, code, sign), code));
  return cast(code, DType::u8);
}

Expr encode_power_of_two(Expr x, const EncodeOptions& options) {
  const Expr bits = bitcast(call(Fn::abs, x), DType::i32);
  const int carry = options.rounding == EncodeOptions::Rounding::up        ? (1 << 23) - 1
                    : options.rounding == EncodeOptions::Rounding::nearest ? 1 << 22
                                                                           : 0;
  Expr code = where(less_equal(bits, 1 << 22), 0, call(Fn::shift_right, bits + carry, 23));
  code = options.saturate ? minimum(code, 0xfe) : where(less(bits, 1 << 22), 0xff, code);
  return cast(where(is_nan(x), 0xff, code), DType::u8);
}

}  // namespace

ElementType element_type(int64_t code) {
  if (code < 0 || code >= std::ssize(kTypes)) unsupported("the element type number {} is unknown", code);
  return static_cast<ElementType>(code);
}

ElementType element_type(DType dtype) {
  const auto is_it = [&](const TypeInfo& type) { return type.carrier == dtype && type.bits > 0 && !type.emulated; };
  return static_cast<ElementType>(std::ranges::find_if(kTypes, is_it) - kTypes.begin());
}

std::string_view format_as(ElementType type) { return info(type).name; }
bool is_supported(ElementType type) { return info(type).bits > 0; }
bool is_emulated(ElementType type) { return info(type).emulated; }
int bits_of(ElementType type) { return info(type).bits; }

DType carrier_of(ElementType type) {
  if (!is_supported(type)) unsupported("tensors of type {} are not supported", type);
  return info(type).carrier;
}

Expr decode(Expr x, ElementType type) {
  if (!is_emulated(type) || (!minifloat(type) && type != ElementType::f8e8m0)) return x;
  std::vector<double> table(256);
  for (int code = 0; code < 256; ++code) table[code] = value_of(code, type);
  return x.builder->gather(x.builder->constant(Tensor::from_doubles(DType::f32, {256}, table)), cast(x, DType::i32), 0);
}

Expr encode(Expr x, ElementType type, const EncodeOptions& options) {
  const DType carrier = carrier_of(type);
  if (type == ElementType::f8e8m0) return encode_power_of_two(cast(x, DType::f32), options);
  if (minifloat(type) && (is_emulated(type) || !options.saturate)) {
    const Expr code = encode_minifloat(cast(x, DType::f32), type, options.saturate);
    return is_emulated(type) ? code : bitcast(code, carrier);
  }
  if (!is_emulated(type)) return cast_keeping_dims(x, carrier);
  // Integers wrap. What a float out of range becomes is not defined; ONNX's reference gives 0.
  const int spare = 8 - bits_of(type);
  const Expr whole = cast(x, DType::i64);
  const Expr wrapped = call(Fn::shift_right, call(Fn::shift_left, cast(whole, carrier), spare), spare);
  return is_float(x.dtype()) ? where(equal(cast(wrapped, DType::i64), whole), wrapped, 0) : wrapped;
}

}  // namespace ingot::onnx
