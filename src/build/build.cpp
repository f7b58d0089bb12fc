#include "build/build.h"

#include <fmt/ranges.h>

#include "build/plan_model.h"
#include "ir/rewrite.h"
#include "runtime/placed_device.h"
#include "support/disk_cache.h"
#include "support/error.h"
#include "support/hash.h"

namespace ingot {
namespace {

constexpr int64_t kPlanCacheBytes = int64_t{4} << 30;

std::vector<std::string> targets_of(const BuildOptions& options) {
  invariant(options.device || !options.targets.empty(), "a build has neither a device nor a target");
  return options.targets.empty() ? std::vector{options.device->backend().target()} : options.targets;
}

/// The engine, if `file` has plans that work on the device. Otherwise null, and `reason` says why.
std::shared_ptr<Engine> try_plans(const EngineFile& file, const EngineFile& source, const Placement& placement,
                                  const Log& log, std::string& reason) try {
  const std::string target = placement.device->backend().target();
  std::vector<Plan> plans = source.plans(target);
  if (!plans.empty()) return std::make_shared<Engine>(file, std::move(plans), placement, log);

  std::vector<std::string> others;
  for (const EngineFile::Part& part : source.parts()) {
    if (part.target.empty()) continue;
    others.push_back(part.release == plan_release() ? part.target
                                                    : fmt::format("{} with Ingot {}", part.target, part.release));
  }
  if (others.empty()) others.emplace_back("no target");
  reason = fmt::format("the engine was built for {}, not for {} with Ingot {}", fmt::join(others, " and "), target,
                       plan_release());
  return nullptr;
} catch (const Error& error) {
  // No other plan would find the memory, or a plugin that is missing or fails.
  if (error.code() == ErrorCode::kOutOfMemory || error.code() == ErrorCode::kInvalidState) throw;
  reason = error.what();
  return nullptr;
}

std::shared_ptr<Engine> plan_again(const EngineFile& file, const Placement& placement, const Log& log,
                                   std::string_view reason) {
  const std::string target = placement.device->backend().target();
  const DiskCache cache("plans", kPlanCacheBytes);
  const std::string key =
      digest(fmt::format("{} {} {} {}", file.model_digest(), plan_release(), target, placement.device->name()));
  if (const std::optional<Blob> kept = cache.find(key)) {
    std::string stale;
    if (auto engine = try_plans(file, EngineFile::read(*kept), placement, log, stale)) {
      log.info("{}; using the untuned plan from the cache folder", reason);
      return engine;
    }
  }

  const Model model = file.model();
  log.warning("{}; planning it again for {}, without tuning. To tune it: trtexec --loadEngine=OLD --saveEngine=NEW",
              reason, placement.device->name());
  const std::vector<Plan> plans =
      plan_model(model, target, {.device = placed_device(placement), .level = 0, .log = log});
  auto engine = std::make_shared<Engine>(file, plans, placement, log);
  EngineFile kept(file.manifest(), nullptr);
  kept.set_plans(plans);
  cache.insert(key, kept.serialize());
  return engine;
}

void collect_weights(const Graph& graph, std::map<std::string, Tensor>& weights) {
  for (const Node* node : graph.nodes()) {
    const auto* constant = node->op.as<Constant>();
    if (constant && !constant->name.empty()) weights.try_emplace(constant->name, constant->value);
    for (const Region& region : node->op.regions()) collect_weights(*region, weights);
  }
}

Graph with_weights(const Graph& graph, const std::map<std::string, Tensor>& weights) {
  return rewrite(graph, [&](Builder& b, const Node& node, std::span<const Value> /*inputs*/) -> std::vector<Value> {
    const auto* old = node.op.as<Constant>();
    const auto found = old ? weights.find(old->name) : weights.end();
    if (found == weights.end()) return {};
    const Tensor& given = found->second;
    require(given.dtype == old->value.dtype && given.bytes.size() == old->value.bytes.size(),
            "the weights '{}' are {} values of {}, but were given as {} of {}", old->name, old->value.count(),
            old->value.dtype, given.count(), given.dtype);
    return {b.constant({given.dtype, old->value.shape, given.bytes.owned()}, old->name)};
  });
}

}  // namespace

EngineFile build_engine(const Model& model, const BuildOptions& options) {
  std::optional<EngineFile> file;
  for (const std::string& target : targets_of(options)) {
    const std::vector<Plan> plans = plan_model(model, target, options);
    if (!file) {
      Manifest manifest = manifest_of(plans);
      manifest.settings = model.settings;
      file.emplace(std::move(manifest), options.plan_only ? nullptr : model.graph.get());
    }
    file->set_plans(plans);
  }
  return *std::move(file);
}

EngineFile retune_engine(const EngineFile& file, const BuildOptions& options) {
  const Model model = file.model();
  EngineFile tuned = file;
  for (const std::string& target : targets_of(options)) tuned.set_plans(plan_model(model, target, options));
  if (options.plan_only) tuned.remove_model();
  return tuned;
}

std::shared_ptr<Engine> load_engine(EngineFile file, const Placement& placement, const Log& log) {
  if (file.manifest().settings.random_calibration) {
    log.warning("this engine was calibrated on random data: it is good for timing only, and its results are wrong");
  }
  std::string reason;
  if (auto engine = try_plans(file, file, placement, log, reason)) return engine;
  if (!file.has_model()) {
    throw Error(ErrorCode::kUnsupported, "{}", reason)
        .hint("it was built with --planOnly, so it cannot be planned again; rebuild it from the model");
  }
  // A reason's own hint no longer applies.
  return plan_again(file, placement, log, reason.substr(0, reason.find('\n')));
}

std::map<std::string, Tensor> named_weights(const Model& model) {
  std::map<std::string, Tensor> weights;
  collect_weights(*model.graph, weights);
  return weights;
}

void refit_engine(Engine& engine, const std::map<std::string, Tensor>& weights) {
  Model model = engine.model();
  const std::map<std::string, Tensor> known = named_weights(model);
  for (const auto& [name, tensor] : weights)
    require(known.contains(name), "the engine has no weights named '{}'", name);
  model.graph = std::make_shared<Graph>(with_weights(*model.graph, weights));

  std::vector<std::shared_ptr<const Plan>> precedents;
  precedents.reserve(model.profiles.size());
  for (int profile = 0; profile < model.profiles.size(); ++profile) precedents.push_back(engine.plan(profile));
  const std::shared_ptr<Device> device = placed_device(engine.placement());
  std::vector<Plan> plans =
      plan_model(model, device->backend().target(), {.device = device, .level = 0, .log = engine.log()}, precedents);
  // Plans for other targets hold the old weights, so they are dropped.
  engine.replace(EngineFile(engine.manifest(), model.graph.get()), std::move(plans));
}

}  // namespace ingot
