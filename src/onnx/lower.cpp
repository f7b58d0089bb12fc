#include "onnx/lower.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "onnx/operators.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

void check_operator(const NodeDef& node, const Operator& op) {
  // Functions of one tensor have meant the same since the first opset.
  const bool is_timeless = op.attributes.empty() && node.inputs.size() == 1;
  if (node.domain.empty() && ((node.opset < kOldestOpset && !is_timeless) || node.opset > kNewestOpset)) {
    throw Error(ErrorCode::kUnsupported, "opsets {} to {} are supported", kOldestOpset, kNewestOpset)
        .hint("export the model again, or convert it with onnx.version_converter");
  }
  const std::string known = fmt::format(" {} ", op.attributes);
  for (const auto& [name, value] : node.attributes) {
    // ONNX leaves names that start with two underscores to tools.
    if (!known.contains(" " + name + " ") && !name.starts_with("__"))
      unsupported("the attribute '{}' is unknown", name);
  }
}

void check_graph(const GraphDef& graph, std::vector<std::string>& problems) {
  for (const NodeDef& node : graph.nodes) {
    try {
      check_node(node);
    } catch (const Error& error) {
      problems.emplace_back(error.within(place_of(node)).what());
    }
  }
}

/// Operators that only move elements keep an emulated type. Those that convert are named here.
void keep_emulated_type(const Context& n, Results& results) {
  constexpr std::array kConverting = {"Cast", "CastLike", "BitCast", "QuantizeLinear"};
  const size_t source = n.node.op_type == "Where" ? 1 : 0;
  if (!n.has(source) || !n.inputs[source].emulated || std::ranges::contains(kConverting, n.node.op_type)) return;
  for (Datum& result : results) {
    if (result.tensor && result.tensor.dtype() == n.input(source).dtype()) result.emulated = n.inputs[source].emulated;
  }
}

Results call_function(const Context& n) {
  const GraphDef& body = *n.node.function;
  require(n.inputs.size() <= body.inputs.size(), "the function takes only {} inputs", body.inputs.size());
  std::vector<Datum> arguments(n.inputs.begin(), n.inputs.end());
  arguments.resize(body.inputs.size());
  return lower_subgraph(n, n.b, body, arguments, n.captures);
}

}  // namespace

std::string kind_of(const NodeDef& node) {
  return fmt::format("{}{}{}, opset {}", node.domain, node.domain.empty() ? "" : "::", node.op_type, node.opset);
}

std::string place_of(const NodeDef& node) { return fmt::format("node '{}' ({})", node.name, kind_of(node)); }

void check_node(const NodeDef& node) {
  std::vector<std::string> problems;
  if (node.function) {
    check_graph(*node.function, problems);
  } else if (const Operator* op = find_operator(node.domain, node.op_type)) {
    check_operator(node, *op);
  } else {
    check_plugin_node(node);
  }
  for (const auto& [name, value] : node.attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const GraphDef>>(&value)) check_graph(**graph, problems);
  }
  if (!problems.empty()) unsupported("{}", fmt::join(problems, "\n  "));
}

std::vector<Datum> lower_node(const Context& n) {
  Results results;
  if (n.node.function) {
    results = call_function(n);
  } else if (const Operator* op = find_operator(n.node.domain, n.node.op_type)) {
    results = op->lower(n);
    keep_emulated_type(n, results);
  } else {
    results = lower_plugin_node(n);
  }
  for (size_t i = results.size(); i < n.node.outputs.size(); ++i) {
    if (n.wants(i)) unsupported("output {} ('{}') is not supported", i, n.node.outputs[i]);
  }
  results.resize(n.node.outputs.size());
  return results;
}

Expr lower_as(const Context& n, std::string_view op_type, const std::vector<Datum>& inputs, int64_t opset) {
  NodeDef node = n.node;
  node.opset = opset;
  node.outputs.resize(1);
  return n.b(find_operator("", op_type)->lower({n.b, node, inputs, {}, n.outer, n.layer})[0].tensor);
}

std::vector<Datum> lower_subgraph(const Context& n, Builder& b, const GraphDef& graph, std::span<const Datum> arguments,
                                  std::span<const Datum> captures) {
  require(arguments.size() == graph.inputs.size(), "a subgraph has {} inputs, but is given {}", graph.inputs.size(),
          arguments.size());
  std::unordered_map<std::string_view, Datum> scope = {{"", {}}};
  for (size_t i = 0; i < captures.size(); ++i) scope[n.node.captures[i]] = captures[i];
  for (const auto& [name, tensor] : graph.initializers) scope[name] = constant_datum(b, tensor, name);
  for (size_t i = 0; i < arguments.size(); ++i) scope[graph.inputs[i].name] = arguments[i];
  const auto look_up = [&](const std::vector<std::string>& names) {
    std::vector<Datum> data;
    for (const std::string& name : names) {
      require(scope.contains(name), "the tensor '{}' is not defined", name);
      data.push_back(scope[name]);
    }
    return data;
  };

  for (const NodeDef& node : graph.nodes) {
    try {
      const std::vector<Datum> results =
          lower_node({b, node, look_up(node.inputs), look_up(node.captures), n.outer, n.layer});
      for (size_t i = 0; i < results.size(); ++i) {
        if (!node.outputs[i].empty()) scope[node.outputs[i]] = results[i];
      }
    } catch (const Error& error) {
      throw error.within(place_of(node));
    }
  }
  return look_up(graph.outputs);
}

}  // namespace ingot::onnx
