#include "api/context.h"

#include <algorithm>
#include <ranges>

#include "api/debug_tensors.h"
#include "backends/cuda/driver.h"
#include "ingot/engine.h"
#include "network/conversions.h"

namespace ingot::api {
namespace {

struct ClientOutputAllocator final : OutputAllocator {
  void* reallocate(const std::string& name, void* current, size_t bytes, size_t alignment, Stream stream) override {
    return client->reallocateOutputAsync(name.c_str(), current, bytes, alignment, static_cast<cudaStream_t>(stream));
  }
  void notify_shape(const std::string& name, std::span<const int64_t> shape) override {
    client->notifyShape(name.c_str(), to_dims(packing.plain(Ints(shape.begin(), shape.end()))));
  }

  nv::IOutputAllocator* client = nullptr;
  Packing packing;
};

class ExecutionContext final : public Reporting<nv::IExecutionContext> {
 public:
  ExecutionContext(std::shared_ptr<SharedEngine> shared, Context::Memory memory, const Reporter& parent)
      : Reporting(parent),
        shared_(std::move(shared)),
        own_handle_(make_engine(shared_, parent)),
        allocators_(shared_->port_count()),
        context_(std::make_shared<Context>(shared_->engine, memory)),
        debug_(*shared_, *context_) {}
  std::shared_ptr<const Context> context() const { return context_; }
  bool check_status() noexcept {
    return attempt("checkStatus", [&] { context_->check_status(); });
  }

  const nv::ICudaEngine& getEngine() const noexcept override {
    const nv::ICudaEngine* handle = shared_->handle;
    return handle ? *handle : *own_handle_;
  }
  void setName(const char* name) noexcept override {
    attempt(__func__, [&] { name_ = text_of(name); });
  }
  const char* getName() const noexcept override { return name_.c_str(); }

  bool setOptimizationProfileAsync(int32_t profile, cudaStream_t /*stream*/) noexcept override {
    return attempt(__func__, [&] { context_->set_profile(profile); });
  }
  int32_t getOptimizationProfile() const noexcept override { return context_->profile(); }

  bool setInputShape(const char* name, const nv::Dims& dims) noexcept override {
    return attempt(__func__, [&] { set_shape(port(name), dims); });
  }
  nv::Dims getTensorShape(const char* name) const noexcept override {
    return attempt(__func__, kNoDims, [&] { return dims_of(port(name)); });
  }
  nv::Dims getTensorStrides(const char* name) const noexcept override {
    return attempt(__func__, kNoDims, [&] { return strides_of(port(name)); });
  }
  bool allInputDimensionsSpecified() const noexcept override {
    return shared_->has_implicit_batch() || attempt(__func__, [&] { return !misses(false); });
  }
  bool allInputShapesSpecified() const noexcept override {
    return attempt(__func__, [&] { return !misses(true); });
  }
  int32_t inferShapes(int32_t capacity, const char** names) noexcept override {
    return attempt(__func__, -1, [&] {
      const std::vector<int> missing = context_->missing_inputs();
      for (int i = 0; names && i < std::min<int64_t>(capacity, std::ssize(missing)); ++i) {
        names[i] = ports()[missing[i]].name.c_str();
      }
      context_->shape(shared_->port_count() - 1);  // Throws if the inputs conflict.
      return static_cast<int32_t>(missing.size());
    });
  }
  int64_t getMaxOutputSize(const char* name) const noexcept override {
    return attempt(__func__, int64_t{-1}, [&] { return context_->max_output_bytes(port(name)); });
  }

  bool setTensorAddress(const char* name, void* address) noexcept override {
    return attempt(__func__, [&] { context_->set_address(port(name), address); });
  }
  const void* getTensorAddress(const char* name) const noexcept override {
    return attempt(__func__, [&] { return context_->address(port(name)); });
  }
  bool setOutputAllocator(const char* name, nv::IOutputAllocator* allocator) noexcept override {
    return attempt(__func__, [&] {
      const int index = port(name);
      context_->set_output_allocator(index, allocator ? &allocators_[index] : nullptr);
      allocators_[index].client = allocator;
      allocators_[index].packing = shared_->packings[index];
    });
  }
  nv::IOutputAllocator* getOutputAllocator(const char* name) const noexcept override {
    return attempt(__func__, [&] { return allocators_[port(name)].client; });
  }

  void setDeviceMemory(void* memory) noexcept override { setDeviceMemoryV2(memory, shared_->engine->context_bytes()); }
  void setDeviceMemoryV2(void* memory, int64_t size) noexcept override {
    attempt(__func__, [&] { context_->set_device_memory(memory, size); });
  }
  size_t updateDeviceMemorySizeForShapes() noexcept override {
    return shared_->engine->context_bytes(context_->profile());
  }

  bool enqueueV3(cudaStream_t stream) noexcept override {
    return attempt(__func__, [&] { run(stream, input_consumed_, debug_sync_); });
  }
  bool executeV2(void* const* bindings) noexcept override {
    return attempt(__func__, [&] {
      // TensorRT 10 has one block of bindings. A client that sets shapes by binding index has one for each profile.
      bind(bindings, uses_binding_indices_ ? context_->profile() : 0);
      run(nullptr, nullptr, true);
    });
  }
  bool setInputConsumedEvent(cudaEvent_t event) noexcept override {
    input_consumed_ = event;
    return true;
  }
  cudaEvent_t getInputConsumedEvent() const noexcept override { return input_consumed_; }

  void setProfiler(nv::IProfiler* profiler) noexcept override {
    attempt(__func__, [&] {
      const auto note = [this](const Step& step, int /*index*/, double milliseconds) {
        times_.emplace_back(step_name(step), static_cast<float>(milliseconds));
      };
      context_->set_profiler(profiler ? note : Profiler());
      profiler_ = profiler;
    });
  }
  nv::IProfiler* getProfiler() const noexcept override { return profiler_; }
  void setEnqueueEmitsProfile(bool emits) noexcept override { emits_profile_ = emits; }
  bool getEnqueueEmitsProfile() const noexcept override { return emits_profile_; }
  bool reportToProfiler() const noexcept override {
    return attempt(__func__, [&] { report_times(); });
  }
  void setDebugSync(bool wait) noexcept override { debug_sync_ = wait; }
  bool getDebugSync() const noexcept override { return debug_sync_; }

  bool setDebugListener(nv::IDebugListener* listener) noexcept override {
    debug_.listener = listener;
    return true;
  }
  nv::IDebugListener* getDebugListener() noexcept override { return debug_.listener; }
  bool setTensorDebugState(const char* name, bool on) noexcept override {
    return attempt(__func__, [&] { debug_.is_on(name) = on; });
  }
  bool setAllTensorsDebugState(bool on) noexcept override {
    return attempt(__func__, [&] { debug_.turn_all(on); });
  }
  bool getDebugState(const char* name) const noexcept override {
    return attempt(__func__, [&] { return debug_.is_on(name); });
  }

  bool setBindingDimensions(int32_t binding, const nv::Dims& dims) noexcept override {
    uses_binding_indices_ = binding >= shared_->port_count();
    return attempt(__func__, [&] { set_shape(shared_->port_of_binding(binding), dims); });
  }
  nv::Dims getBindingDimensions(int32_t binding) const noexcept override {
    return attempt(__func__, kNoDims, [&] { return dims_of(shared_->port_of_binding(binding)); });
  }
  nv::Dims getStrides(int32_t binding) const noexcept override {
    return attempt(__func__, kNoDims, [&] { return strides_of(shared_->port_of_binding(binding)); });
  }
  bool setInputShapeBinding(int32_t binding, const int32_t* values) noexcept override {
    return attempt(__func__, [&] {
      const int index = shared_->port_of_binding(binding);
      const Port& input = ports()[index];
      require(input.is_shape_tensor && values, "'{}' is not a shape tensor, or its values are null", input.name);
      const Ints wide(values, values + product(to_shape(input.shape)).typical());
      Tensor& kept = shape_bindings_[index] = Tensor::from_integers(input.dtype, input.shape, wide);
      context_->set_address(index, kept.bytes.mutable_data());
    });
  }
  bool getShapeBinding(int32_t binding, int32_t* values) const noexcept override {
    return attempt(__func__, [&] {
      const auto found = shape_bindings_.find(shared_->port_of_binding(binding));
      require(found != shape_bindings_.end() && values, "setInputShapeBinding has not set binding {}", binding);
      std::ranges::copy(found->second.to_integers(), values);
    });
  }
  bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* consumed) noexcept override {
    return attempt(__func__, [&] {
      bind(bindings, context_->profile());
      run(stream, consumed ? *consumed : nullptr, debug_sync_);
    });
  }
  bool enqueue(int32_t batch, void* const* bindings, cudaStream_t stream, cudaEvent_t* consumed) noexcept override {
    return attempt(__func__, [&] { set_batch(batch); }) && enqueueV2(bindings, stream, consumed);
  }
  bool execute(int32_t batch, void* const* bindings) noexcept override {
    return attempt(__func__, [&] { set_batch(batch); }) && executeV2(bindings);
  }

 private:
  const std::vector<Port>& ports() const { return shared_->manifest().ports; }
  int port(const char* name) const { return shared_->port_named(name); }
  nv::Dims dims_of(int port) const { return shared_->visible_dims(port, context_->shape(port)); }
  void set_shape(int port, const nv::Dims& dims) {
    context_->set_input_shape(port, shared_->packings[port].stored(to_ints(dims)));
  }
  nv::Dims strides_of(int port) const {
    const Ints shape = to_ints(dims_of(port));
    require(!std::ranges::contains(shape, -1), "the shape of '{}' is not known yet", ports()[port].name);
    return to_dims(shared_->packings[port].strides(shape));
  }
  bool misses(bool shape_tensors) const {
    return std::ranges::any_of(context_->missing_inputs(),
                               [&](int input) { return ports()[input].is_shape_tensor == shape_tensors; });
  }

  void bind(void* const* bindings, int block) {
    require(bindings != nullptr, "the array of bindings is null");
    const int count = shared_->port_count();
    for (int i = 0; i < count; ++i) {
      if (!shape_bindings_.contains(i)) context_->set_address(i, bindings[block * count + i]);
    }
  }

  void set_batch(int batch) {
    if (!shared_->has_implicit_batch()) {
      const Ints first = context_->shape(0);
      if (batch == 1 || (!first.empty() && first.front() == batch)) return;
      throw Error(ErrorCode::kInvalidArgument, "the batch is {}, but this engine has its batch in its shapes", batch)
          .hint("call IBuilder::setMaxBatchSize before the build, or run with enqueueV3");
    }
    const int64_t most = shared_->manifest().settings.max_batch_size;
    require(batch >= 1 && batch <= most, "the batch is {}, but the engine was built for 1 to {}", batch, most);
    for (int i = 0; ports()[i].is_input; ++i) {
      Ints shape = ports()[i].shape;
      shape.front() = batch;
      context_->set_input_shape(i, shape);
    }
  }

  void run(cudaStream_t stream, cudaEvent_t consumed, bool wait) {
    times_.clear();
    wait ? context_->execute(stream) : context_->enqueue(stream);
    if (consumed && !shared_->engine->placement().device->uses_host_memory()) {
      INGOT_CUDA(cuEventRecord, consumed, stream);
    }
    debug_.show(stream);
    if (profiler_ && emits_profile_) report_times();
  }

  void report_times() const {
    require(profiler_ != nullptr, "the context has no profiler");
    for (const auto& [name, milliseconds] : times_) profiler_->reportLayerTime(name.c_str(), milliseconds);
  }

  std::shared_ptr<SharedEngine> shared_;
  std::unique_ptr<nv::ICudaEngine> own_handle_;
  std::vector<ClientOutputAllocator> allocators_;
  std::map<int, Tensor> shape_bindings_;
  std::shared_ptr<Context> context_;
  mutable DebugTensors debug_;

  std::string name_;
  cudaEvent_t input_consumed_ = nullptr;
  bool uses_binding_indices_ = false;
  bool debug_sync_ = false;
  nv::IProfiler* profiler_ = nullptr;
  bool emits_profile_ = true;
  std::vector<std::pair<std::string, float>> times_;
};

}  // namespace

nv::IExecutionContext* make_context(std::shared_ptr<SharedEngine> shared, nv::ExecutionContextAllocationStrategy how,
                                    const Reporter& parent) {
  const bool by_user = how == nv::ExecutionContextAllocationStrategy::kUSER_MANAGED;
  return new ExecutionContext(std::move(shared), by_user ? Context::Memory::user : Context::Memory::own, parent);
}

std::shared_ptr<const Context> context_of(const nv::IExecutionContext& context) {
  return static_cast<const ExecutionContext&>(context).context();
}

const Reporter& reporter_of(const nv::IExecutionContext& context) {
  return static_cast<const ExecutionContext&>(context).reporter();
}

}  // namespace ingot::api

bool ingot::checkStatus(nvinfer1::IExecutionContext& context) noexcept {
  return static_cast<api::ExecutionContext&>(context).check_status();
}
