#pragma once

// ONNX's element types, some of which the IR lacks. Those are emulated, one element a byte: narrow integers as their
// value in an i8 or u8, and floats as their bit pattern in a u8.

#include <cstdint>
#include <string_view>

#include "ir/builder.h"

namespace ingot::onnx {

/// The numbers are those of the file format.
enum class ElementType : uint8_t {
  undefined,
  f32,
  u8,
  i8,
  u16,
  i16,
  i32,
  i64,
  string,
  boolean,
  f16,
  f64,
  u32,
  u64,
  complex64,
  complex128,
  bf16,
  f8e4m3,
  f8e4m3fnuz,
  f8e5m2,
  f8e5m2fnuz,
  u4,
  i4,
  f4e2m1,
  f8e8m0,
  u2,
  i2,
  f6e2m3,
  f6e3m2,
};

/// Rejects numbers that are no element type.
ElementType element_type(int64_t code);
ElementType element_type(DType dtype);
std::string_view format_as(ElementType type);

/// False for strings and complex numbers.
bool is_supported(ElementType type);
bool is_emulated(ElementType type);
/// The dtype that holds it. Throws unless it is supported.
DType carrier_of(ElementType type);
/// The bits that an element takes in a file.
int bits_of(ElementType type);

/// The numbers that x, of an emulated type or another, stands for.
Expr decode(Expr x, ElementType type);

struct EncodeOptions {
  enum class Rounding { up, down, nearest };
  bool saturate = true;              ///< For 8-bit floats.
  Rounding rounding = Rounding::up;  ///< For f8e8m0.
};

/// ONNX's Cast of numbers to any type.
Expr encode(Expr x, ElementType type, const EncodeOptions& options = {});

}  // namespace ingot::onnx
