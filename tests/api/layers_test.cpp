// Each layer against values worked out by hand, with an eye on TensorRT's defaults.

#include <cmath>
#include <numbers>

#include "api/client.h"

namespace nvinfer1::test {
namespace {

using Layers = Client;

TEST_F(Layers, ConvolutionStridesPadsAndGroups) {
  auto* conv = network->addConvolutionNd(input("x", {1, 2, 3, 3}), 2, DimsHW{2, 2}, weights({1, 1, 1, 1, 1, 0, 0, -1}),
                                         weights({10, 20}));
  conv->setNbGroups(2);
  EXPECT_EQ(extents(out(conv).getDimensions()), (Extents{1, 2, 2, 2}));
  conv->setStride(DimsHW{2, 2});
  conv->setPrePadding(DimsHW{1, 1});
  EXPECT_ARRAY(run(conv, {counting({1, 2, 3, 3})}), {{1, 2, 2, 2}, {10, 13, 19, 34, 11, 9, 5, 16}});
}

TEST_F(Layers, DeconvolutionTakesInputChannelsFirst) {
  auto* layer =
      network->addDeconvolutionNd(input("x", {1, 2, 1, 2}), 2, DimsHW{1, 2}, weights({1, 2, 3, 4, 10, 20, 30, 40}), {});
  layer->setStrideNd(DimsHW{1, 2});
  EXPECT_ARRAY(run(layer, {{{1, 2, 1, 2}, {1, 0, 0, 1}}}), {{1, 2, 1, 4}, {1, 2, 10, 20, 3, 4, 30, 40}});
}

TEST_F(Layers, PoolingDefaultsToStrideOneAndExcludesPadding) {
  ITensor& x = input("x", {1, 1, 1, 3});
  const auto pool = [&](PoolingType type) { return network->addPoolingNd(x, type, DimsHW{1, 2}); };
  auto *average = pool(PoolingType::kAVERAGE), *counted = pool(PoolingType::kAVERAGE),
       *ceiled = pool(PoolingType::kMAX);
  auto* blend = pool(PoolingType::kMAX_AVERAGE_BLEND);
  average->setPaddingNd(DimsHW{0, 1});
  counted->setPaddingNd(DimsHW{0, 1});
  counted->setAverageCountExcludesPadding(false);
  ceiled->setStrideNd(DimsHW{1, 2});
  ceiled->setPaddingMode(PaddingMode::kEXPLICIT_ROUND_UP);
  blend->setBlendFactor(0.5);
  const auto y = run({&out(average), &out(counted), &out(ceiled), &out(blend)}, {{{1, 1, 1, 3}, {2, 4, 8}}});
  EXPECT_ARRAY(y[0], {{1, 1, 1, 4}, {2, 3, 6, 8}});
  EXPECT_ARRAY(y[1], {{1, 1, 1, 4}, {1, 3, 6, 4}});
  EXPECT_ARRAY(y[2], {{1, 1, 1, 2}, {4, 8}});
  EXPECT_ARRAY(y[3], {{1, 1, 1, 2}, {3.5, 7}});
}

TEST_F(Layers, PaddingResizeGridSampleAndLrn) {
  ITensor& x = input("x", {1, 1, 1, 2});
  auto *nearest = network->addResize(x), *linear = network->addResize(x);
  nearest->setScales(std::array<float, 4>{1, 1, 1, 2}.data(), 4);
  linear->setOutputDimensions(Dims4{1, 1, 1, 4});
  linear->setResizeMode(ResizeMode::kLINEAR);
  linear->setAlignCorners(true);
  const auto y = run(
      {&out(nearest), &out(linear), &out(network->addPaddingNd(x, DimsHW{1, -1}, DimsHW{0, 1})),
       &out(network->addGridSample(x, constant({{1, 1, 2, 2}, {0, 0, 1, 0}}))), &out(network->addLRN(x, 1, 1, 1, 1))},
      {{{1, 1, 1, 2}, {3, 6}}});
  EXPECT_ARRAY(y[0], {{1, 1, 1, 4}, {3, 3, 6, 6}});
  EXPECT_ARRAY(y[1], {{1, 1, 1, 4}, {3, 4, 5, 6}});
  EXPECT_ARRAY(y[2], {{1, 1, 2, 2}, {0, 0, 6, 0}});
  EXPECT_ARRAY(y[3], {{1, 1, 1, 2}, {4.5, 3}});
  EXPECT_ARRAY(y[4], {{1, 1, 1, 2}, {0.3, 6.0 / 37}});
}

TEST_F(Layers, Activations) {
  using enum ActivationType;
  const double e = std::numbers::e;
  const std::vector<std::pair<ActivationType, Numbers>> cases{
      {kRELU, {0, 2}},
      {kSIGMOID, {1 / (1 + e), 1 / (1 + std::exp(-2))}},
      {kTANH, {std::tanh(-1), std::tanh(2)}},
      {kLEAKY_RELU, {-0.5, 2}},
      {kELU, {0.5 * (1 / e - 1), 2}},
      {kSELU, {0.75 * (1 / e - 1), 3}},
      {kSOFTSIGN, {-0.5, 2.0 / 3}},
      {kSOFTPLUS, {0.5 * std::log1p(std::exp(-1.5)), 0.5 * std::log1p(std::exp(3))}},
      {kCLIP, {0.5, 1.5}},
      {kHARD_SIGMOID, {1, 1}},
      {kSCALED_TANH, {0.5 * std::tanh(-1.5), 0.5 * std::tanh(3)}},
      {kTHRESHOLDED_RELU, {0, 2}},
      {kGELU_ERF, {-0.158655, 1.954500}},
      {kGELU_TANH, {-0.158808, 1.954598}},
  };
  ITensor& x = input("x", {2});
  std::vector<ITensor*> outputs;
  for (const auto& [type, expected] : cases) {
    auto* layer = network->addActivation(x, type);
    layer->setAlpha(0.5);
    layer->setBeta(1.5);
    outputs.push_back(&out(layer));
  }
  const auto y = run(outputs, {{{2}, {-1, 2}}});
  for (size_t i = 0; i < cases.size(); ++i) EXPECT_ARRAY(y[i], {{2}, cases[i].second}) << "activation " << i;
}

TEST_F(Layers, ElementWiseBroadcastsAndSelects) {
  using enum ElementWiseOperation;
  ITensor &a = input("a", {2}), &b = constant({{1}, {2}});
  const auto with = [&](ElementWiseOperation op) { return &out(network->addElementWise(a, b, op)); };
  ITensor* less = with(kLESS);
  const auto y = run({with(kSUB), with(kPOW), with(kFLOOR_DIV), with(kGREATER), &out(network->addSelect(*less, a, b)),
                      &out(network->addUnary(*less, UnaryOperation::kNOT)),
                      &out(network->addUnary(a, UnaryOperation::kRECIP)), &out(network->addParametricReLU(a, b))},
                     {{{2}, {-3, 4}}});
  const std::vector<Numbers> expected{{-5, 2}, {9, 16}, {-2, 2}, {0, 1}, {-3, 2}, {0, 1}, {-1.0 / 3, 0.25}, {-6, 4}};
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_ARRAY(y[i], {{2}, expected[i]}) << "output " << i;
  EXPECT_EQ(engine->getBindingDataType(4), DataType::kBOOL);
}

TEST_F(Layers, ScaleTakesShiftBeforeScale) {
  ITensor& x = input("x", {1, 2, 1, 2});
  const auto y = run({&out(network->addScale(x, ScaleMode::kCHANNEL, weights({1, 2}), weights({10, 20}), {})),
                      &out(network->addScale(x, ScaleMode::kUNIFORM, weights({1}), {}, weights({2}))),
                      &out(network->addScaleNd(x, ScaleMode::kELEMENTWISE, {}, weights({1, -1}), {}, 3))},
                     {counting({1, 2, 1, 2})});
  EXPECT_ARRAY(y[0], {{1, 2, 1, 2}, {1, 11, 42, 62}});
  EXPECT_ARRAY(y[1], {{1, 2, 1, 2}, {1, 4, 9, 16}});
  EXPECT_ARRAY(y[2], {{1, 2, 1, 2}, {0, -1, 2, -3}});
}

TEST_F(Layers, CastsAndQuantization) {
  ITensor &x = input("x", {2, 2}), &scale = constant({{2}, {0.5, 2}});
  auto* identity = network->addIdentity(x);
  identity->setOutputType(0, DataType::kINT32);
  auto* quantize = network->addQuantize(x, scale);
  auto* dequantize = network->addDequantize(out(quantize), scale);
  quantize->setAxis(1);
  dequantize->setAxis(1);
  const auto y = run({&out(identity), &out(network->addCast(x, DataType::kHALF)), &out(dequantize)},
                     {{{2, 2}, {1.75, 2049, 100, -5.5}}});
  EXPECT_ARRAY(y[0], {{2, 2}, {1, 2049, 100, -5}});
  EXPECT_ARRAY(y[1], {{2, 2}, {1.75, 2048, 100, -5.5}});
  EXPECT_ARRAY(y[2], {{2, 2}, {2, 254, 63.5, -6}});
}

TEST_F(Layers, Products) {
  using enum MatrixOperation;
  ITensor &x = input("x", {2, 3}), &v = constant({{3}, {1, 10, 100}});
  auto* image = network->addShuffle(x);
  image->setReshapeDimensions(Dims4{2, 1, 3, 1});
  const std::array operands{&x, &v};
  const auto y = run(
      {&out(network->addMatrixMultiply(x, kNONE, x, kTRANSPOSE)),
       &out(network->addMatrixMultiply(x, kNONE, v, kVECTOR)), &out(network->addEinsum(operands.data(), 2, "ij,j->i")),
       &out(network->addFullyConnected(out(image), 2, weights({1, 1, 1, 0, 0, 1}), weights({0, 10})))},
      {counting({2, 3})});
  EXPECT_ARRAY(y[0], {{2, 2}, {5, 14, 14, 50}});
  EXPECT_ARRAY(y[1], {{2}, {210, 543}});
  EXPECT_ARRAY(y[2], {{2}, {210, 543}});
  EXPECT_ARRAY(y[3], {{2, 2, 1, 1}, {3, 12, 12, 15}});
}

TEST_F(Layers, Reductions) {
  ITensor& x = input("x", {2, 3});
  auto* top = network->addTopK(x, TopKOperation::kMAX, 2, 0b10);
  const auto y = run({&out(network->addReduce(x, ReduceOperation::kAVG, 0b10, false)),
                      &out(network->addReduce(x, ReduceOperation::kMAX, 0b11, true)), &out(top), &out(top, 1),
                      &out(network->addCumulative(x, integers({{}, {1}}), CumulativeOperation::kSUM, true, false))},
                     {counting({2, 3})});
  EXPECT_ARRAY(y[0], {{2}, {1, 4}});
  EXPECT_ARRAY(y[1], {{1, 1}, {5}});
  EXPECT_ARRAY(y[2], {{2, 2}, {2, 1, 5, 4}});
  EXPECT_ARRAY(y[3], {{2, 2}, {2, 1, 2, 1}});
  EXPECT_ARRAY(y[4], {{2, 3}, {0, 0, 1, 0, 3, 7}});
  EXPECT_EQ(out(top, 1).getType(), DataType::kINT32);
}

TEST_F(Layers, SoftmaxAndNormalization) {
  ITensor& x = input("x", {1, 2, 1, 2});
  auto* softmax = network->addSoftMax(x);
  EXPECT_EQ(softmax->getAxes(), 0b10);
  auto* layer =
      network->addNormalization(x, constant({{1, 1, 1, 2}, {2, 3}}), constant({{1, 1, 1, 2}, {0, 1}}), 0b1000);
  auto* group =
      network->addNormalization(x, constant({{1, 2, 1, 1}, {2, 3}}), constant({{1, 2, 1, 1}, {0, 1}}), 0b1100);
  group->setNbGroups(2);
  const auto y = run(
      {&out(softmax), &out(layer), &out(group), &out(network->addRaggedSoftMax(x, integers({{1, 2, 1, 1}, {1, 0}})))},
      {{{1, 2, 1, 2}, {0, 100, 0, 200}}});
  EXPECT_ARRAY(y[0], {{1, 2, 1, 2}, {0.5, 0, 0.5, 1}});
  EXPECT_ARRAY(y[1], {{1, 2, 1, 2}, {-2, 4, -2, 4}});
  EXPECT_ARRAY(y[2], {{1, 2, 1, 2}, {-2, 2, -2, 4}});
  EXPECT_ARRAY(y[3], {{1, 2, 1, 2}, {1, 0, 0, 0}});
}

TEST_F(Layers, NmsOrdersByScoreAcrossClasses) {
  ITensor &boxes = input("boxes", {1, 3, 4}), &scores = input("scores", {1, 3, 2});
  auto *all = network->addNMS(boxes, scores, integers({{}, {5}})),
       *few = network->addNMS(boxes, scores, integers({{}, {5}}));
  all->setInput(3, constant({{}, {0.5}}));
  few->setTopKBoxLimit(1);
  const auto y = run({&out(all), &out(all, 1), &out(few)},
                     {{{1, 3, 4}, {0, 0, 1, 1, 0, 0, 1, 0.9, 5, 5, 6, 6}}, {{1, 3, 2}, {0.7, 0, 0.6, 0.9, 0.5, 0}}});
  EXPECT_ARRAY(y[0], {{3, 3}, {0, 1, 1, 0, 0, 0, 0, 0, 2}});
  EXPECT_ARRAY(y[1], {{}, {3}});
  EXPECT_ARRAY(y[2], {{1, 3}, {0, 1, 1}});
}

TEST_F(Layers, ShuffleSliceAndConcatenation) {
  ITensor& x = input("x", {2, 3});
  auto* shuffle = network->addShuffle(x);
  shuffle->setFirstTranspose(Permutation{{1, 0}});
  shuffle->setReshapeDimensions(Dims3{0, -1, 1});
  auto* wrapped = network->addSlice(x, Dims2{1, -1}, Dims2{1, 5}, Dims2{1, 1});
  wrapped->setMode(SliceMode::kWRAP);
  auto* filled = network->addSlice(x, dims({2}), dims({2}), dims({1}));
  filled->setAxes(dims({1}));
  filled->setMode(SampleMode::kFILL);
  filled->setInput(4, constant({{}, {9}}));
  const std::array parts{&x, &constant({{1, 3}, {7, 8, 9}})};
  const auto y = run(
      {&out(shuffle), &out(network->addSlice(x, Dims2{0, 2}, Dims2{2, 2}, Dims2{1, -2})), &out(wrapped), &out(filled),
       &out(network->addConcatenation(parts.data(), 2)), &out(network->addSqueeze(out(shuffle), integers({{1}, {-1}}))),
       &out(network->addUnsqueeze(x, integers({{2}, {3, 0}})))},
      {counting({2, 3})});
  EXPECT_ARRAY(y[0], {{3, 2, 1}, {0, 3, 1, 4, 2, 5}});
  EXPECT_ARRAY(y[1], {{2, 2}, {2, 0, 5, 3}});
  EXPECT_ARRAY(y[2], {{1, 5}, {5, 3, 4, 5, 3}});
  EXPECT_ARRAY(y[3], {{2, 2}, {2, 9, 5, 9}});
  EXPECT_ARRAY(y[4], {{3, 3}, {0, 1, 2, 3, 4, 5, 7, 8, 9}});
  EXPECT_EQ(y[5].shape, (Extents{3, 2}));
  EXPECT_EQ(y[6].shape, (Extents{1, 2, 3, 1}));
}

TEST_F(Layers, Indexing) {
  ITensor &x = input("x", {2, 3}), &places = integers({{2, 1}, {2, 0}});
  auto *shared = network->addGather(x, places, 1), *elements = network->addGatherV2(x, places, GatherMode::kELEMENT);
  shared->setNbElementWiseDims(1);
  elements->setGatherAxis(1);
  auto* scatter = network->addScatter(x, places, constant({{2, 1}, {8, 9}}), ScatterMode::kELEMENT);
  scatter->setAxis(1);
  const auto y = run({&out(network->addGather(x, integers({{}, {-1}}), 1)), &out(shared), &out(elements),
                      &out(network->addGatherV2(x, integers({{1, 2}, {1, 1}}), GatherMode::kND)), &out(scatter),
                      &out(network->addOneHot(places, constant({{2}, {0, 7}}), integers({{}, {3}}), -1)),
                      &out(network->addReverseSequence(x, integers({{3}, {2, 1, 2}}))), &out(network->addNonZero(x))},
                     {counting({2, 3})});
  EXPECT_ARRAY(y[0], {{2}, {2, 5}});
  EXPECT_ARRAY(y[1], {{2, 1}, {2, 3}});
  EXPECT_ARRAY(y[2], {{2, 1}, {2, 3}});
  EXPECT_ARRAY(y[3], {{1}, {4}});
  EXPECT_ARRAY(y[4], {{2, 3}, {0, 1, 8, 9, 4, 5}});
  EXPECT_ARRAY(y[5], {{2, 1, 3}, {0, 0, 7, 7, 0, 0}});
  EXPECT_ARRAY(y[6], {{2, 3}, {3, 1, 5, 0, 4, 2}});
  EXPECT_ARRAY(y[7], {{2, 5}, {0, 0, 1, 1, 1, 1, 2, 0, 1, 2}});
}

TEST_F(Layers, ShapeArithmeticDrivesShuffleAndFill) {
  ITensor& x = input("x", {-1, 2});
  add_profile("x", {1, 2}, {2, 2}, {4, 2});
  ITensor& shape = out(network->addShape(x));
  const std::array parts{&integers({{1}, {-1}}), &out(network->addSlice(shape, dims({0}), dims({1}), dims({1})))};
  auto* shuffle = network->addShuffle(x);
  shuffle->setInput(1, out(network->addConcatenation(parts.data(), 2)));
  auto* ramp = network->addFill(dims({}), FillOperation::kLINSPACE);
  ramp->setInput(0, shape);
  ramp->setInput(1, constant({{}, {1}}));
  ramp->setInput(2, constant({{2}, {10, 0.5}}));
  const auto y = run({&out(shuffle), &out(ramp), &shape}, {counting({3, 2})});
  EXPECT_EQ(y[0].shape, (Extents{2, 3}));
  EXPECT_ARRAY(y[1], {{3, 2}, {1, 1.5, 11, 11.5, 21, 21.5}});
  EXPECT_ARRAY(y[2], {{2}, {3, 2}});
}

TEST_F(Layers, AssertionFailsTheShapesThatBreakIt) {
  ITensor& x = input("x", {-1});
  add_profile("x", {1}, {2}, {9});
  ITensor& small =
      out(network->addElementWise(out(network->addShape(x)), integers({{1}, {3}}), ElementWiseOperation::kLESS));
  network->addAssertion(small, "x is too long");
  EXPECT_ARRAY(run(network->addIdentity(x), {counting({2})}), {{2}, {0, 1}});
  EXPECT_ANY_THROW(infer({counting({3})}));
  EXPECT_TRUE(logger.said("x is too long"));
}

TEST_F(Layers, CountedLoopIteratesAndStacks) {
  ITensor &x = input("x", {3, 2}), &gain = input("gain", {1});
  ILoop* loop = network->addLoop();
  loop->addTripLimit(integers({{}, {3}}), TripLimit::kCOUNT);
  auto* sum = loop->addRecurrence(constant({{2}, {0, 0}}));
  ITensor& row = out(network->addElementWise(out(loop->addIterator(x)), gain, ElementWiseOperation::kPROD));
  ITensor& next = out(network->addElementWise(out(sum), row, ElementWiseOperation::kSUM));
  sum->setInput(1, next);
  EXPECT_EQ(extents(next.getDimensions()), (Extents{2}));
  auto* padded = loop->addLoopOutput(next, LoopOutput::kREVERSE, 1);
  padded->setInput(1, integers({{}, {4}}));
  const auto y =
      run({&out(loop->addLoopOutput(out(sum), LoopOutput::kLAST_VALUE)), &out(padded)}, {counting({3, 2}), {{1}, {2}}});
  EXPECT_ARRAY(y[0], {{2}, {12, 18}});
  EXPECT_ARRAY(y[1], {{2, 4}, {12, 4, 0, 0, 18, 8, 2, 0}});
}

// Counts the steps of the Collatz sequence.
TEST_F(Layers, LoopOutputsHaveTheirShapesBeforeTheRun) {
  ITensor &x = input("x", {-1, -1}), &start = input("start", {-1});
  ITensor& steps = out(network->addGather(out(network->addShape(x)), integers({{}, {0}}), 0));
  ILoop* loop = network->addLoop();
  loop->addTripLimit(steps, TripLimit::kCOUNT);
  IRecurrenceLayer* total = loop->addRecurrence(start);
  ITensor& next = out(network->addElementWise(out(total), out(loop->addIterator(x)), ElementWiseOperation::kSUM));
  total->setInput(1, next);
  ITensor& sums = out(loop->addLoopOutput(next, LoopOutput::kCONCATENATE));

  IOptimizationProfile* profile = builder->createOptimizationProfile();
  for (const auto which : {OptProfileSelector::kMIN, OptProfileSelector::kOPT, OptProfileSelector::kMAX}) {
    const int64_t extent = 1 + static_cast<int>(which);
    profile->setDimensions("x", which, dims({extent, extent}));
    profile->setDimensions("start", which, dims({extent}));
  }
  config->addOptimizationProfile(profile);
  ASSERT_TRUE(build({&sums})) << logger.problems;
  ASSERT_TRUE(context->setInputShape("x", dims({3, 2})) && context->setInputShape("start", dims({2})));
  EXPECT_EQ(extents(context->getTensorShape(sums.getName())), (Extents{3, 2}));
  EXPECT_ARRAY(infer({counting({3, 2}), {{2}, {10, 20}}})[0], {{3, 2}, {10, 21, 12, 24, 16, 29}});
}

TEST_F(Layers, ResizeWithNoSizeKeepsItsInput) {
  EXPECT_ARRAY(run(network->addResize(input("x", {1, 2})), {counting({1, 2})}), {{1, 2}, {0, 1}});
}

TEST_F(Layers, WhileLoopHoldsAConditional) {
  using enum ElementWiseOperation;
  const auto with = [&](ITensor& a, ElementWiseOperation op, double b) -> ITensor& {
    return out(network->addElementWise(a, integers({{}, {b}}), op));
  };
  ILoop* loop = network->addLoop();
  auto *n = loop->addRecurrence(input("n", {}, DataType::kINT32)), *steps = loop->addRecurrence(integers({{}, {0}}));
  loop->addTripLimit(with(out(n), kGREATER, 1), TripLimit::kWHILE);
  IIfConditional* even = network->addIfConditional();
  even->setCondition(out(network->addElementWise(with(with(out(n), kDIV, 2), kPROD, 2), out(n), kEQUAL)));
  ITensor& inner = out(even->addInput(out(n)));
  n->setInput(1, out(even->addOutput(with(inner, kDIV, 2), with(with(inner, kPROD, 3), kSUM, 1))));
  steps->setInput(1, with(out(steps), kSUM, 1));
  EXPECT_ARRAY(run(loop->addLoopOutput(out(steps), LoopOutput::kLAST_VALUE), {{{}, {6}}}), {{}, {8}});
  EXPECT_ARRAY(infer({{{}, {1}}})[0], {{}, {0}});
}

}  // namespace
}  // namespace nvinfer1::test
