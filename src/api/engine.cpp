#include "api/engine.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "api/embedded_plugins.h"
#include "api/serialized.h"
#include "build/build.h"
#include "ingot/engine.h"
#include "network/conversions.h"
#include "network/network.h"
#include "runtime/device_choice.h"

namespace ingot::api {
namespace {

/// The part of a profile's limits that `which` selects.
const Ints& selected(const Limits& limits, nv::OptProfileSelector which) {
  if (which == nv::OptProfileSelector::kOPT) return limits.opt;
  return which == nv::OptProfileSelector::kMIN ? limits.min : limits.max;
}

class ClientAllocator final : public Allocator {
 public:
  ClientAllocator(nv::IGpuAllocator& client, const Reporter& parent) : client_(client), reporter_(parent) {}

  void* allocate(size_t bytes, size_t alignment) override {
    return client_.allocateAsync(bytes, alignment, 0, nullptr);
  }
  void free(void* memory) noexcept override {
    reporter_.attempt("IGpuAllocator::deallocate", [&] { client_.deallocateAsync(memory, nullptr); });
  }

 private:
  nv::IGpuAllocator& client_;
  Reporter reporter_;
};

class CudaEngine final : public Reporting<nv::ICudaEngine> {
 public:
  CudaEngine(std::shared_ptr<SharedEngine> shared, const Reporter& parent)
      : Reporting(parent), shared_(std::move(shared)) {}
  ~CudaEngine() override {
    const nv::ICudaEngine* self = this;
    shared_->handle.compare_exchange_strong(self, nullptr);
  }
  const std::shared_ptr<SharedEngine>& shared() const { return shared_; }

  const char* getName() const noexcept override { return manifest().settings.name.c_str(); }
  nv::IHostMemory* serialize() const noexcept override {
    return attempt(__func__, [&] { return serialized(engine().file()); });
  }
  nv::IExecutionContext* createExecutionContext(nv::ExecutionContextAllocationStrategy how) noexcept override {
    return attempt(__func__, [&] { return make_context(shared_, how, reporter()); });
  }
  nv::IEngineInspector* createEngineInspector() const noexcept override {
    return attempt(__func__, [&] { return make_inspector(shared_, reporter()); });
  }

  int32_t getNbIOTensors() const noexcept override { return shared_->port_count(); }
  const char* getIOTensorName(int32_t index) const noexcept override {
    return attempt(__func__, [&] { return item_at(shared_->ports, index, "inputs and outputs").name.c_str(); });
  }
  nv::TensorIOMode getTensorIOMode(const char* name) const noexcept override {
    const int index = name ? manifest().find_port(name) : -1;
    if (index < 0) return nv::TensorIOMode::kNONE;
    return manifest().ports[index].is_input ? nv::TensorIOMode::kINPUT : nv::TensorIOMode::kOUTPUT;
  }
  nv::Dims getTensorShape(const char* name) const noexcept override {
    return attempt(__func__, kNoDims,
                   [&] { return shared_->visible_dims(shared_->port_named(name), port(name).shape); });
  }
  nv::DataType getTensorDataType(const char* name) const noexcept override {
    return attempt(__func__, [&] { return to_data_type(port(name).dtype); });
  }
  bool isShapeInferenceIO(const char* name) const noexcept override {
    return attempt(__func__, [&] { return port(name).is_shape_tensor; });
  }
  nv::TensorFormat getTensorFormat(const char* name, int32_t /*profile*/) const noexcept override {
    return attempt(__func__, [&] { return packing(name).format; });
  }
  const char* getTensorFormatDesc(const char* name, int32_t /*profile*/) const noexcept override {
    return attempt(__func__, [&] { return packing(name).description(); });
  }
  int32_t getTensorVectorizedDim(const char* name, int32_t /*profile*/) const noexcept override {
    return attempt(__func__, -1, [&] {
      return packing(name).lanes() == 1 ? -1 : packing(name).channel_axis(getTensorShape(name).nbDims);
    });
  }
  int32_t getTensorComponentsPerElement(const char* name, int32_t /*profile*/) const noexcept override {
    return attempt(__func__, -1, [&] { return packing(name).lanes(); });
  }
  int32_t getTensorBytesPerComponent(const char* name, int32_t /*profile*/) const noexcept override {
    return attempt(__func__, -1, [&] { return static_cast<int32_t>(size_of(port(name).dtype)); });
  }

  int32_t getNbOptimizationProfiles() const noexcept override {
    return static_cast<int32_t>(manifest().profiles.size());
  }
  nv::Dims getProfileShape(const char* name, int32_t profile, nv::OptProfileSelector which) const noexcept override {
    return attempt(__func__, kNoDims, [&] {
      require(port(name).is_input, "'{}' is an output, and profiles give the shapes of inputs", name);
      return shared_->visible_dims(shared_->port_named(name), selected(profile_at(profile).shapes.at(name), which));
    });
  }
  const int64_t* getProfileTensorValuesV2(const char* name, int32_t profile,
                                          nv::OptProfileSelector which) const noexcept override {
    return attempt(__func__, [&] { return values(name, profile, which).data(); });
  }
  const int32_t* getProfileTensorValues(const char* name, int32_t profile,
                                        nv::OptProfileSelector which) const noexcept override {
    return attempt(__func__, [&] { return shared_->narrow_values.at(&values(name, profile, which)).data(); });
  }

  int64_t getDeviceMemorySizeV2() const noexcept override { return engine().context_bytes(); }
  int64_t getDeviceMemorySizeForProfileV2(int32_t profile) const noexcept override {
    return attempt(__func__, [&] {
      profile_at(profile);
      return engine().context_bytes(profile);
    });
  }
  int32_t getNbLayers() const noexcept override {
    return static_cast<int32_t>(std::ranges::count_if(engine().plan(0)->program.steps, is_layer));
  }
  int32_t getNbAuxStreams() const noexcept override {
    const auto plan = engine().plan(0);
    int widest = 0, joined = 0;
    for (const Step& step : plan->program.steps) {
      joined = step.ordering.joins_wave ? joined + 1 : 0;
      widest = std::max(widest, joined);
    }
    return widest;
  }
  bool isDebugTensor(const char* name) const noexcept override {
    return attempt(__func__, [&] { return shared_->debug_port(name) >= 0; });
  }
  bool isRefittable() const noexcept override { return shared_->has_model; }

  bool hasImplicitBatchDimension() const noexcept override { return shared_->has_implicit_batch(); }
  int32_t getMaxBatchSize() const noexcept override {
    return std::max(1, static_cast<int32_t>(manifest().settings.max_batch_size));
  }
  int32_t getBindingIndex(const char* name) const noexcept override {
    const auto& names = shared_->binding_names;
    const auto found = name ? std::ranges::find(names, std::string_view(name)) : names.end();
    return found == names.end() ? -1 : static_cast<int32_t>(found - names.begin());
  }
  const char* getBindingName(int32_t binding) const noexcept override {
    return attempt(__func__, [&] { return item_at(shared_->binding_names, binding, "bindings").c_str(); });
  }

 private:
  const Engine& engine() const { return *shared_->engine; }
  const Manifest& manifest() const { return shared_->manifest(); }
  const Port& port(const char* name) const { return manifest().ports[shared_->port_named(name)]; }
  const Packing& packing(const char* name) const { return shared_->packings[shared_->port_named(name)]; }
  const Profile& profile_at(int index) const { return item_at(manifest().profiles, index, "profiles"); }
  const Ints& values(const char* name, int profile, nv::OptProfileSelector which) const {
    require(port(name).is_shape_tensor, "'{}' is not a shape tensor", name);
    return selected(profile_at(profile).values.at(name), which);
  }

  std::shared_ptr<SharedEngine> shared_;
};

}  // namespace

SharedEngine::SharedEngine(std::shared_ptr<Engine> loaded, bool with_model)
    : engine(std::move(loaded)), has_model(with_model) {
  const auto is_debug = [](const Port& port) { return !port.is_input && port.name.starts_with(kDebugPrefix); };
  ports = {manifest().ports.begin(), std::ranges::find_if(manifest().ports, is_debug)};
  const Packings all(manifest().settings);
  for (const Port& port : manifest().ports) packings.push_back(all.of(port.name));
  for (const auto& [index, profile] : std::views::enumerate(manifest().profiles)) {
    for (const Port& port : ports) {
      binding_names.push_back(index == 0 ? port.name : fmt::format("{} [profile {}]", port.name, index));
    }
    for (const Limits& limits : std::views::values(profile.values)) {
      for (const Ints* wide : {&limits.min, &limits.opt, &limits.max}) {
        narrow_values[wide].assign(wide->begin(), wide->end());
      }
    }
  }
}

int SharedEngine::port_named(const char* name) const {
  const int port = manifest().find_port(text_of(name));
  require(port >= 0 && port < port_count(), "the engine has no tensor named '{}', only {}", name,
          std::views::transform(ports, &Port::name));
  return port;
}

int SharedEngine::debug_port(const char* name) const {
  return manifest().find_port(fmt::format("{}{}", kDebugPrefix, text_of(name)));
}

int SharedEngine::port_of_binding(int binding) const {
  item_at(binding_names, binding, "bindings");
  return binding % port_count();
}

nv::Dims SharedEngine::visible_dims(int port, const Ints& shape) const {
  const Ints plain = packings[port].plain(shape);
  return to_dims(std::span(plain).subspan(has_implicit_batch() ? 1 : 0));
}

bool is_layer(const Step& step) {
  const Node* core = step.problem.core();
  return !core || !core->op.is<Check>();
}

std::unique_ptr<nv::ICudaEngine> make_engine(std::shared_ptr<SharedEngine> shared, const Reporter& parent) {
  return std::make_unique<CudaEngine>(std::move(shared), parent);
}

Placement default_placement(nv::IGpuAllocator* allocator, const Reporter& parent) {
  return {default_device(), allocator ? std::make_shared<ClientAllocator>(*allocator, parent) : nullptr};
}

nv::ICudaEngine* load(EngineFile file, nv::IGpuAllocator* allocator, const Reporter& parent) {
  const Placement placement = default_placement(allocator, parent);
  load_embedded_plugin_libraries(file.manifest().settings);
  const bool has_model = file.has_model();
  const auto shared = std::make_shared<SharedEngine>(load_engine(std::move(file), placement, parent.log()), has_model);
  std::unique_ptr<nv::ICudaEngine> handle = make_engine(shared, parent);
  shared->handle = handle.get();
  return handle.release();
}

const std::shared_ptr<SharedEngine>& shared_of(const nv::ICudaEngine& engine) {
  return static_cast<const CudaEngine&>(engine).shared();
}

}  // namespace ingot::api

bool ingot::saveEngine(const nvinfer1::ICudaEngine& engine, const char* path) noexcept {
  const auto& handle = static_cast<const api::CudaEngine&>(engine);
  return handle.reporter().attempt(__func__, [&] { api::save(handle.shared()->engine->file(), path); });
}

int64_t ingot::getWeightBytes(const nvinfer1::ICudaEngine& engine) noexcept {
  return api::shared_of(engine)->engine->weight_bytes();
}
