#include "runtime/placed_device.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "plan/measurer.h"

namespace ingot {
namespace {

class PlacedDevice final : public Device {
 public:
  explicit PlacedDevice(Placement placement) : placement_(std::move(placement)) {}

  void* allocate(size_t bytes) override {
    const DeviceMemory memory(placement_, std::max<size_t>(bytes, 1));
    const std::scoped_lock lock(mutex_);
    held_.emplace(memory.data(), memory);
    return memory.data();
  }
  void free(void* memory) noexcept override {
    const std::scoped_lock lock(mutex_);
    held_.erase(memory);
  }
  std::vector<double> measure(const Problem& problem, std::span<const Candidate> candidates,
                              const CodeStore& code) override {
    auto* measurer = dynamic_cast<Measurer*>(&real());
    return measurer ? measurer->measure_with(*this, problem, candidates, code)
                    : real().measure(problem, candidates, code);
  }

  const Backend& backend() const override { return real().backend(); }
  std::string name() const override { return real().name(); }
  bool uses_host_memory() const override { return real().uses_host_memory(); }
  size_t free_bytes() override { return real().free_bytes(); }
  void copy(void* to, const void* from, size_t bytes, Stream stream) override { real().copy(to, from, bytes, stream); }
  void synchronize(Stream stream) override { real().synchronize(stream); }
  std::unique_ptr<Kernel> load(const Choice& choice, std::span<void* const> constants, const CodeStore& code) override {
    return real().load(choice, constants, code);
  }
  std::unique_ptr<Executor> make_executor() override { return real().make_executor(); }

 private:
  Device& real() const { return *placement_.device; }

  Placement placement_;
  std::mutex mutex_;
  std::unordered_map<void*, DeviceMemory> held_;
};

}  // namespace

std::shared_ptr<Device> placed_device(const Placement& placement) {
  return placement.allocator ? std::make_shared<PlacedDevice>(placement) : placement.device;
}

}  // namespace ingot
