#include "dumps.h"

#include <ingot/engine.h>

#include "files.h"
#include "json.h"
#include "npy.h"
#include "ports.h"

namespace trtexec {
namespace {

std::string file_name_part(std::string_view name) {
  constexpr size_t kMaxLength = 150;
  std::string safe(name);
  const auto is_unsafe = [](unsigned char c) { return std::isalnum(c) == 0 && !std::string_view("._-,").contains(c); };
  std::ranges::replace_if(safe, is_unsafe, '_');
  if (safe.size() > kMaxLength) safe.replace(kMaxLength / 2, safe.size() - kMaxLength + 3, "...");
  return safe;
}

/// Writes a file such as `tensorX.input.1.1.28.28.Float.raw` for each tensor.
void write_each(const NamedTensors& tensors, std::string_view role, std::string_view extension,
                const std::function<std::string(const Tensor&)>& content) {
  std::map<std::string, int> uses;
  for (const auto& [name, tensor] : tensors) {
    std::string stem = file_name_part(name);
    const std::string rest = fmt::format(".{}.{}{}{}.{}", role, fmt::join(tensor.shape, "."),
                                         tensor.shape.empty() ? "" : ".", old_name_of(tensor.type), extension);
    // Different names can have the same safe form.
    if (const int earlier = uses[stem + rest]++; earlier > 0) stem += fmt::format("~{}", earlier);
    write_file(stem + rest, content(tensor));
    info("Wrote '{}' to {}{}", name, stem, rest);
  }
}

std::string summary(const Tensor& tensor) {
  double min = HUGE_VAL;
  double max = -HUGE_VAL;
  double sum = 0;
  int64_t finite = 0;
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const auto value = static_cast<double>(tensor.get(i));
    if (!std::isfinite(value)) continue;
    min = std::min(min, value);
    max = std::max(max, value);
    sum += value;
    ++finite;
  }
  return fmt::format("elements: {}\nnot finite: {}\nmin: {:g}\nmax: {:g}\nmean: {:g}\n", tensor.count(),
                     tensor.count() - finite, min, max, sum / finite);
}

void save_debug_tensors(const NamedTensors& outputs, const ReportOptions& options) {
  for (const auto& [name, tensor] : outputs) {
    if (const std::string* path = lookup(options.debug_files, name)) write_file(*path, tensor.stored_bytes());
  }
  for (const DumpFormat format : options.debug_formats) {
    switch (format) {
      case DumpFormat::summary: write_each(outputs, "debug", "summary", summary); break;
      case DumpFormat::numpy: write_each(outputs, "debug", "npy", to_npy); break;
      case DumpFormat::string: write_each(outputs, "debug", "txt", to_text); break;
      case DumpFormat::raw: write_each(outputs, "debug", "raw", &Tensor::stored_bytes); break;
    }
  }
}

void report_layers(const ReportOptions& options, const auto& describe) {
  if (options.dump_layers) info("Layer Information:\n{}", describe(nvinfer1::LayerInformationFormat::kONELINE));
  if (!options.layers_file.empty()) write_file(options.layers_file, describe(nvinfer1::LayerInformationFormat::kJSON));
}

}  // namespace

void dump_optimization_profiles(const nvinfer1::ICudaEngine& engine) {
  for (int profile = 0; profile < engine.getNbOptimizationProfiles(); ++profile) {
    for (const Port& port : engine_inputs(engine, profile, 1)) {
      info("Model input {} (profile {}): min={}, opt={}, max={}", port.name, profile, to_string(port.min),
           to_string(port.opt), to_string(port.max));
    }
  }
}

void dump_layers(const nvinfer1::ICudaEngine& engine, const nvinfer1::IExecutionContext* context,
                 const ReportOptions& options) {
  if (!options.dump_layers && options.layers_file.empty()) return;
  const auto inspector = own(engine.createEngineInspector(), "inspect the engine");
  if (context != nullptr) check(inspector->setExecutionContext(context), "inspect the engine");
  report_layers(options, [&](nvinfer1::LayerInformationFormat format) {
    const char* text = inspector->getEngineInformation(format);
    check(text != nullptr, "inspect the engine");
    return text;
  });
}

bool dump_stored_layers(const nvinfer1::IHostMemory& engine, const char* target, const ReportOptions& options) {
  const auto describe = [&](nvinfer1::LayerInformationFormat format) {
    const ErrorsExpected of_another_release;
    return Bytes(ingot::describeStoredLayers(engine.data(), engine.size(), target, format, library_logger()));
  };
  if (!describe(nvinfer1::LayerInformationFormat::kONELINE)) return false;
  report_layers(options, [&](nvinfer1::LayerInformationFormat format) {
    return std::string(view(own(describe(format).release(), "inspect the engine")));
  });
  return true;
}

void dump_tensors(const NamedTensors& inputs, const NamedTensors& outputs, const ReportOptions& options) {
  if (options.dump_output) {
    info("Output Tensors:");
    for (const auto& [name, tensor] : outputs)
      info("{}: ({})\n{}", name, fmt::join(tensor.shape, "x"), to_text(tensor));
  }
  if (!options.output_file.empty()) write_file(options.output_file, to_json(outputs));
  if (options.dump_raw) {
    write_each(inputs, "input", "raw", &Tensor::stored_bytes);
    write_each(outputs, "output", "raw", &Tensor::stored_bytes);
  }
  save_debug_tensors(outputs, options);
}

}  // namespace trtexec
