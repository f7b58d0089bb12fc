// Layers that relate the steps of a sequence to each other.

#include <array>

#include "network/layers/layers.h"
#include "network/lowering/control.h"
#include "network/lowering/formula.h"
#include "network/lowering/indexing.h"
#include "support/error.h"

namespace ingot::layers {
namespace {

using namespace lowering;
using enum nv::RNNGateType;
using enum nv::RNNOperation;

/// What a mask adds to the scores.
Expr bias_of(Expr mask) {
  if (mask.dtype() != DType::boolean) return cast(mask, DType::f32);
  return where(mask, mask.builder->scalar(DType::f32, 0), -kInfinity);
}

std::vector<nv::RNNGateType> gates_of(nv::RNNOperation operation) {
  if (operation == kLSTM) return {kINPUT, kFORGET, kCELL, kOUTPUT};
  if (operation == kGRU) return {kUPDATE, kRESET, kHIDDEN};
  return {kINPUT};
}

/// Both are [batch, hidden]. Only an LSTM changes its cell.
struct State {
  Expr hidden, cell;
};

/// `fed` and `recalled` are what the input and the state give the gates: [batch, gates, hidden].
State next_state(nv::RNNOperation operation, Expr fed, Expr recalled, const State& state) {
  const auto gate = [&](Fn activation, int index) { return call(activation, pick(fed + recalled, 1, index)); };
  if (operation == kLSTM) {
    const Expr cell = gate(Fn::sigmoid, 1) * state.cell + gate(Fn::sigmoid, 0) * gate(Fn::tanh, 2);
    return {gate(Fn::sigmoid, 3) * call(Fn::tanh, cell), cell};
  }
  if (operation != kGRU) return {gate(operation == kRELU ? Fn::relu : Fn::tanh, 0), state.cell};
  const Expr update = gate(Fn::sigmoid, 0);
  const Expr candidate = call(Fn::tanh, pick(fed, 1, 2) + gate(Fn::sigmoid, 1) * pick(recalled, 1, 2));
  return {(1 - update) * candidate + update * state.hidden, state.cell};
}

/// One direction of one layer of an RNN, in f32.
class RnnPass {
 public:
  RnnPass(const Site& site, const Rnn& rnn, int index)
      : site_(site), rnn_(rnn), index_(index), gates_(gates_of(rnn.operation)) {}

  /// x is [steps, batch, size] and `is_live` [steps, batch, 1]. Gives the hidden states of all steps, and the last
  /// state.
  std::pair<Expr, State> run(Expr x, Expr is_live, const State& initial, bool skips) const {
    Builder& b = site_.b;
    const Shape gated{x.shape()[1], std::ssize(gates_), rnn_.hidden};
    const Expr fed = (skips ? b.unsqueeze(x, 2)
                            : b.reshape(b.matmul(x, matrix(true, fixed(x.shape()[2], "the size of the input"))),
                                        join({{x.shape()[0]}, gated}))) +
                     bias(true);
    const auto step = [&](Builder& inner, std::span<const Value> given) -> std::vector<Value> {
      const auto now = [&](Value all) { return inner.gather(all, given[0], 0); };
      const State state{inner(given[1]), inner(given[2])};
      const Expr recalled = inner.reshape(inner.matmul(state.hidden, given[5]), gated) + given[6];
      const State next = next_state(rnn_.operation, now(given[3]), recalled, state);
      const Expr live = now(given[4]);
      return {inner.scalar(DType::boolean, 1), where(live, next.hidden, state.hidden),
              where(live, next.cell, state.cell), where(live, next.hidden, 0)};
    };
    const std::vector<Value> results =
        loop(b, b.dim_value(x.shape()[0]), {}, std::array<Value, 2>{initial.hidden, initial.cell},
             std::array<Value, 4>{fed, is_live, matrix(false, rnn_.hidden), bias(false)}, step);
    return {b.reshape(results[2], {x.shape()[0], x.shape()[1], rnn_.hidden}), {b(results[0]), b(results[1])}};
  }

 private:
  /// One part for each gate, along a new first axis.
  Expr for_all_gates(const std::map<Rnn::Key, nv::Weights>& table, bool of_input, const Ints& shape) const {
    const bool is_bias = shape.size() == 1;
    std::vector<Value> parts;
    for (const nv::RNNGateType gate : gates_) {
      const auto found = table.find({index_, gate, of_input});
      const std::string name = fmt::format("{} {}{} of gate {} in layer {}", site_.layer.name, of_input ? "W" : "R",
                                           is_bias ? "b" : "", std::to_underlying(gate), index_);
      const Value part = site_.weights(found == table.end() ? nv::Weights{} : found->second, name, shape, is_bias);
      parts.push_back(part ? site_.b.cast(part, DType::f32) : site_.b.full({DType::f32, to_shape(shape)}, 0));
    }
    return stack(site_.b, parts, 0);
  }
  /// [size, gates * hidden]
  Expr matrix(bool of_input, int64_t size) const {
    const Expr rows = for_all_gates(rnn_.weights, of_input, {rnn_.hidden, size});
    return site_.b.transpose(site_.b.reshape(rows, {std::ssize(gates_) * rnn_.hidden, size}), {1, 0});
  }
  Expr bias(bool of_input) const { return for_all_gates(rnn_.biases, of_input, {rnn_.hidden}); }

  const Site& site_;
  const Rnn& rnn_;
  int index_;
  std::vector<nv::RNNGateType> gates_;
};

}  // namespace

Results Attention::lower(const Site& site) const {
  site.require_explicit_batch();
  if (normalization != nv::AttentionNormalizationOp::kSOFTMAX) unsupported("attention must normalize with kSOFTMAX");
  Builder& b = site.b;
  std::vector<Value> operands;
  for (int i = 0; i < 3; ++i) {
    require_rank(site.in(i), 4, "the query, the key and the value each");
    operands.push_back(b.transpose(site.in(i), {0, 2, 1, 3}));
  }
  const Shape query = site.in(0).shape(), scores{query[0], query[1], query[2], site.in(1).shape()[2]};

  // The operator's own causal mask ends at the last key, and this one starts at the first.
  const bool is_square = scores[2] == scores[3];
  Expr bias = site.has(3) ? bias_of(site.in(3)) : Expr();
  if (causal && !is_square) {
    const Expr ahead =
        bias_of(less_equal(positions(b, scores[3], DType::i64, 1, 2), positions(b, scores[2], DType::i64, 0, 2)));
    bias = bias ? bias + ahead : ahead;
  }
  if (bias) operands.push_back(b.broadcast(bias, scores));
  const Expr result = b.add(ingot::Attention{.scale = 1, .causal = causal && is_square}, operands);
  return {cast(b.transpose(result, {0, 2, 1, 3}), site.in(0).dtype())};
}

Results Rnn::lower(const Site& site) const {
  Builder& b = site.b;
  const Expr input = site.batched(site.in(0));
  require(site.rank(input) >= 2 && layers >= 1 && hidden >= 1,
          "it needs an input of [batch..., steps, size], a layer and a hidden size, but has {}, {} and {}",
          input.type(), layers, hidden);
  const Shape items = extents(input.shape(), 0, input.rank() - 2);
  const Dim batch = product(items);
  b.require_equal(input.shape()[items.size()], steps, "its input has the longest sequence's number of steps");

  const int directions = direction == nv::RNNDirection::kBIDIRECTION ? 2 : 1;
  const auto initial = [&](int slot, int index) {
    if (!site.has(slot)) return b.full({DType::f32, {batch, hidden}}, 0);
    return pick(b.reshape(widen(site.batched(site.in(slot))), {batch, layers * directions, hidden}), 1, index);
  };
  const Expr is_live = site.has(3) ? less(positions(b, steps, site.in(3).dtype(), 0, 3),
                                          b.reshape(site.batched(site.in(3)), {1, batch, 1}))
                                   : b.full({DType::boolean, {steps, batch, 1}}, 1);

  Expr x = b.transpose(b.reshape(widen(input), {batch, steps, input.shape().back()}), {1, 0, 2});
  std::vector<Value> last_hidden, last_cells;
  for (int layer = 0; layer < layers; ++layer) {
    std::vector<Value> sides;
    for (int side = 0; side < directions; ++side) {
      const int index = layer * directions + side;
      const auto in_order = [&](Expr all) { return side == 0 ? all : reverse(all, 0); };
      const auto [all, last] = RnnPass(site, *this, index)
                                   .run(in_order(x), in_order(is_live), {initial(1, index), initial(2, index)},
                                        layer == 0 && input_mode == nv::RNNInputMode::kSKIP);
      sides.push_back(in_order(all));
      last_hidden.push_back(last.hidden);
      last_cells.push_back(last.cell);
    }
    x = b.concat(sides, 2);
  }
  const auto output = [&](Expr y) { return cast(b.reshape(y, join({items, extents(y.shape(), 1)})), input.dtype()); };
  return {output(b.transpose(x, {1, 0, 2})), output(stack(b, last_hidden, 1)), output(stack(b, last_cells, 1))};
}

}  // namespace ingot::layers
