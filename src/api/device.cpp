#include "ingot/device.h"

#include <bit>
#include <mutex>
#include <unordered_map>

#include "api/reporter.h"
#include "backends/cuda/driver.h"
#include "backends/cuda/target.h"
#include "backends/devices.h"
#include "plan/timer.h"
#include "runtime/device_choice.h"

namespace ingot {

struct IDevice::Event {
  std::unique_ptr<ingot::Event> point;
  bool spin;
};

namespace api {
namespace {

using Replay = std::function<void(Stream)>;
constexpr double kMicrosecondsPerSecond = 1e6;

void* allocate_managed(int ordinal, size_t size) {
  CUdevice gpu = 0;
  CUcontext primary = nullptr;
  INGOT_CUDA(cuDeviceGet, &gpu, ordinal);
  INGOT_CUDA(cuDevicePrimaryCtxRetain, &primary, gpu);  // The device holds it for the life of the process anyway.
  const cuda::ContextScope scope(primary);
  const auto allocate =
      reinterpret_cast<decltype(&cuMemAllocManaged)>(cuda::find_function(cuda::driver().library, "cuMemAllocManaged"));
  CUdeviceptr memory = 0;
  cuda::check(allocate(&memory, size, CU_MEM_ATTACH_GLOBAL), "cuMemAllocManaged");
  return std::bit_cast<void*>(memory);
}

class ClientDevice final : public IDevice {
 public:
  explicit ClientDevice(nv::ILogger& logger) : reporter_(logger) {
    if (device_->uses_host_memory()) return;
    gpu_ = cuda::Target::named(target_);
    // Asking for a GPU makes a context on it, so the likely one comes first.
    ordinal_ = current_cuda_device();
    while (cuda_device(ordinal_) != device_) ordinal_ = (ordinal_ + 1) % cuda_device_count();
  }

  const char* getName() const noexcept override { return name_.c_str(); }
  const char* getTarget() const noexcept override { return target_.c_str(); }
  int32_t getOrdinal() const noexcept override { return ordinal_; }
  bool usesHostMemory() const noexcept override { return device_->uses_host_memory(); }
  double getPeakBytesPerSecond() const noexcept override { return gpu_.bytes_per_us * kMicrosecondsPerSecond; }
  /// Tensor cores double their rate with each halving of the operands' size.
  double getPeakFlops(nv::DataType type) const noexcept override {
    const double half = gpu_.tensor_flops_per_us * kMicrosecondsPerSecond;
    switch (type) {
      case nv::DataType::kFLOAT: return half / 2;
      case nv::DataType::kHALF:
      case nv::DataType::kBF16: return half;
      case nv::DataType::kINT8:
      case nv::DataType::kFP8: return half * 2;
      default: return 0;
    }
  }

  void* allocate(size_t size, MemoryKind kind) noexcept override {
    return reporter_.attempt(__func__, [&] {
      size = std::max<size_t>(size, 1);
      if (kind == MemoryKind::kPINNED) return hold(timeline_->allocate_pinned(size));
      const bool managed = kind == MemoryKind::kMANAGED && !usesHostMemory();
      return hold({managed ? allocate_managed(ordinal_, size) : device_->allocate(size),
                   [device = device_](void* memory) { device->free(memory); }});
    });
  }
  void free(void* memory, MemoryKind /*kind*/) noexcept override { release(memory); }
  bool copy(void* to, const void* from, size_t size, cudaStream_t stream) noexcept override {
    return reporter_.attempt(__func__, [&] { device_->copy(to, from, size, stream); });
  }

  bool createStream(cudaStream_t& stream) noexcept override {
    return reporter_.attempt(__func__, [&] { stream = static_cast<cudaStream_t>(hold(timeline_->make_stream())); });
  }
  void destroyStream(cudaStream_t stream) noexcept override { release(stream); }
  bool synchronize(cudaStream_t stream) noexcept override {
    return reporter_.attempt(__func__, [&] { device_->synchronize(stream); });
  }

  Event* createEvent(bool spin) noexcept override {
    return reporter_.attempt(
        __func__, [&] { return static_cast<Event*>(hold(std::make_shared<Event>(timeline_->make_event(), spin))); });
  }
  void destroyEvent(Event* event) noexcept override { release(event); }
  bool record(Event* event, cudaStream_t stream) noexcept override {
    return reporter_.attempt(__func__, [&] { event->point->record(stream); });
  }
  bool wait(cudaStream_t stream, Event* event) noexcept override {
    return reporter_.attempt(__func__, [&] { event->point->hold(stream); });
  }
  bool synchronizeEvent(Event* event) noexcept override {
    return reporter_.attempt(__func__, [&] { event->point->wait(event->spin); });
  }
  double elapsedMs(Event* from, Event* to) noexcept override {
    return reporter_.attempt(__func__, [&] { return to->point->milliseconds_since(*from->point); });
  }

  void* capture(cudaStream_t stream, bool (*work)(void*), void* state) noexcept override {
    return reporter_.attempt(__func__, [&] {
      bool worked = false;
      Replay replay = timeline_->record(stream, [&] { worked = work(state); });
      return worked && replay ? hold(std::make_shared<Replay>(std::move(replay))) : nullptr;
    });
  }
  bool launch(void* graph, cudaStream_t stream) noexcept override {
    return reporter_.attempt(__func__, [&] { (*static_cast<Replay*>(graph))(stream); });
  }
  void destroyGraph(void* graph) noexcept override { release(graph); }

 private:
  void* hold(const std::shared_ptr<void>& resource) {
    const std::scoped_lock lock(mutex_);
    held_[resource.get()] = resource;
    return resource.get();
  }
  void release(void* resource) noexcept {
    const std::scoped_lock lock(mutex_);
    held_.erase(resource);
  }

  Reporter reporter_;
  std::shared_ptr<Device> device_ = default_device();
  std::shared_ptr<Timeline> timeline_ = timeline_of(device_);
  std::string name_ = device_->name(), target_ = device_->backend().target();
  cuda::Target gpu_{};
  int ordinal_ = -1;

  std::mutex mutex_;
  std::unordered_map<void*, std::shared_ptr<void>> held_;  ///< What the client has not freed goes with the device.
};

}  // namespace
}  // namespace api

bool setDevice(const char* name, nvinfer1::ILogger& logger) noexcept {
  return api::Reporter(logger).attempt(__func__, [&] { set_default_device(api::text_of(name)); });
}

void setCpuThreads(int32_t count) noexcept { set_cpu_threads(std::max(count, 0)); }

IDevice* createDevice(nvinfer1::ILogger& logger) noexcept {
  return api::Reporter(logger).attempt(__func__, [&] { return new api::ClientDevice(logger); });
}

}  // namespace ingot
