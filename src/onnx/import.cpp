#include "onnx/import.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "onnx/lower.h"
#include "onnx/twins.h"

namespace ingot::onnx {
namespace {

Problem problem_in(const NodeDef& node, const Error& error) {
  return {error.within(place_of(node)), node.index, node.name, node.op_type};
}

/// Hears how the nodes fare when they are first lowered, during the import.
struct Witness {
  std::vector<Problem> problems;
  /// With dynamic inputs, a profile may yet fix the extent that a refused node needs, so the build has the last word.
  bool defers_refusals = false;
};

std::string describe(const std::vector<std::string>& names, std::span<const Datum> data) {
  std::vector<std::string> parts;
  for (const auto& [name, datum] : std::views::zip(names, data)) {
    if (datum)
      parts.push_back(fmt::format("'{}': {}", name, datum.tensor ? format_as(datum.tensor.type()) : "sequence"));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

/// Where a node gets an input or a captured tensor from. With neither a layer input nor weights it is absent.
struct Source {
  int layer_input = -1;
  std::optional<TensorDef> weights;
  std::optional<ElementType> emulated;  ///< Of an input of the model.
};

/// Its inputs are the node's tensors but for the initializers, which it holds itself.
class NodeLayer final : public Layer {
 public:
  NodeLayer(NodeDef node, std::weak_ptr<Witness> witness) : node_(std::move(node)), witness_(std::move(witness)) {
    name = node_.name;
  }

  std::string kind() const override { return kind_of(node_); }

  void check() const override try { check_node(node_); } catch (const Error& error) {
    if (const auto witness = witness_.lock()) witness->problems.push_back(problem_in(node_, error));
    throw;
  }

  std::vector<Lowered> lower(const LayerContext& context) const override try {
    const std::vector<Datum> arguments = fetch(context, node_.inputs, sources);
    const std::vector<Datum> captures = fetch(context, node_.captures, captured_sources);
    const std::vector<Datum> results = lower_node({context.b, node_, arguments, captures, context, *this});
    if (!witness_.expired()) {
      context.log.verbose("Imported {}: {} -> {}", place_of(node_), describe(node_.inputs, arguments),
                          describe(node_.outputs, results));
    }
    std::vector<Lowered> lowered;
    for (const auto& [output, result] : std::views::zip(node_.outputs, results)) {
      if (output.empty()) continue;
      lowered.emplace_back(result.tensor);
      if (result.sequence || result.emulated) lowered.back().other = result;
    }
    return lowered;
  } catch (const Error& error) {
    const auto witness = witness_.lock();
    if (witness && !(witness->defers_refusals && error.code() == ErrorCode::kUnsupported)) {
      witness->problems.push_back(problem_in(node_, error));
    }
    throw;
  }

  std::unique_ptr<Layer> twin(const LayerContext& context, Network& network) const override {
    std::vector<NetworkTensor*> tensors;
    tensors.reserve(sources.size());
    for (const Source& source : sources)
      tensors.push_back(source.layer_input < 0 ? nullptr : inputs[source.layer_input]);
    return twin_of({context.b, node_, fetch(context, node_.inputs, sources), {}, context, *this}, tensors, network);
  }

  std::vector<Source> sources, captured_sources;

 private:
  static std::vector<Datum> fetch(const LayerContext& context, const std::vector<std::string>& names,
                                  const std::vector<Source>& from) {
    std::vector<Datum> data;
    for (const auto& [tensor_name, source] : std::views::zip(names, from)) {
      Datum& datum = data.emplace_back();
      if (source.weights) datum = constant_datum(context.b, *source.weights, tensor_name);
      if (source.layer_input < 0) continue;
      const Lowered& lowered = context.inputs[source.layer_input];
      datum.emulated = source.emulated;
      if (const auto* whole = std::any_cast<Datum>(&lowered.other)) datum = *whole;
      datum.tensor = lowered.value;
    }
    return data;
  }

  NodeDef node_;
  std::weak_ptr<Witness> witness_;
};

/// Makes `outputs` the graph's, and drops the nodes and inputs that they do not need.
void cut(GraphDef& graph, std::span<const std::string> outputs) {
  graph.outputs.assign(outputs.begin(), outputs.end());
  std::unordered_set<std::string> needed(outputs.begin(), outputs.end());
  const auto is_unused = [&](const NodeDef& node) {
    return std::ranges::none_of(node.outputs,
                                [&](const std::string& name) { return !name.empty() && needed.contains(name); });
  };
  for (const NodeDef& node : std::views::reverse(graph.nodes)) {
    if (is_unused(node)) continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    needed.insert(node.captures.begin(), node.captures.end());
  }
  std::erase_if(graph.nodes, is_unused);
  std::erase_if(graph.inputs, [&](const InputDef& input) { return !needed.contains(input.name); });
}

class Importer {
 public:
  Importer(const ModelDef& model, Network& network) : model_(model), network_(network) {}

  std::vector<Problem> run() {
    for (const InputDef& input : model_.graph.inputs) add_input(input);
    for (const NodeDef& node : model_.graph.nodes) add_node(node);
    std::vector<const NetworkTensor*> outputs;
    for (const std::string& name : model_.graph.outputs) outputs.push_back(&mark_output(name));

    if (network_.problems(outputs).empty()) {
      for (const NetworkTensor* output : outputs) require_tensor(*output);
    }
    std::ranges::stable_sort(witness_->problems, {}, &Problem::node);
    return std::move(witness_->problems);
  }

 private:
  void add_input(const InputDef& input) {
    if (!input.is_tensor)
      unsupported("input '{}' is a sequence, a map or an optional; only tensors can be", input.name);
    if (!is_supported(input.type))
      unsupported("input '{}' has the type {}, which is not supported", input.name, input.type);
    if (!input.extents) unsupported("input '{}' has no shape; at least its rank must be declared", input.name);
    tensors_[input.name] = &network_.add_input(input.name, {carrier_of(input.type), *input.extents, input.axis_names});
    if (is_emulated(input.type)) emulated_[input.name] = input.type;
    if (std::ranges::contains(*input.extents, -1)) witness_->defers_refusals = true;
  }

  Source source_of(const std::string& name, const NodeDef& node, Layer& layer) const {
    if (name.empty()) return {};
    const auto& initializers = model_.graph.initializers;
    if (const auto weights = initializers.find(name); weights != initializers.end())
      return {.weights = weights->second};
    require(tensors_.contains(name), "{} reads '{}', which the model does not define", place_of(node), name);
    layer.inputs.push_back(tensors_.at(name));
    return {.layer_input = static_cast<int>(layer.inputs.size()) - 1,
            .emulated = emulated_.contains(name) ? std::optional(emulated_.at(name)) : std::nullopt};
  }

  void add_node(const NodeDef& node) {
    auto layer = std::make_unique<NodeLayer>(node, witness_);
    for (const std::string& name : node.inputs) layer->sources.push_back(source_of(name, node, *layer));
    for (const std::string& name : node.captures) layer->captured_sources.push_back(source_of(name, node, *layer));
    std::vector<std::string> names = node.outputs;
    std::erase(names, "");
    const Layer& added = network_.add_layer(std::move(layer), static_cast<int>(names.size()));
    for (const auto& [tensor, name] : std::views::zip(added.outputs, names)) {
      tensor->name = name;
      tensors_[name] = tensor;
    }
  }

  NetworkTensor& mark_output(const std::string& name) {
    if (!tensors_.contains(name) && model_.graph.initializers.contains(name)) {
      add_node({.name = name,
                .op_type = "Identity",
                .opset = model_.opset,
                .index = -1,
                .inputs = {name},
                .outputs = {name}});
    }
    require(tensors_.contains(name), "the model has no tensor '{}' to be an output", name);
    network_.mark_output(*tensors_.at(name));
    return *tensors_.at(name);
  }

  void require_tensor(const NetworkTensor& output) try { network_.type_of(output); } catch (const Error&) {
    unsupported("output '{}' is a sequence or an empty optional; only tensors can be", output.name);
  }

  const ModelDef& model_;
  Network& network_;
  std::shared_ptr<Witness> witness_ = std::make_shared<Witness>();
  std::unordered_map<std::string, NetworkTensor*> tensors_;
  std::unordered_map<std::string, ElementType> emulated_;
};

}  // namespace

std::vector<Problem> import_model(ModelDef model, std::span<const std::string> outputs, Network& network) try {
  network.log().verbose("ONNX model from '{}': opset {}, {} nodes", model.producer, model.opset,
                        model.graph.nodes.size());
  if (!outputs.empty()) cut(model.graph, outputs);
  return Importer(model, network).run();
} catch (const Error& error) {
  return {{error}};
}

}  // namespace ingot::onnx
