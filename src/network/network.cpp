#include "network/network.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_set>

#include "ir/rewrite.h"
#include "network/boundary.h"
#include "network/layers/layers.h"
#include "network/walk.h"
#include "support/error.h"

namespace ingot {
namespace {

void check_names(const Network& network, const LowerOptions& options) {
  std::set<std::string> names;
  const auto claim = [&](const NetworkTensor* tensor) {
    require(names.insert(tensor->name).second, "two of the network's inputs and outputs are named '{}'", tensor->name);
  };
  std::ranges::for_each(network.inputs(), claim);
  for (const Profile& profile : options.profiles) {
    for (const auto* table : {&profile.shapes, &profile.values}) {
      for (const std::string& name : std::views::keys(*table)) {
        require(names.contains(name), "a profile names '{}', but the inputs are {}", name, names);
      }
    }
  }
  std::ranges::for_each(network.outputs(), claim);
}

void output_varying_floats(Builder& b, const Lowering& lowering,
                           std::span<const std::unique_ptr<NetworkTensor>> tensors) {
  std::vector<bool> varies;
  for (const Node* node : b.graph().nodes()) {
    varies.push_back(node->op.is<Input>() ||
                     std::ranges::any_of(node->inputs, [&](Value x) -> bool { return varies[x.node->id]; }));
  }
  for (const auto& tensor : tensors) {
    const Value value = lowering.find(*tensor);
    if (value && is_float(value.dtype()) && varies[value.node->id]) b.output(tensor->name, value);
  }
}

}  // namespace

std::optional<double> magnitude_of(const NetworkTensor& tensor, const LowerOptions* build) {
  if (tensor.magnitude || !build || !build->ranges.contains(tensor.name)) return tensor.magnitude;
  return build->ranges.at(tensor.name);
}

/// A graph that only serves to answer questions about types.
struct Network::Preview {
  Preview(const Network& network, bool implicit_batch)
      : boundary(b, nullptr, implicit_batch ? std::optional<int64_t>(1) : std::nullopt),
        lowering(b, network, nullptr, boundary.implicit_batch()) {
    for (const NetworkTensor* input : network.inputs()) lowering.bind(*input, boundary.add_input(*input));
  }

  Graph graph;
  Builder b{graph};
  Boundary boundary;
  Lowering lowering;
};

Network::Network(Log log, bool strongly_typed) : log_(std::move(log)), strongly_typed_(strongly_typed) {}
Network::~Network() = default;

NetworkTensor& Network::add_input(std::string name, InputDeclaration declaration) {
  require(std::ranges::find(inputs_, name, &NetworkTensor::name) == inputs_.end(),
          "there already is an input named '{}'", name);
  require(std::ranges::all_of(declaration.extents, [](int64_t extent) { return extent >= -1; }),
          "input '{}' has the shape {}, but an extent is -1 or at least 0", name, declaration.extents);
  NetworkTensor& tensor = *tensors_.emplace_back(std::make_unique<NetworkTensor>());
  tensor.name = std::move(name);
  tensor.input = std::move(declaration);
  inputs_.push_back(&tensor);
  edited();
  return tensor;
}

// The default names are TensorRT's, since calibration caches refer to tensors by them.
Layer& Network::add_layer(std::unique_ptr<Layer> layer, int output_count) {
  const std::string stem = fmt::format("(Unnamed Layer* {}) [{}]", layers_.size(), layer->kind());
  if (layer->name.empty()) layer->name = stem;
  for (int i = 0; i < output_count; ++i) {
    NetworkTensor& tensor = *tensors_.emplace_back(std::make_unique<NetworkTensor>());
    tensor.name = output_count == 1 ? stem + "_output" : fmt::format("{}_output_{}", stem, i + 1);
    tensor.producer = layer.get();
    layer->outputs.push_back(&tensor);
  }
  return *layers_.emplace_back(std::move(layer));
}

Layer& Network::with_twin(int index) {
  std::unique_ptr<Layer>& node = layers_[index];
  std::unique_ptr<Layer> twin = preview().lowering.twin_of(*node, *this);
  if (!twin) return *node;
  twin->name = node->name;
  twin->outputs = node->outputs;
  twin->precision = node->precision;
  twin->is_parsed = true;
  for (NetworkTensor* output : twin->outputs) output->producer = twin.get();
  twin->origin = std::move(node);
  return *(node = std::move(twin));
}

const Tensor& Network::keep_weights(Tensor weights, const std::string& name) {
  if (!name.empty() && weights.count() > 0) weight_names_.try_emplace(weights.bytes.data(), name);
  return kept_weights_.emplace_back(std::move(weights));
}

NetworkTensor& Network::add_unlisted_constant(Tensor weights, const std::string& name) {
  const Tensor& kept = keep_weights(std::move(weights), name);
  Layer& layer = *unlisted_layers_.emplace_back(std::make_unique<layers::LayerOf<layers::Constant>>(
      layers::Constant{to_dims(kept.shape), to_weights(kept)}, weight_names_));
  layer.name = name.empty() ? fmt::format("(Unnamed Constant* {})", unlisted_layers_.size()) : name;
  layer.is_parsed = true;
  layer.outputs = {tensors_.emplace_back(std::make_unique<NetworkTensor>(layer.name, &layer)).get()};
  return *layer.outputs.front();
}

void Network::mark_output(NetworkTensor& tensor) {
  if (!std::ranges::contains(outputs_, &tensor)) outputs_.push_back(&tensor);
}

void Network::unmark_output(const NetworkTensor& tensor) { std::erase(outputs_, &tensor); }

// A twin's outputs may have been lowered from its node.
void Network::edited(const Layer* layer) {
  if (preview_ && (!layer || layer->is_parsed || preview_->lowering.has_visited(*layer))) preview_.reset();
}

void Network::assume_implicit_batch(bool implicit) {
  if (std::exchange(implicit_batch_, implicit) != implicit) edited();
}

NetworkTensor* Network::find_tensor(std::string_view name) const {
  const auto found = std::ranges::find(tensors_, name, &NetworkTensor::name);
  return found == tensors_.end() ? nullptr : found->get();
}

Network::Preview& Network::preview() {
  if (!preview_) preview_ = std::make_unique<Preview>(*this, implicit_batch_);
  return *preview_;
}

Type Network::type_of(const NetworkTensor& tensor) {
  Type type = preview().lowering.values_of(std::array{&tensor}).front().type();
  if (implicit_batch_) type.shape.erase(type.shape.begin());
  return type;
}

bool Network::is_shape_tensor(const NetworkTensor& input) {
  if (!input.input || is_float(input.input->dtype) || input.input->extents.size() > 1) return false;
  if (input.input->is_shape_tensor) return true;
  if (std::ranges::contains(input.input->extents, -1)) return false;

  // It is one if integer arithmetic alone leads from it to extents that would have to be read back from the device.
  preview().lowering.reach(std::vector<const NetworkTensor*>(outputs_.begin(), outputs_.end()));
  std::unordered_set<Value> derived{preview().lowering.values_of(std::array{&input}).front()};
  for (const Node* node : preview().graph.nodes()) {
    if (std::ranges::none_of(node->inputs, [&](Value operand) { return derived.contains(operand); })) continue;
    if (node->op.is<ReadDims>()) return true;
    if (node->op.is<Map, Cast, Reshape, Broadcast, Slice, Concat, Gather, Reduce>() &&
        !is_float(node->results[0].dtype) && node->results[0].rank() <= 1) {
      derived.insert(node->result());
    }
  }
  return false;
}

std::vector<std::string> Network::problems(std::span<const NetworkTensor* const> targets) {
  preview().lowering.reach(targets);
  return preview().lowering.problems(targets);
}

Graph Network::lower(const LowerOptions& options) const {
  if (outputs_.empty()) {
    throw Error(ErrorCode::kInvalidArgument, "the network has no output").hint("call INetworkDefinition::markOutput");
  }
  check_names(*this, options);

  Graph graph;
  Builder b(graph);
  Boundary boundary(b, &options, options.max_implicit_batch);
  Lowering lowering(b, *this, &options, boundary.implicit_batch());
  for (const NetworkTensor* input : inputs_) lowering.bind(*input, boundary.add_input(*input));
  const std::vector<const NetworkTensor*> outputs(outputs_.begin(), outputs_.end());
  lowering.lower_assertions();
  const std::vector<Value> values = lowering.values_of(outputs);
  if (options.observe) {
    output_varying_floats(b, lowering, tensors_);
  } else {
    for (auto [tensor, value] : std::views::zip(outputs, values)) boundary.add_output(*tensor, value);
    for (const auto& tensor : tensors_) {
      if (!tensor->is_debug || !options.packings) continue;
      const NetworkTensor shown{fmt::format("{}{}", kDebugPrefix, tensor->name), tensor->producer};
      boundary.add_output(shown, lowering.values_of(std::array<const NetworkTensor*, 1>{tensor.get()}).front());
    }
  }
  return remove_dead_nodes(graph);
}

Profile implicit_batch_profile(const Network& network, int64_t max_batch) {
  Profile profile;
  for (const NetworkTensor* tensor : network.inputs()) {
    Ints shape = tensor->input->extents;
    require(!std::ranges::contains(shape, -1), "input '{}' is dynamic, which needs an explicit batch", tensor->name);
    shape.insert(shape.begin(), max_batch);
    Limits& limits = profile.shapes[tensor->name] = {shape, shape, shape};
    limits.min.front() = 1;
  }
  return profile;
}

}  // namespace ingot
