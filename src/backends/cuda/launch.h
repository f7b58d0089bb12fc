#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/type.h"

namespace ingot::cuda {

/// A place in one of a step's operands or in its workspace.
struct Address {
  enum class Kind { input, output, workspace };
  Kind kind;
  int index = 0;
  Dim offset;  ///< In bytes.

  static Address input(int index) { return {Kind::input, index}; }
  static Address output(int index) { return {Kind::output, index}; }
  static Address workspace(Dim offset = 0) { return {Kind::workspace, 0, std::move(offset)}; }
  bool operator==(const Address&) const = default;
};

/// A descriptor for Hopper's copy engine. Axes are innermost first.
struct TensorMap {
  /// Turns the map into one that walks `pixels` window positions at a time. One entry a spatial axis.
  struct Im2col {
    std::vector<Dim> lower_corner, upper_corner;
    int pixels;
  };

  Address base;
  DType dtype;
  std::vector<Dim> extents;
  std::vector<Dim> strides;  ///< In bytes, of all axes but the first.
  std::vector<int> box;      ///< With im2col, the channels only.
  std::vector<int> steps;
  int swizzle_bytes;
  std::optional<Im2col> im2col;
  bool round_to_tf32 = false;
};

/// One kernel launch, with sizes that stay symbolic until shapes are set. The kernel's one argument is a
/// `Parameters<maps, addresses, dims>` (kernels/common.cuh). It is skipped when its grid is empty.
struct Launch {
  std::string name;
  std::string source;
  std::array<Dim, 3> grid{1, 1, 1};
  int threads = 0;
  int shared_bytes = 0;
  std::array<int, 3> cluster{1, 1, 1};
  std::vector<TensorMap> maps;
  std::vector<Address> addresses;
  std::vector<Dim> dims;
};

}  // namespace ingot::cuda
