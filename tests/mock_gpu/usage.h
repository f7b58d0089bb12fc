#pragma once

#include <atomic>
#include <cstdint>

struct MockUsage {
  std::atomic<int64_t> bytes;        ///< Allocated now.
  std::atomic<int64_t> allocations;  ///< Ever.
  std::atomic<int64_t> modules;      ///< Loaded now.
  std::atomic<int64_t> launches;     ///< Of kernels and graphs.
};

/// What one of the two GPUs has been used for.
extern "C" const MockUsage& mock_usage(int gpu);
/// Makes a GPU the calling thread's current one, as cudaSetDevice does.
extern "C" void mock_set_device(int gpu);
extern "C" int mock_get_device();
