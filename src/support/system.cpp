#include "support/system.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <fstream>
#include <mutex>
#include <random>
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

size_t size_of_regular_file(const Descriptor& file, const std::filesystem::path& path) {
  struct stat status{};
  if (file.fd < 0 || fstat(file.fd, &status) != 0) fail("read", path);
  require(S_ISREG(status.st_mode), "cannot read '{}': it is not a regular file", path.string());
  return status.st_size;
}

/// Without O_NONBLOCK, opening a pipe would wait for a writer.
constexpr int kForReading = O_RDONLY | O_CLOEXEC | O_NONBLOCK;

void write_all(const Descriptor& file, std::span<const Blob> pieces, const std::filesystem::path& path) {
  for (const Blob& piece : pieces) {
    for (size_t done = 0; done < piece.size();) {
      const ssize_t count = write(file.fd, piece.data() + done, piece.size() - done);
      if (count < 0 && errno != EINTR) fail("write", path);
      done += std::max<ssize_t>(count, 0);
    }
  }
}

/// Whether `path` is something like /dev/null or a pipe, which must be written to and not replaced.
bool is_stream(const std::filesystem::path& path) {
  std::error_code missing;
  const std::filesystem::file_status status = std::filesystem::status(path, missing);
  require(!is_directory(status), "cannot write '{}': it is a folder", path.string());
  return is_other(status);
}

/// A new file beside `path`, which disappears unless it is committed. Where the file system allows, it has no name
/// until then, so that it disappears with a killed process too.
class Replacement {
 public:
  explicit Replacement(const std::filesystem::path& path)
      : path_(path),
        target_(through_links(path)),
        folder_(open(target_.has_parent_path() ? target_.parent_path().c_str() : ".", O_PATH | O_CLOEXEC)) {
    // Renaming needs no right to the old file, but one that is read-only is meant to stay.
    const auto may_replace = [&] {
      return faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0 || errno == ENOENT;
    };
    if (folder_.fd < 0 || !may_replace()) fail("write", path_);
    if (access(kDescriptors, X_OK) == 0) file_.fd = openat(folder_.fd, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    is_named_ = file_.fd < 0;
    if (is_named_) file_.fd = openat(folder_.fd, name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file_.fd < 0) fail("write", path_);
  }
  Replacement(const Replacement&) = delete;
  ~Replacement() { unlinkat(folder_.fd, name_.c_str(), 0); }

  void commit(std::span<const Blob> pieces) const {
    struct stat old{};
    const bool replaces = stat(target_.c_str(), &old) == 0;
    if (replaces) fchmod(file_.fd, old.st_mode & ACCESSPERMS);
    write_all(file_, pieces, path_);
    // A network's disk says that it is full only now. Waiting for it pays when there is an old file to lose.
    if (replaces && fdatasync(file_.fd) != 0 && errno != EINVAL) fail("write", path_);
    if (!is_named_) give_name();
    if (renameat(folder_.fd, name_.c_str(), folder_.fd, target_.filename().c_str()) != 0) fail("write", path_);
  }

 private:
  static constexpr const char* kDescriptors = "/proc/self/fd";

  static std::filesystem::path through_links(const std::filesystem::path& path) {
    require(path.has_filename(), "cannot write '{}': it names no file", path.string());
    std::error_code missing;
    const std::filesystem::path target = std::filesystem::canonical(path, missing);
    return missing ? path : target;
  }

  void give_name() const {
    const std::string unnamed = fmt::format("{}/{}", kDescriptors, file_.fd);
    if (linkat(AT_FDCWD, unnamed.c_str(), folder_.fd, name_.c_str(), AT_SYMLINK_FOLLOW) != 0) fail("write", path_);
  }

  std::filesystem::path path_, target_;
  std::string name_ = fmt::format(".ingot-{:08x}-{}.tmp", std::random_device()(), getpid());
  Descriptor folder_, file_{-1};
  bool is_named_ = false;
};

}  // namespace

Blob read_file(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), kForReading));
  Blob blob = Blob::allocate(size_of_regular_file(file, path));
  for (size_t done = 0; done < blob.size();) {
    const ssize_t count = read(file.fd, blob.mutable_data() + done, blob.size() - done);
    if (count < 0 && errno != EINTR) fail("read", path);
    require(count != 0, "cannot read '{}': it shrank while being read", path.string());
    done += std::max<ssize_t>(count, 0);
  }
  return blob;
}

Blob map_file(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), kForReading));
  const size_t size = size_of_regular_file(file, path);
  if (size == 0) return {};
  void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.fd, 0);
  if (memory == MAP_FAILED) fail("map", path);
  return {std::shared_ptr<void>(memory, [size](void* p) { munmap(p, size); }),
          {static_cast<const std::byte*>(memory), size}};
}

void write_file(const std::filesystem::path& path, std::span<const Blob> pieces) {
  if (!is_stream(path)) return Replacement(path).commit(pieces);
  const Descriptor stream(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (stream.fd < 0) fail("write", path);
  write_all(stream, pieces, path);
}

void check_writable(const std::filesystem::path& path) {
  if (!is_stream(path)) const Replacement trial(path);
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
