#pragma once

// Why the builder kept layers wide. An engine does not record that, so the report takes it from this run's log.

#include <string>
#include <string_view>
#include <vector>

namespace trtexec {

/// Layers of the model that stayed in a wider type than the flags allow.
struct Decision {
  std::string what;   ///< Such as "kept in FP32, since their values may not fit FP16".
  std::string names;  ///< Separated by ", ".

  bool covers(std::string_view name) const;
};

/// Takes any of the library's messages, and keeps those that state a decision. Thread-safe.
void note_decision(std::string_view message);

std::vector<Decision> noted_decisions();

}  // namespace trtexec
