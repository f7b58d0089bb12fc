#include "passes/pipeline.h"

#include <algorithm>

#include "passes/match.h"
#include "passes/passes.h"
#include "passes/quantize.h"
#include "passes/simplify.h"

namespace ingot {
namespace {

using namespace passes;

/// Patterns are recovered while they still have the shapes that exporters give them. Weights are folded where a later
/// pass has to see their values.
constexpr Graph (*kRewrites[])(const Graph&) = {
    fold_constants, recover_activations, recover_normalizations, recover_attention,  sink_views, shrink_to_slices,
    fold_affine,    merge_summands,      merge_siblings,         hoist_over_concats, sink_views, fold_constants};

}  // namespace

std::optional<DType> exported_precision(const Graph& graph) {
  for (const Node* node : graph.nodes()) {
    for (const Region& region : node->op.regions()) {
      if (const auto dtype = exported_precision(*region)) return dtype;
    }
    if (!is_product(node->op)) continue;
    const DType dtype = node->inputs[0].dtype();
    if (dtype == DType::f16 || dtype == DType::bf16) return dtype;
  }
  return std::nullopt;
}

Graph restructure(const Graph& graph, const PassOptions& options, bool pin_wide) {
  Graph result = transform_regions(graph, [&](const Graph& region) { return restructure(region, options, pin_wide); });
  result = widen_floats(result, pin_wide);
  // A model's own quantization goes first, while its weights are still levels. Ours needs the final weights.
  result = lower_quantization(hoist_quantization(result), options);
  for (const auto pass : kRewrites) result = simplify(pass(result));
  if (options.quantized) result = fold_constants(simplify(sink_views(insert_quantization(result, options))));
  return has_byte_products(result) ? fold_constants(fold_requantization(result, options)) : std::move(result);
}

Graph optimize(const Graph& graph, const PassOptions& options) {
  PassOptions precision = options;
  if (!options.narrow_float) precision.narrow_float = exported_precision(graph);
  return narrow_floats(restructure(graph, options, precision.narrow_float != options.narrow_float), precision);
}

}  // namespace ingot
