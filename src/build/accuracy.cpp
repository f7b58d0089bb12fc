#include "build/accuracy.h"

#include "build/compare.h"
#include "build/plan_model.h"
#include "runtime/device_choice.h"
#include "runtime/host_run.h"
#include "support/error.h"

namespace ingot {
namespace {

/// Each try at a smaller cure costs a build. One culprit among 1,000 layers takes about 20.
constexpr int kMaxCureBuilds = 40;

struct Outcome {
  std::vector<Tensor> tensors;
  std::string fault;  ///< If there is one, there are no tensors.
};

/// How far one run is from the expected one.
struct Verdict {
  std::string fault;
  std::vector<Deviation> deviations;

  double worst() const {
    double worst = fault.empty() ? 0 : HUGE_VAL;
    for (const Deviation& deviation : deviations) worst = std::max(worst, deviation.relative);
    return worst;
  }
};

Verdict judge(const Outcome& actual, std::span<const Tensor> expected) {
  Verdict verdict{actual.fault};
  for (const auto& [a, e] : std::views::zip(actual.tensors, expected)) verdict.deviations.push_back(deviation(a, e));
  return verdict;
}

std::string describe(const Deviation& deviation) {
  if (std::isinf(deviation.relative)) return "it has a NaN, an infinity or a shape that FP32 does not have";
  return fmt::format("relative L2 error {:.3g}, largest difference {:.3g}", deviation.relative, deviation.largest);
}

class AccuracyCheck {
 public:
  AccuracyCheck(const std::shared_ptr<const Engine>& engine, int profile, std::span<const Tensor> inputs,
                double tolerance)
      : engine_(engine),
        profile_(profile),
        inputs_(inputs),
        tolerance_(tolerance),
        model_(engine->model()),
        comparable_(std::in_place, *model_.graph),
        // The CPU shares no kernel with a GPU, so it also shows up their faults. But most plugins cannot run on it.
        trusted_(on_host() || !engine->manifest().plugins.empty() ? engine->placement()
                                                                  : Placement{device_named("cpu")}) {
    model_.profiles = {model_.profiles.at(profile)};
    Settings& settings = model_.settings;
    imitates_ = on_host() && !settings.imitate_gpu && (settings.narrow_float || settings.quantized);
    settings.imitate_gpu = settings.imitate_gpu || imitates_;
  }

  AccuracyReport run() {
    if (imitates_) say("The CPU computes in FP32, so this check imitates a GPU's rounding");
    compare_outputs();
    if (report_.passed) compare_ahead_of_choices();
    if (report_.passed) compare_behind_equal_choices();
    if (!report_.passed && find_first_layer()) find_cure();
    return std::move(report_);
  }

 private:
  bool on_host() const { return engine_->placement().device->uses_host_memory(); }
  void say(std::string_view line) { report_.text += fmt::format("{}\n", line); }

  std::vector<Tensor> run_on(const std::shared_ptr<const Engine>& engine, int profile) const {
    Context context(engine);
    context.set_profile(profile);
    return ingot::run(context, inputs_);
  }

  /// FP32 runs first on the same inputs, so what fails here is the fault of the narrow types.
  Outcome try_on(const std::shared_ptr<const Engine>& engine, int profile) const try {
    return {run_on(engine, profile)};
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kOutOfMemory || error.code() == ErrorCode::kInternal) throw;
    const std::string_view message = error.what();
    return {.fault = std::string(message.substr(0, message.find('\n')))};
  }

  static std::shared_ptr<const Engine> build(const Model& model, const Placement& placement) {
    const auto plans =
        plan_model(model, placement.device->backend().target(), {.device = placement.device, .level = 0});
    return std::make_shared<Engine>(plans.front(), placement);
  }

  std::vector<Tensor> expected_of(const Model& model) const { return run_on(build(fp32_twin(model), trusted_), 0); }
  Outcome outcome_of(const Model& model) const { return try_on(build(model, engine_->placement()), 0); }

  Verdict probe(const std::vector<Output>& tensors) const {
    if (tensors.empty()) return {};
    const Model model = with_outputs(model_, tensors);
    const std::vector<Tensor> expected = expected_of(model);
    return judge(outcome_of(model), expected);
  }

  void record_fault(const Verdict& verdict) {
    if (verdict.fault.empty()) return;
    say("The engine fails where FP32 does not: " + verdict.fault);
    report_.passed = false;
  }

  void record(std::string_view tensor, const Deviation& deviation) {
    const bool within = deviation.relative <= tolerance_;
    say(fmt::format("{}: {} ({} the tolerance of {})", tensor, describe(deviation), within ? "within" : "over",
                    tolerance_));
    report_.passed = report_.passed && within;
  }

  void compare_outputs() {
    const std::vector<Tensor> expected = expected_of(model_);
    const Verdict verdict = judge(imitates_ ? outcome_of(model_) : try_on(engine_, profile_), expected);
    record_fault(verdict);
    for (const auto& [output, deviation] : std::views::zip(model_.graph->outputs(), verdict.deviations)) {
      if (comparable_->follows_choice(output.value)) {
        say(fmt::format("Output '{}': {} (not judged: it follows NMS, TopK, ArgMax or NonZero)", output.name,
                        describe(deviation)));
      } else {
        record(fmt::format("Output '{}'", output.name), deviation);
      }
    }
  }

  void compare_ahead_of_choices() {
    const std::vector<Output> tensors = comparable_->ahead_of_choices();
    const Verdict verdict = probe(tensors);
    record_fault(verdict);
    for (const auto& [tensor, deviation] : std::views::zip(tensors, verdict.deviations)) {
      record(fmt::format("Ahead of that choice, at layer '{}'", tensor.name), deviation);
    }
  }

  /// Where both sides choose the same, what follows can be judged after all. The engine cannot show its choices, so
  /// this is the verdict on its untuned twin.
  void compare_behind_equal_choices() {
    std::vector<Output> tensors;
    std::ranges::copy_if(model_.graph->outputs(), std::back_inserter(tensors),
                         [&](const Output& output) { return comparable_->follows_choice(output.value); });
    const size_t outputs = tensors.size();
    if (outputs == 0) return;
    std::ranges::copy(comparable_->chosen(), std::back_inserter(tensors));
    const Verdict verdict = probe(tensors);
    const auto differs = [](const Deviation& deviation) { return deviation.largest != 0; };
    if (!verdict.fault.empty() || std::ranges::any_of(verdict.deviations | std::views::drop(outputs), differs)) return;
    comparable_.emplace(*model_.graph, true);
    for (size_t i = 0; i < outputs; ++i) {
      record(fmt::format("Every choice is FP32's, and then output '{}'", tensors[i].name), verdict.deviations[i]);
    }
  }

  std::vector<Output> judged() const {
    std::vector<Output> tensors = comparable_->outputs();
    std::ranges::move(comparable_->ahead_of_choices(), std::back_inserter(tensors));
    return tensors;
  }

  /// Showing all inner tensors at once would undo the fusions and roundings under test. So this cuts the model short,
  /// between two layers, and searches for the shortest cut that is already wrong. False if the whole is not wrong.
  bool find_first_layer() {
    const std::span<const Node* const> nodes = model_.graph->nodes();
    std::vector<size_t> cuts;
    for (size_t count = 1; count <= nodes.size(); ++count) {
      const std::vector<std::string>& layers = nodes[count - 1]->notes.sources;
      if (!layers.empty() && (count == nodes.size() || nodes[count]->notes.sources != layers)) cuts.push_back(count);
    }
    if (cuts.empty() || probe(judged()).worst() <= tolerance_) {
      say("The same model is right without tuning, so a tuned kernel is at fault. Please report this as a bug");
      return false;
    }
    const auto is_sound = [&](size_t cut) { return probe(comparable_->live_after(cut)).worst() <= tolerance_; };
    const size_t cut = *std::ranges::partition_point(cuts.begin(), cuts.end() - 1, is_sound);
    const Verdict verdict = probe(comparable_->live_after(cut));
    const auto worst = std::ranges::max_element(verdict.deviations, {}, &Deviation::relative);
    say(fmt::format("They first part at layer '{}': {}", nodes[cut - 1]->notes.sources.front(),
                    worst == verdict.deviations.end() ? verdict.fault : describe(*worst)));
    return true;
  }

  /// Starts with every layer wide, and returns ever smaller runs of layers to the narrow type where that does no harm.
  void find_cure() {
    Model model = with_outputs(model_, judged());
    const std::vector<Tensor> expected = expected_of(model);
    const auto error_with = [&](const std::vector<std::string>& layers) {
      const std::set<std::string> wide(layers.begin(), layers.end());
      const auto is_wide = [&](const std::string& layer) { return wide.contains(layer); };
      return judge(outcome_of(with_wide_layers(model, is_wide)), expected).worst();
    };

    std::vector<std::string> wide = float_layers(*model.graph);
    double error = error_with(wide);
    if (error > tolerance_ && std::exchange(model.settings.tactics.tf32, false)) error = error_with(wide);
    if (error > tolerance_) {
      return say(fmt::format(
          "With every layer in FP32 the error is still {:.3g}, so it comes from the types of the model's own tensors",
          error));
    }
    report_.cure_needs_no_tf32 = model.settings.tactics.tf32 != model_.settings.tactics.tf32;
    int builds = 0;
    for (size_t run = wide.size(); run > 1 && builds < kMaxCureBuilds;) {
      run = (run + 1) / 2;
      for (size_t start = 0; start < wide.size() && builds++ < kMaxCureBuilds;) {
        std::vector<std::string> fewer = wide;
        fewer.erase(fewer.begin() + start, fewer.begin() + std::min(start + run, fewer.size()));
        if (const double tried = error_with(fewer); tried <= tolerance_) {
          wide = std::move(fewer);
          error = tried;
        } else {
          start += run;
        }
      }
    }
    say(fmt::format("With {} of the layers in FP32 the error is {:.3g}", wide.size(), error));
    report_.cure = std::move(wide);
  }

  /// In running order.
  static std::vector<std::string> float_layers(const Graph& graph) {
    std::vector<std::string> layers;
    std::set<std::string> seen;
    for (const Node* node : graph.nodes()) {
      if (node->op.is<Input, Constant>() || !std::ranges::contains(node->results, DType::f32, &Type::dtype)) continue;
      for (const std::string& layer : node->notes.sources) {
        if (seen.insert(layer).second) layers.push_back(layer);
      }
    }
    return layers;
  }

  std::shared_ptr<const Engine> engine_;
  int profile_;
  std::span<const Tensor> inputs_;
  double tolerance_;
  Model model_;
  std::optional<Comparable> comparable_;
  Placement trusted_;
  bool imitates_ = false;
  AccuracyReport report_;
};

}  // namespace

AccuracyReport check_accuracy(const std::shared_ptr<const Engine>& engine, int profile, std::span<const Tensor> inputs,
                              double tolerance) {
  return AccuracyCheck(engine, profile, inputs, tolerance).run();
}

}  // namespace ingot
