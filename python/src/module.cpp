#include <NvInferPlugin.h>
#include <NvOnnxParser.h>
#include <ingot/device.h>
#include <ingot/engine.h>
#include <ingot/plugin.h>

#include "binding.h"

namespace ingot::python {
namespace {

void bind_enumerations(nb::module_& module) {
#include "enumerations.inc"
}

void bind_device(nb::module_& module) {
  const auto copy = [](IDevice& device, Address to, Address from, size_t size, Address stream) {
    return device.copy(pointer(to), pointer(from), size, pointer<cudaStream_t>(stream));
  };
  const auto create_stream = [](IDevice& device) -> std::optional<Address> {
    cudaStream_t stream = nullptr;
    return device.createStream(stream) ? std::optional(address(stream)) : std::nullopt;
  };
  ApiClass<IDevice>(module, "Device", "The device that an engine loaded now would run on: its memory and streams.")
      .getter("name", &IDevice::getName)
      .getter("target", &IDevice::getTarget)
      .getter("ordinal", &IDevice::getOrdinal)
      .getter("uses_host_memory", &IDevice::usesHostMemory)
      .method(
          "allocate", [](IDevice& device, size_t size) { return address(device.allocate(size)); }, "size"_a)
      .method(
          "free", [](IDevice& device, Address memory) { device.free(pointer(memory)); }, "memory"_a)
      .method("copy", copy, "to"_a, "source"_a, "size"_a, "stream"_a = 0)
      .method("create_stream", create_stream)
      .method("destroy_stream", [](IDevice& d, Address stream) { d.destroyStream(pointer<cudaStream_t>(stream)); })
      .method("synchronize", [](IDevice& d, Address stream) { return d.synchronize(pointer<cudaStream_t>(stream)); });
}

void bind_functions(nb::module_& module) {
  const nb::call_guard<IntoIngot> guard;
  const auto write_file = [](const char* path, nb::handle data, ILogger& logger) {
    const Bytes bytes = bytes_of(data);
    return call_ingot([&] { return writeFile(path, bytes.data(), bytes.size(), logger); });
  };
  const auto init_plugins = [](nb::handle /*logger*/, const char* space) {
    return call_ingot([&] { return initLibNvInferPlugins(nullptr, space); });
  };
  module.def("create_device", &createDevice, "logger"_a, guard, nb::keep_alive<0, 1>())
      .def("select_device", &setDevice, "name"_a, "logger"_a, guard)
      .def("set_cpu_threads", &setCpuThreads, "count"_a, "For engines loaded from now on. 0 means all cores.")
      .def("describe_libraries", &describeLibraries, guard, "The GPU driver and NVIDIA's libraries, a line each.")
      .def("load_plugin_library", &loadPluginLibrary, "path"_a, "logger"_a, guard)
      .def("init_libnvinfer_plugins", init_plugins, "logger"_a.none(), "namespace"_a)
      .def("write_file", write_file, "path"_a, "data"_a, "logger"_a)
      .def("get_nv_onnx_parser_version", [] { return NV_ONNX_PARSER_VERSION; });
}

}  // namespace
}  // namespace ingot::python

NB_MODULE(_core, module) {
  using namespace ingot::python;
  // An object that refers to the one that borrows it, such as a profiler that knows its context, lives until exit.
  nb::set_leak_warnings(false);
  module.attr("ingot_version") = ingot::getVersion();
  module.attr("api_version") =
      nb::str("{}.{}.{}.{}").format(NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH, NV_TENSORRT_BUILD);
  bind_enumerations(module);
  bind_callbacks(module);
  bind_plugins(module);
  bind_layers(module);
  bind_network(module);
  bind_runtime(module);
  bind_refitter(module);
  bind_parser(module);
  bind_builder(module);
  bind_device(module);
  bind_runner(module);
  bind_functions(module);
}
