#include "build/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <unordered_map>

#include "build/compare.h"
#include "build/histogram.h"
#include "build/plan_model.h"
#include "build/specialize.h"
#include "ir/rewrite.h"
#include "passes/byte_products.h"
#include "passes/match.h"
#include "runtime/host_run.h"
#include "support/error.h"
#include "support/system.h"

namespace ingot {
namespace {

/// Of each tensor, for each item of a batch. Only these leave the device: whole tensors would take a hundred times
/// longer.
constexpr int64_t kSamplesPerItem = 8192;
/// Every so many batches, one is held out, until there are enough items.
constexpr int kHoldOutPeriod = 4;
constexpr int64_t kHeldOutItems = 16;

/// A step through `count` elements that shares no factor with any extent, and so visits all channels and columns.
int64_t sampling_step(int64_t count, int64_t samples) {
  int64_t step = std::max<int64_t>(count / samples, 1);
  while (count > 0 && std::gcd(step, count) != 1) ++step;
  return step;
}

/// The same elements in whatever order.
Value unarranged(Value value) {
  while (value.node->op.is<Reshape, Transpose>()) value = value.operand(0);
  return value;
}

/// The layers with weights, each with its input. Names that stand for several products are left out.
std::map<std::string, Value> layer_inputs(const Graph& graph) {
  std::map<std::string, Value> inputs;
  for (const Node* node : graph.nodes()) {
    if (!passes::has_weights(*node) || node->notes.sources.empty()) continue;
    const auto [entry, is_new] = inputs.try_emplace(node->notes.sources.front(), node->inputs[0]);
    if (!is_new) entry->second = {};
  }
  std::erase_if(inputs, [](const auto& entry) {
    const Value x = entry.second;
    return !x || !is_float(x.dtype()) || !x.shape().back().is_constant();
  });
  return inputs;
}

/// The least, the most, the sum and the sum of squares of each channel, over all rows so far.
class ChannelMoments {
 public:
  static constexpr int kParts = 3;

  /// Two figures share each reduction, since on a GPU compiling the kernels takes longer than running them.
  static std::vector<Value> summarize(Builder& b, Value tensor) {
    const Dim rows = product(std::span(tensor.shape()).first(tensor.rank() - 1));
    const Expr x = b.cast(b.reshape(tensor, {rows, tensor.shape().back()}), DType::f32);
    return {b.reduce(Combine::max, b.concat({b.map(Fn::neg, {x}), x}, 1), {0}),
            b.reduce(Combine::sum, b.concat({x, x * x}, 1), {0}), b.cast(b.dim_value(rows), DType::f32)};
  }

  void add(std::span<const std::span<const float>> parts) {
    const std::span<const float> extremes = parts[0], sums = parts[1];
    const size_t count = sums.size() / 2;
    channels_.resize(count);
    for (size_t c = 0; c < count; ++c) {
      Channel& channel = channels_[c];
      channel = {std::min(channel.low, -extremes[c]), std::max(channel.high, extremes[count + c]),
                 channel.sum + sums[c], channel.squares + sums[count + c]};
    }
    rows_ += parts[2].front();
  }

  /// Empty if some value was not finite, or there was none.
  std::vector<ChannelRange> ranges() const {
    // A few rows say little about one channel, so its range then widens toward that of them all.
    constexpr double kFewRows = 32;
    const auto doubt = static_cast<float>(std::pow(std::min(kFewRows / rows_, 1.0), 2));
    Channel all;
    for (const Channel& channel : channels_) all = {std::min(all.low, channel.low), std::max(all.high, channel.high)};

    std::vector<ChannelRange> ranges;
    for (const Channel& channel : channels_) {
      const double mean = channel.sum / rows_, variance = channel.squares / rows_ - mean * mean;
      if (!std::isfinite(variance)) return {};
      ranges.push_back({std::lerp(channel.low, all.low, doubt), std::lerp(channel.high, all.high, doubt),
                        static_cast<float>(mean), static_cast<float>(std::sqrt(std::max(variance, 0.0)))});
    }
    return ranges;
  }

 private:
  struct Channel {
    float low = INFINITY, high = -INFINITY;
    double sum = 0, squares = 0;
  };
  std::vector<Channel> channels_;
  double rows_ = 0;
};

/// What a Histogram is filled from: a sample of the elements, and the largest magnitude among all of them.
std::vector<Value> sample_and_peak(Builder& b, Value tensor, int64_t items) {
  const Dim count = tensor.type().count();
  const Value wide = b.cast(b.reshape(tensor, {count}), DType::f32), zero = b.scalar(DType::f32, 0);
  const int64_t step = sampling_step(count.typical(), kSamplesPerItem * items);
  const Value magnitude = b.map(Fn::abs, {wide});
  const Value counts = b.map(Fn::less, {magnitude, b.scalar(DType::f32, Histogram::kMasked)});
  // As a mere view, the sample would be copied last of all, and keep the whole tensor in memory until then.
  const Value column = b.unsqueeze(b.slice(wide, 0, 0, ceil_div(count, step), step), 1);
  return {b.reduce(Combine::max, column, {1}),
          b.reduce(Combine::max, b.map(Fn::select, {counts, magnitude, zero}), {0})};
}

/// Gives each distinct value a number.
class Numbering {
 public:
  size_t add(Value value) {
    const auto [entry, is_new] = numbers_.try_emplace(value, values.size());
    if (is_new) values.push_back({"observed", value});
    return entry->second;
  }
  std::vector<Output> values;

 private:
  std::unordered_map<Value, size_t> numbers_;
};

/// Gathers the statistics of a model's outputs and of its layers' inputs, in memory that does not grow.
class Observer {
 public:
  Observer(const Model& observed, const BuildOptions& options) {
    Numbering tensors, inputs;
    for (const auto& [name, value] : observed.graph->outputs()) histogram_of_[name] = tensors.add(unarranged(value));
    const std::vector<double> given = passes::find_magnitudes(*observed.graph);
    for (const auto& [name, value] : layer_inputs(*observed.graph)) {
      if (given[value.node->id] == 0) moments_of_[name] = inputs.add(value);
    }
    histograms_.resize(tensors.values.size());
    moments_.resize(inputs.values.size());
    std::ranges::copy(inputs.values, std::back_inserter(tensors.values));

    const Model twin = fp32_twin(with_outputs(observed, tensors.values));
    const Graph optimized = optimize(batch_graph(twin), pass_options(twin, options.device->backend().target(), {}));
    context_.emplace(untuned_engine(summarized(optimized), options, true));
  }

  void observe(const Batch& batch) {
    const std::vector<Tensor> outputs = run(context_.value(), batch);
    std::vector<std::span<const float>> parts;
    for (size_t first = 0; const int64_t size : outputs[1].values<int64_t>()) {
      parts.push_back(outputs[0].values<float>().subspan(first, size));
      first += size;
    }
    parallel_for(std::ssize(histograms_),
                 [&](int64_t i) { histograms_[i].add(parts[2 * i], std::max(parts[2 * i + 1].front(), 0.0F)); });
    for (size_t first = 2 * histograms_.size(); ChannelMoments& moments : moments_) {
      moments.add(std::span(parts).subspan(first));
      first += ChannelMoments::kParts;
    }
  }

  TensorRanges ranges(const CalibrationMethod& method) const {
    std::vector<double> found(histograms_.size());
    parallel_for(std::ssize(found), [&](int64_t i) {
      found[i] = method.entropy ? histograms_[i].entropy_range() : histograms_[i].quantile(method.quantile);
    });
    TensorRanges ranges;
    for (const auto& [name, index] : histogram_of_) {
      constexpr double kNegligible = 1e-20;  // Such a tensor has shown nothing of its range, so it gets none.
      if (found[index] > kNegligible) ranges[name] = found[index];
    }
    return ranges;
  }

  CalibratedLayers layers() const {
    CalibratedLayers layers;
    for (const auto& [name, index] : moments_of_) layers[name].channels = moments_[index].ranges();
    return layers;
  }

 private:
  /// The summaries of each output. They follow the node that computes it, so that its memory is soon free again.
  std::vector<std::vector<Value>> copy_with_summaries(Builder& b, const Graph& observed) const {
    const std::span<const Output> outputs = observed.outputs();
    std::multimap<int, size_t> outputs_by_node;
    const auto source_of = [&](size_t i) {
      return i < histograms_.size() ? unarranged(outputs[i].value) : outputs[i].value;
    };
    for (size_t i = 0; i < outputs.size(); ++i) outputs_by_node.emplace(source_of(i).node->id, i);
    const int64_t items = observed.inputs().empty() ? 1 : items_in(typical(observed.inputs().front().shape()));

    std::vector<std::vector<Value>> copies, summaries(outputs.size());
    const auto copy_of = [&](Value value) { return copies[value.node->id][value.index]; };
    for (const Node* node : observed.nodes()) {
      b.notes = node->notes;
      copies.push_back(
          b.add_node(node->op, std::ranges::to<std::vector>(std::views::transform(node->inputs, copy_of))));
      b.notes = {};
      for (auto [entry, end] = outputs_by_node.equal_range(node->id); entry != end; ++entry) {
        const size_t i = entry->second;
        const Value tensor = copy_of(source_of(i));
        summaries[i] =
            i < histograms_.size() ? sample_and_peak(b, tensor, items) : ChannelMoments::summarize(b, tensor);
      }
    }
    return summaries;
  }

  /// All summaries leave the device as one output, and their sizes as another: each output costs an allocation and a
  /// transfer.
  Graph summarized(const Graph& observed) const {
    Graph graph(observed.symbols());
    Builder b(graph);
    std::vector<Value> parts;
    std::vector<Dim> sizes;
    for (const Value summary : copy_with_summaries(b, observed) | std::views::join) {
      sizes.push_back(summary.type().count());
      parts.push_back(b.reshape(summary, {sizes.back()}));
    }
    b.output("#summaries", parts.empty() ? b.full({DType::f32, {0}}, 0) : b.concat(parts, 0));
    b.output("#sizes", b.dim_values(sizes));
    return remove_dead_nodes(graph);
  }

  std::map<std::string, size_t> histogram_of_, moments_of_;
  std::vector<Histogram> histograms_;
  std::vector<ChannelMoments> moments_;
  std::optional<Context> context_;
};

}  // namespace

int64_t items_in(std::span<const int64_t> shape) { return shape.size() > 1 ? std::max<int64_t>(shape.front(), 1) : 1; }

Graph batch_graph(const Model& model) {
  return specialize(*model.graph, model.profiles.empty() ? Profile() : model.profiles.front());
}

std::shared_ptr<Engine> untuned_engine(const Graph& optimized, const BuildOptions& options, bool tf32) {
  const Plan plan =
      make_plan(optimized, options.device->backend(),
                {.tactics = {.tf32 = tf32, .cublas = false, .cudnn = false}, .level = 0, .progress = options.progress});
  return std::make_shared<Engine>(plan, Placement{options.device});
}

Calibration calibrate(const Model& observed, const std::function<std::optional<Batch>()>& next,
                      const CalibrationMethod& method, const BuildOptions& options) {
  Observer observer(observed, options);
  std::vector<Batch> held_out;
  Batch first;
  int64_t batches = 0, held_items = 0;
  for (std::optional<Batch> batch; (batch = next()); ++batches) {
    if (batches == 0) first = *batch;
    if (batches % kHoldOutPeriod == 1 && held_items < kHeldOutItems && !batch->empty()) {
      held_items += items_in(batch->front().shape);
      held_out.push_back(*std::move(batch));
    } else {
      observer.observe(*batch);
    }
  }
  require(batches > 0, "the calibrator has neither a batch nor a cache");
  options.log.info("Calibrated {} tensors on {} batches, and set {} aside to check the result",
                   observed.graph->outputs().size(), batches - std::ssize(held_out), held_out.size());
  if (held_out.empty()) held_out.push_back(std::move(first));
  return {observer.ranges(method), observer.layers(), std::move(held_out)};
}

void bind_layers(CalibratedLayers& layers, const Graph& graph, const CalibrationMethod& method) {
  const std::vector<double> magnitudes = passes::find_magnitudes(graph);
  for (const auto& [name, input] : layer_inputs(graph)) {
    const auto layer = layers.find(name);
    if (layer == layers.end()) continue;
    const float limit = layer->second.magnitude = static_cast<float>(magnitudes[input.node->id]);
    if (method.entropy || method.quantile == 1) continue;
    for (ChannelRange& range : layer->second.channels) {
      range.low = std::clamp(range.low, -limit, limit);
      range.high = std::clamp(range.high, -limit, limit);
    }
  }
}

}  // namespace ingot
