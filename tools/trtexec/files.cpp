#include "files.h"

#include <ingot/engine.h>

namespace trtexec {
namespace {

namespace fs = std::filesystem;

/// Paths by the flag that names them.
using Paths = NamedList<std::string>;

bool is_same_file(const fs::path& a, const fs::path& b) {
  if (a.empty() || b.empty()) return false;
  std::error_code unreadable;
  if (fs::exists(a, unreadable)) return fs::is_regular_file(a, unreadable) && fs::equivalent(a, b, unreadable);
  return fs::absolute(a).lexically_normal() == fs::absolute(b).lexically_normal();
}

Paths input_paths(const Options& options) {
  Paths paths = {{"--onnx", options.onnx},
                 {"--loadEngine", options.load_engine},
                 {"--refitFromOnnx", options.refit_onnx},
                 {"--calib", options.build.calibration.cache},
                 {"--compareProfile", options.report.baseline_file}};
  for (const Sample& sample : std::views::values(options.run.samples)) {
    for (const auto& file : sample.inputs) paths.push_back({"--loadInputs", file.value});
    for (const auto& file : sample.outputs) paths.push_back({"--loadRefOutputs", file.value});
  }
  return paths;
}

Paths output_paths(const Options& options) {
  const ReportOptions& report = options.report;
  Paths paths = {{"--saveEngine", options.save_engine},    {"--timingCacheFile", options.build.timing_cache},
                 {"--exportTimes", report.times_file},     {"--exportOutput", report.output_file},
                 {"--exportProfile", report.profile_file}, {"--exportLayerInfo", report.layers_file},
                 {"--exportReport", report.report_file}};
  for (const auto& file : report.debug_files) paths.push_back({"--saveDebugTensors", file.value});
  std::erase_if(paths, [](const auto& path) { return path.value.empty(); });
  return paths;
}

/// Whether writing the one flag's file over the other's is how a user brings that file up to date.
bool updates(std::string_view writer, std::string_view reader) {
  return (writer == "--saveEngine" && reader == "--loadEngine") ||
         (writer == "--exportProfile" && reader == "--compareProfile");
}

void require_writable(const std::string& path) {
  check(ingot::checkWritable(path.c_str(), library_logger()), "write " + path);
}

}  // namespace

Bytes read_file(const std::string& path) {
  return own(ingot::readFile(path.c_str(), library_logger()), "read " + path);
}

void write_file(const std::string& path, std::string_view bytes) {
  check(ingot::writeFile(path.c_str(), bytes.data(), bytes.size(), library_logger()), "write " + path);
}

void check_output_paths(const Options& options) {
  Paths taken = input_paths(options);
  for (const auto& [flag, path] : output_paths(options)) {
    for (const auto& [other_flag, other_path] : taken) {
      require(!is_same_file(path, other_path) || updates(flag, other_flag), "{} would overwrite '{}', the file of {}",
              flag, path, other_flag);
    }
    taken.push_back({flag, path});
    const bool may_be_read_only = flag == "--timingCacheFile" && fs::is_regular_file(path);
    if (!may_be_read_only) require_writable(path);
  }
  const CalibrationOptions& calibration = options.build.calibration;
  const bool writes_cache = !calibration.cache.empty() && !calibration.data.empty() && !fs::exists(calibration.cache);
  if (writes_cache) require_writable(calibration.cache);
  if (options.report.dump_raw || !options.report.debug_formats.empty()) require_writable("tensors.raw");
}

}  // namespace trtexec
