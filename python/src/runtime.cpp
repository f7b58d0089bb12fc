#include <ingot/engine.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/variant.h>

#include "binding.h"

namespace ingot::python {
namespace {

using Engine = ICudaEngine;
using Context = IExecutionContext;
using Addresses = std::vector<std::optional<Address>>;
/// TensorRT 7 and 8 take a tensor's name wherever they take its binding index.
using Binding = std::variant<int32_t, std::string>;

int32_t index_of(const Engine& engine, const Binding& binding) {
  const auto* name = std::get_if<std::string>(&binding);
  return name ? engine.getBindingIndex(name->c_str()) : std::get<int32_t>(binding);
}

/// Ingot reads as many bindings as the context's profile reaches, so a shorter list is refused.
std::vector<void*> pointers(const Context& context, const Addresses& addresses) {
  const Engine& engine = context.getEngine();
  if (addresses.size() < static_cast<size_t>(engine.getNbIOTensors())) {
    throw nb::value_error("the bindings need an address for each input and output");
  }
  std::vector<void*> result(std::max<size_t>(addresses.size(), engine.getNbBindings()));
  std::ranges::transform(addresses, result.begin(), [](const auto& entry) { return pointer(entry.value_or(0)); });
  return result;
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  if (!nb::inst_ready(self)) return PyErr_SetString(PyExc_BufferError, "the object is not initialized"), -1;
  const auto* memory = nb::inst_ptr<IHostMemory>(self);
  return PyBuffer_FillInfo(view, self, memory->data(), static_cast<Py_ssize_t>(memory->size()), 1, flags);
}

void bind_host_memory(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}};
  allow_with(nb::class_<IHostMemory>(module, "IHostMemory", nb::type_slots(slots), "Bytes, with the buffer protocol.")
                 .def_prop_ro("nbytes", &IHostMemory::size)
                 .def_prop_ro("dtype", &IHostMemory::type)
                 .def("__len__", &IHostMemory::size));
}

void bind_legacy_engine(ApiClass<Engine>& engine) {
  const auto by_binding = [&engine]<class Result>(const char* name, Result (Engine::*get)(int32_t) const noexcept) {
    const auto call = [get](const Engine& self, const Binding& which) { return (self.*get)(index_of(self, which)); };
    engine.method(name, call, "binding"_a);
  };
  by_binding("get_binding_name", &Engine::getBindingName);
  by_binding("get_binding_shape", &Engine::getBindingDimensions);
  by_binding("get_binding_dtype", &Engine::getBindingDataType);
  by_binding("get_binding_format", &Engine::getBindingFormat);
  by_binding("get_binding_format_desc", &Engine::getBindingFormatDesc);
  by_binding("get_binding_vectorized_dim", &Engine::getBindingVectorizedDim);
  by_binding("get_binding_bytes_per_component", &Engine::getBindingBytesPerComponent);
  by_binding("get_binding_components_per_element", &Engine::getBindingComponentsPerElement);
  by_binding("get_location", &Engine::getLocation);
  by_binding("binding_is_input", &Engine::bindingIsInput);
  by_binding("is_shape_binding", &Engine::isShapeBinding);
  by_binding("is_execution_binding", &Engine::isExecutionBinding);

  const auto get_profile_shape = [](const Engine& self, int32_t profile, const Binding& binding) {
    const int32_t index = index_of(self, binding);
    return over_range([&](OptProfileSelector which) { return self.getProfileDimensions(index, profile, which); });
  };
  const auto name_at = [](const Engine& self, int32_t index) {
    return self.getIOTensorName(checked_index(index, self.getNbIOTensors()));
  };
  engine.getter("num_bindings", &Engine::getNbBindings)
      .getter("max_batch_size", &Engine::getMaxBatchSize)
      .getter("has_implicit_batch_dimension", &Engine::hasImplicitBatchDimension)
      .method("get_binding_index", &Engine::getBindingIndex, "name"_a)
      .method("get_profile_shape", get_profile_shape, "profile_index"_a, "binding"_a)
      .method("__len__", &Engine::getNbIOTensors)
      .method("__getitem__", name_at)
      .method("__getitem__", &Engine::getBindingIndex);
}

void bind_engine(ApiClass<Engine>& engine) {
  const auto get_profile_shape = [](const Engine& self, const char* name, int32_t profile) {
    return over_range([&](OptProfileSelector which) { return self.getProfileShape(name, profile, which); });
  };
  const auto get_profile_values = [](const Engine& self, int32_t profile, const char* name) {
    const Dims shape = self.getTensorShape(name);
    return over_range([&](OptProfileSelector which) {
      const int64_t* values = self.getProfileTensorValuesV2(name, profile, which);
      return values ? std::vector(values, values + (shape.nbDims > 0 ? shape.d[0] : 1)) : std::vector<int64_t>();
    });
  };
  const auto profile_index = "profile_index"_a = 0;
  engine.getter("name", &Engine::getName)
      .getter("num_io_tensors", &Engine::getNbIOTensors)
      .getter("num_layers", &Engine::getNbLayers)
      .getter("num_optimization_profiles", &Engine::getNbOptimizationProfiles)
      .getter("num_aux_streams", &Engine::getNbAuxStreams)
      .getter("refittable", &Engine::isRefittable)
      .getter("device_memory_size", &Engine::getDeviceMemorySize)
      .getter("device_memory_size_v2", &Engine::getDeviceMemorySizeV2)
      .getter("profiling_verbosity", &Engine::getProfilingVerbosity)
      .getter("engine_capability", &Engine::getEngineCapability)
      .getter("hardware_compatibility_level", &Engine::getHardwareCompatibilityLevel)
      .getter("streamable_weights_size", &Engine::getStreamableWeightsSize)
      .getter("weight_streaming_scratch_memory_size", &Engine::getWeightStreamingScratchMemorySize)
      .property("weight_streaming_budget_v2", INGOT_PAIR(WeightStreamingBudgetV2))
      .error_recorder()
      .method("get_weight_streaming_automatic_budget", &Engine::getWeightStreamingAutomaticBudget)
      .method("get_aliased_input_tensor", &Engine::getAliasedInputTensor, "name"_a)
      .method("is_debug_tensor", &Engine::isDebugTensor, "name"_a)
      .method("get_device_memory_size_for_profile", &Engine::getDeviceMemorySizeForProfile, "profile_index"_a)
      .method("serialize", &Engine::serialize)
      .factory("create_execution_context", &Engine::createExecutionContext,
               "strategy"_a = ExecutionContextAllocationStrategy::kSTATIC)
      .factory("create_execution_context_without_device_memory", &Engine::createExecutionContextWithoutDeviceMemory)
      .factory("create_engine_inspector", &Engine::createEngineInspector)
      .method("get_tensor_name", &Engine::getIOTensorName, "index"_a)
      .method("get_tensor_mode", &Engine::getTensorIOMode, "name"_a)
      .method("get_tensor_shape", &Engine::getTensorShape, "name"_a)
      .method("get_tensor_dtype", &Engine::getTensorDataType, "name"_a)
      .method("get_tensor_location", &Engine::getTensorLocation, "name"_a)
      .method("is_shape_inference_io", &Engine::isShapeInferenceIO, "name"_a)
      .method("get_tensor_format", &Engine::getTensorFormat, "name"_a, profile_index)
      .method("get_tensor_format_desc", &Engine::getTensorFormatDesc, "name"_a, profile_index)
      .method("get_tensor_vectorized_dim", &Engine::getTensorVectorizedDim, "name"_a, profile_index)
      .method("get_tensor_bytes_per_component", &Engine::getTensorBytesPerComponent, "name"_a, profile_index)
      .method("get_tensor_components_per_element", &Engine::getTensorComponentsPerElement, "name"_a, profile_index)
      .method("get_tensor_profile_shape", get_profile_shape, "name"_a, "profile_index"_a)
      .method("get_tensor_profile_values", get_profile_values, "profile_index"_a, "name"_a)
      .method("get_device_memory_size_for_profile_v2", &Engine::getDeviceMemorySizeForProfileV2, "profile_index"_a);
  bind_legacy_engine(engine);
  allow_with(engine.type);
}

void bind_legacy_context(ApiClass<Context>& context) {
  const auto execute = [](Context& self, int32_t batch, const Addresses& bindings) {
    return self.execute(batch, pointers(self, bindings).data());
  };
  const auto execute_async = [](Context& self, int32_t batch, const Addresses& bindings, Address stream) {
    return self.enqueue(batch, pointers(self, bindings).data(), pointer<cudaStream_t>(stream), nullptr);
  };
  const auto execute_async_v2 = [](Context& self, const Addresses& bindings, Address stream) {
    return self.enqueueV2(pointers(self, bindings).data(), pointer<cudaStream_t>(stream), nullptr);
  };
  const auto set_shape_input = [](Context& self, int32_t binding, const std::vector<int32_t>& values) {
    const Dims shape = self.getEngine().getBindingDimensions(binding);
    if (std::cmp_not_equal(values.size(), shape.nbDims > 0 ? shape.d[0] : 1)) {
      throw nb::value_error("the shape tensor has another number of elements");
    }
    return self.setInputShapeBinding(binding, values.data());
  };
  const auto get_shape = [](const Context& self, int32_t binding) {
    const Dims shape = self.getEngine().getBindingDimensions(binding);
    std::vector<int32_t> values(shape.nbDims > 0 ? std::max<int64_t>(shape.d[0], 0) : 1);
    return self.getShapeBinding(binding, values.data()) ? values : std::vector<int32_t>();
  };
  context.method("get_shape", get_shape, "binding"_a)
      .method("execute", execute, "batch_size"_a = 1, "bindings"_a = Addresses())
      .method("execute_async", execute_async, "batch_size"_a = 1, "bindings"_a = Addresses(), "stream_handle"_a = 0)
      .method("execute_async_v2", execute_async_v2, "bindings"_a, "stream_handle"_a)
      .method("set_binding_shape", &Context::setBindingDimensions, "binding"_a, "shape"_a)
      .method("get_binding_shape", &Context::getBindingDimensions, "binding"_a)
      .method("get_strides", &Context::getStrides, "binding"_a)
      .method("set_shape_input", set_shape_input, "binding"_a, "shape"_a);
}

void bind_context(nb::module_& module) {
  const auto set_profile = [](Context& self, int32_t profile, Address stream) {
    return self.setOptimizationProfileAsync(profile, pointer<cudaStream_t>(stream));
  };
  const auto infer_shapes = [](Context& self) {
    std::vector<const char*> names(self.getEngine().getNbIOTensors());
    const int32_t count = self.inferShapes(static_cast<int32_t>(names.size()), names.data());
    if (count < 0) throw nb::value_error("the input shapes conflict; the logger has been told how");
    return std::vector<std::string>(names.begin(), names.begin() + count);
  };
  const auto set_address = [](Context& self, const char* name, Address memory) {
    return self.setTensorAddress(name, pointer(memory));
  };
  const auto get_address = [](Context& self, const char* name) { return address(self.getTensorAddress(name)); };
  const auto set_memory = [](Context& self, Address memory, int64_t size) {
    self.setDeviceMemoryV2(pointer(memory), size);
  };
  const auto set_event = [](Context& self, Address event) {
    return self.setInputConsumedEvent(pointer<cudaEvent_t>(event));
  };
  const auto execute_v2 = [](Context& self, const Addresses& bindings) {
    return self.executeV2(pointers(self, bindings).data());
  };
  const auto execute_async_v3 = [](Context& self, Address stream) {
    return self.enqueueV3(pointer<cudaStream_t>(stream));
  };
  const auto enqueue = [](Context& self, const std::vector<Address>& addresses, Address stream) {
    for (int32_t i = 0; std::cmp_less(i, addresses.size()); ++i) {
      if (!self.setTensorAddress(self.getEngine().getIOTensorName(i), pointer(addresses[i]))) return false;
    }
    return self.enqueueV3(pointer<cudaStream_t>(stream));
  };

  ApiClass<Context> context(module, "IExecutionContext");
  context.property("name", INGOT_PAIR(Name))
      .property("debug_sync", INGOT_PAIR(DebugSync))
      .property("enqueue_emits_profile", INGOT_PAIR(EnqueueEmitsProfile))
      .property("active_optimization_profile", INGOT_PAIR(OptimizationProfile))
      .property(
          "device_memory", [](const Context&) { return Address{0}; },
          [](Context& self, Address memory) { self.setDeviceMemory(pointer(memory)); })
      .hint("persistent_cache_limit", size_t{0})
      .hint("nvtx_verbosity", ProfilingVerbosity::kLAYER_NAMES_ONLY)
      .error_recorder()
      .borrowed("profiler", &Context::getProfiler, &Context::setProfiler)
      .getter("engine", [](const Context& self) { return &self.getEngine(); })
      .getter("all_binding_shapes_specified", &Context::allInputDimensionsSpecified)
      .getter("all_shape_inputs_specified", &Context::allInputShapesSpecified)
      .method("set_optimization_profile_async", set_profile, "profile_index"_a, "stream_handle"_a)
      .method("set_input_shape", &Context::setInputShape, "name"_a, "shape"_a)
      .method("get_tensor_shape", &Context::getTensorShape, "name"_a)
      .method("get_tensor_strides", &Context::getTensorStrides, "name"_a)
      .method("infer_shapes", infer_shapes)
      .method("get_max_output_size", &Context::getMaxOutputSize, "name"_a)
      .method("set_tensor_address", set_address, "name"_a, "memory"_a)
      .method("get_tensor_address", get_address, "name"_a)
      .method("set_output_allocator", &Context::setOutputAllocator, "name"_a, "output_allocator"_a.none(),
              nb::keep_alive<1, 3>())
      .method("get_output_allocator", &Context::getOutputAllocator, "name"_a, nb::rv_policy::reference)
      .method("set_device_memory", set_memory, "memory"_a, "size"_a)
      .method("update_device_memory_size_for_shapes", &Context::updateDeviceMemorySizeForShapes)
      .method("set_input_consumed_event", set_event, "event"_a)
      .method("get_input_consumed_event", [](const Context& self) { return address(self.getInputConsumedEvent()); })
      .method(
          "set_aux_streams", [](Context&, const std::vector<Address>&) {}, "aux_streams"_a)
      .method("set_debug_listener", &Context::setDebugListener, "listener"_a.none(), nb::keep_alive<1, 2>())
      .method("get_debug_listener", &Context::getDebugListener, nb::rv_policy::reference)
      .method("set_tensor_debug_state", &Context::setTensorDebugState, "name"_a, "flag"_a)
      .method("set_all_tensors_debug_state", &Context::setAllTensorsDebugState, "flag"_a)
      .method("get_debug_state", &Context::getDebugState, "name"_a)
      .method("execute_v2", execute_v2, "bindings"_a)
      .method("execute_async_v3", execute_async_v3, "stream_handle"_a)
      .method("report_to_profiler", &Context::reportToProfiler)
      .method("enqueue", enqueue, "addresses"_a, "stream_handle"_a,
              "Ingot only. Sets each tensor's address, in the engine's order, and starts an inference.")
      .method("check_status", &checkStatus, "Ingot only. False if a finished inference met a fault.");
  bind_legacy_context(context);
  allow_with(context.type);
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind_host_memory(module);
  ApiClass<Engine> engine(module, "ICudaEngine");
  bind_context(module);
  ApiClass<IEngineInspector>(module, "EngineInspector")
      .borrowed("execution_context", &IEngineInspector::getExecutionContext, &IEngineInspector::setExecutionContext)
      .error_recorder()
      .method("get_layer_information", &IEngineInspector::getLayerInformation, "layer_index"_a, "format"_a)
      .method("get_engine_information", &IEngineInspector::getEngineInformation, "format"_a);
  bind_engine(engine);

  const auto create = [](ILogger& logger) { return call_ingot([&] { return created(createInferRuntime(logger)); }); };
  const auto deserialize = [](IRuntime& self, nb::handle serialized) {
    const Bytes bytes = bytes_of(serialized);
    return call_ingot([&] { return self.deserializeCudaEngine(bytes.data(), bytes.size()); });
  };
  const auto load = [](IRuntime& self, const std::filesystem::path& path) { return loadEngine(self, path.c_str()); };
  ApiClass<IRuntime> runtime(module, "Runtime");
  runtime.type.def(nb::new_(create), "logger"_a, nb::keep_alive<0, 2>());
  runtime
      .factory("deserialize_cuda_engine", nb::overload_cast<IStreamReader&>(&IRuntime::deserializeCudaEngine),
               "stream_reader"_a)
      .factory("deserialize_cuda_engine", nb::overload_cast<IStreamReaderV2&>(&IRuntime::deserializeCudaEngine),
               "stream_reader_v2"_a)
      .unguarded("deserialize_cuda_engine", deserialize, "serialized_engine"_a, nb::keep_alive<0, 1>())
      .factory("load_engine", load, "path"_a, "Ingot only. Spares a copy of the file in host memory.")
      .method("get_plugin_registry", &IRuntime::getPluginRegistry, nb::rv_policy::reference)
      .borrowed(
          "gpu_allocator", [](const IRuntime&) -> IGpuAllocator* { return nullptr; }, &IRuntime::setGpuAllocator)
      .property("DLA_core", INGOT_PAIR(DLACore))
      .property("engine_host_code_allowed", INGOT_PAIR(EngineHostCodeAllowed))
      .hint("max_threads", 1)
      .hint("temporary_directory", std::string())
      .hint("tempfile_control_flags", TempfileControlFlags{0})
      .error_recorder()
      .getter("num_DLA_cores", &IRuntime::getNbDLACores)
      .getter("logger", &IRuntime::getLogger);
  allow_with(runtime.type);
}

}  // namespace ingot::python
