#pragma once

// Reads an ONNX model into a network, one layer a node. The parser may be deleted before the build.

#include <string>
#include <vector>

#include "NvInfer.h"

#define NV_ONNX_PARSER_MAJOR 0
#define NV_ONNX_PARSER_MINOR 1
#define NV_ONNX_PARSER_PATCH 0
#define NV_ONNX_PARSER_VERSION (NV_ONNX_PARSER_MAJOR * 10000 + NV_ONNX_PARSER_MINOR * 100 + NV_ONNX_PARSER_PATCH)

namespace nvonnxparser {

enum class ErrorCode : int32_t {
  kSUCCESS,
  kINTERNAL_ERROR,
  kMEM_ALLOC_FAILED,
  kMODEL_DESERIALIZE_FAILED,
  kINVALID_VALUE,
  kINVALID_GRAPH,
  kINVALID_NODE,
  kUNSUPPORTED_GRAPH,
  kUNSUPPORTED_NODE,
};

/// Bit positions. With kENABLE_PLUGIN_OVERRIDE a plugin serves a node in place of the built-in operator of its name.
/// The others change nothing.
enum class OnnxParserFlag : int32_t {
  kNATIVE_INSTANCENORM,
  kENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA,
  kREPORT_CAPABILITY_DLA,
  kENABLE_PLUGIN_OVERRIDE,
  kADJUST_FOR_DLA,
};
using OnnxParserFlags = uint32_t;

class IParserError {
 public:
  virtual ErrorCode code() const noexcept = 0;
  virtual char const* desc() const noexcept = 0;
  /// The node's place in the model, or -1; its name and its operator, or empty texts.
  virtual int32_t node() const noexcept = 0;
  virtual char const* nodeName() const noexcept = 0;
  virtual char const* nodeOperator() const noexcept = 0;
  /// Ingot's errors point into the model, not into its own source.
  char const* file() const noexcept { return ""; }
  char const* func() const noexcept { return ""; }
  int32_t line() const noexcept { return 0; }

 protected:
  virtual ~IParserError() = default;
};

class IParser {
 public:
  virtual ~IParser() = default;
  void destroy() noexcept { delete this; }

  /// `data` may be freed on return. External weights are looked for beside `modelPath`.
  virtual bool parse(void const* data, size_t size, char const* modelPath = nullptr) noexcept = 0;
  /// The logger chooses what to show, so `verbosity` is not used.
  virtual bool parseFromFile(char const* path, int32_t verbosity) noexcept = 0;
  /// As some tutorials spell it. The network is the one that the parser was created with.
  bool parse(char const* path, nvinfer1::INetworkDefinition& /*network*/) noexcept { return parseFromFile(path, 0); }
  bool parse(char const* path, nvinfer1::INetworkDefinition* /*network*/) noexcept { return parseFromFile(path, 0); }

  virtual bool supportsOperator(char const* name) const noexcept = 0;
  /// Ingot only. Makes the next parse take these ONNX tensors as the outputs, and ignore the nodes beyond them.
  virtual void setOutputs(char const* const* names, int32_t count) noexcept = 0;

  virtual int32_t getNbErrors() const noexcept = 0;
  virtual IParserError const* getError(int32_t index) const noexcept = 0;
  virtual void clearErrors() noexcept = 0;

  /// None: the parser needs no plugin libraries of its own.
  char const* const* getUsedVCPluginLibraries(int64_t& count) const noexcept {
    count = 0;
    return nullptr;
  }

  void setFlags(OnnxParserFlags flags) noexcept { flags_ = flags; }
  OnnxParserFlags getFlags() const noexcept { return flags_; }
  void setFlag(OnnxParserFlag flag) noexcept { flags_ |= bit(flag); }
  void clearFlag(OnnxParserFlag flag) noexcept { flags_ &= ~bit(flag); }
  bool getFlag(OnnxParserFlag flag) const noexcept { return (flags_ & bit(flag)) != 0; }

 private:
  static OnnxParserFlags bit(OnnxParserFlag flag) noexcept { return 1U << static_cast<uint32_t>(flag); }

  OnnxParserFlags flags_ = 1;
};

/// Gives a refitter the weights of a model that has the structure of the one that its engine was built from.
/// IRefitter::refitCudaEngine then applies them.
class IParserRefitter {
 public:
  virtual ~IParserRefitter() = default;
  virtual bool refitFromBytes(void const* data, size_t size, char const* modelPath = nullptr) noexcept = 0;
  virtual bool refitFromFile(char const* path) noexcept = 0;

  /// Those of reading the last model. Weights that do not fit are the refitter's errors.
  virtual int32_t getNbErrors() const noexcept = 0;
  virtual IParserError const* getError(int32_t index) const noexcept = 0;
  virtual void clearErrors() noexcept = 0;
};

}  // namespace nvonnxparser

extern "C" INGOT_API nvonnxparser::IParser* ingotCreateOnnxParser(nvinfer1::INetworkDefinition* network,
                                                                  nvinfer1::ILogger* logger) noexcept;
/// `createParser` is the function above, which is in another library.
extern "C" INGOT_API nvonnxparser::IParserRefitter* ingotCreateParserRefitter(
    nvinfer1::IRefitter* refitter, nvinfer1::ILogger* logger,
    nvonnxparser::IParser* (*createParser)(nvinfer1::INetworkDefinition*, nvinfer1::ILogger*)) noexcept;

namespace nvonnxparser {

inline IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) noexcept {
  return ingotCreateOnnxParser(&network, &logger);
}
/// The refitter must outlive it.
inline IParserRefitter* createParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger) noexcept {
  return ingotCreateParserRefitter(&refitter, &logger, ingotCreateOnnxParser);
}

}  // namespace nvonnxparser
