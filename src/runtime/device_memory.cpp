#include "runtime/device_memory.h"

#include "support/error.h"

namespace ingot {
namespace {

std::shared_ptr<std::byte> allocate_from(const std::shared_ptr<Allocator>& allocator, size_t bytes) {
  auto* address = static_cast<std::byte*>(allocator->allocate(bytes, DeviceMemory::kAlignment));
  if (!address) throw Error(ErrorCode::kOutOfMemory, "out of device memory: the allocator refused {} bytes", bytes);
  std::shared_ptr<std::byte> memory(address, [allocator](std::byte* p) { allocator->free(p); });
  require(is_aligned(address), "the allocator returned {}, which is not aligned to {} bytes as it was asked to be",
          fmt::ptr(address), DeviceMemory::kAlignment);
  return memory;
}

}  // namespace

DeviceMemory::DeviceMemory(const Placement& placement, size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  if (placement.allocator) {
    memory_ = allocate_from(placement.allocator, bytes);
  } else {
    memory_ = {static_cast<std::byte*>(placement.device->allocate(bytes)),
               [device = placement.device](std::byte* p) { device->free(p); }};
  }
}

}  // namespace ingot
