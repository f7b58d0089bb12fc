#include "backends/cpu/pointwise.h"

#include <array>
#include <cmath>

#include "backends/reference/evaluator.h"
#include "backends/reference/host_device.h"
#include "backends/reference/operators.h"
#include "ir/builder.h"

namespace ingot::cpu {
namespace {

constexpr int64_t kBlockElements = 1024;
/// The extra lines keep slots from falling on the same cache sets.
constexpr int64_t kSlotBytes = kBlockElements * sizeof(double) + 320;

std::byte* advance(void* start, int64_t elements, int64_t element_size) {
  return static_cast<std::byte*>(start) + elements * element_size;
}

/// Whether narrowing `wide` gave an infinity that was not there before.
bool overflowed(simd::Rows narrow, simd::Rows wide, uint16_t infinity, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const uint16_t* after = static_cast<const uint16_t*>(narrow.data) + row * narrow.stride;
    const float* before = static_cast<const float*>(wide.data) + row * wide.stride;
    if (!simd::contains_magnitude(after, columns, infinity)) continue;
    for (int64_t i = 0; i < columns; ++i) {
      if ((after[i] & 0x7fff) == infinity && std::isfinite(before[i])) return true;
    }
  }
  return false;
}

}  // namespace

/// One thread's state while it runs a box.
struct Pointwise::Frame {
  /// What a load's slot holds, so that a broadcast operand is spread out once and not for every block.
  struct Contents {
    const void* from = nullptr;
    int64_t rows = 0, columns = 0;
    bool operator==(const Contents&) const = default;
  };

  const Invocation* call;
  std::byte* slots;
  std::vector<int64_t> offsets;
  std::vector<simd::Rows> registers;
  std::vector<Contents> contents;
};

Pointwise::Pointwise(const Problem& problem, Value given) : problem_(problem) {
  if (given) given_ = compiled_[given] = add_register(given.dtype());
  result_ = compile(problem.group->outputs()[0].value);
  assign_slots();
}

int Pointwise::add_register(DType dtype) {
  registers_.push_back({size_of(dtype)});
  return static_cast<int>(registers_.size()) - 1;
}

int Pointwise::compile(Value value) {
  if (const auto found = compiled_.find(value); found != compiled_.end()) return found->second;
  const Node& node = *value.node;
  int result = -1;
  if (node.op.is<Input, Constant, DimValues, Iota>()) {
    result = add_register(value.dtype());
    loads_.push_back({result, problem_.input_index(value), &node});
  } else if (node.op.is<Broadcast, Bitcast>()) {  // Only scalars are broadcast inside a group.
    result = compile(node.inputs[0]);
  } else if (node.op.is<Cast>()) {
    const DType from = node.inputs[0].dtype(), to = value.dtype();
    result = add_cast(compile(node.inputs[0]), from, to);
    if (is_checked_cast(node) && from == DType::f32 && size_of(to) == 2) {
      instructions_.back().infinity = Tensor::from_doubles(to, {}, std::array{HUGE_VAL}).values<uint16_t>()[0];
    }
  } else {
    invariant(node.op.is<Map>(), "a pointwise group holds a node that is not elementwise");
    const std::optional<int> ramp = add_ramp(value);
    result = ramp ? *ramp : add_map(node);
  }
  return compiled_[value] = result;
}

int Pointwise::add_cast(int operand, DType from, DType to) {
  if (from == to) return operand;
  instructions_.push_back({add_register(to), {operand}, simd::cast_loop(from, to), cast_loop(from, to)});
  return instructions_.back().target;
}

int Pointwise::add_map(const Node& node) {
  using reference::computed_dtype;
  const Fn fn = node.op.as<Map>()->fn;
  const DType dtype = computed_dtype(node.inputs.back().dtype()), result = node.results[0].dtype;
  std::vector<int> operands;
  for (const Value input : node.inputs)
    operands.push_back(add_cast(compile(input), input.dtype(), computed_dtype(input.dtype())));
  const int target = add_register(computed_dtype(result));
  instructions_.push_back({target, operands, dtype == DType::f32 ? simd::map_loop(fn) : nullptr, map_loop(fn, dtype)});
  return add_cast(target, computed_dtype(result), result);
}

/// The x of which `value` is a ramp, if it is one.
std::optional<Value> Pointwise::find_ramp(Value value, simd::Ramp& ramp) const {
  // Steps over fn(x, scalar), unless its result is there already.
  const auto peel = [&](Fn fn, float& number) {
    const Map* map = value.producer<Map>();
    const auto scalar = map && map->fn == fn ? known_scalar(value.operand(1)) : std::nullopt;
    if (!scalar || std::isnan(*scalar) || compiled_.contains(value)) return false;
    number = static_cast<float>(*scalar);
    value = value.operand(0);
    return true;
  };
  if (value.dtype() != DType::f32 || !peel(Fn::min, ramp.high) || !peel(Fn::max, ramp.low)) return std::nullopt;
  peel(Fn::add, ramp.offset);
  peel(Fn::mul, ramp.scale);
  return value;
}

/// One loop in place of up to five, each of which would cost about as much.
std::optional<int> Pointwise::add_ramp(Value value) {
  simd::Ramp ramp{};
  const auto add = [&](Value x, bool times_x) {
    const int operand = compile(x), target = add_register(DType::f32);
    instructions_.push_back(
        {.target = target, .operands = {operand}, .vector_loop = simd::ramp_loop(times_x), .ramp = ramp});
    return target;
  };
  if (const auto x = find_ramp(value, ramp)) return add(*x, false);
  if (value.producer<Map>()->fn != Fn::mul) return std::nullopt;
  for (const int i : {0, 1}) {
    ramp = {};
    if (find_ramp(value.operand(i), ramp) == value.operand(1 - i)) return add(value.operand(1 - i), true);
  }
  return std::nullopt;
}

/// A load keeps its slot. An instruction's is free again after its last reader.
void Pointwise::assign_slots() {
  for (const Load& load : loads_) registers_[load.target].slot = slots_++;
  const int first_temporary = slots_;
  std::vector<int> readers(registers_.size()), unused;
  for (const Instruction& instruction : instructions_) {
    for (const int operand : instruction.operands) ++readers[operand];
  }
  for (const Instruction& instruction : instructions_) {
    if (unused.empty()) unused.push_back(slots_++);
    registers_[instruction.target].slot = unused.back();
    unused.pop_back();
    for (const int operand : instruction.operands) {
      if (--readers[operand] == 0 && registers_[operand].slot >= first_temporary)
        unused.push_back(registers_[operand].slot);
    }
  }
}

/// Computes the elements of a source node, and returns their strides.
Ints Pointwise::hold(Load& load, std::span<const int64_t> symbols) const {
  const Type& type = load.source->results[0];
  const Ints shape = evaluate(type.shape, symbols);
  if (const auto* values = load.source->op.as<DimValues>()) {
    load.held = Tensor::from_integers(type.dtype, shape, evaluate(values->values, symbols));
    return row_major_strides(shape);
  }
  Ints strides(shape.size(), 0);
  if (const auto* iota = load.source->op.as<Iota>()) {
    load.held = reference::iota(type.dtype, {shape[iota->axis]}, 0);
    strides[iota->axis] = 1;
  } else {
    load.held = load.source->op.as<Constant>()->value;
  }
  return strides;
}

void Pointwise::prepare(std::span<const int64_t> symbols) {
  const Ints shape = evaluate(problem_.outputs[0].type.shape, symbols);
  std::vector<Ints> strides{evaluate(problem_.outputs[0].strides, symbols)};
  for (Load& load : loads_) {
    strides.push_back(load.input >= 0 ? evaluate(problem_.inputs[load.input].strides, symbols) : hold(load, symbols));
  }
  walk_ = BlockWalk(shape, strides, given_ >= 0 ? BlockWalk::Order::kept : BlockWalk::Order::fastest);
  columns_ = shape.empty() ? 1 : shape.back();
}

void Pointwise::load(Frame& frame, size_t index, const Box& block) const {
  const Load& load = loads_[index];
  const Register& target = registers_[load.target];
  void* start = load.input >= 0 ? frame.call->inputs[load.input] : const_cast<std::byte*>(load.held.bytes.data());
  void* from = advance(start, frame.offsets[index + 1], target.element_size);
  const Steps steps = walk_.steps(index + 1);
  if (steps.column == 1) {
    frame.registers[load.target] = {from, steps.row};
    return;
  }
  const Frame::Contents wanted{from, steps.row == 0 ? 1 : block.rows, block.columns};
  void* slot = frame.slots + target.slot * kSlotBytes;
  if (std::exchange(frame.contents[index], wanted) != wanted) {
    copy_block(slot, {block.columns, 1}, from, steps, wanted.rows, block.columns, target.element_size);
  }
  frame.registers[load.target] = {slot, steps.row == 0 ? 0 : block.columns};
}

void Pointwise::execute(Frame& frame, const Instruction& instruction, const Box& block) const {
  const simd::Rows result = frame.registers[instruction.target];
  std::array<simd::Rows, 3> operands{};
  bool is_one_run = result.stride == block.columns;
  for (size_t i = 0; i < instruction.operands.size(); ++i) {
    operands[i] = frame.registers[instruction.operands[i]];
    is_one_run &= operands[i].stride == block.columns;
  }
  if (instruction.ramp) operands[1].data = const_cast<simd::Ramp*>(&*instruction.ramp);
  const int64_t rows = is_one_run ? 1 : block.rows, columns = is_one_run ? block.rows * block.columns : block.columns;

  if (instruction.vector_loop) instruction.vector_loop(result, operands.data(), rows, columns);
  for (int64_t row = 0; row < rows && !instruction.vector_loop; ++row) {
    std::array<const void*, 3> starts{};
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      starts[i] = advance(operands[i].data, row * operands[i].stride, registers_[instruction.operands[i]].element_size);
    }
    instruction.element_loop(advance(result.data, row * result.stride, registers_[instruction.target].element_size),
                             starts.data(), columns);
  }
  if (instruction.infinity && overflowed(result, operands[0], instruction.infinity, rows, columns)) {
    report_fault(*frame.call, Fault::overflow);
  }
}

void Pointwise::run_block(Frame& frame, const Box& block) const {
  const int64_t element_size = registers_[result_].element_size;
  void* output = advance(frame.call->outputs[0], frame.offsets[0], element_size);
  const Steps steps = walk_.steps(0);

  for (size_t i = 0; i < loads_.size(); ++i) load(frame, i, block);
  for (const Instruction& instruction : instructions_) {
    const bool writes_output = instruction.target == result_ && steps.column == 1;
    frame.registers[instruction.target] =
        writes_output ? simd::Rows{output, steps.row}
                      : simd::Rows{frame.slots + registers_[instruction.target].slot * kSlotBytes, block.columns};
    execute(frame, instruction, block);
  }
  const simd::Rows result = frame.registers[result_];
  if (result.data != output)
    copy_block(output, steps, result.data, {result.stride, 1}, block.rows, block.columns, element_size);
}

void Pointwise::run(const Invocation& call, const Box& box, simd::Rows given) const {
  thread_local Scratch scratch;
  thread_local Frame reused;
  Frame& frame = reused;
  frame.call = &call;
  frame.slots = scratch.get<std::byte>(slots_ * kSlotBytes);
  frame.offsets.resize(loads_.size() + 1);
  frame.registers.resize(registers_.size());
  frame.contents.assign(loads_.size(), {});

  walk_.for_each_block(box, kBlockElements, frame.offsets.data(), [&](const Box& block) {
    if (given_ >= 0) {
      const int64_t offset = (block.row - box.row) * given.stride + block.column - box.column;
      frame.registers[given_] = {advance(given.data, offset, registers_[given_].element_size), given.stride};
    }
    run_block(frame, block);
  });
}

void Pointwise::run(const Invocation& call, ThreadPool& pool, void* given) const {
  const int64_t cost = BlockWalk::kTileElements * std::max<int64_t>(std::ssize(instructions_), 1);
  pool.for_ranges(walk_.tiles(), cost, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const Box box = walk_.tile(tile);
      run(call, box,
          {given ? advance(given, box.row * columns_ + box.column, registers_[given_].element_size) : nullptr,
           columns_});
    }
  });
}

}  // namespace ingot::cpu
