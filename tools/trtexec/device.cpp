#include "device.h"

#include "log.h"

namespace trtexec {

Memory allocate(Device& device, size_t bytes, ingot::MemoryKind kind) {
  void* memory = device.allocate(std::max<size_t>(bytes, 1), kind);
  check(memory != nullptr, fmt::format("allocate {} bytes", bytes));
  return {memory, [&device, kind](void* freed) { device.free(freed, kind); }};
}

Stream make_stream(Device& device) {
  cudaStream_t stream = nullptr;
  check(device.createStream(stream), "create a stream");
  return {stream, [&device](cudaStream_t freed) { device.destroyStream(freed); }};
}

Event make_event(Device& device, bool spin_wait) {
  Device::Event* event = device.createEvent(spin_wait);
  check(event != nullptr, "create an event");
  return {event, [&device](Device::Event* freed) { device.destroyEvent(freed); }};
}

Graph capture(Device& device, cudaStream_t stream, std::function<bool()> work) {
  const ErrorsExpected quietly;
  const auto call = [](void* function) { return (*static_cast<std::function<bool()>*>(function))(); };
  return {device.capture(stream, call, &work), [&device](void* freed) { device.destroyGraph(freed); }};
}

void copy_now(Device& device, void* to, const void* from, size_t bytes, cudaStream_t stream) {
  check(bytes == 0 || (device.copy(to, from, bytes, stream) && device.synchronize(stream)), "copy a tensor");
}

}  // namespace trtexec
