#include "network/layers/layers.h"
#include "network/plugin_options.h"

namespace ingot {

PluginOptions plugin_options(const LayerContext& context, const Layer& layer) {
  PluginOptions options{.for_build = context.build != nullptr, .implicit_batch = context.implicit_batch.has_value()};
  for (const NetworkTensor* output : layer.outputs) {
    options.output_magnitudes.push_back(magnitude_of(*output, context.build));
  }
  if (!context.build) return options;

  options.device = context.build->device;
  options.cache = context.build->cache;
  if (layer.precision) options.precisions.push_back(*layer.precision);
  if (context.build->int8) options.precisions.push_back(DType::i8);
  if (context.build->narrow_float) options.precisions.push_back(*context.build->narrow_float);
  return options;
}

namespace layers {
namespace {

std::vector<Value> operands_of(const Site& site) {
  std::vector<Value> operands;
  operands.reserve(site.context.inputs.size());
  for (int i = 0; i < std::ssize(site.context.inputs); ++i) operands.push_back(site.batched(site.in(i)));
  return operands;
}

}  // namespace

Results PluginV2::lower(const Site& site) const {
  return add_plugin(site.b, *plugin, operands_of(site), plugin_options(site.context, site.layer));
}

Results PluginV3::lower(const Site& site) const {
  site.require_explicit_batch();
  const std::vector<Value> operands = operands_of(site);
  const std::span all(operands);
  return add_plugin(site.b, *plugin, all.first(all.size() - shape_inputs), all.last(shape_inputs),
                    plugin_options(site.context, site.layer));
}

}  // namespace layers
}  // namespace ingot
