#include "plan/steps.h"

#include <algorithm>
#include <unordered_map>

#include "ir/builder.h"
#include "plan/placer.h"

namespace ingot {
namespace {

/// The one-element constant that `value` is a view of.
const Constant* scalar_behind(Value value) {
  while (is_view(value.node->op)) value = value.operand(0);
  const auto* constant = value.producer<Constant>();
  return constant && constant->value.count() == 1 ? constant : nullptr;
}

/// What the steps of one program are formed from, and added to.
class ProgramFormer {
 public:
  ProgramFormer(const Graph& graph, const FusionRules& rules, std::vector<Tensor>& constants);
  Program take() && { return std::move(program_); }

 private:
  friend class StepFormer;

  std::optional<Place> locate(Value value) const;
  Place materialize(Value value);
  Place dense_copy(Value value);
  void compute(Value value, const Place& to);
  void add_step(const Node& node);

  const Graph& graph_;
  const FusionRules& rules_;
  std::vector<Tensor>& constants_;
  Program program_;
  Uses uses_;
  Fusion fusion_;
  Placer placer_;
  std::unordered_map<Value, Place> written_;  ///< The values that are in memory by now.
  std::unordered_map<Value, Place> copies_;
};

/// Builds one step's group, backward from what it writes to what is in memory.
class StepFormer {
 public:
  explicit StepFormer(ProgramFormer& program)
      : program_(program), group_(program.graph_.symbols()), b_(group_, Builder::Mode::verbatim) {}

  /// The group's value for a value of the graph: read from memory if it is there, else computed.
  Value pointwise(Value value);
  std::vector<Value> copy_node(const Node& node);
  void write(Value value, const Place& to);
  Step finish() &&;

 private:
  Value copy_input(const Node& node, int index);
  Value core_input(const Node& core, int index);
  Value scalar(const Constant& constant, const Type& type);
  Value read(const Place& place, DType dtype);
  Value convert(Value value, DType to);
  Location location_of(const Place& place) const { return {place.buffer, place.layout.offset * size_of(place.dtype)}; }

  ProgramFormer& program_;
  Graph group_;
  Builder b_;
  Step step_;
  std::unordered_map<Value, Value> values_;
  std::vector<Place> places_;  ///< Of the group's inputs.
};

Value StepFormer::pointwise(Value value) {
  if (const auto found = values_.find(value); found != values_.end()) return found->second;
  const Node& node = *value.node;
  Value result;
  if (const Constant* constant = scalar_behind(value)) {
    result = scalar(*constant, value.type());
  } else if (const auto place = program_.locate(value)) {
    result = read(*place, value.dtype());
  } else if (is_view(node.op) && !program_.rules_.inlines_indexing()) {
    result = read(program_.materialize(value), value.dtype());
  } else {
    result = copy_node(node)[value.index];
  }
  return values_[value] = result;
}

std::vector<Value> StepFormer::copy_node(const Node& node) {
  std::vector<Value> inputs(node.inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) inputs[i] = copy_input(node, i);
  for (const std::string& source : node.notes.sources) {
    if (!std::ranges::contains(step_.sources, source)) step_.sources.push_back(source);
  }
  // A cast that keeps its note is one to storage, and so is checked for overflow.
  const bool to_storage = node.op.is<Cast>() && node.results[0].dtype != DType::f32;
  b_.notes.storage = to_storage ? node.notes.storage : std::nullopt;
  b_.notes.exact = node.notes.exact;
  std::vector<Value> results = b_.add_node(node.op, std::move(inputs));
  b_.notes = {};
  return results;
}

Value StepFormer::copy_input(const Node& node, int index) {
  const Value input = node.inputs[index];
  const Node* core = program_.fusion_.core_of(node);
  if (core == &node) return core_input(node, index);
  const bool is_storage_cast = input.producer<Cast>() && program_.fusion_.passes_through(*input.node);
  const Node& source = *(is_storage_cast ? input.operand(0) : input).node;
  const bool is_side_operand = core && program_.fusion_.core_of(source) != core && !scalar_behind(input) &&
                               !program_.fusion_.decodes_bytes(*input.node);
  return is_side_operand ? read(program_.materialize(input), input.dtype()) : pointwise(input);
}

Value StepFormer::core_input(const Node& core, int index) {
  const Value input = core.inputs[index];
  const FusionRules& rules = program_.rules_;
  if (program_.fusion_.is_run_by_runtime(core)) {  // One operand for each input, even where two are the same.
    const Place place = program_.dense_copy(input);
    places_.push_back(place);
    return b_.input({}, input.type());
  }
  if (core.op.is<Pad>() && index == 1 && scalar_behind(input)) return pointwise(input);
  if (is_core(core.op) && rules.takes_prologue(core, index)) return pointwise(input);

  const Place place = program_.materialize(input);
  const Operand operand = program_.placer_.operand_at(place);
  const bool plain = operand.is_dense() && place.dtype == input.dtype();
  return read(plain || rules.reads_in_place(core, index, operand) ? place : program_.dense_copy(input), input.dtype());
}

Value StepFormer::scalar(const Constant& constant, const Type& type) {
  const Value one = b_.constant({constant.value.dtype, std::vector<int64_t>(type.rank(), 1), constant.value.bytes});
  return one.shape() == type.shape ? one : b_.add(Broadcast{type.shape}, {one});
}

Value StepFormer::read(const Place& place, DType dtype) {
  const auto same = [&](const Place& other) { return other.buffer == place.buffer && other.layout == place.layout; };
  const size_t index = std::ranges::find_if(places_, same) - places_.begin();
  if (index == places_.size()) {
    places_.push_back(place);
    b_.input({}, {place.dtype, place.layout.shape});
  }
  return convert(group_.inputs()[index], dtype);
}

Value StepFormer::convert(Value value, DType to) {
  if (value.dtype() == to) return value;
  const Value converted = b_.add(Cast{to}, {value});
  if (to != DType::f32) b_.notes_of(converted).storage = to;
  return converted;
}

void StepFormer::write(Value value, const Place& to) {
  b_.output({}, convert(value, to.dtype));
  step_.problem.outputs.push_back(program_.placer_.operand_at(to));
  step_.outputs.push_back(location_of(to));
}

Step StepFormer::finish() && {
  for (const Place& place : places_) {
    step_.problem.inputs.push_back(program_.placer_.operand_at(place));
    step_.inputs.push_back(location_of(place));
  }
  // Inputs come first, as in a group that is read back from an engine file: kernels are found by their source text.
  const auto group = std::make_shared<Graph>(group_.symbols());
  Builder b(*group, Builder::Mode::verbatim);
  std::vector<Value> inputs;
  for (const Value input : group_.inputs()) inputs.push_back(b.input({}, input.type()));
  for (const Value output : inline_region(b, group_, inputs)) b.output({}, output);
  step_.problem.group = group;
  return std::move(step_);
}

ProgramFormer::ProgramFormer(const Graph& graph, const FusionRules& rules, std::vector<Tensor>& constants)
    : graph_(graph),
      rules_(rules),
      constants_(constants),
      uses_(graph),
      fusion_(graph, uses_, rules),
      placer_(graph, uses_, fusion_, rules, program_.buffers, constants) {
  for (const Value input : graph.inputs()) program_.inputs.push_back(*input.producer<Input>());
  for (const Output& output : graph.outputs()) program_.outputs.push_back({output.name, output.value.type()});

  for (const Node* node : graph.nodes()) {
    if (node->op.is<Constant>()) written_.emplace(node->result(), *placer_.home(node->result()));
  }
  for (const Node* node : graph.nodes()) {
    if (!node->results.empty() && written_.contains(node->result())) continue;
    if (const auto* copies = placer_.assembly(*node)) {
      for (const auto& [part, slot] : *copies) compute(part, slot);
    } else if (fusion_.is_stored(*node)) {
      add_step(*node);
    }
    for (int i = 0; i < std::ssize(node->results); ++i) {
      if (const Place* home = placer_.home(node->result(i))) written_.emplace(node->result(i), *home);
    }
  }
  for (const auto& [value, place] : placer_.output_copies()) compute(value, place);
}

/// Where `value` can be read without running anything.
std::optional<Place> ProgramFormer::locate(Value value) const {
  if (const auto found = written_.find(value); found != written_.end()) return found->second;
  if (!fusion_.passes_through(*value.node)) return std::nullopt;
  std::optional<Place> place = locate(value.operand(0));
  if (!place) return std::nullopt;
  if (value.producer<Cast>())
    return value.dtype() == DType::f32 || value.dtype() == place->dtype ? place : std::nullopt;
  const auto layout = apply_view(place->layout, value.node->op);
  return layout ? std::optional<Place>({place->buffer, *layout, place->dtype}) : std::nullopt;
}

/// Where `value` can be read, after adding whatever step that takes.
Place ProgramFormer::materialize(Value value) {
  if (const auto place = locate(value)) return *place;
  const Op& op = value.node->op;
  Place place;
  if (is_view(op) && (op.is<Broadcast>() || !rules_.inlines_indexing())) {
    place = materialize(value.operand(0));
    if (!apply_view(place.layout, op)) place = dense_copy(value.operand(0));
    place.layout = apply_view(place.layout, op).value();
  } else {
    place = placer_.allocate(value.shape(), fusion_.storage_of(value));
    compute(value, place);
  }
  return written_[value] = place;
}

/// A place where `value` is dense and in its own dtype.
Place ProgramFormer::dense_copy(Value value) {
  if (const auto found = copies_.find(value); found != copies_.end()) return found->second;
  std::optional<Place> place = locate(value);
  if (!place || !place->layout.is_dense() || place->dtype != value.dtype()) {
    place = placer_.allocate(value.shape(), value.dtype());
    compute(value, *place);
  }
  return copies_[value] = *place;
}

void ProgramFormer::compute(Value value, const Place& to) {
  StepFormer step(*this);
  step.write(step.pointwise(value), to);
  program_.steps.push_back(std::move(step).finish());
}

void ProgramFormer::add_step(const Node& node) {
  StepFormer former(*this);
  if (const Node* later = fusion_.written_with(node)) {
    for (const Value value : {node.result(), later->result()})
      former.write(former.pointwise(value), *placer_.home(value));
    written_.emplace(later->result(), *placer_.home(later->result()));
  } else {
    const std::vector<Value> results = former.copy_node(node);
    for (int i = 0; i < std::ssize(results); ++i) former.write(results[i], *placer_.home(node.result(i)));
  }
  Step step = std::move(former).finish();
  if (fusion_.is_run_by_runtime(node)) {
    for (const Region& region : node.op.regions()) step.regions.push_back(form_steps(*region, rules_, constants_));
  }
  program_.steps.push_back(std::move(step));
}

}  // namespace

Program form_steps(const Graph& graph, const FusionRules& rules, std::vector<Tensor>& constants) {
  return ProgramFormer(graph, rules, constants).take();
}

}  // namespace ingot
