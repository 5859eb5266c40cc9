#include "base/dtype.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cfloat>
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

// Calls check() with each float of either sign that is at, next to or midway between neighbouring
// values of a narrow format. Rounding is monotonic, so no other float can go wrong alone.
template <class Check>
void around_every_value(int finite_codes, float (*widen)(int), const Check& check) {
  for (int code = 0; code < finite_codes; ++code) {
    const float value = widen(code);
    const float step = code + 1 < finite_codes ? widen(code + 1) - value : value - widen(code - 1);
    for (const float centre : {value, value + step / 2, value + step}) {
      for (const float near :
           {std::nextafter(centre, 0.f), centre, std::nextafter(centre, FLT_MAX)}) {
        check(near);
        check(-near);
      }
    }
  }
  for (const float far : {1e6f, FLT_MAX, INFINITY, FLT_MIN}) {
    check(far);
    check(-far);
  }
}

TEST(DType, F16NarrowsAsTheCompilerNarrows) {
  const auto widen = [](int code) { return f16_to_float(static_cast<uint16_t>(code)); };
  around_every_value(0x7c00, widen, [](float value) {
    ASSERT_EQ(float_to_f16(value), std::bit_cast<uint16_t>(static_cast<_Float16>(value))) << value;
  });
  EXPECT_TRUE(std::isnan(f16_to_float(float_to_f16(std::bit_cast<float>(0x7f800001)))));
}

float e4m3_by_definition(int code) {
  const int exponent = code >> 3 & 15;
  const int significand = code % 8 + (exponent > 0 ? 8 : 0);
  const float magnitude = std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - 10);
  return code < 0x80 ? magnitude : -magnitude;
}

TEST(DType, EveryE4M3WidensByItsDefinition) {
  for (int code = 0; code < 256; ++code) {
    const float widened = e4m3_to_float(static_cast<uint8_t>(code));
    if (code % 0x80 == 0x7f) {
      EXPECT_TRUE(std::isnan(widened));
    } else {
      EXPECT_EQ(std::bit_cast<uint32_t>(widened),
                std::bit_cast<uint32_t>(e4m3_by_definition(code)));
    }
  }
  EXPECT_EQ(e4m3_to_float(0x7e), kLargestE4M3);
}

TEST(DType, E4M3NarrowsToTheNearestEvenCodeAndSaturates) {
  around_every_value(0x7f, e4m3_by_definition, [](float value) {
    const double magnitude = std::min(std::abs(value), 1e6f);
    const auto distance = [&](int code) { return std::abs(e4m3_by_definition(code) - magnitude); };
    int best = 0;
    for (int code = 1; code < 0x7f; ++code) {
      const bool wins_tie = distance(code) == distance(best) && code % 2 == 0;
      if (distance(code) < distance(best) || wins_tie) best = code;
    }
    ASSERT_EQ(float_to_e4m3(value), best + (std::signbit(value) ? 0x80 : 0)) << value;
  });
  EXPECT_TRUE(std::isnan(e4m3_to_float(float_to_e4m3(NAN))));
}

}  // namespace
}  // namespace lockstep
