#pragma once

// What the command line asks for. flags.cpp says which flag sets which field.

#include <NvInfer.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "syntax.h"

namespace trtexec {

/// An enumerator's place in one of the API's masks.
template <class Enum>
uint32_t bit(Enum value) {
  return 1U << static_cast<int>(value);
}

struct ShapeRange {
  NamedList<Shape> min, opt, max;

  bool empty() const { return min.empty() && opt.empty() && max.empty(); }
};

struct IoFormat {
  std::optional<nvinfer1::DataType> type;
  nvinfer1::TensorFormats formats = 0;
};

/// The edits to the parsed network.
struct NetworkOptions {
  bool strongly_typed = false;
  bool plugin_override = false;
  std::vector<std::string> outputs;
  std::vector<std::string> debug_tensors;
  std::vector<IoFormat> input_formats, output_formats;
  NamedList<nvinfer1::DataType> layer_precisions;
  NamedList<std::vector<nvinfer1::DataType>> layer_output_types;
};

struct CalibrationOptions {
  static constexpr std::string_view kRandom = "random";

  std::string cache;
  std::string data;  ///< A folder of samples, or kRandom.
  ShapeRange shapes;
  std::optional<int> profile;
  std::optional<double> max_error;
};

struct BuildOptions {
  std::map<int, ShapeRange> profiles;
  std::set<nvinfer1::BuilderFlag> flags;
  bool best = false;
  bool no_tf32 = false;
  bool imitate_gpu = false;
  bool plan_only = false;
  std::optional<nvinfer1::BuilderFlag> precision_constraints;
  std::optional<int64_t> workspace_bytes;
  std::optional<int> max_aux_streams;
  int level = 3;
  nvinfer1::TacticSources sources_on = 0, sources_off = 0;
  std::vector<std::string> targets;
  std::vector<std::string> embedded_plugins;
  std::string timing_cache;
  CalibrationOptions calibration;
};

struct SystemOptions {
  std::string device;
  std::optional<int> cpu_threads;
  std::vector<std::string> static_plugins, dynamic_plugins;
};

/// Files for the inputs of one run, and for what its outputs should be.
struct Sample {
  NamedList<std::string> inputs, outputs;
};

struct RunOptions {
  bool skip = false;
  NamedList<Shape> shapes;
  int batch = 1;  ///< For engines with an implicit batch.
  int profile = 0;
  std::map<int, Sample> samples = {{0, {}}};  ///< The first is the one that is timed.
  int iterations = 10;
  double duration_s = 3;  ///< Negative for ever.
  double warm_up_ms = 200;
  double sleep_ms = 0;
  double idle_ms = 0;
  int streams = 1;
  bool threads = false;
  bool transfers = true;
  bool expose_dma = false;
  bool managed_memory = false;
  bool spin_wait = false;
  bool cuda_graph = false;
  bool time_deserialize = false;
  bool time_refit = false;
  nvinfer1::ExecutionContextAllocationStrategy allocation = nvinfer1::ExecutionContextAllocationStrategy::kSTATIC;

  const NamedList<std::string>& input_files() const { return samples.begin()->second.inputs; }
  /// Whether a timed run has met both of its minimums.
  bool is_enough(int64_t runs, double seconds) const { return runs > 0 && runs >= iterations && seconds >= duration_s; }
};

enum class Metric { l0, l1, l2, l_inf, cosine };

struct AccuracyOptions {
  bool check = false;
  Metric metric = Metric::l0;
  double atol = 1e-5, rtol = 1e-5;
  std::optional<double> threshold;
};

enum class DumpFormat { summary, numpy, string, raw };

struct ReportOptions {
  bool verbose = false;
  std::optional<int> average_runs;
  std::vector<double> percentiles = {90, 95, 99};
  bool dump_output = false, dump_raw = false, dump_profile = false, dump_layers = false;
  bool dump_refit = false, dump_optimization_profiles = false;
  std::string times_file, output_file, profile_file, layers_file, report_file;
  std::string baseline_file;
  NamedList<std::string> debug_files;
  std::set<DumpFormat> debug_formats;

  bool needs_profile() const {
    return dump_profile || !profile_file.empty() || !report_file.empty() || !baseline_file.empty();
  }
};

struct Options {
  enum class Action { run, help, help_as_markdown, version, plan_version };

  Action action = Action::run;
  std::string command;  ///< As typed.
  std::string onnx, load_engine, save_engine, refit_onnx;
  NetworkOptions network;
  BuildOptions build;
  SystemOptions system;
  RunOptions run;
  AccuracyOptions accuracy;
  ReportOptions report;
};

}  // namespace trtexec
