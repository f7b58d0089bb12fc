#include <cuda_fp16.h>

#include "kernel.h"

namespace {

__device__ void store(float& to, float value) { to = value; }
__device__ void store(__half& to, float value) { to = __float2half(value); }
__device__ void store(int8_t& to, float value) { to = static_cast<int8_t>(max(-128, min(127, __float2int_rn(value)))); }

template <class T>
__global__ void leaky_relu(LeakyReluJob job) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= job.count) return;
  const float x = static_cast<float>(static_cast<const T*>(job.input)[i]) * job.input_scale;
  store(static_cast<T*>(job.output)[i], (x > 0 ? x : x * job.slope) / job.output_scale);
}

}  // namespace

int launch_leaky_relu(const LeakyReluJob& job, cudaStream_t stream) {
  constexpr int kThreads = 256;
  auto kernel = leaky_relu<float>;
  if (job.type == nvinfer1::DataType::kHALF) kernel = leaky_relu<__half>;
  if (job.type == nvinfer1::DataType::kINT8) kernel = leaky_relu<int8_t>;
  kernel<<<(job.count + kThreads - 1) / kThreads, kThreads, 0, stream>>>(job);
  return cudaGetLastError();
}
