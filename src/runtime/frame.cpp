#include "runtime/frame.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "plan/rehearser.h"
#include "plan/trace.h"
#include "runtime/context.h"
#include "runtime/control_flow.h"
#include "support/error.h"

namespace ingot {
namespace {

std::span<const Dim> symbols_bound_by(const Step& step) {
  if (const auto* op = runtime_op<ReadDims>(step)) return op->symbols;
  if (const auto* op = runtime_op<If>(step)) return op->binds;
  if (const auto* op = runtime_op<Loop>(step)) return op->binds;
  return {};
}

bool is_fixed(const Buffer& buffer) {
  return buffer.kind == Buffer::Kind::constant || buffer.kind == Buffer::Kind::arena;
}

bool has_work(const Step& step, std::span<const int64_t> symbols) {
  return std::ranges::any_of(step.problem.outputs, [&](const Operand& output) {
    return std::ranges::none_of(output.type.shape, [&](const Dim& extent) { return extent.evaluate(symbols) == 0; });
  });
}

Error in_layer(const Error& error, const Step& step) {
  return error.within(fmt::format("layer '{}'", step_name(step)));
}

}  // namespace

bool Machine::accepts(const void* address) const {
  return is_aligned(address) ||
         (device().uses_host_memory() && reinterpret_cast<uintptr_t>(address) % alignof(std::max_align_t) == 0);
}

void Machine::copy(void* to, const void* from, int64_t bytes) const {
  if (bytes > 0) device().copy(to, from, bytes, stream);
}

void Machine::read(void* host, const void* from, int64_t bytes) const {
  copy(host, from, bytes);
  device().synchronize(stream);
}

void Machine::bind(const Symbol& symbol, int64_t value) {
  require(value >= symbol.range.min && value <= symbol.range.max, "the data makes '{}' {}, but it must be in [{}, {}]",
          symbol.name, value, symbol.range.min, symbol.range.max);
  symbols[symbol.id] = value;
}

std::byte* GrowingBuffer::reserve(const Machine& machine, int64_t bytes, int64_t keep) {
  require(bytes >= 0, "a tensor would have {} bytes", bytes);
  if (bytes <= memory_.size()) return data();
  // By half at least, so that what grows with every iteration is seldom moved.
  DeviceMemory larger(machine.placement, std::max<size_t>(bytes, memory_.size() + memory_.size() / 2));
  machine.copy(larger.data(), data(), keep);
  if (data()) machine.device().synchronize(machine.stream);  // Work in flight may still use the old memory.
  memory_ = std::move(larger);
  return data();
}

Frame::Frame(Machine& machine, const Program& program)
    : machine_(machine),
      program_(program),
      bases_(program.buffers.size()),
      own_memory_(program.buffers.size()),
      input_buffers_(program.inputs.size()),
      outputs_(program.outputs.size()),
      regions_(program.steps.size()),
      loop_state_(program.steps.size()),
      keys_drawn_(program.steps.size()) {
  for (int i = 0; i < program.buffers.size(); ++i) {
    const Buffer& buffer = program.buffers[i];
    if (buffer.kind == Buffer::Kind::input) input_buffers_[buffer.index].push_back(i);
    if (buffer.kind == Buffer::Kind::constant)
      bases_[i] = machine.plans.constants(machine.profile)[buffer.index].data();
  }
  lay_out_steps();
  cut_segments();
  schedule_checks();
}

void Frame::lay_out_steps() {
  for (const Step& step : program_.steps) {
    first_slot_.push_back(static_cast<int>(slots_.size()));
    for (const Location& location : step.inputs) slots_.push_back({&location});
    for (const Location& location : step.outputs) slots_.push_back({&location});
    if (step.workspace.buffer >= 0) slots_.push_back({&step.workspace});
  }
  first_slot_.push_back(static_cast<int>(slots_.size()));
  addresses_.resize(slots_.size());

  const int first_id = machine_.plans.first_id(program_);
  for (int i = 0; i < program_.steps.size(); ++i) {
    const Step& step = program_.steps[i];
    const Kernel* original = machine_.plans.kernel(first_id + i);
    kernels_.push_back(original ? original->clone() : nullptr);
    for (const Program& region : step.regions) regions_[i].push_back(std::make_unique<Frame>(machine_, region));

    const std::span addresses = std::span(addresses_).subspan(first_slot_[i]);
    const Invocation call{.symbols = machine_.symbols,
                          .inputs = addresses.first(step.inputs.size()),
                          .outputs = addresses.subspan(step.inputs.size(), step.outputs.size()),
                          .status = machine_.executor.status(),
                          .step = first_id + i};
    bound_.push_back({nullptr, call, &step.ordering});
  }
}

void Frame::cut_segments() {
  std::vector<bool> written(program_.buffers.size());
  for (int i = 0; i < program_.steps.size(); ++i) {
    const Step& step = program_.steps[i];
    const bool replayable = kernels_[i] ? kernels_[i]->replayable() : runtime_op<Check>(step) != nullptr;
    if (!replayable || segments_.empty() || !segments_.back().replayable) segments_.push_back({i, i, replayable});
    Segment& segment = segments_.back();
    segment.last = i + 1;

    for (int slot = first_slot_[i]; slot < first_slot_[i + 1]; ++slot) {
      const int buffer = slots_[slot].location->buffer;
      if (is_fixed(program_.buffers[buffer])) continue;
      segment.movable_slots.push_back(slot);
      if (slot < first_slot_[i] + step.inputs.size() || written[buffer]) continue;
      written[buffer] = true;
      // Control flow places its results itself, once it knows their shapes.
      const bool is_result = !step.regions.empty() && slots_[slot].location != &step.workspace;
      if (!is_result) segment.first_written.push_back(buffer);
    }
  }
}

void Frame::schedule_checks() {
  std::unordered_map<int, int> binder;  // The segment, by symbol.
  for (int s = 0; s < segments_.size(); ++s) {
    for (const Dim& dim : symbols_bound_by(program_.steps[segments_[s].first])) {
      if (!dim.symbol()) continue;
      binder[dim.symbol()->id] = s;
      late_symbols_.push_back(dim.symbol()->id);
    }
  }
  for (const Step& step : program_.steps) {
    if (!runtime_op<Check>(step)) continue;
    int last = -1;
    step.problem.core()->op.for_each_dim([&](const Dim& dim) {
      dim.for_each_symbol([&](const Symbol& symbol) {
        if (const auto found = binder.find(symbol.id); found != binder.end()) last = std::max(last, found->second);
      });
    });
    (last < 0 ? entry_checks_ : segments_[last].checks).push_back(&step);
  }
}

void Frame::test(std::span<const Step* const> checks) const {
  for (const Step* step : checks) {
    const Check& check = *runtime_op<Check>(*step);
    const int64_t low = check.low.evaluate(machine_.symbols), high = check.high.evaluate(machine_.symbols);
    require(low <= high, "layer '{}': {} (it needs {} <= {}, but they are {} and {})", step_name(*step), check.message,
            check.low, check.high, low, high);
  }
}

void Frame::rehearse(const SymbolTable& symbols) {
  auto* rehearser = dynamic_cast<Rehearser*>(&machine_.executor);
  if (!rehearser) return;
  std::ranges::copy(symbols.typical_values(), machine_.symbols.begin());
  // Nothing runs, so any aligned address will do that no client can pass later.
  auto* nowhere = reinterpret_cast<std::byte*>(machine_.executor.status());
  for (size_t i = 0; i < bases_.size(); ++i) {
    if (!is_fixed(program_.buffers[i])) bases_[i] = nowhere;
  }
  for (const Segment& segment : segments_) {
    if (!segment.replayable) continue;
    evaluate(segment, nowhere);
    rehearser->rehearse(std::span(bound_).subspan(segment.first, segment.last - segment.first));
  }
}

void Frame::set_input(int index, void* address) {
  for (const int buffer : input_buffers_[index]) {
    bases_[buffer] = static_cast<std::byte*>(address);
    if (machine_.accepts(address)) continue;
    const int64_t bytes = program_.buffers[buffer].bytes.evaluate(machine_.symbols);
    bases_[buffer] = own_memory_[buffer].reserve(machine_, bytes);
    machine_.copy(bases_[buffer], address, bytes);
  }
}

void Frame::place_buffer(int buffer, const PlaceOutput& place) {
  const Buffer& wanted = program_.buffers[buffer];
  if (is_fixed(wanted)) return;
  const int64_t bytes = wanted.bytes.evaluate(machine_.symbols);
  const bool is_output = wanted.kind == Buffer::Kind::output;
  void* given = is_output && place ? place(static_cast<int>(wanted.index), bytes) : nullptr;
  bases_[buffer] = given ? static_cast<std::byte*>(given) : own_memory_[buffer].reserve(machine_, bytes);
  if (is_output) outputs_[wanted.index] = bases_[buffer];
}

void Frame::evaluate(const Segment& segment, std::byte* arena) {
  for (int i = segment.first; i < segment.last; ++i) {
    const Step& step = program_.steps[i];
    bound_[i].kernel = kernels_[i] && has_work(step, machine_.symbols) ? kernels_[i].get() : nullptr;
    for (int s = first_slot_[i]; s < first_slot_[i + 1]; ++s) {
      Slot& slot = slots_[s];
      const int index = slot.location->buffer;
      if (program_.buffers[index].kind == Buffer::Kind::arena) bases_[index] = arena + program_.buffers[index].index;
      slot.offset = slot.location->offset.evaluate(machine_.symbols);
      addresses_[s] = bases_[index] + slot.offset;
    }
    if (step.workspace.buffer >= 0) bound_[i].call.workspace = addresses_[first_slot_[i + 1] - 1];
  }
}

void Frame::bind(Segment& segment, std::byte* arena) {
  // A dynamic workspace moves only when its size does, and so only with the symbols.
  if (!segment.bound || segment.bound_arena != arena || segment.bound_symbols != machine_.symbols) {
    evaluate(segment, arena);
    segment.bound = true;
    segment.bound_arena = arena;
    segment.bound_symbols = machine_.symbols;
  }
  for (const int s : segment.movable_slots) addresses_[s] = bases_[slots_[s].location->buffer] + slots_[s].offset;
}

void Frame::run(std::byte* arena, const PlaceOutput& place, std::span<const std::unique_ptr<Event>> marks) {
  for (Segment& segment : segments_) {
    run_segment(segment, arena, place, marks);
    test(segment.checks);
  }
  if (!marks.empty()) marks.back()->record(machine_.stream);
}

void Frame::run_segment(Segment& segment, std::byte* arena, const PlaceOutput& place,
                        std::span<const std::unique_ptr<Event>> marks) {
  for (const int buffer : segment.first_written) place_buffer(buffer, place);
  bind(segment, arena);
  if (segment.replayable && marks.empty()) {
    const std::span<const BoundStep> steps(&bound_[segment.first], segment.last - segment.first);
    const StepLabels labels(machine_.plans.labels());
    return machine_.executor.run(steps, machine_.stream);
  }
  for (int i = segment.first; i < segment.last; ++i) {
    if (!marks.empty()) marks[i]->record(machine_.stream);
    try {
      program_.steps[i].regions.empty() ? run_alone(i) : run_control_flow(i, place);
    } catch (const Error& error) {
      throw in_layer(error, program_.steps[i]);
    }
  }
}

void Frame::run_alone(int index) {
  const Step& step = program_.steps[index];
  BoundStep& bound = bound_[index];
  if (const auto* op = runtime_op<ReadDims>(step)) return read_dims(machine_, *op, step, bound.call);
  if (const auto* op = runtime_op<RandomKey>(step)) {
    const uint64_t key = (op->seeded ? 0 : machine_.first_random_key) + keys_drawn_[index]++;
    machine_.copy(bound.call.outputs[0], &key, sizeof key);
    // Waiting also makes a client's CUDA graph capture fail, whose every launch would draw the same numbers.
    return machine_.device().synchronize(machine_.stream);
  }
  if (!bound.kernel) return;
  const TraceRange range(machine_.plans.label(bound.call.step));
  bound.call.stream = machine_.stream;
  bound.kernel->run(bound.call);
}

void Frame::run_control_flow(int index, const PlaceOutput& place) {
  const Step& step = program_.steps[index];
  const Invocation& call = bound_[index].call;
  const TraceRange range(machine_.plans.label(call.step));
  const auto* loop = runtime_op<Loop>(step);
  const std::vector<View> results = loop
                                        ? run_loop(machine_, *loop, step, call, *regions_[index][0], loop_state_[index])
                                        : run_if(machine_, step, call, *regions_[index][0], *regions_[index][1]);

  for (size_t i = 0; i < results.size(); ++i) {
    bind_extents(machine_, symbols_bound_by(step), step.problem.outputs[i].type, results[i].shape);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const int buffer = step.outputs[i].buffer;
    const Type& type = step.problem.outputs[i].type;
    const int64_t bytes = bytes_of(type.dtype, results[i].shape);
    require(bytes == type.bytes().evaluate(machine_.symbols), "result {} has shape {}, but was declared as {}", i,
            results[i].shape, type);
    place_buffer(buffer, place);
    machine_.copy(bases_[buffer], results[i].address, bytes);
  }
}

}  // namespace ingot
