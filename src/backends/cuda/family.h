#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "backends/cuda/launch.h"
#include "backends/cuda/target.h"
#include "plan/device.h"

namespace ingot::cuda {

/// The tactics that share a name. To add one, implement this and list it in backend.cpp.
class Family {
 public:
  virtual ~Family() = default;

  virtual std::string_view name() const = 0;

  /// Empty if the problem is not this family's. Estimates leave out the cost of a launch, which all pay once.
  virtual std::vector<Candidate> candidates(const Problem& problem, const Target& target,
                                            const TacticOptions& options) const = 0;

  /// The kernels of a choice, in order. Called when compiling and again when loading, so it is a pure function.
  virtual std::vector<Launch> launches(const Choice& choice, const Target& target) const = 0;

  /// As in Backend.
  virtual bool packs(const Choice& /*choice*/, int /*input*/) const { return false; }
  virtual Blob pack(const Choice& /*choice*/, int /*input*/, const Tensor& value) const { return value.bytes; }

  /// For a vendor's library: the call that precedes the launches. The device's context is current, here and in `run`.
  virtual std::unique_ptr<Kernel> library_call(const Choice& /*choice*/) const { return nullptr; }

 protected:
  /// This family's tactic for `settings`, a struct whose `fields` names its integers.
  Tactic tactic_with(const auto& settings) const {
    Tactic tactic{std::string(name())};
    settings.fields([&](const char* parameter, int64_t value) { tactic.parameters[parameter] = value; });
    return tactic;
  }
  template <class Settings>
  static Settings settings_of(const Tactic& tactic) {
    Settings settings{};
    settings.fields([&](const char* parameter, int64_t& value) { value = tactic[parameter]; });
    return settings;
  }
};

/// The family that a tactic names. Throws kUnsupported if this release has none.
const Family& family_of(const Tactic& tactic);

}  // namespace ingot::cuda
