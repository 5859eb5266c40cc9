#include <fmt/core.h>

#include <algorithm>

#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/on_device.h"
#include "tests/kernels/matrix/weight.h"

namespace lockstep {
namespace {

struct Case {
  int outputs;
  int inputs;
  DType stored = DType::kBF16;
  bool float_out = false;
  Padding padding = kDense;
};

constexpr Case kCases[] = {
    {1, 16},
    {1, 3073, DType::kF32, true},
    {17, 67, DType::kF16},
    {17, 4096, DType::kBF16, false, kStrided},
    {40, 3, DType::kBF16, true},
    {40, 72, DType::kF32},
    {40, 1040, DType::kF16, true, kMisaligned},
    {576, 576},
    {576, 576, DType::kF32, false, kMisaligned},
    {576, 3073},
    {576, 4096, DType::kF16, true},
    {1003, 67, DType::kBF16, true, kMisaligned},
    {1003, 576, DType::kBF16, true},
    {1003, 1088, DType::kBF16, false, kStrided},
    {4104, 64},
    {4104, 16, DType::kF32, true, kStrided},
    {4104, 72},
    {4104, 1040},
};

// A case's operands, with the weight on the device.
class Product {
 public:
  Product(Backend& backend, const Case& c)
      : backend_(backend),
        case_(c),
        trace_(__FILE__, __LINE__,
               fmt::format("{} x {} {}, float out {}, gap {}", c.outputs, c.inputs,
                           name_of(c.stored), c.float_out, c.padding.gap)),
        x_(random_matrix(kMostTokens, c.inputs, backend.traits().activations, 1)),
        weight_(random_matrix(c.outputs, c.inputs, backend.weight_type(c.stored), 2)),
        device_weight_(backend, weight_, backend.weight_type(c.stored), c.padding) {}

  DType out_type() const { return case_.float_out ? DType::kF32 : backend_.traits().activations; }

  // The other columns of the result stay NaN.
  Matrix run(Range tokens, Range outputs) const {
    const DeviceMatrix x(backend_, x_.slice_rows(tokens), backend_.traits().activations,
                         case_.padding);
    const DeviceMatrix out(backend_, Matrix(x.tensor().rows, case_.outputs), out_type(),
                           case_.padding);
    backend_.run(Matmul{x.tensor(), device_weight_.tensor().slice_rows(outputs),
                        out.tensor().slice_columns(outputs)});
    return out.read();
  }

  Matrix run(Range tokens) const { return run(tokens, {0, case_.outputs}); }

  // Of a large product, compares diagonals that cross every row and column many times.
  testing::AssertionResult matches_reference(const Matrix& got) const {
    const int step = case_.outputs * case_.inputs > 200'000 ? 13 : 1;
    return matches_sums(x_, weight_, got, step, [&](int, int, double sum, double error) {
      return roundoff(out_type()) * std::abs(sum) + error;
    });
  }

 private:
  Backend& backend_;
  Case case_;
  testing::ScopedTrace trace_;
  Matrix x_;
  Matrix weight_;
  DeviceMatrix device_weight_;
};

class MatmulOp : public OnEachDevice {};
LS_ON_EACH_DEVICE(MatmulOp);

TEST_P(MatmulOp, MatchesTheReferenceWithTheSameBitsAtEveryTokenCount) {
  for (const Case& c : kCases) {
    const Product product(backend(), c);
    const Matrix got = at_every_token_count([&](Range tokens) { return product.run(tokens); });
    EXPECT_TRUE(product.matches_reference(got));
    EXPECT_TRUE(std::ranges::all_of(got.values, [](float v) { return std::isfinite(v); }));
  }
}

TEST_P(MatmulOp, ASliceOfTheWeightGivesItsColumnsAndNoOthers) {
  for (const Case& c : kCases) {
    if (c.outputs == 1) continue;
    const Product product(backend(), c);
    for (const int tokens : {1, 9, 65}) {
      const Matrix whole = product.run({0, tokens});
      const int n = c.outputs;
      for (const Range slice :
           {Range{0, n / 3}, Range{n / 3, n - 1}, Range{8, 16}, Range{n - 1, n}}) {
        Matrix expected(tokens, n);
        for (int t = 0; t < tokens; ++t) {
          std::copy(whole[t] + slice.begin, whole[t] + slice.end, expected[t] + slice.begin);
        }
        EXPECT_TRUE(same_bits(product.run({0, tokens}, slice), expected))
            << tokens << " tokens, outputs " << slice.begin << " to " << slice.end;
      }
    }
  }
}

TEST_P(MatmulOp, AlignmentChangesNoBit) {
  for (const int tokens : {1, 17, 100}) {
    const Matrix dense = Product(backend(), {136, 1040}).run({0, tokens});
    for (const Padding padding : {kStrided, kMisaligned}) {
      const Product product(backend(), {.outputs = 136, .inputs = 1040, .padding = padding});
      EXPECT_TRUE(same_bits(product.run({0, tokens}), dense)) << tokens << " tokens";
    }
  }
}

TEST_P(MatmulOp, PreparingChangesNoBit) {
  // No other test uses these shapes, so they start unprepared.
  constexpr Case kFresh[] = {
      {960, 576},
      {512, 4096},
      {1536, 1040, DType::kBF16, false, kStrided},
      {1001, 576, DType::kBF16, true},
      {2048, 512, DType::kBF16, true},
      {48, 67},
      {256, 128, DType::kBF16, false, kMisaligned},
  };
  for (const Case& c : kFresh) {
    const Product product(backend(), c);
    const Matrix before = product.run({0, kMostTokens});
    const MatmulWorkload workload{{c.outputs, c.inputs, product.out_type()}, kMostTokens};
    must(backend().prepare({&workload, 1}, {}));
    EXPECT_TRUE(same_bits(at_every_token_count([&](Range t) { return product.run(t); }), before));
    EXPECT_TRUE(product.matches_reference(before));
  }
}

}  // namespace
}  // namespace lockstep
