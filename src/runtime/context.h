#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/engine.h"

namespace ingot {

/// Supplies an output's memory once its size is known.
class OutputAllocator {
 public:
  virtual ~OutputAllocator() = default;
  /// Called in every run. `current` is the address that was set, if any; `bytes` is never zero. Null means failure.
  virtual void* reallocate(const std::string& name, void* current, size_t bytes, size_t alignment, Stream stream) = 0;
  virtual void notify_shape(const std::string& name, std::span<const int64_t> shape) = 0;
};

/// Told after each run what each step of the plan took, checks aside. `index` is its place in the program.
using Profiler = std::function<void(const Step& step, int index, double milliseconds)>;

/// What profiles, errors and inspectors call a step: the user's layers that it absorbed, or else its operator.
std::string step_name(const Step& step);

/// One inference at a time on an engine: shapes, addresses and activation memory.
/// A `port` is an index into Manifest::ports. Misuse throws, and leaves the context usable.
/// Running it from two threads at once is an error.
class Context {
 public:
  enum class Memory {
    own,   ///< Allocates activation memory now, enough for every profile.
    user,  ///< Waits for set_device_memory.
  };

  explicit Context(std::shared_ptr<const Engine> engine, Memory memory = Memory::own);
  ~Context();

  const Engine& engine() const;

  /// A context starts on profile 0. A change forgets the input shapes.
  void set_profile(int profile);
  int profile() const;

  /// Throws if it is outside the profile. Setting the same shape again costs next to nothing.
  void set_input_shape(int port, std::span<const int64_t> shape);
  /// The inputs whose shape, or for shape tensors whose address, is still to be set.
  std::vector<int> missing_inputs() const;
  /// -1 where an extent is not known yet. A data-dependent one is known after a run.
  /// Throws if the inputs' shapes are all set and do not fit together.
  Ints shape(int port) const;
  /// The steps that run at the current shapes, or at the typical ones while an input is missing.
  std::shared_ptr<const Program> program() const;
  /// A bound on an output's size at the current input shapes, or -1 if there is none.
  int64_t max_output_bytes(int port) const;

  /// Device memory; for a shape tensor, host memory that is read at once by whatever needs the shapes.
  /// Any alignment works, but less than DeviceMemory::kAlignment costs a copy.
  void set_address(int port, void* address);
  void* address(int port) const;
  /// Null removes it. The caller keeps it alive.
  void set_output_allocator(int port, OutputAllocator* allocator);
  /// At least Engine::context_bytes of the profile in use.
  void set_device_memory(void* memory, int64_t bytes);
  /// While there is one, runs take their steps singly and wait for the device.
  void set_profiler(Profiler profiler);

  /// Makes random operators that have no seed of their own draw the same sequence as in any context with this `seed`.
  void seed_random_operators(uint64_t seed);

  /// Starts an inference. It waits for the device only to read data-dependent extents and conditions.
  /// A fault of an earlier run that nobody has asked about is logged.
  void enqueue(Stream stream);
  /// Throws, naming the layer, if a run that has finished met an overflow or an index out of range. Clears the fault.
  void check_status();
  /// Enqueues, waits and checks the status.
  void execute(Stream stream = nullptr);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ingot
