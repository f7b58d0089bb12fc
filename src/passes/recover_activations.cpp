#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "backends/reference/evaluate.h"
#include "passes/match.h"
#include "passes/passes.h"

// A short formula of smooth functions in one variable is recognized by its values, which covers every order of its
// terms and every way of writing its constants.

namespace ingot::passes {
namespace {

constexpr size_t kMaxNodes = 12;
/// Exporters print constants such as sqrt(2) to anything from 5 digits up.
constexpr double kTolerance = 2e-5;

bool is_gate(Fn fn) { return fn == Fn::erf || fn == Fn::tanh || fn == Fn::sigmoid; }
bool is_smooth(Fn fn) {
  return is_gate(fn) || fn == Fn::add || fn == Fn::sub || fn == Fn::mul || fn == Fn::div || fn == Fn::neg;
}

/// The formula's values at some points. `nodes` is in order, and ends with the result.
std::vector<double> tabulate(std::span<const Node* const> nodes, Value x) {
  constexpr double kPoints[] = {-30, -5, -2.7, -1.3, -0.6, -0.1, 0.2, 0.9, 1.7, 2.4, 4, 50};
  const Tensor points = Tensor::from_doubles(DType::f64, {std::size(kPoints)}, kPoints);
  Graph table;
  Builder b(table);
  std::unordered_map<Value, Value> values{{x, b.input("x", points.type())}};
  for (const Node* node : nodes) {
    std::vector<Value> operands;
    for (const Value input : node->inputs) {
      operands.push_back(values.contains(input) ? values[input] : b.full(points.type(), known_scalar(input).value()));
    }
    values[node->result()] = b.add(node->op, operands);
  }
  b.output("y", values[nodes.back()->result()]);
  return evaluate(table, {&points, 1}).front().to_doubles();
}

Value recognize(Builder& b, std::span<const Node* const> nodes, Value x) {
  const std::vector<double> actual = tabulate(nodes, x);
  for (const Fn fn : {Fn::silu, Fn::gelu, Fn::gelu_tanh}) {
    const Node candidate{0, Map{fn}, {x}, {x.type()}};
    const std::array<const Node*, 1> formula{&candidate};
    auto close = [](double a, double e) { return std::abs(a - e) <= kTolerance * (1 + std::abs(e)); };
    if (std::ranges::equal(actual, tabulate(formula, x), close)) return b.add(Map{fn}, {x});
  }
  return {};
}

Value recover(Builder& b, const Node& node, std::span<const Value> inputs) {
  if (!is_map(node.result(), Fn::mul) || !is_float(node.results[0].dtype)) return {};
  std::map<int, Value> frontier{{0, b.add(node.op, to_vector(inputs))}};
  std::vector<const Node*> nodes;
  int gates = 0;
  while (!frontier.empty() && nodes.size() < kMaxNodes) {
    const Value latest = frontier.extract(std::prev(frontier.end())).mapped();
    if (!latest.producer<Map>() || !is_smooth(latest.producer<Map>()->fn)) break;
    gates += is_gate(latest.producer<Map>()->fn);
    nodes.insert(nodes.begin(), latest.node);
    for (const Value input : latest.node->inputs) {
      if (known_scalar(input)) continue;
      if (input.node->results.size() > 1) return {};
      frontier[input.node->id] = input;
    }
    if (frontier.size() == 1 && gates == 1) {
      if (const Value activation = recognize(b, nodes, frontier.begin()->second)) return activation;
    }
  }
  return {};
}

}  // namespace

Graph recover_activations(const Graph& graph) { return apply_rule(graph, recover); }

}  // namespace ingot::passes
