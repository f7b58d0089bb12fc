#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "NvInferRuntime.h"
#include "api/reporter.h"
#include "network/formats.h"
#include "runtime/engine.h"

namespace ingot::api {

/// What an engine's handle shares with its contexts, inspectors and refitters, any of which may outlive it.
struct SharedEngine {
  SharedEngine(std::shared_ptr<Engine> loaded, bool with_model);

  const Manifest& manifest() const { return engine->manifest(); }
  int port_count() const { return static_cast<int>(ports.size()); }
  bool has_implicit_batch() const { return manifest().settings.max_batch_size > 0; }
  /// Throws, with the names that there are, if no tensor has this one.
  int port_named(const char* name) const;
  /// -1 if there is no such debug tensor.
  int debug_port(const char* name) const;
  int port_of_binding(int binding) const;
  /// What the client sees of a port's stored shape: the plain one, without an implicit batch.
  nv::Dims visible_dims(int port, const Ints& shape) const;

  std::shared_ptr<Engine> engine;
  bool has_model;
  std::span<const Port> ports;    ///< The client's inputs and outputs. The rest of the manifest's are debug tensors.
  std::vector<Packing> packings;  ///< By port.
  std::vector<std::string> binding_names;
  /// The profiles' values of shape tensors, as the 32-bit call returns them.
  std::map<const Ints*, std::vector<int32_t>> narrow_values;
  /// The client's handle, until it is deleted.
  std::atomic<const nv::ICudaEngine*> handle = nullptr;
};

/// Whether profiles and inspectors show the step: all but checks.
bool is_layer(const Step& step);

/// Another handle on the same engine.
std::unique_ptr<nv::ICudaEngine> make_engine(std::shared_ptr<SharedEngine> shared, const Reporter& parent);
/// The default device, with the client's allocator if that is not null.
Placement default_placement(nv::IGpuAllocator* allocator, const Reporter& parent);
/// Loads `file` on the default device. `allocator` may be null.
nv::ICudaEngine* load(EngineFile file, nv::IGpuAllocator* allocator, const Reporter& parent);
const std::shared_ptr<SharedEngine>& shared_of(const nv::ICudaEngine& engine);

nv::IExecutionContext* make_context(std::shared_ptr<SharedEngine> shared, nv::ExecutionContextAllocationStrategy how,
                                    const Reporter& parent);
nv::IEngineInspector* make_inspector(std::shared_ptr<SharedEngine> shared, const Reporter& parent);

}  // namespace ingot::api
