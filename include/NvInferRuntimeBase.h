#pragma once

// Value types, and the callbacks that every part of the API takes.
//
// Throughout the API, a call that fails logs the cause and returns null or false; none throws. Methods that a client
// implements are declared without noexcept, so that overrides compile with or without it.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>

#include "NvInferVersion.h"

#if defined(__has_include) && !defined(INGOT_NO_CUDA_HEADERS)
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#endif
#endif

// The same declarations as CUDA's, for a client that has no CUDA.
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
struct cudnnContext;
struct cublasContext;

#define INGOT_API __attribute__((visibility("default")))
#define TENSORRTAPI INGOT_API
#define TRTNOEXCEPT
#define TRT_DEPRECATED
#define TRT_DEPRECATED_API INGOT_API
#define TRT_DEPRECATED_ENUM

namespace nvinfer1 {

using char_t = char;
using AsciiChar = char;

/// How many values TensorRT gives an enumeration. Those that only Ingot or only older releases have do not count.
template <typename Enum>
constexpr int32_t EnumMax() noexcept;

#define INGOT_ENUM_MAX(Enum, last)               \
  template <>                                    \
  constexpr int32_t EnumMax<Enum>() noexcept {   \
    return static_cast<int32_t>(Enum::last) + 1; \
  }

/// Those that TensorRT lacks start at 32.
enum class DataType : int32_t {
  kFLOAT = 0,
  kHALF = 1,
  kINT8 = 2,
  kINT32 = 3,
  kBOOL = 4,
  kUINT8 = 5,
  kFP8 = 6,  ///< E4M3.
  kBF16 = 7,
  kINT64 = 8,
  kINT4 = 9,   ///< For weights only, two to a byte, the first in the low bits.
  kFP4 = 10,   ///< Not supported.
  kE8M0 = 11,  ///< Not supported.
  kDOUBLE = 32,
  kINT16 = 33,
  kUINT16 = 34,
  kUINT32 = 35,
  kUINT64 = 36,
  kFP8E5M2 = 37,
};
INGOT_ENUM_MAX(DataType, kE8M0)

/// A shape. An extent of -1 is not known yet; a rank of -1 is the answer to a question that has none.
class Dims64 {
 public:
  static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  int64_t d[MAX_DIMS];
};
using Dims = Dims64;
/// TensorRT 8's name. Its extents have 64 bits too.
using Dims32 = Dims64;

/// How a tensor that a client or a plugin sees lies in memory. Its dimensions are [..., C, H, W] or [..., C, D, H, W]
/// whatever the format. A number pads C to a multiple of itself: kHWC8 is [..., H, W, 8 * n], and kCHW4 is
/// [..., n, H, W, 4]. There is no DLA, so its formats are refused.
enum class TensorFormat : int32_t {
  kLINEAR = 0,
  kCHW2 = 1,
  kHWC8 = 2,
  kCHW4 = 3,
  kCHW16 = 4,
  kCHW32 = 5,
  kDHWC8 = 6,
  kCDHW32 = 7,
  kHWC = 8,
  kDLA_LINEAR = 9,
  kDLA_HWC4 = 10,
  kHWC16 = 11,
  kDHWC = 12,
  kNCHW = kLINEAR,
  kNC2HW2 = kCHW2,
  kNHWC8 = kHWC8,
};
INGOT_ENUM_MAX(TensorFormat, kDHWC)
/// Bit i stands for the TensorFormat of value i.
using TensorFormats = uint32_t;

enum class TensorIOMode : int32_t { kNONE = 0, kINPUT = 1, kOUTPUT = 2 };
INGOT_ENUM_MAX(TensorIOMode, kOUTPUT)
enum class TensorLocation : int32_t { kDEVICE = 0, kHOST = 1 };

/// `count` elements in host memory. A network borrows them until its last build ends. Empty is null and 0.
class Weights {
 public:
  DataType type;
  void const* values;
  int64_t count;
};

enum class APILanguage : int32_t { kCPP = 0, kPYTHON = 1 };
using InterfaceKind = char const*;

class InterfaceInfo {
 public:
  InterfaceKind kind;
  int32_t major;
  int32_t minor;
};

/// An interface that clients implement, and that can say which one it is.
class IVersionedInterface {
 public:
  virtual ~IVersionedInterface() = default;
  virtual APILanguage getAPILanguage() const { return APILanguage::kCPP; }
  virtual InterfaceInfo getInterfaceInfo() const = 0;
};

/// Receives all messages. Ingot makes one call at a time, so a logger needs no lock. See also ingot/logger.h.
class ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR = 0, kERROR = 1, kWARNING = 2, kINFO = 3, kVERBOSE = 4 };

  virtual ~ILogger() = default;
  virtual void log(Severity severity, char const* message) = 0;
};
INGOT_ENUM_MAX(ILogger::Severity, kVERBOSE)

/// Bytes that the caller owns and deletes.
class IHostMemory {
 public:
  virtual ~IHostMemory() = default;
  virtual void* data() const noexcept = 0;
  virtual size_t size() const noexcept = 0;
  DataType type() const noexcept { return DataType::kINT8; }
  void destroy() noexcept { delete this; }
};

enum class AllocatorFlag : int32_t { kRESIZABLE = 0 };
using AllocatorFlags = uint32_t;

/// Supplies the memory of the device that an engine runs on: host memory, if that is the CPU.
/// Override one way to allocate and one way to free. It must outlive all that it allocates for.
class IGpuAllocator : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"IGpuAllocator", 1, 0}; }

  /// Null if there is no memory.
  virtual void* allocate(uint64_t /*size*/, uint64_t /*alignment*/, AllocatorFlags /*flags*/) { return nullptr; }
  virtual void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t /*stream*/) {
    return allocate(size, alignment, flags);
  }
  /// Ingot never calls this.
  virtual void* reallocate(void* /*memory*/, uint64_t /*alignment*/, uint64_t /*size*/) { return nullptr; }

  virtual void free(void* /*memory*/) {}
  virtual bool deallocate(void* memory) {
    this->free(memory);
    return true;
  }
  virtual bool deallocateAsync(void* memory, cudaStream_t /*stream*/) { return deallocate(memory); }
};
using IGpuAsyncAllocator = IGpuAllocator;

enum class ErrorCode : int32_t {
  kSUCCESS = 0,
  kUNSPECIFIED_ERROR = 1,
  kINTERNAL_ERROR = 2,
  kINVALID_ARGUMENT = 3,
  kINVALID_CONFIG = 4,
  kFAILED_ALLOCATION = 5,
  kFAILED_INITIALIZATION = 6,
  kFAILED_EXECUTION = 7,
  kFAILED_COMPUTATION = 8,
  kINVALID_STATE = 9,
  kUNSUPPORTED_STATE = 10,
};
INGOT_ENUM_MAX(ErrorCode, kUNSUPPORTED_STATE)

/// Takes an object's errors in place of its logger. Objects pass their recorder on to those that they create, and each
/// holds a reference for as long as it may report.
class IErrorRecorder : public IVersionedInterface {
 public:
  using ErrorDesc = char const*;
  using RefCount = int32_t;
  /// A convenient size for a recorder's buffers. Ingot's descriptions can be longer.
  static constexpr size_t kMAX_DESC_LENGTH = 127;

  InterfaceInfo getInterfaceInfo() const override { return {"IErrorRecorder", 1, 0}; }

  virtual int32_t getNbErrors() const = 0;
  virtual ErrorCode getErrorCode(int32_t index) const = 0;
  virtual ErrorDesc getErrorDesc(int32_t index) const = 0;
  virtual bool hasOverflowed() const = 0;
  virtual void clear() = 0;
  virtual bool reportError(ErrorCode code, ErrorDesc description) = 0;
  virtual RefCount incRefCount() = 0;
  virtual RefCount decRefCount() = 0;
};

/// A source of an engine's bytes.
class IStreamReader : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"IStreamReader", 1, 0}; }
  /// How many bytes it gave; 0 at the end.
  virtual int64_t read(void* destination, int64_t size) = 0;
};

enum class SeekPosition : int32_t { kSET = 0, kCUR = 1, kEND = 2 };

/// Like IStreamReader. Ingot reads from front to back, and only into host memory.
class IStreamReaderV2 : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"IStreamReaderV2", 1, 0}; }
  virtual int64_t read(void* destination, int64_t size, cudaStream_t stream) = 0;
  virtual bool seek(int64_t offset, SeekPosition from) = 0;
};

/// Takes an engine's bytes.
class IStreamWriter : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"IStreamWriter", 1, 0}; }
  /// How many bytes it took. Fewer than `size` is a failure.
  virtual int64_t write(void const* data, int64_t size) = 0;
};

/// What the builder, the runtime and the objects that they make have in common. None can be copied.
class IReporting {
 public:
  IReporting(IReporting const&) = delete;
  IReporting& operator=(IReporting const&) = delete;
  virtual ~IReporting() = default;

  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
  /// The same as `delete`. Objects may go in any order: each keeps alive what it needs.
  void destroy() noexcept { delete this; }

 protected:
  IReporting() = default;
};

}  // namespace nvinfer1

inline int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
inline int32_t getInferLibMajorVersion() noexcept { return NV_TENSORRT_MAJOR; }
inline int32_t getInferLibMinorVersion() noexcept { return NV_TENSORRT_MINOR; }
inline int32_t getInferLibPatchVersion() noexcept { return NV_TENSORRT_PATCH; }
inline int32_t getInferLibBuildVersion() noexcept { return NV_TENSORRT_BUILD; }
