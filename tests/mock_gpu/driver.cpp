// A libcuda.so.1 with two GPUs whose memory is the host's and whose kernels do nothing. These variables vary it:
//
//   MOCK_GPU_VERSION        of CUDA, such as 12040
//   MOCK_GPU_INIT           what cuInit returns
//   MOCK_GPU_CONTEXT        what asking for a context returns
//   MOCK_GPU_ARCHITECTURE   such as 80
//   MOCK_GPU_BYTES          of memory on each GPU

#include <cuda.h>
#include <malloc.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "mock_gpu/usage.h"

struct CUctx_st : MockUsage {};

namespace {

std::array<CUctx_st, 2> gpus;
thread_local std::array<CUcontext, 8> contexts;
thread_local int depth = 0;

CUcontext current() { return contexts.at(depth); }

int64_t setting(const char* name, int64_t usual) {
  const char* text = std::getenv(name);
  return text ? std::atoll(text) : usual;
}

int64_t capacity() { return setting("MOCK_GPU_BYTES", int64_t{1} << 32); }

template <class T>
CUresult answer(T* place, auto value) {
  *place = static_cast<T>(value);
  return CUDA_SUCCESS;
}

CUresult count_launch() {
  ++current()->launches;
  return CUDA_SUCCESS;
}

}  // namespace

const MockUsage& mock_usage(int gpu) { return gpus.at(gpu); }
void mock_set_device(int gpu) { contexts.at(depth) = &gpus.at(gpu); }
int mock_get_device() { return current() ? static_cast<int>(current() - gpus.data()) : -1; }

CUresult cuInit(unsigned /*flags*/) { return static_cast<CUresult>(setting("MOCK_GPU_INIT", CUDA_SUCCESS)); }
CUresult cuDriverGetVersion(int* version) { return answer(version, setting("MOCK_GPU_VERSION", CUDA_VERSION)); }
CUresult cuGetErrorString(CUresult /*error*/, const char** text) { return answer(text, "the driver's reason"); }

CUresult cuDeviceGetCount(int* count) { return answer(count, gpus.size()); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return answer(device, ordinal); }
CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  std::strncpy(name, "Mock GPU", size);
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  const int64_t architecture = setting("MOCK_GPU_ARCHITECTURE", 80);
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return answer(value, architecture / 10);
  return answer(value, which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? architecture % 10 : 1);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &gpus.at(device);
  return static_cast<CUresult>(setting("MOCK_GPU_CONTEXT", CUDA_SUCCESS));
}
CUresult cuCtxGetCurrent(CUcontext* context) { return answer(context, current()); }
CUresult cuCtxGetDevice(CUdevice* device) { return answer(device, mock_get_device()); }
CUresult cuCtxPushCurrent(CUcontext context) { return answer(&contexts.at(++depth), context); }
CUresult cuCtxPopCurrent(CUcontext* context) { return answer(context, contexts.at(depth--)); }

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *total = capacity();
  return answer(free, capacity() - current()->bytes);
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  void* memory = nullptr;
  const bool fits = current()->bytes + static_cast<int64_t>(bytes) <= capacity();
  if (!fits || posix_memalign(&memory, 256, bytes) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  current()->bytes += static_cast<int64_t>(malloc_usable_size(memory));
  ++current()->allocations;
  return answer(address, std::bit_cast<CUdeviceptr>(memory));
}
CUresult cuMemFree(CUdeviceptr address) {
  current()->bytes -= static_cast<int64_t>(malloc_usable_size(std::bit_cast<void*>(address)));
  return cuMemFreeHost(std::bit_cast<void*>(address));
}
CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) { return answer(memory, std::malloc(bytes)); }
CUresult cuMemFreeHost(void* memory) {
  std::free(memory);
  return CUDA_SUCCESS;
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  std::memmove(std::bit_cast<void*>(to), std::bit_cast<void*>(from), bytes);
  return CUDA_SUCCESS;
}
/// Only the ends are written, which is as far as the tuner looks.
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream /*stream*/) {
  const size_t end = bytes < 1 << 16 ? bytes : 1 << 16;
  std::memset(std::bit_cast<void*>(to), value, end);
  std::memset(std::bit_cast<void*>(to + bytes - end), value, end);
  return CUDA_SUCCESS;
}

// A module and its function are known by the context that loaded them.
CUresult cuModuleLoadData(CUmodule* module, const void* /*image*/) {
  ++current()->modules;
  return answer(module, reinterpret_cast<CUmodule>(current()));
}
CUresult cuModuleUnload(CUmodule /*module*/) {
  --current()->modules;
  return CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* /*name*/) {
  return answer(function, reinterpret_cast<CUfunction>(module));
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* /*config*/, CUfunction function, void** /*arguments*/,
                          void** /*extra*/) {
  return reinterpret_cast<CUcontext>(function) == current() ? count_launch() : CUDA_ERROR_INVALID_HANDLE;
}
CUresult cuGraphLaunch(CUgraphExec /*graph*/, CUstream /*stream*/) { return count_launch(); }

CUresult cuStreamIsCapturing(CUstream /*stream*/, CUstreamCaptureStatus* status) {
  return answer(status, CU_STREAM_CAPTURE_STATUS_NONE);
}
