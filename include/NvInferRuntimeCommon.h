#pragma once

// The registry, where plugins' creators are found by name, version and namespace.

#include "NvInferRuntimePlugin.h"

namespace nvinfer1 {

/// Given to a plugin library's `setLoggerFinder`.
class ILoggerFinder {
 public:
  virtual ~ILoggerFinder() = default;
  virtual ILogger* findLogger() = 0;
};

/// There is one, which works before `main` and on any thread. It never owns a creator.
class IPluginRegistry {
 public:
  using PluginLibraryHandle = void*;

  /// False if another creator has the same name, version and namespace.
  virtual bool registerCreator(IPluginCreatorInterface& creator, char const* pluginNamespace) noexcept = 0;
  virtual bool deregisterCreator(IPluginCreatorInterface const& creator) noexcept = 0;
  virtual IPluginCreatorInterface* getCreator(char const* name, char const* version,
                                              char const* pluginNamespace = "") noexcept = 0;
  /// Valid until the registry changes.
  virtual IPluginCreatorInterface* const* getAllCreators(int32_t* count) const noexcept = 0;
  /// These two know only the creators of the V2 family.
  virtual IPluginCreator* getPluginCreator(char const* name, char const* version,
                                           char const* pluginNamespace = "") noexcept = 0;
  virtual IPluginCreator* const* getPluginCreatorList(int32_t* count) const noexcept = 0;

  /// Registers what the library's C function `getCreators` or `getPluginCreators` returns.
  virtual PluginLibraryHandle loadLibrary(char const* path) noexcept = 0;
  virtual void deregisterLibrary(PluginLibraryHandle library) noexcept = 0;

  /// The resource kept under `key`: a clone of `resource` if there was none.
  virtual IPluginResource* acquirePluginResource(char const* key, IPluginResource* resource) noexcept = 0;
  virtual int32_t releasePluginResource(char const* key) noexcept = 0;

  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;

  /// Builders and runtimes share this one registry, so it has no parent.
  void setParentSearchEnabled(bool /*enabled*/) noexcept {}
  bool isParentSearchEnabled() const noexcept { return true; }

 protected:
  virtual ~IPluginRegistry() = default;
};

}  // namespace nvinfer1

extern "C" INGOT_API nvinfer1::IPluginRegistry* ingotGetPluginRegistry() noexcept;
/// The logger of the newest builder or runtime that is still alive, or null.
extern "C" INGOT_API nvinfer1::ILogger* ingotGetLogger() noexcept;

inline nvinfer1::IPluginRegistry* getPluginRegistry() noexcept { return ingotGetPluginRegistry(); }
inline nvinfer1::ILogger* getLogger() noexcept { return ingotGetLogger(); }

namespace nvinfer1 {

/// Holds a creator, registered in the empty namespace for as long as the registrar lives.
template <typename Creator>
class PluginRegistrar {
 public:
  PluginRegistrar() { ingotGetPluginRegistry()->registerCreator(creator_, ""); }
  ~PluginRegistrar() { ingotGetPluginRegistry()->deregisterCreator(creator_); }
  PluginRegistrar(PluginRegistrar const&) = delete;
  PluginRegistrar& operator=(PluginRegistrar const&) = delete;

 private:
  Creator creator_{};
};

}  // namespace nvinfer1

#define REGISTER_TENSORRT_PLUGIN(Creator) \
  static nvinfer1::PluginRegistrar<Creator> pluginRegistrar##Creator {}
