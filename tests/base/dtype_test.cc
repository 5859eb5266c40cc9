#include "base/dtype.h"

#include <gtest/gtest.h>

#include <cmath>

namespace lockstep {
namespace {

TEST(DType, Bf16RoundsTiesToEven) {
  EXPECT_EQ(float_to_bf16(1.0f + 0x1p-8f), 0x3f80);
  EXPECT_EQ(float_to_bf16(1.0f + 0x3p-8f), 0x3f82);
  EXPECT_EQ(float_to_bf16(1.0f + 0x1.01p-8f), 0x3f81);
  EXPECT_TRUE(std::isnan(bf16_to_float(float_to_bf16(std::bit_cast<float>(0x7f800001)))));
}

TEST(DType, EveryF16WidensAsTheCompilerWidensIt) {
  for (int value = 0; value < 1 << 16; ++value) {
    const auto bits = static_cast<uint16_t>(value);
    const float expected = std::bit_cast<_Float16>(bits);
    float widened = 0;
    convert(DType::kF16, &bits, DType::kF32, &widened, 1);
    if (std::isnan(expected)) {
      ASSERT_TRUE(std::isnan(widened));
    } else {
      ASSERT_EQ(std::bit_cast<uint32_t>(widened), std::bit_cast<uint32_t>(expected));
    }
  }
}

}  // namespace
}  // namespace lockstep
