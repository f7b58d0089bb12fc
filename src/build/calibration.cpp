#include "build/calibration.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "build/compare.h"
#include "build/histogram.h"
#include "build/plan_model.h"
#include "ir/rewrite.h"
#include "runtime/host_run.h"
#include "support/error.h"
#include "support/system.h"

namespace ingot {
namespace {

/// Of each tensor, for each item of a batch. Only these leave the device: whole tensors would take a hundred times
/// longer.
constexpr int64_t kSamplesPerItem = 16384;
/// Every so many batches, one is held out, until there are enough items.
constexpr int kHoldOutPeriod = 4;
constexpr int64_t kHeldOutItems = 16;

std::shared_ptr<Engine> untuned_engine(const Model& model, const BuildOptions& options) {
  const std::vector<Plan> plans = plan_model(model, options.device->backend().target(),
                                             {.device = options.device, .level = 0, .progress = options.progress});
  return std::make_shared<Engine>(plans.front(), Placement{options.device});
}

int64_t items_in(std::span<const int64_t> shape) { return shape.size() > 1 ? std::max<int64_t>(shape.front(), 1) : 1; }

/// A step through `count` elements that shares no factor with any extent, and so visits all channels and columns.
int64_t sampling_step(int64_t count, int64_t samples) {
  int64_t step = std::max<int64_t>(count / samples, 1);
  while (count > 0 && std::gcd(step, count) != 1) ++step;
  return step;
}

/// The model with two outputs in place of each: a sample of its elements, and its largest magnitude.
Model summarized(const Model& model) {
  Graph graph(model.graph->symbols());
  Builder b(graph);
  std::vector<Value> inputs;
  for (const Value input : model.graph->inputs()) inputs.push_back(b.add(input.node->op, {}));
  const int64_t items = inputs.empty() ? 1 : items_in(typical(inputs.front().shape()));

  for (const Value tensor : inline_region(b, *model.graph, inputs)) {
    const Dim count = tensor.type().count();
    const Value wide = b.cast(tensor, DType::f32), zero = b.scalar(DType::f32, 0);
    const int64_t step = sampling_step(count.typical(), kSamplesPerItem * items);
    b.output(fmt::format("#{}", graph.outputs().size()),
             b.slice(b.reshape(wide, {count}), 0, 0, ceil_div(count, step), step));

    const Value magnitude = b.map(Fn::abs, {wide});
    const Value counts = b.map(Fn::less, {magnitude, b.scalar(DType::f32, Histogram::kMasked)});
    Ints axes(tensor.rank());
    std::ranges::iota(axes, 0);
    const Value largest = b.reduce(Combine::max, b.map(Fn::select, {counts, magnitude, zero}), axes);
    b.output(fmt::format("#{}", graph.outputs().size()), b.map(Fn::max, {largest, zero}));
  }
  return {std::make_shared<Graph>(std::move(graph)), model.profiles, model.settings};
}

/// The model with the tensors that can be compared as its outputs.
Model comparable(const Model& model) {
  const Comparable tensors(*model.graph);
  std::vector<Output> outputs = tensors.outputs();
  std::ranges::copy(tensors.ahead_of_choices(), std::back_inserter(outputs));
  return with_outputs(model, outputs);
}

class Budget {
 public:
  Budget(const Calibration& calibration, const std::function<Model(const TensorRanges&)>& lower,
         const BuildOptions& options)
      : calibration_(calibration), lower_(lower), options_(options) {
    Context context(untuned_engine(fp32_twin(comparable(lower(calibration.ranges))), options));
    for (const Batch& batch : calibration.held_out) expected_.push_back(run(context, batch));
  }

  TensorRanges without_noisiest(size_t count) const {
    TensorRanges ranges = calibration_.ranges;
    for (const std::string& name : std::span(calibration_.noisiest_first).first(count)) ranges.erase(name);
    return ranges;
  }

  /// The root mean square over the batches, of the worst output.
  double error_without_noisiest(size_t count) const {
    Model model = comparable(lower_(without_noisiest(count)));
    model.settings.imitate_gpu = true;
    Context context(untuned_engine(model, options_));
    double sum = 0;
    for (size_t i = 0; i < expected_.size(); ++i) {
      const std::vector<Tensor> actual = run(context, calibration_.held_out[i]);
      double worst = 0;
      for (const auto& [a, e] : std::views::zip(actual, expected_[i]))
        worst = std::max(worst, deviation(a, e).relative);
      sum += worst * worst;
    }
    return std::sqrt(sum / static_cast<double>(expected_.size()));
  }

 private:
  const Calibration& calibration_;
  const std::function<Model(const TensorRanges&)>& lower_;
  const BuildOptions& options_;
  std::vector<std::vector<Tensor>> expected_;
};

}  // namespace

Calibration calibrate(const Model& observed, const std::function<std::optional<Batch>()>& next,
                      const CalibrationMethod& method, const BuildOptions& options) {
  const std::span<const Output> tensors = observed.graph->outputs();
  Context context(untuned_engine(fp32_twin(summarized(observed)), options));
  std::vector<Histogram> histograms(tensors.size());
  Calibration result;
  Batch first;
  int64_t batches = 0, held_items = 0;
  for (std::optional<Batch> batch; (batch = next()); ++batches) {
    if (batches == 0) first = *batch;
    if (batches % kHoldOutPeriod == 1 && held_items < kHeldOutItems && !batch->empty()) {
      held_items += items_in(batch->front().shape);
      result.held_out.push_back(*std::move(batch));
      continue;
    }
    const std::vector<Tensor> summaries = run(context, *batch);
    parallel_for(std::ssize(tensors), [&](int64_t i) {
      histograms[i].add(summaries[2 * i].values<float>(), summaries[2 * i + 1].values<float>().front());
    });
  }
  require(batches > 0, "the calibrator has neither a batch nor a cache");
  options.log.info("Calibrated {} tensors on {} batches, and set {} aside to check the result", tensors.size(),
                   batches - std::ssize(result.held_out), result.held_out.size());
  if (result.held_out.empty()) result.held_out.push_back(std::move(first));

  std::vector<double> ranges(tensors.size());
  parallel_for(std::ssize(tensors), [&](int64_t i) {
    ranges[i] = method.entropy ? histograms[i].entropy_range() : histograms[i].quantile(method.quantile);
  });
  std::multimap<double, std::string, std::greater<>> by_noise;
  for (size_t i = 0; i < tensors.size(); ++i) {
    constexpr double kNegligible = 1e-20;  // Such a tensor has shown nothing of its range, so it gets none.
    if (ranges[i] > kNegligible && result.ranges.emplace(tensors[i].name, ranges[i]).second) {
      by_noise.emplace(histograms[i].rounding_error(ranges[i]), tensors[i].name);
    }
  }
  std::ranges::copy(std::views::values(by_noise), std::back_inserter(result.noisiest_first));
  return result;
}

TensorRanges ranges_within_budget(const Calibration& calibration,
                                  const std::function<Model(const TensorRanges&)>& lower, double max_error,
                                  const BuildOptions& options) {
  const Budget budget(calibration, lower, options);
  const double full_error = budget.error_without_noisiest(0);
  if (full_error <= max_error) {
    options.log.info("Quantization changes the outputs by {:.3g}, within the budget of {:.3g}", full_error, max_error);
    return calibration.ranges;
  }

  // Each try costs a build, so the search stops once it is within a thirty-second of the tensors.
  const size_t count = calibration.noisiest_first.size();
  size_t too_few = 0, enough = count;
  std::optional<double> error;
  while (enough - too_few > std::max<size_t>(count / 32, 1)) {
    const size_t middle = std::midpoint(too_few, enough);
    if (const double found = budget.error_without_noisiest(middle); found <= max_error) {
      enough = middle, error = found;
    } else {
      too_few = middle;
    }
  }
  options.log.warning(
      "Quantization would change the outputs by {:.3g}, over the budget of {:.3g} (--maxError). With {} of {} tensors "
      "kept in floating point, whose layers are then slower, the error is {:.3g}",
      full_error, max_error, enough, count, error ? *error : budget.error_without_noisiest(enough));
  options.log.verbose("Kept in floating point: {}", std::span(calibration.noisiest_first).first(enough));
  return budget.without_noisiest(enough);
}

}  // namespace ingot
