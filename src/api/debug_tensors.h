#pragma once

#include <deque>

#include "api/engine.h"
#include "runtime/context.h"

namespace ingot::api {

/// A context's debug tensors. They are outputs that the client does not bind, so this gives them memory.
class DebugTensors {
 public:
  DebugTensors(const SharedEngine& engine, Context& context);

  /// Whether the listener is shown it. Throws if there is no such debug tensor.
  bool& is_on(const char* name);
  void turn_all(bool on);
  /// After an inference has been started on `stream`.
  void show(cudaStream_t stream) const;

  nv::IDebugListener* listener = nullptr;

 private:
  struct Output final : OutputAllocator {
    explicit Output(const Placement& where) : placement(where) {}
    void* reallocate(const std::string& name, void* current, size_t bytes, size_t alignment, Stream stream) override;
    void notify_shape(const std::string& name, std::span<const int64_t> extents) override;

    const Placement& placement;
    DeviceMemory memory;
    Ints shape;
    bool is_on = true;
  };

  const SharedEngine& engine_;
  std::deque<Output> outputs_;
};

}  // namespace ingot::api
