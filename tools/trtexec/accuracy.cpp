#include "accuracy.h"

#include "inputs.h"

namespace trtexec {
namespace {

/// Zero for a perfect match, and NaN if a NaN or an infinity is on one side only.
double loss(const Tensor& actual, const Tensor& expected, const AccuracyOptions& options) {
  Number outside = 0, absolute = 0, squared = 0, largest = 0;
  Number dot = 0, actual_norm = 0, expected_norm = 0;
  for (int64_t i = 0, count = actual.count(); i < count; ++i) {
    const Number a = actual.get(i);
    const Number e = expected.get(i);
    if (!std::isfinite(a) || !std::isfinite(e)) {
      if (a == e || (std::isnan(a) && std::isnan(e))) continue;
      return NAN;
    }
    const Number error = std::abs(a - e);
    outside += error > options.atol + options.rtol * std::abs(e) ? 1 : 0;
    absolute += error;
    squared += error * error;
    largest = std::max(largest, error);
    dot += a * e;
    actual_norm += a * a;
    expected_norm += e * e;
  }
  if (largest == 0) return 0;
  switch (options.metric) {
    case Metric::l0: return outside / actual.count();
    case Metric::l1: return absolute / actual.count();
    case Metric::l2: return squared / actual.count();
    case Metric::l_inf: return largest;
    case Metric::cosine: return dot == 0 ? 1 : 1 - dot / std::sqrt(actual_norm * expected_norm);
  }
  std::unreachable();
}

}  // namespace

bool compare_with_references(const NamedTensors& outputs, const NamedList<std::string>& references,
                             const AccuracyOptions& options) {
  const double threshold = options.threshold.value_or(0);
  bool all_pass = true;
  for (const auto& [name, actual] : outputs) {
    const std::string* path = lookup(references, name);
    if (path == nullptr) continue;
    const Tensor expected = load_tensor(*path, {name, actual.type, actual.shape}, actual.shape, actual.shape);
    const double value = loss(actual, expected, options);
    const bool passes = value <= threshold;
    info("Accuracy loss of '{}' against {}: {:g} ({} the threshold {:g})", name, *path, value,
         passes ? "within" : "over", threshold);
    all_pass = all_pass && passes;
  }
  return all_pass;
}

}  // namespace trtexec
