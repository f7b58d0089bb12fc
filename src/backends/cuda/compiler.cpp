#include "backends/cuda/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "backends/cuda/kernel_headers.h"
#include "backends/cuda/library.h"
#include "support/disk_cache.h"
#include "support/error.h"
#include "support/hash.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kCacheBytes = int64_t{1} << 30;

struct Nvrtc {
  SharedLibrary library;
  INGOT_IMPORT(nvrtcVersion);
  INGOT_IMPORT(nvrtcGetErrorString);
  INGOT_IMPORT(nvrtcCreateProgram);
  INGOT_IMPORT(nvrtcDestroyProgram);
  INGOT_IMPORT(nvrtcCompileProgram);
  INGOT_IMPORT(nvrtcGetProgramLogSize);
  INGOT_IMPORT(nvrtcGetProgramLog);
  INGOT_IMPORT(nvrtcGetCUBINSize);
  INGOT_IMPORT(nvrtcGetCUBIN);

  /// NVRTC opens its built-ins by their bare name, and the copy in NVIDIA's wheel does not search its own folder.
  explicit Nvrtc(SharedLibrary opened) : library(opened) {
    int major = 0, minor = 0;
    check(nvrtcVersion(&major, &minor));
    const auto builtins = library.path().replace_filename(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
    if (std::filesystem::exists(builtins)) const SharedLibrary stays_loaded(builtins);
  }

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) throw Error(ErrorCode::kExecution, "NVRTC failed: {}", nvrtcGetErrorString(result));
  }
};

const Nvrtc& nvrtc() {
  try {
    static const Nvrtc kNvrtc(open_library("libnvrtc.so.13"));
    return kNvrtc;
  } catch (const Error& error) {
    throw error.within("building for a GPU needs NVRTC 13")
        .hint("install the CUDA 13 toolkit or NVIDIA's nvidia-cuda-nvrtc wheel, and put its folder on LD_LIBRARY_PATH");
  }
}

/// One thread's use of an NVRTC. A quarter of a compilation runs under a lock of the whole library, so one instance
/// keeps only four cores busy. Further ones are loaded when more threads compile at once.
class Seat {
 public:
  Seat() {
    static std::array<Instance, kMostInstances> instances;
    const std::scoped_lock lock(mutex());
    const auto with_room = std::ranges::find_if(instances, [](const Instance& each) { return each.users < kUsers; });
    instance_ =
        &*(with_room != instances.end() ? with_room : std::ranges::min_element(instances, {}, &Instance::users));
    is_first_ = instance_ == instances.data();
    ++instance_->users;
  }
  Seat(const Seat&) = delete;
  ~Seat() {
    const std::scoped_lock lock(mutex());
    --instance_->users;
  }

  const Nvrtc& api() const {
    const Nvrtc& original = nvrtc();
    if (is_first_) return original;
    std::call_once(instance_->loaded, [&] {
      try {
        instance_->copy.emplace(load_again(original.library));
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the original does the same work, only later.
      }
    });
    return instance_->copy ? *instance_->copy : original;
  }

 private:
  static constexpr int kMostInstances = 4, kUsers = 4;

  struct Instance {
    int users = 0;
    std::once_flag loaded;
    std::optional<Nvrtc> copy;
  };

  static std::mutex& mutex() {
    static std::mutex seats;
    return seats;
  }

  Instance* instance_;
  bool is_first_;
};

Blob run_nvrtc(const Launch& launch, const std::string& architecture) {
  const Seat seat;
  const Nvrtc& api = seat.api();
  std::vector<const char*> paths, texts;
  for (const auto& [path, text] : kernel_headers()) {
    paths.push_back(path);
    texts.push_back(text);
  }
  nvrtcProgram program = nullptr;
  api.check(api.nvrtcCreateProgram(&program, launch.source.c_str(), "kernel.cu", static_cast<int>(paths.size()),
                                   texts.data(), paths.data()));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(&program, api.nvrtcDestroyProgram);

  // --minimal leaves out built-in declarations that no kernel uses. --no-cache keeps NVRTC from starting the driver.
  const char* options[] = {architecture.c_str(), "-std=c++20", "-default-device", "--minimal", "--no-cache"};
  size_t size = 0;
  if (api.nvrtcCompileProgram(program, std::size(options), options) != NVRTC_SUCCESS) {
    api.check(api.nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    api.check(api.nvrtcGetProgramLog(program, log.data()));
    bug(fmt::format("the kernel {} does not compile:\n{}\n{}", launch.name, log.c_str(), launch.source));
  }
  api.check(api.nvrtcGetCUBINSize(program, &size));
  Blob cubin = Blob::allocate(size);
  api.check(api.nvrtcGetCUBIN(program, reinterpret_cast<char*>(cubin.mutable_data())));
  return cubin;
}

}  // namespace

std::string code_key(const Launch& launch) {
  static const std::string kHeaders = [] {
    std::string all;
    for (const KernelHeader& header : kernel_headers()) all += header.text;
    return digest(all);
  }();
  return digest(kHeaders + launch.source);
}

Blob compile(const Launch& launch, const Target& target) {
  static const DiskCache kCache("kernels", kCacheBytes);
  const std::string architecture =
      fmt::format("-arch=sm_{}{}", target.architecture, target.architecture == 90 ? "a" : "");
  const std::string key = digest(code_key(launch) + architecture + describe_nvrtc());
  if (auto cached = kCache.find(key)) return *cached;
  Blob cubin = run_nvrtc(launch, architecture);
  kCache.insert(key, {&cubin, 1});
  return cubin;
}

std::string describe_nvrtc() {
  int major = 0, minor = 0;
  nvrtc().check(nvrtc().nvrtcVersion(&major, &minor));
  return fmt::format("{}.{} ({})", major, minor, nvrtc().library.path().string());
}

}  // namespace ingot::cuda
