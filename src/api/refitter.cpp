#include <ranges>

#include "api/engine.h"
#include "build/build.h"
#include "ingot/engine.h"
#include "network/conversions.h"
#include "network/network.h"

namespace ingot::api {
namespace {

class Refitter final : public Reporting<nv::IRefitter> {
 public:
  Refitter(std::shared_ptr<SharedEngine> shared, nv::ILogger& logger)
      : Reporting(Reporter(logger)), shared_(std::move(shared)), current_(named_weights(shared_->engine->model())) {
    for (const std::string& name : std::views::keys(current_)) {
      if (auto owner = owner_of_weights(name)) owners_.push_back(*owner);
    }
  }

  bool take_weights_of(const Network& network) noexcept {
    return attempt("setWeightsFrom", [&] {
      const Manifest& manifest = shared_->manifest();
      LowerOptions options{.profiles = Packings(manifest.settings).plain(manifest.profiles)};
      if (shared_->has_implicit_batch()) options = {.max_implicit_batch = manifest.settings.max_batch_size};
      const auto offered = named_weights({std::make_shared<Graph>(network.lower(options))});
      for (const std::string& name : std::views::keys(current_)) {
        require(offered.contains(name), "the network has no weights named '{}', as the engine has", name);
        stage(name, offered.at(name));
      }
    });
  }

  nv::ILogger* getLogger() const noexcept override { return &reporter().logger(); }

  int32_t getAllWeights(int32_t capacity, const char** names) noexcept override {
    for (const auto& [i, name] : std::views::enumerate(std::views::keys(current_))) {
      if (names && i < capacity) names[i] = name.c_str();
    }
    return static_cast<int32_t>(current_.size());
  }
  nv::Weights getWeightsPrototype(const char* name) const noexcept override {
    return attempt(__func__, nv::Weights{nv::DataType::kFLOAT, nullptr, -1}, [&] {
      const Tensor& old = current(text_of(name));
      return nv::Weights{to_data_type(old.dtype), nullptr, old.count()};
    });
  }
  bool setNamedWeights(const char* name, nv::Weights weights) noexcept override {
    return attempt(__func__, [&] { stage(text_of(name), to_tensor(weights)); });
  }
  bool setNamedWeights(const char* name, nv::Weights weights, nv::TensorLocation location) noexcept override {
    if (location == nv::TensorLocation::kHOST) return setNamedWeights(name, weights);
    return attempt(__func__, [&] {
      require(weights.type != nv::DataType::kINT4, "INT4 weights must be in host memory");
      const Tensor there = to_tensor(weights);
      Tensor here = Tensor::allocate(there.dtype, there.shape);
      Device& device = *shared_->engine->placement().device;
      device.copy(here.bytes.mutable_data(), there.bytes.data(), there.bytes.size(), nullptr);
      device.synchronize(nullptr);
      stage(text_of(name), std::move(here));
    });
  }
  nv::Weights getNamedWeights(const char* name) const noexcept override {
    return attempt(__func__, [&] {
      const auto found = staged_.find(std::string(text_of(name)));
      require(found != staged_.end(), "no weights have been set for '{}'", name);
      return to_weights(found->second);
    });
  }
  bool unsetNamedWeights(const char* name) noexcept override {
    return attempt(__func__, [&] { return staged_.erase(std::string(text_of(name))) > 0; });
  }

  int32_t getAll(int32_t capacity, const char** layers, nv::WeightsRole* roles) noexcept override {
    for (const auto& [i, owner] : std::views::enumerate(owners_)) {
      if (layers && i < capacity) layers[i] = owner.first.c_str();
      if (roles && i < capacity) roles[i] = owner.second;
    }
    return static_cast<int32_t>(owners_.size());
  }
  bool setWeights(const char* layer, nv::WeightsRole role, nv::Weights weights) noexcept override {
    return attempt(__func__, [&] { stage(default_weights_name(text_of(layer), role), to_tensor(weights)); });
  }

  bool refitCudaEngine() noexcept override {
    return attempt(__func__, [&] { refit_engine(*shared_->engine, staged_); });
  }

 private:
  const Tensor& current(std::string_view name) const {
    const auto found = current_.find(std::string(name));
    if (found != current_.end()) return found->second;
    throw Error(ErrorCode::kInvalidArgument, "the engine has no weights named '{}'", name)
        .hint("IRefitter::getAllWeights lists them");
  }

  void stage(std::string_view name, Tensor weights) {
    const Tensor& old = current(name);
    require(weights.dtype == old.dtype && weights.count() == old.count(), "'{}' has {} values of {}, not {} of {}",
            name, old.count(), old.dtype, weights.count(), weights.dtype);
    weights.bytes = weights.bytes.owned();
    staged_[std::string(name)] = std::move(weights);
  }

  std::shared_ptr<SharedEngine> shared_;
  std::map<std::string, Tensor> current_, staged_;
  std::vector<std::pair<std::string, nv::WeightsRole>> owners_;
};

}  // namespace
}  // namespace ingot::api

nvinfer1::IRefitter* ingotCreateRefitter(nvinfer1::ICudaEngine* engine, nvinfer1::ILogger* logger) noexcept {
  using namespace ingot::api;
  return Reporter(*logger).attempt("createInferRefitter", [&] { return new Refitter(shared_of(*engine), *logger); });
}

bool ingot::setWeightsFrom(nvinfer1::IRefitter& refitter, nvinfer1::INetworkDefinition& network) noexcept {
  return static_cast<api::Refitter&>(refitter).take_weights_of(network.ingotNetwork());
}
