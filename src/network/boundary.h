#pragma once

// Where a network meets its caller: the symbols of its inputs, and the dtypes and formats in the caller's buffers.

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "network/formats.h"
#include "network/network.h"

namespace ingot {

class Boundary {
 public:
  /// Without `build`, a dynamic extent may be anything from 1 up.
  Boundary(Builder& b, const LowerOptions* build, std::optional<int64_t> max_implicit_batch);

  /// Adds an input to the graph, and returns it as the layers see it.
  Value add_input(const NetworkTensor& tensor);
  void add_output(const NetworkTensor& tensor, Value value);
  const std::optional<Dim>& implicit_batch() const { return implicit_batch_; }

 private:
  /// What each profile says of one number: its min, opt and max.
  using Bounds = std::vector<std::array<int64_t, 3>>;
  struct NamedAxis {
    std::string name;
    Bounds bounds;
    Dim extent;
  };

  bool has_callers_buffers() const { return build_ && build_->packings; }
  DType passed_dtype(const NetworkTensor& tensor, DType own) const;
  Packing choose_packing(const NetworkTensor& tensor, const Shape& shape) const;
  Value rescale(Op op, Value x, const NetworkTensor& tensor) const;
  Dim extent_of(const NetworkTensor& tensor, int axis);
  std::vector<Dim> contents_of(const NetworkTensor& tensor, const Type& type);
  Dim symbol_for(const std::string& name, const Bounds& bounds, int64_t least);

  Builder& b_;
  const LowerOptions* build_;
  std::optional<Dim> implicit_batch_;
  std::vector<NamedAxis> named_axes_;
};

}  // namespace ingot
