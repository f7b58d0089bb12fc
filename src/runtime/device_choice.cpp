#include "runtime/device_choice.h"

#include <atomic>
#include <charconv>
#include <mutex>

#include "backends/devices.h"
#include "support/error.h"
#include "support/system.h"

namespace ingot {
namespace {

std::atomic<int> cpu_threads = 0;

std::mutex choice_mutex;
std::string chosen_name;

}  // namespace

std::shared_ptr<Device> device_named(std::string_view name) {
  if (name == "cpu") return cpu_device(cpu_threads);
  if (name == "reference") return reference_device();

  int ordinal = -1;
  const bool is_number = std::from_chars(name.begin(), name.end(), ordinal).ptr == name.end();
  require(is_number && ordinal >= 0, "unknown device '{}': expected 'cpu', 'reference' or the number of a GPU", name);
  const int count = cuda_device_count();
  require(ordinal < count, "there is no GPU {}: this machine has {}", ordinal,
          count == 0 ? "none, or no driver" : std::to_string(count));
  return cuda_device(ordinal);
}

void set_default_device(std::string_view name) {
  if (!name.empty()) device_named(name);
  const std::scoped_lock lock(choice_mutex);
  chosen_name = name;
}

void set_cpu_threads(int threads) {
  require(threads >= 0, "the number of CPU threads is {}, but cannot be negative", threads);
  cpu_threads = threads;
}

std::shared_ptr<Device> default_device() {
  if (const std::scoped_lock lock(choice_mutex); !chosen_name.empty()) return device_named(chosen_name);
  if (const auto name = environment_variable("INGOT_DEVICE")) {
    try {
      return device_named(*name);
    } catch (const Error& error) {
      throw error.within("INGOT_DEVICE");
    }
  }
  return cuda_device_count() > 0 ? cuda_device(current_cuda_device()) : cpu_device(cpu_threads);
}

}  // namespace ingot
