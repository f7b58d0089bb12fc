#include "backends/devices.h"

#include <map>
#include <mutex>

#include "support/error.h"
#include "support/system.h"

namespace ingot {
namespace {

using MakeCpuDevice = Device*(int threads);

MakeCpuDevice* open_cpu_module() try {
  const SharedLibrary module(library_folder() / "libingot_cpu.so");
  void* entry = module.find("ingot_make_cpu_device");
  invariant(entry, "the CPU module has no entry point");
  return reinterpret_cast<MakeCpuDevice*>(entry);
} catch (const Error& error) {
  throw error.within("cannot load Ingot's CPU back end").hint("keep all of Ingot's libraries in one folder");
}

}  // namespace

std::shared_ptr<Device> cpu_device(int threads) {
  static MakeCpuDevice* const make = open_cpu_module();
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<Device>> devices;  // Shared, so that engines share a thread pool.

  if (threads == 0) threads = available_cores();
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Device> device = devices[threads].lock();
  if (!device) devices[threads] = device = std::shared_ptr<Device>(make(threads));
  return device;
}

}  // namespace ingot
