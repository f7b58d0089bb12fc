// The rules behind the report's findings.

#include "decisions.h"
#include "report.h"

namespace trtexec {
namespace {

class Findings {
 public:
  explicit Findings(const Report& report) : report_(report) {}

  /// Reports the layers that `applies` to, if together they take at least `min_percent` of the time.
  void about_layers(std::string_view what, std::string_view advice, double min_percent,
                    const std::function<bool(int index, const Layer&)>& applies) {
    constexpr size_t kMaxNamed = 3;
    const std::vector<Layer>& layers = report_.profile.layers;
    std::vector<int> chosen;
    double ms = 0;
    for (int i = 0; i < std::ssize(layers); ++i) {
      if (!applies(i, layers[i])) continue;
      chosen.push_back(i);
      ms += layers[i].median_ms;
    }
    const double percent = percent_of(ms, report_.profile.median_ms());
    if (chosen.empty() || percent < min_percent) return;

    const size_t count = chosen.size();
    std::ranges::sort(chosen, std::greater(), [&](int i) { return layers[i].median_ms; });
    chosen.resize(std::min(count, kMaxNamed));
    list.push_back({fmt::format("{}: {} layer{}, {:.0f}% of the time", what, count, count == 1 ? "" : "s", percent),
                    std::string(advice), chosen});
  }

  std::vector<Finding> list;

 private:
  const Report& report_;
};

bool is_product(const Layer& layer) { return layer.type == "Convolution" || layer.type == "MatrixMultiply"; }

bool is_wide(const Layer& layer) { return layer.precision == "FP32" || layer.precision == "TF32"; }

bool is_quantized(const Layer& layer) { return layer.precision.ends_with('8'); }

/// Products run in tiles that are a multiple of this wide, on tensor cores and in a CPU's vector registers alike.
bool wastes_tile(const Layer& layer) {
  constexpr int64_t kTileWidth = 8;
  const auto is_ragged = [](const Operand& operand) {
    return !operand.shape.empty() && operand.shape.back() % kTileWidth != 0;
  };
  return is_product(layer) && (is_ragged(layer.inputs.front()) || is_ragged(layer.outputs.front()));
}

void about_precision(Findings& findings, const std::vector<Layer>& layers) {
  std::vector<bool> is_explained(layers.size());
  for (const Decision& decision : noted_decisions()) {
    const bool by_budget = !decision.what.contains("FP32");
    findings.about_layers(
        by_budget ? "Left in floating point by the accuracy budget" : "Left" + decision.what.substr(sizeof "kept" - 1),
        by_budget ? "A larger --maxError quantizes more of them." : "BF16 has FP32's range: --bf16 avoids the cost.", 0,
        [&](int index, const Layer& layer) {
          const auto is_covered = [&](const std::string& name) { return decision.covers(name); };
          if (is_explained[index] || !(by_budget ? is_product(layer) && !is_quantized(layer) : is_wide(layer)))
            return false;
          is_explained[index] = std::ranges::any_of(layer.sources, is_covered);
          return static_cast<bool>(is_explained[index]);
        });
  }

  const auto about_others = [&](bool (*is_narrow)(const Layer&), std::string_view what, std::string_view why) {
    if (std::ranges::none_of(layers, [&](const Layer& layer) { return is_product(layer) && is_narrow(layer); })) return;
    findings.about_layers(what, why, 0, [&](int index, const Layer& layer) {
      return is_product(layer) && !is_narrow(layer) && !is_explained[index];
    });
  };
  if (std::ranges::any_of(layers, is_quantized)) {
    about_others(
        is_quantized, "Left in floating point",
        "They are no faster in 8 bits, have no range, are pinned, or cost too much accuracy. A report from the "
        "command that builds the engine names the last kind.");
  } else {
    about_others([](const Layer& layer) { return !is_wide(layer); }, "Left in FP32",
                 "They are pinned, decide a length, or may overflow FP16. A report from the command that builds the "
                 "engine names the last kind.");
  }
}

void about_the_run(Findings& findings, const Report& report, const Trace& trace) {
  const Query& typical = trace.queries[trace.queries.size() / 2];
  if (const double copies = std::max(typical.upload.length, typical.download.length); copies > report.median_ms) {
    findings.list.push_back({fmt::format("Copies take {:.1f} times as long as compute", copies / report.median_ms),
                             "They set the throughput. Keep the data on the device, or send it in a narrower type "
                             "with --inputIOFormats and --outputIOFormats."});
  }
  if (report.p99_ms > 1.5 * report.median_ms) {
    findings.list.push_back(
        {fmt::format("The 99th percentile is {:.1f} times the median", report.p99_ms / report.median_ms),
         "Other work shared the device, or its clock varied. Small differences mean little here."});
  }
}

}  // namespace

std::vector<Finding> find_findings(const Report& report, const Trace& trace) {
  const double total_ms = report.profile.median_ms();
  Findings findings(report);
  findings.about_layers("Slower than the baseline", "Each takes over a tenth longer than it did.", 0,
                        [](int, const Layer& layer) { return layer.is_slower(); });
  about_precision(findings, report.profile.layers);
  findings.about_layers("Layout changes", "These only move data, and no neighbour could absorb them.", 3,
                        [](int, const Layer& layer) { return layer.type == "Reformat"; });
  findings.about_layers("Sizes that waste a tile", "A channel count that is not a multiple of 8 is padded to one.", 1,
                        [](int, const Layer& layer) { return wastes_tile(layer); });
  findings.about_layers("Far from the roofline",
                        "These are too small to fill the device, which a larger batch cures, or lack a fitting kernel.",
                        20, [&](int index, const Layer&) { return report.roofline[index] < 0.25; });
  findings.about_layers("A hot spot", "A change here pays most.", 0, [&](int, const Layer& layer) {
    return layer.median_ms > total_ms / 4 && report.profile.layers.size() > 4;
  });
  about_the_run(findings, report, trace);
  return std::move(findings.list);
}

}  // namespace trtexec
