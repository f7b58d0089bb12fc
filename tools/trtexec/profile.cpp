#include "profile.h"

#include <ingot/engine.h>

#include <deque>

#include "files.h"
#include "json.h"
#include "timing.h"

namespace trtexec {
namespace {

/// Two runs of one engine differ by less than this.
bool differs(double slow_ms, double fast_ms) {
  constexpr double kNoiseShare = 0.1;
  constexpr double kNoiseMs = 0.001;
  return slow_ms - fast_ms > std::max(kNoiseShare * fast_ms, kNoiseMs);
}

/// Layers may share a name, so a report goes to the next layer of its name, in running order.
class LayerTimes final : public nvinfer1::IProfiler {
 public:
  explicit LayerTimes(const std::vector<Layer>& layers) : layers_(layers), times_(layers.size()) {}

  void start_inference() { next_ = 0; }

  void reportLayerTime(const char* name, float ms) override {
    while (next_ < layers_.size() && layers_[next_].name != name) ++next_;
    if (next_ < layers_.size()) times_[next_++].push_back(ms);
  }

  const std::vector<double>& of(size_t layer) const { return times_[layer]; }

 private:
  const std::vector<Layer>& layers_;
  std::vector<std::vector<double>> times_;
  size_t next_ = 0;
};

std::string shapes_of(const std::vector<Operand>& operands) {
  std::vector<std::string> shapes;
  for (const Operand& operand : operands) {
    if (operand.memory != "constant") shapes.push_back(to_string(operand.shape));
  }
  return fmt::format("{}", fmt::join(shapes, ", "));
}

void log_changes(std::string_view title, const Profile& profile, bool (Layer::*changed)() const) {
  auto layers = std::ranges::to<std::vector>(std::views::filter(profile.layers, changed));
  std::ranges::sort(layers, std::greater(),
                    [](const Layer& layer) { return std::abs(layer.median_ms - *layer.baseline_ms); });
  info("{} layers: {}", title, layers.size());
  if (!layers.empty()) info("{:>14}{:>12}{:>12}   Layer", "Baseline(ms)", "Now(ms)", "Change(%)");
  for (const Layer& layer : layers) {
    info("{:14.4f}{:12.4f}{:+12.1f}   {}", *layer.baseline_ms, layer.median_ms,
         100 * (layer.median_ms / *layer.baseline_ms - 1), layer.name);
  }
}

}  // namespace

int64_t Layer::bytes() const {
  int64_t total = 0;
  for (const Operand& operand : inputs) total += operand.bytes;
  for (const Operand& operand : outputs) total += operand.bytes;
  return total;
}

std::string Layer::shapes() const { return fmt::format("{} → {}", shapes_of(inputs), shapes_of(outputs)); }

bool Layer::is_slower() const { return baseline_ms && differs(median_ms, *baseline_ms); }
bool Layer::is_faster() const { return baseline_ms && differs(*baseline_ms, median_ms); }

double Profile::total_ms() const {
  return std::ranges::fold_left(std::views::transform(layers, &Layer::total_ms), 0.0, std::plus());
}

double Profile::median_ms() const {
  return std::ranges::fold_left(std::views::transform(layers, &Layer::median_ms), 0.0, std::plus());
}

Profile profile_layers(Session& session, const RunOptions& options) {
  Profile profile{.layers = parse_layers(view(own(ingot::describeLayers(session.context()), "describe the layers")))};
  LayerTimes times(profile.layers);
  session.context().setProfiler(&times);
  for (const Stopwatch clock; !options.is_enough(profile.iterations, clock.seconds()); ++profile.iterations) {
    times.start_inference();
    session.enqueue();
    session.finish();
  }
  session.context().setProfiler(nullptr);

  for (size_t i = 0; i < profile.layers.size(); ++i) {
    if (times.of(i).empty()) continue;
    const Distribution distribution(times.of(i));
    profile.layers[i].total_ms = distribution.sum();
    profile.layers[i].median_ms = distribution.median();
  }
  return profile;
}

void log_profile(const Profile& profile) {
  const double total = profile.total_ms();
  const auto row = [&](double sum, double median, std::string_view name) {
    info("{:12.2f}{:12.4f}{:13.4f}{:10.1f}   {}", sum, sum / profile.iterations, median, percent_of(sum, total), name);
  };
  info("=== Profile ({} iterations ) ===", profile.iterations);
  info("{:>12}{:>12}{:>13}{:>10}   Layer", "Time(ms)", "Avg.(ms)", "Median(ms)", "Time(%)");
  for (const Layer& layer : profile.layers) row(layer.total_ms, layer.median_ms, layer.name);
  row(total, profile.median_ms(), "Total");
}

Baseline read_baseline(const std::string& path) {
  const Bytes file = read_file(path);
  try {
    return parse_baseline(view(file));
  } catch (const Failure& failure) {
    fail("--compareProfile needs a file that --exportProfile wrote, and '{}' is not one: {}", path, failure.what());
  }
}

void compare_with(const Baseline& baseline, Profile& profile) {
  std::map<std::string, std::deque<double>> unmatched;
  double baseline_ms = 0;
  for (const auto& [name, ms] : baseline) {
    unmatched[name].push_back(ms);
    baseline_ms += ms;
  }
  size_t matched = 0;
  for (Layer& layer : profile.layers) {
    std::deque<double>& times = unmatched[layer.name];
    if (times.empty()) continue;
    layer.baseline_ms = times.front();
    times.pop_front();
    ++matched;
  }
  profile.has_baseline = true;

  info("=== Comparison with the baseline ===");
  info("All layers: {:g} ms in the baseline, {:g} ms now ({:+.1f}%)", baseline_ms, profile.median_ms(),
       percent_of(profile.median_ms() - baseline_ms, baseline_ms));
  info("Matched by name: {} layers; only in the baseline: {}; only in this engine: {}", matched,
       baseline.size() - matched, profile.layers.size() - matched);
  log_changes("Slower", profile, &Layer::is_slower);
  log_changes("Faster", profile, &Layer::is_faster);
}

}  // namespace trtexec
