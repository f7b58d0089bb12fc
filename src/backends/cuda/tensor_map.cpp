#include "backends/cuda/tensor_map.h"

#include <array>

namespace ingot::cuda {
namespace {

constexpr int kMaxRank = 5;

template <class To, class From>
std::array<To, kMaxRank> to_array(const std::vector<From>& values, std::span<const int64_t> symbols) {
  std::array<To, kMaxRank> array{};
  for (size_t i = 0; i < values.size(); ++i) array.at(i) = static_cast<To>(Dim(values[i]).evaluate(symbols));
  return array;
}

CUtensorMapDataType element_type(const TensorMap& map) {
  if (map.round_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  switch (size_of(map.dtype)) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
  }
}

CUtensorMapSwizzle swizzle_of(int bytes) {
  switch (bytes) {
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

}  // namespace

CUtensorMap encode(const TensorMap& map, void* base, std::span<const int64_t> symbols) {
  const auto rank = static_cast<cuuint32_t>(map.extents.size());
  const auto extents = to_array<cuuint64_t>(map.extents, symbols), strides = to_array<cuuint64_t>(map.strides, symbols);
  const auto box = to_array<cuuint32_t>(map.box, symbols), steps = to_array<cuuint32_t>(map.steps, symbols);
  CUtensorMap encoded;
  if (map.im2col) {
    const auto lower = to_array<int>(map.im2col->lower_corner, symbols);
    const auto upper = to_array<int>(map.im2col->upper_corner, symbols);
    INGOT_CUDA(cuTensorMapEncodeIm2col, &encoded, element_type(map), rank, base, extents.data(), strides.data(),
               lower.data(), upper.data(), box[0], map.im2col->pixels, steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
               swizzle_of(map.swizzle_bytes), CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    INGOT_CUDA(cuTensorMapEncodeTiled, &encoded, element_type(map), rank, base, extents.data(), strides.data(),
               box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(map.swizzle_bytes),
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }

  // Drivers up to 13.1 set a bit that is valid only for tensors of 128 KiB or more; CUTLASS clears it too.
  uint64_t span_bytes = extents[0] * size_of(map.dtype);
  for (cuuint32_t axis = 1; axis < rank; ++axis) span_bytes += (extents[axis] - 1) * strides[axis - 1];
  if (driver_version() <= 13010 && span_bytes < (128 << 10)) encoded.opaque[1] &= ~(uint64_t{1} << 21);
  return encoded;
}

}  // namespace ingot::cuda
