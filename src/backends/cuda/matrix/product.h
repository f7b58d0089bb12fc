#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/source.h"
#include "plan/tactic.h"

namespace ingot::cuda {

/// A MatMul or a Conv in the one form that matrix kernels know: for each group,
///
///   result[row, column] = sum over taps and channels of a[position(row, tap), channel] * b[column, tap, channel].
///
/// A row is a place along `axes`, and a tap a place in their windows. Strides count elements.
struct Product {
  struct Axis {
    Dim in, out;
    Dim a_stride, b_stride;
    int64_t kernel = 1, stride = 1, dilation = 1, input_dilation = 1;
    Dim pad_before, pad_after;

    /// No window slides along it.
    bool is_plain() const {
      return kernel == 1 && stride == 1 && input_dilation == 1 && pad_before == 0 && pad_after == 0;
    }
  };
  /// A convolution's groups, which lie side by side in the result's columns, or a batch of matrices, one below the
  /// other.
  struct GroupAxis {
    Dim extent, a_stride, b_stride;
  };

  const Problem* problem;
  const Node* core;
  int a, b;                ///< Among the problem's inputs.
  std::vector<Axis> axes;  ///< The first is plain.
  std::vector<GroupAxis> group_axes;
  Dim columns, channels;  ///< Of one group.
  Dim a_channel_stride, b_channel_stride, b_column_stride;

  /// Fails unless the core is a MatMul or a Conv that reads both operands straight from memory.
  static std::optional<Product> of(const Problem& problem);

  const Operand& a_operand() const { return problem->inputs[a]; }
  const Operand& b_operand() const { return problem->inputs[b]; }
  DType dtype() const { return a_operand().type.dtype; }
  bool is_convolution() const { return core->op.is<Conv>(); }
  const NormalizedMatMul* normalization() const { return core->op.as<NormalizedMatMul>(); }
  Dim rows() const;
  Dim groups() const;
  int64_t taps() const;

  /// Whether every run of channels starts at a multiple of 16 bytes, and is contiguous.
  bool a_is_aligned() const;
  /// The least that has to cross the memory bus, at the typical shape.
  double memory_bytes() const;
};

/// Constant b, given in its operand's shape, as [groups * columns, taps, channels].
Tensor channels_innermost(const Product& product, const Tensor& b);

/// The member function `geometry(p)`, which gives kernels the product as a Geometry (matrix/product.cuh).
std::string geometry_function(const Product& product, KernelWriter& writer);

}  // namespace ingot::cuda
