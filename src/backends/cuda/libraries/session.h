#pragma once

// What a kernel that calls a library keeps between runs.

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backends/cuda/driver.h"
#include "support/error.h"

namespace ingot::cuda {

/// The functions of a library, opened on first use. `Api` has INGOT_IMPORT members. Throws if it is missing.
template <class Api>
const Api& library_api() {
  static const Api kApi;
  return kApi;
}

template <class Api>
bool is_installed() {
  static const bool kInstalled = [] {
    try {
      library_api<Api>();
      return true;
    } catch (const Error&) {
      return false;
    }
  }();
  return kInstalled;
}

/// For a version that is major * 10000 + minor * 100 + patch.
inline std::string describe_library(const SharedLibrary& library, size_t version) {
  return fmt::format("{}.{}.{} ({})", version / 10000, version / 100 % 100, version % 100, library.path().string());
}

/// The current context's one `Handle`, which lives as long as any kernel uses it. Handles are slow to make, and hold
/// device memory.
template <class Handle>
std::shared_ptr<Handle> shared_handle() {
  static std::mutex mutex;
  static std::map<CUcontext, std::weak_ptr<Handle>> handles;
  CUcontext context = nullptr;
  INGOT_CUDA(cuCtxGetCurrent, &context);
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Handle> handle = handles[context].lock();
  if (!handle) handles[context] = handle = std::make_shared<Handle>();
  return handle;
}

/// A library's descriptors and algorithm for each of the last few shapes.
template <class Setup>
class ShapeCache {
 public:
  const Setup& find(std::span<const int64_t> symbols, auto&& make) {
    for (const auto& [key, setup] : entries_) {
      if (std::ranges::equal(key, symbols)) return setup;
    }
    Setup setup = make();
    if (entries_.size() == kCapacity) entries_.erase(entries_.begin());
    return entries_.emplace_back(std::vector(symbols.begin(), symbols.end()), std::move(setup)).second;
  }

 private:
  static constexpr size_t kCapacity = 32;
  std::vector<std::pair<std::vector<int64_t>, Setup>> entries_;
};

}  // namespace ingot::cuda
