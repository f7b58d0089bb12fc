// trtexec: builds an engine or loads one, runs it, and reports. A client of Ingot's public API only.

#include <NvInferPlugin.h>
#include <ingot/engine.h>
#include <ingot/plugin.h>

#include <csignal>

#include "build.h"
#include "command_line.h"
#include "dumps.h"
#include "inference.h"
#include "refit.h"
#include "timing.h"

namespace trtexec {
namespace {

using nvinfer1::ICudaEngine;
using nvinfer1::IRuntime;

void log_versions() {
  info("Ingot version: {}", ingot::getVersion());
  info("TensorRT version: {}.{}.{}", NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH);
}

std::unique_ptr<Device> open_device(const SystemOptions& options) {
  if (options.cpu_threads) ingot::setCpuThreads(*options.cpu_threads);
  check(ingot::setDevice(options.device.c_str(), library_logger()), "select the device " + options.device);
  auto device = own(ingot::createDevice(library_logger()), "open the device");
  info("=== Device Information ===");
  info("Selected Device: {}", device->getName());
  info("Target: {}", device->getTarget());
  return device;
}

void load_plugins(const SystemOptions& options) {
  check(initLibNvInferPlugins(&library_logger(), ""), "register the stock plugins");
  for (const auto* paths : {&options.static_plugins, &options.dynamic_plugins}) {
    for (const std::string& path : *paths) {
      info("Loading supplied plugin library: {}", path);
      check(ingot::loadPluginLibrary(path.c_str(), library_logger()), "load " + path);
    }
  }
}

void describe_engine(const Bytes& engine) {
  const Bytes text =
      own(ingot::describeEngineFile(engine->data(), engine->size(), library_logger()), "read the engine");
  info("=== Engine Information ===\n{}", view(text));
}

/// A serialized engine: in memory, or else in a file.
struct StoredEngine {
  Bytes bytes;
  std::string path;

  void describe() const { bytes ? describe_engine(bytes) : describe_engine(read_file(path)); }
  std::unique_ptr<ICudaEngine> load(IRuntime& runtime) const {
    return own(
        bytes ? runtime.deserializeCudaEngine(bytes->data(), bytes->size()) : ingot::loadEngine(runtime, path.c_str()),
        "load the engine");
  }
};

/// Builds the engine if there is one to build, and saves it unless `path` is empty.
StoredEngine obtain_engine(const Options& options, Device& device, const std::string& path) {
  if (options.onnx.empty() && options.save_engine.empty()) return {.path = options.load_engine};
  const bool is_write_only = std::filesystem::is_other(path);  // Such as a pipe or /dev/null.
  StoredEngine engine{build_engine(options, device, is_write_only ? "" : path), path};
  if (is_write_only) write_file(path, view(engine.bytes));
  if (!path.empty()) info("Saved the engine to {}", path);
  return engine;
}

void time_loading(IRuntime& runtime, const StoredEngine& stored) {
  constexpr int kLoads = 20;
  std::vector<double> times;
  for (int i = 0; i <= kLoads; ++i) {
    const Stopwatch loading;
    const auto engine = stored.load(runtime);
    times.push_back(loading.ms());
  }
  info("First deserialization time = {:g} milliseconds", times.front());
  info("Average deserialization time = {:g} milliseconds over {} more",
       Distribution({times.begin() + 1, times.end()}).mean(), kLoads);
}

bool lists_layers(const ReportOptions& report) { return report.dump_layers || !report.layers_file.empty(); }

/// Whether anything but a list of layers needs the engine on this machine's device, which may not be its target.
bool must_load(const Options& options) {
  const ReportOptions& report = options.report;
  const bool only_loads = options.onnx.empty() && options.save_engine.empty() && !lists_layers(report);
  return !options.run.skip || only_loads || options.accuracy.check || options.run.time_refit ||
         !options.refit_onnx.empty() || report.dump_refit || report.dump_optimization_profiles;
}

/// Those of a plan in the engine. Another release's plans cannot be read, so then of the plan that loading makes.
void list_layers(IRuntime& runtime, const StoredEngine& stored, const Device& device, const ReportOptions& report) {
  if (dump_stored_layers(stored.bytes ? *stored.bytes : *read_file(stored.path), device.getTarget(), report)) return;
  if (!report.layers_file.empty()) return dump_layers(*stored.load(runtime), nullptr, report);
  try {
    const ErrorsExpected elsewhere;
    dump_layers(*stored.load(runtime), nullptr, report);
  } catch (const Failure&) {
    info("The layers are not listed, since this engine does not load here; --verbose says why");
  }
}

void save_engine(const ICudaEngine& engine, const std::string& path) {
  check(ingot::saveEngine(engine, path.c_str()), "write " + path);
  info("Saved the engine to {}", path);
}

void run(const Options& options) {
  log_options(options);
  check_output_paths(options);
  std::optional<Baseline> baseline;
  if (!options.report.baseline_file.empty()) baseline = read_baseline(options.report.baseline_file);
  const std::unique_ptr<Device> device = open_device(options.system);
  log_versions();
  load_plugins(options.system);

  const bool saves_after_refit = !options.save_engine.empty() && !options.refit_onnx.empty();
  StoredEngine stored = obtain_engine(options, *device, saves_after_refit ? "" : options.save_engine);
  if (options.report.dump_layers) stored.describe();

  const auto runtime = own(nvinfer1::createInferRuntime(library_logger()), "create the runtime");
  runtime->setEngineHostCodeAllowed(true);
  if (options.run.time_deserialize) return time_loading(*runtime, stored);
  if (!must_load(options)) {
    if (lists_layers(options.report)) list_layers(*runtime, stored, *device, options.report);
    return;
  }

  const Stopwatch loading;
  const auto engine = stored.load(*runtime);
  info("Engine deserialized in {:g} sec.", loading.seconds());
  info("Device memory: weights {:g} MiB, activations {:g} MiB", mebibytes(ingot::getWeightBytes(*engine)),
       mebibytes(engine->getDeviceMemorySizeV2()));
  stored.bytes.reset();

  refit(*engine, options);
  if (saves_after_refit) save_engine(*engine, options.save_engine);
  if (options.report.dump_optimization_profiles) dump_optimization_profiles(*engine);
  run_inference(*engine, *device, options, baseline);
}

void act(const Options& options) {
  set_verbose(options.report.verbose);
  switch (options.action) {
    case Options::Action::run: return run(options);
    case Options::Action::help: return fmt::print("{}", help_text());
    case Options::Action::help_as_markdown: return fmt::print("{}", help_markdown());
    case Options::Action::plan_version: return describe_engine(read_file(options.load_engine));
    case Options::Action::version: log_versions(); return info("{}", ingot::describeLibraries());
  }
}

void print_status(std::string_view status, std::string_view command) {
  fmt::print("&&&& {} TensorRT.trtexec [TensorRT v{}] [b{}] # {}\n", status, NV_TENSORRT_VERSION, NV_TENSORRT_BUILD,
             command);
  std::fflush(stdout);
}

bool succeeds(std::span<const std::string> arguments, const std::string& command) {
  try {
    Options options = parse_command_line(arguments);
    options.command = command;
    act(options);
    return true;
  } catch (const std::bad_alloc&) {
    write_log(Severity::kERROR, "Out of host memory");
  } catch (const std::exception& error) {
    if (*error.what() != '\0') write_log(Severity::kERROR, error.what());
  }
  return false;
}

}  // namespace
}  // namespace trtexec

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes then fails the write, which cleans up after itself.
  std::vector<std::string> words(argv, argv + argc);
  for (std::string& word : words) std::erase(word, '\r');  // From a script that was saved on Windows.
  const std::string command = fmt::format("{}", fmt::join(words, " "));
  trtexec::print_status("RUNNING", command);
  const bool passed = trtexec::succeeds(std::span(words).subspan(1), command);
  trtexec::print_status(passed ? "PASSED" : "FAILED", command);
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
