#pragma once

// For tests of engines, contexts and plugins.

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "runtime/host_run.h"
#include "support/error.h"

namespace ingot {

inline Tensor floats(const std::vector<double>& values) {
  return Tensor::from_doubles(DType::f32, {std::ssize(values)}, values);
}

/// The elements of the first output.
inline std::vector<double> run_one(Context& context, const std::vector<Tensor>& inputs) {
  return run(context, inputs).front().to_doubles();
}

/// The message that `action` throws.
inline std::string failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(it did not fail)";
}

/// Appends all but verbose messages to `text`.
inline Log log_into(std::string& text) {
  return Log([&text](Severity severity, const std::string& message) {
    if (severity != Severity::kVerbose) text += message + '\n';
  });
}

/// An empty folder, which is also Ingot's cache folder for as long as it lives.
struct TemporaryCacheFolder {
  TemporaryCacheFolder() {
    std::string name = std::filesystem::temp_directory_path() / "ingot 测试 XXXXXX";
    invariant(mkdtemp(name.data()), "cannot make a temporary folder");
    setenv("INGOT_CACHE_DIR", name.c_str(), 1);
    path = name;
  }
  TemporaryCacheFolder(const TemporaryCacheFolder&) = delete;
  ~TemporaryCacheFolder() {
    unsetenv("INGOT_CACHE_DIR");
    std::filesystem::remove_all(path);
  }
  std::filesystem::path path;
};

}  // namespace ingot
