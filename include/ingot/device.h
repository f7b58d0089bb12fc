#pragma once

// Choosing the device, and using it without linking CUDA.

#include "../NvInferRuntimeBase.h"

namespace ingot {

/// Chooses, for the whole process, where engines are built and loaded from now on: "cpu", "reference" or the number of
/// a GPU. An empty name restores the default: INGOT_DEVICE, else the calling thread's current GPU, else the CPU.
INGOT_API bool setDevice(char const* name, nvinfer1::ILogger& logger) noexcept;
/// For engines loaded from now on. 0, the default, means all available cores.
INGOT_API void setCpuThreads(int32_t count) noexcept;

enum class MemoryKind : int32_t { kDEVICE, kPINNED, kMANAGED };

/// Memory, streams, events and graphs of one device. Thread-safe. On the CPU all memory is host memory, streams are
/// null, an event notes the time at which it is recorded, and nothing can be captured.
class IDevice {
 public:
  struct Event;

  virtual ~IDevice() = default;

  /// Such as "NVIDIA H100 80GB HBM3".
  virtual char const* getName() const noexcept = 0;
  /// Such as "sm_90" or "cpu".
  virtual char const* getTarget() const noexcept = 0;
  /// The number of the GPU, or -1.
  virtual int32_t getOrdinal() const noexcept = 0;
  virtual bool usesHostMemory() const noexcept = 0;
  /// 0 if not known.
  virtual double getPeakBytesPerSecond() const noexcept = 0;
  virtual double getPeakFlops(nvinfer1::DataType type) const noexcept = 0;

  virtual void* allocate(size_t size, MemoryKind kind = MemoryKind::kDEVICE) noexcept = 0;
  virtual void free(void* memory, MemoryKind kind = MemoryKind::kDEVICE) noexcept = 0;
  /// In any direction, in the order of `stream`. It does not wait where the host's side is pinned.
  virtual bool copy(void* to, void const* from, size_t size, cudaStream_t stream) noexcept = 0;

  /// The stream does not wait for stream 0.
  virtual bool createStream(cudaStream_t& stream) noexcept = 0;
  virtual void destroyStream(cudaStream_t stream) noexcept = 0;
  virtual bool synchronize(cudaStream_t stream) noexcept = 0;

  /// `spinWait` makes waiting for the event busy, and so prompt.
  virtual Event* createEvent(bool spinWait) noexcept = 0;
  virtual void destroyEvent(Event* event) noexcept = 0;
  virtual bool record(Event* event, cudaStream_t stream) noexcept = 0;
  virtual bool wait(cudaStream_t stream, Event* event) noexcept = 0;
  virtual bool synchronizeEvent(Event* event) noexcept = 0;
  virtual double elapsedMs(Event* from, Event* to) noexcept = 0;

  /// A graph of what `work(state)` puts on `stream`, ready to launch. Null, with no message, if `work` returns false or
  /// cannot be captured.
  virtual void* capture(cudaStream_t stream, bool (*work)(void*), void* state) noexcept = 0;
  virtual bool launch(void* graph, cudaStream_t stream) noexcept = 0;
  virtual void destroyGraph(void* graph) noexcept = 0;
};

/// The device that an engine loaded now would run on. The caller deletes it.
INGOT_API IDevice* createDevice(nvinfer1::ILogger& logger) noexcept;

}  // namespace ingot
