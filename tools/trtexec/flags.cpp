#include "flags.h"

#include "tensor.h"

namespace trtexec {
namespace {

using nvinfer1::BuilderFlag;
using Setter = std::function<void(std::string_view)>;
using enum Flag::Kind;

constexpr int kMaxCount = 1'000'000'000;
constexpr int kMaxThreads = 1024;
constexpr std::string_view kNoDla = "Ingot has no DLA back end";

template <class T, class Value>
Setter assign(T& field, Value value) {
  return [&field, value](std::string_view) { field = value; };
}

Setter enable(bool& field) { return assign(field, true); }

Setter enable(BuildOptions& build, BuilderFlag flag) {
  return [&build, flag](std::string_view) { build.flags.insert(flag); };
}

template <class T, class Parser>
Setter parsed(T& field, Parser parse) {
  return [&field, parse](std::string_view text) { field = parse(text); };
}

Setter text(std::string& field) {
  return [&field](std::string_view text) { field = text; };
}

Setter append(std::vector<std::string>& field) {
  return [&field](std::string_view text) { field.emplace_back(text); };
}

int integer_in(std::string_view text, int min, int max) {
  const int64_t value = parse_integer(text);
  require(value >= min && value <= max, "{} is not between {} and {}", value, min, max);
  return static_cast<int>(value);
}

template <class T>
Setter integer(T& field, int min, int max = kMaxCount) {
  return parsed(field, [=](std::string_view text) { return integer_in(text, min, max); });
}

template <class T>
Setter number(T& field, double min = 0) {
  return [&field, min](std::string_view text) {
    field = parse_number(text);
    require(field >= min, "{} is less than {}", text, min);
  };
}

template <class T>
Setter choice(T& field, const NamedList<T>& choices) {
  return parsed(field, [choices](std::string_view text) { return parse_choice(text, choices); });
}

/// A parser for `name:value,...`, from one for a value.
template <class Parser>
auto named(Parser parse) {
  return [parse](std::string_view text) {
    NamedList<decltype(parse(text))> list;
    for (const auto& [name, value] : parse_named_list(text)) list.push_back({name, parse(value)});
    return list;
  };
}

/// A parser for values between separators, from one for a value.
template <class Parser>
auto separated(char separator, Parser parse) {
  return [=](std::string_view text) {
    std::vector<decltype(parse(text))> list;
    for (const std::string& piece : split(text, separator)) list.push_back(parse(piece));
    return list;
  };
}

Setter shapes(NamedList<Shape>& field) { return parsed(field, named(parse_shape)); }

/// For an ignored flag whose other values ask for what Ingot cannot do.
Setter only(std::string_view harmless, std::string_view otherwise) {
  return [=](std::string_view text) {
    const auto is_text = [&](const std::string& value) { return equal_ignoring_case(value, text); };
    require(std::ranges::any_of(split(harmless, ' '), is_text), "{}", otherwise);
  };
}

/// Sets a list of the numbered group that the command line is in: the profile after --profile=N, say.
template <class Group, class List, class Parser>
Setter in_group(std::map<int, Group>& groups, const std::shared_ptr<int>& current, List Group::* list, Parser parse) {
  return [&groups, current, list, parse](std::string_view text) {
    require((groups[*current].*list).empty(), "it is given twice; separate the entries with commas");
    groups[*current].*list = parse(text);
  };
}

Setter start_group(const std::shared_ptr<int>& current) {
  return [current](std::string_view text) { *current = integer_in(text, 0, kMaxCount); };
}

IoFormat parse_io_format(std::string_view text) {
  using enum nvinfer1::TensorFormat;
  static const NamedList<nvinfer1::TensorFormat> layouts = {{"chw", kLINEAR},
                                                            {"chw2", kCHW2},
                                                            {"chw4", kCHW4},
                                                            {"chw16", kCHW16},
                                                            {"chw32", kCHW32},
                                                            {"hwc", kHWC},
                                                            {"hwc8", kHWC8},
                                                            {"hwc16", kHWC16},
                                                            {"dhwc", kDHWC},
                                                            {"dhwc8", kDHWC8},
                                                            {"cdhw32", kCDHW32},
                                                            {"dla_hwc4", kDLA_HWC4},
                                                            {"dla_linear", kDLA_LINEAR}};
  IoFormat format;
  if (const size_t colon = text.find(':'); colon != std::string_view::npos) {
    format.type = parse_type(text.substr(0, colon));
    text.remove_prefix(colon + 1);
  }
  for (const std::string& layout : split(text, '+')) format.formats |= bit(parse_choice(layout, layouts));
  require(format.formats != 0, "a layout is missing, as in fp16:chw");
  return format;
}

void parse_tactic_sources(std::string_view text, BuildOptions& build) {
  using enum nvinfer1::TacticSource;
  static const NamedList<nvinfer1::TacticSource> sources = {{"CUBLAS", kCUBLAS},
                                                            {"CUBLAS_LT", kCUBLAS_LT},
                                                            {"CUDNN", kCUDNN},
                                                            {"EDGE_MASK_CONVOLUTIONS", kEDGE_MASK_CONVOLUTIONS},
                                                            {"JIT_CONVOLUTIONS", kJIT_CONVOLUTIONS}};
  for (const std::string& entry : split(text, ',')) {
    require(entry[0] == '+' || entry[0] == '-', "'{}' needs + or - before it", entry);
    (entry[0] == '+' ? build.sources_on : build.sources_off) |= bit(parse_choice(entry.substr(1), sources));
  }
  require((build.sources_on & build.sources_off) == 0, "a source is turned both on and off");
}

void parse_memory_pools(std::string_view text, BuildOptions& build) {
  static const NamedList<bool> is_workspace = {{"workspace", true},
                                               {"tacticSharedMem", false},
                                               {"dlaSRAM", false},
                                               {"dlaLocalDRAM", false},
                                               {"dlaGlobalDRAM", false}};
  for (const auto& [pool, bytes] : named(parse_size)(text)) {
    if (parse_choice(pool, is_workspace)) {
      build.workspace_bytes = bytes;
    } else {
      info("The memory pool {} has no effect: Ingot's only pool is the workspace", pool);
    }
  }
}

double parse_percentile(std::string_view text) {
  const double percentile = parse_number(text);
  require(percentile >= 0 && percentile <= 100, "{} is not between 0 and 100", text);
  return percentile;
}

std::set<DumpFormat> parse_dump_formats(std::string_view text) {
  using enum DumpFormat;
  std::set<DumpFormat> formats;
  for (const std::string& name : split(text, ',')) {
    formats.insert(
        parse_choice<DumpFormat>(name, {{"summary", summary}, {"numpy", numpy}, {"string", string}, {"raw", raw}}));
  }
  return formats;
}

std::vector<Flag> model_flags(Options& o) {
  return {
      {"--onnx=FILE", "The model to build an engine from", text(o.onnx)},
      {"--loadEngine=FILE", "The engine to run", text(o.load_engine)},
      {"--saveEngine=FILE", "Write the engine. With --loadEngine, tune it for this device first and add that plan",
       text(o.save_engine)},
      {"--skipInference --buildOnly", "Stop once the engine is built or loaded", enable(o.run.skip)},
      {"--refitFromOnnx=FILE", "Replace the engine's weights with those of this model before running",
       text(o.refit_onnx)},
      {"--getPlanVersionOnly", "Describe the file of --loadEngine and stop",
       assign(o.action, Options::Action::plan_version)},
  };
}

std::vector<Flag> shape_flags(Options& o) {
  const auto profile = std::make_shared<int>(0);
  const auto bound = [&](NamedList<Shape> ShapeRange::* list) {
    return in_group(o.build.profiles, profile, list, named(parse_shape));
  };
  return {
      {"--shapes=SHAPES", "Input shapes to run with, such as images:1x3x224x224. Alone, they are also the profile",
       shapes(o.run.shapes)},
      {"--minShapes=SHAPES", "The smallest shapes of the profile", bound(&ShapeRange::min), repeatable},
      {"--optShapes=SHAPES", "The shapes to tune for. Alone, they are also the smallest and the largest",
       bound(&ShapeRange::opt), repeatable},
      {"--maxShapes=SHAPES", "The largest shapes of the profile", bound(&ShapeRange::max), repeatable},
      {"--profile=N", "The three flags above, where they follow, describe profile N", start_group(profile), repeatable},
      {"--useProfile=N", "The profile to run (0)", integer(o.run.profile, 0)},
      {"--batch=N", "The batch size, for an engine with an implicit batch (1)", integer(o.run.batch, 1)},
  };
}

std::vector<Flag> network_flags(Options& o) {
  return {
      {"--outputs=NAMES", "Cut the model at these ONNX tensors, and ignore what lies beyond",
       parsed(o.network.outputs, parse_names)},
      {"--markDebug=NAMES", "Make these tensors outputs too, for --saveDebugTensors",
       parsed(o.network.debug_tensors, parse_names)},
      {"--inputIOFormats=FORMATS", "Types and layouts of the inputs, such as fp16:chw: one for each, or one for all",
       parsed(o.network.input_formats, separated(',', parse_io_format))},
      {"--outputIOFormats=FORMATS", "The same for the outputs",
       parsed(o.network.output_formats, separated(',', parse_io_format))},
      {"--maxAuxStreams=N", "How many more streams may run independent branches side by side",
       integer(o.build.max_aux_streams, -1)},
      {"--memPoolSize=POOLS", "Limit a tactic's scratch memory, as in workspace:1024MiB",
       [&o](std::string_view text) { parse_memory_pools(text, o.build); }},
      {"--workspace=SIZE", "The same, in the older spelling", parsed(o.build.workspace_bytes, parse_size)},
      {"--tacticSources=LIST", "Turn libraries on or off, as in -CUBLAS,-CUBLAS_LT,-CUDNN",
       [&o](std::string_view text) { parse_tactic_sources(text, o.build); }},
      {"--setPluginsToSerialize=FILE", "Put this plugin library in the engine, which then loads it; repeatable",
       append(o.build.embedded_plugins), repeatable},
      {"--enablePluginOverride", "Let a plugin serve a node in place of the built-in operator of its name",
       enable(o.network.plugin_override)},
  };
}

std::vector<Flag> precision_flags(Options& o) {
  CalibrationOptions& calibration = o.build.calibration;
  return {
      {"--fp16", "Allow FP16 where it is safe", enable(o.build, BuilderFlag::kFP16)},
      {"--bf16", "Allow BF16 where it is safe", enable(o.build, BuilderFlag::kBF16)},
      {"--int8", "Allow INT8, with ranges from the model, --calibData or --calib", enable(o.build, BuilderFlag::kINT8)},
      {"--fp8", "Allow FP8, with ranges from the same sources", enable(o.build, BuilderFlag::kFP8)},
      {"--best", "--fp16 and --int8", enable(o.build.best)},
      {"--noTF32", "Multiply FP32 in full precision", enable(o.build.no_tf32)},
      {"--stronglyTyped", "Take every type from the model, and drop the flags above", enable(o.network.strongly_typed)},
      {"--precisionConstraints=MODE", "How the two lists below bind: obey, prefer or none (the default)",
       choice(o.build.precision_constraints, {{"obey", BuilderFlag::kOBEY_PRECISION_CONSTRAINTS},
                                              {"prefer", BuilderFlag::kPREFER_PRECISION_CONSTRAINTS},
                                              {"none", std::nullopt}})},
      {"--layerPrecisions=LIST", "Pin layers by their ONNX names, as in '/head/*':fp32",
       parsed(o.network.layer_precisions, named(parse_type))},
      {"--layerOutputTypes=LIST", "Pin the outputs of layers, as in split:fp16+fp32",
       parsed(o.network.layer_output_types, named(separated('+', parse_type)))},
      {"--imitateGpu", "On the CPU, round every tensor that a GPU would store narrow", enable(o.build.imitate_gpu)},
      {"--calibData=FOLDER", "The .npy or .npz samples for 8-bit and FP16 ranges. 'random' is for timing only",
       text(calibration.data)},
      {"--calib=FILE", "The calibration cache: read if it exists, else written from --calibData",
       text(calibration.cache)},
      {"--maxError=X", "The relative error that quantization may cost the outputs", number(calibration.max_error)},
      {"--minShapesCalib=SHAPES", "The smallest shapes of the calibration profile", shapes(calibration.shapes.min)},
      {"--optShapesCalib=SHAPES", "The shapes to calibrate at", shapes(calibration.shapes.opt)},
      {"--maxShapesCalib=SHAPES", "The largest shapes of the calibration profile", shapes(calibration.shapes.max)},
      {"--calibProfile=N", "Calibrate with this profile instead (0)", integer(calibration.profile, 0)},
  };
}

std::vector<Flag> tuning_flags(Options& o) {
  return {
      {"--builderOptimizationLevel=N", "From 0, which times nothing, to 5, which times most (3)",
       integer(o.build.level, 0, 5)},
      {"--targetArch=LIST", "Build for these targets, present or not, such as sm_80,sm_90,cpu",
       parsed(o.build.targets, parse_names)},
      {"--planOnly", "Write a small engine that runs on its targets only", enable(o.build.plan_only)},
      {"--timingCacheFile=FILE", "Reuse the tuner's timings, and save the new ones", text(o.build.timing_cache)},
      {"--noBuilderCache", "Use no timing cache", enable(o.build, BuilderFlag::kDISABLE_TIMING_CACHE)},
      {"--errorOnTimingCacheMiss", "Fail if the timing cache lacks a layer",
       enable(o.build, BuilderFlag::kERROR_ON_TIMING_CACHE_MISS)},
  };
}

std::vector<Flag> system_flags(Options& o) {
  return {
      {"--device=DEVICE", "cpu, reference or a GPU's number (GPU 0 if there is one, else the CPU)",
       text(o.system.device)},
      {"--cpuThreads=N", "Threads of the CPU back end (all available cores)",
       integer(o.system.cpu_threads, 1, kMaxThreads)},
      {"--plugins=FILE --staticPlugins=FILE", "Open a library that registers plugins; repeatable",
       append(o.system.static_plugins), repeatable},
      {"--dynamicPlugins=FILE", "Open a library that exports getCreators; repeatable", append(o.system.dynamic_plugins),
       repeatable},
  };
}

std::vector<Flag> inference_flags(Options& o, const std::shared_ptr<int>& sample) {
  using enum nvinfer1::ExecutionContextAllocationStrategy;
  RunOptions& run = o.run;
  return {
      {"--loadInputs=FILES", "Raw or .npy files, as in images:cat.npy. Other inputs are random",
       in_group(run.samples, sample, &Sample::inputs, parse_named_list), repeatable},
      {"--iterations=N", "Time at least this many inferences (10)", integer(run.iterations, 0)},
      {"--duration=SECONDS", "Time for at least this long; -1 is for ever (3)", number(run.duration_s, -1)},
      {"--warmUp=MS", "Run for this long before timing (200)", number(run.warm_up_ms)},
      {"--sleepTime=MS", "Wait before the first inference (0)", number(run.sleep_ms)},
      {"--idleTime=MS", "Wait between inferences (0)", number(run.idle_ms)},
      {"--infStreams=N --streams=N", "Run this many contexts side by side (1)", integer(run.streams, 1, kMaxThreads)},
      {"--threads", "Give each context a thread", enable(run.threads)},
      {"--noDataTransfers", "Leave the inputs and outputs on the device", assign(run.transfers, false)},
      {"--includeDataTransfers", "Copy them for each inference (the default)", enable(run.transfers)},
      {"--exposeDMA", "Do not overlap the copies with compute", enable(run.expose_dma)},
      {"--useManagedMemory", "Keep the inputs and outputs in managed memory", enable(run.managed_memory)},
      {"--useSpinWait", "Poll for the device", enable(run.spin_wait)},
      {"--noSpinWait", "Sleep until it is done (the default)", assign(run.spin_wait, false)},
      {"--useCudaGraph", "Capture the enqueue in a CUDA graph, and launch that", enable(run.cuda_graph)},
      {"--noCudaGraph", "Call enqueue for each inference (the default)", assign(run.cuda_graph, false)},
      {"--allocationStrategy=MODE", "Size activation memory for all profiles (static), or for one (profile, runtime)",
       choice(run.allocation, {{"static", kSTATIC}, {"profile", kON_PROFILE_CHANGE}, {"runtime", kON_PROFILE_CHANGE}})},
      {"--timeDeserialize", "Time loading the engine, and stop", enable(run.time_deserialize)},
      {"--timeRefit", "Time a refit of all weights", enable(run.time_refit)},
  };
}

std::vector<Flag> accuracy_flags(Options& o, const std::shared_ptr<int>& sample) {
  using enum Metric;
  return {
      {"--checkAccuracy", "Run the engine beside FP32; say where they part, and what cures it",
       enable(o.accuracy.check)},
      {"--loadRefOutputs=FILES", "Compare outputs with these raw or .npy files",
       in_group(o.run.samples, sample, &Sample::outputs, parse_named_list), repeatable},
      {"--refPair=N", "The --loadInputs and --loadRefOutputs that follow are pair N", start_group(sample), repeatable},
      {"--accuracyAlgorithm=NAME",
       "The loss: l0 (share of values out of tolerance, the default), l1, l2 (mean square), lInf or cos",
       choice(o.accuracy.metric, {{"l0", l0}, {"l1", l1}, {"l2", l2}, {"lInf", l_inf}, {"cos", cosine}})},
      {"--atol=X", "The absolute tolerance of l0 (1e-5)", number(o.accuracy.atol)},
      {"--rtol=X", "The relative tolerance of l0 (1e-5)", number(o.accuracy.rtol)},
      {"--accuracyThreshold=X", "Fail if a loss is larger (0), or an error of --checkAccuracy is (0.01)",
       number(o.accuracy.threshold)},
  };
}

std::vector<Flag> reporting_flags(Options& o) {
  ReportOptions& report = o.report;
  const auto help = [&o](std::string_view format) {
    using enum Options::Action;
    o.action = format.empty() ? help : parse_choice<Options::Action>(format, {{"markdown", help_as_markdown}});
  };
  return {
      {"--help[=markdown] -h", "List the flags", help},
      {"--version", "Show the version, and the driver and libraries that were found",
       assign(o.action, Options::Action::version)},
      {"--verbose", "Log every node and every choice of the builder", enable(report.verbose)},
      {"--avgRuns=N", "Log the mean latency of every N inferences (10)", integer(report.average_runs, 1)},
      {"--percentile=LIST", "The percentiles of the summary (90,95,99)",
       parsed(report.percentiles, separated(',', parse_percentile))},
      {"--exportTimes=FILE", "Write the times of each inference as JSON", text(report.times_file)},
      {"--dumpOutput", "Log the outputs", enable(report.dump_output)},
      {"--exportOutput=FILE", "Write the outputs as JSON", text(report.output_file)},
      {"--dumpRawBindingsToFile", "Write each input and output to a raw file in the working folder",
       enable(report.dump_raw)},
      {"--saveDebugTensors=FILES", "Write outputs to raw files, as in hidden:hidden.raw",
       parsed(report.debug_files, parse_named_list)},
      {"--saveAllDebugTensors=LIST", "Write all outputs to the working folder, as summary, numpy, string or raw",
       parsed(report.debug_formats, parse_dump_formats)},
      {"--dumpProfile", "Log the time of each layer", enable(report.dump_profile)},
      {"--exportProfile=FILE", "Write the time of each layer as JSON", text(report.profile_file)},
      {"--compareProfile=FILE", "Show which layers got slower since this --exportProfile", text(report.baseline_file)},
      {"--exportReport=FILE", "Write one HTML page on where time and memory go", text(report.report_file)},
      {"--dumpLayerInfo", "Log what the engine holds, and its layers", enable(report.dump_layers)},
      {"--exportLayerInfo=FILE", "Write the layers as JSON", text(report.layers_file)},
      {"--dumpOptimizationProfile", "Log the range of each input in each profile",
       enable(report.dump_optimization_profiles)},
      {"--dumpRefit", "Log the weights that a refit can replace", enable(report.dump_refit)},
  };
}

std::vector<Flag> ignored_flags() {
  const auto flag = [](std::string_view usage, std::string_view reason, Setter check = {}) {
    return Flag{usage, reason, std::move(check), ignored};
  };
  return {
      flag("--explicitBatch --maxBatch=N", "an ONNX model has its batch in its shapes"),
      flag("--versionCompatible --vc --excludeLeanRuntime --useRuntime=KIND --leanDLLPath=FILE --tempdir=FOLDER "
           "--tempfileControls=LIST",
           "engines load in every later release, and hold no runtime"),
      flag("--profilingVerbosity=LEVEL --nvtxMode=LEVEL", "engines always keep every detail of their layers"),
      flag("--refit", "every engine can be refitted, unless it is built with --planOnly"),
      flag("--hardwareCompatibilityLevel=LEVEL", "engines run on every supported device"),
      flag("--runtimePlatform=SameAsBuild", "that is the default", only("SameAsBuild", "Ingot runs on Linux only")),
      flag("--int4 --explicitPrecision", "a model's own quantization always applies"),
      flag("--sparsity=enable", "Ingot has no sparse kernels",
           only("enable disable", "Ingot has no sparse kernels, and does not prune weights")),
      flag("--avgTiming=N --minTiming=N --maxTactics=N --heuristic --tilingOptimizationLevel=N --l2LimitForTiling=N",
           "--builderOptimizationLevel alone says how much is timed"),
      flag("--noCompilationCache", "compiled kernels are cached by content, outside the timing cache"),
      flag("--directIO --decomposableAttentions=NAMES --nativeInstanceNorm --ni --pluginInstanceNorm --pi",
           "the planner chooses layouts and fusions itself"),
      flag("--distributiveIndependence --preview=LIST --monitorMemory --asyncFileReader --persistentCacheRatio=X",
           "Ingot has no such mode"),
      flag("--ignoreParsedPluginLibs", "the parser needs no plugin libraries of its own"),
      flag("--allowWeightStreaming", "weights stay on the device"),
      flag("--weightStreamingBudget=-1", "weights stay on the device",
           only("-1 -2 100%", "Ingot does not stream weights: they must fit on the device")),
      flag("--separateProfileRun", "layers are always timed in a run of their own"),
      flag("--allowGPUFallback --uint8AsymmetricQuantizationDLA --reportCapabilityDLA --adjustForDLA", kNoDla),
      flag("--useDLACore=-1", kNoDla, only("-1", "Ingot has no DLA back end; leave the flag out to use the GPU")),
  };
}

std::vector<Flag> refused_flags() {
  const auto flag = [](std::string_view usage, std::string_view advice) { return Flag{usage, advice, {}, refused}; };
  return {
      flag("--deploy=FILE --model=FILE --output=NAME --uff=FILE --uffInput=SPEC --uffNHWC",
           "Ingot reads no Caffe or UFF models: convert the model to ONNX and use --onnx (and --outputs to cut it)"),
      flag("--buildDLAStandalone --layerDeviceTypes=LIST", kNoDla),
      flag("--safe --consistency --restricted --dumpKernelText --remoteAutoTuningConfig=SPEC --safetyPlugins=FILE",
           "Ingot has no safety-certified runtime"),
      flag("--cpuOnly", "use --targetArch to build for a GPU that is not here, or --device=cpu to run on the CPU"),
      flag("--stripWeights --weightless --stripAllWeights",
           "an engine always holds its weights; --planOnly makes it smaller, and --refitFromOnnx replaces them"),
      flag("--markUnfusedTensorsAsDebugTensors", "name the tensors with --markDebug, or use --checkAccuracy"),
      flag("--tuneBuildRoutes=SPEC --tuneBuildRouteFile=FILE --tuningSearch=MODE --tuningCacheFile=FILE "
           "--tuningTimeOut=SECONDS --tuningResultFile=FILE --saveAllEngines --dryRun --continue --setBuildRoute=SPEC "
           "--helpBuildRoute",
           "Ingot's builder has no routes to search; --builderOptimizationLevel=5 tunes the most"),
  };
}

}  // namespace

std::vector<FlagSection> flag_table(Options& options) {
  const auto sample = std::make_shared<int>(0);
  return {
      {"Model", model_flags(options)},
      {"Shapes", shape_flags(options)},
      {"Network", network_flags(options), true},
      {"Precision", precision_flags(options), true},
      {"Tuning", tuning_flags(options)},
      {"System", system_flags(options)},
      {"Inference", inference_flags(options, sample)},
      {"Accuracy", accuracy_flags(options, sample)},
      {"Reporting", reporting_flags(options)},
      {"Accepted, with no effect", ignored_flags()},
      {"Refused", refused_flags()},
  };
}

}  // namespace trtexec
