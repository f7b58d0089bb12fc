#include "backends/cuda/library.h"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>

#include "support/error.h"

namespace ingot::cuda {
namespace {

std::mutex outdated_mutex;
std::set<std::string> outdated;

[[noreturn]] void refuse_as_outdated(const std::string& reason) {
  const std::scoped_lock lock(outdated_mutex);
  outdated.insert(reason);
  unsupported("{}", reason);
}

std::filesystem::path in_toolkit(std::string_view soname) {
  return std::filesystem::path(environment_variable("CUDA_HOME").value_or("/usr/local/cuda")) / "lib64" / soname;
}

/// Without loading it, which would take long and run its code. The loader complains only if it finds no such file.
bool is_installed(const std::string& soname) {
  return dlopen(soname.c_str(), RTLD_LAZY | RTLD_NOLOAD) || !dlerror() || std::filesystem::exists(in_toolkit(soname));
}

void refuse_older_versions(std::string_view soname) {
  constexpr int kVersionsBack = 3;
  const size_t number = soname.rfind('.') + 1;
  const int needed = std::stoi(std::string(soname.substr(number)));
  for (int version = needed - 1; version >= std::max(1, needed - kVersionsBack); --version) {
    const std::string older = fmt::format("{}{}", soname.substr(0, number), version);
    if (is_installed(older)) refuse_as_outdated(fmt::format("{} is too old: Ingot needs {}", older, soname));
  }
}

}  // namespace

SharedLibrary open_library(std::string_view soname) {
  const std::filesystem::path bundled = library_folder() / soname;
  if (std::filesystem::exists(bundled)) return SharedLibrary(bundled);
  try {
    return SharedLibrary(soname);
  } catch (const Error&) {
    if (std::filesystem::exists(in_toolkit(soname))) return SharedLibrary(in_toolkit(soname));
    refuse_older_versions(soname);
    throw;
  }
}

SharedLibrary load_again(const SharedLibrary& library) {
  // The loader knows a library by its inode and by its name, so the copy stays open to keep that name from being
  // reused.
  constexpr unsigned kCloseOnExec = 1;
  const long copy = syscall(SYS_memfd_create, "ingot", kCloseOnExec);
  const std::string name = fmt::format("/proc/self/fd/{}", copy);
  const Blob bytes = map_file(library.path());
  if (!std::ofstream(name, std::ios::binary).write(bytes.text().data(), std::ssize(bytes.text())).flush()) {
    close(static_cast<int>(copy));
    unsupported("cannot copy {}", library.path().string());
  }
  return SharedLibrary(name);
}

void* find_function(const SharedLibrary& library, const char* name) {
  void* function = library.find(name);
  if (!function) refuse_as_outdated(fmt::format("{} is too old: it has no function {}", library.path().string(), name));
  return function;
}

std::vector<std::string> outdated_libraries() {
  const std::scoped_lock lock(outdated_mutex);
  return {outdated.begin(), outdated.end()};
}

}  // namespace ingot::cuda
