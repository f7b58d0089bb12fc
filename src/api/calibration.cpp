#include "api/calibration.h"

#include <algorithm>

#include "build/calibration.h"
#include "build/calibration_budget.h"

namespace ingot::api {
namespace {

struct Algorithm {
  std::string_view name;
  CalibrationMethod method;
};

Algorithm algorithm_of(nv::IInt8Calibrator& calibrator) {
  using enum nv::CalibrationAlgoType;
  switch (calibrator.getAlgorithm()) {
    case kENTROPY_CALIBRATION: return {"EntropyCalibration", {}};
    case kENTROPY_CALIBRATION_2: return {"EntropyCalibration2", {}};
    case kMINMAX_CALIBRATION: return {"MinMaxCalibration", {.entropy = false}};
    case kLEGACY_CALIBRATION: break;
  }
  const auto* legacy = dynamic_cast<const nv::IInt8LegacyCalibrator*>(&calibrator);
  require(legacy && legacy->getQuantile() > 0 && legacy->getQuantile() <= 1,
          "a legacy calibrator must be an IInt8LegacyCalibrator with a quantile above 0 and at most 1");
  return {"LegacyCalibration", {.entropy = false, .quantile = legacy->getQuantile()}};
}

/// Makes `lowering` describe the shapes of the calibrator's batches and no others.
void fix_batch_shapes(const Network& network, const Choices& choices, LowerOptions& lowering) {
  Profile profile = lowering.profiles.empty() ? Profile() : lowering.profiles.front();
  if (lowering.max_implicit_batch) {
    lowering.max_implicit_batch = choices.calibrator->getBatchSize();
    require(lowering.max_implicit_batch >= 1, "the calibrator's batch size is {}", *lowering.max_implicit_batch);
    profile = implicit_batch_profile(network, *lowering.max_implicit_batch);
  } else if (choices.calibration_profile) {
    profile = choices.calibration_profile->checked();
  }
  for (auto* entries : {&profile.shapes, &profile.values}) {
    for (auto& [name, limits] : *entries) limits.min = limits.max = limits.opt;
  }
  lowering.profiles = {profile};
}

std::optional<Batch> next_batch(nv::IInt8Calibrator& calibrator, const Graph& graph, Device& device) {
  std::vector<const char*> names;
  for (const Value input : graph.inputs()) names.push_back(input.producer<Input>()->name.c_str());
  std::vector<void*> addresses(names.size());
  if (!calibrator.getBatch(addresses.data(), names.data(), static_cast<int32_t>(names.size()))) return std::nullopt;

  Batch batch;
  for (const Value input : graph.inputs()) {
    const void* address = addresses[batch.size()];
    require(address, "the calibrator's getBatch gave no address for '{}'", names[batch.size()]);
    Blob& bytes = batch.emplace_back(Tensor::allocate(input.dtype(), typical(input.shape()))).bytes;
    device.copy(bytes.mutable_data(), address, bytes.size(), nullptr);
  }
  device.synchronize(nullptr);
  return batch;
}

CalibrationCache from_cache(std::string_view text, const Network& network, const Log& log) {
  CalibrationCache cache = read_calibration_cache(text);
  const TensorRanges& ranges = cache.tensors;
  const auto is_known = [&](const auto& entry) { return network.find_tensor(entry.first) != nullptr; };
  if (!ranges.empty() && std::ranges::none_of(ranges, is_known)) {
    throw Error(ErrorCode::kInvalidArgument, "the calibration cache names no tensor of this model; its first is '{}'",
                ranges.begin()->first)
        .hint("it is another model's: delete it to calibrate again");
  }
  log.info("The ranges come from a calibration cache, so the engine's accuracy could not be checked");
  return cache;
}

CalibrationCache from_batches(const Network& network, LowerOptions lowering, const Settings& settings,
                              const Choices& choices, const BuildOptions& options) {
  nv::IInt8Calibrator& calibrator = *choices.calibrator;
  fix_batch_shapes(network, choices, lowering);
  const auto lower = [&](const TensorRanges& ranges, bool observe) {
    LowerOptions with_ranges = lowering;
    with_ranges.ranges = ranges;
    with_ranges.observe = observe;
    if (observe) with_ranges.narrow_float = std::nullopt;
    if (lowering.max_implicit_batch) with_ranges.profiles.clear();
    return Model{std::make_shared<Graph>(network.lower(with_ranges)), lowering.profiles, settings};
  };
  const Model observed = lower({}, true);
  auto [name, method] = algorithm_of(calibrator);
  if (settings.quantized != DType::i8) method = {.entropy = false};  // FP8 has nothing to gain from clipping.
  Calibration calibration =
      calibrate(observed, [&] { return next_batch(calibrator, *observed.graph, *options.device); }, method, options);

  // The ranges are rounded as the cache rounds them, so that a later build from it gives the same engine.
  CalibrationCache cache = read_calibration_cache(write_calibration_cache({calibration.ranges}, name));
  Model model = lower(cache.tensors, false);
  bind_layers(calibration.layers, *model.graph, method);
  set_calibrated_layers(model.settings, calibration.layers);
  cache.layers =
      settings.random_calibration
          ? calibration.layers
          : layers_within_budget(model, calibration.held_out, choices.max_error.value_or(kDefaultMaxError), options);
  const std::string text = write_calibration_cache(cache, name);
  calibrator.writeCalibrationCache(text.data(), text.size());
  return cache;
}

}  // namespace

TensorRanges calibrated_ranges(const Network& network, const LowerOptions& lowering, Settings& settings,
                               const Choices& choices, const BuildOptions& options) {
  size_t size = 0;
  const auto* text = static_cast<const char*>(choices.calibrator->readCalibrationCache(size));
  CalibrationCache cache = text && size > 0 ? from_cache({text, size}, network, options.log)
                                            : from_batches(network, lowering, settings, choices, options);
  set_calibrated_layers(settings, cache.layers);
  return std::move(cache.tensors);
}

}  // namespace ingot::api
