#include "inference.h"

#include <ingot/engine.h>

#include "accuracy.h"
#include "dumps.h"
#include "files.h"
#include "inputs.h"
#include "json.h"
#include "timing.h"

namespace trtexec {
namespace {

using nvinfer1::ICudaEngine;

void check_fits_engine(const ICudaEngine& engine, const Options& options) {
  const RunOptions& run = options.run;
  require(run.profile < engine.getNbOptimizationProfiles(), "--useProfile is {}, but the engine's last profile is {}",
          run.profile, engine.getNbOptimizationProfiles() - 1);
  require(run.batch == 1 || engine.hasImplicitBatchDimension(),
          "--batch does not apply to this engine, which has its batch in its shapes: use --shapes");
  const std::vector<std::string> outputs = names_of(engine_outputs(engine, run.batch));
  require_known("--saveDebugTensors", options.report.debug_files, "output or --markDebug tensor", outputs);
  for (const Sample& sample : std::views::values(run.samples)) {
    require_known("--loadRefOutputs", sample.outputs, "output", outputs);
  }
}

NamedTensors inputs_for(const ICudaEngine& engine, const Options& options, const NamedList<std::string>& files) {
  const RunOptions& run = options.run;
  const bool loaded = options.onnx.empty();
  const NamedList<Shape>& shapes = loaded && run.shapes.empty() ? options.build.profiles.at(0).opt : run.shapes;
  const std::vector<Port> ports = engine_inputs(engine, run.profile, run.batch);
  NamedTensors inputs = make_inputs(ports, shapes, files, loaded ? &Port::min : &Port::opt);
  for (const auto& [port, input] : std::views::zip(ports, inputs)) {
    const std::string* path = lookup(files, port.name);
    info("Input binding for {} with {} {} is created: {}, {}", port.name,
         port.is_shape_tensor ? "values" : "dimensions", to_string(extents_of(port, input.value)), name_of(port.type),
         path != nullptr        ? "from " + *path
         : port.is_shape_tensor ? "a shape tensor"
                                : "random values");
  }
  return inputs;
}

void write_report(const Profile& profile, const Trace& trace, const ICudaEngine& engine, const Device& device,
                  const NamedTensors& inputs, const Options& options) {
  Report report{.title = std::filesystem::path(options.onnx.empty() ? options.load_engine : options.onnx).filename(),
                .command = options.command,
                .weight_bytes = ingot::getWeightBytes(engine),
                .activation_bytes = engine.getDeviceMemorySizeForProfileV2(options.run.profile),
                .profile = profile};
  for (const auto& [name, tensor] : inputs)
    report.inputs.push_back(fmt::format("{} {}", name, to_string(tensor.shape)));
  write_file(options.report.report_file, render_report(std::move(report), trace, device));
  info("Wrote the report to {}", options.report.report_file);
}

/// `first` has the outputs for the first sample, which was the one timed.
void check_references(ICudaEngine& engine, Device& device, const Options& options, const NamedTensors& first) {
  bool all_pass = true;
  for (const auto& [index, sample] : options.run.samples) {
    if (sample.outputs.empty()) continue;
    const auto run_sample = [&] {
      const NamedTensors inputs = inputs_for(engine, options, sample.inputs);
      return Session(device, engine, inputs, options.run).outputs();
    };
    const bool was_timed = index == options.run.samples.begin()->first;
    all_pass = compare_with_references(was_timed ? first : run_sample(), sample.outputs, options.accuracy) && all_pass;
  }
  require(all_pass, "The outputs differ from the references by more than --accuracyThreshold allows");
}

}  // namespace

void run_inference(ICudaEngine& engine, Device& device, const Options& options,
                   const std::optional<Baseline>& baseline) {
  const ReportOptions& report = options.report;
  if (options.run.skip) dump_layers(engine, nullptr, report);
  if (options.run.skip && !options.accuracy.check) return;

  check_fits_engine(engine, options);
  const NamedTensors inputs = inputs_for(engine, options, options.run.input_files());
  if (options.accuracy.check) compare_with_fp32(engine, options.run.profile, inputs, options.accuracy);
  if (options.run.skip) return;

  std::vector<std::unique_ptr<Session>> sessions(options.run.streams);
  for (auto& session : sessions) session = std::make_unique<Session>(device, engine, inputs, options.run);
  Session& session = *sessions.front();
  dump_layers(engine, &session.context(), report);

  info("Starting inference");
  const Trace trace = time_inference(device, sessions, options.run);
  log_summary(trace, options.run, report);
  if (!report.times_file.empty()) write_file(report.times_file, to_json(trace));

  const NamedTensors outputs = session.outputs();
  for (const auto& [name, tensor] : outputs) {
    info("Output binding for {} with dimensions {}: {}", name, to_string(tensor.shape), name_of(tensor.type));
  }
  dump_tensors(inputs, outputs, report);

  if (report.needs_profile()) {
    Profile profile = profile_layers(session, options.run);
    if (report.dump_profile) log_profile(profile);
    if (baseline) compare_with(*baseline, profile);
    if (!report.profile_file.empty()) write_file(report.profile_file, to_json(profile));
    if (!report.report_file.empty()) write_report(profile, trace, engine, device, inputs, options);
  }
  check_references(engine, device, options, outputs);
}

}  // namespace trtexec
