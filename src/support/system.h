#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "support/blob.h"

namespace ingot {

/// The whole file. Errors name the path and the system's reason.
Blob read_file(const std::filesystem::path& path);

/// The same, but pages are read when they are touched. The file may be replaced meanwhile, but not cut short.
Blob map_file(const std::filesystem::path& path);

/// Writes `pieces` to a temporary file beside `path` and renames it, so that `path` is always whole.
void write_file(const std::filesystem::path& path, std::span<const Blob> pieces);

/// Throws what write_file would, and leaves nothing behind: for failing before long work rather than after it.
void check_writable(const std::filesystem::path& path);

std::optional<std::string> environment_variable(const char* name);

/// The folder that holds Ingot's own libraries.
std::filesystem::path library_folder();

/// A shared library that stays loaded for the life of the process.
class SharedLibrary {
 public:
  /// Throws the loader's message.
  explicit SharedLibrary(const std::filesystem::path& name);
  /// Null if there is no such symbol.
  void* find(const char* symbol) const;
  std::filesystem::path path() const;

 private:
  void* handle_;
};

/// How many threads can run at once, given the affinity mask and the cgroup's quota.
int available_cores();

/// Calls `body(0)` to `body(count - 1)` on all cores and rethrows the first exception.
/// Starts threads of its own, so it suits build-time work, not inference.
void parallel_for(int64_t count, const std::function<void(int64_t)>& body);

}  // namespace ingot
