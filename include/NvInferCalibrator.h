#pragma once

// Calibrators give the builder sample inputs, from which it finds the range of each tensor for INT8.

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

enum class CalibrationAlgoType : int32_t {
  kLEGACY_CALIBRATION,
  kENTROPY_CALIBRATION,
  kENTROPY_CALIBRATION_2,
  kMINMAX_CALIBRATION,
};

class IInt8Calibrator : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"IInt8Calibrator", 1, 0}; }
  virtual CalibrationAlgoType getAlgorithm() = 0;

  /// Counts only for implicit batch. Otherwise batches have the opt shapes of the calibration profile, or of profile 0.
  virtual int32_t getBatchSize() const = 0;
  /// Stores the device address of the next batch of each named input. False when there are no more.
  virtual bool getBatch(void* bindings[], char const* names[], int32_t count) = 0;

  /// What writeCalibrationCache was once given, which spares the calibration; or null.
  virtual void const* readCalibrationCache(size_t& size) = 0;
  virtual void writeCalibrationCache(void const* data, size_t size) = 0;
};

class IInt8EntropyCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kENTROPY_CALIBRATION; }
};

class IInt8EntropyCalibrator2 : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kENTROPY_CALIBRATION_2; }
};

class IInt8MinMaxCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kMINMAX_CALIBRATION; }
};

/// Takes a quantile of each tensor's magnitudes. Ingot does not call the other three methods.
class IInt8LegacyCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kLEGACY_CALIBRATION; }
  virtual double getQuantile() const = 0;
  virtual double getRegressionCutoff() const { return 1; }
  virtual void const* readHistogramCache(size_t& /*size*/) { return nullptr; }
  virtual void writeHistogramCache(void const* /*data*/, size_t /*size*/) {}
};

}  // namespace nvinfer1
