#pragma once

// What calibration knows of the layers with weights, beyond the one range of each tensor that Notes::magnitude holds.

#include <map>
#include <string>
#include <vector>

namespace ingot {

/// The values that one channel of a tensor took.
struct ChannelRange {
  float low = 0, high = 0, mean = 0, deviation = 0;
  bool operator==(const ChannelRange&) const = default;
};

struct CalibratedLayer {
  bool is_wide = false;  ///< The accuracy budget keeps it in floating point.
  /// The range that its input had. If that has another now, the user has chosen it, and `channels` do not count.
  float magnitude = 0;
  std::vector<ChannelRange> channels;  ///< Of its input. May be empty.
  bool operator==(const CalibratedLayer&) const = default;
};

/// By the names in Notes::sources.
using CalibratedLayers = std::map<std::string, CalibratedLayer>;

}  // namespace ingot
