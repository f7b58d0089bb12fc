#include "backends/conformance/conformance.h"

#include "backends/devices.h"

namespace ingot {

void Conformance::SetUp() {
  if (GetParam() == "reference") {
    device_ = reference_device();
  } else if (GetParam() == "cpu") {
    device_ = cpu_device(3);
  } else if (cuda_device_count() > 0) {
    device_ = cuda_device(0);
  } else {
    GTEST_SKIP() << "there is no GPU";
  }
}

void Conformance::check(std::string_view graph, MatchOptions options) const {
  options.every_tactic = true;
  const std::string_view symbols =
      graph.starts_with("symbols") ? "" : "symbols(n in [0, 16] ~ 3, s in [1, 200] ~ 21)\n";
  expect_matches_reference(device_, fmt::format("{}{}", symbols, graph), options);
}

void Conformance::check_node(std::string_view inputs, std::string_view node, MatchOptions options) const {
  check(fmt::format("graph({}) {{ %result = {} return %result }}", inputs, node), std::move(options));
}

MatchOptions Conformance::drawn_from(double low, double high, size_t first) {
  return {.adjust_inputs = [=](std::vector<Tensor>& inputs) {
    for (size_t i = first; i < inputs.size(); ++i)
      inputs[i] = random_tensor(inputs[i].dtype, inputs[i].shape, i, low, high);
  }};
}

INSTANTIATE_TEST_SUITE_P(, Conformance, ::testing::Values("reference", "cpu", "cuda"),
                         [](const auto& info) { return info.param; });

}  // namespace ingot
