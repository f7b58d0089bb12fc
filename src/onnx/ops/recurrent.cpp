#include <algorithm>
#include <array>
#include <cmath>

#include "network/lowering/control.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "onnx/operators.h"
#include "onnx/ops/activation.h"
#include "support/error.h"

namespace ingot::onnx {
namespace {

using namespace lowering;

/// One direction of a recurrent layer, at one time step.
struct Cell {
  Expr projected;  ///< [batch, gates * hidden]: the input times its weights, plus its bias.
  Expr weights;    ///< [gates * hidden, hidden], for the state.
  Expr bias;       ///< [gates * hidden], for the state.
  Expr peepholes;  ///< [3 * hidden]
  Dim hidden;
  std::span<const Activation> activations;
  double clip;

  Expr part(Expr x, int axis, int first, int count = 1) const {
    return x.builder->slice(x, axis, hidden * first, hidden * count);
  }
  /// What the state h adds to `count` gates.
  Expr recurrence(Expr h, int first, int count) const {
    return h.builder->matmul(h, h.builder->transpose(part(weights, 0, first, count), {1, 0})) +
           part(bias, 0, first, count);
  }
  Expr activate(int which, Expr x) const { return activations[which](std::isinf(clip) ? x : clamp(x, -clip, clip)); }
};

/// The next state, whose first element is the output.
using Update = std::vector<Value> (*)(const Context& n, const Cell& cell, std::span<const Value> state);

std::vector<Value> update_rnn(const Context& /*n*/, const Cell& cell, std::span<const Value> state) {
  return {cell.activate(0, cell.projected + cell.recurrence((*cell.bias.builder)(state[0]), 0, 1))};
}

std::vector<Value> update_gru(const Context& n, const Cell& cell, std::span<const Value> state) {
  const Expr h = (*cell.bias.builder)(state[0]);
  const bool has_one_product = n.flag("linear_before_reset");
  const Expr sums = cell.recurrence(h, 0, has_one_product ? 3 : 2);
  const Expr gates = cell.activate(0, cell.part(cell.projected, 1, 0, 2) + cell.part(sums, 1, 0, 2));
  const Expr keep = cell.part(gates, 1, 0);
  const Expr reset = cell.part(gates, 1, 1);
  const Expr memory = has_one_product ? reset * cell.part(sums, 1, 2) : cell.recurrence(reset * h, 2, 1);
  return {(1 - keep) * cell.activate(1, cell.part(cell.projected, 1, 2) + memory) + keep * h};
}

std::vector<Value> update_lstm(const Context& n, const Cell& cell, std::span<const Value> state) {
  Builder& b = *cell.bias.builder;
  const Expr sums = cell.projected + cell.recurrence(b(state[0]), 0, 4);
  // The gates are in the order input, output, forget, cell.
  const auto gate = [&](int which, Value c) {
    const Expr sum = cell.part(sums, 1, which);
    return cell.activate(0, n.has(7) ? sum + cell.part(cell.peepholes, 0, which) * c : sum);
  };
  const Expr input = gate(0, state[1]);
  const Expr forget = n.flag("input_forget") ? 1 - input : gate(2, state[1]);
  const Expr c = forget * state[1] + input * cell.activate(1, cell.part(sums, 1, 3));
  return {gate(1, c) * cell.activations[2](c), c};
}

struct Kind {
  int gates;
  int states;
  std::vector<std::string> activations;  ///< The defaults.
  Update update;
};

/// The outputs, [time, batch, hidden], and then the last states.
std::vector<Value> run_direction(const Context& n, const Kind& kind, int direction, bool backward,
                                 std::span<const Activation> activations) {
  Builder& b = n.b;
  const bool batch_first = n.flag("layout");
  const Expr x = widen(batch_first ? b.move_axis(n.input(0, 3), 0, 1) : n.input(0, 3));
  const Dim hidden = n.input(2, 3).shape()[2];
  const Dim width = hidden * kind.gates;
  const auto parameter = [&](size_t input, const Shape& shape, int axis = 0) {
    if (!n.has(input)) return b.full({x.dtype(), shape}, 0);
    return b.broadcast(pick(widen(n.input(input, static_cast<int>(shape.size()) + 1)), axis, direction), shape);
  };
  const Expr lengths = n.has(4) ? along(cast(n.input(4), DType::i64), 0, 2) : b.dim_value(x.shape()[0]);
  const auto in_order = [&](Expr y) {
    return !backward ? y : n.has(4) ? reverse_sequence(y, lengths, 1, 0) : reverse(y, 0);
  };

  const Expr biases = parameter(3, {2 * width});
  const Expr projected =
      b.matmul(x, b.transpose(parameter(1, {width, x.shape()[2]}), {1, 0})) + b.slice(biases, 0, 0, width);
  std::vector<Value> initial(kind.states);
  for (int i = 0; i < kind.states; ++i) initial[i] = parameter(5 + i, {x.shape()[1], hidden}, batch_first ? 1 : 0);
  // The state's weights go in whole, so that they are a constant inside the loop.
  const std::array<Value, 5> captured = {in_order(projected), n.input(2), b.slice(biases, 0, width, width),
                                         parameter(7, {3 * hidden}), lengths};

  const RegionBody step = [&](Builder& inner, std::span<const Value> arguments) {
    const Expr time = inner(arguments[0]);
    const std::span<const Value> state = arguments.subspan(1, kind.states);
    const std::span<const Value> given = arguments.subspan(1 + kind.states);
    const Cell cell{inner.gather(given[0], time, 0),
                    pick(widen(inner(given[1])), 0, direction),
                    inner(given[2]),
                    inner(given[3]),
                    hidden,
                    activations,
                    n.real("clip", kInfinity)};
    std::vector<Value> results = kind.update(n, cell, state);
    results.push_back(results[0]);
    if (n.has(4)) {
      const Expr is_running = less(time, given[4]);
      for (int i = 0; i < kind.states; ++i) results[i] = where(is_running, results[i], state[i]);
      results.back() = where(is_running, results.back(), 0);
    }
    results.insert(results.begin(), inner.scalar(DType::boolean, 1));
    return results;
  };
  std::vector<Value> results = loop(b, b.dim_value(x.shape()[0]), {}, initial, captured, step);
  results.back() = in_order(b(results.back()));
  std::ranges::rotate(results, results.end() - 1);
  return results;
}

Results recurrent(const Context& n, const Kind& kind) {
  const int mode = n.choice("direction", "forward", {"forward", "reverse", "bidirectional"});
  const int directions = mode == 2 ? 2 : 1;
  const size_t each = kind.activations.size();
  std::vector<std::string> names = n.texts("activations");
  for (int i = 0; i < directions && !n.has("activations"); ++i)
    names.insert(names.end(), kind.activations.begin(), kind.activations.end());
  require(names.size() >= each * directions, "it needs {} activations", each * directions);
  const std::vector<Activation> activations =
      named_activations(names, n.reals("activation_alpha"), n.reals("activation_beta"));

  std::vector<std::vector<Value>> outputs(1 + kind.states);
  for (int direction = 0; direction < directions; ++direction) {
    const std::vector<Value> results = run_direction(n, kind, direction, mode == 1 || direction == 1,
                                                     std::span(activations).subspan(direction * each));
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(results[i]);
  }
  Results results;
  for (const std::vector<Value>& parts : outputs) {
    const int batch_axis = parts[0].rank() - 1;
    const Expr y = cast(stack(n.b, parts, batch_axis - 1), n.input(0).dtype());
    results.emplace_back(n.flag("layout") ? n.b.move_axis(y, batch_axis, 0) : y);
  }
  return results;
}

Results rnn(const Context& n) { return recurrent(n, {1, 1, {"Tanh"}, update_rnn}); }
Results gru(const Context& n) { return recurrent(n, {3, 1, {"Sigmoid", "Tanh"}, update_gru}); }
Results lstm(const Context& n) { return recurrent(n, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, update_lstm}); }

Results causal_conv(const Context& n) {
  Builder& b = n.b;
  const Expr x = n.input(0, 3);
  const Expr weights = n.input(1, 3);
  const int64_t dilation = n.count("dilation", 1);
  const Dim history = (weights.shape()[2] - 1) * dilation;
  const Dim length = x.shape()[2];
  const Expr padded = n.has(3) ? b.concat({n.input(3), x}, 2) : pad_axis(x, 2, history, 0);
  b.require_equal(padded.shape()[2], history + length, "the past state must be as long as the kernel reaches");
  // The kernels are a few taps long, and the input may be empty: shifted products suit that better than a convolution.
  Expr y = n.has(2) ? along(widen(n.input(2)), 1, 3) : b.scalar(accumulator_of(x.dtype()), 0);
  for (int64_t tap = 0; tap < fixed(weights.shape()[2], "the size of the kernel"); ++tap) {
    y = y + widen(b.slice(padded, 2, tap * dilation, length)) * along(widen(pick(weights, 2, tap)), 1, 3);
  }
  if (n.choice("activation", "none", {"none", "silu", "swish"}) != 0) y = call(Fn::silu, y);
  return {cast(y, x.dtype()), b.slice(padded, 2, length, history)};
}

Results linear_attention(const Context& n) {
  Builder& b = n.b;
  const int rule = n.choice("update_rule", "gated_delta", {"linear", "gated", "delta", "gated_delta"});
  require(n.has(4) == (rule % 2 == 1) && n.has(5) == (rule >= 2), "decay and beta do not match the update rule");
  const int64_t query_heads = n.count("q_num_heads");
  const int64_t key_heads = n.count("kv_num_heads");
  const int64_t heads = n.integer("v_num_heads", 0) == 0 ? key_heads : n.count("v_num_heads");
  const int64_t readers = std::max<int64_t>(query_heads / heads, 1);
  // [batch, time, state heads, rows, width]
  const auto by_head = [&](size_t input, int64_t count, int64_t rows = 1) {
    const Expr x = cast(n.input(input, 3), DType::f32);
    const Expr split = b.reshape(x, {x.shape()[0], x.shape()[1], count / rows, rows, floor_div(x.shape()[2], count)});
    return repeat_elements(split, 2, heads * rows / count);
  };
  const Expr query = by_head(0, query_heads, readers);
  const Expr value = by_head(2, heads);
  const Expr unused = b.scalar(DType::f32, 0);
  const std::array<Value, 5> captured = {query, by_head(1, key_heads), value, n.has(4) ? by_head(4, heads) : unused,
                                         n.has(5) ? by_head(5, n.input(5, 3).shape()[2] == 1 ? 1 : heads) : unused};
  const Shape state_shape = {query.shape()[0], heads, query.shape()[4], value.shape()[4]};
  const Value initial = b.broadcast(n.has(3) ? cast(n.input(3), DType::f32) : unused, state_shape);

  const RegionBody step = [&](Builder& inner, std::span<const Value> arguments) {
    const auto now = [&](int which) { return inner.gather(arguments[2 + which], arguments[0], 1); };
    Expr state = inner(arguments[1]);
    if (n.has(4)) state = state * call(Fn::exp, inner.move_axis(now(3), 3, 2));
    const Expr key = inner.move_axis(now(1), 3, 2);
    state = state + key * (n.has(5) ? now(4) * (now(2) - inner.reduce(Combine::sum, key * state, {2})) : now(2));
    std::vector<Value> results = {inner.scalar(DType::boolean, 1), state, inner.matmul(now(0), state)};
    if (n.wants(2)) results.push_back(state);
    return results;
  };
  const std::vector<Value> results = loop(b, b.dim_value(query.shape()[1]), {}, {&initial, 1}, captured, step);
  const double scale =
      n.real("scale", 0) != 0 ? n.real("scale") : 1 / std::sqrt(fixed(state_shape[2], "the width of a head"));
  const Expr output =
      b.reshape(b.move_axis(results[1], 0, 1), {state_shape[0], query.shape()[1], state_shape[3] * (heads * readers)});
  const DType state_dtype = n.input(n.has(3) ? 3 : 0).dtype();
  return {cast(output * scale, n.input(0).dtype()), b.cast(results[0], state_dtype),
          n.wants(2) ? Datum(b.cast(b.move_axis(results[2], 0, 1), state_dtype)) : Datum()};
}

}  // namespace

Family recurrent_operators() {
  return {
      "Recurrent layers",
      {
          {"CausalConvWithState", causal_conv, "activation dilation"},
          {"GRU", gru,
           "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset"},
          {"LinearAttention", linear_attention, "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
          {"LSTM", lstm, "activation_alpha activation_beta activations clip direction hidden_size input_forget layout"},
          {"RNN", rnn, "activation_alpha activation_beta activations clip direction hidden_size layout"},
      }};
}

}  // namespace ingot::onnx
