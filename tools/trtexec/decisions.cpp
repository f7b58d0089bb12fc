#include "decisions.h"

#include <mutex>

namespace trtexec {
namespace {

std::mutex mutex;
std::vector<Decision> decisions;

}  // namespace

bool Decision::covers(std::string_view name) const {
  return (", " + names + ", ").contains(", " + std::string(name) + ", ");
}

void note_decision(std::string_view message) {
  const size_t colon = message.find(": ");
  if (colon == std::string_view::npos || !(message.starts_with("kept in ") || message.starts_with("Kept in "))) return;
  const std::scoped_lock lock(mutex);
  decisions.push_back({std::string(message.substr(0, colon)), std::string(message.substr(colon + 2))});
}

std::vector<Decision> noted_decisions() {
  const std::scoped_lock lock(mutex);
  return decisions;
}

}  // namespace trtexec
