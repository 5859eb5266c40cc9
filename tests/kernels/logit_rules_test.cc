#include <algorithm>
#include <array>
#include <cfloat>

#include "kernels/random.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/on_device.h"

namespace lockstep {
namespace {

std::vector<TokenId> random_tokens(uint64_t seed, int count, int vocab) {
  std::vector<TokenId> tokens{vocab - 1};
  for (int i = 1; i < count; ++i) tokens.push_back(random_bits(seed, i) % std::min(vocab, 900));
  return tokens;
}

struct RowCase {
  Penalties penalties;
  int bias_every = 0;
  bool masked = false;
};

constexpr RowCase kRowCases[] = {
    {},
    {.masked = true},
    {.bias_every = 3},
    {{1.3f, 0, 0}},
    {{1, 0.7f, 0}},
    {{1, 0, -1.1f}},
    {{0.6f, -0.3f, 2}, 7, true},
    {{FLT_MAX, FLT_MAX, FLT_MAX}, 2},
    {{FLT_MIN, FLT_MAX, 0}, 5, true},
};

// The rule, from the sequence's own tokens.
float expected_logit(float logit, float bias, const Penalties& penalties, bool prompted,
                     int times) {
  if (!(logit > -INFINITY) || bias == -INFINITY) return -INFINITY;
  logit = std::min(logit, FLT_MAX) + bias;
  if (prompted || times > 0) {
    logit = logit > 0 ? logit / penalties.repetition : logit * penalties.repetition;
  }
  if (times > 0) logit = logit - penalties.frequency * times - penalties.presence;
  return std::isnan(logit) ? -FLT_MAX : std::clamp(logit, -FLT_MAX, FLT_MAX) + 0.0f;
}

// The inputs of all the rows, as the ops take them, and what should come out.
struct RuledRows {
  static constexpr int kRows = std::size(kRowCases);
  static constexpr int kPrompt = 300, kOutput = 1500;

  explicit RuledRows(int vocab)
      : logits(random_matrix(kRows, vocab, DType::kF32, 1, 9)), expected(kRows, vocab) {
    for (int row = 0; row < kRows; ++row) {
      std::ranges::copy(std::array{NAN, INFINITY, -INFINITY, -0.0f}, logits[row] + 1);
      add(row, kRowCases[row]);
    }
  }

  void add(int row, const RowCase& c) {
    const int vocab = logits.columns;
    const int words = ceil_div(vocab, 32);
    RowRules& own = rules.emplace_back(
        RowRules{.penalties = c.penalties, .first_bias = static_cast<int>(biases.size())});
    std::vector<bool> prompted(vocab);
    std::vector<int> times(vocab);
    if (c.penalties != Penalties{}) {
      own.seat = kRows - 1 - row;
      histories.push_back({own.seat, static_cast<int>(tokens.size()), kPrompt, kOutput});
      for (const TokenId id : random_tokens(row, kPrompt, vocab)) {
        prompted[tokens.emplace_back(id)] = true;
      }
      for (const TokenId id : random_tokens(row + 50, kOutput + 1, vocab)) {
        ++times[tokens.emplace_back(id)];
      }
      newest.push_back({own.seat, static_cast<int>(tokens.size()) - 1, 0, 1});
    }
    if (c.masked) {
      own.mask = static_cast<int>(masks.size()) / words;
      for (int i = 0; i < words; ++i) masks.push_back(static_cast<uint32_t>(random_bits(row, i)));
    }
    for (TokenId id = 0; id < vocab; ++id) {
      float bias = 0;
      if (c.bias_every > 0 && id % c.bias_every == 0 && (id < 1500 || id > vocab - 20)) {
        bias = id % 11 == 0 ? -INFINITY : static_cast<float>(id % 13) - 6.5f;
        biases.push_back({id, bias});
        ++own.biases;
      }
      const bool allowed = !c.masked || (masks[own.mask * words + id / 32] & 1U << id % 32) != 0;
      expected[row][id] =
          allowed ? expected_logit(logits[row][id], bias, c.penalties, prompted[id], times[id])
                  : -INFINITY;
    }
  }

  Matrix logits, expected;
  std::vector<RowRules> rules;
  std::vector<TallyRun> histories, newest;
  std::vector<TokenId> tokens;
  std::vector<RowBias> biases;
  std::vector<uint32_t> masks;
};

class LogitRuleOps : public OnEachDevice {};
LS_ON_EACH_DEVICE(LogitRuleOps);

TEST_P(LogitRuleOps, FollowTheRule) {
  for (const int vocab : {5, 1003, 1024, 151'936}) {
    const RuledRows rows(vocab);
    const DeviceMatrix logits(backend(), rows.logits, DType::kF32, kMisaligned);
    const DeviceMatrix out(backend(), Matrix(RuledRows::kRows, vocab), DType::kF32, kStrided);
    // What earlier sequences left in the seats must not count.
    const DeviceArray<uint32_t> seats(backend(),
                                      std::vector<uint32_t>(RuledRows::kRows * vocab, 7));
    const DeviceArray<TallyRun> histories(backend(), rows.histories);
    const DeviceArray<TallyRun> newest(backend(), rows.newest);
    const DeviceArray<TokenId> tokens(backend(), rows.tokens);
    const DeviceArray<RowRules> rules(backend(), rows.rules);
    const DeviceArray<RowBias> biases(backend(), rows.biases);
    const DeviceArray<uint32_t> masks(backend(), rows.masks);

    const Tallies tallies{seats.data(), vocab};
    const int runs = static_cast<int>(rows.histories.size());
    backend().run(TallyTokens{tallies, histories.data(), runs, tokens.data(), true});
    backend().run(TallyTokens{tallies, newest.data(), runs, tokens.data()});
    backend().run(AdjustLogits{logits.tensor(), rules.data(), tallies, biases.data(), masks.data(),
                               out.tensor()});
    EXPECT_TRUE(same_bits(out.read(), rows.expected)) << vocab;
    EXPECT_TRUE(same_bits(logits.read(), rows.logits)) << "the logits were written";
  }
}

}  // namespace
}  // namespace lockstep
