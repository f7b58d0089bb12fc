#include "plugins/kernel.h"

#include <algorithm>
#include <mutex>

#include "plugins/adapter.h"

namespace ingot {
namespace {

class AttachedPlugin final : public Kernel {
 public:
  AttachedPlugin(std::unique_ptr<PluginAdapter> plugin, std::span<const Type> types, std::vector<float> scales,
                 bool on_host)
      : plugin_(std::move(plugin)),
        host_(on_host ? plugin_->host_plugin() : nullptr),
        types_(types.begin(), types.end()),
        scales_(std::move(scales)) {
    require(host_ || !on_host, "its clone does not implement ingot::IHostPlugin");
  }

  void run(const Invocation& call) override {
    call_plugin([&] {
      follow_shapes(call);
      if (!host_) return plugin_->enqueue(tensors_, call);
      require_success(host_->enqueueOnHost(tensors_.data(), tensors_.data() + call.inputs.size(), call.inputs.data(),
                                           call.outputs.data(), call.workspace),
                      "enqueueOnHost");
    });
  }

  std::unique_ptr<Kernel> clone() const override { bug("a context's plugin was cloned"); }
  bool replayable() const override { return false; }

 private:
  bool has_shapes(std::span<const int64_t> symbols) const {
    return std::ranges::equal(types_, tensors_, [&](const Type& type, const nvinfer1::PluginTensorDesc& tensor) {
      return std::ranges::equal(type.shape, std::span(tensor.dims.d, tensor.dims.nbDims), {},
                                [&](const Dim& extent) { return extent.evaluate(symbols); });
    });
  }

  void follow_shapes(const Invocation& call) {
    if (has_shapes(call.symbols)) return;
    tensors_.clear();  // If the plugin refuses these shapes, it is told of the next ones whatever they are.
    const PluginTensors now = PluginTensors::at(types_, std::ssize(call.inputs), scales_, call.symbols);
    plugin_->set_shapes(now);
    tensors_ = now.descriptions();
  }

  std::unique_ptr<PluginAdapter> plugin_;
  IHostPlugin* host_;
  std::vector<Type> types_;
  std::vector<float> scales_;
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

std::unique_ptr<Kernel> load_plugin(const Problem& problem, std::shared_ptr<Device> device) try {
  const Plugin& op = *problem.core()->op.as<Plugin>();
  return std::make_unique<LoadedPlugin>(problem, PluginId{op.name, op.version, op.name_space}, std::move(device));
} catch (const Error& error) {
  throw Error(ErrorCode::kInvalidState, "{}", error.what());
}

std::unique_ptr<Kernel> attach_plugin(PluginAdapter& plugin, const PluginState& state, std::span<const Type> types,
                                      const std::shared_ptr<Device>& device) {
  return std::make_unique<AttachedPlugin>(plugin.attach(device, state.tactic), types, state.scales,
                                          device->uses_host_memory());
}

}  // namespace ingot
