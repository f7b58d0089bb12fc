#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "plan/device.h"

namespace ingot {

/// A client's own source of device memory.
class Allocator {
 public:
  virtual ~Allocator() = default;
  /// Null if there is not enough.
  virtual void* allocate(size_t bytes, size_t alignment) = 0;
  virtual void free(void* memory) noexcept = 0;
};

/// A device, and where its memory comes from.
struct Placement {
  std::shared_ptr<Device> device;
  std::shared_ptr<Allocator> allocator;  ///< Null for the device's own.
};

/// Owns one allocation on a device.
class DeviceMemory {
 public:
  /// What plans assume of the start of every buffer.
  static constexpr size_t kAlignment = 256;

  DeviceMemory() = default;
  /// Throws kOutOfMemory. Zero bytes allocate nothing.
  DeviceMemory(const Placement& placement, size_t bytes);

  std::byte* data() const { return memory_.get(); }
  size_t size() const { return memory_ ? size_ : 0; }

 private:
  std::shared_ptr<std::byte> memory_;
  size_t size_ = 0;
};

inline bool is_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % DeviceMemory::kAlignment == 0;
}

}  // namespace ingot
