#pragma once

// The run-time half of a back end.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plan/backend.h"
#include "plan/tactic.h"

namespace ingot {

/// A cudaStream_t. Ignored where there are no streams.
using Stream = void*;

enum class Fault : uint32_t { none, overflow, index_out_of_range };

/// What a kernel writes to the status word when it meets a fault. Zero means none.
constexpr uint32_t status_code(int step, Fault fault) { return step * 4 + static_cast<uint32_t>(fault); }

/// One run of one step. Addresses follow the order of the problem's operands.
struct Invocation {
  std::span<const int64_t> symbols;
  std::span<void* const> inputs, outputs;
  void* workspace = nullptr;
  uint32_t* status = nullptr;  ///< From Executor::status.
  int step = 0;                ///< For status_code.
  Stream stream = nullptr;
};

/// A loaded tactic. It belongs to one context, so it may keep state and needs no lock; what is large or slow to make,
/// it shares with its clones. It is not run when all of its outputs are empty, but its inputs may be.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(const Invocation& call) = 0;
  virtual std::unique_ptr<Kernel> clone() const = 0;
  /// False if `run` must be called on every inference, and so cannot be recorded and replayed.
  virtual bool replayable() const { return true; }
};

/// Steps run in waves. Those of one wave share no memory that one of them writes, so they may run side by side.
struct Ordering {
  bool joins_wave = false;  ///< It belongs to the wave of the step before it.
};

struct BoundStep {
  Kernel* kernel;  ///< Null if there is nothing to compute at these shapes.
  Invocation call;
  const Ordering* ordering;
};

/// A context's way of running steps on its device.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Has the effect of running `steps` one after the other on `stream`, and need not wait for them. They are
  /// consecutive steps of one program, and their kernels are all replayable.
  /// `steps.data()` identifies the stretch from call to call. The executor fills in each call's stream.
  virtual void run(std::span<const BoundStep> steps, Stream stream) = 0;

  /// The status word: kernels on the device can write it, and the host can read and clear it without waiting.
  virtual uint32_t* status() = 0;
};

/// Thread-safe. Each call makes the device current for as long as it needs to.
class Device {
 public:
  virtual ~Device() = default;

  virtual const Backend& backend() const = 0;
  /// The model of the device, such as "NVIDIA H100 80GB HBM3". Timings carry over between devices of one name.
  virtual std::string name() const = 0;
  virtual bool uses_host_memory() const = 0;

  /// Aligned to 256 bytes. Throws kOutOfMemory.
  virtual void* allocate(size_t bytes) = 0;
  virtual void free(void* memory) noexcept = 0;
  virtual size_t free_bytes() = 0;
  /// Between any two places, on the host or the device, in the order of `stream`. Host memory that is read may be
  /// reused on return; host memory that is written is ready after `synchronize`.
  virtual void copy(void* to, const void* from, size_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;

  /// `constants` has the device address of each constant input, already filled, and null for the others.
  /// The problem and the constants outlive the kernel and its clones. Throws kUnsupported if a library is missing.
  virtual std::unique_ptr<Kernel> load(const Choice& choice, std::span<void* const> constants,
                                       const CodeStore& code) = 0;
  virtual std::unique_ptr<Executor> make_executor() = 0;

  /// Microseconds that each candidate takes at the typical shape, on made-up data with cold weights. Infinity for one
  /// that cannot run, or whose result differs from the others'. An empty answer means that estimates are to be trusted.
  virtual std::vector<double> measure(const Problem& /*problem*/, std::span<const Candidate> /*candidates*/,
                                      const CodeStore& /*code*/) {
    return {};
  }
};

}  // namespace ingot
