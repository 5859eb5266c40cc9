#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/packed_layout.h"
#include "kernels/quantize.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/weight.h"

namespace lockstep {
namespace {

// Calls check(type, columns). Only an FP8 row can end inside a block.
void for_each_width(const std::function<void(DType, int)>& check) {
  for (const DType type : kBlockedTypes) {
    for (const int columns : {32, 96, 200, 256, 576, 768, 3073}) {
      if (type != DType::kFP8 && columns % format_of(type).values != 0) continue;
      SCOPED_TRACE(fmt::format("{} columns of {}", columns, name_of(type)));
      check(type, columns);
    }
  }
}

TEST(QuantizeBlock, Q8_0RoundsHalvesAwayFromZero) {
  Matrix values(1, 32);
  std::ranges::fill(values.values, 0);
  std::ranges::copy(std::array{-254.f, 1.f, -1.f, 5.f, -5.f, 0.99999994f, 253.f}, values[0]);
  std::vector<uint8_t> expected = {0x00, 0x40, 0x81, 1, 0xff, 3, 0xfd, 0, 127};
  expected.resize(34);
  EXPECT_EQ(HostWeight(DType::kQ8_0, values).bytes, expected);
}

TEST(QuantizeBlock, ZerosAndValuesTooSmallForAScaleBecomeZeros) {
  for (const DType type : kBlockedTypes) {
    for (const float value : {0.f, -0.f, 0x1p-149f, -0x1p-142f}) {
      Matrix values(1, 256);
      std::ranges::fill(values.values, value);
      EXPECT_EQ(std::ranges::count(HostWeight(type, values).values().values, 0.f), 256)
          << name_of(type) << " of " << value;
    }
  }
}

TEST(QuantizeBlock, EachValueIsWithinAStepOfItsOwnRun) {
  Matrix values = random_matrix(8, 512, DType::kF32, 1);
  const auto spread = [](int column) { return 1 - static_cast<float>(column / 32 % 5) / 8; };
  for (int r = 0; r < values.rows; ++r) {
    for (int c = 0; c < values.columns; ++c) values[r][c] *= spread(c);
  }
  for (const DType type : kBlockedTypes) {
    if (type == DType::kIQ2_XXS) continue;  // whose values cannot choose for themselves
    const Matrix got = HostWeight(type, values).values();
    // MXFP4 has its longest step at the top.
    const int steps = type == DType::kMXFP4 ? 8 : 1 << format_of(type).code_bits;
    Comparison comparison;
    for (int r = 0; r < values.rows; ++r) {
      for (int c = 0; c < values.columns; ++c) {
        const double step = type == DType::kFP8 ? std::abs(values[r][c]) / 16 + 0x1p-18
                                                : 2 * spread(c) / static_cast<float>(steps);
        comparison.add(r, c, got[r][c], values[r][c], step);
      }
    }
    EXPECT_TRUE(comparison.result()) << name_of(type);
  }
}

TEST(QuantizeBlock, DummyWeightsOfTabledTypesKeepTheirStatistics) {
  const Matrix values = random_matrix(16, 2048, DType::kF32, 1, 0.03f);
  for (const DType type : {DType::kQ2_K, DType::kIQ2_XXS, DType::kMXFP4}) {
    const Matrix got = HostWeight(type, values).values();
    const auto dot = [](const Matrix& a, const Matrix& b) {
      return std::inner_product(a.values.begin(), a.values.end(), b.values.begin(), 0.0);
    };
    const double wanted = std::sqrt(dot(values, values)), made = std::sqrt(dot(got, got));
    EXPECT_NEAR(made / wanted, 1, 0.15) << name_of(type);
    EXPECT_GT(dot(values, got) / wanted / made, 0.6) << name_of(type);
    const auto count = static_cast<double>(got.values.size());
    EXPECT_NEAR(std::accumulate(got.values.begin(), got.values.end(), 0.0) / count, 0, 5e-4);
  }
}

// The sums are of what the gguf package makes of the same bytes.
TEST(BlockedValue, OfTabledTypesIsGgufs) {
  const struct {
    DType type;
    double weighted_sum;
  } cases[] = {{DType::kQ2_K, 8675155.849609375},
               {DType::kIQ2_XXS, 646193.3435058594},
               {DType::kMXFP4, 27802.6875}};
  for (const auto& [type, weighted_sum] : cases) {
    // These bytes use every point of IQ2_XXS.
    HostWeight weight(type, 1, 64 * 256);
    for (size_t i = 0; i < weight.bytes.size(); ++i) {
      weight.bytes[i] = static_cast<uint8_t>(i * 37 + i / 256 * 11);
    }
    for (size_t i = 0; i < weight.bytes.size(); i += format_of(type).bytes()) {
      uint8_t* const block = &weight.bytes[i];
      if (type == DType::kMXFP4) block[0] = 124 + block[0] % 8;
      if (type == DType::kIQ2_XXS) block[1] = 0x3c;
      if (type == DType::kQ2_K) block[81] = block[83] = 0x3c;
    }
    const Matrix values = weight.values();
    double sum = 0;  // exact
    for (int i = 0; i < values.columns; ++i) sum += double{values[0][i]} * (i % 251 + 1);
    EXPECT_EQ(sum, weighted_sum) << name_of(type);
  }
}

TEST(PackedLayout, HoldsEveryValueAndPadsWithZeros) {
  for_each_width([](DType type, int columns) {
    const HostWeight weight = random_weight(type, 2 * kUnitRows, columns, 1, Scales::kAnyFinite);
    const int stride = round_up(columns, kUnitColumns);
    std::vector<uint32_t> memory(weight.rows * bytes_of(type, stride) / 4, ~0u);
    const Tensor packed{reinterpret_cast<std::byte*>(memory.data()), type, weight.rows, columns,
                        stride};
    for (int r = 0; r < weight.rows; ++r) {
      for (int first = 0; first < stride; first += kUnitColumns) {
        for (int t = 0; t < 4; ++t) pack_lane(packed, r, first, t, weight[r]);
      }
    }
    Matrix got(weight.rows, stride);
    for (int r = 0; r < weight.rows; ++r) {
      for (int c = 0; c < stride; ++c) got[r][c] = packed_value(packed, r, c);
    }
    EXPECT_TRUE(same_bits(got.slice_columns({0, columns}), weight.values()));
    EXPECT_EQ(std::ranges::count(got.slice_columns({columns, stride}).values, 0.f),
              weight.rows * (stride - columns));
  });
}

class BlockOp : public OnEachDevice {
 protected:
  DType activations() const { return backend().traits().activations; }
};
LS_ON_EACH_DEVICE(BlockOp);

TEST_P(BlockOp, QuantizeGivesTheHostsBytes) {
  for_each_width([&](DType type, int columns) {
    for (const DType from : {DType::kF32, activations()}) {
      Matrix values = random_matrix(19, columns, from, 1, 3);
      for (int c = 0; c < columns; ++c) {
        values[0][c] = 0;
        values[1][c] = std::abs(values[1][c]);
        values[2][c] *= 0x1p-16f;  // an f16 scale is subnormal
        values[3][c] = c % 32 == 0 ? 254 : static_cast<float>(c % 101 - 50);  // ties
      }
      const HostWeight expected(type, values);
      const DeviceMatrix source(backend(), values, from, kMisaligned);
      const DeviceArray<uint8_t> out(backend(), std::vector<uint8_t>(expected.bytes.size(), 0xa5));
      backend().run(Quantize{
          source.tensor(),
          {reinterpret_cast<std::byte*>(out.data()), type, values.rows, columns, columns}});
      EXPECT_TRUE(out.read() == expected.bytes) << "from " << name_of(from);
    }
  });
}

TEST_P(BlockOp, EmbedGivesTheValuesThatWereStored) {
  std::vector<TokenId> ids(43);
  std::iota(ids.begin(), ids.end(), 0);
  const DeviceArray<TokenId> device_ids(backend(), ids);
  for_each_width([&](DType type, int columns) {
    const HostWeight table =
        random_weight(type, static_cast<int>(ids.size()), columns, 1, Scales::kAnyFinite);
    const DeviceWeight stored(backend(), table);
    const DeviceMatrix out(backend(), Matrix(table.rows, columns), activations(), kStrided);
    backend().run(Embed{.table = stored.tensor(), .ids = device_ids.data(), .out = out.tensor()});
    EXPECT_TRUE(same_bits(out.read(), table.values(activations())));
  });
}

// A sum of one term has no error in which a wrong weight could hide.
TEST_P(BlockOp, MatmulByTheIdentityGivesTheValuesThatWereStored) {
  constexpr int kColumns = 512;
  Matrix identity(kColumns, kColumns);
  for (int i = 0; i < kColumns * kColumns; ++i) identity.values[i] = i % (kColumns + 1) == 0;
  const DeviceMatrix x(backend(), identity, activations());
  for (const DType type : kBlockedTypes) {
    const HostWeight weight = random_weight(type, 43, kColumns, 1, Scales::kAnyFinite);
    const DeviceWeight stored(backend(), weight);
    // A token's scale is divided out and multiplied back, with a few roundings.
    const bool scaled = rounds_tokens(backend(), type);
    const Matrix expected = weight.values(scaled ? DType::kF32 : activations());
    for (const int tokens : {1, kColumns}) {
      const DeviceMatrix out(backend(), Matrix(kColumns, weight.rows), DType::kF32);
      for (int t = 0; t < kColumns; t += tokens) {
        const Range rows{t, t + tokens};
        backend().run(
            Matmul{x.tensor().slice_rows(rows), stored.tensor(), out.tensor().slice_rows(rows)});
      }
      const Matrix got = out.read();
      Comparison comparison;
      for (int r = 0; r < weight.rows; ++r) {
        for (int c = 0; c < kColumns; ++c) {
          comparison.add(r, c, got[c][r], expected[r][c],
                         scaled ? 0x1p-22 * std::abs(expected[r][c]) : 0);
        }
      }
      EXPECT_TRUE(comparison.result()) << name_of(type) << ", " << tokens << " tokens at a time";
    }
  }
}

}  // namespace
}  // namespace lockstep
