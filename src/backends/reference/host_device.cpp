#include "backends/reference/host_device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "backends/reference/evaluator.h"
#include "backends/reference/strided_copy.h"
#include "plan/trace.h"
#include "support/error.h"

namespace ingot {
namespace {

class SequentialExecutor final : public Executor {
 public:
  void run(std::span<const BoundStep> steps, Stream /*stream*/) override {
    for (const BoundStep& step : steps) {
      if (!step.kernel) continue;
      const TraceRange range(step.call);
      step.kernel->run(step.call);
    }
  }
  uint32_t* status() override { return &status_; }

 private:
  uint32_t status_ = 0;
};

class EvaluatingKernel final : public Kernel {
 public:
  explicit EvaluatingKernel(const Problem& problem) : problem_(problem) {}

  void run(const Invocation& call) override {
    std::vector<Tensor> inputs;
    for (size_t i = 0; i < problem_.inputs.size(); ++i)
      inputs.push_back(read(problem_.inputs[i], call.inputs[i], call.symbols));
    Fault fault = Fault::none;
    const std::vector<Tensor> outputs = evaluate_group(*problem_.group, inputs, call.symbols, fault);
    for (size_t i = 0; i < outputs.size(); ++i) {
      scatter_strided(outputs[i], call.outputs[i], evaluate(problem_.outputs[i].strides, call.symbols));
    }
    if (fault != Fault::none) report_fault(call, fault);
  }

  std::unique_ptr<Kernel> clone() const override { return std::make_unique<EvaluatingKernel>(problem_); }

 private:
  static Tensor read(const Operand& operand, const void* first, Extents symbols) {
    const Ints shape = evaluate(operand.type.shape, symbols), strides = evaluate(operand.strides, symbols);
    const DType dtype = operand.type.dtype;
    if (strides != row_major_strides(shape)) return gather_strided(dtype, shape, first, strides);
    const size_t bytes = count_of(shape) * size_of(dtype);
    return {dtype, shape, Blob(nullptr, {static_cast<const std::byte*>(first), bytes})};
  }

  const Problem& problem_;
};

}  // namespace

void* HostDevice::allocate(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  void* memory = nullptr;
  if (posix_memalign(&memory, bytes >= kHugePage ? kHugePage : 256, std::max<size_t>(bytes, 1)) != 0) {
    throw Error(ErrorCode::kOutOfMemory, "cannot allocate {} bytes of host memory", bytes);
  }
  // Weights and activations are far more than the TLB covers in small pages. It is only advice, and may be refused.
  if (bytes >= kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

void HostDevice::free(void* memory) noexcept { std::free(memory); }

size_t HostDevice::free_bytes() { return sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE); }

void HostDevice::copy(void* to, const void* from, size_t bytes, Stream /*stream*/) {
  if (bytes > 0) std::memmove(to, from, bytes);
}

std::unique_ptr<Executor> HostDevice::make_executor() { return std::make_unique<SequentialExecutor>(); }

bool host_multiplies([[maybe_unused]] DType dtype) {
#ifdef __x86_64__
  if (dtype == DType::bf16) return __builtin_cpu_supports("avx512bf16");
  if (dtype == DType::i8) return __builtin_cpu_supports("avx512vnni") || __builtin_cpu_supports("avxvnni");
#endif
  return false;
}

void report_fault(const Invocation& call, Fault fault) {
  uint32_t none = 0;
  if (call.status) std::atomic_ref(*call.status).compare_exchange_strong(none, status_code(call.step, fault));
}

std::unique_ptr<Kernel> make_evaluating_kernel(const Problem& problem) {
  return std::make_unique<EvaluatingKernel>(problem);
}

}  // namespace ingot
