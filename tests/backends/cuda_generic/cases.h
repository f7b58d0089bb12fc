#pragma once

#include <span>
#include <string>

#include "ir/dim.h"

namespace ingot::cuda_test {

struct Case {
  std::string name;
  std::string graph;
  Range integers{0, 1};  ///< Of the inputs' elements.
  double tolerance = 1e-5;
};

/// Small graphs that between them reach every generic kernel, with ragged, empty and symbolic extents.
std::span<const Case> cases();

}  // namespace ingot::cuda_test
