#pragma once

// Between the value types of the public API and Ingot's own.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "NvInferRuntime.h"
#include "ir/ops.h"

namespace ingot {

/// The answer to a question about a shape that has none.
constexpr nvinfer1::Dims kNoDims{-1, {}};

/// Throws for a type that no tensor can have.
DType to_dtype(nvinfer1::DataType type);
nvinfer1::DataType to_data_type(DType dtype);

/// Both throw for a rank that Dims cannot hold.
Ints to_ints(const nvinfer1::Dims& dims);
nvinfer1::Dims to_dims(std::span<const int64_t> extents);
/// -1 where an extent is not constant.
nvinfer1::Dims to_dims(const Shape& shape);

/// A vector that borrows the weights' bytes. INT4 weights are unpacked to i8.
Tensor to_tensor(const nvinfer1::Weights& weights);
/// Borrows the tensor's bytes.
nvinfer1::Weights to_weights(const Tensor& tensor);

/// What a refitter calls a layer's weights that the user has not named, such as "conv1 KERNEL"; and the reverse.
std::string default_weights_name(std::string_view layer, nvinfer1::WeightsRole role);
std::optional<std::pair<std::string, nvinfer1::WeightsRole>> owner_of_weights(std::string_view name);

}  // namespace ingot
