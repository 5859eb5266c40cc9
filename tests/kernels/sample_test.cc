#include <fmt/core.h>

#include <algorithm>
#include <cfloat>
#include <cstring>
#include <numeric>

#include "kernels/sampling_rule.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/on_device.h"

namespace lockstep {
namespace {

// A kind of row, as a function of a token's id and of noise in ±1.
struct RowKind {
  const char* name;
  float (*logit)(int id, float noise);
};

constexpr RowKind kRowKinds[] = {
    {"spread", [](int, float x) { return 8 * x; }},
    {"peaked", [](int, float x) { return 20 * std::pow(x, 101.f) + 3 * x - 50; }},
    {"rising", [](int id, float) { return static_cast<float>(id) / 64; }},
    {"heavy ties", [](int, float x) { return std::round(2 * x); }},
    {"signed zeros", [](int id, float) { return id % 2 ? 0.f : -0.f; }},
    {"NaN and -inf", [](int id, float x) { return id % 3 == 0 ? NAN
                                                  : x < 0     ? -INFINITY
                                                              : x; }},
    {"+inf", [](int id, float x) { return id % 400 == 3 ? INFINITY
                                          : id == 1     ? -FLT_MAX
                                                        : x; }},
    {"two possible", [](int id, float x) { return id == 2 || id == 4 ? x : -INFINITY; }},
    {"none possible", [](int id, float) { return id % 2 ? NAN : -INFINITY; }},
};

constexpr Sampling kSamplings[] = {
    {.temperature = 0},
    {.temperature = 0, .top_k = 3, .top_p = 0.5f},
    {.temperature = 1},
    {.temperature = 1e-30f},
    {.temperature = 1e30f},
    {.temperature = 1, .top_k = 1},
    {.temperature = 1e30f, .top_k = 3},
    {.temperature = 0.7f, .top_k = 50},
    {.temperature = 2, .top_k = 1000},
    {.temperature = 1, .top_k = 1'000'000},
    {.temperature = 1, .top_p = 1e-9f},
    {.temperature = 1, .top_p = 0.003f},
    {.temperature = 0.8f, .top_p = 0.9f},
    {.temperature = 1e-30f, .top_p = 0.5f},
    {.temperature = 1e30f, .top_k = 4, .top_p = 0.5f},
    {.temperature = 1.5f, .top_k = 40, .top_p = 0.3f},
    {.temperature = 1, .min_p = 1},
    {.temperature = 3, .min_p = 0.5f},
    {.temperature = 1e30f, .min_p = 1e-30f},
    {.temperature = 2, .top_k = 30, .top_p = 0.6f, .min_p = 0.3f},
};

Matrix make_row(const RowKind& kind, int vocab) {
  Matrix row = random_matrix(1, vocab, DType::kF32, 1);
  for (int id = 0; id < vocab; ++id) row[0][id] = kind.logit(id, row[0][id]);
  return row;
}

Matrix repeated(const Matrix& row, size_t count) {
  Matrix rows(static_cast<int>(count), row.columns);
  for (int r = 0; r < rows.rows; ++r) std::ranges::copy(row.values, rows[r]);
  return rows;
}

// The rule, carried out the slow way on a fully sorted row.
class Reference {
 public:
  explicit Reference(const Matrix& row) {
    for (const float logit : row.values) {
      if (logit > -INFINITY) ranked_.push_back(static_cast<TokenId>(logits_.size()));
      logits_.push_back(std::isnan(logit) ? -INFINITY : std::min(logit, FLT_MAX));
    }
    std::ranges::stable_sort(ranked_, std::greater{}, [&](TokenId id) { return logits_[id]; });
    if (!ranked_.empty()) best_ = logits_[ranked_[0]];
    for (const TokenId id : ranked_) total_ += std::exp(double{logits_[id]} - best_);
  }

  TokenId ranked(int place) const { return place < std::ssize(ranked_) ? ranked_[place] : -1; }

  double logprob(TokenId id) const {
    if (logits_[id] == -INFINITY) return kLowestLogprob;
    return std::max<double>(double{logits_[id]} - best_ - std::log(total_), kLowestLogprob);
  }

  TokenId token(const Draw& draw) const {
    if (draw.forced >= 0) return draw.forced;
    if (ranked_.empty()) return 0;
    if (draw.sampling.temperature == 0) return ranked_[0];
    const uint64_t noise = noise_key(draw.sampling, draw.position);
    uint64_t winner = 0;
    for (const TokenId id : kept(draw.sampling)) {
      winner = std::max(winner, rank_key(scaled(id, draw.sampling) + gumbel(noise, id), id));
    }
    return id_of_key(winner);
  }

 private:
  float scaled(TokenId id, const Sampling& sampling) const {
    return scaled_logit(logits_[id], best_, sampling.temperature);
  }

  std::span<const TokenId> kept(const Sampling& sampling) const {
    std::span<const TokenId> ids = ranked_;
    const auto likely = [&](TokenId id) { return logits_[id] >= least_logit(best_, sampling); };
    ids = ids.first(std::ranges::count_if(ids, likely));
    if (sampling.top_k > 0) ids = ids.first(std::min<size_t>(sampling.top_k, ids.size()));
    if (sampling.top_p == 1) return ids;
    uint64_t total = 0;
    for (const TokenId id : ids) total += token_mass(scaled(id, sampling));
    const uint64_t limit = mass_limit(total, sampling.top_p);
    size_t count = 0;
    for (uint64_t before = 0; count < ids.size() && before < limit; ++count) {
      before += token_mass(scaled(ids[count], sampling));
    }
    return ids.first(count);
  }

  std::vector<float> logits_;
  std::vector<TokenId> ranked_;
  float best_ = 0;
  double total_ = 0;
};

constexpr TokenId kUnwritten = -7;

struct Drawn {
  std::vector<TokenId> ids;
  std::vector<DrawScores> scores;
};

Drawn sample(Backend& backend, const Matrix& logits, const std::vector<Draw>& draws,
             Padding padding, ConstTensor adjusted = {}) {
  DrawScores blank{.logprob = NAN};
  std::ranges::fill(blank.top_ids, kUnwritten);
  std::ranges::fill(blank.top_logprobs, NAN);
  const DeviceMatrix device_logits(backend, logits, DType::kF32, padding);
  const DeviceArray<Draw> device_draws(backend, draws);
  const DeviceArray<TokenId> ids(backend, std::vector(draws.size(), kUnwritten));
  const DeviceArray<DrawScores> scores(backend, std::vector(draws.size(), blank));
  backend.run(
      Sample{device_logits.tensor(), device_draws.data(), ids.data(), scores.data(), adjusted});
  EXPECT_TRUE(same_bits(device_logits.read(), logits)) << "the logits were written";
  return {ids.read(), scores.read()};
}

// Every sampling `rounds` times over, with every count of logprobs and a few forced tokens.
std::vector<Draw> make_draws(int vocab, int rounds) {
  std::vector<Draw> draws;
  for (int round = 0; round < rounds; ++round) {
    for (const Sampling& sampling : kSamplings) draws.push_back({sampling});
    draws.push_back({.forced = round % vocab});
    draws.push_back({.forced = vocab - 1 - round % vocab});
  }
  for (int i = 0; i < std::ssize(draws); ++i) {
    draws[i].sampling.seed = random_bits(9, i);
    draws[i].sampling.choice = i % 3;
    draws[i].position = 1000 * i;
    draws[i].logprobs = (i * 7 + 21) % (kMaxLogprobs + 2) - 1;
  }
  return draws;
}

void check_scores(const Reference& reference, const Draw& draw, TokenId token,
                  const DrawScores& got) {
  const auto expect_logprob = [&](TokenId id, float logprob) {
    const double expected = reference.logprob(id);
    EXPECT_NEAR(logprob, expected, 1e-5 + 0x1p-22 * std::abs(expected)) << "token " << id;
  };
  if (draw.logprobs >= 0) expect_logprob(token, got.logprob);
  EXPECT_EQ(std::isnan(got.logprob), draw.logprobs < 0);
  for (int i = 0; i < kMaxLogprobs; ++i) {
    const TokenId id = i < draw.logprobs ? reference.ranked(i) : kUnwritten;
    ASSERT_EQ(got.top_ids[i], id) << "place " << i;
    if (id >= 0) expect_logprob(id, got.top_logprobs[i]);
    EXPECT_TRUE(id != token || got.top_logprobs[i] == got.logprob);
    EXPECT_TRUE(id != kUnwritten || std::isnan(got.top_logprobs[i]));
  }
}

class SampleOp : public OnEachDevice {};
LS_ON_EACH_DEVICE(SampleOp);

TEST_P(SampleOp, FollowsTheRule) {
  for (const int vocab : {1, 5, 1003, 151'936}) {
    for (const RowKind& kind : kRowKinds) {
      const Matrix row = make_row(kind, vocab);
      const Reference reference(row);
      const std::vector<Draw> draws = make_draws(vocab, vocab > 2000 ? 1 : 12);
      const Drawn got = sample(backend(), repeated(row, draws.size()), draws, kDense);
      for (size_t i = 0; i < draws.size() && !HasFailure(); ++i) {
        const Sampling& s = draws[i].sampling;
        SCOPED_TRACE(fmt::format("{} of {}, draw {}: temperature {}, top_k {}, top_p {}", kind.name,
                                 vocab, i, s.temperature, s.top_k, s.top_p));
        ASSERT_EQ(got.ids[i], reference.token(draws[i]));
        check_scores(reference, draws[i], got.ids[i], got.scores[i]);
      }
    }
  }
}

TEST_P(SampleOp, DrawsFromTheAdjustedRowAndScoresByTheRawOne) {
  const Matrix raw = make_row(kRowKinds[1], 1003);
  const Reference scorer(raw);
  const std::vector<Draw> draws = make_draws(raw.columns, 2);
  for (const RowKind& kind : kRowKinds) {
    const Matrix row = make_row(kind, raw.columns);
    const Reference drawer(row);
    const DeviceMatrix adjusted(backend(), repeated(row, draws.size()), DType::kF32, kMisaligned);
    const Drawn got =
        sample(backend(), repeated(raw, draws.size()), draws, kDense, adjusted.tensor());
    for (size_t i = 0; i < draws.size(); ++i) {
      ASSERT_EQ(got.ids[i], drawer.token(draws[i])) << kind.name << ", draw " << i;
      check_scores(scorer, draws[i], got.ids[i], got.scores[i]);
    }
  }
}

TEST_P(SampleOp, ARowGivesTheSameBitsInAnyPlace) {
  for (const int vocab : {1003, 49'152}) {
    const std::vector<Draw> draws = make_draws(vocab, 2);
    const Matrix logits = random_matrix(static_cast<int>(draws.size()), vocab, DType::kF32, 1, 6);
    const Drawn together = sample(backend(), logits, draws, kMisaligned);
    for (int i = 0; i < logits.rows; ++i) {
      const Drawn alone = sample(backend(), logits.slice_rows({i, i + 1}), {draws[i]}, kDense);
      EXPECT_EQ(alone.ids[0], together.ids[i]) << "row " << i;
      EXPECT_EQ(std::memcmp(&alone.scores[0], &together.scores[i], sizeof(DrawScores)), 0) << i;
    }
  }
}

TEST_P(SampleOp, TokensComeWithTheirTrueOdds) {
  constexpr int kDraws = 4000;
  Matrix row(1, 5);
  row.values = {std::log(.1f), std::log(.4f), std::log(.05f), std::log(.25f), std::log(.2f)};
  const struct {
    Sampling sampling;
    std::vector<double> odds;
  } cases[] = {
      {{}, {.1, .4, .05, .25, .2}},
      {{.temperature = 0.5f}, {.01, .16, .0025, .0625, .04}},
      {{.top_k = 2}, {0, .4, 0, .25, 0}},
      {{.top_p = 0.7f}, {0, .4, 0, .25, .2}},
      {{.top_k = 3, .top_p = 0.7f}, {0, .4, 0, .25, 0}},
      {{.min_p = 0.3f}, {0, .4, 0, .25, .2}},
      {{.temperature = 0.5f, .min_p = 0.3f}, {0, .16, 0, .0625, 0}},
      {{.top_p = 0.75f, .min_p = 0.3f}, {0, .4, 0, .25, 0}},
  };
  for (const auto& [sampling, odds] : cases) {
    std::vector<Draw> draws(kDraws, {sampling});
    for (int i = 0; i < kDraws; ++i) {  // each of the three must give fresh noise
      draws[i].sampling.seed = i / 100;
      draws[i].sampling.choice = i / 10 % 10;
      draws[i].position = i % 10;
    }
    const Drawn got = sample(backend(), repeated(row, kDraws), draws, kDense);
    for (TokenId id = 0; id < row.columns; ++id) {
      const double p = odds[id] / std::accumulate(odds.begin(), odds.end(), 0.0);
      EXPECT_NEAR(static_cast<double>(std::ranges::count(got.ids, id)), kDraws * p,
                  4 * std::sqrt(kDraws * p * (1 - p)))
          << "token " << id << ", top_k " << sampling.top_k << ", top_p " << sampling.top_p;
    }
  }
}

TEST_P(SampleOp, NominationsFromSlicesElectTheGreedyToken) {
  constexpr int kVocab = 5003;
  constexpr Range kSlices[] = {{0, 1}, {1, 3}, {3, 2051}, {2051, kVocab}};
  for (const RowKind& kind : kRowKinds) {
    const Matrix row = make_row(kind, kVocab);
    const DeviceMatrix logits(backend(), repeated(row, 35), DType::kF32, kMisaligned);
    const DeviceMatrix nominations(backend(), Matrix(35, 8), DType::kF32, kMisaligned);
    const DeviceArray<TokenId> ids(backend(), std::vector<TokenId>(35, -1));
    for (int i = 0; i < 4; ++i) {
      backend().run(Nominate{logits.tensor().slice_columns(kSlices[i]),
                             static_cast<TokenId>(kSlices[i].begin),
                             nominations.tensor().slice_columns({2 * i, 2 * i + 2})});
    }
    backend().run(Elect{nominations.tensor(), ids.data()});
    EXPECT_EQ(ids.read(), std::vector(35, Reference(row).token({.sampling = {.temperature = 0}})))
        << kind.name;
    EXPECT_THAT(nominations.read().values, testing::Each(testing::Not(testing::IsNan())));
  }
}

}  // namespace
}  // namespace lockstep
