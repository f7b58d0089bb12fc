#include "plugins/registry.h"

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <ranges>
#include <set>
#include <vector>

#include "plugins/adapter.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/system.h"

namespace ingot {
namespace {

using nvinfer1::IPluginCreator;
using nvinfer1::IPluginCreatorInterface;
using nvinfer1::IPluginCreatorV3One;

std::atomic<nvinfer1::ILogger* (*)()> logger_source;

class LoggerFinder final : public nvinfer1::ILoggerFinder {
 public:
  nvinfer1::ILogger* findLogger() override {
    const auto source = logger_source.load();
    return source ? source() : nullptr;
  }
} logger_finder;

/// Asks the creator, since a plugin may be built without run-time type information.
PluginCreator classify(IPluginCreatorInterface& creator) {
  const std::string kind = text_or_empty(creator.getInterfaceInfo().kind);
  if (kind == "PLUGIN CREATOR_V1") return {.v2 = static_cast<IPluginCreator*>(&creator)};
  require(kind == "PLUGIN CREATOR_V3ONE", "a plugin creator of the kind '{}' is not supported", kind);
  return {.v3 = static_cast<IPluginCreatorV3One*>(&creator)};
}

PluginId id_of(const PluginCreator& creator) {
  const auto ask = [](const auto& of) {
    return PluginId{text_or_empty(of.getPluginName()), text_or_empty(of.getPluginVersion()),
                    text_or_empty(of.getPluginNamespace())};
  };
  return creator.v2 ? ask(*creator.v2) : ask(*creator.v3);
}

/// Whether one name holds the other, whatever the case: "addscalar" and "AddScalar_TRT".
bool are_alike(std::string a, std::string b) {
  for (std::string* name : {&a, &b}) {
    for (char& c : *name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  return a.contains(b) || b.contains(a);
}

std::filesystem::path locate_library(const std::filesystem::path& path) {
  if (path.has_parent_path()) return path;
  const std::string folders = ".:" + environment_variable("LD_LIBRARY_PATH").value_or("");
  for (const auto folder : std::views::split(folders, ':')) {
    std::error_code unreadable;
    std::filesystem::path candidate = std::filesystem::path(std::string_view(folder)) / path;
    if (exists(candidate, unreadable)) return candidate;
  }
  return path;
}

/// NVIDIA's classes have other virtual tables than ours, so calling one of them would crash. Their mangled names give
/// them away: creators are in the namespace v_1_0 from release 10 on, and before that have no base class.
bool has_nvidias_classes(std::string_view binary) {
  return binary.contains("N8nvinfer15v_1_0") ||
         (binary.contains("N8nvinfer114IPluginCreatorE") && !binary.contains("N8nvinfer123IPluginCreatorInterfaceE"));
}

SharedLibrary open_library(const std::filesystem::path& path) {
  constexpr std::string_view kCure = "recompile it against Ingot's headers; its source needs no change";
  std::error_code unreadable;  // The loader will say why.
  if (is_regular_file(path, unreadable) && has_nvidias_classes(map_file(path).text())) {
    throw Error(ErrorCode::kUnsupported, "it was built against NVIDIA's TensorRT headers").hint(kCure);
  }
  try {
    return SharedLibrary(path);
  } catch (const Error& error) {
    const std::string_view reason = error.what();
    const bool wants_nvidias = reason.contains("libnvinfer") || reason.contains("symbol: getPluginRegistry");
    throw wants_nvidias ? error.hint(kCure) : error;
  }
}

/// A path at which the loader finds these bytes. The file stays open, since the loader tells libraries by their paths.
std::filesystem::path file_in_memory(const std::string& name, std::string_view bytes) {
  const int descriptor = memfd_create("plugin library", MFD_CLOEXEC);
  const std::filesystem::path path = fmt::format("/proc/self/fd/{}", descriptor);
  if (descriptor < 0 || !(std::ofstream(path, std::ios::binary) << bytes << std::flush)) {
    throw Error(ErrorCode::kInvalidState, "cannot unpack the plugin library '{}': {}", name, std::strerror(errno));
  }
  return path;
}

bool are_in_one_binary(const void* a, const void* b) {
  Dl_info first{}, second{};
  return dladdr(a, &first) != 0 && dladdr(b, &second) != 0 && first.dli_fbase == second.dli_fbase;
}

/// Set while this thread opens a library that an engine holds. The program may well have another copy of it.
thread_local bool tolerates_duplicates = false;

class Registry final : public nvinfer1::IPluginRegistry {
 public:
  bool registerCreator(IPluginCreatorInterface& creator, const char* name_space) noexcept override {
    return reporting(false, [&] {
      add(creator, text_or_empty(name_space), nullptr);
      return true;
    });
  }

  bool deregisterCreator(const IPluginCreatorInterface& creator) noexcept override {
    return remove([&](const Entry& entry) { return entry.object == &creator; });
  }

  IPluginCreatorInterface* getCreator(const char* name, const char* version, const char* name_space) noexcept override {
    const std::scoped_lock lock(mutex_);
    const Entry* entry = find({text_or_empty(name), text_or_empty(version), text_or_empty(name_space)});
    return entry ? entry->object : nullptr;
  }

  IPluginCreator* getPluginCreator(const char* name, const char* version, const char* name_space) noexcept override {
    IPluginCreatorInterface* creator = getCreator(name, version, name_space);
    return creator ? classify(*creator).v2 : nullptr;
  }

  IPluginCreatorInterface* const* getAllCreators(int32_t* count) const noexcept override { return list(all_, count); }
  IPluginCreator* const* getPluginCreatorList(int32_t* count) const noexcept override { return list(v2_, count); }

  PluginLibraryHandle loadLibrary(const char* path) noexcept override {
    return reporting(PluginLibraryHandle{}, [&] { return open(text_or_empty(path)); });
  }

  void deregisterLibrary(PluginLibraryHandle library) noexcept override {
    if (library) remove([&](const Entry& entry) { return entry.library == library; });
  }

  nvinfer1::IPluginResource* acquirePluginResource(const char* key,
                                                   nvinfer1::IPluginResource* resource) noexcept override {
    return reporting(static_cast<nvinfer1::IPluginResource*>(nullptr), [&] {
      const std::scoped_lock lock(mutex_);
      auto found = resources_.find(text_or_empty(key));
      if (found == resources_.end()) {
        std::unique_ptr<nvinfer1::IPluginResource> clone(resource ? resource->clone() : nullptr);
        require(clone != nullptr, "there is no plugin resource '{}', and none to clone", text_or_empty(key));
        found = resources_.emplace(text_or_empty(key), Resource{std::move(clone)}).first;
      }
      ++found->second.users;
      return found->second.object.get();
    });
  }

  int32_t releasePluginResource(const char* key) noexcept override {
    return reporting(-1, [&] {
      const std::scoped_lock lock(mutex_);
      const auto found = resources_.find(text_or_empty(key));
      require(found != resources_.end(), "there is no plugin resource '{}'", text_or_empty(key));
      return --found->second.users > 0 ? 0 : resources_.extract(found).mapped().object->release();
    });
  }

  void setErrorRecorder(nvinfer1::IErrorRecorder* recorder) noexcept override {
    if (recorder) recorder->incRefCount();
    if (nvinfer1::IErrorRecorder* old = recorder_.exchange(recorder)) old->decRefCount();
  }
  nvinfer1::IErrorRecorder* getErrorRecorder() const noexcept override { return recorder_; }

  PluginCreator require_creator(const PluginId& id) const {
    const std::scoped_lock lock(mutex_);
    if (const Entry* entry = find(id)) return entry->creator;
    std::vector<PluginId> near;
    for (const Entry& entry : entries_) {
      if (are_alike(entry.id.name, id.name)) near.push_back(entry.id);
    }
    throw Error(ErrorCode::kInvalidState, "the plugin {} is not registered{}", id,
                near.empty() ? "" : fmt::format("; near matches: {}", fmt::join(near, ", ")))
        .hint("load its library first, with trtexec --plugins=FILE, ingot::loadPluginLibrary or dlopen");
  }

  bool has_name(std::string_view name) const {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(entries_, [&](const Entry& entry) { return entry.id.name == name; });
  }

  PluginLibraryHandle open(const std::filesystem::path& name) try {
    const SharedLibrary library = open_library(locate_library(name));
    if (void* setter = library.find("setLoggerFinder")) {
      reinterpret_cast<void (*)(nvinfer1::ILoggerFinder*)>(setter)(&logger_finder);
    }
    void* const getter = library.find("getCreators");
    void* const old_getter = library.find("getPluginCreators");
    const std::scoped_lock lock(mutex_);
    void* const handle = &libraries_[library.path()];
    if (getter) add_all<IPluginCreatorInterface>(getter, handle);
    if (!getter && old_getter) add_all<IPluginCreator>(old_getter, handle);
    return handle;
  } catch (const Error& error) {
    throw error.within(fmt::format("cannot load the plugin library '{}'", name.string()));
  }

 private:
  struct Entry {
    PluginId id;
    std::string own_namespace;  ///< What a V3 creator, whose namespace cannot be set, says it is.
    IPluginCreatorInterface* object;
    PluginCreator creator;
    PluginLibraryHandle library;
  };
  struct Resource {
    std::unique_ptr<nvinfer1::IPluginResource> object;
    int users = 0;
  };

  const Entry* find(const PluginId& id) const {
    auto found = std::ranges::find(entries_, id, &Entry::id);
    if (found == entries_.end()) {
      found = std::ranges::find(entries_, id,
                                [](const Entry& e) { return PluginId{e.id.name, e.id.version, e.own_namespace}; });
    }
    return found == entries_.end() ? nullptr : &*found;
  }

  void add(IPluginCreatorInterface& object, const std::string& name_space, PluginLibraryHandle library) {
    const PluginCreator creator = classify(object);
    const std::scoped_lock lock(mutex_);
    // Some creators keep the pointer that they are given.
    if (creator.v2) creator.v2->setPluginNamespace(namespaces_.insert(name_space).first->c_str());
    const PluginId own = id_of(creator), id{own.name, own.version, name_space};
    if (const auto other = std::ranges::find(entries_, id, &Entry::id); other != entries_.end()) {
      // A library may both register a creator as it is opened and hand over another like it.
      const bool is_twin = library && are_in_one_binary(other->object, &object);
      require(other->object == &object || is_twin || tolerates_duplicates, "the plugin {} is already registered", id);
      return;
    }
    entries_.push_back({id, own.name_space, &object, creator, library});
    update_lists();
  }

  template <class Creator>
  void add_all(void* getter, PluginLibraryHandle library) try {
    int32_t count = 0;
    Creator* const* creators = reinterpret_cast<Creator* const* (*)(int32_t&)>(getter)(count);
    for (Creator* creator : std::span(creators, creators ? count : 0)) {
      if (creator) add(*creator, id_of(classify(*creator)).name_space, library);
    }
  } catch (...) {
    deregisterLibrary(library);
    throw;
  }

  bool remove(const auto& is_chosen) {
    const std::scoped_lock lock(mutex_);
    const bool found = std::erase_if(entries_, is_chosen) > 0;
    update_lists();
    return found;
  }

  void update_lists() {
    all_.clear();
    v2_.clear();
    for (const Entry& entry : entries_) {
      all_.push_back(entry.object);
      if (entry.creator.v2) v2_.push_back(entry.creator.v2);
    }
  }

  template <class Creator>
  Creator* const* list(const std::vector<Creator*>& creators, int32_t* count) const {
    const std::scoped_lock lock(mutex_);
    if (count) *count = static_cast<int32_t>(creators.size());
    return creators.data();
  }

  template <class Result>
  Result reporting(Result on_failure, const auto& action) const noexcept try {
    return call_plugin(action);
  } catch (const Error& error) {
    if (nvinfer1::IErrorRecorder* recorder = recorder_) {
      recorder->reportError(nvinfer1::ErrorCode::kINVALID_ARGUMENT, error.what());
    } else if (nvinfer1::ILogger* logger = logger_finder.findLogger()) {
      Log([&](Severity /*severity*/, const std::string& message) {
        logger->log(nvinfer1::ILogger::Severity::kERROR, message.c_str());
      }).write(Severity::kError, error.what());
    }
    return on_failure;
  }

  mutable std::recursive_mutex mutex_;  ///< Creators and resources may call back.
  std::vector<Entry> entries_;
  std::vector<IPluginCreatorInterface*> all_;
  std::vector<IPluginCreator*> v2_;
  std::set<std::string> namespaces_;
  std::map<std::filesystem::path, char> libraries_;  ///< The address of the byte is the library's handle.
  std::map<std::string, Resource> resources_;
  std::atomic<nvinfer1::IErrorRecorder*> recorder_ = nullptr;
};

/// Never destroyed, since registrars deregister while the process exits.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

}  // namespace

std::string format_as(const PluginId& id) {
  return fmt::format("'{}' (version {}{})", id.name, id.version,
                     id.name_space.empty() ? "" : fmt::format(", namespace '{}'", id.name_space));
}

nvinfer1::IPluginRegistry& plugin_registry() { return registry(); }

void set_plugin_logger_source(nvinfer1::ILogger* (*source)()) { logger_source = source; }

PluginCreator find_creator(const PluginId& id) { return registry().require_creator(id); }

bool has_plugin_named(std::string_view name) { return registry().has_name(name); }

void load_plugin_library(const std::filesystem::path& path) {
  call_plugin([&] { registry().open(path); });
}

Blob read_plugin_library(const std::filesystem::path& path) { return read_file(locate_library(path)); }

void load_plugin_library(const std::string& name, std::string_view bytes) {
  static std::mutex mutex;
  static std::map<std::string, std::filesystem::path> unpacked;
  const std::scoped_lock lock(mutex);
  std::filesystem::path& path = unpacked[digest(bytes)];
  if (path.empty()) path = file_in_memory(name, bytes);
  tolerates_duplicates = true;
  try {
    load_plugin_library(path);
    tolerates_duplicates = false;
  } catch (const Error& error) {
    tolerates_duplicates = false;
    throw error.within(fmt::format("the engine's copy of '{}'", name));
  }
}

}  // namespace ingot
