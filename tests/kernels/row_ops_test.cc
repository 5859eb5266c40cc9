#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "kernels/random.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/on_device.h"

namespace lockstep {
namespace {

struct Case {
  int width;
  Padding padding;

  std::string name() const { return fmt::format("width {}, gap {}", width, padding.gap); }
};

constexpr Case kCases[] = {{1, kDense},        {16, kStrided},   {67, kDense},  {576, kDense},
                           {576, kMisaligned}, {1003, kStrided}, {4104, kDense}};
constexpr DType kStoredTypes[] = {DType::kF32, DType::kBF16, DType::kF16};

// What a handful of float32 operations may add to the error of the final rounding.
constexpr double kArithmetic = 0x1p-19;

class RowOp : public OnEachDevice {
 protected:
  DType type() { return backend().traits().activations; }
  DeviceMatrix upload(const Matrix& m, const Case& c) { return {backend(), m, type(), c.padding}; }
};
LS_ON_EACH_DEVICE(RowOp);

TEST_P(RowOp, FillDummyDependsOnTheIndexInTheUnshardedTensor) {
  for (const Case& c : kCases) {
    for (const DType stored : kStoredTypes) {
      SCOPED_TRACE(c.name() + " " + name_of(stored));
      const DType held = stored == DType::kF32 ? stored : backend().weight_type(stored);
      constexpr int64_t kFirstRow = 3'000'000;  // indices pass 2^32
      Matrix expected(19, c.width);
      const DeviceMatrix out(backend(), expected, held, c.padding);
      for (int64_t i = 0; i < std::ssize(expected.values); ++i) {
        expected.values[i] = rounded(held, dummy_value(7, kFirstRow * c.width + i, 1, 0.3f));
      }
      backend().run(FillDummy{out.tensor().slice_rows({0, 5}), 7, kFirstRow, 1, 0.3f});
      backend().run(FillDummy{out.tensor().slice_rows({5, 19}), 7, kFirstRow + 5, 1, 0.3f});
      EXPECT_TRUE(same_bits(out.read(), expected));

      const int cut = c.width / 2;
      const DeviceMatrix right(backend(), Matrix(19, c.width - cut), held, c.padding);
      backend().run(FillDummy{right.tensor(), 7, kFirstRow, 1, 0.3f, cut, cut});
      EXPECT_TRUE(same_bits(right.read(), expected.slice_columns({cut, c.width})));
    }
  }
}

TEST_P(RowOp, EmbedLooksUpGivenAndFedIds) {
  const std::vector<TokenId> ids = {0, 49, -1, 7, 7, -3, 20, -4, -5};
  const std::vector<TokenId> meant = {0, 49, 31, 7, 7, 49, 20, 0, 0};
  const DeviceArray<TokenId> device_ids(backend(), ids);
  const DeviceArray<TokenId> fed(backend(), {31, 2, 49, 1 << 30, -7});  // two are debris
  for (const Case& c : kCases) {
    for (const DType stored : kStoredTypes) {
      SCOPED_TRACE(c.name() + " " + name_of(stored));
      const Matrix table = random_matrix(50, c.width, backend().weight_type(stored), 1);
      const DeviceMatrix device_table(backend(), table, backend().weight_type(stored), c.padding);
      Matrix expected(static_cast<int>(ids.size()), c.width);
      const DeviceMatrix out = upload(expected, c);
      for (int t = 0; t < expected.rows; ++t) std::copy_n(table[meant[t]], c.width, expected[t]);
      backend().run(Embed{device_table.tensor(), device_ids.data(), fed.data(), out.tensor()});
      EXPECT_TRUE(same_bits(out.read(), expected));
    }
  }
}

TEST_P(RowOp, GatherRowsCopies) {
  const std::vector<int32_t> rows = {32, 0, 5, 5, 31};
  const DeviceArray<int32_t> device_rows(backend(), rows);
  for (const Case& c : kCases) {
    const Matrix x = random_matrix(33, c.width, type(), 1);
    Matrix expected(static_cast<int>(rows.size()), c.width);
    const DeviceMatrix device_x = upload(x, c);
    const DeviceMatrix out = upload(expected, c);
    for (int i = 0; i < expected.rows; ++i) std::copy_n(x[rows[i]], c.width, expected[i]);
    backend().run(GatherRows{device_x.tensor(), device_rows.data(), out.tensor()});
    EXPECT_TRUE(same_bits(out.read(), expected)) << c.name();
  }
}

enum class Addend { kNone, kSeparate, kInOut };
constexpr float kEpsilon = 1e-5f;

// Returns the new residual and the output, side by side.
Matrix add_norm(Backend& backend, const Matrix& x, const Matrix& residual, const Matrix& weight,
                Addend addend, Padding padding) {
  const DType type = backend.traits().activations;
  const DeviceMatrix device_x(backend, x, type, padding);
  const DeviceMatrix sum(backend, residual, type, padding);
  const DeviceMatrix fresh(backend, Matrix(x.rows, x.columns), type, padding);
  const DeviceArray<float> device_weight(backend, weight.values);
  const DeviceMatrix& out = addend == Addend::kInOut ? device_x : fresh;
  backend.run(AddNorm{addend == Addend::kNone ? Tensor{} : device_x.tensor(), sum.tensor(),
                      device_weight.data(), kEpsilon, out.tensor()});
  return side_by_side(sum.read(), out.read());
}

TEST_P(RowOp, AddNormMatchesTheReference) {
  for (const Case& c : kCases) {
    Matrix x = random_matrix(kMostTokens, c.width, type(), 1);
    Matrix residual = random_matrix(kMostTokens, c.width, type(), 2, 4);
    const Matrix weight = random_matrix(1, c.width, DType::kF32, 3, 0.5f, 1);
    for (int i = 0; i < c.width; ++i) {  // a row of zeros, and one so small that epsilon matters
      x[0][i] = residual[0][i] = x[1][i] = 0;
      residual[1][i] *= 0x1p-10f;
    }
    for (const Addend addend : {Addend::kNone, Addend::kSeparate, Addend::kInOut}) {
      SCOPED_TRACE(fmt::format("{}, addend {}", c.name(), static_cast<int>(addend)));
      const auto run = [&](Range rows) {
        return add_norm(backend(), x.slice_rows(rows), residual.slice_rows(rows), weight, addend,
                        c.padding);
      };
      const Matrix got = addend == Addend::kInOut ? at_every_token_count(run) : run({0, 9});
      Comparison comparison;
      for (int t = 0; t < got.rows; ++t) {
        double squares = 0;
        for (int i = 0; i < c.width; ++i) {
          const float sum = residual[t][i] + (addend == Addend::kNone ? 0 : x[t][i]);
          comparison.add(t, i, got[t][i], rounded(type(), sum), 0);
          squares += static_cast<double>(got[t][i]) * got[t][i];
        }
        for (int i = 0; i < c.width; ++i) {
          const double normed = got[t][i] / std::sqrt(squares / c.width + kEpsilon) * weight[0][i];
          comparison.add(t, c.width + i, got[t][c.width + i], normed,
                         (roundoff(type()) + kArithmetic) * std::abs(normed));
        }
      }
      EXPECT_TRUE(comparison.result());
    }
  }
}

TEST_P(RowOp, AddBiasRoundsOnce) {
  for (const Case& c : kCases) {
    SCOPED_TRACE(c.name());
    Matrix x = random_matrix(kMostTokens, c.width, type(), 1);
    const Matrix bias = random_matrix(1, c.width, DType::kF32, 2);
    const DeviceArray<float> device_bias(backend(), bias.values);
    const Matrix got = at_every_token_count([&](Range rows) {
      const DeviceMatrix sum = upload(x.slice_rows(rows), c);
      backend().run(AddBias{sum.tensor(), device_bias.data()});
      return sum.read();
    });
    for (int t = 0; t < x.rows; ++t) {
      for (int i = 0; i < c.width; ++i) x[t][i] = rounded(type(), x[t][i] + bias[0][i]);
    }
    EXPECT_TRUE(same_bits(got, x));
  }
}

Matrix swiglu(Backend& backend, const Matrix& gate, const Matrix& up, Padding padding,
              Gating gating = {}) {
  const DType type = backend.traits().activations;
  const DeviceMatrix gate_up(backend, side_by_side(gate, up), type, padding);
  const DeviceMatrix out(backend, Matrix(gate.rows, gate.columns), type, padding);
  backend.run(SwiGlu{gate_up.tensor(), out.tensor(), gating});
  return out.read();
}

TEST_P(RowOp, SwiGluMatchesTheReferenceInAnyColumn) {
  for (const Case& c : kCases) {
    SCOPED_TRACE(c.name());
    Matrix gate = random_matrix(kMostTokens, c.width, type(), 1, 8);
    const Matrix up = random_matrix(kMostTokens, c.width, type(), 2, 2);
    std::ranges::copy(std::array{0.f, 96.f, -96.f, 0x1p20f, -0x1p20f}, gate[0]);
    const Matrix got = at_every_token_count([&](Range rows) {
      return swiglu(backend(), gate.slice_rows(rows), up.slice_rows(rows), c.padding);
    });
    Comparison comparison;
    for (int t = 0; t < got.rows; ++t) {
      for (int i = 0; i < c.width; ++i) {
        const double expected = gate[t][i] / (1 + std::exp(-double{gate[t][i]})) * up[t][i];
        comparison.add(t, i, got[t][i], expected,
                       (roundoff(type()) + kArithmetic) * std::abs(expected) + 1e-30);
      }
    }
    EXPECT_TRUE(comparison.result());
    const Range shard{c.width / 3, c.width};
    EXPECT_TRUE(
        same_bits(swiglu(backend(), gate.slice_columns(shard), up.slice_columns(shard), kDense),
                  got.slice_columns(shard)));
  }
}

TEST_P(RowOp, GatingClipsSharpensAndOffsets) {
  Matrix gate = random_matrix(9, 203, type(), 1, 16);
  Matrix up = random_matrix(9, 203, type(), 2, 16);
  std::ranges::copy(std::array{INFINITY, 96.f, -96.f, 7.f, 10.f, NAN, 1.f}, gate[0]);
  std::ranges::copy(std::array{-INFINITY, INFINITY, 2.f, -7.f, 10.f, 1.f, NAN}, up[0]);
  for (const Gating gating : {Gating{7, 1.702f, 1}, Gating{10, 1, 0}}) {
    const Matrix got = swiglu(backend(), gate, up, kStrided, gating);
    Comparison comparison;
    for (int t = 0; t < got.rows; ++t) {
      for (int i = 0; i < got.columns; ++i) {
        if (std::isnan(gate[t][i]) || std::isnan(up[t][i])) {
          EXPECT_TRUE(std::isnan(got[t][i]));
          continue;
        }
        const double g = std::min(gate[t][i], gating.limit);
        const double u = std::clamp(up[t][i], -gating.limit, gating.limit);
        const double expected = (u + gating.up_offset) * g / (1 + std::exp(-gating.sharpness * g));
        comparison.add(t, i, got[t][i], expected,
                       (roundoff(type()) + kArithmetic) * std::abs(expected) + 1e-30);
      }
    }
    EXPECT_TRUE(comparison.result()) << "with a limit of " << gating.limit;
  }
}

}  // namespace
}  // namespace lockstep
