#include "runtime/context.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <optional>
#include <random>

#include "plan/trace.h"
#include "runtime/control_flow.h"
#include "runtime/frame.h"
#include "support/error.h"
#include "support/hash.h"

namespace ingot {
namespace {

/// Holds a context for one call.
class Exclusive {
 public:
  explicit Exclusive(std::atomic<bool>& busy) : busy_(busy) {
    if (busy_.exchange(true, std::memory_order_acquire)) {
      throw Error(ErrorCode::kInvalidState, "the context is in use by another thread")
          .hint("give each thread a context of its own; they share the engine's weights");
    }
  }
  Exclusive(const Exclusive&) = delete;
  ~Exclusive() { busy_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& busy_;
};

size_t symbol_count(const Plan& plan) {
  size_t most = plan.symbols->all().size();
  for (const Variant& variant : plan.variants) most = std::max(most, variant.symbols->all().size());
  return most;
}

/// One profile's symbols and steps.
struct Session {
  Session(const Placement& placement, const LoadedPlans& plans, int profile, Executor& executor)
      : machine{placement, plans, profile, executor, Ints(symbol_count(plans.plan(profile)))},
        set_by(machine.symbols.size()) {
    const Plan& plan = plans.plan(profile);
    frame = &frames.emplace_back(machine, plan.program);
    if (!plan.variants.empty()) frame->rehearse(*plan.symbols);
    for (const Variant& variant : plan.variants)
      frames.emplace_back(machine, variant.program).rehearse(*variant.symbols);
  }

  Machine machine;
  std::deque<Frame> frames;  ///< One for each program of the plan, all made now so that no shape has to wait for one.
  Frame* frame;              ///< The one for the current shapes.
  std::vector<int> set_by;   ///< The input that gave each symbol its value, or -1.
};

/// What the client has said of one input or output.
struct Binding {
  void* address = nullptr;
  OutputAllocator* allocator = nullptr;
  bool has_shape = false;
  Ints shape;
  Ints values;  ///< Of a shape tensor.

  // In the run in progress.
  std::byte* memory = nullptr;
  int64_t bytes = 0;
};

void check_limits(std::string_view what, const Port& port, int profile, const Limits& limits,
                  std::span<const int64_t> given) {
  require(given.size() == limits.min.size(), "input '{}' has {} dimensions, but was given {} {}", port.name,
          limits.min.size(), what, given);
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i] >= limits.min[i] && given[i] <= limits.max[i]) continue;
    if (limits.min == limits.max) {
      throw Error(ErrorCode::kInvalidArgument, "input '{}' has {} {}, but profile {} allows only {}", port.name, what,
                  given, profile, limits.min);
    }
    throw Error(ErrorCode::kInvalidArgument, "input '{}' has {} {}, but profile {} allows {} to {}", port.name, what,
                given, profile, limits.min, limits.max)
        .hint("select another profile, or rebuild with a wider --minShapes/--maxShapes");
  }
}

int64_t read_element(const void* address, DType dtype, size_t index) {
  const auto load = [&]<class T>(T value) -> int64_t {
    std::memcpy(&value, static_cast<const std::byte*>(address) + index * sizeof value, sizeof value);
    return value;
  };
  if (size_of(dtype) == 8) return load(int64_t{});
  if (dtype == DType::i32) return load(int32_t{});
  if (dtype == DType::boolean) return load(uint8_t{}) != 0;
  unsupported("a shape tensor of type {} is not supported", dtype);
}

uint64_t unpredictable_number() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

bool overlap(const Binding& a, const Binding& b) {
  if (!a.memory || !b.memory) return false;
  return std::less()(a.memory, b.memory + b.bytes) && std::less()(b.memory, a.memory + a.bytes);
}

}  // namespace

std::string step_name(const Step& step) {
  if (!step.sources.empty()) return fmt::format("{}", fmt::join(step.sources, " + "));
  if (const Node* core = step.problem.core()) return std::string(core->op.name());
  return "copy";
}

struct Context::State {
  State(std::shared_ptr<const Engine> shared, Memory memory)
      : engine(std::move(shared)),
        ports(engine->manifest().ports),
        input_count(static_cast<int>(std::ranges::count(ports, true, &Port::is_input))),
        label(fmt::format("Ingot enqueue {}", engine->manifest().settings.name)),
        owns_memory(memory == Memory::own),
        bindings(ports.size()) {
    take_up_plans();
    forget_shapes();
  }

  const Plan& plan() const { return plans->plan(profile); }
  /// Its types hold for every shape of the profile, unlike those of the program that runs.
  const Program& program() const { return plan().program; }
  const Profile& limits() const { return engine->manifest().profiles[profile]; }
  const Type& type_of(int port) const {
    return port < input_count ? program().inputs[port].type : program().outputs[port - input_count].type;
  }

  int checked(int port) const {
    require(port >= 0 && port < ports.size(), "there is no tensor {}: the engine has {}", port, ports.size());
    return port;
  }

  // ---- Plans and profiles

  void take_up_plans() {
    log_fault();
    session = nullptr;
    sessions.clear();
    executor.reset();
    const int newest = engine->revision_;
    plans = engine->loaded();
    if (owns_memory && engine->context_bytes() > own_arena.size()) allocate_arena();
    executor = engine->placement().device->make_executor();
    sessions.resize(engine->manifest().profiles.size());
    select(profile);
    revision = newest;
  }

  void allocate_arena() try {
    own_arena = DeviceMemory(engine->placement(), engine->context_bytes());
    arena = {own_arena.data(), own_arena.size()};
  } catch (const Error& error) {
    throw error.within("the context's activations");
  }

  void follow_engine() {
    if (revision != engine->revision_.load(std::memory_order_acquire)) take_up_plans();
  }

  void select(int index) {
    if (!sessions[index]) sessions[index] = std::make_unique<Session>(engine->placement(), *plans, index, *executor);
    session = sessions[index].get();
    profile = index;
    resolved = false;
  }

  // ---- Shapes

  void forget_shapes() {
    for (int port = 0; port < input_count; ++port) {
      const std::optional<Ints> fixed = constants(type_of(port).shape);
      bindings[port].has_shape = fixed.has_value();
      bindings[port].shape = fixed.value_or(Ints());
      bindings[port].values.assign(program().inputs[port].contents.size(), 0);
    }
  }

  bool is_missing(int port) const {
    const Binding& binding = bindings[port];
    return !binding.has_shape || (!binding.values.empty() && !binding.address);
  }

  void read_shape_tensors() {
    for (int port = 0; port < input_count; ++port) {
      Binding& binding = bindings[port];
      for (size_t i = 0; binding.address && i < binding.values.size(); ++i) {
        const int64_t value = read_element(binding.address, ports[port].dtype, i);
        if (std::exchange(binding.values[i], value) != value) resolved = false;
      }
    }
  }

  void bind_symbols(int port, std::span<const Dim> dims, std::span<const int64_t> given) {
    for (size_t i = 0; i < dims.size(); ++i) {
      const Symbol* symbol = dims[i].symbol();
      if (!symbol) continue;
      int& source = session->set_by[symbol->id];
      int64_t& value = session->machine.symbols[symbol->id];
      require(source < 0 || value == given[i], "dimension '{}' is {} in input '{}', but {} in input '{}'", symbol->name,
              given[i], ports[port].name, value, ports[std::max(source, 0)].name);
      source = port;
      value = given[i];
    }
  }

  /// Binds what the inputs that are set can, and tests the checks if that is all of them. Returns whether it is.
  bool resolve() {
    follow_engine();
    read_shape_tensors();
    if (resolved) return true;

    has_run = false;
    std::ranges::fill(session->set_by, -1);
    bool complete = true;
    for (int port = 0; port < input_count; ++port) {
      if (is_missing(port)) {
        complete = false;
        continue;
      }
      const Binding& binding = bindings[port];
      if (!binding.values.empty()) {
        check_limits("values", ports[port], profile, limits().values.at(ports[port].name), binding.values);
      }
      bind_symbols(port, type_of(port).shape, binding.shape);
      bind_symbols(port, program().inputs[port].contents, binding.values);
    }
    if (!complete) return false;
    session->frames.front().test_entry_checks();
    session->frame = &session->frames[choose_program(plan(), session->machine.symbols)];
    if (session->frame != &session->frames.front()) session->frame->test_entry_checks();
    for (int port = 0; port < input_count; ++port) {
      bindings[port].bytes = bytes_of(ports[port].dtype, bindings[port].shape);
    }
    return resolved = true;
  }

  /// `dim` with the symbols that the inputs have set replaced by their values.
  Dim given_inputs(const Dim& dim) const {
    return dim.substitute([&](const Symbol& symbol) {
      return session->set_by[symbol.id] >= 0 ? Dim(session->machine.symbols[symbol.id]) : Dim(symbol);
    });
  }

  // ---- Running

  void require_ready() {
    if (!resolve()) {
      int port = 0;
      while (!is_missing(port)) ++port;
      throw Error(ErrorCode::kInvalidState, "input '{}' has no {} yet", ports[port].name,
                  bindings[port].has_shape ? "address" : "shape")
          .hint(bindings[port].has_shape ? "call setTensorAddress" : "call setInputShape");
    }
    if (arena.size() < arena_bytes(plan())) {
      throw Error(ErrorCode::kInvalidState, "the context has {} bytes of device memory, but profile {} needs {}",
                  arena.size(), profile, arena_bytes(plan()))
          .hint("call setDeviceMemory");
    }
    for (int port = 0; port < ports.size(); ++port) {
      const Binding& binding = bindings[port];
      if (binding.address || binding.allocator || given_inputs(type_of(port).count()) == 0) continue;
      throw Error(ErrorCode::kInvalidState, "{} '{}' has no address", port < input_count ? "input" : "output",
                  ports[port].name)
          .hint(port < input_count ? "call setTensorAddress" : "call setTensorAddress or setOutputAllocator");
    }
  }

  /// Null if the frame is to keep the output, for deliver_outputs to copy.
  void* place_output(int index, int64_t bytes) {
    const int port = input_count + index;
    Binding& output = bindings[port];
    void* memory = output.address;
    if (output.allocator) {
      memory = output.allocator->reallocate(ports[port].name, memory, std::max<int64_t>(bytes, 1),
                                            DeviceMemory::kAlignment, session->machine.stream);
      if (!memory) {
        throw Error(ErrorCode::kOutOfMemory, "the allocator of output '{}' refused {} bytes", ports[port].name, bytes);
      }
    }
    output.memory = static_cast<std::byte*>(memory);
    output.bytes = bytes;
    // Plans assume that no step overwrites an input.
    const auto overlaps = [&](const Binding& input) { return overlap(input, output); };
    const bool overwrites = std::ranges::any_of(std::span(bindings).first(input_count), overlaps);
    return session->machine.accepts(memory) && !overwrites ? memory : nullptr;
  }

  /// The program that ran is the one to ask: a variant may know an extent that the plan's own reads from the data.
  Ints shape_in_run(int port) const {
    return evaluate(session->frame->program().outputs[port - input_count].type.shape, session->machine.symbols);
  }

  void deliver_outputs() {
    for (int port = input_count; port < ports.size(); ++port) {
      const Binding& output = bindings[port];
      const std::byte* written = session->frame->output(port - input_count);
      if (written != output.memory) session->machine.copy(output.memory, written, output.bytes);
      if (output.allocator) {
        output.allocator->notify_shape(ports[port].name, shape_in_run(port));
      }
    }
  }

  void enqueue(Stream stream) {
    const TraceRange range(label);
    log_fault();
    require_ready();
    has_run = false;
    session->machine.stream = stream;
    session->machine.first_random_key = hash_combine(random_seed, profile);
    // The executor tells runs apart by their symbols, so the last run must leave no trace in them.
    for (const int symbol : session->frame->late_symbols()) session->machine.symbols[symbol] = 0;
    for (int port = 0; port < input_count; ++port) {
      if (ports[port].is_shape_tensor) continue;
      bindings[port].memory = static_cast<std::byte*>(bindings[port].address);
      session->frame->set_input(port, bindings[port].address);
    }
    session->frame->run(
        arena.data(), [this](int index, int64_t bytes) { return place_output(index, bytes); }, marks_for_profiler());
    deliver_outputs();
    has_run = true;
    if (profiler) report_times();
  }

  // ---- Profiling

  std::span<const std::unique_ptr<Event>> marks_for_profiler() {
    if (!profiler) return {};
    if (!timeline) timeline = timeline_of(engine->placement().device);
    const size_t count = session->frame->program().steps.size() + 1;
    while (marks.size() < count) marks.push_back(timeline->make_event());
    return std::span(marks).first(count);
  }

  void report_times() const {
    const std::vector<Step>& steps = session->frame->program().steps;
    marks[steps.size()]->wait(false);
    for (int i = 0; i < steps.size(); ++i) {
      if (!runtime_op<Check>(steps[i])) profiler(steps[i], i, marks[i + 1]->milliseconds_since(*marks[i]));
    }
  }

  // ---- Faults

  std::optional<Error> take_fault() const {
    if (!executor) return std::nullopt;
    const std::atomic_ref status(*executor->status());
    if (status.load(std::memory_order_relaxed) == 0) return std::nullopt;
    const uint32_t code = status.exchange(0);
    constexpr uint32_t kPerStep = status_code(1, Fault::none);
    const std::string& layer = plans->label(static_cast<int>(code / kPerStep));
    if (static_cast<Fault>(code % kPerStep) == Fault::overflow) {
      return Error(ErrorCode::kExecution, "layer '{}': a value overflowed the narrow type that it is stored in", layer)
          .hint("keep the layer in FP32 with --layerPrecisions or ILayer::setPrecision, or use --bf16");
    }
    return Error(ErrorCode::kInvalidArgument, "layer '{}': an index is out of range", layer)
        .hint("check the input data, such as token ids against the size of the vocabulary");
  }

  void log_fault() const {
    if (const auto fault = take_fault()) engine->log().write(Severity::kError, fault->within("an earlier run").what());
  }

  void throw_fault() const {
    if (const auto fault = take_fault()) throw Error(*fault);
  }

  const std::shared_ptr<const Engine> engine;
  const std::vector<Port>& ports;
  const int input_count;
  const std::string label;
  bool owns_memory;
  std::atomic<bool> busy = false;

  std::shared_ptr<const LoadedPlans> plans;
  int revision = -1;
  DeviceMemory own_arena;
  std::span<std::byte> arena;
  std::unique_ptr<Executor> executor;
  std::vector<std::unique_ptr<Session>> sessions;  ///< By profile, each made when it is first selected.
  Session* session = nullptr;
  int profile = 0;

  std::vector<Binding> bindings;
  bool resolved = false;  ///< Every input is set, the symbols agree with them, and the checks hold.
  bool has_run = false;   ///< Data-dependent symbols have their values too.

  uint64_t random_seed = unpredictable_number();

  Profiler profiler;
  std::shared_ptr<Timeline> timeline;
  std::vector<std::unique_ptr<Event>> marks;
};

Context::Context(std::shared_ptr<const Engine> engine, Memory memory)
    : state_(std::make_unique<State>(std::move(engine), memory)) {}

Context::~Context() { state_->log_fault(); }

const Engine& Context::engine() const { return *state_->engine; }

void Context::set_profile(int profile) {
  const Exclusive exclusive(state_->busy);
  engine().plan(profile);
  if (profile == state_->profile) return;
  state_->follow_engine();
  state_->select(profile);
  state_->forget_shapes();
}

int Context::profile() const { return state_->profile; }

void Context::set_input_shape(int port, std::span<const int64_t> shape) {
  const Exclusive exclusive(state_->busy);
  const Port& input = state_->ports[state_->checked(port)];
  require(input.is_input, "'{}' is an output, so its shape cannot be set", input.name);
  Binding& binding = state_->bindings[port];
  if (binding.has_shape && std::ranges::equal(shape, binding.shape)) return;
  check_limits("shape", input, state_->profile, state_->limits().shapes.at(input.name), shape);
  binding.shape.assign(shape.begin(), shape.end());
  binding.has_shape = true;
  state_->resolved = false;
}

std::vector<int> Context::missing_inputs() const {
  std::vector<int> missing;
  for (int port = 0; port < state_->input_count; ++port) {
    if (state_->is_missing(port)) missing.push_back(port);
  }
  return missing;
}

Ints Context::shape(int port) const {
  if (state_->checked(port) < state_->input_count) {
    return state_->bindings[port].has_shape ? state_->bindings[port].shape : state_->ports[port].shape;
  }
  const Exclusive exclusive(state_->busy);
  state_->resolve();
  if (state_->has_run) return state_->shape_in_run(port);
  Ints shape;
  for (const Dim& extent : state_->type_of(port).shape) {
    shape.push_back(state_->given_inputs(extent).constant().value_or(-1));
  }
  return shape;
}

std::shared_ptr<const Program> Context::program() const {
  const Exclusive exclusive(state_->busy);
  const bool is_chosen = state_->resolve();
  return {state_->plans, is_chosen ? &state_->session->frame->program() : &state_->program()};
}

int64_t Context::max_output_bytes(int port) const {
  const Exclusive exclusive(state_->busy);
  state_->resolve();
  const int64_t most = state_->given_inputs(state_->type_of(state_->checked(port)).bytes()).range().max;
  return most == Range::kUnbounded ? -1 : most;
}

void Context::set_address(int port, void* address) {
  const Exclusive exclusive(state_->busy);
  state_->bindings[state_->checked(port)].address = address;
  if (state_->ports[port].is_shape_tensor) state_->resolved = false;
}

void* Context::address(int port) const { return state_->bindings[state_->checked(port)].address; }

void Context::set_output_allocator(int port, OutputAllocator* allocator) {
  const Exclusive exclusive(state_->busy);
  const Port& output = state_->ports[state_->checked(port)];
  require(!output.is_input, "'{}' is an input, so it cannot have an output allocator", output.name);
  state_->bindings[port].allocator = allocator;
}

void Context::set_device_memory(void* memory, int64_t bytes) {
  const Exclusive exclusive(state_->busy);
  require(is_aligned(memory), "a context's device memory must be aligned to {} bytes, which {} is not",
          DeviceMemory::kAlignment, memory);
  require(bytes >= 0 && (memory || bytes == 0), "{} bytes at {} cannot be a context's device memory", bytes, memory);
  state_->arena = {static_cast<std::byte*>(memory), static_cast<size_t>(bytes)};
  state_->owns_memory = false;
}

void Context::set_profiler(Profiler profiler) {
  const Exclusive exclusive(state_->busy);
  state_->profiler = std::move(profiler);
}

void Context::seed_random_operators(uint64_t seed) {
  const Exclusive exclusive(state_->busy);
  state_->random_seed = seed;
}

void Context::enqueue(Stream stream) {
  const Exclusive exclusive(state_->busy);
  state_->enqueue(stream);
}

void Context::check_status() {
  const Exclusive exclusive(state_->busy);
  state_->throw_fault();
}

void Context::execute(Stream stream) {
  const Exclusive exclusive(state_->busy);
  state_->enqueue(stream);
  engine().placement().device->synchronize(stream);
  state_->throw_fault();
}

}  // namespace ingot
