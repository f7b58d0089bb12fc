// The readers of timing and calibration caches.

#include "build/calibration_cache.h"
#include "plan/timing_cache.h"
#include "support/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  if (text.starts_with("TRT-")) {
    ingot::read_calibration_cache(text);
  } else {
    ingot::TimingCache().read(text);
  }
  return 0;
} catch (const ingot::Error&) {
  return 0;
}
