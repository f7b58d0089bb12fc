#include "backends/reference/evaluate.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "backends/reference/evaluator.h"
#include "backends/reference/operators.h"
#include "ir/decompose.h"
#include "support/rounding.h"
#include "support/system.h"

namespace ingot {
namespace reference {

void for_ranges(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& body) {
  constexpr int64_t kRangeCost = 1 << 20;  // Starting a thread costs about a tenth of this.
  const int64_t step = std::max<int64_t>(kRangeCost / std::max<int64_t>(cost, 1), 1);
  if (count > step) {
    parallel_for(divide_up(count, step), [&](int64_t i) { body(i * step, std::min(count, (i + 1) * step)); });
  } else if (count > 0) {
    body(0, count);
  }
}

namespace {

using Inputs = std::span<const Tensor>;

bool truth(const Tensor& condition) { return condition.values<bool>()[0]; }

bool overflowed(const Tensor& wide, const Tensor& narrow) {
  const Tensor before = converted(wide, DType::f32), after = converted(narrow, DType::f32);
  return !std::ranges::equal(before.values<float>(), after.values<float>(),
                             [](float a, float b) { return std::isinf(a) == std::isinf(b); });
}

/// For each node, the id of the last one that reads it; past the end if it gives an output.
std::vector<int> last_readers(const Graph& graph) {
  std::vector<int> last(graph.nodes().size());
  for (const Node* node : graph.nodes()) {
    for (const Value input : node->inputs) last[input.node->id] = node->id;
  }
  for (const Output& output : graph.outputs()) last[output.value.node->id] = static_cast<int>(last.size());
  return last;
}

class Evaluator {
 public:
  /// With a null `fault`, faults throw.
  Evaluator(std::span<int64_t> symbols, Fault* fault) : symbols_(symbols), fault_(fault) {}

  Tensors run(const Graph& graph, Inputs inputs) {
    const std::vector<int> last_reader = last_readers(graph);
    std::vector<Tensors> results(graph.nodes().size());
    for (size_t i = 0; i < inputs.size(); ++i) results[graph.inputs()[i].node->id] = {inputs[i]};

    for (const Node* node : graph.nodes()) {
      if (node->op.is<Input>()) continue;
      Tensors operands;
      for (const Value input : node->inputs) operands.push_back(results[input.node->id][input.index]);
      try {
        results[node->id] = run(*node, operands);
      } catch (const Error& error) {
        if (node->notes.sources.empty()) throw;
        throw error.within(fmt::format("layer '{}'", node->notes.sources.front()));
      }
      for (const Value input : node->inputs) {
        if (last_reader[input.node->id] == node->id) results[input.node->id].clear();
      }
    }

    Tensors outputs;
    for (const Output& output : graph.outputs()) outputs.push_back(results[output.value.node->id][output.value.index]);
    return outputs;
  }

  Tensors run(const Node& node, Inputs in) {
    if (is_composite(node.op)) return run_decomposed(node.op, in);
    if (const auto* op = node.op.as<ReadDims>()) return read_dims(*op, in[0]);
    if (const auto* op = node.op.as<Check>()) return check(*op);
    if (const auto* op = node.op.as<If>()) return run_if(*op, in);
    if (const auto* op = node.op.as<Loop>()) return run_loop(*op, in);
    if (node.op.is<RandomKey>()) unsupported("random numbers are drawn only inside an engine");
    if (const auto* op = node.op.as<Plugin>()) unsupported("plugin '{}' runs only inside an engine", op->name);

    const Ints shape = values(node.results[0].shape);
    if (const auto* op = node.op.as<Sort>()) return sort(*op, in[0], shape);
    if (node.op.is<Compact>()) return compact(in[0]);
    Fault fault = Fault::none;
    Tensor result = run_primitive(node.op, in, node.results[0].dtype, shape, fault);
    if (fault_ && is_checked_cast(node) && overflowed(in[0], result)) fault = Fault::overflow;
    if (fault != Fault::none) {
      if (!fault_) throw Error(ErrorCode::kExecution, "an index into {} is out of range", in[0].type());
      *fault_ = fault;
    }
    return {std::move(result)};
  }

 private:
  Ints values(std::span<const Dim> dims) const { return evaluate(dims, symbols_); }

  Tensor run_primitive(const Op& op, Inputs in, DType dtype, const Ints& shape, Fault& fault) const {
    switch (op.kind()) {
      case OpKind::Constant: return op.as<Constant>()->value;
      case OpKind::DimValues: return Tensor::from_integers(dtype, shape, values(op.as<DimValues>()->values));
      case OpKind::Iota: return iota(dtype, shape, op.as<Iota>()->axis);
      case OpKind::Map: return map(op.as<Map>()->fn, in, dtype);
      case OpKind::Cast: return converted(in[0], dtype);
      case OpKind::Bitcast:
      case OpKind::Reshape:
        require(count_of(shape) == in[0].count(), "cannot reshape {} to {}", in[0].type(), shape);
        return {dtype, shape, in[0].bytes};
      case OpKind::Transpose: return transposed(in[0], op.as<Transpose>()->perm);
      case OpKind::Broadcast: return broadcast(in[0], shape);
      case OpKind::Slice: return slice(in[0], values(op.as<Slice>()->start), values(op.as<Slice>()->step), shape);
      case OpKind::Concat: return concat(in, op.as<Concat>()->axis, shape);
      case OpKind::Pad: return pad(in[0], in[1], values(op.as<Pad>()->before), shape);
      case OpKind::Gather: return gather(*op.as<Gather>(), in, shape, fault);
      case OpKind::Scatter: return scatter(*op.as<Scatter>(), in, fault);
      case OpKind::Reduce: return reduce(*op.as<Reduce>(), in[0], shape);
      case OpKind::Scan: return scan(*op.as<Scan>(), in[0]);
      case OpKind::Suppress: return suppress(in[0], in[1], in[2]);
      case OpKind::Pool: return pool(*op.as<Pool>(), in[0], shape, symbols_);
      case OpKind::Conv: return conv(*op.as<Conv>(), in[0], in[1], shape, symbols_);
      case OpKind::MatMul: return matmul(in[0], in[1], shape);
      default: bug(fmt::format("{} cannot be evaluated", op.name()));
    }
  }

  Tensors run_decomposed(const Op& op, Inputs in) {
    Graph graph;
    Builder b(graph);
    std::vector<Value> operands;
    for (const Tensor& tensor : in) operands.push_back(b.input(fmt::format("x{}", operands.size()), tensor.type()));
    b.output("y", decompose(b, op, operands));
    return run(graph, in);
  }

  Tensors read_dims(const ReadDims& op, const Tensor& x) {
    const Ints read = x.to_integers();
    for (size_t i = 0; i < op.symbols.size(); ++i) {
      const Symbol& symbol = *op.symbols[i].symbol();
      require(symbol.range.min <= read[i] && read[i] <= symbol.range.max, "{} is {}, outside [{}, {}]", symbol.name,
              read[i], symbol.range.min, symbol.range.max);
      symbols_[symbol.id] = read[i];
    }
    return {};
  }

  Tensors check(const Check& op) const {
    const int64_t low = op.low.evaluate(symbols_), high = op.high.evaluate(symbols_);
    require(low <= high, "{} ({} exceeds {})", op.message, low, high);
    return {};
  }

  /// Gives each of `binds` that is an extent of `type` its value in `shape`.
  void bind(std::span<const Dim> binds, const Type& type, const Ints& shape) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (std::ranges::contains(binds, type.shape[axis])) symbols_[type.shape[axis].symbol()->id] = shape[axis];
    }
  }

  Tensors run_if(const If& op, Inputs in) {
    Tensors results = run(truth(in[0]) ? *op.then_region : *op.else_region, in.subspan(1));
    for (size_t i = 0; i < results.size(); ++i) bind(op.binds, op.results[i], results[i].shape);
    return results;
  }

  Tensors run_loop(const Loop& op, Inputs in) {
    Tensors arguments(in.begin() + 1, in.end());  // The iteration takes the condition's place.
    std::vector<Tensors> items(op.results.size() - op.carried);
    const int64_t limit = in[0].values<int64_t>()[0];
    bool proceed = truth(in[1]);
    for (int64_t iteration = 0; proceed && iteration < limit; ++iteration) {
      arguments[0] = Tensor::from_integers(DType::i64, {}, {&iteration, 1});
      for (size_t i = 0; i < arguments.size(); ++i) bind(op.binds, op.body->inputs()[i].type(), arguments[i].shape);
      const Tensors outputs = run(*op.body, arguments);
      proceed = truth(outputs[0]);
      std::copy_n(outputs.begin() + 1, op.carried, arguments.begin() + 1);
      for (size_t i = 0; i < items.size(); ++i) items[i].push_back(outputs[1 + op.carried + i]);
    }

    Tensors results(arguments.begin() + 1, arguments.begin() + 1 + op.carried);
    for (size_t i = 0; i < results.size(); ++i) bind(op.binds, op.results[i], results[i].shape);
    for (Tensors& stack : items) {
      const Type& type = op.results[results.size()];
      results.push_back(stack.empty() ? empty_stack(op, type) : stacked(stack));
      bind(op.binds, type, results.back().shape);
    }
    return results;
  }

  /// Extents that only an iteration could have told are zero.
  Tensor empty_stack(const Loop& op, const Type& type) {
    bind(op.binds, type, Ints(type.rank(), 0));
    return Tensor::allocate(type.dtype, values(type.shape));
  }

  static Tensor stacked(Tensors& items) {
    for (Tensor& item : items) item.shape.insert(item.shape.begin(), 1);
    for (const Tensor& item : items) {
      require(item.shape == items[0].shape, "a loop cannot stack {} on {}", item.type(), items[0].type());
    }
    Ints shape = items[0].shape;
    shape[0] = std::ssize(items);
    return concat(items, 0, shape);
  }

  std::span<int64_t> symbols_;
  Fault* fault_;
};

/// The values that `inputs` give to the symbols that stand, bare, for their extents and contents.
Ints bind_inputs(const Graph& graph, Inputs inputs) {
  require(inputs.size() == graph.inputs().size(), "the graph takes {} inputs, not {}", graph.inputs().size(),
          inputs.size());
  Ints symbols = graph.symbols()->typical_values();
  const auto bind = [&](std::span<const Dim> dims, const Ints& actual) {
    for (size_t i = 0; i < std::min(dims.size(), actual.size()); ++i) {
      if (const Symbol* symbol = dims[i].symbol()) symbols[symbol->id] = actual[i];
    }
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = *graph.inputs()[i].producer<Input>();
    bind(input.type.shape, inputs[i].shape);
    if (!input.contents.empty()) bind(input.contents, inputs[i].to_integers());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = *graph.inputs()[i].producer<Input>();
    require(inputs[i].dtype == input.type.dtype && inputs[i].shape == evaluate(input.type.shape, symbols),
            "input '{}' is {}, which does not fit {}", input.name, inputs[i].type(), input.type);
  }
  return symbols;
}

}  // namespace
}  // namespace reference

std::vector<Tensor> evaluate(const Node& node, std::span<const Tensor> inputs, std::span<int64_t> symbols) {
  return reference::Evaluator(symbols, nullptr).run(node, inputs);
}

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) {
  Ints symbols = reference::bind_inputs(graph, inputs);
  return reference::Evaluator(symbols, nullptr).run(graph, inputs);
}

std::vector<Tensor> evaluate_group(const Graph& group, std::span<const Tensor> inputs, std::span<const int64_t> symbols,
                                   Fault& fault) {
  Ints values(symbols.begin(), symbols.end());
  return reference::Evaluator(values, &fault).run(group, inputs);
}

}  // namespace ingot
