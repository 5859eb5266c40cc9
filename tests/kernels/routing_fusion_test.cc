// RouteTokens has the bits of the norm, the router, ChooseExperts and GroupChoices in turn.

#include <cmath>

#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/routers.h"
#include "tests/kernels/matrix/weight.h"

namespace lockstep {
namespace {

class FusedRouting : public OnEachDevice {};
LS_ON_EACH_DEVICE(FusedRouting);

struct RouteCase {
  Router router;
  ChoiceCase batch;
  bool with_x;
  bool padded;  // every third token, from the last, has no slot
};

struct Routed {
  Matrix residual;
  Matrix x;
  Choices choices;
  HostOrder order;
  std::vector<ExpertLoad> loads;
};

// Routes twice, so that a kernel has to leave its own state ready for the next launch.
Routed route(Backend& backend, const RouteCase& c, const Matrix& values, ConstTensor weight,
             bool fused) {
  const DType type = backend.traits().activations;
  const int tokens = c.batch.tokens;
  const DeviceMatrix residual(backend, values.slice_rows({1, 1 + tokens}), type);
  const DeviceMatrix x(backend, values.slice_rows({2, 2 + tokens}), type,
                       c.padded ? kStrided : kDense);
  const DeviceArray<float> norm(backend, values.slice_rows({0, 1}).values);
  const DeviceMatrix logits(backend, Matrix(tokens, weight.rows), DType::kF32);
  const DeviceArray<float> bias(backend, c.router.biases());
  std::vector<int32_t> slots(tokens);
  for (int t = tokens - 1; t >= 0; t -= 3) slots[t] = -1;
  const DeviceArray<int32_t> device_slots(backend, slots);
  DeviceBatch batch(backend, c.batch, Choices(c.batch.count(), {INT32_MAX, NAN}), c.padded);
  const DeviceArray<ExpertLoad> loads(backend, first_loads(c.batch.held));
  const DeviceTable table(backend, c.router.rule, tokens);

  const RouteTokens op{
      {c.with_x ? x.tensor() : Tensor{}, residual.tensor(), norm.data(), 1e-6f, x.tensor()},
      {.x = x.tensor(), .weight = weight, .out = logits.tensor(), .role = MatmulRole::kRouter},
      {c.router.rule, logits.tensor(), c.router.bias == Bias::kNone ? nullptr : bias.data(),
       c.padded ? device_slots.data() : nullptr, batch.view().choices,
       c.router.by_table ? table.view() : ExpertTable{}},
      {batch.view(), loads.data()}};
  for (int pass = 0; pass < 2; ++pass) {
    if (fused) {
      backend.run(op);
    } else {
      backend.run(op.norm);
      backend.run(op.router);
      backend.run(op.choose);
      backend.run(op.group);
    }
  }
  return {residual.read(), x.read(), batch.choices().read(), batch.read_order(), loads.read()};
}

void expect_fusing_changes_no_bit(Backend& backend, const RouteCase& c, const Matrix& values,
                                  ConstTensor weight) {
  SCOPED_TRACE(fmt::format("width {}, {}, x {}, padded {}", weight.columns, c.batch.name(),
                           c.with_x, c.padded));
  const Routed parts = route(backend, c, values, weight, false);
  const Routed fused = route(backend, c, values, weight, true);
  // Each follows from the one before, so only the first difference says anything.
  ASSERT_TRUE(same_bits(fused.residual, parts.residual));
  ASSERT_TRUE(same_bits(fused.x, parts.x));
  ASSERT_TRUE(same_choices(fused.choices, parts.choices, c.batch.chosen));
  ASSERT_TRUE(is_order_of(fused.order, fused.choices, c.batch.held));
  ASSERT_EQ(fused.order.tiles.size(), parts.order.tiles.size());
  ASSERT_TRUE(same_loads(fused.loads, parts.loads));
}

// `alike` tokens are all the same, so that a few experts have several tiles.
void expect_fusing_changes_no_bit(Backend& backend, const Router& router, int width,
                                  const std::vector<int>& counts, bool alike = false) {
  SCOPED_TRACE(router.name());
  Matrix values = random_matrix(counts.back() + 2, width, backend.traits().activations, 1);
  for (int row = 2; alike && row < values.rows; ++row) std::copy_n(values[1], width, values[row]);
  const int experts = router.rule.experts;
  const float spread = 4 / std::sqrt(static_cast<float>(width));
  const DeviceWeight weight(backend,
                            {DType::kBF16, random_matrix(experts, width, DType::kBF16, 2, spread)});
  for (const int tokens : counts) {
    // One token is the usual case, so it gets every variant.
    for (int variant = 0; variant < 4; ++variant) {
      if (tokens > 1 && variant != (tokens + experts / 4) % 4) continue;
      const Range held = tokens % 3 == 0 ? Range{experts / 3, experts - 1} : Range{0, experts};
      const ChoiceCase batch{tokens, router.rule.chosen, experts, Spread::kEven, held};
      expect_fusing_changes_no_bit(backend, {router, batch, variant % 2 == 0, variant >= 2}, values,
                                   weight.tensor());
    }
  }
}

TEST_P(FusedRouting, RouteTokensHasTheBitsOfItsParts) {
  if (simulated()) GTEST_SKIP() << "the kernel for small routers needs a cluster";
  for (const int width : {64, 192, 2048, 4096, 7168, 8200}) {
    for (const Router& router : kModelRouters) {
      expect_fusing_changes_no_bit(backend(), router, width, {1, 2, 3, 4, 5, 6, 7, 8, 9, 64});
    }
  }
  expect_fusing_changes_no_bit(backend(), {{8, 2, Scoring::kSqrtSoftplus}, Bias::kNone, true}, 256,
                               {1, 2, 7, 9});
}

TEST_P(FusedRouting, WideRoutersHaveTheBitsOfTheirParts) {
  // The narrowest whose segments are long. Its last block, segment and warp are all partial.
  constexpr Router kRagged{{250, 6, Scoring::kSqrtSoftplus}, Bias::kRandom};
  expect_fusing_changes_no_bit(backend(), kRagged, 2056, {3, 16}, true);
  expect_fusing_changes_no_bit(backend(), kDeepSeekV4Table, 2304, {5});
  expect_fusing_changes_no_bit(backend(), kMiniMaxM3, 4104, {2});
  if (simulated()) return;
  const std::vector counts = {1, 2, 3, 4, 5, 7, 8, 10, 13, 15, 16, 17};
  expect_fusing_changes_no_bit(backend(), kDeepSeekV4, 4096, counts);
  expect_fusing_changes_no_bit(backend(), kDeepSeekV4Table, 4096, counts);
  expect_fusing_changes_no_bit(backend(), kMiniMaxM3, 6144, counts);
}

}  // namespace
}  // namespace lockstep
