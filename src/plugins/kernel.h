#pragma once

#include <memory>
#include <span>

#include "plan/device.h"

namespace ingot {

class PluginAdapter;
struct PluginState;

/// Throws unless each output that shares an input's memory can. `types` are the inputs and then the outputs.
void check_aliases(const PluginState& state, std::span<const Type> types, int input_count);

/// Brings the plugin that is the problem's core back to life, through its registered creator. Only clones of the answer
/// can run. Throws kInvalidState, whatever the cause, since no other plan would fare better.
std::unique_ptr<Kernel> load_plugin(const Problem& problem, std::shared_ptr<Device> device);

/// A clone of `plugin`, attached and ready to run on tensors of `types`: the inputs and then the outputs.
std::unique_ptr<Kernel> attach_plugin(PluginAdapter& plugin, const PluginState& state, std::span<const Type> types,
                                      const std::shared_ptr<Device>& device);

}  // namespace ingot
