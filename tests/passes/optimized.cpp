#include "passes/optimized.h"

#include <fmt/ranges.h>

#include "backends/reference/evaluate.h"
#include "ir/strides.h"
#include "ir/text.h"
#include "support/error.h"
#include "testing/tensors.h"

namespace ingot {
namespace {

std::string_view name_of(const Node& node) {
  const Map* map = node.op.as<Map>();
  return map ? format_as(map->fn) : node.op.name();
}

std::string names_of(const Graph& graph, bool with_views) {
  std::vector<std::string_view> names;
  for (const Node* node : graph.nodes()) {
    if (node->op.is<Input, Constant, Broadcast>() || (is_view(node->op) && !with_views)) continue;
    names.push_back(name_of(*node));
  }
  return fmt::to_string(fmt::join(names, " "));
}

}  // namespace

Graph optimized(std::string_view text, const PassOptions& options, double tolerance) {
  const Graph graph = parse_graph(text);
  Graph result = optimize(graph, options);
  verify(result);
  for (const int64_t n : {1, 3}) {
    const std::vector<Tensor> inputs = random_inputs(graph, {{"n", n}}, n);
    EXPECT_TRUE(are_close(evaluate(result, inputs), evaluate(graph, inputs), tolerance)) << print(result);
  }
  return result;
}

std::string outline(const Graph& graph) { return names_of(graph, true); }

std::string work_of(const Graph& graph) { return names_of(graph, false); }

const Node& find_node(const Graph& graph, std::string_view name, int n) {
  for (const Node* node : graph.nodes()) {
    if (name_of(*node) == name && n-- == 0) return *node;
  }
  throw Error(ErrorCode::kInvalidArgument, "no such {} in\n{}", name, print(graph));
}

}  // namespace ingot
