#include "support/log.h"

#include <mutex>

namespace ingot {

void Log::write(Severity severity, const std::string& message) const {
  if (!sink_) return;
  static std::recursive_mutex mutex;
  const std::scoped_lock lock(mutex);
  sink_(severity, message);
}

}  // namespace ingot
