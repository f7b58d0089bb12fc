#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/reference/strided_copy.h"
#include "ir/ops.h"

namespace ingot {

/// Turns the index tensors of a Gather or Scatter into row numbers.
struct RowIndex {
  std::vector<int64_t> extents;  ///< Of the indexed axes.
  std::vector<DType> dtypes;     ///< Of the index tensors.
  Bounds bounds;

  /// The row that element `at` of `indices` names, or -1 if it is out of range.
  int64_t row(const void* const* indices, int64_t at) const;
};

/// A Gather of one shape on dense operands, as a copy of rows that any threads may share.
class RowGather {
 public:
  RowGather(const Gather& op, DType dtype, Extents x_shape, Extents index_shape, std::vector<DType> index_dtypes);

  int64_t rows() const { return batches_ * outer_ * lookups_; }
  int64_t row_bytes() const { return row_bytes_; }
  /// Writes the rows from `begin` to `end` of `result`. False if that is a fault.
  bool run(void* result, const void* x, const void* const* indices, int64_t begin, int64_t end) const;

 private:
  RowIndex index_;
  int64_t batches_, outer_, lookups_, row_bytes_;
};

}  // namespace ingot
