#include "plan/weights.h"

#include <fmt/ranges.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "backends/reference/strided_copy.h"
#include "plan/steps.h"
#include "support/system.h"

namespace ingot {
namespace {

/// Collects the distinct constants of a plan, to make them all at once.
class ConstantList {
 public:
  ConstantList(std::span<const Tensor> values, const Backend& backend) : values_(values), backend_(backend) {}

  /// The buffer that `step` reads its constant input from. Clears the location's offset if the input is packed.
  Buffer add(Step& step, int input, const Buffer& source) {
    const Tensor& value = values_[source.index];
    const Operand& operand = step.problem.inputs[input];
    const Choice choice{&step.problem, step.tactic};
    if (!step.runs_on_device() || !operand.constant || !backend_.packs(choice, input)) {
      return find_or_add(fmt::format("{}", source.index), [&value] { return value.bytes; });
    }
    const int64_t offset = std::exchange(step.inputs[input].offset, 0).typical();
    const std::string key = fmt::format("{} {} {} {} {}", source.index, offset, input, step.tactic, step.problem.key());
    return find_or_add(key, [this, &value, &operand, choice, input, offset] {
      const std::vector<int64_t> shape = typical(operand.type.shape);
      const Tensor dense =
          operand.is_dense()
              ? Tensor{value.dtype, shape, value.bytes.slice(offset, operand.type.bytes().typical())}
              : gather_strided(value.dtype, shape, value.bytes.data() + offset, typical(operand.strides));
      return backend_.pack(choice, input, dense);
    });
  }

  std::vector<Blob> make(const ConstantPool* known) const {
    std::vector<Blob> blobs(makers_.size());
    parallel_for(std::ssize(blobs), [&](int64_t i) { blobs[i] = known ? known->find(makers_[i]()) : makers_[i](); });
    return blobs;
  }

 private:
  Buffer find_or_add(const std::string& key, std::function<Blob()> maker) {
    const auto [entry, is_new] = indices_.emplace(key, makers_.size());
    if (is_new) makers_.push_back(std::move(maker));
    return {Buffer::Kind::constant, entry->second};
  }

  std::span<const Tensor> values_;
  const Backend& backend_;
  std::map<std::string, int64_t> indices_;
  std::vector<std::function<Blob()>> makers_;
};

void rebuild_buffers(Program& program, ConstantList& constants) {
  const std::vector<Buffer> old = std::exchange(program.buffers, {});
  std::vector<int> moved(old.size(), -1);
  auto append = [&](const Buffer& buffer) {
    program.buffers.push_back(buffer);
    return static_cast<int>(program.buffers.size()) - 1;
  };
  auto keep = [&](int& buffer) {
    if (buffer >= 0) buffer = moved[buffer] = moved[buffer] >= 0 ? moved[buffer] : append(old[buffer]);
  };
  for (int buffer = 0; buffer < std::ssize(old); ++buffer) {
    if (old[buffer].kind == Buffer::Kind::input || old[buffer].kind == Buffer::Kind::output) {
      moved[buffer] = append(old[buffer]);
    }
  }
  for (Step& step : program.steps) {
    for (int input = 0; input < std::ssize(step.inputs); ++input) {
      int& buffer = step.inputs[input].buffer;
      if (old[buffer].kind == Buffer::Kind::constant) {
        buffer = append(constants.add(step, input, old[buffer]));
      } else {
        keep(buffer);
      }
    }
    for (Location& output : step.outputs) keep(output.buffer);
    keep(step.workspace.buffer);
  }
}

}  // namespace

void store_weights(Plan& plan, std::span<const Tensor> values, const Backend& backend, const ConstantPool* known) {
  ConstantList constants(values, backend);
  for_each_program(plan.program, [&](Program& program) { rebuild_buffers(program, constants); });
  plan.constants = constants.make(known);
  for_each_program(plan.program, [&](Program& program) {
    for (Buffer& buffer : program.buffers) {
      if (buffer.kind == Buffer::Kind::constant) buffer.bytes = std::ssize(plan.constants[buffer.index].bytes());
    }
  });
}

}  // namespace ingot
