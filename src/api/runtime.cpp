#include "api/embedded_plugins.h"
#include "api/engine.h"
#include "api/serialized.h"
#include "backends/devices.h"
#include "ingot/engine.h"
#include "support/system.h"

namespace ingot::api {
namespace {

class Runtime final : public Reporting<nv::IRuntime> {
 public:
  explicit Runtime(nv::ILogger& logger) : Reporting(Reporter(logger)), offered_(logger) {}

  nv::ICudaEngine* load_from(const char* call, const std::function<Blob()>& source) const noexcept {
    return attempt(call, [&] {
      EngineFile file = EngineFile::read(source());
      require(allows_host_code_ || !embeds_plugin_libraries(file.manifest().settings),
              "the engine holds plugin libraries, which would run on this host; if you trust it, call "
              "setEngineHostCodeAllowed(true)");
      return load(std::move(file), allocator_, reporter());
    });
  }

  nv::ILogger* getLogger() const noexcept override { return &reporter().logger(); }
  void setGpuAllocator(nv::IGpuAllocator* allocator) noexcept override { allocator_ = allocator; }
  nv::ICudaEngine* deserializeCudaEngine(const void* data, size_t size) noexcept override {
    return load_from(__func__, [&] { return borrow(data, size); });
  }
  nv::ICudaEngine* deserializeCudaEngine(nv::IStreamReader& reader) noexcept override {
    return load_from(__func__, [&] { return read_engine([&](void* to, int64_t n) { return reader.read(to, n); }); });
  }
  nv::ICudaEngine* deserializeCudaEngine(nv::IStreamReaderV2& reader) noexcept override {
    return load_from(__func__,
                     [&] { return read_engine([&](void* to, int64_t n) { return reader.read(to, n, nullptr); }); });
  }
  void setDLACore(int32_t core) noexcept override {
    attempt(__func__, [&] { require(core == -1, "there is no DLA"); });
  }
  void setEngineHostCodeAllowed(bool allowed) noexcept override { allows_host_code_ = allowed; }
  bool getEngineHostCodeAllowed() const noexcept override { return allows_host_code_; }

 private:
  bool allows_host_code_ = false;
  OfferedLogger offered_;
  nv::IGpuAllocator* allocator_ = nullptr;
};

}  // namespace
}  // namespace ingot::api

nvinfer1::IRuntime* ingotCreateRuntime(nvinfer1::ILogger* logger) noexcept {
  return ingot::api::Reporter(*logger).attempt("createInferRuntime", [&] { return new ingot::api::Runtime(*logger); });
}

namespace ingot {

using api::Reporter;

const char* getVersion() noexcept {
  static const std::string version(release());
  return version.c_str();
}

const char* describeLibraries() noexcept {
  static const std::string description = describe_cuda_libraries();
  return description.c_str();
}

nvinfer1::IHostMemory* readFile(const char* path, nvinfer1::ILogger& logger) noexcept {
  return Reporter(logger).attempt(__func__, [&] { return api::host_memory(map_file(api::text_of(path))); });
}

bool writeFile(const char* path, const void* data, size_t size, nvinfer1::ILogger& logger) noexcept {
  return Reporter(logger).attempt(__func__,
                                  [&] { write_file(api::text_of(path), std::array{api::borrow(data, size)}); });
}

bool checkWritable(const char* path, nvinfer1::ILogger& logger) noexcept {
  return Reporter(logger).attempt(__func__, [&] { check_writable(api::text_of(path)); });
}

nvinfer1::ICudaEngine* loadEngine(nvinfer1::IRuntime& runtime, const char* path) noexcept {
  return static_cast<api::Runtime&>(runtime).load_from(__func__, [&] { return map_file(api::text_of(path)); });
}

nvinfer1::IHostMemory* describeEngineFile(const void* data, size_t size, nvinfer1::ILogger& logger) noexcept {
  return Reporter(logger).attempt(__func__, [&] {
    const EngineFile file = EngineFile::read(api::borrow(data, size));
    file.verify();
    return api::host_memory(Blob::copy_of(file.describe()));
  });
}

}  // namespace ingot
