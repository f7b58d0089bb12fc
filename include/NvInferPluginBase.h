#pragma once

// What all generations of plugins share: descriptions of tensors, shape expressions and creators' fields.

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

using PluginFormat = TensorFormat;

struct PluginTensorDesc {
  Dims dims;
  DataType type;
  TensorFormat format;
  float scale;  ///< For kINT8: the real value of 1.
};

/// `desc.dims` has -1 where `min` and `max` differ.
struct DynamicPluginTensorDesc {
  PluginTensorDesc desc;
  Dims min;
  Dims max;
  Dims opt;
};

enum class DimensionOperation : int32_t { kSUM, kPROD, kMAX, kMIN, kSUB, kEQUAL, kLESS, kFLOOR_DIV, kCEIL_DIV };

/// An extent as a function of the inputs' extents. It belongs to the IExprBuilder of the call that it appears in.
class IDimensionExpr {
 public:
  virtual bool isConstant() const noexcept = 0;
  /// The smallest int64_t if it is not constant.
  virtual int64_t getConstantValue() const noexcept = 0;
  virtual bool isSizeTensor() const noexcept = 0;

 protected:
  virtual ~IDimensionExpr() = default;
};

class IExprBuilder {
 public:
  virtual IDimensionExpr const* constant(int64_t value) noexcept = 0;
  virtual IDimensionExpr const* operation(DimensionOperation op, IDimensionExpr const& first,
                                          IDimensionExpr const& second) noexcept = 0;
  /// An extent that depends on data: the plugin writes it to its scalar output `outputIndex`.
  virtual IDimensionExpr const* declareSizeTensor(int32_t outputIndex, IDimensionExpr const& opt,
                                                  IDimensionExpr const& upper) noexcept = 0;

 protected:
  virtual ~IExprBuilder() = default;
};

class DimsExprs {
 public:
  int32_t nbDims;
  IDimensionExpr const* d[Dims::MAX_DIMS];
};

enum class PluginFieldType : int32_t {
  kFLOAT16,
  kFLOAT32,
  kFLOAT64,
  kINT8,
  kINT16,
  kINT32,
  kCHAR,
  kDIMS,
  kUNKNOWN,  ///< Raw bytes.
  kBF16,
  kINT64,
  kFP8,
  kINT4,
  kFP4,
};

class PluginField {
 public:
  PluginField(char const* fieldName = nullptr, void const* fieldData = nullptr,
              PluginFieldType fieldType = PluginFieldType::kUNKNOWN, int32_t fieldLength = 0) noexcept
      : name(fieldName), data(fieldData), type(fieldType), length(fieldLength) {}

  char const* name;
  void const* data;
  PluginFieldType type;
  int32_t length;  ///< In elements.
};

struct PluginFieldCollection {
  int32_t nbFields;
  PluginField const* fields;
};

/// An IPluginCreator or an IPluginCreatorV3One.
class IPluginCreatorInterface : public IVersionedInterface {};

/// Something that plugins share through the registry, by key.
class IPluginResource : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"IPluginResource", 1, 0}; }
  /// Called on the registry's clone, when its last user has released it.
  virtual int32_t release() = 0;
  virtual IPluginResource* clone() = 0;
};

}  // namespace nvinfer1
