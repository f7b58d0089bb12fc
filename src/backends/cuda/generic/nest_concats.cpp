#include "backends/cuda/generic/nest_concats.h"

#include <algorithm>
#include <unordered_map>

#include "passes/match.h"

namespace ingot::cuda {

Graph nest_concats(const Graph& graph) {
  struct Earlier {
    const Node* node;
    Value result;
  };
  std::unordered_map<Value, Earlier> by_first_part;
  const auto extends = [](const Node& node, const Node& earlier) {
    return node.op == earlier.op && node.notes.storage == earlier.notes.storage &&
           node.inputs.size() > earlier.inputs.size() &&
           std::equal(earlier.inputs.begin(), earlier.inputs.end(), node.inputs.begin());
  };
  return passes::apply_rule(graph, [&](Builder& b, const Node& node, std::span<const Value> inputs) -> Value {
    if (!node.op.is<Concat>() || inputs.size() < 2) return {};
    std::vector<Value> parts = passes::to_vector(inputs);
    Earlier& earlier = by_first_part[node.inputs[0]];
    if (earlier.node && extends(node, *earlier.node)) {
      parts.erase(parts.begin() + 1, parts.begin() + std::ssize(earlier.node->inputs));
      parts[0] = earlier.result;
    }
    earlier = {&node, b.add(node.op, std::move(parts))};
    return earlier.result;
  });
}

}  // namespace ingot::cuda
