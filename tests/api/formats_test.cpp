// Inputs and outputs in each format, against the addresses that TensorRT's documentation gives for its elements.

#include "api/client.h"
#include "ingot/engine.h"

namespace nvinfer1::test {
namespace {

using enum TensorFormat;

struct Format {
  TensorFormat format;
  int64_t lanes;
  bool channels_last;
  bool is_volume = false;
};

constexpr int64_t kBatch = 2, kChannels = 5, kPixels = 6;

int64_t padded_channels(const Format& format) { return (kChannels + format.lanes - 1) / format.lanes * format.lanes; }

/// `plain` is [kBatch, kChannels, kPixels].
Numbers laid_out(const Numbers& plain, const Format& format, double padding) {
  const int64_t channels = padded_channels(format), lanes = format.lanes;
  Numbers stored(kBatch * channels * kPixels, padding);
  for (int64_t i = 0; i < std::ssize(plain); ++i) {
    const int64_t n = i / kPixels / kChannels, c = i / kPixels % kChannels, pixel = i % kPixels;
    const int64_t within =
        format.channels_last ? pixel * channels + c : (c / lanes * kPixels + pixel) * lanes + c % lanes;
    stored[n * channels * kPixels + within] = plain[i];
  }
  return stored;
}

class Formats : public Client {
 protected:
  static TensorFormats only(TensorFormat format) { return 1U << static_cast<int>(format); }
  ITensor& copy_of(ITensor& x, const char* name, TensorFormats formats) const {
    ITensor& y = out(network->addIdentity(x));
    y.setName(name);
    y.setAllowedFormats(formats);
    return y;
  }
};

class EachFormat : public Formats, public testing::WithParamInterface<Format> {};

TEST_P(EachFormat, ServesInputsAndOutputs) {
  const Format& format = GetParam();
  const auto shape = [&](int64_t batch) {
    return format.is_volume ? Extents{batch, kChannels, 1, 2, 3} : Extents{batch, kChannels, 2, 3};
  };
  ITensor& x = input("x", shape(-1));
  x.setAllowedFormats(only(format.format));
  add_profile("x", shape(1), shape(2), shape(3));
  ASSERT_TRUE(build({&copy_of(x, "plain", only(kLINEAR) | only(kCHW4)), &copy_of(x, "y", only(format.format))}))
      << logger.problems;

  EXPECT_EQ(engine->getTensorFormat("plain"), kLINEAR);
  EXPECT_EQ(engine->getBindingFormat(2), format.format);
  EXPECT_EQ(engine->getTensorVectorizedDim("x"), format.lanes == 1 ? -1 : 1);
  EXPECT_EQ(engine->getTensorComponentsPerElement("x"), format.lanes);
  EXPECT_EQ(extents(engine->getTensorShape("y")), shape(-1));
  EXPECT_EQ(extents(engine->getProfileShape("x", 0, OptProfileSelector::kMAX)), shape(3));
  ASSERT_TRUE(context->setInputShape("x", dims(shape(kBatch)))) << logger.problems;
  EXPECT_EQ(extents(context->getTensorShape("y")), shape(kBatch));

  const int64_t vectors = padded_channels(format) / format.lanes;
  const Extents strides = extents(context->getTensorStrides("y"));
  EXPECT_EQ(strides[0], vectors * kPixels);
  EXPECT_EQ(strides[1], format.channels_last ? 1 : kPixels);
  EXPECT_EQ(strides.back(), format.channels_last ? vectors : 1);

  const Numbers plain = counting(shape(kBatch)).values, expected = laid_out(plain, format, 0);
  EXPECT_EQ(context->getMaxOutputSize("y"), expected.size() * sizeof(float));
  const std::array bindings{upload(laid_out(plain, format, -1)), upload(Numbers(plain.size())),
                            upload(Numbers(expected.size(), 7))};
  ASSERT_TRUE(context->executeV2(bindings.data())) << logger.problems;
  EXPECT_EQ(download(bindings[1], std::ssize(plain)), plain);
  EXPECT_EQ(download(bindings[2], std::ssize(expected)), expected);
}

INSTANTIATE_TEST_SUITE_P(All, EachFormat,
                         testing::Values(Format{kCHW2, 2, false}, Format{kCHW4, 4, false}, Format{kCHW16, 16, false},
                                         Format{kCHW32, 32, false}, Format{kHWC, 1, true}, Format{kHWC8, 8, true},
                                         Format{kHWC16, 16, true}, Format{kDHWC, 1, true, true},
                                         Format{kDHWC8, 8, true, true}, Format{kCDHW32, 32, false, true}));

TEST_F(Formats, Int8VectorsUnderAnImplicitBatchSurviveARefit) {
  ITensor& x = input("x", {2, 1, 2});
  ITensor& y = out(network->addScale(x, ScaleMode::kCHANNEL, {}, weights({2, 3}), {}));
  for (ITensor* tensor : {&x, &y}) {
    tensor->setType(DataType::kINT8);
    tensor->setDynamicRange(-127, 127);
    tensor->setAllowedFormats(only(kCHW4));
  }
  builder->setMaxBatchSize(2);
  ASSERT_TRUE(build({&y})) << logger.problems;
  EXPECT_EQ(extents(engine->getBindingDimensions(1)), (Extents{2, 1, 2}));
  EXPECT_EQ(engine->getBindingVectorizedDim(1), 0);

  const std::unique_ptr<IRefitter> refitter(createInferRefitter(*engine, logger));
  ASSERT_TRUE(ingot::setWeightsFrom(*refitter, *network) && refitter->refitCudaEngine()) << logger.problems;
  const std::array bindings{upload({1, 2, 9, 9, 3, 4, 9, 9}, DataType::kINT8), upload(Numbers(8), DataType::kINT8)};
  ASSERT_TRUE(context->execute(1, bindings.data())) << logger.problems;
  EXPECT_EQ(download(bindings[1], 8, DataType::kINT8), (Numbers{2, 6, 0, 0, 6, 12, 0, 0}));
}

TEST_F(Formats, ShapesThatDoNotFitAreRefused) {
  ITensor& x = input("x", {-1, 3, 1, 1});
  x.setAllowedFormats(only(kDLA_HWC4));
  add_profile("x", {1, 3, 1, 1}, {1, 3, 1, 1}, {2, 3, 1, 1});
  EXPECT_FALSE(build({&copy_of(x, "y", only(kLINEAR))}));
  EXPECT_TRUE(logger.said("fits none of the formats"));

  x.setAllowedFormats(only(kCHW4));
  ASSERT_TRUE(build()) << logger.problems;
  EXPECT_FALSE(context->setInputShape("x", Dims4{1, 4, 1, 1}));
  EXPECT_TRUE(logger.said("has 4 channels, but the tensor has 3"));
  EXPECT_FALSE(context->setInputShape("x", Dims2{1, 3}));
  EXPECT_TRUE(logger.said("too few axes"));
}

}  // namespace
}  // namespace nvinfer1::test
