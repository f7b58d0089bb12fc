#include "json.h"

#include <nlohmann/json.hpp>

namespace trtexec {
namespace {

using Json = nlohmann::ordered_json;

/// A model's names need not be valid UTF-8.
std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string array_of(const std::vector<std::string>& rows) { return fmt::format("[\n{}\n]\n", fmt::join(rows, ",\n")); }

std::vector<Operand> parse_operands(const Json& list) {
  std::vector<Operand> operands;
  for (const Json& json : list) {
    operands.push_back({.shape = json.at("Dimensions"),
                        .memory = json.at("Memory"),
                        .buffer = json.at("Buffer"),
                        .offset = json.value("Offset", int64_t{0}),
                        .bytes = json.at("Bytes")});
  }
  return operands;
}

Json shape_list(const std::vector<Operand>& operands) {
  Json shapes = Json::array();
  for (const Operand& operand : operands) shapes.push_back(operand.shape);
  return shapes;
}

Json report_row(const Report& report, size_t index) {
  const Layer& layer = report.profile.layers[index];
  Json row;
  row["name"] = layer.name;
  row["type"] = layer.type;
  row["precision"] = layer.precision;
  row["tactic"] = layer.tactic;
  row["shapes"] = layer.shapes();
  row["sources"] = layer.sources;
  row["producers"] = report.producers[index];
  row["roofline"] = report.roofline[index];
  row["ms"] = layer.median_ms;
  if (layer.baseline_ms) row["baselineMs"] = *layer.baseline_ms;
  row["verdict"] = layer.is_slower() ? "slower" : layer.is_faster() ? "faster" : "muted";
  return row;
}

}  // namespace

std::vector<Layer> parse_layers(std::string_view text) {
  const Json description = Json::parse(text);
  std::vector<Layer> layers;
  for (const Json& json : description.at("Layers")) {
    layers.push_back({.name = json.at("Name"),
                      .type = json.at("LayerType"),
                      .precision = json.at("Precision"),
                      .tactic = json.at("TacticName"),
                      .kernel = json.value("Kernel", Shape()),
                      .inputs = parse_operands(json.at("Inputs")),
                      .outputs = parse_operands(json.at("Outputs")),
                      .sources = json.at("Sources"),
                      .flops = json.value("Flops", 0.0)});
  }
  return layers;
}

Baseline parse_baseline(std::string_view text) {
  Baseline baseline;
  try {
    for (const Json& row : Json::parse(text)) {
      if (row.contains("count")) continue;
      baseline.push_back({row.at("name"), row.at(row.contains("medianMs") ? "medianMs" : "averageMs")});
    }
  } catch (const Json::exception& error) {
    fail("{}", error.what());
  }
  require(!baseline.empty(), "it lists no layers");
  return baseline;
}

std::string to_json(const NamedTensors& tensors) {
  std::vector<std::string> rows;
  for (const auto& [name, tensor] : tensors) {
    rows.push_back(fmt::format(R"({{"name": {}, "dimensions": "{}", "values": {}}})", dump(name),
                               fmt::join(tensor.shape, "x"), to_json(tensor)));
  }
  return array_of(rows);
}

std::string to_json(const Profile& profile) {
  const double total_ms = profile.total_ms();
  std::vector<std::string> rows = {fmt::format(R"({{"count": {}}})", profile.iterations)};
  for (const Layer& layer : profile.layers) {
    Json row;
    row["name"] = layer.name;
    row["timeMs"] = layer.total_ms;
    row["averageMs"] = layer.total_ms / profile.iterations;
    row["medianMs"] = layer.median_ms;
    row["percentage"] = percent_of(layer.total_ms, total_ms);
    row["Name"] = layer.name;
    row["Type"] = layer.type;
    row["Precision"] = layer.precision;
    row["InputShapes"] = shape_list(layer.inputs);
    row["OutputShapes"] = shape_list(layer.outputs);
    row["Kernel"] = layer.kernel;
    row["Tactic"] = layer.tactic;
    row["OnnxNodes"] = layer.sources;
    rows.push_back(dump(row));
  }
  return array_of(rows);
}

std::string to_json(const Report& report) {
  Json json = {{"title", report.title},
               {"command", report.command},
               {"device", report.device},
               {"inputs", report.inputs},
               {"weightBytes", report.weight_bytes},
               {"activationBytes", report.activation_bytes},
               {"throughput", report.throughput},
               {"hasBaseline", report.profile.has_baseline},
               {"rooflineNote", report.roofline_note}};
  json["latency"] = {{"low", report.latency.low},
                     {"high", report.latency.high},
                     {"counts", report.latency.counts},
                     {"median", report.median_ms},
                     {"p99", report.p99_ms}};
  for (const char* list : {"layers", "arena", "findings"}) json[list] = Json::array();
  for (size_t i = 0; i < report.profile.layers.size(); ++i) json["layers"].push_back(report_row(report, i));
  for (const Block& block : report.arena) {
    json["arena"].push_back(
        {{"first", block.first}, {"last", block.last}, {"offset", block.offset}, {"bytes", block.bytes}});
  }
  for (const Finding& finding : report.findings) {
    json["findings"].push_back({{"title", finding.title}, {"text", finding.text}, {"layers", finding.layers}});
  }
  return dump(json);
}

}  // namespace trtexec
