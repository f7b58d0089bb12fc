#include "plugins/stock.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

#include "plugins/adapter.h"
#include "plugins/nms.h"

namespace ingot {
namespace {

using nvinfer1::PluginField;
using nvinfer1::PluginFieldType;

/// The fields that a plugin was created with.
class Fields {
 public:
  Fields() = default;
  explicit Fields(const nvinfer1::PluginFieldCollection& collection) {
    for (const PluginField& field : std::span(collection.fields, collection.fields ? collection.nbFields : 0)) {
      if (field.name && field.data) values_[field.name] = value_of(field);
    }
  }

  double get(const std::string& name, std::optional<double> by_default = {}) const {
    const auto found = values_.find(name);
    require(found != values_.end() || by_default, "its field '{}' is missing", name);
    return found != values_.end() ? found->second : *by_default;
  }
  float real(const std::string& name) const { return static_cast<float>(get(name)); }
  int64_t integer(const std::string& name) const { return static_cast<int64_t>(get(name)); }
  int64_t positive(const std::string& name) const {
    require(get(name) >= 1, "its field '{}' is {}, but must be positive", name, get(name));
    return integer(name);
  }

 private:
  static double value_of(const PluginField& field) {
    const auto read = [&](auto value) -> double {
      std::memcpy(&value, field.data, sizeof value);
      return value;
    };
    switch (field.type) {
      case PluginFieldType::kFLOAT32: return read(float{});
      case PluginFieldType::kFLOAT64: return read(double{});
      case PluginFieldType::kINT64: return read(int64_t{});
      case PluginFieldType::kINT32: return read(int32_t{});
      default: return read(int8_t{});
    }
  }

  std::map<std::string, double> values_;
};

std::vector<Value> lower_efficient(Builder& b, const Fields& f, std::span<const Value> inputs) {
  return efficient_nms(b,
                       {.score_threshold = f.real("score_threshold"),
                        .iou_threshold = f.real("iou_threshold"),
                        .max_boxes = f.positive("max_output_boxes"),
                        .background_class = f.integer("background_class"),
                        .sigmoid = f.get("score_activation") != 0,
                        .center_size = f.get("box_coding") != 0,
                        .class_agnostic = f.get("class_agnostic", 0) != 0},
                       inputs);
}

std::vector<Value> lower_batched_dynamic(Builder& b, const Fields& f, std::span<const Value> inputs) {
  return batched_nms(b,
                     {.score_threshold = f.real("scoreThreshold"),
                      .iou_threshold = f.real("iouThreshold"),
                      .classes = f.positive("numClasses"),
                      .top_k = f.positive("topK"),
                      .keep_top_k = f.positive("keepTopK"),
                      .background_class = f.integer("backgroundLabelId"),
                      .counts_pixels = f.get("isNormalized") == 0 && f.get("caffeSemantics", 1) != 0,
                      .clip = f.get("clipBoxes", 1) != 0},
                     inputs);
}

/// Its count is one scalar an image.
std::vector<Value> lower_batched(Builder& b, const Fields& fields, std::span<const Value> inputs) {
  std::vector<Value> results = lower_batched_dynamic(b, fields, inputs);
  results[0] = b.squeeze(results[0], 1);
  return results;
}

struct Kind {
  std::string name;
  std::vector<Value> (*lower)(Builder&, const Fields&, std::span<const Value>);
  std::vector<PluginField> fields;
};

std::vector<PluginField> declare(std::initializer_list<const char*> reals,
                                 std::initializer_list<const char*> integers) {
  std::vector<PluginField> fields;
  for (const char* name : reals) fields.emplace_back(name, nullptr, PluginFieldType::kFLOAT32, 1);
  for (const char* name : integers) fields.emplace_back(name, nullptr, PluginFieldType::kINT32, 1);
  return fields;
}

const std::array<Kind, 3>& kinds() {
  static const std::vector<PluginField> efficient =
      declare({"score_threshold", "iou_threshold"},
              {"max_output_boxes", "background_class", "score_activation", "box_coding", "class_agnostic"});
  static const std::vector<PluginField> batched = declare(
      {"scoreThreshold", "iouThreshold"}, {"shareLocation", "backgroundLabelId", "numClasses", "topK", "keepTopK",
                                           "isNormalized", "clipBoxes", "scoreBits", "caffeSemantics"});
  static const std::array<Kind, 3> all{{{"EfficientNMS_TRT", lower_efficient, efficient},
                                        {"BatchedNMS_TRT", lower_batched, batched},
                                        {"BatchedNMSDynamic_TRT", lower_batched_dynamic, batched}}};
  return all;
}

/// Only carries its fields to lower_stock_plugin. It never negotiates, runs or is saved, and says so if a client asks.
class StockPlugin final : public nvinfer1::IPluginV2 {
 public:
  StockPlugin(const Kind& kind, Fields fields, std::string name_space)
      : kind_(&kind), fields_(std::move(fields)), name_space_(std::move(name_space)) {}
  const Fields& fields() const { return fields_; }

  const char* getPluginType() const override { return kind_->name.c_str(); }
  const char* getPluginVersion() const override { return "1"; }
  void setPluginNamespace(const char* name_space) override { name_space_ = text_or_empty(name_space); }
  const char* getPluginNamespace() const override { return name_space_.c_str(); }
  int32_t getNbOutputs() const override { return 4; }
  IPluginV2* clone() const override { return new StockPlugin(*this); }
  void destroy() override { delete this; }

  nvinfer1::Dims getOutputDimensions(int32_t, const nvinfer1::Dims*, int32_t) override { return {-1, {}}; }
  bool supportsFormat(nvinfer1::DataType, nvinfer1::PluginFormat) const override { return false; }
  void configureWithFormat(const nvinfer1::Dims*, int32_t, const nvinfer1::Dims*, int32_t, nvinfer1::DataType,
                           nvinfer1::PluginFormat, int32_t) override {}
  size_t getWorkspaceSize(int32_t) const override { return 0; }
  int32_t initialize() override { return 0; }
  void terminate() override {}
  size_t getSerializationSize() const override { return 0; }
  void serialize(void*) const override {}

 private:
  const Kind* kind_;
  Fields fields_;
  std::string name_space_;
};

class StockCreator final : public nvinfer1::IPluginCreator {
 public:
  explicit StockCreator(const Kind& kind)
      : kind_(kind), names_{static_cast<int32_t>(kind.fields.size()), kind.fields.data()} {}

  const char* getPluginName() const override { return kind_.name.c_str(); }
  const char* getPluginVersion() const override { return "1"; }
  void setPluginNamespace(const char* name_space) override { name_space_ = text_or_empty(name_space); }
  const char* getPluginNamespace() const override { return name_space_.c_str(); }
  const nvinfer1::PluginFieldCollection* getFieldNames() override { return &names_; }
  nvinfer1::IPluginV2* createPlugin(const char* /*layer*/, const nvinfer1::PluginFieldCollection* fields) override {
    return new StockPlugin(kind_, fields ? Fields(*fields) : Fields(), name_space_);
  }
  nvinfer1::IPluginV2* deserializePlugin(const char*, const void*, size_t) override { return nullptr; }

 private:
  const Kind& kind_;
  nvinfer1::PluginFieldCollection names_;
  std::string name_space_;
};

}  // namespace

std::optional<std::vector<Value>> lower_stock_plugin(Builder& b, const nvinfer1::IPluginV2& plugin,
                                                     std::span<const Value> inputs) {
  // By the name's address: a client's plugin may have the same name, and may have no run-time type information.
  const auto kind = std::ranges::find(kinds(), plugin.getPluginType(), [](const Kind& k) { return k.name.c_str(); });
  if (kind == kinds().end()) return std::nullopt;
  return in_plugin({kind->name, "1"},
                   [&] { return kind->lower(b, static_cast<const StockPlugin&>(plugin).fields(), inputs); });
}

void register_stock_plugins(const std::string& name_space) {
  static std::mutex mutex;
  static std::deque<StockCreator> creators;
  const std::scoped_lock lock(mutex);
  for (const Kind& kind : kinds()) {
    if (plugin_registry().getCreator(kind.name.c_str(), "1", name_space.c_str())) continue;
    plugin_registry().registerCreator(creators.emplace_back(kind), name_space.c_str());
  }
}

}  // namespace ingot
