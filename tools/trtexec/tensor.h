#pragma once

// Tensors in host memory, and the element types by all of their names.

#include <NvInfer.h>

#include <optional>
#include <random>
#include <string>
#include <string_view>

#include "layout.h"
#include "syntax.h"

namespace trtexec {

using nvinfer1::DataType;

/// Holds every element of every type exactly, 64-bit integers included.
using Number = long double;

size_t size_of(DataType type);
bool is_float(DataType type);
/// "fp32", as flags and TensorRT 10's dumps spell it.
std::string_view name_of(DataType type);
/// "Float", as TensorRT 8's dumps spell it.
std::string_view old_name_of(DataType type);
/// "f4"; empty if NumPy lacks the type.
std::string_view numpy_name_of(DataType type);
DataType parse_type(std::string_view name);
std::optional<DataType> type_from_numpy(std::string_view name);

/// Fails on a negative extent or an overflow.
int64_t byte_size(DataType type, const Shape& shape);
Shape to_shape(const nvinfer1::Dims& dims);
nvinfer1::Dims to_dims(const Shape& shape);
bool is_static(const Shape& shape);

/// Dense, last axis fastest.
struct Tensor {
  DataType type;
  Shape shape;
  std::string bytes;
  Layout layout;  ///< In the engine, and in raw files.

  /// Zeros.
  Tensor(DataType type, Shape shape);
  Tensor(DataType type, Shape shape, std::string_view bytes);

  int64_t count() const { return static_cast<int64_t>(bytes.size() / size_of(type)); }
  std::string stored_bytes() const { return layout.store(bytes, shape, size_of(type)); }
  Number get(int64_t index) const;
  void set(int64_t index, Number value);
};

using NamedTensors = NamedList<Tensor>;

/// Floats may round. Any other change of a value fails.
Tensor convert(const Tensor& tensor, DataType type);

/// Floats in [-1, 1], uint8 as pixels are, and other integers 0 or 1, so that they are valid indices.
Tensor random_tensor(DataType type, const Shape& shape, std::mt19937& generator);

/// The values between spaces: integers in full, floats to six digits.
std::string to_text(const Tensor& tensor);
/// A JSON array from which every value can be read back exactly. NaN and Infinity are spelled as Python reads them.
std::string to_json(const Tensor& tensor);

}  // namespace trtexec
