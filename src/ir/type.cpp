#include "ir/type.h"

#include <fmt/ranges.h>

#include <array>

namespace ingot {

std::span<const std::string_view> enumerators(DType /*unused*/) {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"boolean", "u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f8e4m3",
                                       "f8e5m2", "f16", "bf16", "f32", "f64"});
  return kNames;
}

int64_t size_of(DType dtype) {
  using enum DType;
  switch (dtype) {
    case u16:
    case i16:
    case f16:
    case bf16: return 2;
    case u32:
    case i32:
    case f32: return 4;
    case u64:
    case i64:
    case f64: return 8;
    default: return 1;
  }
}

bool is_signed(DType dtype) {
  using enum DType;
  return is_float(dtype) || dtype == i8 || dtype == i16 || dtype == i32 || dtype == i64;
}

DType accumulator_of(DType dtype) {
  if (is_float(dtype) && dtype != DType::f64) return DType::f32;
  return dtype == DType::u8 || dtype == DType::i8 ? DType::i32 : dtype;
}

std::string format_as(const Type& type) { return fmt::format("{}[{}]", type.dtype, fmt::join(type.shape, ", ")); }

}  // namespace ingot
