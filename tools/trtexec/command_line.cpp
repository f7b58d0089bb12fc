#include "command_line.h"

#include "flags.h"

namespace trtexec {
namespace {

using nvinfer1::BuilderFlag;

const NamedList<BuilderFlag>& precision_flags() {
  static const NamedList<BuilderFlag> flags = {{"FP16", BuilderFlag::kFP16},
                                               {"BF16", BuilderFlag::kBF16},
                                               {"INT8", BuilderFlag::kINT8},
                                               {"FP8", BuilderFlag::kFP8}};
  return flags;
}

/// One name of a flag.
struct Spelling {
  const FlagSection* section;
  const Flag* flag;
  std::string usage;

  bool needs_value() const { return usage.contains('=') && !usage.contains('['); }
  bool is_switch() const { return !usage.contains('='); }
};

class Parser {
 public:
  explicit Parser(Options& options) : table_(flag_table(options)) {
    for (const FlagSection& section : table_) {
      for (const Flag& flag : section.flags) {
        for (const std::string& usage : split(flag.usage, ' ')) {
          spellings_.emplace(usage.substr(0, usage.find_first_of("[=")), Spelling{&section, &flag, usage});
        }
      }
    }
  }

  void read(const std::string& argument) {
    const size_t equals = argument.find('=');
    const std::string name = argument.substr(0, equals);
    const std::string value = equals == std::string::npos ? "" : argument.substr(equals + 1);
    const auto found = spellings_.find(name);
    if (found == spellings_.end()) fail("Unknown option: {}{}", argument, hint_for(name));

    const Spelling& spelling = found->second;
    const Flag& flag = *spelling.flag;
    require(flag.kind != Flag::Kind::refused, "{} is not supported: {}", name, flag.help);
    require(!spelling.needs_value() || !value.empty(), "{} needs a value after '=', with no space: {}", name,
            spelling.usage);
    const bool again = !seen_.insert(&flag).second;
    require(!again || flag.kind != Flag::Kind::once || spelling.is_switch(), "{} is given twice", name);
    if (spelling.is_switch() && !value.empty()) warn("{} takes no value, so {} means just {}", name, argument, name);

    try {
      if (flag.apply) flag.apply(value);
    } catch (const Failure& failure) {
      fail("{}: {}", argument, failure.what());
    }
    if (flag.kind == Flag::Kind::ignored) info("{} has no effect: {}", name, flag.help);
    if (spelling.section->needs_onnx) build_flags_.push_back(name);
  }

  /// The flags that were read and that matter only to a build from ONNX.
  const std::vector<std::string>& build_flags() const { return build_flags_; }

 private:
  std::string hint_for(const std::string& name) const {
    for (const std::string_view dash : {"–", "—", "−", "‐", "‑"}) {
      if (name.contains(dash)) {
        return fmt::format(". '{}' is an en dash or its like, as web pages print them: type two hyphens instead", dash);
      }
    }
    if (!name.starts_with('-')) return ". Values follow their flag and '=', as in --onnx=model.onnx";
    const auto names = std::ranges::to<std::vector>(std::views::keys(spellings_));
    const std::vector<std::string> near = nearest(name, names, 2);
    return near.empty() ? ". --help lists the flags" : fmt::format(". Did you mean {}?", near.front());
  }

  std::vector<FlagSection> table_;
  std::map<std::string, Spelling> spellings_;
  std::set<const Flag*> seen_;
  std::vector<std::string> build_flags_;
};

void settle_precisions(Options& options) {
  BuildOptions& build = options.build;
  const NetworkOptions& network = options.network;
  if (network.strongly_typed) {
    require(!build.best, "--best cannot go with --stronglyTyped, which takes every type from the model");
    for (const auto& [name, flag] : precision_flags()) {
      if (build.flags.erase(flag) > 0) warn("{} is dropped: --stronglyTyped takes every type from the model", name);
    }
  }
  if (build.best) build.flags.insert({BuilderFlag::kFP16, BuilderFlag::kINT8});

  const bool int8 = build.flags.contains(BuilderFlag::kINT8);
  const bool fp8 = build.flags.contains(BuilderFlag::kFP8);
  require(!(int8 && fp8), "--fp8 cannot go with --int8 or --best: choose one 8-bit type");
  require(int8 || fp8 || build.flags.contains(BuilderFlag::kFP16) || build.calibration.data.empty(),
          "--calibData needs --fp16, --int8, --fp8 or --best");
  require(build.calibration.data != CalibrationOptions::kRandom || build.calibration.cache.empty(),
          "--calib cannot go with --calibData=random, whose ranges are made up");
  if (!int8 && !fp8 && !build.calibration.cache.empty()) warn("--calib has no effect without --int8, --fp8 or --best");
  require(build.precision_constraints || (network.layer_precisions.empty() && network.layer_output_types.empty()),
          "--layerPrecisions and --layerOutputTypes need --precisionConstraints=obey or prefer");
}

void settle_profiles(Options& options) {
  auto& profiles = options.build.profiles;
  for (int expected = 0; const int index : std::views::keys(profiles)) {
    require(index == expected, "--profile={} is given, but profile {} has no shapes", index, expected);
    ++expected;
  }
  profiles.try_emplace(0);

  auto& samples = options.run.samples;
  if (samples.size() > 1 && samples[0].inputs.empty() && samples[0].outputs.empty()) samples.erase(0);
}

/// A flag that reports on a run must not be silently left undone.
void warn_of_unused_reports(const Options& options) {
  const ReportOptions& report = options.report;
  const std::vector<std::pair<std::string_view, bool>> needs = {
      {"--exportTimes", !report.times_file.empty()},
      {"--exportOutput", !report.output_file.empty()},
      {"--exportProfile", !report.profile_file.empty()},
      {"--exportReport", !report.report_file.empty()},
      {"--compareProfile", !report.baseline_file.empty()},
      {"--dumpOutput", report.dump_output},
      {"--dumpProfile", report.dump_profile},
      {"--dumpRawBindingsToFile", report.dump_raw},
      {"--saveDebugTensors", !report.debug_files.empty()},
      {"--saveAllDebugTensors", !report.debug_formats.empty()},
      {"--loadRefOutputs", !options.run.samples.begin()->second.outputs.empty()}};
  for (const auto& [flag, given] : needs) {
    if (given) warn("{} has no effect: no inference is run", flag);
  }
}

std::string wrap(std::string_view text, size_t indent) {
  constexpr size_t kWidth = 110;
  std::string lines;
  size_t column = indent;
  for (const auto word : std::views::split(text, ' ')) {
    if (column > indent && column + word.size() > kWidth) {
      lines.back() = '\n';
      lines.append(column = indent, ' ');
    }
    lines += fmt::format("{} ", std::string_view(word));
    column += word.size() + 1;
  }
  lines.pop_back();
  return lines;
}

std::string describe(const NamedList<Shape>& shapes) {
  std::vector<std::string> entries;
  for (const auto& [name, shape] : shapes) entries.push_back(fmt::format("{}={}", name, to_string(shape)));
  return shapes.empty() ? "model" : fmt::format("{}", fmt::join(entries, ", "));
}

std::string_view enabled(bool on) { return on ? "Enabled" : "Disabled"; }

void log_build_options(const Options& options) {
  const BuildOptions& build = options.build;
  std::string precision = options.network.strongly_typed ? "Strongly typed" : "FP32";
  for (const auto& [name, flag] : precision_flags()) {
    if (build.flags.contains(flag)) precision += "+" + name;
  }
  info("=== Build Options ===");
  info("Precision: {}", options.onnx.empty() ? "as built" : precision);
  info("TF32: {}", options.onnx.empty() ? "as built" : enabled(!build.no_tf32));
  info("Memory Pools: workspace: {}",
       build.workspace_bytes ? fmt::format("{:g} MiB", mebibytes(*build.workspace_bytes)) : "default");
  info("BuilderOptimizationLevel: {}", build.level);
  info("timingCacheFile: {}", build.timing_cache);
  info("Save engine: {}", options.save_engine);
  info("Load engine: {}", options.load_engine);
  info("Skip inference: {}", enabled(options.run.skip));
}

void log_inference_options(const RunOptions& run) {
  info("=== Inference Options ===");
  info("Input inference shapes: {}", describe(run.shapes));
  info("Iterations: {}", run.iterations);
  info("Duration: {:g}s (+ {:g}ms warm up)", run.duration_s, run.warm_up_ms);
  info("Inference Streams: {}", run.streams);
  info("Data transfers: {}", enabled(run.transfers));
  info("ExposeDMA: {}", enabled(run.expose_dma));
  info("Spin-wait: {}", enabled(run.spin_wait));
  info("Multithreading: {}", enabled(run.threads));
  info("CUDA Graph: {}", enabled(run.cuda_graph));
}

}  // namespace

Options parse_command_line(std::span<const std::string> arguments) {
  Options options;
  if (arguments.empty()) options.action = Options::Action::help;
  Parser parser(options);
  for (const std::string& argument : arguments) {
    if (!argument.empty()) parser.read(argument);
  }
  if (options.action == Options::Action::plan_version) {
    require(!options.load_engine.empty(), "--getPlanVersionOnly needs --loadEngine=FILE");
  }
  if (options.action != Options::Action::run) return options;

  require(!options.onnx.empty() || !options.load_engine.empty(),
          "There is no model: give --onnx=FILE or --loadEngine=FILE");
  if (!options.load_engine.empty()) {
    std::vector<std::string> unused = parser.build_flags();
    if (!std::exchange(options.onnx, "").empty()) unused.emplace_back("--onnx");
    if (!unused.empty()) warn("{}: no effect with --loadEngine, whose engine is already built", fmt::join(unused, " "));
  } else {
    require(options.run.batch == 1,
            "--batch={0} does not apply to an ONNX model, which has its batch in its shapes: use --shapes=NAME:{0}x...",
            options.run.batch);
    settle_precisions(options);
  }
  require(options.refit_onnx.empty() || !options.run.time_deserialize,
          "--refitFromOnnx cannot go with --timeDeserialize, which stops before the refit");
  settle_profiles(options);
  if (options.run.skip || options.run.time_deserialize) warn_of_unused_reports(options);
  return options;
}

std::string help_text() {
  constexpr size_t kHelpColumn = 34;
  Options unused;
  std::string text =
      "Builds an engine from an ONNX model or loads one, runs it and reports its speed.\n\n"
      "  trtexec --onnx=model.onnx --fp16 --saveEngine=model.engine\n"
      "  trtexec --loadEngine=model.engine --shapes=images:8x3x224x224\n";
  for (const FlagSection& section : flag_table(unused)) {
    text += fmt::format("\n=== {} ===\n", section.title);
    for (const Flag& flag : section.flags) {
      std::string usage = "  " + wrap(flag.usage, 2);
      if (usage.size() + 2 > kHelpColumn) usage += '\n' + std::string(kHelpColumn, ' ');
      text += fmt::format("{:{}}{}\n", usage, kHelpColumn, wrap(flag.help, kHelpColumn));
    }
  }
  return text;
}

std::string help_markdown() {
  Options unused;
  std::string text;
  for (const FlagSection& section : flag_table(unused)) {
    const Flag::Kind kind = section.flags.front().kind;
    const bool works = kind != Flag::Kind::ignored && kind != Flag::Kind::refused;
    text += fmt::format("### {}\n\n| Flag | {} |\n|---|---|\n", section.title, works ? "Meaning (default)" : "Why");
    for (const Flag& flag : section.flags) {
      text += fmt::format("| `{}` | {} |\n", fmt::join(split(flag.usage, ' '), "` `"), flag.help);
    }
    text += '\n';
  }
  return text;
}

void log_options(const Options& options) {
  info("=== Model Options ===");
  info("Format: {}", options.onnx.empty() ? "*" : "ONNX");
  info("Model: {}", options.onnx);
  log_build_options(options);
  info("=== System Options ===");
  info("Device: {}", options.system.device.empty() ? "default" : options.system.device);
  info("Plugins: {}", fmt::join(options.system.static_plugins, " "));
  info("dynamicPlugins: {}", fmt::join(options.system.dynamic_plugins, " "));
  log_inference_options(options.run);
  info("=== Reporting Options ===");
  info("Verbose: {}", enabled(options.report.verbose));
  info("Percentiles: {:g}", fmt::join(options.report.percentiles, ","));
  info("Dump output: {}", enabled(options.report.dump_output));
  info("Profile: {}", enabled(options.report.needs_profile()));
}

}  // namespace trtexec
