#include "kernel.h"

namespace {

__global__ void add_scalar(const float* input, float* output, int64_t count, float scalar) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) output[i] = input[i] + scalar;
}

}  // namespace

int launch_add_scalar(const float* input, float* output, int64_t count, float scalar, cudaStream_t stream) {
  constexpr int kThreads = 256;
  add_scalar<<<(count + kThreads - 1) / kThreads, kThreads, 0, stream>>>(input, output, count, scalar);
  return cudaGetLastError();
}
