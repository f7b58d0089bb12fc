// The reader of calibration caches.

#include "build/calibration_cache.h"

#include "fuzz/fuzzing.h"
#include "support/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ingot;
  TensorRanges ranges;
  try {
    ranges = read_calibration_cache(fuzzing::text_of(data, size));
  } catch (const Error&) {
    return 0;
  }
  for (const auto& [name, range] : read_calibration_cache(write_calibration_cache(ranges, "MinMaxCalibration"))) {
    fuzzing::expect(ranges.at(name) == range, "a range that was read can be written and read again");
  }
  return 0;
}
