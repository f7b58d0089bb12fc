#pragma once

// TensorRT's calibration cache: a heading, then "name: scale" a line, the scale as the bits of a float in hex.
// What Ingot knows of layers follows in lines of the same form, whose scale is zero and whose names no tensor has.

#include <map>
#include <string>
#include <string_view>

#include "engine/model.h"
#include "passes/calibrated_layers.h"

namespace ingot {

/// The magnitude that 127 stands for, by tensor name.
using TensorRanges = std::map<std::string, double>;

struct CalibrationCache {
  TensorRanges tensors;
  CalibratedLayers layers;
};

/// `algorithm` is for the heading, such as "EntropyCalibration2".
std::string write_calibration_cache(const CalibrationCache& cache, std::string_view algorithm);

/// Takes any version and algorithm, and what an editor on Windows makes of the text. Errors give the line.
CalibrationCache read_calibration_cache(std::string_view text);

/// The layers travel with an engine, so that it is quantized the same way whenever it is planned again.
void set_calibrated_layers(Settings& settings, const CalibratedLayers& layers);
CalibratedLayers calibrated_layers(const Settings& settings);

}  // namespace ingot
