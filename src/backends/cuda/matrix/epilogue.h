#pragma once

#include <string>
#include <vector>

#include "backends/cuda/source.h"
#include "plan/tactic.h"

namespace ingot::cuda {

/// What follows a core whose result a kernel holds as a matrix: the columns are the result's last axis, and the rows
/// all its other axes. A thread finishes runs of neighbouring columns.
class Epilogue {
 public:
  explicit Epilogue(const Problem& problem);

  /// Bytes for each element of the operands that vary only along columns, such as a bias, and of the others.
  int64_t column_bytes() const { return bytes_of(column_inputs_); }
  int64_t element_bytes() const { return bytes_of(element_inputs_); }
  bool reads(int input) const;
  /// A rough count of instructions for each element.
  int instructions() const;

  /// Declares `struct Epilogue`, as matrix/product.cuh describes it, for runs of `run` columns.
  /// `columns` is how many belong together: those of one group.
  void write(KernelWriter& writer, int run, const Dim& columns) const;

 private:
  int64_t bytes_of(const std::vector<int>& inputs) const;

  const Problem& problem_;
  std::vector<const Node*> nodes_;
  std::vector<int> column_inputs_, element_inputs_;
};

}  // namespace ingot::cuda
