#pragma once

#include <cuda.h>

#include <functional>
#include <memory>
#include <string>
#include <type_traits>

#include "backends/cuda/library.h"

namespace ingot::cuda {

/// The driver's functions, opened on first use.
struct Driver {
  int process;
  SharedLibrary library = open_library("libcuda.so.1");
  INGOT_IMPORT(cuInit);
  INGOT_IMPORT(cuDriverGetVersion);
  INGOT_IMPORT(cuGetErrorString);
  INGOT_IMPORT(cuDeviceGet);
  INGOT_IMPORT(cuDeviceGetCount);
  INGOT_IMPORT(cuDeviceGetName);
  INGOT_IMPORT(cuDeviceGetAttribute);
  INGOT_IMPORT(cuDevicePrimaryCtxRetain);
  INGOT_IMPORT(cuCtxGetCurrent);
  INGOT_IMPORT(cuCtxGetDevice);
  INGOT_IMPORT(cuCtxPushCurrent);
  INGOT_IMPORT(cuCtxPopCurrent);
  INGOT_IMPORT(cuMemAlloc);
  INGOT_IMPORT(cuMemFree);
  INGOT_IMPORT(cuMemGetInfo);
  INGOT_IMPORT(cuMemHostAlloc);
  INGOT_IMPORT(cuMemFreeHost);
  INGOT_IMPORT(cuMemcpyAsync);
  INGOT_IMPORT(cuMemsetD8Async);
  INGOT_IMPORT(cuStreamCreate);
  INGOT_IMPORT(cuStreamDestroy);
  INGOT_IMPORT(cuStreamSynchronize);
  INGOT_IMPORT(cuStreamWaitEvent);
  INGOT_IMPORT(cuStreamBeginCapture);
  INGOT_IMPORT(cuStreamEndCapture);
  INGOT_IMPORT(cuStreamIsCapturing);
  INGOT_IMPORT(cuThreadExchangeStreamCaptureMode);
  INGOT_IMPORT(cuEventCreate);
  INGOT_IMPORT(cuEventDestroy);
  INGOT_IMPORT(cuEventRecord);
  INGOT_IMPORT(cuEventQuery);
  INGOT_IMPORT(cuEventSynchronize);
  INGOT_IMPORT(cuEventElapsedTime);
  INGOT_IMPORT(cuGraphCreate);
  INGOT_IMPORT(cuGraphAddNode);
  INGOT_IMPORT(cuGraphKernelNodeSetAttribute);
  INGOT_IMPORT(cuGraphInstantiateWithFlags);
  INGOT_IMPORT(cuGraphUpload);
  INGOT_IMPORT(cuGraphLaunch);
  INGOT_IMPORT(cuGraphDestroy);
  INGOT_IMPORT(cuGraphExecDestroy);
  INGOT_IMPORT(cuGraphExecKernelNodeSetParams);
  INGOT_IMPORT(cuModuleLoadData);
  INGOT_IMPORT(cuModuleUnload);
  INGOT_IMPORT(cuModuleGetFunction);
  INGOT_IMPORT(cuFuncSetAttribute);
  INGOT_IMPORT(cuLaunchKernelEx);
  INGOT_IMPORT(cuTensorMapEncodeTiled);
  INGOT_IMPORT(cuTensorMapEncodeIm2col);
};

/// Throws kUnsupported if there is no driver, or one too old.
const Driver& driver();

/// Such a process has none of the driver's state, so it must drop handles and memory without releasing them.
bool in_forked_child();

/// Such as 13000 for CUDA 13.0.
int driver_version();

/// The version and path. Throws if there is no driver.
std::string describe_driver();

/// Throws unless the call succeeded.
void check(CUresult result, const char* call);

#define INGOT_CUDA(function, ...) ::ingot::cuda::check(::ingot::cuda::driver().function(__VA_ARGS__), #function)

/// Makes a context current until the end of the scope. Meanwhile, calls such as cuMemAlloc do not spoil a stream
/// capture that another thread has under way.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ~ContextScope();

 private:
  bool pushed_;
  CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Shares one of the driver's handles.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// Takes over a handle of the current context, and calls `destroy` on it in that context.
Owned<void*> own_erased(void* handle, std::function<void(void*)> destroy);

template <class Handle, class Destroy>
Owned<Handle> own(Handle handle, Destroy destroy) {
  return {own_erased(handle, [destroy](void* erased) { destroy(static_cast<Handle>(erased)); }), handle};
}

Owned<CUstream> create_stream();
Owned<CUevent> create_event();
/// Host memory that the device can reach at the same address.
Owned<void*> allocate_mapped(size_t bytes);

/// Work that can be put on a stream many times.
struct CapturedGraph {
  Owned<CUgraph> graph;
  Owned<CUgraphExec> executable;
};

CapturedGraph instantiate(const Owned<CUgraph>& graph);

/// Only for a client that asks for it, since no thread may synchronize the device meanwhile. See KernelChain.
CapturedGraph capture(CUstream stream, const std::function<void()>& work);

}  // namespace ingot::cuda
