#include "refit.h"

#include <ingot/engine.h>

#include "network.h"
#include "timing.h"

namespace trtexec {
namespace {

std::vector<const char*> weight_names(nvinfer1::IRefitter& refitter) {
  std::vector<const char*> names(refitter.getAllWeights(0, nullptr));
  refitter.getAllWeights(static_cast<int32_t>(names.size()), names.data());
  return names;
}

}  // namespace

void refit(nvinfer1::ICudaEngine& engine, const Options& options) {
  const bool refits = !options.refit_onnx.empty() || options.run.time_refit;
  if (!refits && !options.report.dump_refit) return;
  const auto refitter = own(nvinfer1::createInferRefitter(engine, library_logger()), "refit the engine");

  if (options.report.dump_refit) {
    info("Refittable weights:");
    for (const char* name : weight_names(*refitter)) {
      info("{}: {} values", name, refitter->getWeightsPrototype(name).count);
    }
  }
  if (!refits) return;

  if (!options.refit_onnx.empty()) {
    const auto builder = own(nvinfer1::createInferBuilder(library_logger()), "create the builder");
    const auto network = load_network(*builder, options.refit_onnx, {.outputs = options.network.outputs});
    check(ingot::setWeightsFrom(*refitter, *network), "take the weights of " + options.refit_onnx);
  }
  const Stopwatch refitting;
  check(refitter->refitCudaEngine(), "refit the engine");
  info("Engine refitted in {:g} ms.", refitting.ms());
}

}  // namespace trtexec
