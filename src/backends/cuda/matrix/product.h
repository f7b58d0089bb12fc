#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/source.h"
#include "plan/tactic.h"

namespace ingot::cuda {

constexpr bool is_fp8(DType dtype) { return dtype == DType::f8e4m3 || dtype == DType::f8e5m2; }

/// Tensor cores keep only some 14 bits of a sum of FP8 products. After this many, kernels add it to one in FP32.
constexpr int64_t kLongestFp8Sum = 1024;

/// Whether each row of the node's result is the same row of its input times one matrix.
bool is_pointwise_product(const Node& node);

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
  const Node* sequel = nullptr;  ///< A pointwise product of the epilogue's result.

  /// Fails unless the core is a MatMul or a Conv that reads both operands straight from memory, and any further cores
  /// are those of matrix/blocks.h.
  static std::optional<Product> of(const Problem& problem);

  const Operand& a_operand() const { return problem->inputs[a]; }
  const Operand& b_operand() const { return problem->inputs[b]; }
  DType dtype() const { return a_operand().type.dtype; }
  bool is_convolution() const { return core->op.is<Conv>(); }
  Dim rows() const { return rows_with_margin(0); }
  /// Counted as if each line had `margin` more.
  Dim rows_with_margin(int64_t margin) const;
  Dim groups() const;
  int64_t taps() const;
  /// For a kernel that sums over `steps` of `depth` each: after how many it promotes its sums, or zero for never.
  int64_t promotion_steps(int64_t steps, int64_t depth) const;

  /// Whether every run of channels starts at a multiple of 16 bytes, and is contiguous.
  bool a_is_aligned() const;
  /// The least that has to cross the memory bus, at the typical shape.
  double memory_bytes() const;
};

/// The weights of `core`, given in their operand's shape, as [groups * columns, taps, channels].
Tensor channels_innermost(const Node& core, const Tensor& b);

/// The member function `geometry(p)`, which gives kernels the product as a Geometry (matrix/product.cuh).
std::string geometry_function(const Product& product, KernelWriter& writer);

}  // namespace ingot::cuda
