// Attention and the recurrent layer, against their formulas.

#include <cmath>

#include "api/client.h"

namespace nvinfer1::test {
namespace {

using enum RNNGateType;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

class Sequences : public Client {
 protected:
  /// With one hidden element and one input element, a gate is w * x + r * h + its two biases.
  struct Gate {
    RNNGateType type;
    double w, r, w_bias, r_bias;
    double fed(double x) const { return w * x + w_bias; }
    double recalled(double h) const { return r * h + r_bias; }
    double operator()(double x, double h) const { return fed(x) + recalled(h); }
  };

  void set_gate(IRNNv2Layer& rnn, int index, const Gate& gate) {
    rnn.setWeightsForGate(index, gate.type, true, weights({gate.w}));
    rnn.setWeightsForGate(index, gate.type, false, weights({gate.r}));
    rnn.setBiasForGate(index, gate.type, true, weights({gate.w_bias}));
    rnn.setBiasForGate(index, gate.type, false, weights({gate.r_bias}));
  }
};

TEST_F(Sequences, AttentionHasNoScaleAndTakesMasks) {
  ITensor& query = input("q", {1, 2, 2, 1});
  ITensor& key = constant({{1, 1, 3, 1}, {0, std::log(2.0), std::log(5.0)}});
  ITensor& value = constant({{1, 1, 3, 1}, {8, 2, 4}});
  const auto attend = [&](bool causal) {
    return network->addAttention(query, key, value, AttentionNormalizationOp::kSOFTMAX, causal);
  };
  IAttention *plain = attend(false), *causal = attend(true), *masked = attend(false);
  ASSERT_TRUE(masked->setMask(constant({{1, 1, 1, 3}, {0, 1, 1}}, DataType::kBOOL)));
  const auto y = run({plain->getOutput(0), causal->getOutput(0), masked->getOutput(0)}, {{{1, 2, 2, 1}, {0, 1, 1, 0}}});
  EXPECT_ARRAY(y[0], {{1, 2, 2, 1}, {14.0 / 3, 4, 4, 14.0 / 3}});
  EXPECT_ARRAY(y[1], {{1, 2, 2, 1}, {8, 4, 8, 5}});
  EXPECT_ARRAY(y[2], {{1, 2, 2, 1}, {3, 24.0 / 7, 24.0 / 7, 3}});

  ILayer* listed = network->getLayer(2);
  ASSERT_EQ(listed->getType(), LayerType::kATTENTION_OUTPUT);
  EXPECT_EQ(static_cast<IAttentionOutputLayer*>(listed)->getAttention(), plain);
}

TEST_F(Sequences, LstmStartsFromItsStates) {
  const Gate in{kINPUT, 0.5, -1, 0.25, 0.5}, forget{kFORGET, 1, 2, -1, 0}, cell{kCELL, -2, 1, 0, 0.75},
      output{kOUTPUT, 0.25, 0.5, 1, -0.5};
  IRNNv2Layer* rnn = network->addRNNv2(input("x", {1, 2, 1}), 1, 1, 2, RNNOperation::kLSTM);
  for (const Gate& gate : {in, forget, cell, output}) set_gate(*rnn, 0, gate);
  double h = 0.5, c = -2;
  rnn->setHiddenState(constant({{1, 1, 1}, {h}}));
  rnn->setCellState(constant({{1, 1, 1}, {c}}));

  Numbers all;
  for (const double x : {1, -1}) {
    c = sigmoid(forget(x, h)) * c + sigmoid(in(x, h)) * std::tanh(cell(x, h));
    all.push_back(h = sigmoid(output(x, h)) * std::tanh(c));
  }
  const auto y = run({&out(rnn), &out(rnn, 1), &out(rnn, 2)}, {{{1, 2, 1}, {1, -1}}});
  EXPECT_ARRAY(y[0], {{1, 2, 1}, all});
  EXPECT_ARRAY(y[1], {{1, 1, 1}, {h}});
  EXPECT_ARRAY(y[2], {{1, 1, 1}, {c}});
}

TEST_F(Sequences, GruResetsAfterItsProduct) {
  const Gate update{kUPDATE, 0.5, -1, 0.25, 0.5}, reset{kRESET, 1, 2, -1, 0}, hidden{kHIDDEN, -2, 1, 0.5, 0.75};
  IRNNv2Layer* rnn = network->addRNNv2(input("x", {2, 1}), 1, 1, 2, RNNOperation::kGRU);
  for (const Gate& gate : {update, reset}) set_gate(*rnn, 0, gate);
  EXPECT_FALSE(build({&out(rnn)}));
  EXPECT_TRUE(logger.said("W of gate 6 in layer 0' have 0 values"));
  set_gate(*rnn, 0, hidden);

  Numbers all;
  for (double h = 0; const double x : {1, -1}) {
    const double kept = sigmoid(update(x, h));
    all.push_back(h = (1 - kept) * std::tanh(hidden.fed(x) + sigmoid(reset(x, h)) * hidden.recalled(h)) + kept * h);
  }
  EXPECT_ARRAY(run(rnn, {{{2, 1}, {1, -1}}}), {{2, 1}, all});
}

TEST_F(Sequences, TwoLayersInBothDirectionsStopAtEachLength) {
  IRNNv2Layer* rnn = network->addRNNv2(input("x", {2, 3, 1}), 2, 1, 3, RNNOperation::kRELU);
  rnn->setDirection(RNNDirection::kBIDIRECTION);
  rnn->setSequenceLengths(integers({{2}, {3, 2}}));
  // The first layer gives running sums from either end. The second passes one on, and ten times the other.
  for (const int index : {0, 1}) set_gate(*rnn, index, {kINPUT, 1, 1, 0, 0});
  for (const int index : {2, 3}) {
    rnn->setWeightsForGate(index, kINPUT, true, weights(index == 2 ? Numbers{1, 0} : Numbers{0, 10}));
    rnn->setWeightsForGate(index, kINPUT, false, weights({0}));
  }
  const auto y = run({&out(rnn), &out(rnn, 1)}, {{{2, 3, 1}, {1, 2, 3, 4, 5, 6}}});
  EXPECT_ARRAY(y[0], {{2, 3, 2}, {1, 60, 3, 50, 6, 30, 4, 90, 9, 50, 0, 0}});
  EXPECT_ARRAY(y[1], {{2, 4, 1}, {6, 6, 6, 60, 9, 9, 9, 90}});
}

}  // namespace
}  // namespace nvinfer1::test
