#include "passes/probe.h"

#include <algorithm>
#include <cmath>

#include "support/system.h"

namespace ingot::passes {

std::vector<double> probe_magnitudes(const Graph& graph) {
  std::vector<double> peaks(graph.nodes().size());
  parallel_for(std::ssize(peaks), [&](int64_t id) {
    const Node& node = *graph.nodes()[id];
    const auto* constant = node.op.as<Constant>();
    float peak = 0;
    if (constant && constant->value.dtype == DType::f32) {
      for (const float x : constant->value.values<float>())
        peak = std::isfinite(x) ? std::max(peak, std::abs(x)) : peak;
    }
    peaks[id] = node.notes.magnitude.value_or(peak);
  });
  return peaks;
}

}  // namespace ingot::passes
