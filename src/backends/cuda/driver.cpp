#include "backends/cuda/driver.h"

#include <unistd.h>

#include "support/error.h"

namespace ingot::cuda {

const Driver& driver() {
  static const Driver kDriver{.process = getpid()};
  return kDriver;
}

bool in_forked_child() { return getpid() != driver().process; }

int driver_version() {
  static const int kVersion = [] {
    int version = 0;
    INGOT_CUDA(cuDriverGetVersion, &version);
    return version;
  }();
  return kVersion;
}

void check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  driver().cuGetErrorString(result, &reason);
  throw Error(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::kOutOfMemory : ErrorCode::kExecution,
              "{} failed: {} (CUDA error {})", call, reason ? reason : "unknown error", static_cast<int>(result));
}

ContextScope::ContextScope(CUcontext context) {
  CUcontext current = nullptr;
  driver().cuCtxGetCurrent(&current);
  // If this fails, as it does while the process exits, so does the call that the scope is for.
  pushed_ = current != context && driver().cuCtxPushCurrent(context) == CUDA_SUCCESS;
  driver().cuThreadExchangeStreamCaptureMode(&capture_mode_);
}

ContextScope::~ContextScope() {
  driver().cuThreadExchangeStreamCaptureMode(&capture_mode_);
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

Owned<void*> own_erased(void* handle, std::function<void(void*)> destroy) {
  CUcontext context = nullptr;
  driver().cuCtxGetCurrent(&context);
  return {handle, [context, destroy = std::move(destroy)](void* owned) {
            if (in_forked_child()) return;
            const ContextScope scope(context);
            destroy(owned);
          }};
}

Owned<CUstream> create_stream() {
  CUstream stream = nullptr;
  INGOT_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return own(stream, driver().cuStreamDestroy);
}

Owned<CUevent> create_event() {
  CUevent event = nullptr;
  INGOT_CUDA(cuEventCreate, &event, CU_EVENT_DEFAULT);
  return own(event, driver().cuEventDestroy);
}

Owned<void*> allocate_mapped(size_t bytes) {
  void* memory = nullptr;
  INGOT_CUDA(cuMemHostAlloc, &memory, std::max<size_t>(bytes, 1), CU_MEMHOSTALLOC_DEVICEMAP);
  return own(memory, driver().cuMemFreeHost);
}

CapturedGraph instantiate(const Owned<CUgraph>& graph) {
  CUgraphExec executable = nullptr;
  INGOT_CUDA(cuGraphInstantiateWithFlags, &executable, graph.get(), 0);
  return {graph, own(executable, driver().cuGraphExecDestroy)};
}

CapturedGraph capture(CUstream stream, const std::function<void()>& work) {
  CUgraph graph = nullptr;
  INGOT_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    work();
  } catch (...) {
    if (driver().cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS) driver().cuGraphDestroy(graph);
    throw;
  }
  INGOT_CUDA(cuStreamEndCapture, stream, &graph);
  return instantiate(own(graph, driver().cuGraphDestroy));
}

}  // namespace ingot::cuda
