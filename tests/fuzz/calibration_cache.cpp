// The reader of calibration caches.

#include "build/calibration_cache.h"

#include "fuzz/fuzzing.h"
#include "support/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ingot;
  CalibrationCache cache;
  try {
    cache = read_calibration_cache(fuzzing::text_of(data, size));
  } catch (const Error&) {
    return 0;
  }
  const CalibrationCache again = read_calibration_cache(write_calibration_cache(cache, "MinMaxCalibration"));
  for (const auto& [name, range] : again.tensors) {
    fuzzing::expect(cache.tensors.at(name) == range, "a range that was read can be written and read again");
  }
  return 0;
}
