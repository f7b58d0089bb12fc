#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/source.h"
#include "plan/tactic.h"

namespace ingot::cuda {

/// What follows a core whose result a kernel holds as a matrix: the columns are the result's last axis, and the rows
/// all its other axes. A thread finishes runs of neighbouring columns. It stores them, hands them to a later core of
/// the same problem, or both.
class Epilogue {
 public:
  Epilogue(const Problem& problem, const Node& core);
  explicit Epilogue(const Problem& problem) : Epilogue(problem, *problem.core()) {}

  /// Bytes for each element of the operands that vary only along columns, such as a bias, and of the others.
  int64_t column_bytes() const { return bytes_of(column_inputs_); }
  int64_t element_bytes() const { return bytes_of(element_inputs_); }
  /// The same for what it stores and for what it hands to a second product. Zero if it does not.
  int64_t stored_bytes() const { return output_ < 0 ? 0 : size_of(problem_.outputs[output_].type.dtype); }
  int64_t handed_bytes() const { return handed_ && !measures() ? size_of(handed_.dtype()) : 0; }
  /// How many columns go into each of the Moments that it writes. Zero if it writes none.
  int64_t moments_length() const;
  /// What a thread needs for the moments that it reads, for each of its rows.
  int64_t row_registers() const;
  bool reads(int input) const;
  /// A rough count of instructions for each element.
  int instructions() const;

  /// Declares the struct `name`, as matrix/epilogue.cuh describes it, for runs of `run` columns.
  /// `columns` is how many belong together: those of one group.
  void write(KernelWriter& writer, int64_t run, const Dim& columns, std::string_view name = "Epilogue") const;

 private:
  bool measures() const { return moments_output_ >= 0; }
  void find_results();
  int64_t bytes_of(const std::vector<int>& inputs) const;
  std::string name_of(Value value) const;
  std::string expression_of(const Node& node) const;
  void write_rows(KernelWriter& writer) const;
  void write_finish(KernelWriter& writer, int64_t run, const Dim& columns) const;

  const Problem& problem_;
  const Node& core_;
  int output_ = -1, moments_output_ = -1;
  Value handed_;
  std::vector<const Node*> nodes_;
  std::vector<int> column_inputs_, element_inputs_;
};

}  // namespace ingot::cuda
