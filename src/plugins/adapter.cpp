#include "plugins/adapter.h"

#include "network/conversions.h"

namespace ingot {

PluginTensors PluginTensors::of(std::span<const Type> types, int input_count, const PluginState& state) {
  PluginTensors tensors{.input_count = input_count};
  for (size_t i = 0; i < types.size(); ++i) {
    Ints known, least, most;
    const Shape shape = state.packings[i].plain(types[i].shape);
    for (const Dim& extent : shape) {
      known.push_back(extent.constant().value_or(-1));
      least.push_back(std::max<int64_t>(extent.range().min, 0));
      most.push_back(extent.range().max);
    }
    tensors.all.push_back({{to_dims(known), to_data_type(types[i].dtype), state.packings[i].format, state.scales[i]},
                           to_dims(least),
                           to_dims(most),
                           to_dims(typical(shape))});
  }
  return tensors;
}

PluginTensors PluginTensors::at(std::span<const Type> types, int input_count, const PluginState& state,
                                std::span<const int64_t> symbols) {
  std::vector<Type> concrete;
  concrete.reserve(types.size());
  for (const Type& type : types) concrete.push_back({type.dtype, to_shape(evaluate(type.shape, symbols))});
  return of(concrete, input_count, state);
}

std::vector<nvinfer1::PluginTensorDesc> PluginTensors::descriptions(bool largest) const {
  std::vector<nvinfer1::PluginTensorDesc> result;
  for (const nvinfer1::DynamicPluginTensorDesc& tensor : all) {
    result.push_back(tensor.desc);
    if (largest) result.back().dims = tensor.max;
  }
  return result;
}

void* DeviceAllocator::allocate(uint64_t size, uint64_t alignment, nvinfer1::AllocatorFlags /*flags*/) try {
  constexpr uint64_t kDeviceAlignment = 256;
  return size > 0 && alignment <= kDeviceAlignment ? device_->allocate(size) : nullptr;
} catch (const Error&) {
  return nullptr;
}

void DeviceAllocator::free(void* memory) {
  if (memory) device_->free(memory);
}

void require_success(int32_t status, std::string_view method) {
  if (status != 0) throw Error(ErrorCode::kExecution, "its {} returned {}", method, status);
}

}  // namespace ingot
