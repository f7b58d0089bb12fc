// The interfaces that clients implement in Python, plugins aside.

#include "binding.h"

namespace ingot::python {
namespace {

template <class Self>
bool has_method(const Self* self, const char* name) {
  const Gil gil;
  return nb::hasattr(nb::find(self), name);
}

class Logger : public ILogger {
  void log(Severity severity, const char* message) override {
    const Gil gil;
    try {
      call_python<void, ILogger>(this, "log", severity, lenient_text(message));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("ILogger.log");
    }
  }
};

class Profiler : public IProfiler {
  void reportLayerTime(const char* layer, float ms) override {
    call_python<void, IProfiler>(this, "report_layer_time", layer, ms);
  }
};

class ProgressMonitor : public IProgressMonitor {
  void phaseStart(const char* phase, const char* parent, int32_t steps) override {
    call_python<void, IProgressMonitor>(this, "phase_start", phase, parent, steps);
  }
  bool stepComplete(const char* phase, int32_t step) override {
    return call_python<bool, IProgressMonitor>(this, "step_complete", phase, step);
  }
  void phaseFinish(const char* phase) override { call_python<void, IProgressMonitor>(this, "phase_finish", phase); }
};

using MaybeAddress = std::optional<Address>;

class GpuAllocator : public IGpuAllocator {
  void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t stream) override {
    const IGpuAllocator* self = this;
    const auto memory = has_method(self, "allocate_async")
                            ? call_python<MaybeAddress>(self, "allocate_async", size, alignment, flags, address(stream))
                            : call_python<MaybeAddress>(self, "allocate", size, alignment, flags);
    return pointer(memory.value_or(0));
  }

  /// Destructors call this, so an exception is only reported.
  bool deallocateAsync(void* memory, cudaStream_t stream) override {
    const Gil gil;
    const IGpuAllocator* self = this;
    try {
      if (has_method(self, "deallocate_async")) {
        call_python(self, "deallocate_async", address(memory), address(stream));
      } else {
        call_python(self, has_method(self, "deallocate") ? "deallocate" : "free", address(memory));
      }
      return true;
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("IGpuAllocator.deallocate");
      return false;
    }
  }
};

class OutputAllocator : public IOutputAllocator {
  void* reallocateOutputAsync(const char* name, void* current, uint64_t size, uint64_t alignment,
                              cudaStream_t stream) override {
    const IOutputAllocator* self = this;
    const Address old = address(current);
    const auto memory =
        has_method(self, "reallocate_output_async")
            ? call_python<MaybeAddress>(self, "reallocate_output_async", name, old, size, alignment, address(stream))
            : call_python<MaybeAddress>(self, "reallocate_output", name, old, size, alignment);
    return pointer(memory.value_or(0));
  }
  void notifyShape(const char* name, const Dims& dims) override {
    call_python<void, IOutputAllocator>(this, "notify_shape", name, dims);
  }
};

class DebugListener : public IDebugListener {
  bool processDebugTensor(const void* memory, TensorLocation location, DataType type, const Dims& shape,
                          const char* name, cudaStream_t stream) override {
    return call_python<std::optional<bool>, IDebugListener>(this, "process_debug_tensor", address(memory), location,
                                                            type, shape, name, address(stream))
        .value_or(true);
  }
};

class ErrorRecorder : public IErrorRecorder {
  int32_t getNbErrors() const override { return call_python<int32_t>(self(), "num_errors"); }
  ErrorCode getErrorCode(int32_t index) const override {
    return static_cast<ErrorCode>(call_python<int32_t>(self(), "get_error_code", index));
  }
  ErrorDesc getErrorDesc(int32_t index) const override {
    description_ = call_python<std::string>(self(), "get_error_desc", index);
    return description_.c_str();
  }
  bool hasOverflowed() const override { return call_python<bool>(self(), "has_overflowed"); }
  void clear() override { call_python(self(), "clear"); }

  bool reportError(ErrorCode code, ErrorDesc description) override {
    const Gil gil;
    try {
      return call_python<nb::object>(self(), "report_error", code, lenient_text(description)).is(nb::bool_(true));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("IErrorRecorder.report_error");
      return false;
    }
  }

  RefCount incRefCount() override {
    const Gil gil;
    nb::find(self()).inc_ref();
    return ++references_;
  }
  RefCount decRefCount() override {
    if (!nb::is_alive()) return 0;
    const Gil gil;
    const RefCount remaining = --references_;
    nb::find(self()).dec_ref();  // May free this object.
    return remaining;
  }

  const IErrorRecorder* self() const { return this; }

  mutable std::string description_;
  RefCount references_ = 0;
};

/// Copies what a reader's `read` returned.
int64_t take_bytes(nb::handle data, void* destination, int64_t room) {
  const Bytes bytes = bytes_of(data);
  if (std::cmp_greater(bytes.size(), room)) throw std::invalid_argument("read returned more than it was asked for");
  std::copy_n(bytes.data(), bytes.size(), static_cast<uint8_t*>(destination));
  return static_cast<int64_t>(bytes.size());
}

class StreamReader : public IStreamReader {
  int64_t read(void* destination, int64_t size) override {
    const Gil gil;
    return take_bytes(call_python<nb::object, IStreamReader>(this, "read", size), destination, size);
  }
};

class StreamReaderV2 : public IStreamReaderV2 {
  int64_t read(void* destination, int64_t size, cudaStream_t stream) override {
    const Gil gil;
    return take_bytes(call_python<nb::object, IStreamReaderV2>(this, "read", size, address(stream)), destination, size);
  }
  bool seek(int64_t offset, SeekPosition from) override {
    return call_python<bool, IStreamReaderV2>(this, "seek", offset, from);
  }
};

class StreamWriter : public IStreamWriter {
  int64_t write(const void* data, int64_t size) override {
    const Gil gil;
    return call_python<int64_t, IStreamWriter>(this, "write", nb::bytes(data, size));
  }
};

/// Serves every algorithm, and so derives from the one interface that has methods beyond the common ones.
class Calibrator : public IInt8LegacyCalibrator {
  CalibrationAlgoType getAlgorithm() override { return call_python<CalibrationAlgoType>(self(), "get_algorithm"); }
  int32_t getBatchSize() const override { return call_python<int32_t>(self(), "get_batch_size"); }
  double getQuantile() const override { return call_python<double>(self(), "get_quantile"); }

  bool getBatch(void* bindings[], const char* names[], int32_t count) override {
    const std::vector<std::string> inputs(names, names + count);
    const auto batch = call_python<std::optional<std::vector<Address>>>(self(), "get_batch", inputs);
    if (!batch || batch->empty()) return false;
    if (batch->size() != inputs.size()) throw std::invalid_argument("get_batch must return one address for each name");
    std::ranges::transform(*batch, bindings, pointer<>);
    return true;
  }

  const void* readCalibrationCache(size_t& size) override {
    const Gil gil;
    const auto cache = call_python<nb::object>(self(), "read_calibration_cache");
    if (cache.is_none()) return nullptr;
    const Bytes bytes = bytes_of(cache);
    cache_.assign(bytes.data(), bytes.data() + bytes.size());
    size = cache_.size();
    return cache_.empty() ? nullptr : cache_.data();
  }

  void writeCalibrationCache(const void* data, size_t size) override {
    const Gil gil;
    call_python(self(), "write_calibration_cache", python_class("callbacks", "CacheBytes")(nb::bytes(data, size)));
  }

  const IInt8Calibrator* self() const { return this; }

  std::vector<uint8_t> cache_;
};

template <class Interface, class Implementation>
nb::object bind_interface(nb::module_& module, const char* name, const char* methods) {
  return nb::class_<Interface, Implementation>(module, name, methods).def(nb::init<>());
}

}  // namespace

void bind_callbacks(nb::module_& module) {
  const nb::object logger = bind_interface<ILogger, Logger>(module, "ILogger", "Define log(severity, message).");
  allow_with(logger);
  nb::enum_<ILogger::Severity>(logger, "Severity", nb::is_arithmetic())
      .value("INTERNAL_ERROR", ILogger::Severity::kINTERNAL_ERROR)
      .value("ERROR", ILogger::Severity::kERROR)
      .value("WARNING", ILogger::Severity::kWARNING)
      .value("INFO", ILogger::Severity::kINFO)
      .value("VERBOSE", ILogger::Severity::kVERBOSE)
      .export_values();

  bind_interface<IProfiler, Profiler>(module, "IProfiler", "Define report_layer_time(layer_name, ms).");
  bind_interface<IProgressMonitor, ProgressMonitor>(
      module, "IProgressMonitor",
      "Define phase_start(phase, parent, steps), step_complete(phase, step) -> bool and phase_finish(phase).");
  bind_interface<IGpuAllocator, GpuAllocator>(module, "IGpuAllocator",
                                              "Define allocate(size, alignment, flags) -> int and deallocate(memory).");
  bind_interface<IOutputAllocator, OutputAllocator>(
      module, "IOutputAllocator",
      "Define reallocate_output(name, memory, size, alignment) -> int and notify_shape(name, shape).");
  bind_interface<IDebugListener, DebugListener>(
      module, "IDebugListener", "Define process_debug_tensor(address, location, type, shape, name, stream).");
  bind_interface<IErrorRecorder, ErrorRecorder>(module, "IErrorRecorder", "Define report_error(code, description).");
  bind_interface<IStreamReader, StreamReader>(module, "IStreamReader", "Define read(size) -> bytes.");
  bind_interface<IStreamReaderV2, StreamReaderV2>(module, "IStreamReaderV2", "Define read(size, stream) -> bytes.");
  bind_interface<IStreamWriter, StreamWriter>(module, "IStreamWriter", "Define write(data) -> the count written.");
  bind_interface<IInt8Calibrator, Calibrator>(
      module, "IInt8Calibrator",
      "Define get_algorithm(), get_batch_size(), get_batch(names) -> addresses or None, read_calibration_cache() and "
      "write_calibration_cache(cache).");
}

}  // namespace ingot::python
