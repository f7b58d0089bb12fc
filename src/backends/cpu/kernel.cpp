#include "backends/cpu/kernel.h"

#include <algorithm>

namespace ingot::cpu {

const Node* head_of(const Problem& problem) {
  if (const Node* core = problem.core()) return core;
  const auto nodes = problem.group->nodes();
  const auto found = std::ranges::find_if(nodes, [](const Node* node) { return node->op.is<Concat, Pad, Gather>(); });
  return found == nodes.end() ? nullptr : *found;
}

const Operand* head_operand(const Problem& problem, int index) {
  const int input = problem.input_index(head_of(problem)->inputs[index]);
  return input < 0 ? nullptr : &problem.inputs[input];
}

bool has_packed_weights(const Problem& problem) {
  const Node* head = head_of(problem);
  if (!head || !head->op.is<Conv, MatMul>() || !head_operand(problem, 1)->constant) return false;
  int64_t readers = 0;
  for (const Node* node : problem.group->nodes()) readers += std::ranges::count(node->inputs, head->inputs[1]);
  return readers == 1;
}

bool is_transposed(const Conv& conv) {
  return std::ranges::any_of(conv.input_dilations, [](int64_t step) { return step != 1; });
}

bool is_plain_conv(const Problem& problem) {
  return has_f32_head<Conv>(problem) && !is_transposed(*head_of(problem)->op.as<Conv>());
}

ShapedKernel::ShapedKernel(const Setup& setup)
    : ShapedKernel(setup, head_of(setup.problem) ? head_of(setup.problem)->result() : Value()) {}

ShapedKernel::ShapedKernel(const Setup& setup, Value computed)
    : problem_(setup.problem),
      head_(head_of(problem_)),
      pool_(setup.pool),
      epilogue_(problem_, computed),
      computed_type_(computed ? computed.type() : Type()),
      computes_in_output_(problem_.outputs[0].is_dense() && problem_.outputs[0].type == computed_type_),
      has_epilogue_(problem_.group->outputs()[0].value != computed) {
  if (!head_) return;
  for (const Value input : head_->inputs) head_inputs_.push_back(problem_.input_index(input));
}

void ShapedKernel::run(const Invocation& call) {
  if (!prepared_ || !std::ranges::equal(symbols_, call.symbols)) {
    prepared_ = false;
    symbols_.assign(call.symbols.begin(), call.symbols.end());
    computed_bytes_ = count_of(evaluate(computed_type_.shape, symbols_)) * size_of(computed_type_.dtype);
    epilogue_.prepare(symbols_);
    prepare();
    prepared_ = true;
  }
  compute(call);
}

const void* ShapedKernel::held_scalar(int input) const {
  return head_->inputs[input].producer<Constant>()->value.bytes.data();
}

void* ShapedKernel::dense_result(const Invocation& call) const {
  thread_local Scratch scratch;
  return computes_in_output_ ? call.outputs[0] : scratch.get<std::byte>(computed_bytes_);
}

void ShapedKernel::finish_dense_result(const Invocation& call, void* result) const {
  if (has_epilogue_ || !computes_in_output_) epilogue_.run(call, pool_, result);
}

}  // namespace ingot::cpu
