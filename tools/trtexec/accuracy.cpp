#include "accuracy.h"

#include <ingot/accuracy.h>

#include <deque>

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

/// The argument of --layerPrecisions, ready to paste into a shell.
std::string pins_for_shell(const ingot::IAccuracyReport& report) {
  std::vector<std::string> pins;
  for (int i = 0; i < report.getNbCureLayers(); ++i) {
    const std::string_view name = report.getCureLayer(i);
    pins.push_back(fmt::format("{0}{1}{0}:fp32", name.contains(',') ? "\"" : "", name));
  }
  const std::string list = fmt::format("{}", fmt::join(pins, ","));
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || std::string_view("/._-:,").contains(c); };
  if (std::ranges::all_of(list, is_plain)) return list;
  std::string quoted = "'";
  for (const char c : list) quoted += c == '\'' ? std::string_view(R"('\'')") : std::string_view(&c, 1);
  return quoted + "'";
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

void compare_with_fp32(const nvinfer1::ICudaEngine& engine, int profile, const NamedTensors& inputs,
                       const AccuracyOptions& options) {
  constexpr double kDefaultTolerance = 0.01;
  std::vector<ingot::HostTensor> tensors;
  std::deque<std::string> stored;
  for (const auto& [name, tensor] : inputs) {
    tensors.push_back({to_dims(tensor.shape), stored.emplace_back(tensor.stored_bytes()).data()});
  }

  info("=== Accuracy against FP32 ===");
  const auto report =
      own(ingot::checkAccuracy(engine, profile, tensors.data(), options.threshold.value_or(kDefaultTolerance)),
          "check the accuracy");
  info("{}", report->getText());
  if (report->passed()) return;
  std::string cure =
      report->getNbCureLayers() > 0 ? " --precisionConstraints=obey --layerPrecisions=" + pins_for_shell(*report) : "";
  if (report->cureNeedsNoTf32()) cure += " --noTF32";
  fail("The engine is too far from FP32{}{}", cure.empty() ? "" : ". To cure it, build with", cure);
}

}  // namespace trtexec
