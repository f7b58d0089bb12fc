#include "ir/scalar.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <limits>

namespace ingot::scalar {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// Every code survives a round trip, and the value halfway to the next goes to the even one.
template <class T>
void expect_rounds_to_even(unsigned largest) {
  const auto value = [](unsigned code) { return cast<float>(T{static_cast<decltype(T::bits)>(code)}); };
  for (unsigned code = 0; code < largest; ++code) {
    const float low = value(code), halfway = low + (value(code + 1) - low) / 2;
    ASSERT_EQ(cast<T>(low).bits, code);
    ASSERT_EQ(cast<T>(halfway).bits, code + code % 2);
    ASSERT_EQ(cast<T>(std::nextafter(halfway, 0.0F)).bits, code);
    ASSERT_EQ(cast<T>(std::nextafter(static_cast<double>(halfway), 1e300)).bits, code + 1);
    ASSERT_EQ(cast<float>(cast<T>(-low)), -low);
  }
  EXPECT_TRUE(std::isnan(cast<float>(cast<T>(kNan))));
}

TEST(Scalar, NarrowFloatsRoundToNearestEven) {
  expect_rounds_to_even<F16>(0x7bff);
  expect_rounds_to_even<BF16>(0x7f7f);
  expect_rounds_to_even<F8E4M3>(0x7e);
  expect_rounds_to_even<F8E5M2>(0x7b);
  EXPECT_EQ(cast<float>(cast<BF16>((int64_t{257} << 52) + 1)), 0x1.02p60F);
}

TEST(Scalar, NarrowFloatsHaveTheirPublishedLimits) {
  EXPECT_EQ(cast<float>(cast<F16>(65519.0F)), 65504);
  EXPECT_EQ(cast<float>(cast<F16>(65520.0F)), kInfinity);
  EXPECT_EQ(cast<float>(F16{1}), 0x1p-24F);
  EXPECT_EQ(cast<float>(cast<F8E4M3>(kInfinity)), 448);
  EXPECT_EQ(cast<float>(F8E4M3{1}), 0x1p-9F);
  EXPECT_EQ(cast<float>(cast<F8E5M2>(-1e9F)), -57344);
}

TEST(Scalar, FloatsBecomeIntegersByTruncatingAndSaturating) {
  EXPECT_EQ(cast<int8_t>(-2.9F), -2);
  EXPECT_EQ(cast<uint8_t>(-2.9F), 0);
  EXPECT_EQ(cast<int32_t>(0x1p31F), INT32_MAX);
  EXPECT_EQ(cast<int64_t>(-kInfinity), INT64_MIN);
  EXPECT_EQ(cast<uint64_t>(1e30), UINT64_MAX);
  EXPECT_EQ(cast<int32_t>(kNan), 0);
  EXPECT_TRUE(cast<bool>(0.25F));
}

TEST(Scalar, IntegerArithmeticIsDefinedEverywhere) {
  EXPECT_EQ(div(7, 0), 0);
  EXPECT_EQ(div(INT32_MIN, -1), INT32_MIN);
  EXPECT_EQ(rem(INT32_MIN, -1), 0);
  EXPECT_EQ(rem(-7, 2), -1);
  EXPECT_EQ(mul<uint16_t>(65535, 65535), 1);
  EXPECT_EQ(pow(3, 4), 81);
  EXPECT_EQ(pow(2, -1), 0);
  EXPECT_EQ(pow(-1, -3), -1);
  EXPECT_EQ(shift_left(1, 32), 0);
  EXPECT_EQ(shift_right(-8, 40), -1);
}

TEST(Scalar, ActivationsHaveTheirKnownValuesAndLimits) {
  EXPECT_NEAR(gelu(1.0), 0.8413447460685429, 1e-15);
  EXPECT_NEAR(gelu_tanh(1.0), 0.8411919906082768, 1e-15);
  EXPECT_NEAR(silu(1.0), 0.7310585786300049, 1e-15);
  EXPECT_EQ(softplus(1000.0F), 1000);
  EXPECT_EQ(silu(-kInfinity), 0);
  EXPECT_EQ(gelu(-kInfinity), 0);
  EXPECT_TRUE(std::isnan(relu(kNan)));
  EXPECT_TRUE(std::isnan(min(1.0F, kNan)));
}

}  // namespace
}  // namespace ingot::scalar
