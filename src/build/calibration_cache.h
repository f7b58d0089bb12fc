#pragma once

// TensorRT's calibration cache: a heading, then "name: scale" a line, the scale as the bits of a float in hex.

#include <map>
#include <string>
#include <string_view>

namespace ingot {

/// The magnitude that 127 stands for, by tensor name.
using TensorRanges = std::map<std::string, double>;

/// `algorithm` is for the heading, such as "EntropyCalibration2".
std::string write_calibration_cache(const TensorRanges& ranges, std::string_view algorithm);

/// Takes any version and algorithm, and what an editor on Windows makes of the text. Errors give the line.
TensorRanges read_calibration_cache(std::string_view text);

}  // namespace ingot
