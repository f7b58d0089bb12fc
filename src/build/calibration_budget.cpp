#include "build/calibration_budget.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "build/compare.h"
#include "build/histogram.h"
#include "build/plan_model.h"
#include "passes/passes.h"
#include "passes/quantize.h"
#include "passes/simplify.h"
#include "runtime/host_run.h"

namespace ingot {
namespace {

/// Measuring the layers' harm runs the model once for each of them and each batch. It takes as many batches as fit this
/// many multiplications, and at least one.
constexpr double kProbeWork = 1e12;
/// Each try is a build. After this many, the first that is within the budget is good enough.
constexpr int kPatientTries = 4;

/// The model with the tensors that can be compared as its outputs.
Model comparable(const Model& model) {
  const Comparable tensors(*model.graph);
  std::vector<Output> outputs = tensors.outputs();
  std::ranges::copy(tensors.ahead_of_choices(), std::back_inserter(outputs));
  return with_outputs(model, outputs);
}

/// The share of a tensor's L2 norm that is left without its mean. An offset, such as logits often have, says nothing,
/// and must not hide an error. It is 1 for a tensor that is nothing but an offset.
double share_that_varies(const Tensor& tensor) {
  double count = 0, sum = 0, squares = 0;
  for (const double value : tensor.to_doubles()) {
    if (std::abs(value) < Histogram::kMasked) ++count, sum += value, squares += value * value;
  }
  constexpr double kRoundingNoise = 1e-5;
  const double share = std::sqrt(1 - sum * sum / (count * squares));
  return share > kRoundingNoise ? share : 1;
}

double worst_squared_error(std::span<const Tensor> actual, std::span<const Tensor> expected) {
  double worst = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    worst = std::max(worst, deviation(actual[i], expected[i]).relative / share_that_varies(expected[i]));
  }
  return worst * worst;
}

/// Layers that are quantized together or not at all.
struct Suspect : passes::RoundedInput {
  double harm = 0;  ///< The squared error that they cause alone. Those of several add up, roughly.
};

/// In the order in which they are best kept wide.
std::vector<Suspect> rank_layers(const Model& model, std::span<const Batch> batches, const BuildOptions& options) {
  const passes::SwitchedNoise noise = passes::with_switched_noise(
      restructure(batch_graph(model), {}, false), pass_options(model, options.device->backend().target(), {}));
  if (noise.inputs.empty()) return {};
  const Graph wide = passes::narrow_floats(passes::simplify(passes::sink_views(noise.graph)),
                                           {.native_f16 = false, .native_bf16 = false});
  Context context(untuned_engine(passes::fold_constants(wide), options, false));

  std::vector<Suspect> suspects;
  double work = 0;
  for (const passes::RoundedInput& input : noise.inputs) suspects.push_back({input}), work += input.time_saved;
  const auto count = std::ssize(suspects);
  const auto affordable = static_cast<size_t>(kProbeWork / (work * static_cast<double>(count) + 1));
  for (Batch batch : batches.first(std::clamp<size_t>(affordable, 1, batches.size()))) {
    batch.insert(batch.begin(), Tensor());
    const auto run_with = [&](int64_t noisy) {
      std::vector<double> switches(count);
      if (noisy < count) switches[noisy] = 1;
      batch.front() = Tensor::from_doubles(DType::f32, {count}, switches);
      return run(context, batch);
    };
    const std::vector<Tensor> clean = run_with(count);
    for (int64_t i = 0; i < count; ++i) {
      if (options.progress) options.progress("Measuring the layers' errors", i, count);
      suspects[i].harm += std::min(worst_squared_error(run_with(i), clean), 1.0);
    }
  }
  if (options.progress) options.progress("Measuring the layers' errors", count, count);
  std::ranges::stable_sort(suspects, std::greater(), [](const Suspect& each) { return each.harm / each.time_saved; });
  return suspects;
}

class Budget {
 public:
  Budget(const Model& model, std::span<const Batch> batches, const BuildOptions& options)
      : model_(comparable(model)), batches_(batches), options_(options) {
    // Without a GPU, the CPU stands in for the one that the engine is for.
    model_.settings.imitate_gpu |= std::ranges::any_of(options.targets, [](auto& name) { return name != "cpu"; });
    Context context(engine_of(fp32_twin(model_)));
    for (const Batch& batch : batches) expected_.push_back(run(context, batch));
  }

  const Model& model() const { return model_; }

  /// The root mean square over the batches, of the worst output.
  double error_with(const CalibratedLayers& layers) const {
    Model model = model_;
    set_calibrated_layers(model.settings, layers);
    Context context(engine_of(model));
    double sum = 0;
    for (size_t i = 0; i < batches_.size(); ++i) sum += worst_squared_error(run(context, batches_[i]), expected_[i]);
    return std::sqrt(sum / static_cast<double>(batches_.size()));
  }

 private:
  std::shared_ptr<Engine> engine_of(const Model& model) const {
    const Graph graph = optimize(batch_graph(model), pass_options(model, options_.device->backend().target(), {}));
    return untuned_engine(graph, options_, model.settings.tactics.tf32);
  }

  Model model_;
  std::span<const Batch> batches_;
  const BuildOptions& options_;
  std::vector<std::vector<Tensor>> expected_;
};

std::vector<std::string> names_of(std::span<const Suspect> suspects) {
  std::vector<std::string> names;
  for (const Suspect& suspect : suspects) std::ranges::copy(suspect.layers, std::back_inserter(names));
  return names;
}

CalibratedLayers with_wide(CalibratedLayers layers, std::span<const Suspect> suspects) {
  for (const std::string& name : names_of(suspects)) layers[name].is_wide = true;
  return layers;
}

double total(std::span<const Suspect> suspects, double Suspect::* figure) {
  return std::ranges::fold_left(suspects | std::views::transform(figure), 0.0, std::plus());
}

/// The error that was measured with the first `count` suspects wide.
struct Try {
  size_t count;
  double error;
};

/// The fewest wide suspects, above `too_few` and below `limit`, that should be within the budget, going by their harm.
size_t next_guess(std::span<const Suspect> suspects, const Try& last, size_t too_few, size_t limit, double max_error) {
  const double scale = last.error * last.error / total(suspects.subspan(last.count), &Suspect::harm);
  if (!std::isnormal(scale)) return std::midpoint(too_few + 1, limit - 1);
  size_t count = too_few + 1;
  while (count + 1 < limit && scale * total(suspects.subspan(count), &Suspect::harm) > max_error * max_error) ++count;
  return count;
}

/// Ends with all of them wide if nothing is within the budget.
Try search(std::span<const Suspect> suspects, Try last, double max_error,
           const std::function<double(size_t count)>& error_with) {
  std::optional<Try> enough;
  size_t too_few = last.count;
  const auto limit = [&] { return enough ? enough->count : suspects.size() + 1; };
  for (int tries = 0; too_few + 1 < limit() && (tries < kPatientTries || !enough); ++tries) {
    const size_t count = tries < kPatientTries ? next_guess(suspects, last, too_few, limit(), max_error)
                                               : std::midpoint(too_few + 1, limit() - 1);
    last = {count, error_with(count)};
    if (last.error <= max_error) {
      enough = last;
    } else {
      too_few = count;
    }
  }
  return enough.value_or(last);
}

}  // namespace

CalibratedLayers layers_within_budget(const Model& model, std::span<const Batch> batches, double max_error,
                                      const BuildOptions& options) {
  const Budget budget(model, batches, options);
  CalibratedLayers layers = calibrated_layers(model.settings);
  const double full_error = budget.error_with(layers);
  if (full_error <= max_error) {
    options.log.info("Quantization changes the outputs by {:.3g}, within the budget of {:.3g}", full_error, max_error);
    return layers;
  }

  const std::vector<Suspect> suspects = rank_layers(budget.model(), batches, options);
  const auto [count, error] = search(suspects, {0, full_error}, max_error, [&](size_t wide) {
    const double found = budget.error_with(with_wide(layers, std::span(suspects).first(wide)));
    options.log.verbose("With the {} most harmful inputs in floating point, the error is {:.3g}", wide, found);
    return found;
  });
  const auto wide = std::span(suspects).first(count);
  const double share = count > 0 ? total(wide, &Suspect::time_saved) / total(suspects, &Suspect::time_saved) : 0;
  options.log.warning(
      "Quantization would change the outputs by {:.3g}, over the budget of {:.3g} (--maxError). With {} of {} layers "
      "kept in floating point, which costs about {:.0f}% of the gain in speed, the error is {:.3g}{}",
      full_error, max_error, names_of(wide).size(), names_of(suspects).size(), 100 * share, error,
      error > max_error ? ": what remains is not due to quantization, see --checkAccuracy" : "");
  options.log.info("Kept in floating point: {}", fmt::join(names_of(wide), ", "));
  return with_wide(std::move(layers), wide);
}

}  // namespace ingot
