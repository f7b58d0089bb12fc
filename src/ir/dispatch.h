#pragma once

// From a DType, known at run time, to the C++ type of its elements. For the host only.

#include <cstdint>
#include <type_traits>

#include "ir/scalar.h"
#include "ir/type.h"

namespace ingot {

/// Calls `f.template operator()<T>()` with the type in which `dtype` is stored:
///
///   dispatch(tensor.dtype, [&]<class T> { return scalar::cast<double>(tensor.values<T>()[0]); })
decltype(auto) dispatch(DType dtype, auto&& f) {
  switch (dtype) {
    case DType::boolean: return f.template operator()<bool>();
    case DType::u8: return f.template operator()<uint8_t>();
    case DType::i8: return f.template operator()<int8_t>();
    case DType::u16: return f.template operator()<uint16_t>();
    case DType::i16: return f.template operator()<int16_t>();
    case DType::u32: return f.template operator()<uint32_t>();
    case DType::i32: return f.template operator()<int32_t>();
    case DType::u64: return f.template operator()<uint64_t>();
    case DType::i64: return f.template operator()<int64_t>();
    case DType::f8e4m3: return f.template operator()<scalar::F8E4M3>();
    case DType::f8e5m2: return f.template operator()<scalar::F8E5M2>();
    case DType::f16: return f.template operator()<scalar::F16>();
    case DType::bf16: return f.template operator()<scalar::BF16>();
    case DType::f32: return f.template operator()<float>();
    case DType::f64: return f.template operator()<double>();
  }
  __builtin_unreachable();
}

/// The same with an unsigned integer of 1, 2, 4 or 8 bytes, for code that only moves elements.
decltype(auto) dispatch_size(int64_t bytes, auto&& f) {
  switch (bytes) {
    case 1: return f.template operator()<uint8_t>();
    case 2: return f.template operator()<uint16_t>();
    case 4: return f.template operator()<uint32_t>();
    default: return f.template operator()<uint64_t>();
  }
}

/// The type in which elements stored as T are computed.
template <class T>
using Computed = std::conditional_t<scalar::Narrow<T>, float, T>;

constexpr bool is_narrow_float(DType dtype) { return is_float(dtype) && dtype < DType::f32; }

}  // namespace ingot
