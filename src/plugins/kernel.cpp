#include "plugins/kernel.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <ranges>

#include "plugins/adapter.h"

namespace ingot {
namespace {

class AttachedPlugin final : public Kernel {
 public:
  AttachedPlugin(std::unique_ptr<PluginAdapter> plugin, std::span<const Type> types, PluginState state,
                 std::shared_ptr<Device> device)
      : plugin_(std::move(plugin)),
        host_(device->uses_host_memory() ? plugin_->host_plugin() : nullptr),
        types_(types.begin(), types.end()),
        state_(std::move(state)),
        device_(std::move(device)) {
    require(host_ || !device_->uses_host_memory(), "its clone does not implement ingot::IHostPlugin");
  }

  void run(const Invocation& given) override {
    const Invocation call = with_aliases(given);
    call_plugin([&] {
      follow_changes(call);
      if (!host_) return plugin_->enqueue(tensors_, call);
      require_success(host_->enqueueOnHost(tensors_.data(), tensors_.data() + call.inputs.size(), call.inputs.data(),
                                           call.outputs.data(), call.workspace),
                      "enqueueOnHost");
    });
  }

  std::unique_ptr<Kernel> clone() const override { bug("a context's plugin was cloned"); }
  bool replayable() const override { return false; }

 private:
  /// No step may overwrite its input, so a plugin that works in place gets a copy of that, in the output's memory.
  Invocation with_aliases(Invocation call) {
    inputs_.assign(call.inputs.begin(), call.inputs.end());
    for (const auto [output, input] : std::views::enumerate(state_.aliases)) {
      if (input < 0) continue;
      device_->copy(call.outputs[output], call.inputs[input], types_[input].bytes().evaluate(call.symbols),
                    call.stream);
      inputs_[input] = call.outputs[output];
    }
    call.inputs = inputs_;
    return call;
  }

  void follow_changes(const Invocation& call) {
    now_.clear();
    for (const Type& type : types_) {
      for (const Dim& extent : type.shape) now_.push_back(extent.evaluate(call.symbols));
    }
    for (const std::span<void* const> addresses : {call.inputs, call.outputs}) {
      if (plugin_->follows_addresses())
        std::ranges::transform(addresses, std::back_inserter(now_), std::bit_cast<int64_t, void*>);
    }
    if (!tensors_.empty() && now_ == told_) return;
    tensors_.clear();  // If the plugin refuses these shapes, it is told of the next ones whatever they are.
    const PluginTensors tensors = PluginTensors::at(types_, std::ssize(call.inputs), state_, call.symbols);
    plugin_->set_shapes(tensors);
    tensors_ = tensors.descriptions();
    told_ = now_;
  }

  std::unique_ptr<PluginAdapter> plugin_;
  IHostPlugin* host_;
  std::vector<Type> types_;
  PluginState state_;
  std::shared_ptr<Device> device_;

  std::vector<void*> inputs_;
  Ints now_, told_;                                  ///< All extents, and the addresses if the plugin follows them.
  std::vector<nvinfer1::PluginTensorDesc> tensors_;  ///< As the plugin was last told.
};

/// The engine's own plugin object, from which each context's is made.
class LoadedPlugin final : public Kernel {
 public:
  LoadedPlugin(const Problem& problem, PluginId id, std::shared_ptr<Device> device)
      : id_(std::move(id)),
        device_(std::move(device)),
        state_(PluginState::decode(problem.core()->op.as<Plugin>()->state)) {
    for (const Operand& input : problem.inputs) types_.push_back(input.type);
    for (const Operand& output : problem.outputs) types_.push_back(output.type);
    require(state_.scales.size() == types_.size(), "the saved state of the plugin {} is malformed", id_);
    in_plugin(id_, [&] { check_aliases(state_, types_, std::ssize(problem.inputs)); });

    const PluginCreator creator = find_creator(id_);
    plugin_ = in_plugin(
        id_, [&] { return creator.v2 ? restore(*creator.v2, id_, state_) : restore(*creator.v3, id_, state_); });
    if (device_->uses_host_memory() && !plugin_->host_plugin()) {
      throw Error(ErrorCode::kUnsupported, "the plugin {} runs only on a GPU, but the device is {}", id_,
                  device_->name())
          .hint("use a GPU, or give the plugin a host path by deriving it from ingot::IHostPlugin too");
    }
  }

  void run(const Invocation& /*call*/) override { bug("an engine's plugin was run"); }
  bool replayable() const override { return false; }

  std::unique_ptr<Kernel> clone() const override {
    const std::scoped_lock lock(mutex_);  // Contexts are made on any thread, which plugins do not expect.
    return in_plugin(id_, [&] { return attach_plugin(*plugin_, state_, types_, device_); });
  }

 private:
  PluginId id_;
  std::shared_ptr<Device> device_;
  PluginState state_;  ///< Outlives the plugin, which may keep pointers into it.
  std::vector<Type> types_;
  std::unique_ptr<PluginAdapter> plugin_;
  mutable std::mutex mutex_;
};

}  // namespace

void check_aliases(const PluginState& state, std::span<const Type> types, int input_count) {
  for (const auto [output, input] : std::views::enumerate(state.aliases)) {
    if (input < 0) continue;
    require(input < input_count && input_count + output < std::ssize(types) &&
                types[input].bytes() == types[input_count + output].bytes() &&
                std::ranges::count(state.aliases, input) == 1,
            "its output {} can share the memory of input {} only if they have one size, and no other output does",
            output, input);
  }
}

std::unique_ptr<Kernel> load_plugin(const Problem& problem, std::shared_ptr<Device> device) try {
  const Plugin& op = *problem.core()->op.as<Plugin>();
  return std::make_unique<LoadedPlugin>(problem, PluginId{op.name, op.version, op.name_space}, std::move(device));
} catch (const Error& error) {
  throw Error(ErrorCode::kInvalidState, "{}", error.what());
}

std::unique_ptr<Kernel> attach_plugin(PluginAdapter& plugin, const PluginState& state, std::span<const Type> types,
                                      const std::shared_ptr<Device>& device) {
  return std::make_unique<AttachedPlugin>(plugin.attach(device, state.tactic), types, state, device);
}

}  // namespace ingot
