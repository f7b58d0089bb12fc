#include "tensor.h"

#include <bit>
#include <cstring>

namespace trtexec {
namespace {

/// The upper half of a float.
class BFloat16 {
 public:
  BFloat16() = default;
  explicit BFloat16(Number value) {
    const auto wide = std::bit_cast<uint32_t>(static_cast<float>(value));
    const uint32_t to_nearest_even = 0x7fff + ((wide >> 16) & 1);
    bits_ = std::isnan(value) ? 0x7fc0 : (wide + to_nearest_even) >> 16;
  }
  explicit operator Number() const { return std::bit_cast<float>(uint32_t{bits_} << 16); }

 private:
  uint16_t bits_ = 0;
};

/// A sign, four bits of exponent and three of fraction. It has no infinity.
class Float8 {
 public:
  Float8() = default;
  explicit Float8(Number value) {
    const auto halfway_up = [](int code) { return (magnitude(code) + magnitude(code + 1)) / 2; };
    const Number size = std::abs(value);
    while (bits_ < kNan - 1 && (size > halfway_up(bits_) || (size == halfway_up(bits_) && bits_ % 2 == 1))) ++bits_;
    bits_ = (std::isnan(value) ? kNan : bits_) | (std::signbit(value) ? 0x80 : 0);
  }
  explicit operator Number() const { return (bits_ >= 0x80 ? -1 : 1) * magnitude(bits_ & 0x7f); }

 private:
  static constexpr int kNan = 0x7f;

  static Number magnitude(int code) {
    if (code == kNan) return std::numeric_limits<Number>::quiet_NaN();
    return code < 8 ? std::ldexp(code, -9) : std::ldexp(8 + (code % 8), (code / 8) - 10);
  }

  uint8_t bits_ = 0;
};

struct ElementType {
  DataType type;
  std::string_view name, old_name, numpy_name;
  size_t size;
  bool is_float;
  Number lowest, highest;  ///< Of an integer type.
  Number (*load)(const char* from);
  void (*store)(char* to, Number value);
};

template <class T>
constexpr ElementType element(DataType type, std::string_view name, std::string_view old_name, std::string_view numpy) {
  const auto load = [](const char* from) {
    std::conditional_t<std::is_same_v<T, bool>, uint8_t, T> value;  // A file may hold any byte for a bool.
    std::memcpy(static_cast<void*>(&value), from, sizeof value);
    return static_cast<Number>(value);
  };
  const auto store = [](char* to, Number value) {
    const auto narrowed = static_cast<T>(value);
    std::memcpy(to, &narrowed, sizeof narrowed);
  };
  ElementType result{type, name, old_name, numpy, sizeof(T), !std::is_integral_v<T>, 0, 0, load, store};
  if constexpr (std::is_integral_v<T>) {
    result.lowest = std::numeric_limits<T>::lowest();
    result.highest = std::numeric_limits<T>::max();
  }
  return result;
}

constexpr std::array kElementTypes = {
    element<float>(DataType::kFLOAT, "fp32", "Float", "f4"),
    element<_Float16>(DataType::kHALF, "fp16", "Half", "f2"),
    element<BFloat16>(DataType::kBF16, "bf16", "BFloat16", ""),
    element<Float8>(DataType::kFP8, "fp8", "Float8", ""),
    element<double>(DataType::kDOUBLE, "fp64", "Double", "f8"),
    element<int8_t>(DataType::kINT8, "int8", "Int8", "i1"),
    element<int16_t>(DataType::kINT16, "int16", "Int16", "i2"),
    element<int32_t>(DataType::kINT32, "int32", "Int32", "i4"),
    element<int64_t>(DataType::kINT64, "int64", "Int64", "i8"),
    element<uint8_t>(DataType::kUINT8, "uint8", "UInt8", "u1"),
    element<uint16_t>(DataType::kUINT16, "uint16", "UInt16", "u2"),
    element<uint32_t>(DataType::kUINT32, "uint32", "UInt32", "u4"),
    element<uint64_t>(DataType::kUINT64, "uint64", "UInt64", "u8"),
    element<bool>(DataType::kBOOL, "bool", "Bool", "b1"),
};

const ElementType& element_of(DataType type) {
  const auto* found = std::ranges::find(kElementTypes, type, &ElementType::type);
  if (found == kElementTypes.end()) fail("trtexec cannot read or write tensors of DataType {}", static_cast<int>(type));
  return *found;
}

/// Joins the elements, with `write_float` for each one that is a float.
template <class WriteFloat>
std::string join_values(const Tensor& tensor, std::string_view separator, WriteFloat write_float) {
  std::string text;
  const bool floats = is_float(tensor.type);
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    const Number value = tensor.get(i);
    if (i > 0) text += separator;
    if (floats) {
      text += write_float(static_cast<double>(value));
    } else {
      text += value < 0 ? fmt::to_string(static_cast<int64_t>(value)) : fmt::to_string(static_cast<uint64_t>(value));
    }
  }
  return text;
}

std::string json_float(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-Infinity" : "Infinity";
  std::string text = fmt::to_string(value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

}  // namespace

size_t size_of(DataType type) { return element_of(type).size; }
bool is_float(DataType type) { return element_of(type).is_float; }
std::string_view name_of(DataType type) { return element_of(type).name; }
std::string_view old_name_of(DataType type) { return element_of(type).old_name; }
std::string_view numpy_name_of(DataType type) { return element_of(type).numpy_name; }

DataType parse_type(std::string_view name) {
  NamedList<DataType> types;
  for (const ElementType& element : kElementTypes) types.push_back({std::string(element.name), element.type});
  return parse_choice(name, types);
}

std::optional<DataType> type_from_numpy(std::string_view name) {
  const auto* found = std::ranges::find(kElementTypes, name, &ElementType::numpy_name);
  return name.empty() || found == kElementTypes.end() ? std::nullopt : std::optional(found->type);
}

int64_t byte_size(DataType type, const Shape& shape) {
  auto bytes = static_cast<int64_t>(size_of(type));
  for (const int64_t extent : shape) {
    if (extent < 0) fail("the shape {} has a negative extent", to_string(shape));
    if (__builtin_mul_overflow(bytes, extent, &bytes)) fail("the shape {} is too large", to_string(shape));
  }
  return bytes;
}

Shape to_shape(const nvinfer1::Dims& dims) {
  check(dims.nbDims >= 0, "find a tensor's shape");
  return {dims.d, dims.d + dims.nbDims};
}

nvinfer1::Dims to_dims(const Shape& shape) {
  require(shape.size() <= nvinfer1::Dims::MAX_DIMS, "The shape {} has more than {} axes", to_string(shape),
          int{nvinfer1::Dims::MAX_DIMS});
  nvinfer1::Dims dims{};
  dims.nbDims = static_cast<int32_t>(shape.size());
  std::ranges::copy(shape, dims.d);
  return dims;
}

bool is_static(const Shape& shape) {
  return std::ranges::none_of(shape, [](int64_t extent) { return extent < 0; });
}

Tensor::Tensor(DataType type, Shape shape)
    : type(type), shape(std::move(shape)), bytes(byte_size(type, this->shape), '\0') {}

Tensor::Tensor(DataType type, Shape shape, std::string_view bytes)
    : type(type), shape(std::move(shape)), bytes(bytes) {}

Number Tensor::get(int64_t index) const {
  const ElementType& element = element_of(type);
  return element.load(&bytes[index * element.size]);
}

void Tensor::set(int64_t index, Number value) {
  const ElementType& element = element_of(type);
  element.store(&bytes[index * element.size], value);
}

Tensor convert(const Tensor& tensor, DataType type) {
  if (tensor.type == type) return tensor;
  const ElementType& element = element_of(type);
  Tensor result(type, tensor.shape);
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    const Number value = tensor.get(i);
    const bool fits =
        element.is_float || (value >= element.lowest && value <= element.highest && value == std::trunc(value));
    if (fits) result.set(i, value);
    if (!fits || std::isinf(result.get(i)) != std::isinf(value))
      fail("{} cannot hold its value {}", element.name, value);
  }
  return result;
}

Tensor random_tensor(DataType type, const Shape& shape, std::mt19937& generator) {
  const ElementType& element = element_of(type);
  const bool whole_range = type == DataType::kUINT8;
  Tensor tensor(type, shape);
  for (size_t at = 0; at < tensor.bytes.size(); at += element.size) {
    const auto bits = static_cast<uint32_t>(generator());
    element.store(&tensor.bytes[at], element.is_float ? (bits * 0x1p-31) - 1 : bits >> (whole_range ? 24 : 31));
  }
  return tensor;
}

std::string to_text(const Tensor& tensor) {
  return join_values(tensor, " ", [](double value) { return fmt::format("{:g}", value); });
}

std::string to_json(const Tensor& tensor) { return "[" + join_values(tensor, ", ", json_float) + "]"; }

}  // namespace trtexec
