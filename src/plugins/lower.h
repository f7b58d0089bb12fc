#pragma once

// How a client's plugin becomes part of a graph.

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/builder.h"
#include "plan/device.h"
#include "plan/timing_cache.h"

namespace nvinfer1 {
class IPluginV2;
class IPluginV3;
}  // namespace nvinfer1

namespace ingot {

struct PluginOptions {
  /// False while only the outputs' types are wanted: the plugin is then neither configured nor serialized.
  /// When true, the ranges of the inputs' symbols must span the profiles, since the plugin is told them.
  bool for_build = false;
  /// The user's pin first, or what the builder's flags allow, best first. The tensors' own dtypes are always tried.
  std::vector<DType> precisions;
  /// The largest magnitude of each output, where known. With Notes::magnitude of the inputs, these allow i8.
  std::vector<std::optional<double>> output_magnitudes;
  /// Axis 0 of every input is the implicit batch. Static V2 plugins never see axis 0 in either mode.
  bool implicit_batch = false;
  std::shared_ptr<Device> device;  ///< To time a V3 plugin's tactics on. Without one, the first is taken.
  TimingCache* cache = nullptr;    ///< Remembers the winners.
};

/// Negotiates dtypes and formats with a clone of `plugin`, adds its node and any casts around it, and returns its
/// outputs in the dtypes that it declares for these inputs. The graph keeps no reference to the plugin.
std::vector<Value> add_plugin(Builder& b, const nvinfer1::IPluginV2& plugin, std::span<const Value> inputs,
                              const PluginOptions& options);
/// The elements of `shape_inputs` must be known as expressions.
std::vector<Value> add_plugin(Builder& b, nvinfer1::IPluginV3& plugin, std::span<const Value> inputs,
                              std::span<const Value> shape_inputs, const PluginOptions& options);

}  // namespace ingot
