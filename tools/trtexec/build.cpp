#include "build.h"

#include <ingot/accuracy.h>
#include <ingot/engine.h>

#include "calibrator.h"
#include "inputs.h"
#include "network.h"
#include "progress.h"
#include "timing.h"

namespace trtexec {
namespace {

using nvinfer1::BuilderFlag;
using nvinfer1::IBuilder;
using nvinfer1::IBuilderConfig;
using nvinfer1::OptProfileSelector;

/// Gives the port the range that three shape flags, named with `suffix`, have for it. False if they have none.
bool apply_range(Port& port, const ShapeRange& range, std::string_view suffix) {
  const Shape* min = lookup(range.min, port.name);
  const Shape* opt = lookup(range.opt, port.name);
  const Shape* max = lookup(range.max, port.name);
  if (min == nullptr && opt == nullptr && max == nullptr) return false;
  require(opt != nullptr && (min == nullptr) == (max == nullptr),
          "Give '{0}' all of --minShapes{1}, --optShapes{1} and --maxShapes{1}, or --optShapes{1} alone", port.name,
          suffix);
  port.min = min != nullptr ? *min : *opt;
  port.opt = *opt;
  port.max = max != nullptr ? *max : *opt;
  require_agrees(port, port.opt, fmt::format("--optShapes{}", suffix));
  require_agrees(port, port.min, fmt::format("--minShapes{}", suffix));
  require_agrees(port, port.max, fmt::format("--maxShapes{}", suffix));
  require(fits_within(port.min, port.opt) && fits_within(port.opt, port.max),
          "The shapes of '{}' must rise from min to opt to max, but are {}, {} and {}", port.name, to_string(port.min),
          to_string(port.opt), to_string(port.max));
  return true;
}

void require_known_inputs(const ShapeRange& range, std::string_view suffix, const std::vector<Port>& ports) {
  require_known(fmt::format("--minShapes{}", suffix), range.min, "input", names_of(ports));
  require_known(fmt::format("--optShapes{}", suffix), range.opt, "input", names_of(ports));
  require_known(fmt::format("--maxShapes{}", suffix), range.max, "input", names_of(ports));
}

/// The one shape to build for, when an input has no range: the one that it is about to be run with.
Shape only_shape(const Port& port, const RunOptions& run) {
  if (const Shape* shape = lookup(run.shapes, port.name)) {
    require_agrees(port, *shape, "--shapes");
    return *shape;
  }
  if (!port.needs_profile()) return port.shape;
  if (const std::string* path = lookup(run.input_files(), port.name)) {
    return extents_of(port, load_tensor(*path, port, std::nullopt, port.opt));
  }
  warn(
      "The input '{0}' is dynamic and no shape is given, so the engine is built for {1} only. Choose another with "
      "--shapes={0}:{1}, or a range with --minShapes, --optShapes and --maxShapes",
      port.name, to_string(port.opt));
  return port.opt;
}

std::vector<Port> with_ranges(std::vector<Port> ports, const ShapeRange& range, const RunOptions& run) {
  require_known_inputs(range, "", ports);
  for (Port& port : ports) {
    if (!apply_range(port, range, "")) port.min = port.opt = port.max = only_shape(port, run);
  }
  return ports;
}

nvinfer1::IOptimizationProfile* make_profile(IBuilder& builder, const std::vector<Port>& ports) {
  nvinfer1::IOptimizationProfile* profile = builder.createOptimizationProfile();
  check(profile != nullptr, "create a profile");
  for (const Port& port : ports) {
    if (!port.needs_profile()) continue;
    const auto set = [&, name = port.name.c_str()](OptProfileSelector which, const Shape& shape) {
      return port.is_shape_tensor ? profile->setShapeValuesV2(name, which, shape.data(), std::ssize(shape))
                                  : profile->setDimensions(name, which, to_dims(shape));
    };
    check(set(OptProfileSelector::kMIN, port.min) && set(OptProfileSelector::kOPT, port.opt) &&
              set(OptProfileSelector::kMAX, port.max),
          "set the range of " + port.name);
  }
  return profile;
}

/// Returns the inputs with their ranges, for each profile.
std::vector<std::vector<Port>> add_profiles(IBuilder& builder, IBuilderConfig& config, const std::vector<Port>& inputs,
                                            const Options& options) {
  require_known("--shapes", options.run.shapes, "input", names_of(inputs));
  require_known("--loadInputs", options.run.input_files(), "input", names_of(inputs));
  std::vector<std::vector<Port>> profiles;
  for (const auto& [index, range] : options.build.profiles) {
    const std::vector<Port>& ports = profiles.emplace_back(with_ranges(inputs, range, options.run));
    if (index == options.run.profile && !options.run.skip) require_in_range(ports, options.run.shapes);
    if (std::ranges::none_of(ports, &Port::needs_profile)) continue;
    check(config.addOptimizationProfile(make_profile(builder, ports)) >= 0, "add a profile");
    for (const Port& port : ports) {
      info("Input build shape (profile {}): {}={}+{}+{}", index, port.name, to_string(port.min), to_string(port.opt),
           to_string(port.max));
    }
  }
  return profiles;
}

std::vector<Port> calibration_ports(const std::vector<std::vector<Port>>& profiles, const CalibrationOptions& options) {
  const int index = options.profile.value_or(0);
  require(index < std::ssize(profiles), "--calibProfile is {}, but the last profile is {}", index, profiles.size() - 1);
  std::vector<Port> ports = profiles[index];
  require_known_inputs(options.shapes, "Calib", ports);
  for (Port& port : ports) {
    if (apply_range(port, options.shapes, "Calib")) port.min = port.max = port.opt;
  }
  return ports;
}

std::unique_ptr<Calibrator> add_calibrator(IBuilder& builder, IBuilderConfig& config, Device& device,
                                           const std::vector<std::vector<Port>>& profiles,
                                           const CalibrationOptions& options) {
  if (options.max_error) ingot::setMaxError(config, *options.max_error);
  const bool quantizes = config.getFlag(BuilderFlag::kINT8) || config.getFlag(BuilderFlag::kFP8);
  if (!quantizes || (options.cache.empty() && options.data.empty())) return nullptr;

  const std::vector<Port> ports = calibration_ports(profiles, options);
  auto calibrator = std::make_unique<Calibrator>(device, ports, options);
  if (std::ranges::any_of(ports, &Port::needs_profile)) {
    check(config.setCalibrationProfile(make_profile(builder, calibrator->ports())), "set the calibration profile");
  }
  config.setInt8Calibrator(calibrator.get());
  ingot::setRandomCalibration(config, options.data == CalibrationOptions::kRandom);
  return calibrator;
}

/// Shows the builder the inputs of --loadInputs and the first batches of --calibData, by which it judges FP16's range.
void add_samples(IBuilderConfig& config, const nvinfer1::INetworkDefinition& network, Device& device,
                 const std::vector<std::vector<Port>>& profiles, const Options& options) {
  // Calibration itself measures every tensor on all of them.
  const bool calibrates = config.getFlag(BuilderFlag::kINT8) || config.getFlag(BuilderFlag::kFP8);
  const int most_batches = calibrates ? 2 : 32;
  const auto add = [&](const NamedTensors& sample) {
    std::vector<ingot::HostTensor> tensors;
    for (const auto& [name, tensor] : sample) tensors.push_back({to_dims(tensor.shape), tensor.bytes.data()});
    check(ingot::addSample(config, network, tensors.data()), "use the sample inputs");
  };
  for (const auto& sample : std::views::values(options.run.samples)) {
    if (sample.inputs.empty() || options.run.profile >= std::ssize(profiles)) continue;
    add(make_inputs(profiles[options.run.profile], options.run.shapes, sample.inputs, &Port::opt));
  }
  const CalibrationOptions& calibration = options.build.calibration;
  if (calibration.data.empty() || calibration.data == CalibrationOptions::kRandom) return;
  Calibrator source(device, calibration_ports(profiles, calibration), {.data = calibration.data});
  for (int i = 0; i < most_batches; ++i) {
    const std::optional<NamedTensors> batch = source.next_batch();
    if (!batch) break;
    add(*batch);
  }
}

void configure(IBuilderConfig& config, const BuildOptions& options) {
  for (const BuilderFlag flag : options.flags) config.setFlag(flag);
  if (options.no_tf32) config.clearFlag(BuilderFlag::kTF32);
  if (options.precision_constraints) config.setFlag(*options.precision_constraints);
  if (options.workspace_bytes)
    config.setMemoryPoolLimit(nvinfer1::MemoryPoolType::kWORKSPACE, *options.workspace_bytes);
  if (options.max_aux_streams) config.setMaxAuxStreams(*options.max_aux_streams);
  config.setBuilderOptimizationLevel(options.level);
  config.setTacticSources((config.getTacticSources() | options.sources_on) & ~options.sources_off);
  for (const std::string& target : options.targets) {
    check(ingot::addTargetArch(config, target.c_str()), "build for " + target);
  }
  const auto libraries =
      std::ranges::to<std::vector>(std::views::transform(options.embedded_plugins, &std::string::c_str));
  config.setPluginsToSerialize(libraries.data(), static_cast<int32_t>(libraries.size()));
  ingot::setPlanOnly(config, options.plan_only);
  ingot::setImitateGpu(config, options.imitate_gpu);
}

/// Empty if there is no such file yet.
std::unique_ptr<nvinfer1::ITimingCache> read_timing_cache(const IBuilderConfig& config, const std::string& path) {
  const Bytes file = std::filesystem::exists(path) ? read_file(path) : nullptr;
  return own(config.createTimingCache(file ? file->data() : nullptr, file ? file->size() : 0), "read the timing cache");
}

void save_timing_cache(nvinfer1::ITimingCache& cache, const IBuilderConfig& config, const std::string& path) {
  try {
    const ErrorsExpected costs_only_time;
    cache.combine(*read_timing_cache(config, path), true);  // Another build may have saved it meanwhile.
    const Bytes bytes = own(cache.serialize(), "serialize the timing cache");
    write_file(path, view(bytes));
    info("Saved {} bytes of timing cache to {}", bytes->size(), path);
  } catch (const Failure&) {
    warn("The timing cache {} cannot be written, so the next build will time these layers again", path);
  }
}

/// An input that is passed as INT8 gets its range from samples in the model's own type. Returns whether there is one.
bool restore_types_of_int8_inputs(std::vector<std::vector<Port>>& profiles, const std::vector<Port>& declared) {
  bool found = false;
  for (std::vector<Port>& ports : profiles) {
    for (const auto [port, own] : std::views::zip(ports, declared)) {
      if (port.type == DataType::kINT8) found = std::exchange(port.type, own.type) != own.type || found;
    }
  }
  return found;
}

Bytes build_from_onnx(IBuilder& builder, IBuilderConfig& config, const Options& options, Device& device,
                      const std::string& path) {
  const Stopwatch parsing;
  const auto network = load_network(builder, options.onnx, options.network);
  info("Finished parsing network model. Parse time: {:g}", parsing.seconds());
  const std::vector<Port> declared = network_inputs(*network);
  edit_network(*network, options.network);
  auto profiles = add_profiles(builder, config, network_inputs(*network), options);
  const bool passes_int8 = restore_types_of_int8_inputs(profiles, declared);
  const auto calibrator = add_calibrator(builder, config, device, profiles, options.build.calibration);
  if (!passes_int8) add_samples(config, *network, device, profiles, options);
  if (path.empty()) return own(builder.buildSerializedNetwork(*network, config), "build the engine");
  check(ingot::buildEngineFile(builder, *network, config, path.c_str()), "build the engine");
  return nullptr;
}

Bytes retune(IBuilder& builder, IBuilderConfig& config, const std::string& from, const std::string& path) {
  if (!path.empty()) {
    check(ingot::retuneEngineFile(builder, from.c_str(), config, path.c_str()), "tune the engine");
    return nullptr;
  }
  const Bytes file = read_file(from);
  return own(ingot::retuneEngine(builder, file->data(), file->size(), config), "tune the engine");
}

}  // namespace

Bytes build_engine(const Options& options, Device& device, const std::string& path) {
  const Stopwatch building;
  const auto progress = make_progress_bar();
  const auto builder = own(nvinfer1::createInferBuilder(library_logger()), "create the builder");
  const auto config = own(builder->createBuilderConfig(), "create the builder's configuration");
  configure(*config, options.build);
  config->setProgressMonitor(progress.get());

  const std::string& cache_path = options.build.timing_cache;
  const auto cache = cache_path.empty() ? nullptr : read_timing_cache(*config, cache_path);
  if (cache) check(config->setTimingCache(*cache, true), "use the timing cache");

  Bytes engine = options.onnx.empty() ? retune(*builder, *config, options.load_engine, path)
                                      : build_from_onnx(*builder, *config, options, device, path);
  info("Created engine with size: {:g} MiB", mebibytes(engine ? engine->size() : std::filesystem::file_size(path)));
  info("Engine built in {:g} sec.", building.seconds());
  if (cache) save_timing_cache(*cache, *config, cache_path);
  return engine;
}

}  // namespace trtexec
