#include "network.h"

#include <NvOnnxParser.h>

#include "tensor.h"

namespace trtexec {
namespace {

using nvinfer1::ILayer;
using nvinfer1::INetworkDefinition;
using nvinfer1::ITensor;

/// The API's lists are pairs of a count and a getter.
template <class Owner, class Item>
std::vector<Item*> list_of(const Owner& owner, int32_t (Owner::*count)() const noexcept,
                           Item* (Owner::*get)(int32_t) const noexcept) {
  std::vector<Item*> items((owner.*count)());
  for (int32_t i = 0; i < std::ssize(items); ++i) items[i] = (owner.*get)(i);
  std::erase(items, nullptr);
  return items;
}

template <class Item>
std::vector<std::string> names_of(const std::vector<Item*>& items) {
  std::vector<std::string> names;
  for (const Item* item : items) names.emplace_back(item->getName());
  return names;
}

void parse(INetworkDefinition& network, const std::string& path, const NetworkOptions& options) {
  const auto parser = own(nvonnxparser::createParser(network, library_logger()), "create the ONNX parser");
  const auto names = std::ranges::to<std::vector>(std::views::transform(options.outputs, &std::string::c_str));
  if (!names.empty()) parser->setOutputs(names.data(), static_cast<int32_t>(names.size()));
  if (options.plugin_override) parser->setFlag(nvonnxparser::OnnxParserFlag::kENABLE_PLUGIN_OVERRIDE);
  check(parser->parseFromFile(path.c_str(), static_cast<int32_t>(Severity::kWARNING)), "import " + path);
}

void mark_debug_tensors(INetworkDefinition& network, const std::vector<ILayer*>& layers,
                        const std::vector<std::string>& patterns) {
  if (patterns.empty()) return;
  std::vector<ITensor*> tensors;
  for (const ILayer* layer : layers) {
    std::ranges::copy(list_of(*layer, &ILayer::getNbOutputs, &ILayer::getOutput), std::back_inserter(tensors));
  }
  for (const std::string& pattern : patterns) {
    require_known("--markDebug", pattern, "inner tensor", names_of(tensors));
    for (ITensor* tensor : tensors) {
      if (matches(pattern, tensor->getName()) && !tensor->isNetworkOutput()) network.markOutput(*tensor);
    }
  }
}

void set_formats(std::string_view flag, const std::vector<ITensor*>& tensors, const std::vector<IoFormat>& formats) {
  if (formats.empty()) return;
  const bool one_for_all = formats.size() == 1 && tensors.size() != 1;
  require(one_for_all || formats.size() == tensors.size(), "{} has {} entries, but needs one, or one for each of '{}'",
          flag, formats.size(), fmt::join(names_of(tensors), "', '"));
  for (size_t i = 0; i < tensors.size(); ++i) {
    const IoFormat& format = formats[one_for_all ? 0 : i];
    ITensor& tensor = *tensors[i];
    tensor.setAllowedFormats(format.formats);
    if (!format.type) continue;
    // Token ids in FP16 would be wrong from 2049 on, and so would fractions in an integer type.
    if (one_for_all && is_float(*format.type) != is_float(tensor.getType())) {
      info("{} leaves '{}' as {}; give an entry for each tensor to change it", flag, tensor.getName(),
           name_of(tensor.getType()));
    } else {
      tensor.setType(*format.type);
    }
  }
}

void pin_output_types(ILayer& layer, const std::vector<DataType>& types) {
  const int outputs = layer.getNbOutputs();
  require(types.size() == 1 || std::ssize(types) == outputs, "--layerOutputTypes gives {} types for '{}', which has {}",
          types.size(), layer.getName(), outputs);
  for (int i = 0; i < outputs; ++i) layer.setOutputType(i, types[types.size() == 1 ? 0 : i]);
}

void pin_layers(const std::vector<ILayer*>& layers, const NetworkOptions& options) {
  const std::vector<std::string> names = names_of(layers);
  require_known("--layerPrecisions", options.layer_precisions, "layer", names);
  require_known("--layerOutputTypes", options.layer_output_types, "layer", names);
  for (ILayer* layer : layers) {
    if (const auto* type = lookup(options.layer_precisions, layer->getName())) layer->setPrecision(*type);
    if (const auto* types = lookup(options.layer_output_types, layer->getName())) pin_output_types(*layer, *types);
  }
}

}  // namespace

std::unique_ptr<INetworkDefinition> load_network(nvinfer1::IBuilder& builder, const std::string& path,
                                                 const NetworkOptions& options) {
  using enum nvinfer1::NetworkDefinitionCreationFlag;
  const auto flags = bit(kEXPLICIT_BATCH) | (options.strongly_typed ? bit(kSTRONGLY_TYPED) : 0);
  auto network = own(builder.createNetworkV2(flags), "create a network");
  parse(*network, path, options);
  return network;
}

void edit_network(INetworkDefinition& network, const NetworkOptions& options) {
  using Network = INetworkDefinition;
  set_formats("--inputIOFormats", list_of(network, &Network::getNbInputs, &Network::getInput), options.input_formats);
  set_formats("--outputIOFormats", list_of(network, &Network::getNbOutputs, &Network::getOutput),
              options.output_formats);
  if (options.debug_tensors.empty() && options.layer_precisions.empty() && options.layer_output_types.empty()) return;
  const std::vector<ILayer*> layers = list_of(network, &Network::getNbLayers, &Network::getLayer);
  mark_debug_tensors(network, layers, options.debug_tensors);
  pin_layers(layers, options);
}

}  // namespace trtexec
