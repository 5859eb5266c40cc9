#include <fmt/core.h>

#include <algorithm>

#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/weight.h"

// Matmul with blocked and paired weights, in groups, as a router, and fused with what follows it.

namespace lockstep {
namespace {

constexpr int kTokenCounts[] = {1, 2, 8, 9, 16, 17, 33, 64, 65, 200, 600};
// One for each kind of kernel and tile.
constexpr int kFewTokenCounts[] = {1, 9, 33, 65, 200};

struct Case {
  int outputs;
  int inputs;
  bool float_out = false;
  Padding padding = kDense;
};

constexpr Case kBlockedCases[] = {
    {16, 96, true},
    {40, 576, false, kStrided},
    {53, 200, true, kStrided},
    {48, 3073, true},
    {1003, 256, true},
    {272, 1024},
    {80, 4096, true},
    {35, 768, false, kMisaligned},
};

// Tokens differ in size. Each has a largest value of 448 times a power of two, so that rounding it
// to e4m3 gives the same codes whether a kernel divides by the scale or multiplies by its inverse.
Matrix random_tokens(int tokens, int inputs, DType type) {
  Matrix x = random_matrix(tokens, inputs, type, 1);
  for (int t = 0; t < tokens; ++t) {
    x[t][t * 37 % inputs] = t % 2 == 0 ? 1.75f : -1.75f;
    for (int k = 0; k < inputs; ++k) x[t][k] *= static_cast<float>(1 << t % 5) / 4;
  }
  return x;
}

class MatmulForm : public OnEachDevice {
 protected:
  DType activations() const { return backend().traits().activations; }

  DeviceMatrix blank(int rows, int columns, DType type, Padding padding = kDense) const {
    return {backend(), Matrix(rows, columns), type, padding};
  }

  // Runs `op` with an output of its own.
  Matrix run(Matmul op, DType out_type, Padding padding = kDense) const {
    const DeviceMatrix out = blank(op.x.rows, op.weight.rows + op.paired.rows, out_type, padding);
    op.out = out.tensor();
    backend().run(op);
    return out.read();
  }

  // Holds a product to the reference, and its parts to its bits. Returns it.
  Matrix check_tokens(const Matrix& x, const HostWeight& weight, const Matmul& op, DType out_type,
                      Padding padding) const {
    Matrix all = run(op, out_type, padding);
    EXPECT_TRUE(matches_product(backend(), x, weight, all, out_type, op.role));
    for (const int tokens : kTokenCounts) {
      if (tokens >= x.rows) break;
      const int first = tokens * 37 % (x.rows - tokens);
      Matmul part = op;
      part.x = op.x.slice_rows({first, first + tokens});
      EXPECT_TRUE(same_bits(run(part, out_type, padding), all.slice_rows({first, first + tokens})))
          << "with " << tokens << " tokens";
    }
    return all;
  }

  void check_row_slices(const Matmul& op, const Matrix& all, DType out_type) const {
    const int rows = op.weight.rows;
    const int last = (rows - 1) / 16 * 16;
    for (const Range slice : {Range{0, 16}, Range{16, rows}, Range{last, rows}}) {
      if (slice.size() == 0) continue;
      for (const int tokens : kFewTokenCounts) {
        EXPECT_TRUE(same_bits(run({op.x.first_rows(tokens), op.weight.slice_rows(slice)}, out_type),
                              all.slice_rows({0, tokens}).slice_columns(slice)))
            << tokens << " tokens, outputs " << slice.begin << " to " << slice.end;
      }
    }
  }

  void check_gated(Matmul op, Gating gating = {}) const {
    op.role = MatmulRole::kGateUp;
    const int outputs = op.weight.rows + op.paired.rows;
    const DeviceMatrix product = blank(op.x.rows, outputs, activations());
    const DeviceMatrix fused = blank(op.x.rows, outputs / 2, activations(), kStrided);
    const DeviceMatrix parts = blank(op.x.rows, outputs / 2, activations());
    op.out = product.tensor();
    backend().run(GatedMatmul{op, fused.tensor(), gating});
    backend().run(op);
    backend().run(SwiGlu{op.out, parts.tensor(), gating});
    EXPECT_TRUE(same_bits(fused.read(), parts.read())) << "with " << op.x.rows << " tokens";
  }

  // Returns the nominations of all of `x`.
  Matrix check_nominating(const Matrix& x, const HostWeight& weight, TokenId first_id) const {
    const DeviceMatrix device_x(backend(), x, activations());
    const DeviceWeight head(backend(), weight);
    const DeviceMatrix logits = blank(x.rows, weight.rows, DType::kF32);
    const DeviceMatrix parts = blank(x.rows, 2, DType::kF32);
    for (const int tokens : kFewTokenCounts) {
      const DeviceMatrix fused = blank(tokens, 2, DType::kF32, {2, 4});
      const Matmul op{.x = device_x.tensor().first_rows(tokens),
                      .weight = head.tensor(),
                      .out = logits.tensor().first_rows(tokens),
                      .role = MatmulRole::kHead};
      backend().run(NominatingMatmul{op, first_id, fused.tensor()});
      backend().run(op);
      backend().run(Nominate{op.out, first_id, parts.tensor().first_rows(tokens)});
      EXPECT_TRUE(same_bits(fused.read(), parts.read().slice_rows({0, tokens})))
          << "with " << tokens << " tokens";
    }
    return parts.read();
  }

  static std::vector<DType> every_type() {
    std::vector<DType> types(std::begin(kBlockedTypes), std::end(kBlockedTypes));
    types.push_back(DType::kBF16);
    return types;
  }
};
LS_ON_EACH_DEVICE(MatmulForm);

TEST_P(MatmulForm, BlockedWeightsMatchTheReferenceWithTheSameBitsHoweverTheyAreCut) {
  for (const Case& c : kBlockedCases) {
    const Matrix x = random_tokens(601, c.inputs, activations());
    const DeviceMatrix device_x(backend(), x, activations(), c.padding);
    const DType out_type = c.float_out ? DType::kF32 : activations();
    for (const DType type : kBlockedTypes) {
      if (type != DType::kFP8 && c.inputs % format_of(type).values != 0) continue;
      SCOPED_TRACE(fmt::format("{} x {} {}", c.outputs, c.inputs, name_of(type)));
      const HostWeight weight = random_weight(type, c.outputs, c.inputs, 2);
      const DeviceWeight stored(backend(), weight);
      const Matmul op{device_x.tensor(), stored.tensor()};
      check_row_slices(op, check_tokens(x, weight, op, out_type, c.padding), out_type);
    }
  }
}

TEST_P(MatmulForm, ARouterMatchesTheReferenceWithTheSameBitsAtEveryTokenCount) {
  constexpr int kInputs = 32'768;
  const Matrix x = random_tokens(201, kInputs, activations());
  const DeviceMatrix device_x(backend(), x, activations());
  for (const DType type : {DType::kBF16, DType::kFP8, DType::kQ8_0, DType::kQ4_K}) {
    SCOPED_TRACE(name_of(type));
    const HostWeight weight = random_weight(type, 16, kInputs, 2);
    const DeviceWeight stored(backend(), weight);
    const Matmul op{.x = device_x.tensor(), .weight = stored.tensor(), .role = MatmulRole::kRouter};
    check_tokens(x, weight, op, DType::kF32, kDense);
  }
}

TEST_P(MatmulForm, PairedWeightsGiveTheBitsOfTwoMatmuls) {
  constexpr int kInputs = 512;
  constexpr std::pair<DType, DType> kTypes[] = {
      {DType::kQ4_K, DType::kQ6_K}, {DType::kQ5_K, DType::kQ6_K},    {DType::kQ5_0, DType::kQ8_0},
      {DType::kQ4_0, DType::kQ5_1}, {DType::kQ8_0, DType::kBF16},    {DType::kBF16, DType::kQ4_K},
      {DType::kBF16, DType::kBF16}, {DType::kFP8, DType::kFP8},      {DType::kFP8, DType::kBF16},
      {DType::kQ8_0, DType::kFP8},  {DType::kQ2_K, DType::kIQ2_XXS}, {DType::kMXFP4, DType::kQ8_0}};
  const DeviceMatrix x(backend(), random_tokens(200, kInputs, activations()), activations());
  for (const auto& [first_type, second_type] : kTypes) {
    for (const auto& [first_rows, second_rows] : {std::pair{320, 64}, {128, 128}, {21, 43}}) {
      SCOPED_TRACE(fmt::format("{} rows of {}, {} of {}", first_rows, name_of(first_type),
                               second_rows, name_of(second_type)));
      const DeviceWeight first(backend(), random_weight(first_type, first_rows, kInputs, 2));
      const DeviceWeight second(backend(), random_weight(second_type, second_rows, kInputs, 3));
      const Matrix expected = side_by_side(run({x.tensor(), first.tensor()}, activations()),
                                           run({x.tensor(), second.tensor()}, activations()));
      for (const int tokens : kFewTokenCounts) {
        const Matmul op{.x = x.tensor().first_rows(tokens),
                        .weight = first.tensor(),
                        .paired = second.tensor()};
        EXPECT_TRUE(same_bits(run(op, activations(), kStrided), expected.slice_rows({0, tokens})))
            << "with " << tokens << " tokens";
        check_gated(op);
      }
    }
  }
}

TEST_P(MatmulForm, GroupsGiveTheBitsOfOneMatmulEach) {
  const struct {
    int groups, rows, inputs;
  } cases[] = {{2, 32, 64}, {3, 48, 256}, {4, 128, 512}};
  for (const auto& [groups, rows, inputs] : cases) {
    // The groups of a token differ in size, so one FP8 scale for them all would show.
    Matrix values = random_tokens(200, groups * inputs, activations());
    for (int t = 0; t < values.rows; ++t) {
      for (int k = 0; k < inputs; ++k) values[t][k] = rounded(activations(), values[t][k] / 3);
    }
    const DeviceMatrix x(backend(), values, activations());
    for (const DType type : {DType::kBF16, DType::kFP8, DType::kQ8_0, DType::kMXFP4}) {
      SCOPED_TRACE(fmt::format("{} groups of {} x {} {}", groups, rows, inputs, name_of(type)));
      const DeviceWeight weight(backend(), random_weight(type, groups * rows, inputs, 2));
      Matrix expected(values.rows, 0);
      for (int64_t i = 0; i < groups; ++i) {
        const Matmul one{x.tensor().slice_columns({i * inputs, (i + 1) * inputs}),
                         weight.tensor().slice_rows({i * rows, (i + 1) * rows})};
        expected = side_by_side(expected, run(one, activations()));
      }
      for (const int tokens : kFewTokenCounts) {
        const Matmul op{
            .x = x.tensor().first_rows(tokens), .weight = weight.tensor(), .groups = groups};
        EXPECT_TRUE(same_bits(run(op, activations(), kStrided), expected.slice_rows({0, tokens})))
            << "with " << tokens << " tokens";
      }
    }
  }
}

TEST_P(MatmulForm, GatedMatmulGivesTheBitsOfItsParts) {
  for (const Case& c : {Case{96, 256}, Case{66, 512}, Case{400, 576}, Case{3072, 256}}) {
    const DeviceMatrix x(backend(), random_tokens(200, c.inputs, activations()), activations());
    for (const DType type : every_type()) {
      if (type != DType::kFP8 && c.inputs % format_of(type).values != 0) continue;
      SCOPED_TRACE(fmt::format("{} x {} {}", c.outputs, c.inputs, name_of(type)));
      // Small enough that gates fall where SiLU is curved.
      const Matrix values = random_matrix(c.outputs, c.inputs, DType::kBF16, 2, 0.25f);
      const DeviceWeight weight(backend(), {type, values});
      for (const int tokens : kFewTokenCounts) {
        check_gated({x.tensor().first_rows(tokens), weight.tensor()},
                    c.outputs > 96 ? Gating{} : Gating{2, 1.702f, 1});
      }
    }
  }
}

TEST_P(MatmulForm, NominatingMatmulGivesTheBitsOfItsParts) {
  constexpr int kInputs = 256;
  Matrix x = random_tokens(200, kInputs, activations());
  std::fill_n(x[1], kInputs, 0.f);
  x[2][5] = NAN;
  for (const DType type : every_type()) {
    for (const auto& [vocab, first_id] : {std::pair{7, 0}, {1003, 0}, {4112, (1 << 24) - 4112}}) {
      SCOPED_TRACE(fmt::format("{} rows of {}", vocab, name_of(type)));
      // The later rows repeat the earlier ones, so the best is tied. Some rows are NaN.
      HostWeight weight = random_weight(type, vocab, kInputs, 2);
      const int distinct = vocab - vocab / 2;
      // MXFP4 has no NaN, so there they are zero, and may be the best of a few.
      const uint8_t spoilt = type == DType::kMXFP4 ? 0 : 0xff;
      for (int r = 0; r < distinct; r += 97) std::fill_n(weight[r], weight.row_bytes(), spoilt);
      std::copy(weight[0], weight[vocab / 2], weight[distinct]);
      const Matrix nominations = check_nominating(x, weight, first_id);
      for (int t = 3; t < x.rows; ++t) {
        const int row = static_cast<int>(nominations[t][1]) - first_id;
        ASSERT_TRUE(row >= 0 && row < distinct && (row % 97 != 0 || spoilt == 0))
            << "token " << t << ": " << row;
      }
    }
  }
}

TEST_P(MatmulForm, NominatingMatmulTakesTheFirstOfZerosOfEitherSign) {
  // Every product underflows, and can leave its sign on the sum.
  const Matrix x = random_matrix(200, 256, activations(), 1, 0x1p-100f);
  for (const DType type : {DType::kBF16, DType::kFP8}) {
    SCOPED_TRACE(name_of(type));
    const HostWeight weight(type, random_matrix(1003, 256, DType::kBF16, 2, 0x1p-100f));
    Matrix expected(x.rows, 2);
    for (int i = 0; i < 2 * x.rows; ++i) expected.values[i] = i % 2 == 0 ? 0 : 48;
    EXPECT_TRUE(same_bits(check_nominating(x, weight, 48), expected));
  }
}

}  // namespace
}  // namespace lockstep
