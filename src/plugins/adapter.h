#pragma once

// One interface over the five that plugins implement.

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ingot/plugin.h"
#include "plan/device.h"
#include "plugins/expressions.h"
#include "plugins/registry.h"
#include "plugins/state.h"
#include "support/error.h"

namespace ingot {

/// A plugin's inputs and then its outputs. The dimensions include the batch.
struct PluginTensors {
  /// With the ranges of the symbols. `types` have the stored shapes, and `state` gives their scales and formats.
  static PluginTensors of(std::span<const Type> types, int input_count, const PluginState& state);
  /// With the types' shapes at these values of the symbols.
  static PluginTensors at(std::span<const Type> types, int input_count, const PluginState& state,
                          std::span<const int64_t> symbols);

  int output_count() const { return static_cast<int>(all.size()) - input_count; }
  /// The descriptions alone, with their own dimensions or with the largest.
  std::vector<nvinfer1::PluginTensorDesc> descriptions(bool largest = false) const;

  std::vector<nvinfer1::DynamicPluginTensorDesc> all;
  int input_count = 0;
};

/// Owns one plugin object. A status other than success is thrown.
class PluginAdapter {
 public:
  virtual ~PluginAdapter() = default;

  virtual PluginId id() const = 0;
  /// Null unless it can run on host memory.
  virtual IHostPlugin* host_plugin() const = 0;

  // ---- In the build, in this order

  virtual std::vector<DType> output_dtypes(std::span<const DType> inputs) = 0;
  virtual std::vector<Shape> output_shapes(std::span<const Shape> inputs, std::span<const Shape> shape_inputs,
                                           ExprBuilder& expressions) = 0;
  /// Whether it takes the tensor at `position`, given those before it.
  virtual bool supports(int position, const PluginTensors& tensors) = 0;
  virtual void configure(const PluginTensors& tensors) = 0;
  virtual int64_t workspace_bytes(const PluginTensors& tensors) = 0;
  virtual std::vector<int32_t> tactics() { return {}; }
  virtual void save(PluginState& state) = 0;

  // ---- At run time

  /// The clone that one context runs.
  virtual std::unique_ptr<PluginAdapter> attach(const std::shared_ptr<Device>& device, int32_t tactic) = 0;
  virtual void set_shapes(const PluginTensors& tensors) = 0;
  /// Whether set_shapes is also due when an address has changed.
  virtual bool follows_addresses() const { return false; }
  virtual void enqueue(std::span<const nvinfer1::PluginTensorDesc> tensors, const Invocation& call) = 0;
};

// These adapt a clone.
std::unique_ptr<PluginAdapter> adapt(const nvinfer1::IPluginV2& plugin);
std::unique_ptr<PluginAdapter> adapt(nvinfer1::IPluginV3& plugin);

// These make a plugin that is ready to be attached.
std::unique_ptr<PluginAdapter> restore(nvinfer1::IPluginCreator& creator, const PluginId& id, const PluginState& state);
std::unique_ptr<PluginAdapter> restore(nvinfer1::IPluginCreatorV3One& creator, const PluginId& id,
                                       const PluginState& state);

/// What a plugin that is attached to a context may allocate from.
class DeviceAllocator final : public nvinfer1::IGpuAllocator {
 public:
  explicit DeviceAllocator(std::shared_ptr<Device> device) : device_(std::move(device)) {}
  void* allocate(uint64_t size, uint64_t alignment, nvinfer1::AllocatorFlags flags) override;
  void free(void* memory) override;

 private:
  std::shared_ptr<Device> device_;
};

inline std::string text_or_empty(const char* text) { return text ? text : ""; }

/// Throws unless the status that `method` returned is zero.
void require_success(int32_t status, std::string_view method);

/// Runs a client's code, and turns whatever it throws into an Error.
decltype(auto) call_plugin(const auto& action) {
  try {
    return action();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& exception) {
    throw Error(ErrorCode::kExecution, "it threw an exception: {}", exception.what());
  } catch (...) {
    throw Error(ErrorCode::kExecution, "it threw an exception");
  }
}

/// The same, and errors name the plugin.
decltype(auto) in_plugin(const PluginId& id, const auto& action) {
  try {
    return call_plugin(action);
  } catch (const Error& error) {
    throw error.within(fmt::format("plugin {}", id));
  }
}

}  // namespace ingot
