#include "build/plan_model.h"

#include "backends/cuda/library.h"
#include "backends/devices.h"
#include "backends/reference/host_device.h"
#include "build/calibration_cache.h"
#include "build/specialize.h"
#include "passes/quantize.h"
#include "plan/variants.h"
#include "runtime/device_choice.h"
#include "support/error.h"

namespace ingot {
namespace {

/// AVX2 adds two products of bytes in 16 bits, which weights of 7 bits cannot overflow.
constexpr int kLargestWeightWithoutVnni = 63;

bool is_gpu(std::string_view target) { return target != "cpu" && target != "reference"; }

std::shared_ptr<const Backend> backend_for(const std::string& target, std::shared_ptr<Device> device) {
  if (!device && is_gpu(target)) return cuda_backend(target);
  if (!device) device = device_named(target);
  return {device, &device->backend()};
}

size_t weight_bytes(const Graph& graph) {
  size_t bytes = 0;
  for (const Node* node : graph.nodes()) {
    if (const auto* constant = node->op.as<Constant>()) bytes += constant->value.bytes.size();
    for (const Region& region : node->op.regions()) bytes += weight_bytes(*region);
  }
  return bytes;
}

void require_room_for_weights(const Graph& graph, Device& device) {
  const size_t needed = weight_bytes(graph), free = device.free_bytes();
  try {
    // A client's allocator may have memory that the device counts as taken.
    if (needed > free) device.free(device.allocate(needed));
  } catch (const Error&) {
    throw Error(ErrorCode::kOutOfMemory, "the weights need {} bytes, but {} has {} free", needed, device.name(), free)
        .hint("use --fp16, free some of its memory, or build for it from elsewhere with --targetArch");
  }
}

}  // namespace

/// Narrow types save a GPU time. The CPU computes in f32, unless it has instructions for them.
PassOptions pass_options(const Model& model, const std::string& target, const Log& log) {
  const Settings& settings = model.settings;
  const bool narrows = is_gpu(target) || settings.imitate_gpu;
  const auto cpu_multiplies = [&](DType dtype) { return target == "cpu" && host_multiplies(dtype); };
  PassOptions options{
      .native_f16 = narrows, .native_bf16 = (narrows && target != "sm_75") || cpu_multiplies(DType::bf16), .log = log};
  if (settings.narrow_float == DType::f16 ? options.native_f16 : options.native_bf16) {
    options.narrow_float = settings.narrow_float;
  }
  options.quantized = settings.quantized;
  if (settings.quantized) options.layers = passes::layers_that_fit(*model.graph, calibrated_layers(settings));
  options.rounds_like_gpu = narrows;
  if (target == "cpu" && !narrows && !cpu_multiplies(DType::i8)) options.largest_weight = kLargestWeightWithoutVnni;
  if (is_gpu(target) || cpu_multiplies(DType::i8)) options.byte_products = {DType::i8, DType::u8};
  if (is_gpu(target)) options.byte_products.push_back(DType::f8e4m3);
  return options;
}

std::vector<Plan> plan_model(const Model& model, const std::string& target, const BuildOptions& options,
                             std::span<const std::shared_ptr<const Plan>> precedents) {
  const bool is_here = options.device && options.device->backend().target() == target;
  const std::shared_ptr<Device> device = is_here ? options.device : nullptr;
  const std::shared_ptr<const Backend> backend = backend_for(target, device);
  PlanOptions plan_options{.tactics = model.settings.tactics,
                           .level = options.level,
                           .max_lanes = model.settings.max_lanes,
                           .device = device.get(),
                           .cache = options.cache,
                           .progress = options.progress,
                           .log = options.log};

  // All profiles are checked before any is planned, which takes far longer.
  const std::vector<Profile> profiles = model.profiles.empty() ? std::vector<Profile>(1) : model.profiles;
  std::vector<Graph> graphs;
  for (const Profile& profile : profiles) {
    try {
      graphs.push_back(specialize(*model.graph, profile));
    } catch (const Error& error) {
      throw profiles.size() > 1 ? error.within(fmt::format("profile {}", graphs.size())) : error;
    }
  }

  std::vector<Plan> plans;
  ConstantPool pool;
  plan_options.known_constants = &pool;
  for (const Graph& graph : graphs) {
    if (options.progress) options.progress("optimizing", 0, 1);
    const Graph optimized = optimize(graph, pass_options(model, target, options.log));
    if (options.progress) options.progress("optimizing", 1, 1);
    if (device && !device->uses_host_memory()) require_room_for_weights(optimized, *device);
    if (!precedents.empty()) plan_options.precedent = precedents[plans.size()].get();
    Plan& plan = plans.emplace_back(make_plan(optimized, *backend, plan_options));
    for (Blob& constant : plan.constants) constant = pool.intern(constant);
    // The CPU's kernels work out their tiles anew for each shape.
    if (is_gpu(target)) add_variants(plan, optimized, *backend, plan_options, pool);
  }
  if (is_gpu(target) && device && options.level > 0) {
    for (const std::string& reason : cuda::outdated_libraries()) options.log.warning("{}; it was passed over", reason);
  }
  return plans;
}

}  // namespace ingot
