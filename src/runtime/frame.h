#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "plan/timer.h"
#include "runtime/loaded_plans.h"

namespace ingot {

/// What the frames of one context and profile have in common.
struct Machine {
  const Placement& placement;
  const LoadedPlans& plans;
  int profile;
  Executor& executor;
  std::vector<int64_t> symbols;   ///< Never resized: bound steps refer to it.
  Stream stream = nullptr;        ///< Of the run in progress.
  uint64_t first_random_key = 0;  ///< Where the keys start that are not seeded.

  Device& device() const { return *placement.device; }
  /// Whether a buffer may start there. Kernels on the host ask for no more than malloc gives.
  bool accepts(const void* address) const;
  void copy(void* to, const void* from, int64_t bytes) const;
  /// Waits for the device.
  void read(void* host, const void* from, int64_t bytes) const;
  /// Buffers are sized by the symbols' ranges, so a value outside its range is an error.
  void bind(const Symbol& symbol, int64_t value);
};

/// Device memory that grows to the largest size asked of it.
class GrowingBuffer {
 public:
  /// Room for `bytes`, of which the first `keep` survive. The address changes only when it grows.
  std::byte* reserve(const Machine& machine, int64_t bytes, int64_t keep = 0);
  std::byte* data() const { return memory_.data(); }

 private:
  DeviceMemory memory_;
};

/// One program as one context runs it: its own kernels, and its steps bound to addresses.
///
/// The steps are cut into segments: stretches that the executor takes whole, and single steps between them. Symbols
/// change only between segments, so each segment is bound just before it runs, and only as far as it has changed.
class Frame {
 public:
  /// Gives the memory for an output, whose size is now known. Null asks the frame to keep the output itself.
  using PlaceOutput = std::function<void*(int index, int64_t bytes)>;

  Frame(Machine& machine, const Program& program);
  Frame(const Frame&) = delete;

  const Program& program() const { return program_; }
  /// The symbols that steps bind, as opposed to inputs.
  std::span<const int> late_symbols() const { return late_symbols_; }

  /// Throws unless the checks that need no step to have run hold.
  void test_entry_checks() const { test(entry_checks_); }
  /// Lets the executor prepare for the steps, so that their first run does not have to. Overwrites the symbols.
  void rehearse(const SymbolTable& symbols);
  /// The symbols must be set first, since a misaligned input is copied at once.
  void set_input(int index, void* address);
  /// With `marks`, steps run singly, and event i is recorded before step i, the last after all of them.
  void run(std::byte* arena, const PlaceOutput& place = {}, std::span<const std::unique_ptr<Event>> marks = {});
  /// Where the last run left an output.
  std::byte* output(int index) const { return outputs_[index]; }

 private:
  /// One address that a step is given.
  struct Slot {
    const Location* location;
    int64_t offset = 0;
  };
  struct Segment {
    int first, last;                  ///< Steps.
    bool replayable;                  ///< If not, it is one step.
    std::vector<int> first_written;   ///< Outputs and dynamic buffers, which get their memory here.
    std::vector<int> movable_slots;   ///< Those in buffers whose address may differ in every run.
    std::vector<const Step*> checks;  ///< Those that wait for the symbols that it binds.

    bool bound = false;
    std::vector<int64_t> bound_symbols;
    std::byte* bound_arena = nullptr;
  };

  void lay_out_steps();
  void cut_segments();
  void schedule_checks();

  void test(std::span<const Step* const> checks) const;
  void place_buffer(int buffer, const PlaceOutput& place);
  void bind(Segment& segment, std::byte* arena);
  void evaluate(const Segment& segment, std::byte* arena);
  void run_segment(Segment& segment, std::byte* arena, const PlaceOutput& place,
                   std::span<const std::unique_ptr<Event>> marks);
  void run_control_flow(int index, const PlaceOutput& place);
  void run_alone(int index);

  Machine& machine_;
  const Program& program_;

  // By buffer.
  std::vector<std::byte*> bases_;
  std::vector<GrowingBuffer> own_memory_;

  // By input or output.
  std::vector<std::vector<int>> input_buffers_;
  std::vector<std::byte*> outputs_;

  // By step.
  std::vector<std::unique_ptr<Kernel>> kernels_;
  std::vector<std::vector<std::unique_ptr<Frame>>> regions_;
  std::vector<std::vector<GrowingBuffer>> loop_state_;
  std::vector<uint64_t> keys_drawn_;
  std::vector<BoundStep> bound_;
  std::vector<int> first_slot_;  ///< A step has its inputs, its outputs and its workspace. One more entry ends them.

  // By slot.
  std::vector<Slot> slots_;
  std::vector<void*> addresses_;

  std::vector<Segment> segments_;
  std::vector<const Step*> entry_checks_;
  std::vector<int> late_symbols_;
};

}  // namespace ingot
