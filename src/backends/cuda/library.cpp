#include "backends/cuda/library.h"

#include <filesystem>

#include "support/error.h"

namespace ingot::cuda {

SharedLibrary open_library(std::string_view soname) {
  const std::filesystem::path bundled = library_folder() / soname;
  if (std::filesystem::exists(bundled)) return SharedLibrary(bundled);
  try {
    return SharedLibrary(soname);
  } catch (const Error&) {
    const std::filesystem::path toolkit = environment_variable("CUDA_HOME").value_or("/usr/local/cuda");
    if (!std::filesystem::exists(toolkit / "lib64" / soname)) throw;
    return SharedLibrary(toolkit / "lib64" / soname);
  }
}

void* find_function(const SharedLibrary& library, const char* name) {
  void* function = library.find(name);
  if (!function) unsupported("{} is too old: it has no function {}", library.path().string(), name);
  return function;
}

}  // namespace ingot::cuda
