#include "api/debug_tensors.h"

#include "network/conversions.h"
#include "network/network.h"

namespace ingot::api {

void* DebugTensors::Output::reallocate(const std::string& /*name*/, void* /*current*/, size_t bytes,
                                       size_t /*alignment*/, Stream stream) {
  if (bytes <= memory.size()) return memory.data();
  if (memory.data()) placement.device->synchronize(stream);  // An earlier inference may still be writing it.
  memory = DeviceMemory(placement, bytes);
  return memory.data();
}

void DebugTensors::Output::notify_shape(const std::string& /*name*/, std::span<const int64_t> extents) {
  shape.assign(extents.begin(), extents.end());
}

DebugTensors::DebugTensors(const SharedEngine& engine, Context& context) : engine_(engine) {
  for (int port = engine.port_count(); port < std::ssize(engine.manifest().ports); ++port) {
    context.set_output_allocator(port, &outputs_.emplace_back(engine.engine->placement()));
  }
}

bool& DebugTensors::is_on(const char* name) {
  const int port = engine_.debug_port(name);
  require(port >= 0, "'{}' is not a debug tensor: mark it with INetworkDefinition::markDebug", name);
  return outputs_[port - engine_.port_count()].is_on;
}

void DebugTensors::turn_all(bool on) {
  for (Output& output : outputs_) output.is_on = on;
}

void DebugTensors::show(cudaStream_t stream) const {
  for (int port = engine_.port_count(); const Output& output : outputs_) {
    const Port& tensor = engine_.manifest().ports[port];
    if (listener && output.is_on) {
      listener->processDebugTensor(output.memory.data(), nv::TensorLocation::kDEVICE, to_data_type(tensor.dtype),
                                   engine_.visible_dims(port, output.shape), &tensor.name[kDebugPrefix.size()], stream);
    }
    ++port;
  }
}

}  // namespace ingot::api
