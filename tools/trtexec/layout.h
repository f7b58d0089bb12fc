#pragma once

#include <NvInfer.h>

#include <string>
#include <string_view>

#include "syntax.h"

namespace trtexec {

/// How an engine lays out an input or output. Tensors in host memory are always dense, in the order of their shape.
class Layout {
 public:
  /// Linear.
  Layout() = default;
  /// The first of `formats` that fits a tensor of this rank, as the builder chooses.
  Layout(nvinfer1::TensorFormats formats, size_t rank);

  /// `shape` with the channels that pad it.
  Shape padded(Shape shape) const;
  /// Between dense elements of `size` bytes and the engine's.
  std::string store(std::string_view dense, const Shape& shape, size_t size) const;
  std::string restore(std::string_view stored, const Shape& shape, size_t size) const;

 private:
  /// Calls `visit(dense, stored)` with the two places of each element.
  void for_each_place(const Shape& shape, const auto& visit) const;

  int spatial_axes_ = 0;  ///< Those after the channels; none if it is linear.
  int64_t lanes_ = 1;
  bool channels_last_ = false;
};

}  // namespace trtexec
