#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "ir/dim.h"

namespace ingot {

/// A boolean is one byte, 0 or 1.
enum class DType : uint8_t { boolean, u8, i8, u16, i16, u32, i32, u64, i64, f8e4m3, f8e5m2, f16, bf16, f32, f64 };

/// The stable names of an enumeration's values, in order. Every enumeration in an operator has an overload.
std::span<const std::string_view> enumerators(DType);
inline std::string_view format_as(DType dtype) { return enumerators(dtype)[static_cast<int>(dtype)]; }

int64_t size_of(DType dtype);
constexpr bool is_float(DType dtype) { return dtype >= DType::f8e4m3; }
constexpr bool is_integer(DType dtype) { return dtype != DType::boolean && !is_float(dtype); }
bool is_signed(DType dtype);

/// What products and sums of `dtype` are computed in: f32 for narrower floats, i32 for 8-bit integers, else itself.
DType accumulator_of(DType dtype);

struct Type {
  DType dtype = DType::f32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  Dim count() const { return product(shape); }
  Dim bytes() const { return count() * size_of(dtype); }
  bool operator==(const Type&) const = default;
};

/// "f32[n, 3, 8]"
std::string format_as(const Type& type);

}  // namespace ingot
