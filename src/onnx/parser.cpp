// nvonnxparser::IParser.

#include <deque>
#include <functional>
#include <new>
#include <ranges>

#include "NvOnnxParser.h"
#include "onnx/import.h"
#include "onnx/operators.h"
#include "plugins/registry.h"
#include "support/system.h"

namespace ingot::onnx {
namespace {

using ParserCode = nvonnxparser::ErrorCode;

ParserCode code_of(const Problem& problem) {
  const bool in_node = problem.node >= 0;
  switch (problem.error.code()) {
    case ErrorCode::kUnsupported: return in_node ? ParserCode::kUNSUPPORTED_NODE : ParserCode::kUNSUPPORTED_GRAPH;
    case ErrorCode::kInternal: return ParserCode::kINTERNAL_ERROR;
    default: return in_node ? ParserCode::kINVALID_NODE : ParserCode::kINVALID_GRAPH;
  }
}

/// Moves each node that a registered plugin is named after to a domain that has no operators, so that the plugin
/// serves.
void prefer_plugins(GraphDef& graph) {
  for (NodeDef& node : graph.nodes) {
    if (has_plugin_named(node.op_type)) node.domain = "plugin";
    for (Attribute& attribute : std::views::values(node.attributes)) {
      auto* subgraph = std::get_if<std::shared_ptr<const GraphDef>>(&attribute);
      if (!subgraph) continue;
      const auto copy = std::make_shared<GraphDef>(**subgraph);
      prefer_plugins(*copy);
      *subgraph = copy;
    }
  }
}

class ParserError final : public nvonnxparser::IParserError {
 public:
  ParserError(Problem problem, ParserCode code) : problem_(std::move(problem)), code_(code) {}

  ParserCode code() const noexcept override { return code_; }
  const char* desc() const noexcept override { return problem_.error.what(); }
  int32_t node() const noexcept override { return problem_.node; }
  const char* nodeName() const noexcept override { return problem_.node_name.c_str(); }
  const char* nodeOperator() const noexcept override { return problem_.op_type.c_str(); }

 private:
  Problem problem_;
  ParserCode code_;
};

class Parser final : public nvonnxparser::IParser {
 public:
  Parser(Network& network, nvinfer1::ILogger& logger)
      : network_(network), log_([&logger](Severity /*severity*/, const std::string& message) {
          logger.log(nvinfer1::ILogger::Severity::kERROR, message.c_str());
        }) {}

  bool parse(const void* data, size_t size, const char* path) noexcept override {
    return import_from([&] { return Blob(nullptr, {static_cast<const std::byte*>(data), data ? size : 0}); }, path);
  }

  bool parseFromFile(const char* path, int32_t /*verbosity*/) noexcept override {
    return import_from([&] { return map_file(path ? path : ""); }, path);
  }

  bool supportsOperator(const char* name) const noexcept override { return name && is_known_operator(name); }

  void setOutputs(const char* const* names, int32_t count) noexcept override {
    outputs_.clear();
    for (int32_t i = 0; names && i < count; ++i) outputs_.emplace_back(names[i] ? names[i] : "");
  }

  int32_t getNbErrors() const noexcept override { return static_cast<int32_t>(errors_.size()); }
  const ParserError* getError(int32_t index) const noexcept override {
    return index >= 0 && index < getNbErrors() ? &errors_[index] : nullptr;
  }
  void clearErrors() noexcept override { errors_.clear(); }

 private:
  static ModelDef read(const Blob& bytes, const char* path) try {
    return read_model(bytes.bytes(), path ? path : "");
  } catch (const Error& error) {
    throw error.within(path ? fmt::format("cannot import '{}'", path) : "cannot import the model");
  }

  bool import_from(const std::function<Blob()>& load, const char* path) {
    const size_t earlier = errors_.size();
    try {
      ModelDef model = read(load(), path);
      if (getFlag(nvonnxparser::OnnxParserFlag::kENABLE_PLUGIN_OVERRIDE)) prefer_plugins(model.graph);
      for (const Problem& problem : import_model(std::move(model), std::exchange(outputs_, {}), network_)) {
        errors_.emplace_back(problem, code_of(problem));
      }
    } catch (const Error& error) {
      errors_.emplace_back(Problem{error}, ParserCode::kMODEL_DESERIALIZE_FAILED);
    } catch (const std::bad_alloc&) {
      errors_.emplace_back(Problem{Error(ErrorCode::kOutOfMemory, "out of memory while importing the model")},
                           ParserCode::kMEM_ALLOC_FAILED);
    } catch (const std::exception& error) {
      errors_.emplace_back(Problem{Error(ErrorCode::kInternal, "cannot import the model: {}", error.what())},
                           ParserCode::kINTERNAL_ERROR);
    }
    if (errors_.size() > earlier) report(earlier);
    return errors_.size() == earlier;
  }

  /// Logs the errors from `first` on, as one message.
  void report(size_t first) const {
    const size_t count = errors_.size() - first;
    std::string message = count > 1 ? fmt::format("{} nodes cannot be imported:", count) : "";
    for (size_t i = first; i < errors_.size(); ++i)
      message += fmt::format("{}{}", count > 1 ? "\n  " : "", errors_[i].desc());
    log_.write(Severity::kError, message);
  }

  Network& network_;
  Log log_;
  std::vector<std::string> outputs_;
  std::deque<ParserError> errors_;  ///< Clients keep pointers to them.
};

}  // namespace
}  // namespace ingot::onnx

nvonnxparser::IParser* ingotCreateOnnxParser(nvinfer1::INetworkDefinition* network,
                                             nvinfer1::ILogger* logger) noexcept {
  return network && logger ? new (std::nothrow) ingot::onnx::Parser(network->ingotNetwork(), *logger) : nullptr;
}
