#pragma once

// What the devices that run on the host have in common.

#include <memory>

#include "plan/device.h"

namespace ingot {

/// Buffers are host memory, streams mean nothing, and a step is complete when its kernel returns.
class HostDevice : public Device {
 public:
  bool uses_host_memory() const final { return true; }
  void* allocate(size_t bytes) final;
  void free(void* memory) noexcept final;
  size_t free_bytes() final;
  void copy(void* to, const void* from, size_t bytes, Stream stream) final;
  void synchronize(Stream /*stream*/) final {}
  std::unique_ptr<Executor> make_executor() override;
};

/// Whether this processor has dot-product instructions for bf16 or i8, so that such products are faster than f32's.
bool host_multiplies(DType dtype);

/// Writes a fault to the call's status word, unless an earlier one is there. Any thread may call it.
void report_fault(const Invocation& call, Fault fault);

/// Solves any problem, with any strides, by evaluating its group node by node.
std::unique_ptr<Kernel> make_evaluating_kernel(const Problem& problem);

}  // namespace ingot
