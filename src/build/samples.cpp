#include "build/samples.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "build/compare.h"
#include "build/specialize.h"
#include "ir/rewrite.h"
#include "ir/strides.h"
#include "passes/passes.h"
#include "runtime/device_choice.h"
#include "runtime/host_run.h"
#include "support/error.h"

namespace ingot {
namespace {

void widen_limits(std::map<std::string, Limits>& entries, const std::string& input, const Ints& given) {
  Limits& limits = entries.try_emplace(input, given, given, given).first->second;
  require(given.size() == limits.opt.size(), "the samples give input '{}' both {} and {}", input, limits.opt, given);
  std::ranges::transform(limits.min, given, limits.min.begin(), std::ranges::min);
  std::ranges::transform(limits.max, given, limits.max.begin(), std::ranges::max);
}

/// Constants are judged without samples, and a view has no values but its operand's.
bool is_measured(const Node* node) {
  return !node->results.empty() && node->results[0].dtype == DType::f32 && !node->op.is<Constant>() &&
         !is_view(node->op);
}

/// `graph` with one output for each measured node: its largest magnitude.
Graph with_peak_outputs(const Graph& graph) {
  Graph result(graph.symbols());
  Builder b(result, Builder::Mode::verbatim);
  std::vector<std::vector<Value>> copies;
  for (const Node* node : graph.nodes()) {
    std::vector<Value> inputs;
    for (const Value input : node->inputs) inputs.push_back(copies[input.node->id][input.index]);
    b.notes = {node->notes.sources};
    copies.push_back(b.add_node(node->op, std::move(inputs)));
    if (!is_measured(node)) continue;
    const Expr magnitudes = b.add(Map{Fn::abs}, {copies.back().front()});
    const Expr row = b.reshape(magnitudes, {magnitudes.type().count()});
    b.output(fmt::format("#{}", node->id), b.reduce(Combine::max, row, {0}));
  }
  return remove_dead_nodes(result);
}

/// Compiling a GPU's kernels would take longer than the CPU needs for a few samples. But most plugins need the GPU.
std::shared_ptr<Device> device_for(const Graph& graph, const BuildOptions& options) {
  const auto may_call_plugin = [](this const auto& self, const Graph& inner) -> bool {
    return std::ranges::any_of(inner.nodes(), [&](const Node* node) {
      return node->op.is<Plugin>() ||
             std::ranges::any_of(node->op.regions(), [&](const Region& region) { return self(*region); });
    });
  };
  return options.device && (options.device->uses_host_memory() || may_call_plugin(graph)) ? options.device
                                                                                          : device_named("cpu");
}

/// For each node, the largest magnitude that any sample gives its first result; zero if it is not measured.
std::vector<double> measure_peaks(const Graph& graph, std::span<const Sample> samples, const BuildOptions& options) {
  const std::shared_ptr<Device> device = device_for(graph, options);
  const Plan plan = make_plan(with_peak_outputs(graph), device->backend(), {.level = 0, .progress = options.progress});
  Context context(std::make_shared<Engine>(plan, Placement{device}));
  std::vector<double> peaks(graph.nodes().size());
  for (const Sample& sample : samples) {
    const std::vector<Tensor> measured = run(context, sample);
    auto next = measured.begin();
    for (const Node* node : graph.nodes()) {
      double& peak = peaks[node->id];
      if (is_measured(node)) peak = std::fmax(peak, next++->values<float>().front());
      if (is_view(node->op)) peak = peaks[node->inputs[0].node->id];
    }
  }
  return peaks;
}

/// The narrowest that holds all samples.
Profile profile_around(const Graph& graph, std::span<const Sample> samples) {
  Profile profile;
  for (const Sample& sample : samples) {
    require(sample.size() == graph.inputs().size(), "a sample has {} tensors, but the model has {} inputs",
            sample.size(), graph.inputs().size());
    for (const auto& [value, tensor] : std::views::zip(graph.inputs(), sample)) {
      const Input& input = *value.producer<Input>();
      widen_limits(profile.shapes, input.name, tensor.shape);
      if (!input.contents.empty()) widen_limits(profile.values, input.name, tensor.to_integers());
    }
  }
  return profile;
}

}  // namespace

Model guarded_by_samples(const Model& model, const std::function<Graph(const Profile&)>& lower_plain,
                         std::span<const Sample> samples, const BuildOptions& options) try {
  const auto narrow_float =
      model.settings.narrow_float ? model.settings.narrow_float : exported_precision(*model.graph);
  if (samples.empty() || narrow_float != DType::f16) return model;

  // Samples may lie outside the build's profiles, as those of a calibration profile do.
  const Graph plain = lower_plain(profile_around(*model.graph, samples));
  const Graph wide =
      optimize(specialize(plain, profile_around(plain, samples)), {.native_f16 = false, .native_bf16 = false});
  const std::set<std::string> layers = passes::layers_beyond_f16(wide, measure_peaks(wide, samples, options));
  if (layers.empty()) {
    options.log.info("On the sample inputs, every tensor fits FP16");
    return model;
  }
  options.log.info("kept in FP32, since their values on the sample inputs may not fit FP16: {}",
                   fmt::join(layers, ", "));
  return with_wide_layers(model, [&](const std::string& layer) { return layers.contains(layer); });
} catch (const Error& error) {
  throw error.within("the FP32 run on the sample inputs");
}

}  // namespace ingot
