#pragma once

// Owners for what ingot::IDevice hands out. The device must outlive them.

#include <ingot/device.h>

#include <functional>
#include <memory>

namespace trtexec {

using Device = ingot::IDevice;

/// Frees its object through the device that made it.
template <class Pointer>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, std::function<void(Pointer)>>;

using Memory = Handle<void*>;
using Stream = Handle<cudaStream_t>;
using Event = Handle<Device::Event*>;
using Graph = Handle<void*>;

/// Never null, not even for no bytes.
Memory allocate(Device& device, size_t bytes, ingot::MemoryKind kind = ingot::MemoryKind::kDEVICE);
Stream make_stream(Device& device);
Event make_event(Device& device, bool spin_wait);
/// Records what `work` puts on `stream`. Null if `work` returns false or cannot be recorded.
Graph capture(Device& device, cudaStream_t stream, std::function<bool()> work);

/// Copies to or from any host memory, and waits.
void copy_now(Device& device, void* to, const void* from, size_t bytes, cudaStream_t stream);

}  // namespace trtexec
