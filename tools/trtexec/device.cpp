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
  cudaEvent_t event = device.createEvent(spin_wait);
  check(event != nullptr, "create an event");
  return {event, [&device](cudaEvent_t freed) { device.destroyEvent(freed); }};
}

Graph capture(Device& device, cudaStream_t stream, const std::function<bool()>& work) {
  const ErrorsExpected quietly;
  if (!device.beginCapture(stream)) return nullptr;
  const bool worked = work();
  Graph graph(device.endCapture(stream), [&device](void* freed) { device.destroyGraph(freed); });
  return worked ? std::move(graph) : nullptr;
}

void copy_now(Device& device, void* to, const void* from, size_t bytes, cudaStream_t stream) {
  check(bytes == 0 || (device.copy(to, from, bytes, stream) && device.synchronize(stream)), "copy a tensor");
}

}  // namespace trtexec
