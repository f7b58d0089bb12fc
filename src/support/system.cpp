#include "support/system.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <fstream>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "support/error.h"

namespace ingot {
namespace {

[[noreturn]] void fail(std::string_view action, const std::filesystem::path& path) {
  throw Error(ErrorCode::kInvalidArgument, "cannot {} '{}': {}", action, path.string(),
              std::generic_category().message(errno));
}

struct Descriptor {
  explicit Descriptor(int fd) : fd(fd) {}
  Descriptor(const Descriptor&) = delete;
  ~Descriptor() {
    if (fd >= 0) close(fd);
  }
  int fd;
};

}  // namespace

Blob read_file(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (file.fd < 0 || fstat(file.fd, &status) != 0) fail("read", path);
  require(S_ISREG(status.st_mode), "cannot read '{}': it is not a regular file", path.string());
  Blob blob = Blob::allocate(status.st_size);
  for (size_t done = 0; done < blob.size();) {
    const ssize_t count = read(file.fd, blob.mutable_data() + done, blob.size() - done);
    if (count < 0 && errno != EINTR) fail("read", path);
    require(count != 0, "cannot read '{}': it shrank while being read", path.string());
    done += std::max<ssize_t>(count, 0);
  }
  return blob;
}

void write_file(const std::filesystem::path& path, std::span<const Blob> pieces) {
  static std::atomic<int> serial;
  const auto temporary = path.parent_path() / fmt::format(".ingot-{}-{}.tmp", getpid(), serial++);
  const Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.fd < 0) fail("write", path);
  try {
    for (const Blob& piece : pieces) {
      for (size_t done = 0; done < piece.size();) {
        const ssize_t count = write(file.fd, piece.data() + done, piece.size() - done);
        if (count < 0 && errno != EINTR) fail("write", path);
        done += std::max<ssize_t>(count, 0);
      }
    }
    if (rename(temporary.c_str(), path.c_str()) != 0) fail("write", path);
  } catch (const Error&) {
    unlink(temporary.c_str());
    throw;
  }
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value && *value ? std::optional<std::string>(value) : std::nullopt;
}

std::filesystem::path library_folder() {
  Dl_info info;
  invariant(dladdr(reinterpret_cast<void*>(&library_folder), &info), "Ingot's own library has no path");
  return std::filesystem::absolute(info.dli_fname).parent_path();
}

SharedLibrary::SharedLibrary(const std::filesystem::path& name) : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (!handle_) unsupported("{}", dlerror());
}

void* SharedLibrary::find(const char* symbol) const { return dlsym(handle_, symbol); }

std::filesystem::path SharedLibrary::path() const {
  link_map* map = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  return map->l_name;
}

int available_cores() {
  cpu_set_t allowed;
  int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  int64_t quota = 0, period = 0;  // "max 100000" means no quota, and fails to parse.
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) {
    cores = std::clamp<int>((quota + period - 1) / period, 1, cores);
  }
  return cores;
}

void parallel_for(int64_t count, const std::function<void(int64_t)>& body) {
  static const int cores = available_cores();
  std::atomic<int64_t> next;
  std::exception_ptr failure;
  std::once_flag failed;
  auto work = [&] {
    try {
      for (int64_t i = next++; i < count; i = next++) body(i);
    } catch (...) {
      next = count;
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int64_t i = 1; i < std::min<int64_t>(count, cores); ++i) threads.emplace_back(work);
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ingot
