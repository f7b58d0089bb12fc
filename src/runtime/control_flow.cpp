#include "runtime/control_flow.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "support/error.h"

namespace ingot {
namespace {

template <class T>
T read_scalar(const Machine& machine, const void* address) {
  T value{};
  machine.read(&value, address, sizeof value);
  return value;
}

View output_of(const Machine& machine, const Frame& frame, int index) {
  return {frame.output(index), evaluate(frame.program().outputs[index].type.shape, machine.symbols)};
}

/// Whether the body of a loop gives the same condition in every iteration, as that of a counted loop does.
bool has_constant_condition(const Program& body) {
  const auto is_condition = [&](const Location& at) {
    return body.buffers[at.buffer].kind == Buffer::Kind::output && body.buffers[at.buffer].index == 0;
  };
  const auto is_constant = [](const Node* node) { return node->op.is<Constant, Reshape>(); };
  return std::ranges::all_of(body.steps, [&](const Step& step) {
    return std::ranges::none_of(step.outputs, is_condition) ||
           std::ranges::all_of(step.problem.group->nodes(), is_constant);
  });
}

/// One execution of a Loop step. Its memory is the iteration number, the carried values, then the stacks.
class LoopRun {
 public:
  LoopRun(Machine& machine, const Loop& op, const Step& step, const Invocation& call, Frame& body,
          std::vector<GrowingBuffer>& memory)
      : machine_(machine), op_(op), call_(call), body_(body), memory_(memory) {
    memory_.resize(1 + op.results.size());
    for (int i = 0; i < op.carried; ++i) {
      results_.push_back({call.inputs[2 + i], evaluate(step.problem.inputs[2 + i].type.shape, machine.symbols)});
    }
    bind_carried_extents();
    for (size_t i = op.carried; i < op.results.size(); ++i) {
      Ints shape = output_of(machine, body, static_cast<int>(1 + i)).shape;
      shape.insert(shape.begin(), 0);
      results_.push_back({nullptr, std::move(shape)});
    }
  }

  /// Returns the condition.
  bool iterate(int64_t iteration) {
    std::byte* counter = memory_[0].reserve(machine_, sizeof iteration);
    machine_.copy(counter, &iteration, sizeof iteration);
    body_.test_entry_checks();
    body_.set_input(0, counter);
    for (int i = 0; i + 2 < call_.inputs.size(); ++i) {
      body_.set_input(1 + i, i < op_.carried ? results_[i].address : call_.inputs[2 + i]);
    }
    body_.run(static_cast<std::byte*>(call_.workspace));

    for (int i = 0; i < results_.size(); ++i) i < op_.carried ? carry(i) : stack(i, iteration);
    bind_carried_extents();
    // Not waiting lets the host run ahead of the device.
    return (iteration > 0 && counted_) || read_scalar<uint8_t>(machine_, body_.output(0));
  }

  std::vector<View> results() && { return std::move(results_); }

 private:
  void bind_carried_extents() {
    for (int i = 0; i < op_.carried; ++i) {
      bind_extents(machine_, op_.binds, body_.program().inputs[1 + i].type, results_[i].shape);
    }
  }

  void carry(int i) {
    View next = output_of(machine_, body_, 1 + i);
    const int64_t bytes = bytes_of(op_.results[i].dtype, next.shape);
    results_[i] = {memory_[1 + i].reserve(machine_, bytes), std::move(next.shape)};
    machine_.copy(results_[i].address, next.address, bytes);
  }

  void stack(int i, int64_t iteration) {
    View item = output_of(machine_, body_, 1 + i);
    const std::span earlier = std::span(results_[i].shape).subspan(1);
    require(iteration == 0 || std::ranges::equal(earlier, item.shape),
            "the loop stacks items of shape {}, but iteration {} gives {}", earlier, iteration, item.shape);
    const int64_t bytes = bytes_of(op_.results[i].dtype, item.shape);
    std::byte* items = memory_[1 + i].reserve(machine_, (iteration + 1) * bytes, iteration * bytes);
    machine_.copy(items + iteration * bytes, item.address, bytes);
    item.shape.insert(item.shape.begin(), iteration + 1);
    results_[i] = {items, std::move(item.shape)};
  }

  Machine& machine_;
  const Loop& op_;
  const Invocation& call_;
  Frame& body_;
  std::vector<GrowingBuffer>& memory_;
  std::vector<View> results_;
  bool counted_ = has_constant_condition(body_.program());
};

}  // namespace

int64_t bytes_of(DType dtype, std::span<const int64_t> shape) {
  return std::ranges::fold_left(shape, size_of(dtype), std::multiplies());
}

void bind_extents(Machine& machine, std::span<const Dim> symbols, const Type& type, std::span<const int64_t> shape) {
  for (int axis = 0; axis < type.rank(); ++axis) {
    const Dim& extent = type.shape[axis];
    if (extent.symbol() && std::ranges::contains(symbols, extent)) machine.bind(*extent.symbol(), shape[axis]);
  }
}

void read_dims(Machine& machine, const ReadDims& op, const Step& step, const Invocation& call) {
  Tensor values = Tensor::allocate(step.problem.inputs[0].type.dtype, {std::ssize(op.symbols)});
  machine.read(values.bytes.mutable_data(), call.inputs[0], static_cast<int64_t>(values.bytes.size()));
  const Ints integers = values.to_integers();
  for (size_t i = 0; i < integers.size(); ++i) {
    if (const Symbol* symbol = op.symbols[i].symbol()) machine.bind(*symbol, integers[i]);
  }
}

std::vector<View> run_if(Machine& machine, const Step& step, const Invocation& call, Frame& then_frame,
                         Frame& else_frame) {
  Frame& branch = read_scalar<uint8_t>(machine, call.inputs[0]) ? then_frame : else_frame;
  branch.test_entry_checks();
  for (int i = 1; i < call.inputs.size(); ++i) branch.set_input(i - 1, call.inputs[i]);
  branch.run(static_cast<std::byte*>(call.workspace));

  std::vector<View> results;
  results.reserve(step.outputs.size());
  for (int i = 0; i < step.outputs.size(); ++i) results.push_back(output_of(machine, branch, i));
  return results;
}

std::vector<View> run_loop(Machine& machine, const Loop& op, const Step& step, const Invocation& call, Frame& body,
                           std::vector<GrowingBuffer>& state) {
  const auto limit = read_scalar<int64_t>(machine, call.inputs[0]);
  bool proceed = read_scalar<uint8_t>(machine, call.inputs[1]);
  LoopRun loop(machine, op, step, call, body, state);
  for (int64_t iteration = 0; proceed && iteration < limit; ++iteration) proceed = loop.iterate(iteration);
  return std::move(loop).results();
}

}  // namespace ingot
