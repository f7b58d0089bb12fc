#include <nanobind/stl/pair.h>

#include "binding.h"

namespace ingot::python {

void bind_refitter(nb::module_& module) {
  const auto create = [](ICudaEngine& engine, ILogger& logger) {
    return call_ingot([&] { return created(createInferRefitter(engine, logger)); });
  };
  const auto get_all_weights = [](IRefitter& self) {
    std::vector<const char*> names(self.getAllWeights(0, nullptr));
    self.getAllWeights(static_cast<int32_t>(names.size()), names.data());
    return std::vector<std::string>(names.begin(), names.end());
  };
  const auto get_all = [](IRefitter& self) {
    std::vector<const char*> layers(self.getAll(0, nullptr, nullptr));
    std::vector<WeightsRole> roles(layers.size());
    self.getAll(static_cast<int32_t>(layers.size()), layers.data(), roles.data());
    return std::pair(std::vector<std::string>(layers.begin(), layers.end()), roles);
  };
  const auto set_named_weights = [](IRefitter& self, const char* name, const HeldWeights& held,
                                    TensorLocation location) {
    return self.setNamedWeights(name, held.weights, location);
  };
  const auto set_weights = [](IRefitter& self, const char* layer, WeightsRole role, const HeldWeights& held) {
    return self.setWeights(layer, role, held.weights);
  };
  const auto get_weights = [](const IRefitter& self, const char* name) {
    return python_class("weights", "Weights")(to_array(call_ingot([&] { return self.getNamedWeights(name); })));
  };
  const auto get_prototype = [](const IRefitter& self, const char* name) {
    const Weights prototype = call_ingot([&] { return self.getWeightsPrototype(name); });
    return python_class("weights", "Weights")(prototype.type, 0, prototype.count);
  };
  using Names = std::vector<std::string>;
  ApiClass<IRefitter> refitter(module, "Refitter");
  refitter.type.def(nb::new_(create), "engine"_a, "logger"_a, nb::keep_alive<0, 2>(), nb::keep_alive<0, 3>());
  refitter.method("get_all_weights", get_all_weights)
      .method("get_all", get_all)
      .method("get_missing_weights", [](const IRefitter&) { return Names(); })
      .method("get_missing", [](const IRefitter&) { return std::pair(Names(), std::vector<WeightsRole>()); })
      .method("set_named_weights", set_named_weights, "name"_a, "weights"_a, "location"_a = TensorLocation::kHOST)
      .method("set_weights", set_weights, "layer_name"_a, "role"_a, "weights"_a)
      .method("unset_named_weights", &IRefitter::unsetNamedWeights, "weights_name"_a)
      .method("refit_cuda_engine", &IRefitter::refitCudaEngine)
      .method(
          "refit_cuda_engine_async", [](IRefitter& self, Address) { return self.refitCudaEngine(); }, "stream_handle"_a)
      .unguarded("get_named_weights", get_weights, "weights_name"_a)
      .unguarded("get_weights_prototype", get_prototype, "weights_name"_a)
      .getter("logger", &IRefitter::getLogger)
      .hint("weights_validation", true)
      .hint("max_threads", 1)
      .error_recorder();
  allow_with(refitter.type);
}

}  // namespace ingot::python
