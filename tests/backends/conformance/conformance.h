#pragma once

// What every back end must compute. Each test runs on each device, with every tactic that the device offers.

#include <string>
#include <string_view>

#include "testing/harness.h"

namespace ingot {

class Conformance : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  /// Unless it declares its own, `graph` may use the symbols n, which can be zero, and s, which cannot.
  void check(std::string_view graph, MatchOptions options = {}) const;
  /// For a graph of one node: `check_node("%x: f32[3]", "relu(%x)")`.
  void check_node(std::string_view inputs, std::string_view node, MatchOptions options = {}) const;

  /// Draws the inputs from `first` on from [low, high).
  static MatchOptions drawn_from(double low, double high, size_t first = 0);

  std::shared_ptr<Device> device_;
};

}  // namespace ingot
