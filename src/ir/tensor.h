#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/type.h"
#include "support/blob.h"

namespace ingot {

/// Dense, row-major data in host memory. Copies share the bytes.
struct Tensor {
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
  Blob bytes;

  /// Uninitialized.
  static Tensor allocate(DType dtype, std::vector<int64_t> shape);
  /// Converts each value to `dtype`.
  static Tensor from_doubles(DType dtype, std::vector<int64_t> shape, std::span<const double> values);
  static Tensor from_integers(DType dtype, std::vector<int64_t> shape, std::span<const int64_t> values);

  int64_t count() const;
  Type type() const { return {dtype, to_shape(shape)}; }

  /// Converts each element, whatever the dtype.
  std::vector<double> to_doubles() const;
  std::vector<int64_t> to_integers() const;

  /// The elements in place. T must have the size of the dtype.
  template <class T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  template <class T>
  std::span<T> mutable_values() {
    return {reinterpret_cast<T*>(bytes.mutable_data()), bytes.size() / sizeof(T)};
  }
};

}  // namespace ingot
