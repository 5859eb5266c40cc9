#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/blocks.h"
#include "kernels/plan/expert_plan.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/expert_layer.h"
#include "tests/kernels/plan/cards.h"

// The experts' matmuls, and the sum of their outputs.

namespace lockstep {
namespace {

// Hopper has both kernels. Each has tests of its own, so that a fault in one hides nothing of the
// other.
constexpr ExpertKernel kFewTokens = ExpertKernel::kVector;
constexpr ExpertKernel kManyTokens = ExpertKernel::kGrouped;

ExpertPlan plan_for(const ChoiceCase& c, const GpuFacts& gpu = kH100) {
  return plan_experts(c.tokens, c.chosen, c.experts, gpu);
}

std::string describe(const ExpertPlan& plan) {
  return fmt::format("{} kernel, tiles of {}", name_of(plan.kernel), plan.tile_rows);
}

// One token, and both sides of each token count at which any card's plan changes.
std::vector<ChoiceCase> at_every_border(ChoiceCase c) {
  std::set<int> counts = {1};
  for (const GpuFacts& gpu : kEveryCard) {
    for (int tokens = 1; tokens < 4096; ++tokens) {
      if (plan_experts(tokens, c.chosen, c.experts, gpu) !=
          plan_experts(tokens + 1, c.chosen, c.experts, gpu)) {
        counts.insert({tokens, tokens + 1});
      }
    }
  }
  std::vector<ChoiceCase> cases;
  for (const int tokens : counts) {
    c.tokens = tokens;
    cases.push_back(c);
  }
  return cases;
}

// Every type and shape meets these.
constexpr int kCommonExperts = 8;

std::vector<ChoiceCase> common_cases() {
  std::vector<ChoiceCase> cases = at_every_border({0, 2, kCommonExperts, Spread::kSkewed});
  cases.push_back({2, 2, kCommonExperts});
  cases.push_back({30, 2, kCommonExperts, Spread::kSame});
  cases.push_back({150, 2, kCommonExperts, Spread::kSkewed});
  cases.push_back({270, 1, kCommonExperts, Spread::kSame});
  return cases;
}

// Its limit is low enough to clip some of these tests' small gates.
constexpr Gating kClipping{0.125f, 1.702f, 1};

constexpr ExpertShape kShapes[] = {
    {.outputs = 1, .inputs = 64},
    {.outputs = 5, .inputs = 256, .gated = false, .spare_rows = true},
    {.outputs = 200, .inputs = 64, .gated = false, .out_padding = kStrided},
    {.outputs = 43, .inputs = 192, .x_padding = kStrided, .out_padding = kMisaligned},
    {.outputs = 64, .inputs = 192, .chained = true},
    {.outputs = 136,
     .inputs = 768,
     .x_padding = kStrided,
     .out_padding = kStrided,
     .gating = kClipping},
    {.outputs = 67, .inputs = 768, .gated = false, .out_padding = {3, 6}, .spare_rows = true},
    {.outputs = 24, .inputs = 2048, .out_padding = kMisaligned, .spare_rows = true},
    {.outputs = 256, .inputs = 256, .chained = true},
};

std::vector<ChoiceCase> routing_cases() {
  std::vector<ChoiceCase> cases;
  for (const int tokens : {1, 9, 40, 300}) {
    for (const Spread spread : {Spread::kEven, Spread::kSkewed, Spread::kSame, Spread::kGarbage,
                                Spread::kNoneHeld, Spread::kRepeated}) {
      cases.push_back({tokens, 4, 60, spread, {17, 44}});
      cases.push_back({tokens, 2, 3, spread, {2, 3}});
    }
    cases.push_back({tokens, 16, 16});
    cases.push_back({tokens, 16, 512, Spread::kSkewed});
  }
  // Between them, tiles of every length that a kernel may treat apart.
  for (int tokens = 2; tokens <= 33; ++tokens) cases.push_back({tokens, 2, 8, Spread::kSame});
  cases.push_back({5500, 1, 40, Spread::kStaircase});
  return cases;
}

TEST(ExpertCases, ReachEveryPlanOfEveryCard) {
  for (const GpuFacts& gpu : kEveryCard) {
    std::set<std::string> possible;
    for (const int experts : {1, 2, 8, 60, 128, 512}) {
      for (int chosen = 1; chosen <= std::min(experts, kMaxChosenExperts); ++chosen) {
        for (int tokens = 1; tokens <= 1 << 16; tokens += 1 + tokens / 4) {
          possible.insert(describe(plan_experts(tokens, chosen, experts, gpu)));
        }
      }
    }
    std::set<std::string> reached;
    for (const ChoiceCase& c : common_cases()) reached.insert(describe(plan_for(c, gpu)));
    EXPECT_EQ(reached, possible) << "on compute capability " << gpu.capability;
  }
}

class ExpertOps : public OnEachDevice {
 protected:
  DType activations() const { return backend().traits().activations; }

  std::vector<DType> weight_types() const {
    std::set<DType> types(std::begin(kBlockedTypes), std::end(kBlockedTypes));
    for (const DType stored : {DType::kBF16, DType::kF16, DType::kF32}) {
      types.insert(backend().weight_type(stored));
    }
    return {types.begin(), types.end()};
  }

  // Reports the first case that fails in full, and the others by their token counts.
  static void check(const ExpertLayer& layer, const std::vector<ChoiceCase>& cases,
                    ExpertKernel kernel) {
    std::string first;
    std::vector<int> failed;
    std::vector<int> passed;
    for (const ChoiceCase& c : cases) {
      if (plan_for(c).kernel != kernel) continue;
      const std::string name =
          fmt::format("{}; {}; on Hopper the {}", layer.name(), c.name(), describe(plan_for(c)));
      SCOPED_TRACE(name);
      const ExpertRun run(layer, c);
      run.queue();
      const Status finished = layer.backend.finish();
      ASSERT_TRUE(finished) << error_of(finished);
      const testing::AssertionResult result =
          c.spread == Spread::kRepeated ? run.stayed_in_bounds() : run.has_the_bits_of_matmul();
      if (!result && failed.empty()) first = name + result.message();
      (result ? passed : failed).push_back(c.tokens);
    }
    if (failed.empty()) return;
    ADD_FAILURE() << fmt::format("{}\n  token counts that failed: [{}], and passed: [{}]", first,
                                 fmt::join(failed, " "), fmt::join(passed, " "));
  }

  void check_types_and_shapes(ExpertKernel kernel, bool tabled = false) const {
    const std::vector<ChoiceCase> cases = common_cases();
    for (const DType type : weight_types()) {
      if (is_tabled(type) != tabled) continue;
      // Only an FP8 row can end inside a block.
      const int step = type == DType::kFP8 ? 1 : format_of(type).values;
      for (const ExpertShape& shape : kShapes) {
        if (shape.inputs % step != 0) continue;
        check({backend(), type, shape, kCommonExperts}, cases, kernel);
      }
    }
  }

  void check_routings(ExpertKernel kernel) const {
    constexpr ExpertShape kShape{.outputs = 20, .inputs = 128, .x_padding = kStrided};
    for (const DType type : {DType::kBF16, DType::kQ8_0}) {
      std::map<int, std::vector<ChoiceCase>> by_held;
      for (const ChoiceCase& c : routing_cases()) by_held[c.held.size()].push_back(c);
      for (const auto& [held, cases] : by_held) {
        check({backend(), type, kShape, held}, cases, kernel);
      }
    }
  }

  void check_real_size(ExpertKernel kernel) const {
    if (GetParam() == "cpu") GTEST_SKIP() << "would take a CPU minutes";
    constexpr ExpertShape kQwen3{.outputs = 768, .inputs = 2048, .chained = true};
    std::vector<ChoiceCase> cases = at_every_border({0, 8, 128});
    cases.push_back({600, 8, 128, Spread::kSkewed});
    for (const DType type : {DType::kBF16, DType::kQ8_0}) {
      check({backend(), type, kQwen3, 128}, cases, kernel);
    }
  }

  // Rings wrap, and blocks take several jobs.
  void check_tabled_at_a_real_size(ExpertKernel kernel) const {
    if (GetParam() == "cpu") GTEST_SKIP() << "would take a CPU minutes";
    constexpr ExpertShape kDeepSeekV4{
        .outputs = 2048, .inputs = 4096, .chained = true, .gating = {.limit = 2}};
    for (const DType type : {DType::kQ2_K, DType::kIQ2_XXS, DType::kMXFP4}) {
      check({backend(), type, kDeepSeekV4, 16},
            {{1, 6, 16}, {5, 6, 16}, {16, 6, 16}, {128, 6, 16, Spread::kSkewed}}, kernel);
    }
  }

  void check_replays(ExpertKernel kernel) const {
    const ExpertLayer layer(backend(), DType::kQ8_0,
                            {.outputs = 192, .inputs = 256, .chained = true}, 11);
    for (ChoiceCase c : at_every_border({0, 4, 16, Spread::kEven, {3, 14}})) {
      if (plan_for(c).kernel != kernel) continue;
      ExpertRun run(layer, c);
      const std::function<void()> replay = must(backend().record([&] { run.queue(); }));
      for (const Spread spread :
           {Spread::kEven, Spread::kSame, Spread::kNoneHeld, Spread::kGarbage}) {
        c.spread = spread;
        run.choose(random_choices(c, static_cast<int>(spread)));
        replay();
        EXPECT_TRUE(run.has_the_bits_of_matmul()) << c.name();
      }
    }
  }
};
LS_ON_EACH_DEVICE(ExpertOps);

TEST_P(ExpertOps, FewTokensOfEveryTypeAndShape) { check_types_and_shapes(kFewTokens); }
TEST_P(ExpertOps, FewTokensOfTabledTypes) { check_types_and_shapes(kFewTokens, true); }
TEST_P(ExpertOps, FewTokensOfTabledTypesAtARealSize) { check_tabled_at_a_real_size(kFewTokens); }
TEST_P(ExpertOps, FewTokensWhateverTheyChoose) { check_routings(kFewTokens); }
TEST_P(ExpertOps, FewTokensAtARealSize) { check_real_size(kFewTokens); }
TEST_P(ExpertOps, FewTokensReplayedWithNewChoices) { check_replays(kFewTokens); }

TEST_P(ExpertOps, ManyTokensOfEveryTypeAndShape) { check_types_and_shapes(kManyTokens); }
TEST_P(ExpertOps, ManyTokensOfTabledTypes) { check_types_and_shapes(kManyTokens, true); }
TEST_P(ExpertOps, ManyTokensOfTabledTypesAtARealSize) { check_tabled_at_a_real_size(kManyTokens); }
TEST_P(ExpertOps, ManyTokensWhateverTheyChoose) { check_routings(kManyTokens); }
TEST_P(ExpertOps, ManyTokensAtARealSize) { check_real_size(kManyTokens); }
TEST_P(ExpertOps, ManyTokensReplayedWithNewChoices) { check_replays(kManyTokens); }

enum class Shared { kNone, kApart, kInPlace };

struct CombineCase {
  int tokens;
  int chosen;
  int columns;
  Shared shared = Shared::kNone;
  bool with_rows = false;
  Padding padding = kDense;

  std::string name() const {
    return fmt::format("{} tokens, {} chosen, {} columns, shared {}, rows {}, gap {}", tokens,
                       chosen, columns, static_cast<int>(shared), with_rows, padding.gap);
  }
};

// The operands of CombineExperts. Every row of `outputs` that it must skip is NaN.
struct CombineInputs {
  CombineInputs(const CombineCase& c, DType type)
      : choices(random_choices({c.tokens, c.chosen, 64, Spread::kGarbage})),
        rows(choices.size()),
        outputs(static_cast<int>(choices.size()) + (c.with_rows ? 3 : 0), c.columns),
        shared(random_matrix(c.tokens, c.columns, type, 2)) {
    // The last of several tokens is padding.
    if (c.tokens > 2) std::fill(choices.end() - c.chosen, choices.end(), ExpertChoice{});
    const Matrix values = random_matrix(outputs.rows, c.columns, DType::kBF16, 1);
    const int32_t outside[] = {-1, outputs.rows, INT32_MAX, INT32_MIN};
    for (int i = 0; i < std::ssize(choices); ++i) {
      rows[i] = !c.with_rows ? i : i % 5 == 3 ? outside[i / 5 % 4] : outputs.rows - 1 - i;
      if (counts(i)) std::copy_n(values[rows[i]], c.columns, outputs[rows[i]]);
    }
  }

  bool counts(int index) const {
    return choices[index].expert >= 0 && rows[index] >= 0 && rows[index] < outputs.rows;
  }

  Choices choices;
  std::vector<int32_t> rows;
  Matrix outputs;
  Matrix shared;
};

class DeviceCombine {
 public:
  DeviceCombine(Backend& backend, const CombineCase& c, const CombineInputs& in, DType type)
      : case_(c),
        choices_(backend, in.choices, c.chosen, c.padding.gap),
        rows_(backend, in.rows),
        outputs_(backend, in.outputs, type, c.padding),
        shared_(backend, in.shared, type, c.padding),
        apart_(backend, Matrix(c.tokens, c.columns), type, c.padding) {}

  const DeviceMatrix& out() const { return case_.shared == Shared::kInPlace ? shared_ : apart_; }

  CombineExperts op() const {
    return {.choices = choices_.view(),
            .outputs = outputs_.tensor(),
            .rows = case_.with_rows ? rows_.data() : nullptr,
            .shared = case_.shared == Shared::kNone ? Tensor{} : shared_.tensor(),
            .out = out().tensor()};
  }

 private:
  CombineCase case_;
  DeviceChoices choices_;
  DeviceArray<int32_t> rows_;
  DeviceMatrix outputs_;
  DeviceMatrix shared_;
  DeviceMatrix apart_;
};

Matrix combined(const CombineCase& c, const CombineInputs& in, DType type) {
  Matrix out(c.tokens, c.columns);
  for (int t = 0; t < c.tokens; ++t) {
    for (int column = 0; column < c.columns; ++column) {
      float total = 0;
      for (int i = t * c.chosen; i < (t + 1) * c.chosen; ++i) {
        if (!in.counts(i)) continue;
        total = std::fma(in.choices[i].weight, in.outputs[in.rows[i]][column], total);
      }
      if (c.shared != Shared::kNone) total += in.shared[t][column];
      out[t][column] = rounded(type, total);
    }
  }
  return out;
}

TEST_P(ExpertOps, CombineSumsEachTokensOutputsInOrder) {
  constexpr CombineCase kCases[] = {
      {1, 8, 2048}, {2, 1, 1}, {9, 2, 7}, {5, 16, 67}, {3, 6, 8200}, {300, 4, 192}, {33, 3, 1001},
  };
  for (CombineCase c : kCases) {
    for (int variant = 0; variant < 18; ++variant) {
      c.shared = static_cast<Shared>(variant % 3);
      c.padding = std::array{kDense, kStrided, kMisaligned}[variant / 3 % 3];
      c.with_rows = variant >= 9;
      SCOPED_TRACE(c.name());
      CombineInputs in(c, activations());
      // Products are then exact, so a processor with no fused multiply-add has the same bits.
      for (ExpertChoice& choice : in.choices) {
        choice.weight = std::ldexp(std::round(std::ldexp(choice.weight, 16)), -16);
      }
      const DeviceCombine combine(backend(), c, in, activations());
      backend().run(combine.op());
      EXPECT_TRUE(same_bits(combine.out().read(), combined(c, in, activations())));
    }
  }
}

// The normalised x beside the residual.
Matrix combine_and_norm(Backend& backend, const CombineCase& c, const CombineInputs& in,
                        bool fused) {
  const DType type = backend.traits().activations;
  const DeviceCombine combine(backend, c, in, type);
  const DeviceMatrix residual(backend, random_matrix(c.tokens, c.columns, type, 3), type,
                              c.padding);
  const DeviceArray<float> weight(backend, random_matrix(1, c.columns, DType::kF32, 4).values);
  const Tensor x = combine.out().tensor();
  const CombineNorm op{combine.op(), {x, residual.tensor(), weight.data(), 1e-6f, x}};
  if (fused) {
    backend.run(op);
  } else {
    backend.run(op.combine);
    backend.run(op.norm);
  }
  return side_by_side(combine.out().read(), residual.read());
}

TEST_P(ExpertOps, CombineNormHasTheBitsOfItsParts) {
  int variant = 0;
  for (const int columns : {64, 67, 192, 2048, 4096, 7168, 8200}) {
    for (const int tokens : {1, 2, 3, 4, 5, 6, 7, 8, 9, 64}) {
      ++variant;
      const CombineCase c{.tokens = tokens,
                          .chosen = std::array{8, 2, 16, 8, 1, 6, 4}[variant % 7],
                          .columns = columns,
                          .shared = static_cast<Shared>(variant % 3),
                          .with_rows = variant % 4 == 0,
                          .padding = std::array{kDense, kStrided, kMisaligned}[variant / 3 % 3]};
      SCOPED_TRACE(c.name());
      const CombineInputs in(c, activations());
      const Matrix expected = combine_and_norm(backend(), c, in, false);
      EXPECT_TRUE(same_bits(combine_and_norm(backend(), c, in, true), expected))
          << "the residual starts at column " << columns;
      EXPECT_TRUE(std::ranges::all_of(expected.values, [](float v) { return std::isfinite(v); }));
    }
  }
}

}  // namespace
}  // namespace lockstep
