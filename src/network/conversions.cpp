#include "network/conversions.h"

#include <algorithm>
#include <array>
#include <utility>

#include "support/error.h"

namespace ingot {
namespace {

using nvinfer1::DataType;
using TypePair = std::pair<DataType, DType>;

constexpr auto kTypes = std::to_array<TypePair>({
    {DataType::kFLOAT, DType::f32},
    {DataType::kHALF, DType::f16},
    {DataType::kINT8, DType::i8},
    {DataType::kINT32, DType::i32},
    {DataType::kBOOL, DType::boolean},
    {DataType::kUINT8, DType::u8},
    {DataType::kFP8, DType::f8e4m3},
    {DataType::kBF16, DType::bf16},
    {DataType::kINT64, DType::i64},
    {DataType::kDOUBLE, DType::f64},
    {DataType::kINT16, DType::i16},
    {DataType::kUINT16, DType::u16},
    {DataType::kUINT32, DType::u32},
    {DataType::kUINT64, DType::u64},
    {DataType::kFP8E5M2, DType::f8e5m2},
});

constexpr auto kRoles = std::to_array<std::string_view>({"KERNEL", "BIAS", "SHIFT", "SCALE", "CONSTANT", "ANY"});

void check_rank(int64_t rank) {
  require(rank >= 0 && rank <= nvinfer1::Dims::MAX_DIMS, "a shape has rank {}, but Dims holds 0 to {} axes", rank,
          nvinfer1::Dims::MAX_DIMS);
}

Tensor unpack_int4(const nvinfer1::Weights& weights) {
  Tensor tensor = Tensor::allocate(DType::i8, {weights.count});
  const auto* packed = static_cast<const uint8_t*>(weights.values);
  const std::span<int8_t> values = tensor.mutable_values<int8_t>();
  for (int64_t i = 0; i < weights.count; ++i) {
    const int nibble = packed[i / 2] >> (i % 2 * 4) & 15;
    values[i] = static_cast<int8_t>(nibble < 8 ? nibble : nibble - 16);
  }
  return tensor;
}

}  // namespace

DType to_dtype(DataType type) {
  const auto found = std::ranges::find(kTypes, type, &TypePair::first);
  if (found == kTypes.end()) unsupported("tensors of DataType {} are not supported", std::to_underlying(type));
  return found->second;
}

DataType to_data_type(DType dtype) { return std::ranges::find(kTypes, dtype, &TypePair::second)->first; }

Ints to_ints(const nvinfer1::Dims& dims) {
  check_rank(dims.nbDims);
  return {dims.d, dims.d + dims.nbDims};
}

nvinfer1::Dims to_dims(std::span<const int64_t> extents) {
  check_rank(std::ssize(extents));
  nvinfer1::Dims dims{static_cast<int32_t>(extents.size()), {}};
  std::ranges::copy(extents, dims.d);
  return dims;
}

nvinfer1::Dims to_dims(const Shape& shape) {
  Ints extents;
  for (const Dim& extent : shape) extents.push_back(extent.constant().value_or(-1));
  return to_dims(extents);
}

Tensor to_tensor(const nvinfer1::Weights& weights) {
  require(weights.count == 0 || (weights.count > 0 && weights.values), "weights have a count of {} and {} values",
          weights.count, weights.values ? "some" : "null");
  if (weights.type == DataType::kINT4) return unpack_int4(weights);
  const DType dtype = to_dtype(weights.type);
  const std::span bytes(static_cast<const std::byte*>(weights.values), weights.count * size_of(dtype));
  return {dtype, {weights.count}, Blob(nullptr, bytes)};
}

nvinfer1::Weights to_weights(const Tensor& tensor) {
  return {to_data_type(tensor.dtype), tensor.bytes.data(), tensor.count()};
}

std::string default_weights_name(std::string_view layer, nvinfer1::WeightsRole role) {
  return fmt::format("{} {}", layer, kRoles.at(std::to_underlying(role)));
}

std::optional<std::pair<std::string, nvinfer1::WeightsRole>> owner_of_weights(std::string_view name) {
  const size_t space = name.rfind(' ');
  const auto role = std::ranges::find(kRoles, name.substr(space + 1));
  if (space == std::string_view::npos || role == kRoles.end()) return std::nullopt;
  return {{std::string(name.substr(0, space)), static_cast<nvinfer1::WeightsRole>(role - kRoles.begin())}};
}

}  // namespace ingot
