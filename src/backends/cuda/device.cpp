#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>

#include "backends/cuda/compiler.h"
#include "backends/cuda/executor.h"
#include "backends/cuda/loaded_kernel.h"
#include "backends/cuda/measure.h"
#include "backends/devices.h"
#include "plan/measurer.h"
#include "plan/timer.h"
#include "support/error.h"

namespace ingot {
namespace cuda {
namespace {

constexpr int kOldestDriver = 13000;

Error with_cure(const Error& error, std::string_view cure) {
  return error.hint(fmt::format("{}, or choose the CPU with INGOT_DEVICE=cpu or --device=cpu", cure));
}

CUdeviceptr device_pointer(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(CUcontext context) : context_(context) {}

  void record(Stream stream) override {
    const ContextScope scope(context_);
    INGOT_CUDA(cuEventRecord, event_.get(), static_cast<CUstream>(stream));
  }
  void wait(bool spin) override {
    const ContextScope scope(context_);
    while (spin && driver().cuEventQuery(event_.get()) == CUDA_ERROR_NOT_READY) {
    }
    INGOT_CUDA(cuEventSynchronize, event_.get());
  }
  void hold(Stream stream) override {
    const ContextScope scope(context_);
    INGOT_CUDA(cuStreamWaitEvent, static_cast<CUstream>(stream), event_.get(), 0);
  }
  double milliseconds_since(const Event& start) const override {
    const ContextScope scope(context_);
    float milliseconds = 0;
    INGOT_CUDA(cuEventElapsedTime, &milliseconds, static_cast<const CudaEvent&>(start).event_.get(), event_.get());
    return milliseconds;
  }

 private:
  CUcontext context_;
  Owned<CUevent> event_ = create_event();
};

class CudaDevice final : public Device, public Timeline, public Measurer {
 public:
  explicit CudaDevice(int ordinal) {
    INGOT_CUDA(cuDeviceGet, &device_, ordinal);
    const std::string architecture = fmt::format("sm_{}{}", attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                                                 attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    try {
      backend_ = cuda_backend(architecture);
      target_ = Target::named(architecture);
      INGOT_CUDA(cuDevicePrimaryCtxRetain, &context_, device_);  // For the life of the process, as CUDA's runtime does.
    } catch (const Error& error) {
      throw with_cure(error.within(fmt::format("GPU {}, {}, cannot be used", ordinal, name())),
                      backend_ ? "see with nvidia-smi what else is using it" : "use another GPU");
    }
  }

  const Backend& backend() const override { return *backend_; }
  bool uses_host_memory() const override { return false; }
  std::string name() const override {
    std::array<char, 256> name{};
    INGOT_CUDA(cuDeviceGetName, name.data(), name.size() - 1, device_);
    return name.data();
  }

  void* allocate(size_t bytes) override {
    const ContextScope scope(context_);
    CUdeviceptr memory = 0;
    const CUresult result = driver().cuMemAlloc(&memory, std::max<size_t>(bytes, 1));
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      throw Error(ErrorCode::kOutOfMemory, "out of GPU memory: {} bytes are needed and {} are free", bytes,
                  free_bytes());
    }
    check(result, "cuMemAlloc");
    return std::bit_cast<void*>(memory);
  }
  void free(void* memory) noexcept override {
    if (in_forked_child()) return;
    const ContextScope scope(context_);
    driver().cuMemFree(device_pointer(memory));
  }
  size_t free_bytes() override {
    const ContextScope scope(context_);
    size_t free = 0, total = 0;
    INGOT_CUDA(cuMemGetInfo, &free, &total);
    return free;
  }
  void copy(void* to, const void* from, size_t bytes, Stream stream) override {
    const ContextScope scope(context_);
    if (bytes > 0)
      INGOT_CUDA(cuMemcpyAsync, device_pointer(to), device_pointer(from), bytes, static_cast<CUstream>(stream));
  }
  void synchronize(Stream stream) override {
    const ContextScope scope(context_);
    INGOT_CUDA(cuStreamSynchronize, static_cast<CUstream>(stream));
  }

  std::unique_ptr<Kernel> load(const Choice& choice, std::span<void* const> /*constants*/,
                               const CodeStore& code) override {
    const ContextScope scope(context_);
    return std::make_unique<LoadedKernel>(context_, choice, target_,
                                          [&](const Launch& launch) { return link(launch, code); });
  }
  std::unique_ptr<Executor> make_executor() override { return make_graph_executor(context_, target_); }

  std::vector<double> measure(const Problem& problem, std::span<const Candidate> candidates,
                              const CodeStore& code) override {
    return measure_with(*this, problem, candidates, code);
  }
  std::vector<double> measure_with(Device& source, const Problem& problem, std::span<const Candidate> candidates,
                                   const CodeStore& code) override {
    const std::scoped_lock lock(measuring_);  // Builds that run side by side would spoil each other's times.
    const ContextScope scope(context_);
    return time_candidates(source, target_, problem, candidates, code);
  }

  std::shared_ptr<void> make_stream() override {
    const ContextScope scope(context_);
    return create_stream();
  }
  std::unique_ptr<Event> make_event() override {
    const ContextScope scope(context_);
    return std::make_unique<CudaEvent>(context_);
  }
  std::shared_ptr<void> allocate_pinned(size_t bytes) override {
    const ContextScope scope(context_);
    return allocate_mapped(bytes);
  }
  std::function<void(Stream)> record(Stream stream, const std::function<void()>& work) override {
    const ContextScope scope(context_);
    try {
      return [context = context_, graph = capture(static_cast<CUstream>(stream), work)](Stream on) {
        const ContextScope replaying(context);
        INGOT_CUDA(cuGraphLaunch, graph.executable.get(), static_cast<CUstream>(on));
      };
    } catch (const Error&) {
      return {};
    }
  }

 private:
  int attribute(CUdevice_attribute which) const {
    int value = 0;
    INGOT_CUDA(cuDeviceGetAttribute, &value, which, device_);
    return value;
  }

  /// Equal kernels share one module, and with it their place in the instruction cache.
  Owned<CUfunction> link(const Launch& launch, const CodeStore& code) {
    const std::string key = code_key(launch);
    const std::scoped_lock lock(linking_);
    std::erase_if(functions_, [](const auto& entry) { return entry.second.expired(); });
    const auto [entry, is_new] = functions_.try_emplace(fmt::format("{} {}", key, launch.shared_bytes));
    if (auto function = entry->second.lock()) return function;

    const auto cubin = code.find(key);
    if (cubin == code.end()) unsupported("the plan was made by a build of Ingot whose {} kernel differs", launch.name);
    CUmodule module = nullptr;
    INGOT_CUDA(cuModuleLoadData, &module, cubin->second.data());
    const Owned<CUmodule> owner = own(module, driver().cuModuleUnload);
    CUfunction function = nullptr;
    INGOT_CUDA(cuModuleGetFunction, &function, module, launch.name.c_str());
    INGOT_CUDA(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch.shared_bytes);
    const Owned<CUfunction> shared(owner, function);
    entry->second = shared;
    return shared;
  }

  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  std::shared_ptr<const Backend> backend_;
  Target target_{};
  std::mutex measuring_, linking_;
  std::map<std::string, std::weak_ptr<CUfunc_st>> functions_;
};

/// The functions that drivers of any age have.
struct AnyDriver {
  SharedLibrary library = open_library("libcuda.so.1");
  INGOT_IMPORT(cuDriverGetVersion);
  INGOT_IMPORT(cuInit);

  /// Zero for the toolkit's stub.
  int version() const {
    int version = 0;
    return cuDriverGetVersion(&version) == CUDA_SUCCESS ? version : 0;
  }
};

/// Nothing on a machine without a GPU.
std::optional<AnyDriver> installed_driver() try { return AnyDriver(); } catch (const Error& error) {
  if (!std::filesystem::exists("/dev/nvidiactl")) return std::nullopt;
  throw with_cure(error.within("this machine has an NVIDIA GPU, but its driver's library does not load"),
                  "install the driver's libraries (for a container, start it with --gpus)");
}

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

}  // namespace

std::string describe_driver() {
  const std::optional<AnyDriver> installed = installed_driver();
  if (!installed || installed->version() == 0) unsupported("libcuda.so.1 is not installed");
  return fmt::format("CUDA {} ({})", version_text(installed->version()), installed->library.path().string());
}

}  // namespace cuda

int cuda_device_count() {
  using namespace cuda;
  const std::optional<AnyDriver> installed = installed_driver();
  if (!installed) return 0;
  const CUresult started = installed->cuInit(0);
  if (started == CUDA_ERROR_NO_DEVICE || started == CUDA_ERROR_STUB_LIBRARY) return 0;
  if (installed->version() < kOldestDriver) {
    throw with_cure(Error(ErrorCode::kUnsupported, "the NVIDIA driver supports CUDA {}, but Ingot needs {}",
                          version_text(installed->version()), version_text(kOldestDriver)),
                    "install driver 580 or newer");
  }
  try {
    check(started, "cuInit");
  } catch (const Error& error) {
    throw with_cure(error, "check the driver with nvidia-smi");
  }
  int count = 0;
  INGOT_CUDA(cuDeviceGetCount, &count);
  return count;
}

int current_cuda_device() {
  CUcontext context = nullptr;
  CUdevice device = 0;
  if (cuda_device_count() > 0) INGOT_CUDA(cuCtxGetCurrent, &context);
  if (context) INGOT_CUDA(cuCtxGetDevice, &device);
  return device;
}

std::shared_ptr<Device> cuda_device(int ordinal) {
  const int count = cuda_device_count();
  require(ordinal >= 0 && ordinal < count, "there is no GPU {}: {} found", ordinal, count);
  static std::mutex mutex;
  static std::map<int, std::shared_ptr<Device>> devices;
  const std::scoped_lock lock(mutex);
  auto& device = devices[ordinal];
  if (!device) device = std::make_shared<cuda::CudaDevice>(ordinal);
  return device;
}

}  // namespace ingot
